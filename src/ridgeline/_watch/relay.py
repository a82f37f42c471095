"""Copies the job's output to where it would have gone, keeps a copy, and draws the live view.

It is a process of its own, which ignores signals and lives as long as the job holds its output open. So the job loses
nothing if the watcher is busy, stopped or killed. Standard input brings its setup, then the view, as lines of JSON.
"""

import errno
import fcntl
import json
import os
import select
import signal
import sys
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, Full, Queue
from typing import NamedTuple

from ridgeline._watch.agent import folder
from ridgeline._watch.output_log import OutputLog
from ridgeline._watch.terminal import StatusRows

_CHUNK_BYTES = 65_536
_UNWRITTEN_CHUNKS = 1024
_LAST_CHUNKS = 64  # more than a pipe holds
_LAST_WRITE_S = 10.0


def copy_window_size(source: int, target: int) -> None:
    with suppress(OSError):
        fcntl.ioctl(target, termios.TIOCSWINSZ, fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(8)))


def _write_all(descriptor: int, content: bytes) -> None:
    while content:
        try:
            content = content[os.write(descriptor, content) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class RelaySetup(NamedTuple):
    channels: list[tuple[int, int]]  # each descriptor to read, and where its output goes
    drained: int  # closed to tell the watcher that the job's last words are out
    live: bool
    control: str
    name: str
    secrets: list[str]


class Relay:
    def __init__(self, setup: RelaySetup) -> None:
        self.targets, self.drained = dict(setup.channels), setup.drained
        self.view = StatusRows(2) if setup.live else None
        self.copies: Queue[tuple[int, bytes] | None] = Queue(_UNWRITTEN_CHUNKS)
        self.writer = threading.Thread(target=self._keep_copies, args=(setup,), daemon=True)
        self.signals: set[int] = set()

    def _keep_copies(self, setup: RelaySetup) -> None:
        """On a thread, so that a slow disk costs the copy some lines, and the job nothing."""
        control = Path(setup.control)
        try:
            log = OutputLog(control, setup.name, setup.secrets)
        except (OSError, ValueError) as error:
            folder.turn_off(control, folder.reason_of(error))
            return
        while first := self.copies.get():
            batch: list[tuple[int, bytes] | None] = [first]
            time.sleep(0.05)  # one write for many lines
            with suppress(Empty):
                while batch[-1] and len(batch) < _UNWRITTEN_CHUNKS:
                    batch.append(self.copies.get_nowait())
            chunks = [entry for entry in batch if entry]
            for stream in dict.fromkeys(stream for stream, _ in chunks):
                log.add(stream, b"".join(output for source, output in chunks if source == stream))
            if batch[-1] is None:
                break
        for stream in list(log.unfinished):
            log.add(stream, b"", last=True)

    def _pass_on(self, source: int) -> None:
        try:
            output = os.read(source, _CHUNK_BYTES)
        except OSError:  # how a pseudo-terminal ends
            output = b""
        try:
            _write_all(self.targets[source], output)
        except OSError as error:
            if error.errno == errno.EPIPE:  # the job learns of it at its next write, as it would have
                output = b""
        if not output:
            os.close(source)
            del self.targets[source]
            return
        if self.view and os.isatty(self.targets[source]):
            self.view.saw(output)
        with suppress(Full):
            self.copies.put_nowait((source, output))

    def _follow_the_terminal(self) -> None:
        signals, self.signals = self.signals, set()
        if signal.SIGWINCH in signals:
            for source, target in self.targets.items():
                copy_window_size(target, source)
        if self.view and signals:
            self.view.release()

    def _let_the_watcher_go(self) -> None:
        for _ in range(_LAST_CHUNKS):
            for source in select.select(list(self.targets), [], [], 0)[0]:
                self._pass_on(source)
        if self.view:
            self.view.release()
        self.view = None
        with suppress(Full):
            self.copies.put(None, timeout=_LAST_WRITE_S)
        self.writer.join(_LAST_WRITE_S)
        os.close(self.drained)

    def run(self, unread: bytes) -> None:
        for number in (signal.SIGWINCH, signal.SIGTSTP):
            signal.signal(number, lambda number, _: self.signals.add(number))
        woken, waking = os.pipe()
        os.set_blocking(waking, False)
        signal.set_wakeup_fd(waking, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGWINCH, signal.SIGTSTP))
        self.writer.start()
        watcher = [0]
        while watcher or self.targets:
            for source in select.select([*self.targets, *watcher, woken], [], [])[0]:
                if source == woken:
                    os.read(woken, _CHUNK_BYTES)
                    self._follow_the_terminal()
                elif source in self.targets:
                    self._pass_on(source)
                elif source == 0 and (received := os.read(0, _CHUNK_BYTES)):
                    *views, unread = (unread + received).split(b"\n")
                    if self.view and views:
                        with suppress(ValueError):
                            self.view.lines, self.view.stale = json.loads(views[-1]), True
                elif source == 0:
                    watcher = []
                    self._let_the_watcher_go()
            if self.view:
                with suppress(OSError):
                    self.view.draw()


def main() -> None:
    """The watcher starts it with every signal blocked, and they stay so."""
    received = b""
    while b"\n" not in received:
        received += os.read(0, _CHUNK_BYTES) or sys.exit(1)
    setup, _, rest = received.partition(b"\n")
    relay = Relay(RelaySetup(*json.loads(setup)))
    os.write(relay.drained, b".")  # it is ready
    relay.run(rest)


if __name__ == "__main__":
    main()
