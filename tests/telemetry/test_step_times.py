"""Step times from loops, bars and timers, against the times that were put in."""

import random

import pytest
from pytest import approx
from telemetry import load_tests
from telemetry.job_logs import bar, deepspeed, loop


@pytest.mark.parametrize(
    "line",
    [
        "step {step} loss 2.1 {ms:.0f} ms",
        "step {step}: {ms:.1f}ms",
        "iter {step}: loss 2.1, time {ms:.2f}ms, mfu 40.0%",
        "step {step:4}/900 | train loss 2.1 | lr 3e-4 | ({ms:.2f} ms | 9000 tok/s)",
        "Step [{step}/900] eta: 300s, step_time: {s:.3f}s, forward 100 ms",
        "| epoch 1 | batch {step} | ms/batch {ms:.2f} | loss 2.1",
        "steps: {step} loss: 2.1 iter time (s): {s:.3f} samples/sec: 8",
        '{{"step": {step}, "loss": 2.1, "step_time_ms": {ms}}}',
        "step:{step}/900 train_time:{total:.0f}ms step_avg:400.0ms",
        "global_step={step} elapsed {total:.0f} ms",
        "[rank0] step {step} took {s} seconds\n[rank1] step {step} took {s} seconds",
        "step {step} {s:.2f} s/step\neval step {step} 9.0 s/step",
        "2025-03-01 10:00:{step:02},500 INFO step {step}0 loss 2.1",
    ],
)
def test_a_plain_loop(read, line):
    expected_s = 0.1 if line.startswith("2025") else 0.68
    assert read(loop([680.0] * 30, line)).facts["median_step_s"] == approx(expected_s)


def test_a_time_every_ten_steps_is_checked_against_the_clock_or_doubted(read):
    assert (
        read(loop([1000] * 20, "2025-03-01 10:00:{step:02}.000 step {step}0 time {s}s")).facts["median_step_s"] == 0.1
    )
    assert "every 10 steps" in read(loop([1000] * 20, "step {step}0 time {s}s")).warnings[0]


def test_findings_from_a_loop(find):
    assert not find(loop([500 + step % 7 for step in range(100)]))
    spikes = find(loop([1000 if step % 10 == 3 else 500 for step in range(102)]))["step-jitter"]
    assert spikes.max_speedup == approx(1.1, abs=0.01)
    assert set(find(loop([500 + 2 * step for step in range(100)]))) == {"step-drift"}
    assert find(loop(line="step {step} time 0.5s data_time 0.25s"))["slow-batches"].max_speedup == approx(2)


@pytest.mark.parametrize(("step_s", "steps"), [(0.2, 300), (0.2, 4000), (2.5, 40), (45.0, 30)])
@pytest.mark.parametrize("lightning", [False, True])
def test_a_bar_with_a_slow_start_and_checkpoints_is_steady(read, find, step_s, steps, lightning):
    chance = random.Random(steps)
    times_s = [step_s * chance.uniform(0.98, 1.02) for _ in range(steps)]
    times_s[0] += 60
    if not lightning:
        times_s[steps // 2] += 20 * step_s
    text = bar(times_s, "Epoch 0", 0, "v_num=1") if lightning else bar(times_s) + "{'loss': 2.1, 'epoch': 1.0}\n"
    text = bar([30.0] * 40, "Loading checkpoint shards") + text + bar([0.1] * 50)
    evidence = read(text)
    assert evidence.kind == ("lightning-log" if lightning else "hf-trainer-log")
    assert evidence.facts["median_step_s"] == approx(step_s, rel=0.04)
    assert not find(text)


def test_a_bar_shows_drift_and_jitter(find):
    assert set(find(bar([2 + step / 100 for step in range(80)]))) == {"step-drift"}
    assert set(find(bar([1 + step / 4000 for step in range(2000)], "Epoch 3", 0, "v_num=1"))) == {"step-drift"}
    assert set(find(bar([5.0 if step % 5 == 0 else 2.0 for step in range(80)]))) == {"step-jitter"}


def test_a_long_logs_steps_come_from_its_ends_and_it_says_so(read, find, monkeypatch):
    monkeypatch.setattr("ridgeline._evidence.telemetry.formats._STEP_CHARACTERS", 2000)
    text = loop([500 + step // 10 for step in range(2000)])
    assert "first and last" in read(text).warnings[0]
    assert set(find(text)) == {"step-drift"}


def test_lightnings_rich_bar(read):
    assert (
        read("TPU available: False\nEpoch 0/9 ━━━╺━━━ 120/500 0:00:30 • 0:01:35 4.00it/s\n").facts["median_step_s"]
        == 0.25
    )


def test_the_trainers_summary_has_more_digits_than_its_rate(read):
    text = "Total optimization steps = 143\n{'train_runtime': '2.333e+04', 'train_steps_per_second': '0.006'}\n"
    assert read(text).facts["median_step_s"] == approx(23330 / 143)


def test_deepspeed(read):
    assert read(deepspeed()).facts == {
        "steps": 7,
        "last_step": 80,
        "median_step_s": 6.0,
        "samples_per_s": 16.0,
        "steps_left": None,
    }
    assert read(deepspeed(stamp="")).facts["median_step_s"] is None
    assert read("  train_batch_size ......... 64\n" + deepspeed(stamp="")).facts["median_step_s"] == 4.0


@pytest.mark.parametrize("text", [*load_tests.EVERY_LAYOUT, load_tests.aiperf_console(80)], ids=range(7))
def test_load_generators(read, find, text):
    expected = {"completed": 196, "failed": 4, "requests_per_s": 8, "output_tokens_per_s": 1024}
    expected |= {"runs": 1, "mean_ttft_s": 1.25, "mean_tpot_s": 0.02}
    evidence = read(text)
    assert {name: evidence.facts[name] for name in expected} == approx(expected)
    assert evidence.detail.runs[0].concurrency == (None if text is load_tests.AIPERF_CSV else 32)
    assert max(evidence.detail.runs[0].ttft.percentiles_s.items()) in ((99, approx(4.1)), (95, 3.0))
    assert set(find(text)) == {"failed-requests"}


def test_a_count_that_aiperfs_table_lacks_is_unknown(read):
    table = load_tests.aiperf_console().partition("└")[2].replace("Request Count", "Goodput")
    assert read(table).facts["completed"] is None
