"""Finds steps, and times the waits inside them. All of this runs on the job's own thread, so it does little."""

from __future__ import annotations

import threading
from collections import deque
from time import perf_counter
from typing import Any

from .device import DeviceClock

MARKERS = ("none", "batch", "backward", "optimizer")  # what ends a step; a later one replaces an earlier
_UNWRITTEN_STEPS = 100_000
_STEPS_TO_TAKE_OVER = 3


class FinishedStep:
    __slots__ = ("device_spans", "marker", "number", "serial", "traced", "waits_s", "wall_s")

    def __init__(self, clock: StepClock, wall_s: float) -> None:
        self.marker, self.number, self.serial, self.wall_s = clock.marker, clock.number, clock.serial, wall_s
        self.waits_s, self.traced = clock.waits_s, clock.traced
        self.device_spans = clock.device.take()


class StepClock:
    def __init__(self, torch: Any) -> None:
        self.device = DeviceClock(torch)
        self.thread: threading.Thread = threading.main_thread()
        self.marker = "none"
        self.number = 0  # of steps finished under this marker
        self.serial = 0  # of the step under way, under any marker
        self.progress = 0  # batches and backward passes, which go on while steps pause
        self.started_s = perf_counter()
        self.waits_s = {"data": 0.0, "gradients": 0.0}
        self.waiting: str | None = None
        self.prefetching: set[int] = set()  # other threads that are inside a DataLoader
        self.traced = False
        self.loader_workers: int | None = None
        self.finished: deque[FinishedStep] = deque(maxlen=_UNWRITTEN_STEPS)
        self._wait_started_s = 0.0
        self._leader: int | None = None
        self._others: dict[int, int] = {}
        self._leader_entered = False

    def on_its_thread(self) -> bool:
        return threading.get_ident() == self.thread.ident

    def begin_wait(self, kind: str) -> bool:
        """False inside another wait, which has the time already."""
        if self.waiting:
            return False
        self.device.begin(kind)
        self.waiting, self._wait_started_s = kind, perf_counter()
        return True

    def end_wait(self) -> None:
        if self.waiting:
            self.waits_s[self.waiting] += perf_counter() - self._wait_started_s
            self.waiting = None
            self.device.end()

    def optimizer_entered(self, optimizer: object) -> None:
        """Of several optimizers, the first marks the steps, until another has stepped three times without it."""
        key = id(optimizer)
        if key != self._leader:
            self._others[key] = self._others.get(key, 0) + 1
            if self._leader is not None and self._others[key] < _STEPS_TO_TAKE_OVER and len(self._others) < 100_000:
                return
            self._leader = key
        self._others.clear()
        self._leader_entered = True

    def optimizer_ends_a_step(self, optimizer: object) -> bool:
        """Once only, though a subclass that calls `super().step()` runs the hooks twice."""
        if id(optimizer) != self._leader or not self._leader_entered:
            return False
        self._leader_entered = False
        return True

    def end_step(self, marker: str) -> bool:
        """False if something better marks this job's steps."""
        now_s = perf_counter()
        if marker == self.marker:
            self.number += 1
            self.finished.append(FinishedStep(self, now_s - self.started_s))
        elif MARKERS.index(marker) > MARKERS.index(self.marker):
            self.marker, self.number = marker, int(marker != "batch")  # a fetch starts a step, and the others end one
            self.device.take()
        else:
            return False
        self.serial += 1
        self.started_s, self.waits_s, self.traced = now_s, {"data": 0.0, "gradients": 0.0}, False
        return True
