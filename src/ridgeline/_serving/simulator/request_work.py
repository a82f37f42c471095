"""What a request asks of a lane, from its lengths. Each function takes numbers or columns."""

from functools import lru_cache

import numpy as np

from ridgeline._base.arrays import Array, Values
from ridgeline._serving.engine.costs import IterationCosts
from ridgeline._serving.engine.replica import Batching
from ridgeline._serving.traffic.prefixes import Counts
from ridgeline._serving.traffic.requests import Requests

Tokens = Values | Counts


def look_up(knots: Array, seconds: Array, sizes: Tokens) -> Array:
    """A cost table, continued in a straight line past its last knot."""
    slope = max(0.0, (seconds[-1] - seconds[-2]) / (knots[-1] - knots[-2])) if len(knots) > 1 else 0.0
    return np.interp(sizes, knots, seconds) + slope * np.maximum(np.subtract(sizes, knots[-1]), 0)


def decode_steps(costs: IterationCosts, output: Tokens) -> Array:
    """The first token comes with the prompt."""
    return np.ceil(np.subtract(output, 1) / costs.accepted_per_step)


def _windowed_tokens(costs: IterationCosts, prompt: Tokens, output: Tokens) -> Values:
    """Taken halfway through the answer and held there, so that costs stay linear between events."""
    return np.minimum(prompt + output / 2, costs.window) if costs.window else 0.0


def first_read_s(costs: IterationCosts, prompt: Tokens, output: Tokens) -> Array:
    """Seconds to read a sequence's cache in its first decode step."""
    return np.multiply(prompt, costs.cached_token_s) + _windowed_tokens(costs, prompt, output) * costs.window_token_s


def read_growth_s(costs: IterationCosts) -> float:
    return costs.accepted_per_step * costs.cached_token_s


def last_held_tokens(costs: IterationCosts, batching: Batching, prompt: Tokens, output: Tokens) -> Array:
    """The most cache that a sequence holds. Its last page is half empty on average."""
    context = prompt + decode_steps(costs, output) * costs.accepted_per_step
    windowed = costs.window_cache_share * _windowed_tokens(costs, prompt, output)
    return (1 - costs.window_cache_share) * context + windowed + costs.state_tokens + batching.block_size / 2


def held_growth_tokens(costs: IterationCosts, batching: Batching) -> float:
    return 0.0 if batching.reserves_output else (1 - costs.window_cache_share) * costs.accepted_per_step


def held_tokens(costs: IterationCosts, batching: Batching, prompt: Tokens, output: Tokens, progress: float) -> Array:
    """The cache that a sequence holds when this share of its answer is written."""
    to_come = (1 - progress) * decode_steps(costs, output) * held_growth_tokens(costs, batching)
    return last_held_tokens(costs, batching, prompt, output) - to_come


def pairs_s(costs: IterationCosts, tokens: float) -> float:
    """Seconds of attention for the first `tokens` of a prompt. A chunk costs the difference of two of these."""
    inside = tokens if tokens < costs.window else costs.window
    return tokens * tokens / 2 * costs.pair_s + inside * (tokens - inside / 2) * costs.window_pair_s


def chunk_pairs_s(costs: IterationCosts, start: Counts, stop: Counts) -> Array:
    """That difference, for columns."""
    spent_s = costs.pair_s / 2 * (stop * stop - start * start)
    if costs.window_pair_s:
        for tokens, sign in ((stop, 1), (start, -1)):
            inside = np.minimum(tokens, costs.window)
            spent_s += sign * inside * (tokens - inside / 2) * costs.window_pair_s
    return spent_s


def stated_hits(requests: Requests, batching: Batching) -> Counts:
    """What each prompt finds cached wherever it goes. Its last token is always run, for the logits."""
    prompt, cached = requests.input_tokens, requests.cached_tokens
    if cached is None or not batching.enable_prefix_caching:
        cached = np.zeros(len(requests), dtype=np.int64)
    if requests.warms_up is not None and batching.enable_prefix_caching:
        cached = np.where(requests.warms_up, prompt, cached)
    return np.minimum(cached, prompt - 1)


@lru_cache(maxsize=2)  # a search runs one replica several times in a row
def batch_table(costs: IterationCosts, batching: Batching, most: int) -> list[tuple[float, float, float]]:
    """For each number of sequences, what a step takes besides reading their caches, and what it adds to those."""
    batch = np.arange(most + 1)
    step_s = look_up(costs.sequences, costs.decode_s, batch)
    slope_s, growth = (
        batch * read_growth_s(costs),
        batch * held_growth_tokens(costs, batching),
    )
    return list(zip(step_s.tolist(), slope_s.tolist(), growth.tolist(), strict=True))


@lru_cache(maxsize=2)
def token_table(costs: IterationCosts, most: int) -> Array:
    """For each number of tokens, what an iteration with prompts takes besides attention."""
    return look_up(costs.tokens, costs.mixed_s, np.arange(most + 1))
