"""Replicas behind a router, in one pool or in a prefill and a decode pool."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.simulator.benchmark import Timings
from ridgeline._serving.simulator.closed_loop import LoopStage, run_clients
from ridgeline._serving.simulator.lanes import Pool, cells
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.simulator.routing import run_closed, run_open
from ridgeline._serving.traffic.load import Shape
from ridgeline._serving.traffic.requests import Requests


@dataclass(frozen=True)
class Fleet:
    priced: PricedReplica
    replicas: int
    prefill_replicas: int = 0  # of `replicas`; 0 where every replica does both phases
    router: str = "round-robin"
    prefill: TokenReplica | None = None  # the prefill pool's own layout and limits; None where they are `priced`'s

    @property
    def prefill_priced(self) -> PricedReplica:
        return self.prefill or self.priced

    @property
    def pools(self) -> tuple[tuple[PricedReplica, int], ...]:
        """Each with its replicas; the last decodes."""
        decode = self.priced, self.decode_replicas
        return ((self.prefill_priced, self.prefill_replicas), decode) if self.prefill_replicas else (decode,)

    @property
    def is_sticky(self) -> bool:
        """Whether the router keeps a session on one lane."""
        return self.router == "prefix-aware"

    @property
    def replica(self) -> Replica:
        return self.priced.replica

    @property
    def batching(self) -> Batching:
        return self.priced.batching

    @property
    def accelerators(self) -> int:
        return sum(replicas * priced.replica.accelerators for priced, replicas in self.pools)

    @property
    def decode_replicas(self) -> int:
        return self.replicas - self.prefill_replicas

    def resized(self, prefill: int = 0, decode: int = 0) -> "Fleet":
        """With this many more replicas. Those of a single pool count as decode."""
        return replace(
            self, replicas=self.replicas + prefill + decode, prefill_replicas=self.prefill_replicas + prefill
        )

    def in_each_pool(self, more: int) -> "Fleet | None":
        """With `more` replicas in each pool, or None if that empties one."""
        if min(self.prefill_replicas or self.replicas, self.decode_replicas) + more < 1:
            return None
        return self.resized(prefill=more if self.prefill_replicas else 0, decode=more)

    def by_lane(self) -> "Fleet":
        """The same fleet with each lane as a replica, so that a run can take a part of a large replica."""
        prefill, decode = self.prefill_replicas * self.prefill_priced.lanes, self.decode_replicas * self.priced.lanes
        return Fleet(
            self.priced.one_lane, prefill + decode, prefill, self.router, self.prefill and self.prefill.one_lane
        )

    def peak_per_s(self, shape: Shape) -> float:
        """A hopeful estimate of the most requests that it can serve."""
        if not self.prefill_replicas:
            return self.replicas * self.priced.estimate(shape).peak_per_s
        pools = zip(self.pools, phases(shape), strict=True)
        return min(replicas * priced.estimate(seen).peak_per_s for (priced, replicas), seen in pools)


def phases(shape: Shape) -> tuple[Shape, Shape]:
    """A request as a prefill pool sees it, and as a decode pool does."""
    return shape.in_phase("prefill"), shape.in_phase("decode")


@dataclass(frozen=True)
class Served:
    timings: Timings
    pools: tuple[tuple[Pool, int], ...]  # each with its replicas; the last decodes


class Links:
    """Carries each prompt's cache from a prefill lane to the decode pool. Transfers queue on their lane's link."""

    def __init__(self, pool: Pool, sender: PricedReplica, receiver: PricedReplica) -> None:
        assert isinstance(sender, TokenReplica)
        assert isinstance(receiver, TokenReplica)
        self._pool, self._latency_s = pool, sender.transfer_s[0]
        # The lanes of a pipeline share their links, and the slower end sets the pace.
        token_s = max(sender.transfer_s[1] * sender.replica.pp, receiver.transfer_s[1])
        self._busy_s = cells(token_s * (pool.requests.input_tokens + sender.costs.state_tokens))
        self._lane_of = cells(pool.lane_of)
        self._free_s: dict[int, float] = {}

    def delivered_s(self, request: int, read_s: float) -> float:
        """Must be asked in the order in which a lane ends its prompts."""
        lane = self._lane_of[request]
        free_s = self._free_s[lane] = max(self._free_s.get(lane, 0.0), read_s) + self._busy_s[request]
        return free_s + self._latency_s

    def all_delivered_s(self) -> Array:
        """The same for a pool that has run to its end."""
        pool = self._pool
        order, delivered_s = np.lexsort((pool.last_token_s, pool.lane_of)), np.empty(len(pool.requests))
        for rows in np.split(order, np.flatnonzero(np.diff(pool.lane_of[order])) + 1):
            each_s = np.asarray(self._busy_s)[rows]
            sum_s = np.cumsum(each_s)
            delivered_s[rows] = sum_s + np.maximum.accumulate(pool.last_token_s[rows] - sum_s + each_s)
        return delivered_s + self._latency_s


def _first_pool(fleet: Fleet, priced: PricedReplica, requests: Requests) -> Pool:
    """A router that follows prefixes tokenizes each prompt before the engine does, as llm-d's precise one does."""
    pool = priced.pool(requests)
    if fleet.router == "prefix-aware" and isinstance(priced, TokenReplica):
        routing_s = priced.costs.front_end_token_s * requests.input_tokens
        pool.front_end_s, pool.ready_s = pool.front_end_s + routing_s, pool.ready_s + routing_s
    return pool


def _decode_pool(fleet: Fleet, requests: Requests) -> tuple[Pool, int, str]:
    """With its lanes and its router. The prompts have been read by then, so none is worth following."""
    assert isinstance(fleet.priced, TokenReplica)
    router = "least-loaded" if fleet.is_sticky else fleet.router
    return fleet.priced.decode_pool(requests), fleet.decode_replicas * fleet.priced.lanes, router


def _serve_apart(fleet: Fleet, requests: Requests, clients: int | None, connect_s: float) -> Served:
    prefill = _first_pool(fleet, fleet.prefill_priced, requests.unanswered())
    lanes = fleet.prefill_replicas * fleet.prefill_priced.lanes
    links = Links(prefill, fleet.prefill_priced, fleet.priced)
    if clients:
        first_s = prefill.front_end_s[:clients]
        first_s += connect_s * np.arange(1, len(first_s) + 1)
        last = LoopStage(*_decode_pool(fleet, requests))
        run_clients([LoopStage(prefill, lanes, fleet.router, links.delivered_s), last], clients, _in_sessions(requests))
    else:
        run_open(prefill, lanes, fleet.router)
        last = LoopStage(*_decode_pool(fleet, replace(requests, arrival_s=links.all_delivered_s())))
        run_open(last.pool, last.lanes, last.router)
    timings = Timings(requests, prefill.sent_s, last.pool.first_token_s, last.pool.last_token_s)
    return Served(timings, ((prefill, fleet.prefill_replicas), (last.pool, fleet.decode_replicas)))


def _in_sessions(requests: Requests) -> bool:
    return requests.warms_up is not None


def serve_requests(
    fleet: Fleet, requests: Requests, clients: int | None = None, prefilled: bool = False, connect_s: float = 0.0
) -> Served:
    """With `clients`, a closed loop. With `prefilled`, the fleet is a decode pool alone.

    Separate pools let the clients' first requests in one at a time, `connect_s` apart.
    """
    if fleet.prefill_replicas:
        return _serve_apart(fleet, requests, clients, connect_s)
    if prefilled:
        pool, lanes, router = _decode_pool(fleet, requests)
    else:
        pool = _first_pool(fleet, fleet.priced, requests)
        lanes, router = fleet.replicas * fleet.priced.lanes, fleet.router
    if not clients:
        run_open(pool, lanes, router)
    elif _in_sessions(requests):
        run_clients([LoopStage(pool, lanes, router)], clients, in_sessions=True)
    else:
        run_closed(pool, lanes, clients)
    return Served(Timings(requests, pool.sent_s, pool.first_token_s, pool.last_token_s), ((pool, fleet.replicas),))
