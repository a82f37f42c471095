"""The job must not notice the watcher. These jobs are plain Python, so that they start quickly."""

import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress

import pytest
from mock_services import MockVllm, answering, reply

import ridgeline

PATIENCE_S = 120
WATCH = [sys.executable, "-m", "ridgeline", "watch"]
UNTIL_TOLD = "import sys; print('ready', flush=True); sys.stdin.readline()"


def command(folder, code, *flags, arguments=()):
    return [*WATCH, "--out", str(folder), *flags, "--", sys.executable, "-c", code, *arguments]


@contextmanager
def started(words, **keywords):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, start_new_session=True, **pipes | keywords) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_bytes_input_environment_and_status_pass_through_and_no_secret_is_kept(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/sitecustomize.py").write_text("MINE = True")
    code = (
        "import os, sys, sitecustomize; assert sitecustomize.MINE and not [p for p in sys.path if '.watch' in p];"
        "assert 'OPENBLAS_NUM_THREADS' not in os.environ and sys.argv[-1] == '';"
        "sys.stdout.buffer.write(sys.stdin.buffer.read()); print(os.environ['MY_KEY'], sys.argv[2], file=sys.stderr);"
        "print('torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.', file=sys.stderr); sys.exit(7)"
    )
    environment = {"PYTHONPATH": str(tmp_path / "mine"), "MY_KEY": "from-environment", "PATH": os.defpath}
    content, page = bytes(range(256)) * 2000, str(tmp_path / "page.html")
    words = command(tmp_path / "run", code, "--report", page, arguments=["--token", "from-command", ""])
    done = subprocess.run(words, input=content, capture_output=True, env=environment, timeout=PATIENCE_S)
    assert (done.returncode, done.stdout == content) == (7, True)
    assert b"\nfrom-environment from-command\n" in done.stderr and b"out of memory" in done.stderr
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"*** ***" in kept and b"from-environment" not in kept and b"from-command" not in kept


def test_each_signal_arrives_once_and_a_death_by_signal_is_passed_back(tmp_path):
    code = (
        "import signal as s; wanted = {s.SIGUSR1, s.SIGUSR2}; s.pthread_sigmask(s.SIG_BLOCK, wanted); print('ready')\n"
        "while True: print(s.sigwait(wanted).name)"
    )
    with started(command(tmp_path, code), env=os.environ | {"PYTHONUNBUFFERED": "1"}) as watcher:
        assert watcher.stdout.readline() == b"ready\n"
        watcher.send_signal(signal.SIGUSR2)
        assert watcher.stdout.readline() == b"SIGUSR2\n"
        os.killpg(watcher.pid, signal.SIGUSR1)  # as a terminal or a scheduler does
        assert watcher.stdout.readline() == b"SIGUSR1\n"
        watcher.terminate()
        rest, said = watcher.communicate(timeout=PATIENCE_S)
    assert (rest, watcher.returncode) == (b"", -signal.SIGTERM)
    assert b"ended by SIGTERM" in said


def test_a_job_outlives_its_watcher_and_another_node_may_join_only_while_it_runs(tmp_path):
    with started(command(tmp_path, f"{UNTIL_TOLD}; print('still here')")) as watcher:
        assert watcher.stdout.readline() == b"ready\n"
        joined = ridgeline.watch(["true"], out=tmp_path)
        assert (joined.exit_status, joined.diagnosis) == (0, None)
        watcher.kill()
        assert watcher.communicate(b"\n", timeout=PATIENCE_S)[0] == b"still here\n"
    with pytest.raises(ridgeline.InputError, match="is not empty"):
        ridgeline.watch(["true"], out=tmp_path)


@pytest.mark.parametrize("room_bytes", [0, 50_000], ids=["from the start", "later"])
def test_a_full_disk_turns_recording_off_with_one_message(tmp_path, room_bytes):
    limited = (
        f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, ({room_bytes},) * 2);"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    words = [sys.executable, "-c", limited, *command(tmp_path, "print('line\\n' * 50_000, end=''); exit(4)")]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(words, capture_output=True, timeout=PATIENCE_S, env=environment)
    assert (done.returncode, done.stdout == b"line\n" * 50_000) == (4, True)
    assert done.stderr.count(b"recording is off") == 1 and b"Traceback" not in done.stderr


def read_until(terminal, wanted):
    seen, deadline = b"", time.monotonic() + PATIENCE_S
    while wanted not in seen:
        assert select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0], seen
        seen += os.read(terminal, 65_536)
    return seen


def test_a_job_keeps_its_terminal_and_the_view_keeps_to_the_last_row(tmp_path):
    terminal, theirs = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    own_it = (  # a background job inherits SIGINT ignored
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
        "os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    )
    code = f"import os; print('size', *os.get_terminal_size()); {UNTIL_TOLD}"
    words, environment = [sys.executable, "-c", own_it, *command(tmp_path, code)], os.environ | {"TERM": "xterm"}
    with started(words, stdin=theirs, env=environment) as watcher:
        seen = read_until(terminal, b"waiting for the first steps")
        seen += b"" if b"ready" in seen else read_until(terminal, b"ready")
        os.write(terminal, b"\x03")
        rest = read_until(terminal, b"--report")
        assert watcher.wait(PATIENCE_S) == -signal.SIGINT
    os.close(terminal)
    os.close(theirs)
    assert b"size 100 30" in seen and b"\r\r" not in seen and b"\x1b[1;29r" in seen and b"\x1b[30;1H" in seen
    assert b"KeyboardInterrupt" in rest and rest.index(b"\x1b[r") < rest.index(b"No step was recorded")


def test_a_service_is_scraped_and_judged_against_its_target(tmp_path, cli):
    server = MockVllm()
    with answering(lambda request: reply(request, server.serve(50, ttft_s=7).page())) as address:
        run = cli(f"watch http://me:hunter22@{address} --for 0.2s --ttft 1s --json --out", tmp_path)
    assert run.code == 0, run.stderr
    assert run.json["diagnosis"]["main_finding"] == "missed-target"
    assert "hunter22" not in json.dumps(run.json)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("-- no-such-program", "no-such-program: no such program"),
        ("-- train.py", "Start it with Python"),
        ("-- HF_TOKEN=abcd python", "set HF_TOKEN before"),
        ("--ttft 1s -- true", "--ttft: is for an address only"),
        ("--metrics 99999 -- true", "--metrics: '99999' is not a port"),
        ("--out . -- true", "is not empty"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, monkeypatch, cli, words, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("")
    run = cli(f"watch {words}")
    assert (run.code, [path.name for path in tmp_path.iterdir()]) == (2, ["train.py"]) and said in run.stderr
