"""Makes a recording's folder, or joins one that another node's watcher is writing, and keeps the watcher's own log."""

import errno
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._watch.agent import folder
from ridgeline._watch.agent.folder import WatchSettings

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OTHERS_S = 10
_LIVE_S = 120  # since a watcher last touched its log, with room for the nodes' clocks


def _is_live(log: Path) -> bool:
    """Its watcher has not seen the job end, is still there, and belongs to the same Slurm job, if any."""
    with suppress(OSError, ValueError, AttributeError):
        records = [json.loads(line) for line in log.read_bytes().splitlines()] or [{}]
        same_job = records[0].get("slurm_job", _slurm_job()) == _slurm_job()
        if records[0].get("host") == folder.host_name():
            with suppress(PermissionError):
                os.kill(records[0]["pid"], 0)
        return same_job and records[-1].get("type") != "exit" and time.time() - log.stat().st_mtime < _LIVE_S
    return False


def _slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in FULL_DISK:
            raise
        raise InputError(f"{path}: cannot be written: {error.strerror}.", "out") from None


def claim_folder(path: Path, *, shared: bool) -> None:
    """It must be new or empty, unless it is `shared` and being recorded in. A full disk raises OSError."""
    with _refusing(path):
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: exists, and is not a folder. Choose another name.", "out")
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()) and not (shared and any(map(_is_live, path.glob("watch-*.jsonl")))):
            raise InputError(f"{path}: is not empty. Name a new folder, or an empty one.", "out")


class WatchSession:
    def __init__(self, path: Path, settings: WatchSettings, program: str) -> None:
        self.path, self.settings = path.absolute(), settings
        self.control = self.path / folder.CONTROL
        self.name = f"{folder.host_name()}-{os.getpid()}"
        self.log = self.path / f"watch-{self.name}.jsonl"
        if os.pathsep in str(self.path):
            raise InputError(f"{self.path}: PYTHONPATH cannot hold a name with {os.pathsep!r}. Choose another.", "out")
        claim_folder(path, shared=True)
        header = {"ridgeline_watch": folder.FORMAT, "host": folder.host_name(), "pid": os.getpid()}
        with _refusing(path):
            self._append("watcher", **header, program=program, slurm_job=_slurm_job())
            self.leads = self._place_agent()

    def _append(self, kind: str, **fields: object) -> None:
        with self.log.open("ab") as file:
            file.write(folder.line_of({"type": kind, "at": round(time.time(), 3), **fields}))

    def _place_agent(self) -> bool:
        """In the folder itself, which every node can read. False if another watcher was first."""
        if self.control.exists():
            return False
        here, draft = Path(__file__).parent, self.path / f"{folder.CONTROL}-{self.name}"
        try:
            (draft / "agent").mkdir(parents=True)
            for source in (here / "agent").glob("*.py"):
                shutil.copyfile(source, draft / "agent" / source.name)
            shutil.copyfile(here / "startup.py", draft / "sitecustomize.py")
            (draft / folder.SETTINGS).write_text(json.dumps(self.settings._asdict()))
            draft.rename(self.control)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        return True

    def environment(self) -> dict[str, str]:
        paths = [str(self.control), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}

    @property
    def on(self) -> bool:
        return not (self.control / folder.OFF).exists()

    def turn_off(self, reason: str | Exception) -> None:
        folder.turn_off(self.control, reason if isinstance(reason, str) else folder.reason_of(reason))

    def note(self, kind: str, **fields: object) -> None:
        try:
            self._append(kind, **fields)
        except OSError as error:
            self.turn_off(error)

    def keep_alive(self) -> None:
        self.log.touch()

    def wait_for_the_others(self) -> None:
        """Briefly, so that the verdict has the other nodes' last words."""
        deadline = time.monotonic() + _OTHERS_S
        while any(map(_is_live, self.path.glob("watch-*.jsonl"))) and self.on and time.monotonic() < deadline:
            time.sleep(0.2)

    def enforce_cap(self) -> None:
        """Each writer keeps to its share. This is for a job that starts more processes than it has ranks."""
        total_bytes = 0
        for file in (file for pattern in ("*.jsonl", "*.log", "traces/*/*") for file in self.path.glob(pattern)):
            with suppress(FileNotFoundError):
                total_bytes += file.stat().st_size
        if total_bytes > self.settings.max_bytes:
            self.turn_off(f"it has reached its cap of {show.size(self.settings.max_bytes)}")

    def request_trace(self, step: int) -> None:
        draft = self.control / f"{folder.TRACE_REQUEST}-{self.name}"
        draft.write_text(str(step))
        draft.replace(self.control / folder.TRACE_REQUEST)
