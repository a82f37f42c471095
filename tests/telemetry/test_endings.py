"""How logs end: dead jobs that seem to go on, live ones that seem dead, and sick ones that state no fault."""

import pytest
from mock_services import MockVllm
from pytest import approx
from telemetry.job_logs import bar, launcher, loop, out_of_memory, raised, ranks, timeout

import ridgeline

UNANSWERED = "(EngineCore pid=3) INFO 03-01 11:00:00 No available shared memory broadcast block found in 60 seconds.\n"


def alarms(findings):
    return {code: finding.severity for code, finding in findings.items() if finding.severity != "note"}


def caught(message, function="handle"):
    return raised(message).replace("<module>", function)


def status(lines, first=0, tokens=500, running=12, waiting=0):
    return "".join(
        f"INFO 03-01 10:{line // 6:02}:{line % 6}0 Engine 000: Avg prompt throughput: {tokens:.1f} tokens/s, Avg "
        f"generation throughput: {tokens:.1f} tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, GPU KV cache "
        "usage: 20.0%\n"
        for line in range(first, first + lines)
    )


def replies(count, request="POST /v1/completions", code=200):
    return "".join(f'INFO:     192.0.2.1:{5000 + port} - "{request} HTTP/1.1" {code}\n' for port in range(count))


def logged(loss, norm, lines):
    return "".join(f"{{'loss': {loss}, 'grad_norm': {norm}, 'epoch': 0.{line}}}\n" for line in range(lines))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (loop() + raised("KeyError: 1") + "Training completed.\n", "job-failed"),
        (loop() + raised(out_of_memory()) + "Training finished at noon\n", "out-of-memory"),
        (loop() + timeout(1) + launcher(-6) + "Training done\n", "hang"),
        (status(9) + caught(out_of_memory()) + replies(5, "GET /health"), "out-of-memory"),
        (status(9) + status(8, 9, tokens=0), "hang"),
        (status(9) + UNANSWERED * 3 + replies(5, "GET /metrics"), "hang"),
        (status(9) + replies(90) + replies(10, code=500), "failed-requests"),
        (logged(2.1, 1.0, 9) + logged(0.0, "nan", 3), "not-finite"),
        (loop() + loop(line="step {step} | loss nan | {ms:.1f} ms"), "not-finite"),
        (logged(2.1, "nan", 20), "not-finite"),
    ],
)
def test_dead_or_useless(find, text, code):
    assert alarms(find(text)) == {code: "critical"}


@pytest.mark.parametrize(
    "text",
    [
        loop() + caught("ConnectionError: the hub is down") + "Training completed.\n",
        loop() + "Exception in thread Thread-4:\n" + caught("OSError: no route") + "step 31 | loss 2.1 | 500 ms\n",
        loop() + caught("OSError: [Errno 16] Device or resource busy: '.nfs01'", "_run_finalizers"),
        loop() + "10:00:00 ERROR could not upload\nstep 31 | loss 2.1 | 500 ms\n",
        status(9) + caught("ValueError: the prompt is too long") + replies(1, code=400),
        status(9) + status(20, 9, tokens=0, running=0),
        UNANSWERED * 3 + status(9),
        status(9) + UNANSWERED * 3 + replies(1),
        status(20) + status(2, 20, waiting=90) + status(20, 22),
        logged(2.1, "nan", 5),
        logged(0.0, 0.3, 30),
        logged("nan", "nan", 5) + logged(2.1, 1.0, 1),
        loop() + "{'eval_loss': nan}\n" * 5,
    ],
)
def test_alive(find, text):
    assert not alarms(find(text))


def frames(*places, error="NameError: name 'x' is not defined", prefix=""):
    lines = ["Traceback (most recent call last):", *(f"  File {place}" for place in places), error]
    return "".join(f"{prefix}{line}\n" for line in lines)


FROM_TEXT = '"<string>", line 3, in <module>'


@pytest.mark.parametrize(
    "ending",
    [
        frames(FROM_TEXT),
        frames(FROM_TEXT, '"<string>", line 2, in solve', prefix="(RewardWorker pid=7) ") * 3,
        frames('"/tmp/tmpk3_x9q1a.py", line 4, in <module>', '"json/__init__.py", line 9, in loads'),
        frames('"reward.py", line 20, in run', FROM_TEXT),
        frames('"reward.py", line 20, in run', '"<string>", line 1', error="SyntaxError: invalid syntax"),
        frames(FROM_TEXT) + loop() + frames(FROM_TEXT),
    ],
)
def test_a_sandboxs_traceback_at_the_end_is_not_called_the_jobs_failure(find, ending):
    finding = find(loop() + ending)["job-failed"]
    assert finding.severity == "warning"
    assert "generated code" in finding.message and "may still run" in finding.message


@pytest.mark.parametrize(
    "text",
    [
        frames(FROM_TEXT),  # `python -c` that never worked
        loop() + frames('"train.py", line 9, in <module>', FROM_TEXT),
        loop() + frames('"<string>", line 1, in <module>', '"multiprocessing/spawn.py", line 122, in spawn_main'),
        loop() + frames('"train.py", line 30, in work', '"<string>", line 5, in __init__'),
        loop() + frames('"/tmp/train.py", line 9, in <module>'),
        loop() + frames(FROM_TEXT, prefix="[rank1]: "),
        loop() + frames(FROM_TEXT) + launcher(),
        loop() + raised("NameError: name 'x' is not defined") + frames(FROM_TEXT, error="KeyError: 1"),
    ],
)
def test_the_jobs_own_traceback_is_still_its_failure(find, text):
    finding = find(text)["job-failed"]
    assert finding.severity == "critical" and "NameError" in finding.message


@pytest.mark.parametrize("words", ["10:01:00 ERROR trainer: giving up", "job.sh: line 9: torchrun: command not found"])
def test_unknown_last_words_are_quoted(find, words):
    finding = find(f"{loop()}{words}\n")["job-failed"]
    assert finding.severity == "warning"
    assert words in finding.message


def test_an_exception_of_any_name_is_quoted(find):
    assert "failed with _queue.Empty" in find(loop() + raised("_queue.Empty", 3))["job-failed"].message


def test_a_queue_that_the_median_hides(find):
    finding = find(status(60) + status(20, 60, waiting=300))["queue-overload"]
    assert "up to 300 requests stood for 25% of the time, and at the end" in finding.evidence


def test_steps_that_crawl_at_the_end_or_stop_for_long(find):
    assert find(loop([500] * 200 + [1500] * 10))["step-drift"].max_speedup == approx(3)
    stops = find(loop([500] * 100 + [100_500] + [500] * 101))["pauses"]
    assert (stops.severity, stops.max_speedup) == ("warning", approx(2))
    assert not find(loop([30_000] * 5 + [500] * 100))


def test_a_bar_that_stops_short_is_not_called_well(tmp_path):
    drawings = bar([2.0] * 100).split("\r")
    for count, said in ((42, True), (101, False)):
        (tmp_path / "log").write_text("\r".join(drawings[:count]), encoding="utf-8")
        verdict = " ".join(str(ridgeline.diagnose(tmp_path / "log")).split())
        assert ("ends at step 41 of 100" in verdict) == said


@pytest.mark.parametrize(
    ("line", "waits"),
    [
        ("Epoch: [0]  [{step:4}/500]  eta: 0:44:10  loss: 6.9 (7.0)  time: {s:.4f}  data: 0.3900  max mem: 30", True),
        ("Epoch: [0][{step:4}/500]\tTime {s:6.3f} ( 0.550)\tData  0.390 ( 0.400)\tLoss 6.9e+00", True),
        ("INFO - Epoch(train) [1][{step}/735]  eta: 2:46:39  time: {s:.4f}  data_time: 0.0042  loss: 2.7", False),
        ("iteration {step}/99 | global_step: {step} | reduced_train_loss: 2.1 | train_step_timing in s: {s}", False),
        ("completed step: {step}, seconds: {s}, TFLOP/s/device: 300.1, loss: 3.2", False),
        ("step:{step} - actor/pg_loss:0.01 - timing_s/gen:0.3 - timing_s/step:{s} - perf/throughput:900", False),
    ],
)
def test_frameworks_own_lines(read, find, line, waits):
    assert read(loop(line=line)).facts["median_step_s"] == 0.5
    assert set(find(loop(line=line))) == ({"slow-batches"} if waits else set())


def scraped(running=lambda at, engine: 9, waiting=0, works=lambda at, engine: True, engines=1, **served):
    servers, pages = [MockVllm(engine=str(engine)) for engine in range(engines)], []
    for at in range(0, 400, 10):
        for engine, server in enumerate(servers):
            server.running.set(running(at, engine))
            server.waiting.set(waiting)
            pages.append(server.serve(5 * works(at, engine), **served).page(at))
    return "".join(pages)


def test_an_engine_that_stalls_alone_for_a_while_or_with_only_a_queue(find):
    assert alarms(find(scraped(works=lambda at, engine: at < 300 or engine, engines=2))) == {"hang": "critical"}
    assert alarms(find(scraped(lambda at, _: at < 300, 1, lambda at, _: at < 300))) == {"hang": "critical"}
    assert "for 2 min; it then went on" in find(scraped(works=lambda at, _: not 100 < at <= 220))["hang"].evidence
    assert not find(scraped(lambda _, engine: engine, works=lambda _, engine: engine, engines=2))


def test_a_slow_first_token_is_an_alarm_until_a_target_allows_it(tmp_path):
    def codes(text, **targets):
        (tmp_path / "scrapes").write_text(text)
        return [finding.code for finding in ridgeline.diagnose(tmp_path / "scrapes", **targets).findings]

    assert codes(scraped(ttft_s=9)) == ["slow-first-token"]
    assert not codes(scraped(ttft_s=9), ttft="10s") + codes(scraped(ttft_s=9, prompt=100_000))


def test_one_gpu_with_a_slow_clock_and_gpus_that_fall_idle(find):
    def monitored(reading):
        rows = (f"{gpu}, {reading(at, gpu)}, 600 W\n" for at in range(40) for gpu in range(4))
        return "index, utilization.gpu [%], clocks.current.sm [MHz], power.draw [W]\n" + "".join(rows)

    slow = find(monitored(lambda _, gpu: f"99 %, {900 if gpu == 2 else 1800} MHz"))["slow-clock"]
    assert slow.evidence.startswith("GPU 2") and slow.max_speedup == 2
    assert (
        "last 15 samples"
        in find(monitored(lambda at, gpu: f"{99 * (at < 25 or gpu > 0)} %, 1800 MHz"))["idle-gpu"].evidence
    )
    assert not find(monitored(lambda _, gpu: f"99 %, {1500 if gpu == 2 else 1800} MHz"))


def test_an_earlier_hang_in_the_same_log_does_not_shift_the_blame(find):
    earlier, later = (
        ranks(4) + loop() + "".join(map(timeout, waiting, [number] * 3)) + launcher(-6)
        for waiting, number in (((0, 1, 3), 90), ((2, 1, 3), 700))
    )
    assert "ALLREDUCE 700, which rank 0 seemingly never joined" in find(earlier + later)["hang"].message


def test_ranks_that_the_launcher_may_have_killed_first_are_only_suspects(find):
    message = find(ranks(8) + "".join(map(timeout, (0, 1, 2, 4, 6))) + launcher(-6))["hang"].message
    assert "ranks 3, 5 and 7, so suspect one of them" in message


def test_a_gpu_whose_readings_stop(find):
    def monitored(samples):
        return "index, utilization.gpu [%], power.draw [W]\n" + "".join(f"{gpu}, 99 %, 600 W\n" for _, gpu in samples)

    every = [(at, gpu) for at in range(40) for gpu in range(4)]
    lost = find(monitored((at, gpu) for at, gpu in every if gpu != 2 or at < 30))["missing-gpu"]
    assert lost.evidence.startswith("GPU 2") and "the last 10 samples" in lost.evidence
    assert not find(monitored(every[:-2]))
    assert not find(monitored(sorted(every, key=lambda sample: sample[1])))


def test_sglang_stalls_only_if_its_count_of_tokens_in_flight_stands_still(find):
    """Its other counters wait for a request's end, so they stand still under a long answer."""

    def scrapes(tokens_at):
        return "".join(
            f'sglang:num_running_reqs{{model_name="m"}} 4 {(1_700_000_000 + at) * 1000}\n'
            f'sglang:generation_tokens_total{{model_name="m"}} 500 {(1_700_000_000 + at) * 1000}\n'
            f'sglang:realtime_tokens_total{{mode="decode"}} {tokens_at(at)} {(1_700_000_000 + at) * 1000}\n'
            for at in range(0, 300, 10)
        )

    assert not find(scrapes(lambda at: 100 * at))
    assert alarms(find(scrapes(lambda at: 100 * min(at, 100)))) == {"hang": "critical"}
