"""Step times, without the settings that Megatron and torchtitan print beside theirs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from ridgeline._evidence.telemetry.evidence import Facts
from ridgeline._evidence.telemetry.training_log import LoggedSettings, LoggedStep, LoggedTraining
from ridgeline._evidence.telemetry.values import median

_STAMP = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)([.,]\d{1,6})?")
_CLOCK_TICKS = 30  # in a stretch that is timed, so that rounding cannot pass for jitter


@dataclass(frozen=True)
class StepLog:
    kind: str
    steps: tuple[LoggedStep, ...]  # where the log gives only a mean over several, that is one entry
    samples_per_s: float | None = None
    cut_short: tuple[int, int] | None = None  # where an unfinished bar stands, and its length

    @property
    def runs(self) -> tuple[LoggedTraining, ...]:
        return (LoggedTraining(LoggedSettings(), self.steps),)

    def facts(self) -> Facts:
        return {
            "steps": len(self.steps),
            "last_step": self.steps[-1].number if self.steps else None,
            "median_step_s": median(step.step_s for step in self.runs[0].steady_steps),
            "samples_per_s": self.samples_per_s,
            "steps_left": self.cut_short and self.cut_short[1] - self.cut_short[0],
        }


@dataclass(frozen=True, slots=True)
class ClockReading:
    step: int
    clock_s: float
    tick_s: float  # the clock's resolution


def stamped(step: int, line: str) -> ClockReading | None:
    if not (stamp := _STAMP.search(line, 0, 200)):
        return None
    try:
        moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}Z".format(*stamp.groups()))
    except ValueError:
        return None
    fraction = (stamp[7] or ".")[1:]
    return ClockReading(step, moment.timestamp() + float(f"0.{fraction}"), 10.0 ** -len(fraction))


def between(readings: Iterable[ClockReading]) -> list[LoggedStep]:
    """The mean step of each stretch that is long enough for its clock; failing any, of the longest."""
    steps, start = [], None
    longest: tuple[float, list[LoggedStep]] = (0.0, [])
    for earlier, reading in pairwise(readings):
        start = start or earlier
        if reading.step < earlier.step or reading.clock_s < earlier.clock_s:  # a new epoch, or a restart
            start = None
        elif reading.step > earlier.step and (span_s := reading.clock_s - start.clock_s) > 0:
            step = LoggedStep(reading.step, span_s / (reading.step - start.step))
            if span_s >= _CLOCK_TICKS * reading.tick_s:
                steps.append(step)
                start = None
            elif span_s > longest[0]:
                longest = span_s, [step]
    return steps or longest[1]
