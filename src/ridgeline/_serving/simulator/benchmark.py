"""One replica under a load, from the first request to the last, as a benchmark would run it."""

from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._serving.engine.costs import IterationCosts, LaneTotals
from ridgeline._serving.engine.replica import Batching
from ridgeline._serving.simulator.routing import run_closed, run_open
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.traffic.requests import Requests


@dataclass(frozen=True)
class Timings:
    """When each request was sent, and when its first and last tokens came."""

    requests: Requests
    sent_s: Array
    first_token_s: Array
    last_token_s: Array

    @property
    def ttft_s(self) -> Array:
        return self.first_token_s - self.sent_s

    @property
    def latency_s(self) -> Array:
        return self.last_token_s - self.sent_s

    @property
    def tpot_s(self) -> Array:
        """The mean gap between a request's tokens; NaN for an answer of one token."""
        gaps = self.requests.output_tokens - 1
        return (self.last_token_s - self.first_token_s) / np.where(gaps > 0, gaps, np.nan)

    @property
    def elapsed_s(self) -> float:
        return float(self.last_token_s.max() - self.sent_s.min())

    @property
    def output_tokens_per_s(self) -> float:
        return float(self.requests.output_tokens.sum()) / self.elapsed_s


@dataclass(frozen=True)
class Outcome(Timings):
    work: LaneTotals


def run_replica(requests: Requests, costs: IterationCosts, batching: Batching, clients: int | None = None) -> Outcome:
    """With `clients`, a closed loop. A request too long for the cache is not refused: it crawls, by recomputation."""
    pool = Scheduler(requests, costs, batching)
    if clients:
        run_closed(pool, costs.lanes, clients)
    else:
        run_open(pool, costs.lanes)
    elapsed_s = float(pool.last_token_s.max() - pool.sent_s.min())
    return Outcome(requests, pool.sent_s, pool.first_token_s, pool.last_token_s, pool.work(costs.lanes * elapsed_s))
