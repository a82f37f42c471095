"""Verdicts on recordings whose figures are known, so that each can be worked out by hand."""

import json
import random

import pytest
from trace_fixtures import training
from watch_fixtures import START, MadeUpRank, write_recording

import ridgeline
from ridgeline import InputError

LOG = ["log_images", "/home/me/train.py", 12]


def judged(folder, *ranks, **keywords):
    return ridgeline.diagnose(write_recording(folder, *ranks, **keywords))


def finding(result, code):
    return next(one for one in result.findings if one.code == code)


def alarms(result):
    return {one.code for one in result.findings if one.severity != "note"}


@pytest.mark.parametrize(
    ("step_s", "verdict", "share", "bound"),
    [
        ({"compute": 0.095, "data": 0.005}, "compute", 0.95, None),
        ({"compute": 0.06, "data": 0.04}, "data", 0.4, 1 / 0.6),
        ({"compute": 0.05, "python": 0.03, "blocked": 0.02}, "host", 0.5, 2),
        ({"compute": 0.06, "gradients": 0.03, "communication": 0.01}, "communication", 0.4, 1 / 0.6),
        ({"compute": 0.055, "data": 0.02, "python": 0.025}, "data", 0.2, 1.25),
    ],
)
def test_the_verdict_is_the_largest_stall_past_its_threshold(tmp_path, step_s, verdict, share, bound):
    rank = MadeUpRank().steps(3, phase="warm-up", compile=9).steps(100, **step_s).steps(5, phase="traced", python=1)
    result = judged(tmp_path, rank)
    assert (result.verdict, result.verdict_share, result.max_speedup) == pytest.approx((verdict, share, bound))
    assert result.watched.median_step_s == pytest.approx(0.1)


def test_host_time_is_named_by_function_and_line(tmp_path):
    result = judged(tmp_path, MadeUpRank().steps(100, compute=0.05, python=0.15, place=LOG))
    assert "75% of the time, mostly in log_images (train.py:12)" in repr(result)
    assert result.to_dict()["watched"]["code"][0]["where"]["place"]["line"] == 12


def test_a_straggler_is_judged_by_its_own_stall(tmp_path):
    ranks = [MadeUpRank(rank, 4).steps(100, compute=0.05, gradients=0.15) for rank in (0, 1, 3)]
    result = judged(tmp_path, *ranks, MadeUpRank(2, 4).steps(100, compute=0.05, data=0.14, gradients=0.01))
    assert (result.stragglers, result.verdict, alarms(result)) == ([2], "data", {"straggler", "loader-stall"})
    assert result.max_speedup == pytest.approx(0.2 / 0.06)


@pytest.mark.parametrize(("core_wait", "stragglers", "alarm"), [(0.0, [1], "straggler"), (0.4, [], "cpu-contention")])
def test_a_rank_that_only_lacks_a_core_is_no_straggler(tmp_path, core_wait, stragglers, alarm):
    slow = MadeUpRank(1, 2).steps(100, compute=0.09, gradients=0.01, core_wait=core_wait)
    result = judged(tmp_path, MadeUpRank(0, 2).steps(100, compute=0.05, gradients=0.05), slow)
    assert (result.stragglers, alarms(result)) == (stragglers, {alarm})


def test_a_hang_names_the_rank_that_is_not_in_the_collective_and_stands_though_the_job_went_on(tmp_path):
    ranks = [MadeUpRank(rank, 3).steps(50, compute=0.1) for rank in range(3)]
    ranks[1].stall(120, "blocked", LOG).steps(1, phase="pause", blocked=200)
    for rank in ranks[::2]:
        rank.stall(120, "gradients").steps(1, phase="pause", gradients=200)
    result = judged(tmp_path, *(rank.steps(50, compute=0.1) for rank in ranks))
    assert finding(result, "hang").message == (
        "Steps stopped for 3.33 min after step 50: rank 1 is in log_images (train.py:12); "
        "each of rank 0 and rank 2 waits in a collective in train (train.py:40)."
    )
    assert (result.main_finding, result.verdict, result.stragglers) == ("hang", "compute", [])


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("killed", "rank 1 has gone silent"),
        ("exited", "rank 1 has exited"),
        ("stopped", "rank 1 is suspended"),
    ],
)
def test_a_rank_that_cannot_report_is_still_named(tmp_path, ending, said):
    waiting, absent = (MadeUpRank(rank, 2).steps(50, compute=0.1) for rank in range(2))
    silent = {"type": "silent", "at": absent.at + 120, "pid": 101, "silent_s": 120, "state": "T"}
    noted = [silent] if ending == "stopped" else []
    ranks = waiting.stall(120, "communication"), absent.end() if ending == "exited" else absent
    assert f"after step 50: {said}" in finding(judged(tmp_path, *ranks, noted=noted), "hang").message


def test_a_hang_is_before_the_first_step_only_in_a_job_that_has_steps(tmp_path):
    looping = MadeUpRank().steps(1, compute=300)
    looping.records[-2] |= {"marker": "none", "last": 0, "steps": 0, "steps_s": []}
    looping.records[-1]["step"] = looping.step = 0
    hang = finding(judged(tmp_path / "loop", looping.stall(120, "blocked", LOG), status=None), "hang")
    assert hang.message.startswith("Work stopped for 2 min, in a job that has shown no steps: ")
    assert "step" not in hang.evidence

    starting = MadeUpRank().stall(120, "blocked", LOG)
    starting.at += 130
    hang = finding(judged(tmp_path / "start", starting.steps(50, compute=0.1)), "hang")
    assert hang.message.startswith("Steps stopped for 2 min before the first step: ")


def test_an_evaluation_is_a_pause_and_no_hang(tmp_path):
    rank = MadeUpRank().steps(1000, compute=0.1).stall(120, "compute", working=True)
    result = judged(tmp_path, rank.steps(1, phase="pause", compute=150.1).steps(499, compute=0.1))
    assert (result.verdict, alarms(result)) == ("compute", set())
    assert finding(result, "pauses").max_speedup == pytest.approx(2)


def test_a_failure_names_the_first_exception_and_an_interrupt_is_none(tmp_path):
    first = MadeUpRank(1, 2).steps(9, compute=0.1).end(error="ValueError", place=LOG)
    second = MadeUpRank(0, 2).steps(9, compute=0.2).end(error="RuntimeError")
    failed = judged(tmp_path / "failed", first, second, status=1)
    assert "after step 9, with ValueError on rank 1 in log_images" in finding(failed, "job-failed").message
    interrupted = write_recording(tmp_path / "interrupted", MadeUpRank().steps(99, compute=0.1), status=-2)
    traceback = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\nKeyboardInterrupt\n'
    (interrupted / "output-node1-1.0000.log").write_text(traceback)
    assert alarms(ridgeline.diagnose(interrupted)) == set()


def test_an_exit_status_of_zero_does_not_hide_a_death(tmp_path):
    def rank(**keywords):
        return MadeUpRank(**keywords).steps(99, compute=0.1)

    raised = judged(tmp_path / "raised", rank().end(error="KeyError", place=LOG))
    assert "after step 99, with KeyError in log_images" in finding(raised, "job-failed").message
    assert not alarms(judged(tmp_path / "retried", rank().end(error="KeyError"), rank(pid=7, at=START + 60).end()))
    assert "recorded no end" in " ".join(str(judged(tmp_path / "crashed", rank())).split())
    assert "recorded no end" not in " ".join(str(judged(tmp_path / "ended", rank().end())).split())
    (tmp_path / "crashed" / "output-node1-1.0000.log").write_text("run.sh: line 2:  100 Segmentation fault python\n")
    assert "crashed" in finding(ridgeline.diagnose(tmp_path / "crashed"), "job-failed").message


def test_a_killed_ranks_peer_does_not_get_the_blame(tmp_path):
    peer, killed = (MadeUpRank(rank, 2).steps(9, compute=0.1) for rank in range(2))
    folder = write_recording(tmp_path, peer.end(error="RuntimeError"), killed, status=1)
    output = "[rank0]: RuntimeError: Connection closed by peer\nfailed (exitcode: -9) local_rank: 1 (pid: 101)\n"
    (folder / "output-node1-1.0000.log").write_text(output)
    assert finding(ridgeline.diagnose(folder), "job-failed").message.startswith("Local rank 1 was killed")


def test_a_leak_and_a_slowdown_are_noted_and_warm_up_is_neither(tmp_path):
    leaking, settled = MadeUpRank(), MadeUpRank()
    for index in range(60):
        leaking.steps(10, compute=0.1 + index / 500, reading={"resident_bytes": 2e9 + index * 2e7})
        settled.steps(10, compute=0.1, reading={"resident_bytes": 2e9 + min(index, 9) * 2e8})
    assert {one.code for one in judged(tmp_path / "a", leaking).findings} == {"memory-growth", "slowing-down"}
    assert judged(tmp_path / "b", settled).findings == []


def test_on_a_gpu_only_the_waits_that_the_gpu_felt_count(tmp_path):
    hidden = MadeUpRank(on_gpu=True).steps(100, compute=0.05, data=0.05, on_device={"data": 0.001})
    felt = MadeUpRank(on_gpu=True).steps(100, compute=0.05, data=0.05, on_device={"data": 0.04})
    assert judged(tmp_path / "hidden", hidden).verdict == "unknown"
    result = judged(tmp_path / "felt", felt)
    assert (result.verdict, result.verdict_share) == ("data", pytest.approx(0.4))


def test_a_gpus_latest_trace_and_its_sensors_are_judged_with_the_steps(tmp_path):
    rank = MadeUpRank(on_gpu=True)
    figures = {"utilization_pct": 99, "power_w": 600, "temperature_c": 90, "clock_mhz": 900, "reasons": 0x40}
    for retries in range(20):
        memory = {"peak_allocated_bytes": 7 * 10**10, "peak_reserved_bytes": 8 * 10**10, "total_bytes": 8 * 10**10}
        gpu = {"uuid": "GPU-1", "name": "NVIDIA H100", "figures": figures}
        rank.steps(10, compute=0.1, reading={"gpu": gpu, "device_memory": memory | {"allocation_retries": retries}})
    for step in (22, 900):
        training().save(tmp_path / f"traces/step-{step}/rank-0.json")
    result = judged(tmp_path, rank)
    assert [device.file for device in result.devices] == [str(tmp_path / "traces/step-900/rank-0.json")]
    assert {"thermal-throttle", "memory-pressure"} <= alarms(result)


def test_nodes_without_a_shared_disk_are_one_job_and_an_earlier_run_is_not(tmp_path):
    write_recording(tmp_path / "a", MadeUpRank(0, 2).steps(99, compute=0.05, gradients=0.05))
    write_recording(tmp_path / "b", MadeUpRank(1, 2, host="node2").steps(99, compute=0.1))
    write_recording(tmp_path / "old", MadeUpRank(0, 2, at=START + 1).steps(9, data=0.1))
    result = ridgeline.diagnose(tmp_path)
    assert result.stragglers == [1]
    assert [warning for warning in result.warnings if "old" in warning]


def test_a_newer_format_is_refused_by_name(tmp_path):
    rank = MadeUpRank()
    rank.records[0]["ridgeline_watch"] = 2
    with pytest.raises(InputError, match="format 2, from a newer Ridgeline"):
        judged(tmp_path, rank)


def test_a_cut_or_damaged_recording_is_read_as_far_as_it_goes(tmp_path):
    chance = random.Random(0)
    ranks = [MadeUpRank(rank, 2).steps(50, compute=0.1, data=0.1).stall(130, "data") for rank in range(2)]
    path = write_recording(tmp_path, *(rank.steps(9, compute=0.1) for rank in ranks)) / "steps-node1-100.0000.jsonl"
    whole = path.read_text()
    for _ in range(80):
        records = json.loads(json.dumps(ranks[0].records))
        for record in chance.sample(records, 3):
            record[chance.choice(list(record))] = chance.choice([0, -1, 1e18, None, "x", [], {}, [[1, 0]], 1e-300])
        text = "".join(json.dumps(record) + "\n" for record in records)
        path.write_text(chance.choice([text, text, whole[: chance.randrange(len(whole))]]))
        result = ridgeline.diagnose(tmp_path)
        assert str(result) and json.loads(result.to_json())["watched"]["ranks"]


def test_the_page_has_charts_and_keeps_names_as_text(tmp_path):
    place = ["<script>alert(1)</script>", "train.py", 3]
    ranks = [MadeUpRank(rank, 2).steps(50, compute=0.1, python=0.1, place=place) for rank in range(2)]
    ridgeline.diagnose(write_recording(tmp_path / "run", *ranks), report=tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert page.count("<svg") == 4 and "<script" not in page and "&lt;script" in page
