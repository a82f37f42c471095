"""Every core, and a real Dask cluster on loopback, give the answer of one process."""

import signal
import socket
import subprocess
import sys

import pytest
from trace_fixtures import training

from ridgeline._api.diagnose import diagnose
from ridgeline._diagnose import gather

RANKS = 12

# Loaded into one worker, which it kills while that worker holds its second file.
DIES_MIDWAY = """
import os, signal
from ridgeline._diagnose import gather

read_file, seen = gather.read_file, []

def read_or_die(path, name):
    seen.append(path)
    if len(seen) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return read_file(path, name)

gather.read_file = read_or_die
"""


@pytest.fixture
def folder(tmp_path):
    for rank in range(RANKS):
        training(rank, **({"loader": 6000} if rank == 5 else {"wait": 6000})).save(tmp_path / "run" / f"{rank}.json")
    (tmp_path / "run" / "notes.txt").write_text("not evidence")
    return tmp_path / "run"


def test_a_pool_of_processes(folder, monkeypatch):
    alone = diagnose(folder)
    monkeypatch.setattr(gather, "_WORTH_A_POOL_BYTES", 0)
    assert diagnose(folder).to_dict() == alone.to_dict()
    assert (alone.stragglers, [device.rank for device in alone.devices]) == ([5], list(range(RANKS)))


def test_a_cluster_that_loses_a_worker(folder, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "dies_midway.py").write_text(DIES_MIDWAY)
    (tmp_path / "survives.py").write_text("from ridgeline._diagnose import gather")
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", protocol="tcp", dashboard_address=None, silence_logs=50
    ) as cluster:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--local-directory", tmp_path]
        workers = [
            subprocess.Popen([*command, "--preload", tmp_path / script], stderr=subprocess.DEVNULL)
            for script in ("dies_midway.py", "survives.py")
        ]
        try:
            cluster.wait_for_workers(2, timeout=120)
            remote = diagnose(folder, scheduler=cluster.scheduler_address)
            assert (workers[0].wait(30), workers[1].poll()) == (-signal.SIGKILL, None)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert remote.to_dict() == diagnose(folder).to_dict()


def test_a_scheduler_that_does_not_answer(folder, cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(gather, "_CONNECT_S", 0.2)
    with socket.socket() as silent:  # holds the port, and never listens
        silent.bind(("127.0.0.1", 0))
        run = cli("diagnose", folder, f"--scheduler tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert run.code == 2 and "--scheduler: no Dask scheduler answers" in run.stderr
