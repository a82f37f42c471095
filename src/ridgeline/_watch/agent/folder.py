"""The recording's folder, as every writer sees it: its settings, its switch, and files of capped size."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Callable, Dict, NamedTuple

FORMAT = 1
CONTROL = ".watch"  # holds the agent, and the files below
SETTINGS, OFF, TRACE_REQUEST = "settings.json", "off", "trace-request"
_KEPT_SEGMENTS = 4
_DEFAULT_HANG_S, _DEFAULT_HANG_STEPS = 120.0, 10
Record = Dict[str, object]  # a line of a log, whose keys `_evidence/watched/records.py` declares


class WatchSettings(NamedTuple):
    hang_after_s: float | None
    max_bytes: float
    trace_every_s: float  # 0: only when asked

    @classmethod
    def load(cls, control: Path) -> WatchSettings:
        return cls(**json.loads((control / SETTINGS).read_text()))

    def hang_s(self, usual_step_s: float | None) -> float:
        return self.hang_after_s or max(_DEFAULT_HANG_S, _DEFAULT_HANG_STEPS * (usual_step_s or 0))


def write_every_s(age_s: float) -> float:
    return 1.0 if age_s < 600 else 5.0


def host_name() -> str:
    return re.sub(r"[^\w.-]", "_", os.uname().nodename)[:100]


def line_of(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def turn_off(control: Path, reason: str) -> None:
    """Stops every writer. Only the first to ask says so, and an empty file can be made on most full disks."""
    try:
        with (control / OFF).open("x") as file:
            file.write(reason)
    except FileExistsError:
        return
    except OSError:
        pass
    with suppress(OSError):
        os.write(2, f"ridgeline: recording is off, and the job goes on: {reason}.\n".encode(errors="replace"))


def reason_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"the recording cannot be written: {error.strerror}"
    return f"a fault in the watcher, {type(error).__name__}: {error}"


class Segments:
    """A log in numbered files, of which the first and the latest stay. Nothing is buffered, so a kill loses nothing."""

    def __init__(self, stem: Path, suffix: str, max_bytes: Callable[[], float]) -> None:
        self.stem, self.suffix, self.max_bytes = stem, suffix, max_bytes
        self.number, self.written_bytes = 0, 0

    def _path(self, number: int) -> Path:
        return Path(f"{self.stem}.{number:04}{self.suffix}")

    def starts_anew(self) -> bool:
        """Whether the next write is the first of its file. It moves on from a file that is full."""
        if self.written_bytes >= self.max_bytes() / _KEPT_SEGMENTS:
            self.number, self.written_bytes = self.number + 1, 0
            if self.number >= _KEPT_SEGMENTS:
                self._path(self.number - _KEPT_SEGMENTS + 1).unlink(missing_ok=True)
        return not self.written_bytes

    def write(self, content: bytes) -> None:
        """Opened each time: that shows it to other NFS clients, and the job may close descriptors that it finds."""
        with self._path(self.number).open("ab") as file:
            file.write(content)
        self.written_bytes += len(content)
