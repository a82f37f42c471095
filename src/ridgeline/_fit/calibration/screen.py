"""Sets aside the runs that cannot be learned from, and finds those that contradict each other."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline._base import show
from ridgeline._cost.constants import Constants
from ridgeline._fit.suite import MeasuredRun, Suite, predict_runs

_UNEXPLAINABLE_FACTOR = 10  # no efficiency or overlap is this far off: a unit or a setting is wrong
_CONTRADICTION_FACTOR = 1.25  # published reruns of one layout differ by 6%
_NAMED = 3


@dataclass(frozen=True)
class Screened:
    runs: list[MeasuredRun]
    settings: list[Hashable]  # equal for runs that the model cannot tell apart
    contradictions: list[str]
    warnings: list[str]


def fitted_columns(suite: Suite, run: MeasuredRun) -> list[str]:
    return [column for column, scatter in suite.scatter.items() if scatter and column in run.measured]


def _some(sentences: Sequence[str]) -> list[str]:
    more = len(sentences) - _NAMED
    return [*sentences[:_NAMED], *([f"The same goes for {more:,} more."] if more > 0 else [])]


def _unusable(suite: Suite, run: MeasuredRun, predicted: dict[str, float]) -> str | None:
    columns = fitted_columns(suite, run)
    if run.error:
        return f"{run.id} is left out: {run.error}"
    if not columns:
        return None if run.measured.keys() & set(suite.labels) else f"{run.id} is left out: it has no measurement."
    if not all(predicted[column] > 0 for column in columns[:1]):
        return f"{run.id} is left out: no {columns[0]} can be predicted for it."
    return None


def _far_off(suite: Suite, run: MeasuredRun, predicted: dict[str, float]) -> str | None:
    for column in fitted_columns(suite, run)[:1]:
        measured = float(run.measured[column])
        if not 1 / _UNEXPLAINABLE_FACTOR < measured / predicted[column] < _UNEXPLAINABLE_FACTOR:
            return (
                f"{run.id} is left out: its {column} of {show.number(measured)} contradicts the predicted "
                f"{show.number(predicted[column])} by more than any constant explains. Check its units and settings."
            )
    return None


def _contradiction(suite: Suite, runs: Sequence[MeasuredRun]) -> str | None:
    for column in filter(suite.scatter.get, suite.scatter):
        measured = sorted((float(run.measured[column]), run.id) for run in runs if column in run.measured)
        allowed = max(_CONTRADICTION_FACTOR, np.exp(4 * (suite.scatter[column] or 0)))
        if measured and measured[-1][0] > allowed * measured[0][0]:
            (low, first), (high, last) = measured[0], measured[-1]
            return (
                f"{first} and {last} contradict each other: no setting that Ridgeline reads tells them apart, yet "
                f"{column} is {show.number(low)} in one and {show.number(high)} in the other."
            )
    return None


def _mixed(suite: Suite, runs: Sequence[MeasuredRun]) -> list[str]:
    """Runs inside a node belong with those across any one network of its family."""
    networks = {suite.machine(run.setup) for run in runs if suite.on_a_network(run.setup)}
    if len(networks) < 2:
        return []
    return [
        f"These {suite.name} runs are of {len(networks)} clusters, by their accelerators and networks. One calibration "
        "serves all, so a fault of one carries over to the others. Calibrate each apart."
    ]


def screen(suite: Suite, runs: Sequence[MeasuredRun], constants: Constants) -> Screened:
    """A run that is given twice counts once."""
    predicted, unusable, far_off = predict_runs(suite, runs, constants), [], []
    alike: dict[Hashable, list[MeasuredRun]] = {}
    for index, run in enumerate(runs):
        row = {column: float(predicted[column][index]) for column in suite.scatter}
        if cause := _unusable(suite, run, row):
            unusable.append(cause)
        elif cause := _far_off(suite, run, row):
            far_off.append(cause)
        else:
            same = alike.setdefault(tuple(f"{value:.9g}" for value in row.values()), [])
            same += [run] if all(run.measured != other.measured for other in same) else []
    if alike and len(far_off) > sum(map(len, alike.values())):
        unusable.insert(0, f"Most {suite.name} runs are far off, so the few that are not are left out too.")
        alike = {}
    contradictions = [found for same in alike.values() if (found := _contradiction(suite, same))]
    kept = [run for same in alike.values() for run in same]
    return Screened(
        runs=kept,
        settings=[key for key, same in alike.items() for _ in same],
        contradictions=contradictions,
        warnings=_some(unusable) + _some(far_off) + _some(contradictions) + _mixed(suite, kept),
    )
