"""The agent's own thread, which samples and writes. A slow disk holds up this thread, and never the job's."""

from __future__ import annotations

import _thread
import ctypes
import gzip
import os
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep, time
from typing import Any, Callable

from . import folder
from .readings import GpuSensors, node_reading, process_reading, written_bytes
from .sampler import Sampler
from .spans import SpanWriter
from .stacks import StackPlace, owner_of
from .steps import StepClock
from .tracer import Tracer

_START_UP_HANG_S = 60.0  # at least, since ranks import and load at their own pace
_GPU_EVERY_S = 2.0
_LAST_WRITE_S = 5.0
_CHECKPOINT_BYTES = 2**20  # between two writes of the recorder's own
_MOST_STEPS_BYTES = 32e6  # of a rank, which keeps a long job's recording quick to read
_EAGER_S = 60.0  # how long a process that shows no sign of being a rank is looked at closely
_STEPS_SHARE, _TRACES_SHARE = 0.4, 0.4  # of the cap; the job's output has a tenth


class Recorder:
    def __init__(self, torch: Any, control: Path) -> None:
        self.torch, self.control, self.pid = torch, control, os.getpid()
        self.settings = folder.WatchSettings.load(control)
        self.clock = StepClock(torch)
        self.tracer = Tracer(torch, self.clock, periodic=self.settings.trace_every_s > 0)
        self.sampler = Sampler(self.clock)
        self.spans = SpanWriter(self.sampler)
        self.on, self.started = not (control / folder.OFF).exists(), False
        self.rank: int | None = None
        self.world_size: int | None = None
        self.name = f"{folder.host_name()}-{self.pid}"
        self.log = folder.Segments(control.parent / f"steps-{self.name}", ".jsonl", self._steps_room_bytes)
        self._born, self._born_s = time(), perf_counter()
        self._described: object = None
        self._ending: folder.Record | None = None
        self._running = _thread.allocate_lock()
        self._gpu: dict[str, object] | None = None
        self._reads_gpu = False
        self._written_bytes = 0
        self._traces: list[tuple[Path, int]] = []
        self._stall: tuple[int, float, bool] | None = None  # the step's serial, how long it had lasted, and if working

    def _steps_room_bytes(self) -> float:
        return min(_STEPS_SHARE * self.settings.max_bytes / (self.world_size or 1), _MOST_STEPS_BYTES)

    def _traces_room_bytes(self) -> float:
        """Rank 0 has half besides its part of the rest, so that a job of any size keeps one rank's trace."""
        half_bytes = _TRACES_SHARE * self.settings.max_bytes / 2
        return half_bytes / (self.world_size or 1) + (0 if self.rank else half_bytes)

    def fail(self, error: BaseException) -> None:
        if self.on:
            self.on = False
            folder.turn_off(self.control, folder.reason_of(error))

    def _in_background(self, work: Callable[[], None]) -> None:
        """Unknown to `threading`, and deaf to signals, so that the job's threads and handlers are as they were."""

        def run() -> None:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                work()
            except Exception as error:
                self.fail(error)

        _thread.start_new_thread(run, ())

    def start(self) -> None:
        if self.on and not self.started:
            self.started = True
            self._running.acquire()
            self._in_background(self._run)

    def finish(self) -> None:
        if os.getpid() != self.pid or self._ending or not self.started:
            return
        self.tracer.give_up("job-ended")
        self._ending = {"type": "end", "at": round(time(), 3), **_last_error()}
        self._running.acquire(timeout=_LAST_WRITE_S)
        for _, path in self.tracer.exported:
            shutil.rmtree(path.parent, ignore_errors=True)

    def _run(self) -> None:
        try:
            while self.on and not self._ending and not self._is_a_rank():
                sleep(self.sampler.next_interval_s() * (2 if perf_counter() - self._born_s < _EAGER_S else 8))
                self.sampler.by_step.clear()
                self.sampler.sample()
            if self._is_a_rank():
                self._record()
        finally:
            self._running.release()

    def _is_a_rank(self) -> bool:
        """Launchers and a DataLoader's workers import PyTorch too."""
        if self.torch.utils.data.get_worker_info() is not None:
            return False
        joining = self.sampler.latest is not None and self.sampler.latest.kind == "communication"
        return self.clock.marker != "none" or self.sampler.in_a_model or joining or self._group() is not None

    def _group(self) -> tuple[int, int] | None:
        distributed = self.torch.distributed
        with suppress(RuntimeError, ValueError, AttributeError):  # the job may destroy it between these calls
            if distributed.is_available() and distributed.is_initialized():
                return distributed.get_rank(), distributed.get_world_size()
        return None

    def _identify(self) -> None:
        group, named = self._group(), [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE")]
        if group:
            self.rank, self.world_size = group
        elif self.rank is None and all(word.isdecimal() for word in named):
            self.rank, self.world_size = map(int, named)
        self.sampler.distributed = (self.world_size or 1) > 1

    def _record(self) -> None:
        due_s, self.sampler.taken = 0.0, 0
        while self.on and not self._ending:
            if perf_counter() >= due_s:
                self._write()
                self.sampler.resume()
                due_s = perf_counter() + folder.write_every_s(perf_counter() - self._born_s)
            sleep(self.sampler.next_interval_s())
            self.sampler.sample()
        if self.on:
            self._write()

    def _write(self) -> None:
        if (self.control / folder.OFF).exists():
            self.on = False
            return
        self._identify()
        records: list[folder.Record] = []
        if self.log.starts_anew():
            self._described = None
            self.spans.site_ids.clear()
        if self._described != (self.rank, self.world_size):
            self._described = self.rank, self.world_size
            records.append(self._header())
        self.spans.write(records)
        records.append(self._reading(records))
        self._report_stall(records)
        while self.tracer.skipped:
            records.append({"type": "untraced", "why": self.tracer.skipped.popleft()})
        self.log.write(b"".join(map(folder.line_of, [*records, *([self._ending] if self._ending else [])])))
        with suppress(OSError, ValueError):
            self.tracer.requested = int((self.control / folder.TRACE_REQUEST).read_text())
        while self.tracer.exported:
            self._keep_trace(*self.tracer.exported.popleft())

    def _header(self) -> folder.Record:
        return {
            "type": "process",
            "ridgeline_watch": folder.FORMAT,
            "host": folder.host_name(),
            "pid": self.pid,
            "at": round(self._born, 3),
            "rank": self.rank,
            "world_size": self.world_size,
            "python": sys.version.split()[0],
            "torch": str(self.torch.__version__),
        }

    def _reading(self, records: list[folder.Record]) -> folder.Record:
        clock, latest = self.clock, self.sampler.latest
        if clock.device.uuid and not self._reads_gpu:
            self._reads_gpu = True
            self._in_background(self._read_gpu)
        gpu, self._gpu = self._gpu, None
        reading = {
            "at": round(time(), 3),
            "step": clock.number,
            "site": self.spans.site_id(latest, records) if latest else None,
            "on_gpu": self.torch.cuda.is_initialized(),
            "loader_workers": clock.loader_workers,
            "device_memory": clock.device.memory or None,
            "gpu": gpu,
            "node": node_reading() if os.environ.get("LOCAL_RANK", "0") == "0" else None,
            **process_reading(clock.thread.native_id),
        }
        return {"type": "reading", **{key: value for key, value in reading.items() if value is not None}}

    def _read_gpu(self) -> None:
        """On a thread of its own, since NVML can block on a GPU in trouble, just when the stacks are wanted."""
        with suppress(OSError, AttributeError):
            sensors = GpuSensors(str(self.clock.device.uuid))
            while self.on and not self._ending:
                self._gpu = sensors.read()
                sleep(_GPU_EVERY_S)

    def _report_stall(self, records: list[folder.Record]) -> None:
        clock, now_s, site = self.clock, perf_counter(), self.sampler.latest
        limit_s = self.settings.hang_s(self.spans.usual_s)
        if site and site.kind == "checkpoint":  # one that is being written is at work
            before, self._written_bytes = self._written_bytes, written_bytes()
            if self._written_bytes - before > _CHECKPOINT_BYTES:
                self.sampler.moved_s = now_s
        still_s = now_s - max(self.sampler.moved_s, clock.started_s)
        stopped_s = still_s if clock.marker == "none" else now_s - clock.started_s
        if not clock.number and not self.sampler.in_a_model:
            limit_s = max(limit_s, _START_UP_HANG_S)
        if stopped_s < limit_s or site is None:
            return
        working = still_s < limit_s
        if self._stall and self._stall[::2] == (clock.serial, working) and 0 <= stopped_s - self._stall[1] < limit_s:
            return
        self._stall = clock.serial, stopped_s, working
        stall = {
            "type": "stall",
            "at": round(time(), 3),
            "step": clock.number,
            "stopped_s": round(stopped_s, 3),
            "working": working,
            "site": self.spans.site_id(site, records),
            "stack": self.sampler.stack(),
        }
        records.append(stall)

    def _keep_trace(self, step: int, source: Path) -> None:
        """Packed beside the recording. This rank's oldest traces make room."""
        name = self.name if self.rank is None else f"rank-{self.rank}"
        packed, room_bytes = source.with_suffix(".gz"), self._traces_room_bytes()
        try:
            with source.open("rb") as plain, gzip.open(packed, "wb", compresslevel=3) as file:
                shutil.copyfileobj(plain, file, 2**20)
            size = packed.stat().st_size
            if size > room_bytes:
                self.tracer.skipped.append("over-cap")
                return
            while sum(kept for _, kept in self._traces) + size > room_bytes:
                oldest = self._traces.pop(0)[0]
                with suppress(OSError):
                    oldest.unlink()
                    oldest.parent.rmdir()
            target = self.control.parent / "traces" / f"step-{step}" / f"{name}.json.gz"
            target.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copyfile(packed, target.with_name(f".{name}"))).replace(target)
            self._traces.append((target, size))
        finally:
            shutil.rmtree(source.parent, ignore_errors=True)
            with suppress(AttributeError):  # glibc would keep the memory that the events took
                ctypes.CDLL(None).malloc_trim(0)


def _last_error() -> folder.Record:
    """Its type and the user's line. Its message stays out, since it may quote a secret."""
    error = getattr(sys, "last_value", None)
    if error is None:
        return {}
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    places = [StackPlace(code.co_name, code.co_filename, line) for code, line in frames if owner_of(code) == "user"]
    return {"error": type(error).__name__, "place": places[-1] if places else None}
