"""Puts a few steps under PyTorch's profiler. Every rank takes the same steps, by their numbers."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections import deque
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter
from typing import Any, Callable

from .steps import StepClock

FIRST_TRACED_STEP = 20
_STEPS = 3
_ENOUGH_S = 5.0  # a window ends with the step that passes this
_LONGEST_S = 60.0  # events take memory, so a window that meets a long evaluation is given up
_ROOM_BYTES = 2**30  # in the temporary folder
_OTHER_PROFILERS = ("NSYS_PROFILING_SESSION_ID", "NV_NSIGHT_INJECTION_PORT_BASE")  # CUPTI serves one at a time


class Tracer:
    def __init__(self, torch: Any, clock: StepClock, *, periodic: bool) -> None:
        self.torch, self.clock = torch, clock
        self.periodic = periodic
        self.requested: int | None = None  # the step after which to start
        self.exported: deque[tuple[int, Path]] = deque()
        self.skipped: deque[str] = deque(maxlen=8)  # why a window was not taken
        self.users_profiler_on = False
        self.calling = False
        self._broken = False
        self._profiler: Any = None
        self._range: Any = None
        self._first, self._started_s, self._marker = 0, 0.0, ""
        self._settled_at = 0

    def step_ended(self) -> None:
        clock = self.clock
        due = clock.number == self.requested or (self.periodic and clock.number == FIRST_TRACED_STEP)
        if (self._profiler or due) and clock.on_its_thread():
            self._attempt(self._advance if self._profiler else self._prepare)
        clock.traced = clock.serial <= self._settled_at

    def give_up(self, why: str) -> None:
        if self._profiler and self.clock.on_its_thread():
            self.skipped.append(why)
            self._attempt(self._stop)

    def give_up_if_long(self) -> None:
        if self._profiler and perf_counter() - self._started_s > _LONGEST_S:
            self.give_up("too-long")

    def forget(self) -> None:
        """In a forked child, which must not stop its parent's profiler."""
        self._profiler = self._range = None

    def _attempt(self, action: Callable[[], object]) -> None:
        device = self.clock.device
        if device.capturing():
            return
        self.calling = True
        try:
            with nullcontext() if device.index is None else self.torch.cuda.device(device.index):
                action()
        except (RuntimeError, OSError, AssertionError):  # the rest of the recording is still worth having
            self._broken = True
            self.skipped.append("failed")
            self.forget()
            if self.torch.autograd._profiler_enabled():
                self.torch.autograd._disable_profiler()
        finally:
            self.calling = False

    def _prepare(self) -> None:
        """The first step only warms the profiler up."""
        if self.users_profiler_on or self.torch.autograd._profiler_enabled() or set(_OTHER_PROFILERS) & set(os.environ):
            self.skipped.append("other-profiler")
        elif shutil.disk_usage(tempfile.gettempdir()).free < _ROOM_BYTES:
            self.skipped.append("no-room")
        elif not self._broken and self.torch.autograd.kineto_available():
            kinds = self.torch.profiler.ProfilerActivity
            activities = [kinds.CPU, kinds.CUDA] if self.torch.cuda.is_initialized() else [kinds.CPU]
            profiler = self.torch.profiler.profile(activities=activities, record_shapes=True)
            quiet = "KINETO_LOG_LEVEL" not in os.environ
            os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints among the job's output
            try:
                profiler.prepare_trace()
            finally:
                if quiet:
                    del os.environ["KINETO_LOG_LEVEL"]
            self._profiler, self._started_s, self._marker = profiler, perf_counter(), self.clock.marker
            self._first, self._settled_at = self.clock.number + 2, self.clock.serial + 1

    def _advance(self) -> None:
        clock = self.clock
        self._settled_at = clock.serial + 1  # the export falls in the next step, and the peers feel it in the one after
        if clock.marker != self._marker:
            self._stop()
            return
        if self._range is None:
            self._profiler.start_trace()
        elif clock.number + 1 - self._first >= _STEPS or perf_counter() - self._started_s > _ENOUGH_S:
            profiler = self._stop()
            path = Path(tempfile.mkdtemp(prefix="ridgeline-"), "trace.json")
            profiler.export_chrome_trace(str(path))
            self.exported.append((self._first, path))
            return
        else:
            self._range.__exit__(None, None, None)
        self._range = self.torch.autograd.profiler.record_function(f"ProfilerStep#{clock.number + 1}")
        self._range.__enter__()

    def _stop(self) -> Any:
        profiler, step_range = self._profiler, self._range
        self.forget()
        if step_range is None:
            profiler.start_trace()  # only one that has started can stop
        else:
            step_range.__exit__(None, None, None)
        profiler.stop_trace()
        return profiler
