"""Scores predictions by source, since one long sweep would swamp the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline._fit.open_load import HELD_RATE, held_rate_errors, kept_up
from ridgeline._fit.suite import MeasuredRun, Predicted, Suite

FEWEST_RUNS = 5  # a source with fewer is shown, but stays out of the headline
FEWEST_SWEEPS = 3


@dataclass(frozen=True)
class SourceScore:
    source: str
    runs: int
    median_error: float  # of |predicted / measured - 1|
    p90_error: float
    bias: float  # the median of predicted / measured - 1


@dataclass(frozen=True)
class Score:
    column: str
    sources: list[SourceScore]

    @property
    def error(self) -> float:
        """The mean over sources of each source's median absolute error."""
        fewest = FEWEST_SWEEPS if self.column == HELD_RATE else FEWEST_RUNS
        counted = [source for source in self.sources if source.runs >= fewest] or self.sources
        return float(np.mean([source.median_error for source in counted]))


def _by_source(column: str, errors: Mapping[str, list[float]]) -> Score | None:
    sources = []
    for source, signed in sorted(errors.items()):
        median, p90 = map(float, np.quantile(np.abs(signed), (0.5, 0.9)))
        sources.append(SourceScore(source, len(signed), median, p90, float(np.median(signed))))
    return Score(column, sources) if sources else None


def score(runs: Sequence[MeasuredRun], predicted: Predicted, column: str) -> Score | None:
    """None if no run measured `column`. A run with no prediction is 100% wrong."""
    errors: dict[str, list[float]] = {}
    for run, value in zip(runs, np.nan_to_num(predicted[column]), strict=True):
        if column in run.measured and kept_up(run):
            errors.setdefault(run.source, []).append(value / float(run.measured[column]) - 1)
    return _by_source(column, errors)


def scores(suite: Suite, runs: Sequence[MeasuredRun], predicted: Predicted) -> list[Score]:
    """The rate that holds a target comes first, since that is what a fleet is sized by."""
    held_rate = _by_source(HELD_RATE, held_rate_errors(runs, predicted)) if "sweep" in suite.settings else None
    return [found for found in (held_rate, *(score(runs, predicted, column) for column in suite.scatter)) if found]
