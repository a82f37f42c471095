"""The requests that a published benchmark sent, drawn again from what its row says of them."""

import math
from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._serving.traffic.prefixes import Counts, PrefixTree
from ridgeline._serving.traffic.requests import Requests, draw_arrivals, draw_lengths

_WARM_UP_GAP_S = 1.0
_PAUSE_S = 1e4  # after a warm-up, for its last answer to end


@dataclass(frozen=True, kw_only=True)
class RepeatedPrompts:
    """What a prefix cache can find."""

    prefix_tokens: int
    groups: int  # each has a prefix of its own
    distinct: int | None  # whole prompts, which are dealt among the groups; None if no two are the same


@dataclass(frozen=True, kw_only=True)
class BenchmarkTraffic:
    requests: int
    input_tokens: int
    output_tokens: int
    lengths: str
    input_sd: float | None = None
    output_sd: float | None = None
    rate_per_s: float | None = None
    even: bool = False  # arrivals are evenly spaced, and not Poisson
    repeats: RepeatedPrompts | None = None

    @property
    def warm_up(self) -> int:
        """Requests sent first and not scored. A sweep repeats its prompts at each rate, so it finds caches warm."""
        return min(self.repeats.distinct or self.repeats.groups, self.requests) if self.repeats else 0

    def draw(self) -> Requests:
        random, count = np.random.default_rng(0), self.warm_up + self.requests
        input_tokens = _lengths(count, self.input_tokens, self.input_sd, self.lengths, random)
        output_tokens = _lengths(count, self.output_tokens, self.output_sd, self.lengths, random)
        output_tokens[: self.warm_up] = 1
        warm_up_s = _WARM_UP_GAP_S * np.arange(self.warm_up)
        start_s = warm_up_s[-1] + _PAUSE_S if self.warm_up else 0.0
        return Requests(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            arrival_s=np.append(warm_up_s, start_s + self._arrivals_s(random)),
            prefixes=self._prefixes(self.repeats, input_tokens, random) if self.repeats else None,
        )

    def _arrivals_s(self, random: np.random.Generator) -> Array:
        if not self.rate_per_s:
            return np.zeros(self.requests)
        if self.even:
            return np.arange(1.0, self.requests + 1) / self.rate_per_s
        return draw_arrivals(self.requests, self.rate_per_s, 1.0, random)

    def _prefixes(self, repeats: RepeatedPrompts, input_tokens: Counts, random: np.random.Generator) -> PrefixTree:
        """Gives a repeated prompt the length that it first had, and every prompt at least that of its prefix."""
        kinds = repeats.distinct or repeats.groups
        sent = np.append(np.arange(self.warm_up), random.integers(kinds, size=self.requests))
        np.maximum(input_tokens, repeats.prefix_tokens, out=input_tokens)
        levels: list[tuple[Counts, int | Counts]] = []
        if repeats.prefix_tokens:
            levels.append((sent % repeats.groups, repeats.prefix_tokens))
        if repeats.distinct:
            input_tokens[:] = input_tokens[sent % len(sent)]
            levels.append((sent, input_tokens))
        return PrefixTree.of_levels(levels)


def _lengths(count: int, mean: int, sd: float | None, lengths: str, random: np.random.Generator) -> Counts:
    """With a stated spread, they are uniform if the row says so and they can be, and else log-normal."""
    if sd is None:
        return draw_lengths(count, mean, lengths, random)
    if lengths == "uniform" and math.sqrt(3) * sd <= mean:
        drawn = 1 + math.sqrt(3) * sd / mean * random.uniform(-1, 1, count)
    else:
        drawn = random.lognormal(0, math.sqrt(math.log1p((sd / mean) ** 2)), count)
    return np.maximum(np.rint(drawn * mean / drawn.mean()), 1).astype(np.int64)
