"""Starts the job as a shell would have: same input, process group, terminal and open files."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from ridgeline._base.errors import InputError
from ridgeline._watch.output_log import secret_values, without
from ridgeline._watch.relay import RelaySetup, copy_window_size
from ridgeline._watch.session import WatchSession


def program_name(command: Sequence[str]) -> str:
    """All that a recording keeps of the command line: the program, and its script."""
    scripts = [word for word in command[1:] if word.endswith((".py", ".sh")) and os.path.isfile(word)]  # noqa: PTH113
    return without(secret_values({}, command), " ".join(PurePath(word).name for word in [command[0], *scripts[:1]]))


def check_program(command: Sequence[str]) -> None:
    if any("\0" in word for word in command):
        raise InputError("a command cannot hold a null character.", "target")
    if shutil.which(command[0]) is None:
        name = without(secret_values({}, command), command[0].partition("=")[0])
        if "=" in command[0]:
            raise InputError(f"set {name} before `ridgeline`, or start the command with `env`.", "target")
        advice = f"Start it with Python: python {name}" if name.endswith(".py") else "An address starts with http://."
        raise InputError(f"{name}: no such program. {advice}", "target")


def _channel(target: int) -> tuple[int, int]:
    """Ends to read and to write. A job that would have had a terminal gets one."""
    if not os.isatty(target):
        return os.pipe()
    reading, writing = os.openpty()
    modes = termios.tcgetattr(writing)
    modes[1] &= ~termios.OPOST  # the real terminal translates line ends
    termios.tcsetattr(writing, termios.TCSANOW, modes)
    copy_window_size(target, writing)
    return reading, writing


class RelayedOutput:
    """The watcher's end of the relay. `streams` are the job's standard output and error."""

    def __init__(self, session: WatchSession, command: Sequence[str], *, live: bool) -> None:
        together = os.path.sameopenfile(1, 2)  # one channel then keeps their order
        channels = {target: _channel(target) for target in ([2] if together else [1, 2])}
        self.streams = [channels[2 if together else target][1] for target in (1, 2)]
        self.live = live and os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"
        self._drained, drained = os.pipe()
        theirs = [drained, *(reading for reading, _ in channels.values())]
        command_line = [sys.executable, "-P", "-m", "ridgeline._watch.relay"]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._relay = subprocess.Popen(command_line, stdin=subprocess.PIPE, bufsize=0, pass_fds=theirs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for descriptor in theirs:
                os.close(descriptor)
        routes = [(reading, target) for target, (reading, _) in channels.items()]
        secrets = secret_values(os.environ, command)
        setup = RelaySetup(routes, drained, self.live, str(session.control), session.name, secrets)
        assert self._relay.stdin is not None
        self._input = self._relay.stdin
        self._input.write(json.dumps(setup).encode() + b"\n")
        if not os.read(self._drained, 1):
            raise OSError(errno.ECHILD, "the process that relays its output did not start")
        os.set_blocking(self._input.fileno(), False)

    def hand_over(self) -> None:
        """Once the job has its ends, so that they close when it ends."""
        for descriptor in set(self.streams):
            os.close(descriptor)

    def show(self, lines: Sequence[str]) -> None:
        with suppress(OSError):
            self._input.write(json.dumps(lines).encode() + b"\n")

    def drain(self) -> None:
        """Returns once the job's last output has been passed on. The relay stays for children that outlive the job."""
        self._input.close()
        os.read(self._drained, 1)
        os.close(self._drained)
        with suppress(subprocess.TimeoutExpired):
            self._relay.wait(0.5)


def start_job(
    command: Sequence[str], session: WatchSession | None, output: RelayedOutput | None
) -> subprocess.Popen[bytes]:
    stdout, stderr = output.streams if output else (None, None)
    environment = session.environment() if session else None
    try:  # launchers such as srun hand the job open descriptors
        return subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment, close_fds=False)
    except OSError as error:
        raise InputError(f"{program_name(command)}: cannot be started: {error.strerror}.", "target") from None
    finally:
        if output:
            output.hand_over()
