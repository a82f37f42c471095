"""How long a step's answers are: a log-normal cut off at the cap, or the user's own lengths."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.errors import InputError
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import InputTable, read_table
from ridgeline._serving.traffic.log_lengths import LENGTH_COLUMNS

_POINTS = 2048
_HALVINGS = 40


@dataclass(frozen=True, eq=False)
class AnswerLengths:
    """A distribution, as its quantile function."""

    shares: Array  # ascending, from 0 to 1
    tokens: Array
    cap: int

    def at(self, shares: Array) -> Array:
        return np.interp(shares, self.shares, self.tokens)

    def spread(self, count: int) -> Array:
        """`count` lengths in ascending order, each the mean of its equal slice of the distribution."""
        below = np.interp(np.arange(count + 1) / count, self.shares, self._integral)
        return np.diff(below) * count

    def longest(self, count: int) -> float:
        """The expected longest of `count` answers."""
        return float(self.at(((np.arange(_POINTS) + 0.5) / _POINTS) ** (1 / count)).mean())

    @cached_property
    def _integral(self) -> Array:
        return np.append(0.0, np.cumsum(np.diff(self.shares) * (self.tokens[1:] + self.tokens[:-1]) / 2))

    @property
    def mean(self) -> float:
        return float(self._integral[-1])

    @cached_property
    def deviation(self) -> float:
        return float(self.spread(_POINTS).std())

    @property
    def capped_share(self) -> float:
        at_cap = self.shares[self.tokens >= self.cap]
        return float(1 - at_cap[0]) if at_cap.size else 0.0


@cache
def _normal() -> tuple[Array, Array]:
    values = np.linspace(-6, 6, _POINTS)
    return np.array([0.0, *(NormalDist().cdf(value) for value in values[1:-1].tolist()), 1.0]), values


@cache
def log_normal_lengths(mean: float, cap: int, sigma: float) -> AnswerLengths:
    """Scaled so that it has this mean after the cap has cut it."""
    shares, normal = _normal()

    def scaled(log_median: float) -> AnswerLengths:
        return AnswerLengths(shares, np.clip(np.exp(log_median + sigma * normal), 1, cap), cap)

    low, high = -6 * sigma, np.log(cap) + 6 * sigma
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if scaled(middle).mean < mean else (low, middle)
    return scaled(high)


def own_lengths(tokens: Array, cap: int | None) -> AnswerLengths:
    """Each length keeps its equal share, and those over the cap are cut."""
    cap = cap or max(int(tokens.max()), 1)
    values, counts = np.unique(np.clip(tokens, 1, cap), return_counts=True)
    edges = np.append(0, np.cumsum(counts)) / tokens.size
    return AnswerLengths(np.repeat(edges, 2)[1:-1], np.repeat(values, 2), cap)


def read_lengths(path: Path, chosen: ColumnChoices) -> InputTable:
    columns = {name: LENGTH_COLUMNS[name] for name in ("input_tokens", "output_tokens")}
    table = read_table(path, columns, required=["output_tokens"], option="lengths", chosen=chosen)
    if not len(table):
        raise InputError(f"{path}: has a header but no lengths.", "lengths")
    return table
