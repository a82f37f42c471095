"""Requests as columns, and the distributions that they are drawn from."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.arrays import Array
from ridgeline._serving.traffic.prefixes import Counts, PrefixTree

UNIFORM_SPREAD = 1 / 9  # the usual benchmark draws from 80% to 100% of a nominal length
VARIED_SIGMA = 0.8  # of the logarithm. Azure's chat log has 1.0 for prompts and 0.9 for answers.
VARIED_LONGEST = 8  # times the mean
_MOST_KEPT_LENGTHS = 50_000


@dataclass(frozen=True, kw_only=True)
class Requests:
    """In order of arrival."""

    arrival_s: Array
    input_tokens: Counts
    output_tokens: Counts
    tenant: Counts | None = None
    priority: Counts | None = None  # lower goes first
    prefixes: PrefixTree | None = None
    cached_tokens: Counts | None = None  # of each prompt: stated to be in the cache, wherever it goes
    warms_up: NDArray[np.bool_] | None = None  # these only fill the caches: they cost no prefill, and are not judged

    def __len__(self) -> int:
        return len(self.arrival_s)

    def take(self, rows: NDArray[Any]) -> "Requests":
        """The requests at these positions."""
        return replace(self, **{name: column.take(rows) for name, column in vars(self).items() if column is not None})

    def unanswered(self) -> "Requests":
        """As a prefill pool sees them: each ends at its first token."""
        prefixes = self.prefixes and replace(self.prefixes, answer_node=None)
        return replace(self, output_tokens=np.ones_like(self.output_tokens), prefixes=prefixes)


def longest_length(mean: float, lengths: str, most: float = math.inf) -> int:
    times = {"fixed": 1, "uniform": 1 + UNIFORM_SPREAD, "varied": VARIED_LONGEST}[lengths]
    return round(max(min(mean * times, most), mean))


def _scaled(drawn: Array, mean: float, longest: int) -> Counts:
    """To the stated mean, so that a short run does as much work a request as a long one."""
    return np.clip(np.rint(drawn * (mean / drawn.mean())), 1, max(longest, 1)).astype(np.int64)


def _log_normal(normal: Array, longest_times: float = VARIED_LONGEST) -> Array:
    """Of mean 1. Under a lower cap the spread narrows, so that as few values are cut as before."""
    cut_at = math.log(VARIED_LONGEST) / VARIED_SIGMA + VARIED_SIGMA / 2
    sigma = cut_at - math.sqrt(cut_at**2 - 2 * math.log(min(max(longest_times, 1), VARIED_LONGEST)))
    return np.minimum(np.exp(sigma * normal - sigma**2 / 2), longest_times)


def draw_lengths(count: int, mean: float, lengths: str, random: np.random.Generator, most: float = math.inf) -> Counts:
    if lengths == "fixed" or not count or mean <= 1:
        return np.full(count, round(mean), dtype=np.int64)
    longest = longest_length(mean, lengths, most)
    if lengths == "uniform":
        spread = min(UNIFORM_SPREAD, max(most / mean - 1, 0))
        return _scaled(random.uniform(1 - spread, 1 + spread, count), mean, longest)
    return _scaled(_log_normal(random.standard_normal(count), longest / mean), mean, longest)


@cache
def _normal_table() -> tuple[Array, Array]:
    """Shares, and the standard normal values that they lie below."""
    values = np.linspace(-6, 6, 1201)
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in values.tolist()]), values


def _ordered_lengths(count: int, mean: float, longest: int) -> Counts:
    normal = np.interp((np.arange(count) + 0.5) / count, *_normal_table())
    return _scaled(_log_normal(normal, longest / mean), mean, longest)


_kept_lengths = lru_cache(maxsize=32)(_ordered_lengths)  # a search draws the same few short runs again and again


def spread_lengths(
    count: int, mean: float, lengths: str, random: np.random.Generator, most: float = math.inf
) -> Counts:
    """Varied lengths are the distribution's own quantiles in a random order, so that no seed has a luckier tail."""
    if lengths != "varied" or not count or mean <= 1:
        return draw_lengths(count, mean, lengths, random, most)
    ordered = _kept_lengths if count <= _MOST_KEPT_LENGTHS else _ordered_lengths
    return ordered(count, mean, longest_length(mean, lengths, most))[random.permutation(count)]


def _gamma(count: int, shape: float, random: np.random.Generator) -> Array:
    """Marsaglia and Tsang's method, with each rejected value redrawn in its place.

    One seed then gives nearby shapes the same long and short gaps, so fleets of nearby sizes see the same bursts.
    """
    if shape <= 1:
        return random.standard_gamma(shape, count)
    normal, uniform, centre = random.standard_normal(count), 1 - random.random(count), shape - 1 / 3
    root = np.maximum(1 + normal / np.sqrt(9 * centre), 1e-9)
    cube = root * root * root  # many times quicker than a power
    kept = np.log(uniform) < normal**2 / 2 + centre * (1 - cube + np.log(cube))
    drawn = centre * cube
    drawn[~kept] = random.standard_gamma(shape, count - int(kept.sum()))
    return drawn


def draw_arrivals(count: int, rate_per_s: float, burstiness: float, random: np.random.Generator) -> Array:
    """Gamma gaps of shape `burstiness` (1 is Poisson, less is burstier), scaled so that the rate is exact."""
    times = np.cumsum(_gamma(count, burstiness, random) + 1e-300)
    return times / times[-1] * (count / rate_per_s)


def draw_requests(
    count: int, input_tokens: int, output_tokens: int, lengths: str = "fixed", rate: float | None = None, seed: int = 0
) -> Requests:
    """Poisson arrivals at `rate` a second, or all at once."""
    random = np.random.default_rng(seed)
    return Requests(
        input_tokens=draw_lengths(count, input_tokens, lengths, random),
        output_tokens=draw_lengths(count, output_tokens, lengths, random),
        arrival_s=draw_arrivals(count, rate, 1.0, random) if rate else np.zeros(count),
    )
