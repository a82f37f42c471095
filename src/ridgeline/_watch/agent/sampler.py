"""Looks at the job's thread 20 to 40 times a second, and gives each look the time since the one before."""

from __future__ import annotations

import random
import resource
from time import perf_counter

from .readings import read_proc
from .stacks import CallSite, StackPlace, StackReader, kind_of, site_of
from .steps import StepClock

_FIRST_INTERVAL_S, _LATER_INTERVAL_S, _FIRST_SAMPLES = 0.025, 0.05, 600  # a short job needs samples soon
_SITES_IN_A_STEP = 2000
_STACK_SHOWN = 40
_SUSPENDED_S = 2.0  # between two samples. If the GIL was held that long, the watcher has seen it from outside
_GARBAGE = CallSite("gc", (), None)


def _sleeps() -> int | None:
    """How often this thread has gone to sleep. Linux only."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if hasattr(resource, "RUSAGE_THREAD") else None


class Sampler:
    def __init__(self, clock: StepClock) -> None:
        self.clock, self.reader = clock, StackReader()
        self.by_step: dict[int, dict[CallSite, float]] = {}
        self.latest: CallSite | None = None
        self.taken = 0
        self.in_a_model = False
        self.distributed = False
        self.collecting_s = 0.0  # in the garbage collector, which the hooks add to
        self.moved_s = self._sampled_s = perf_counter()
        self._collected_s = 0.0
        self._motion: object = None
        self._progress = 0
        self._sleeps: int | None = None
        self._random = random.Random()  # not the job's, whose sequence must stay as it is

    def next_interval_s(self) -> float:
        """Uneven, so that the looks do not keep time with the steps. Call it just before sleeping."""
        self._sleeps = _sleeps()
        mean_s = _FIRST_INTERVAL_S if self.taken < _FIRST_SAMPLES else _LATER_INTERVAL_S
        return mean_s * self._random.uniform(0.5, 1.5)

    def _state(self, sleeps: int | None) -> str:
        """Waking takes one sleep if the GIL is free, two if it is held, and more if it has to be demanded.

        That tells Python from an operator on the same line, however busy the machine is.
        """
        if sleeps is None or self._sleeps is None:
            return "unknown"
        if sleeps - self._sleeps > 1:
            return "python" if sleeps - self._sleeps == 2 else "long-python"
        task = f"self/task/{self.clock.thread.native_id}"
        state = read_proc(f"{task}/stat").rpartition(") ")[2][:1]
        if state in ("R", ""):
            return "native" if state else "unknown"
        where = read_proc(f"{task}/wchan")
        return "lock" if state == "S" and ("futex" in where or where in ("", "0")) else "asleep"

    def sample(self) -> None:
        sleeps, clock = _sleeps(), self.clock
        serial, waiting, stack = clock.serial, clock.waiting, self.reader.read(clock.thread.ident)
        now_s, collecting_s = perf_counter(), self.collecting_s
        elapsed_s, self._sampled_s = now_s - self._sampled_s, now_s
        garbage_s, self._collected_s = min(collecting_s - self._collected_s, elapsed_s), collecting_s
        if not stack:
            return
        self.taken += 1
        kind = waiting or kind_of(stack, lambda: self._state(sleeps), self.distributed)
        if kind == "blocked" and clock.prefetching and stack[0][0].file == "threading.py":
            kind = "prefetch"
        self.latest = site = site_of(stack, kind)
        self.in_a_model = self.in_a_model or any(code.function.endswith("_call_impl") for code, _, _ in stack)
        motion = stack[0] if kind in ("compute", "compile") else self._motion
        if motion != self._motion or clock.progress != self._progress or elapsed_s > _SUSPENDED_S:
            self.moved_s, self._motion, self._progress = now_s, motion, clock.progress
        times_s = self.by_step.setdefault(serial, {})
        if site not in times_s and len(times_s) >= _SITES_IN_A_STEP:
            site = CallSite(kind, (), None)
        if garbage_s and not waiting:
            times_s[_GARBAGE] = times_s.get(_GARBAGE, 0.0) + garbage_s
            elapsed_s -= garbage_s
        times_s[site] = times_s.get(site, 0.0) + elapsed_s

    def resume(self) -> None:
        """After this thread has done other work, whose time no sample should get."""
        self._sampled_s = perf_counter()

    def stack(self) -> list[StackPlace]:
        found = self.reader.read(self.clock.thread.ident)
        return [StackPlace(code.function, code.file, line) for code, line, _ in found[:_STACK_SHOWN]]
