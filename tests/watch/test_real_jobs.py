"""Real jobs, watched as a user would."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

import ridgeline

JOBS = Path(__file__).with_name("jobs")
PATIENCE_S = 400
pytestmark = pytest.mark.skipif(not find_spec("torch") or sys.platform != "linux", reason="needs PyTorch on Linux")


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@pytest.mark.skipif(not (find_spec("transformers") and find_spec("accelerate")), reason="needs the Trainer")
def test_a_trainers_slow_callback_is_named_and_its_trace_can_be_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = ridgeline.watch([sys.executable, JOBS / "trainer.py", tmp_path / "model"], out=tmp_path / "run")
    (rank,) = result.diagnosis.watched.ranks
    assert (result.exit_status, result.diagnosis.verdict, rank.marker, rank.last_step) == (0, "host", "optimizer", 30)
    assert (
        "on_step_end (trainer.py:14)"
        in next(one for one in result.diagnosis.findings if one.code == "host-code").message
    )
    if not rank.process.untraced:  # such as for want of room
        assert ridgeline.diagnose(result.diagnosis.watched.traces[0]).devices[0].steps


def test_a_wait_for_a_loaders_thread_is_data_and_a_script_hides_no_death(tmp_path):
    result = ridgeline.watch(["sh", "-c", '"$@"; true', "sh", sys.executable, JOBS / "prefetch.py"], out=tmp_path)
    assert (result.exit_status, result.diagnosis.verdict, result.diagnosis.main_finding) == (0, "data", "job-failed")


def test_two_ranks_under_torchrun_show_a_straggler_and_a_hang_while_they_run(tmp_path):
    (port, metrics), approval = free_ports(), tmp_path / "approval"
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    watch = f"-m ridgeline watch --hang-after 3s --metrics {metrics} --out".split()
    words = [sys.executable, *watch, tmp_path / "run", "--", sys.executable, *torchrun, JOBS / "two_ranks.py", approval]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    opener, said = urllib.request.build_opener(urllib.request.ProxyHandler({})), tmp_path / "said"
    with said.open("w") as errors, subprocess.Popen(words, stderr=errors, env=environment) as watcher:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while "after step 30" not in said.read_text():
                assert watcher.poll() is None and time.monotonic() < deadline, said.read_text()
                time.sleep(0.2)
            while "wait_for_approval" not in str(ridgeline.diagnose(tmp_path / "run").watched.stops[-1].ranks[0]):
                assert time.monotonic() < deadline
                time.sleep(0.5)
            page = opener.open(f"http://127.0.0.1:{metrics}/metrics", timeout=PATIENCE_S).read().decode()
            approval.touch()
            assert watcher.wait(PATIENCE_S) == 0, said.read_text()
        finally:
            with suppress(ProcessLookupError):
                watcher.send_signal(signal.SIGTERM)
    assert "ridgeline_hang 1.0" in page and 'rank="1"} 30.0' in page
    result = ridgeline.diagnose(tmp_path / "run")
    stuck = result.watched.stops[-1].ranks[0]
    assert (result.stragglers, result.main_finding) == ([1], "hang")
    assert (stuck.rank, stuck.where.place.function) == (0, "wait_for_approval")
    assert "augment" in next(one for one in result.findings if one.code == "straggler").evidence
