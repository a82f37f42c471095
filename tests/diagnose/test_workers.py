"""Real worker processes: how they end, and what is said when one dies."""

import os
import select
import signal
import subprocess
import sys
import threading

import pytest
from trace_fixtures import training

from ridgeline._base import host, pool
from ridgeline._diagnose import gather

# The workers are forked, so they run this reader too.
PROGRAM = """
import os, signal, sys, time
from ridgeline._cli.app import main
from ridgeline._base import pool
from ridgeline._diagnose import gather

real = gather.read_file

def stall(path, name):
    os.write(1, f"{os.getpid()}{os.linesep}".encode())  # in one write, so that two workers never mix their lines
    time.sleep(60)

def die(path, name):
    if path.name == "2.json" and not (spared := path.with_name(".spared")).exists():
        spared.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return real(path)

gather.read_file = {"stall": stall, "die": die}[sys.argv.pop(1)]
gather._WORTH_A_POOL_BYTES, pool.usable_cores = 0, lambda: 2
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.fixture
def files(tmp_path):
    for rank in range(4):
        training(rank).save(tmp_path / f"{rank}.json")
    return sorted(tmp_path.iterdir())


def command(reader, files):
    return [sys.executable, "-c", PROGRAM, reader, "diagnose", *files, "--json"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_the_command(files, number):
    with subprocess.Popen(command("stall", files), stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as run:
        assert len({int(run.stdout.readline()) for _ in range(2)}) == 2
        run.send_signal(number)
        # The pipe ends only once every process that inherited it has.
        assert select.select([run.stdout], [], [], 20)[0] and run.stdout.read() == b""
        assert run.wait(20) in (-number, 128 + number) and b"Traceback" not in run.stderr.read()


def test_a_dead_worker_is_reported_and_its_files_are_read_again(files):
    run = subprocess.run(command("die", files), capture_output=True, text=True, check=True)
    assert run.stdout.count("A worker process died") == 1 and '"rank": 2' in run.stdout


def read_or_die(path):
    return os.kill(os.getpid(), signal.SIGKILL) if path.name == "2.json" else gather.FileSummary([path.name])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_file_that_kills_every_worker_is_named_and_left_out(files, monkeypatch):
    monkeypatch.setattr(gather, "summarize", read_or_die)
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    said = [summary.warnings[0] for summary in gather._one_at_a_time(files)]
    assert said[:2] + said[3:] == ["0.json", "1.json", "3.json"] and "2.json: left out" in said[2]


def test_workers_start_beside_other_threads(files, monkeypatch):
    alone, found = gather.summarize_all(files), []
    monkeypatch.setattr(gather, "_WORTH_A_POOL_BYTES", 0)
    monkeypatch.setattr(pool, "usable_cores", lambda: 2)
    thread = threading.Thread(target=lambda: found.extend(gather.summarize_all(files)))
    thread.start()
    thread.join()
    assert repr(found) == repr(alone)


def test_a_containers_cpu_limit_bounds_the_workers(tmp_path, monkeypatch):
    for name, text in {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "300000 100000"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    assert pool.most_workers() == 3
