"""Step times from logs that have no format of their own. The most exact source in a log is the one that is read."""

from ridgeline._evidence.telemetry.source import Source
from ridgeline._evidence.telemetry.step_times import bars, deepspeed, frameworks, loop, trainer
from ridgeline._evidence.telemetry.step_times.log import StepLog


def read_steps(source: Source) -> StepLog | None:
    readers = (frameworks.read, loop.stated_times, deepspeed.read, bars.read, loop.stamped_times, trainer.read)
    return next(filter(None, (read(source) for read in readers)), None)
