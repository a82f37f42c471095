"""Step times that drift or jitter, and steps that wait for their batch."""

from collections.abc import Iterator, Sequence

import numpy as np

from ridgeline._base import show
from ridgeline._base.arrays import Array
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.telemetry.cases import Case, Location, gather, located
from ridgeline._evidence.telemetry.evidence import Evidence
from ridgeline._evidence.telemetry.step_times.log import StepLog
from ridgeline._evidence.telemetry.training_log import LoggedTraining, TrainingLog
from ridgeline._evidence.telemetry.values import median, ratio

_ENOUGH_STEPS = 16
_DRIFT = 1.07
_JITTER = 1.1
_SPIKE, _SPIKE_SHARE, _FEWEST_SPIKES = 1.5, 0.06, 4
_WINDOW_STEPS = 20
_DATA_SHARE = 0.15
_SLOW_END, _LAST_STEPS = 1.5, 8
_PAUSE, _PAUSE_SHARE, _PAUSE_ALARM_SHARE = 2.0, 0.2, 0.5  # times the usual step; shares of the time


def _costs(run: LoggedTraining) -> Array:
    """Each steady step's time, in any one unit."""
    steps = run.steady_steps
    if all(step.tokens_per_s_per_device for step in steps):
        return np.array([1 / (step.tokens_per_s_per_device or 1) for step in steps])
    return np.array([step.step_s for step in steps if step.step_s])


def _slow_end(where: Location, costs: Array) -> Case | None:
    relative = costs[-_LAST_STEPS:] / np.median(costs)
    if relative.min() < _SLOW_END:
        return None
    growth = float(np.median(relative))
    return Case(where, f"the last steps take {show.number(growth)} times as long as the usual one", max_speedup=growth)


def _pauses(where: Location, run: LoggedTraining, costs: Array) -> Case | None:
    """Slow steps that are too rare or too close together for jitter. Those at the start are warm-up."""
    numbers = [step.number for step in run.steady_steps if step.step_s or step.tokens_per_s_per_device]
    if len(numbers) != len(costs) or _drift(where, costs) or _jitter(where, costs):
        return None
    gaps = np.diff(numbers, prepend=numbers[0])
    covered, relative = np.where(gaps > 0, gaps, 1), costs / np.median(costs)  # an entry is a mean since the last
    warm = np.maximum.accumulate(relative < _PAUSE)
    lost = (relative - 1) * covered * (warm & (relative >= _PAUSE))
    share = float(lost.sum() / (relative * covered)[warm].sum())
    if share < (_PAUSE_SHARE if np.count_nonzero(lost) > 1 else _PAUSE_ALARM_SHARE):
        return None
    figures = f"they cost {show.percent(share)} of the time, the worst at step {numbers[int(lost.argmax())]:,}"
    return Case(where, figures, "warning" if share >= _PAUSE_ALARM_SHARE else "note", 1 / (1 - share))


def _drift(where: Location, costs: Array) -> Case | None:
    quarter = len(costs) // 4
    first, last = costs[:quarter], costs[-quarter:]
    # The quartiles must part, or noise alone would pass for a trend.
    if np.median(last) < _DRIFT * np.median(first) or np.percentile(last, 25) <= np.percentile(first, 75):
        return _slow_end(where, costs)
    growth = float(np.median(last) / np.median(first))
    return Case(
        where, f"the last quarter of steps is {show.percent(growth - 1)} slower than the first", max_speedup=growth
    )


def _spikes(where: Location, relative: Array) -> Case | None:
    spikes = relative >= _SPIKE
    apart = int(np.count_nonzero(spikes[1:] & ~spikes[:-1]))
    if apart < max(_FEWEST_SPIKES, _SPIKE_SHARE * len(relative)):
        return None
    size = show.number(float(np.median(relative[spikes])))
    figures = f"{show.percent(float(spikes.mean()))} of steps take about {size} times as long as their neighbours"
    return Case(where, figures, max_speedup=float(relative.mean()))


def _jitter(where: Location, costs: Array) -> Case | None:
    """Against each step's neighbours, so that drift does not count. Rare pauses, as for checkpoints, do not either."""
    windows = np.array_split(costs, max(1, len(costs) // _WINDOW_STEPS))
    relative = np.concatenate([window / np.percentile(window, 25) for window in windows])
    if spiking := _spikes(where, relative):
        return spiking
    slow = float(np.percentile(relative, 85))
    if slow < _JITTER or np.mean(costs[1:] > costs[:-1]) > 0.9 or np.mean(costs[1:] < costs[:-1]) > 0.9:
        return None
    changes = np.abs(np.diff(costs)) / costs[1:]
    if np.mean(changes > (_JITTER - 1) / 2) < 0.1:  # one shift in level
        return None
    figures = f"15% of steps take over {show.number(slow)} times as long as their fast neighbours"
    return Case(where, figures, max_speedup=float(relative.mean()))


def _data_wait(where: Location, run: LoggedTraining) -> Case | None:
    share = median(ratio(step.data_s, step.step_s) for step in run.steady_steps)
    if share is None or not _DATA_SHARE <= share < 1:
        return None
    figures = f"the timer of the batch takes {show.percent(share)} of a step"
    return Case(where, figures, max_speedup=1 / (1 - share), category="data")


def _runs(evidence: Sequence[Evidence]) -> list[tuple[Location, LoggedTraining]]:
    stacks = [(where, run) for where, log in located(evidence, TrainingLog) for run in log.runs]
    return stacks + [(where, run) for where, log in located(evidence, StepLog) for run in log.runs]


def long_runs(evidence: Sequence[Evidence]) -> list[tuple[Location, Array]]:
    """The costs of those with enough steps to judge."""
    return [(where, costs) for where, run in _runs(evidence) if len(costs := _costs(run)) >= _ENOUGH_STEPS]


def findings(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    runs, judged = _runs(evidence), long_runs(evidence)
    yield from gather(
        "slow-batches",
        "Steps spend much of their time fetching the batch.",
        "Raise --num-workers, and keep the data and its index files on local storage.",
        (_data_wait(where, run) for where, run in runs),
    )
    yield from gather(
        "step-drift",
        "Steps get slower as the run goes on.",
        "Log clocks and temperatures beside the job, since heat builds slowly. Then look for growing host memory, and "
        "for a job that has moved in on the same network or storage.",
        (_drift(where, costs) for where, costs in judged),
    )
    yield from gather(
        "step-jitter",
        "Step times are uneven.",
        "Spikes at a steady beat are the job's own: garbage collection (try gc.freeze()), logging or checkpoints. "
        "Otherwise look for other jobs on the same nodes, network or storage. Traces of every rank show whether one "
        "rank is to blame.",
        (_jitter(where, costs) for where, costs in judged),
    )
    yield from gather(
        "pauses",
        "Steps stop or crawl at times.",
        "If these are evaluations or checkpoints, make them rarer or shorter. If not, ridgeline watch names the rank "
        "and the line.",
        (_pauses(where, run, costs) for where, run in runs if len(costs := _costs(run)) >= _ENOUGH_STEPS),
    )
