"""Runs a load on a fleet for long enough to reach a steady state.

A few thousand requests would not warm up a large fleet, so a run takes as many of its replicas as they can keep busy,
with those replicas' share of the traffic.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ridgeline._base import limits
from ridgeline._base.arrays import Array
from ridgeline._serving.simulator.benchmark import Timings
from ridgeline._serving.simulator.fleet import Fleet, Links, Served, serve_requests
from ridgeline._serving.simulator.priced_replica import PricedReplica
from ridgeline._serving.simulator.routing import LANES_COMPARED
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.traffic.load import Load, Phase
from ridgeline._serving.traffic.requests import Requests

PROBE_REQUESTS, FULL_REQUESTS = 3_000, 20_000
LIFETIMES = 12  # a run lasts at least this many times as long as a request
_BEYOND_PERCENTILE = 30  # requests of the smallest tenant that a run should have past the percentile
_MOST_FOR_TAIL, _MOST_ADDED = 30_000, 300_000  # requests that a run is lengthened to, for its tail and to be steady
_RATIO_ERROR = 0.02  # the most by which a part of separate pools may shortchange one of them
_RUN_IN_WARM_UPS = 3  # sessions are run for this many times as long as their caches take to fill
_SESSION_TRIALS, _CLOSE_ENOUGH = 5, 1.04  # in the search for the rate of sessions that a pool can just serve
_NOISE_PERIOD_S = 60.0


def _converted(times_s: Array, source_s: Array, target_s: Array) -> Array:
    periods = np.floor(times_s / source_s[-1])
    return periods * target_s[-1] + np.interp(times_s - periods * source_s[-1], source_s, target_s)


@dataclass(frozen=True, eq=False)
class Simulation:
    load: Load
    part: Fleet  # the lanes that were simulated
    share: float  # of the traffic
    offered: Requests
    served: Served

    @property
    def timings(self) -> Timings:
        return self.served.timings

    @cached_property
    def steady(self) -> NDArray[np.bool_]:
        """The admitted requests that count: not those that met an empty fleet, nor the last, which nothing follows."""
        timings, count = self.timings, len(self.timings.requests)
        warms_up = timings.requests.warms_up
        first = 0 if warms_up is None else min(int(warms_up.sum()), count - 1)
        if self.load.clients:
            edge = min(math.ceil(self.load.clients * self.share), (count - first) // 4)
            return (np.arange(count) >= first + edge) & (np.arange(count) < count - edge)
        if self.load.log or self.load.offline or count < 20:
            return np.arange(count) >= first
        life_s = float((timings.last_token_s - timings.first_token_s).mean() + timings.ttft_s.min())
        sent_s, judged = timings.sent_s, count - first
        start_s = min(2 * life_s + (sent_s[first] if first else 0), sent_s[first + judged // 5])
        return (sent_s >= start_s) & (sent_s <= max(sent_s[-1] - life_s, sent_s[first + judged * 9 // 10]))

    @property
    def hit_shares(self) -> tuple[float, float]:
        """Of the prompt tokens that count: those found in the cache, and among them those loaded from the host."""
        pool = self.served.pools[0][0]
        if not isinstance(pool, Scheduler):
            return 0.0, 0.0
        tokens = float(pool.requests.input_tokens[self.steady].sum())
        return float(pool.hit_tokens[self.steady].sum()) / tokens, float(
            pool.host_hit_tokens[self.steady].sum()
        ) / tokens

    def _times_s(self, target: str, chosen: NDArray[np.bool_]) -> Array:
        timings = self.timings
        if target == "tpot":
            return timings.tpot_s[chosen & (timings.requests.output_tokens > 1)]
        return (timings.ttft_s if target == "ttft" else timings.latency_s)[chosen] + self.load.round_trip_s

    def times_s(self, target: str, tenant: int | None = None) -> Array:
        """What a target judges, for each request that counts."""
        tenants = self.timings.requests.tenant
        return self._times_s(
            target, self.steady if tenant is None or tenants is None else self.steady & (tenants == tenant)
        )

    def judged_times(self) -> Iterator[tuple[str, str | None, float, Array]]:
        """Each target that some request has: its name, its tenant, its seconds and the times that it judges."""
        streams, tenants = self.load.streams, self.timings.requests.tenant
        pooled = np.array([stream.pooled for stream in streams])
        for index, stream in enumerate(streams):
            if stream.pooled and index != pooled.argmax():
                continue
            chosen = self.steady
            if tenants is not None:
                chosen = chosen & (pooled[tenants] if stream.pooled else tenants == index)
            for name, target_s in stream.targets.items():
                if len(times_s := self._times_s(name, chosen)):
                    yield name, None if stream.pooled else stream.name, target_s, times_s


def _part(fleet: Fleet, replicas: int) -> Fleet:
    """About this many of the fleet's replicas. Neither pool gets more than its share of them."""
    least = 1 if fleet.router == "round-robin" else LANES_COMPARED
    if not fleet.prefill_replicas:
        return replace(fleet, replicas=min(fleet.replicas, max(replicas, least)))
    smaller, larger = sorted((fleet.prefill_replicas, fleet.decode_replicas))
    kept = min(smaller, math.ceil(smaller * max(replicas, least) / fleet.replicas))
    kept = max(kept, min(smaller, 2))  # a lone replica would see burstier traffic than a pool does
    while larger * kept % smaller > _RATIO_ERROR * larger * kept:
        kept += 1
    other = larger * kept // smaller
    return replace(fleet, replicas=kept + other, prefill_replicas=kept if smaller == fleet.prefill_replicas else other)


def _fraction(part: Fleet, fleet: Fleet) -> tuple[int, int]:
    if 0 < fleet.prefill_replicas <= fleet.decode_replicas:
        return part.prefill_replicas, fleet.prefill_replicas
    return part.decode_replicas, fleet.decode_replicas


def _steady_requests(fleet: Fleet, load: Load, lifetimes: int) -> float:
    """To offer to each replica."""
    shape = load.shape.in_phase("decode") if fleet.prefill_replicas else load.shape
    in_flight = fleet.priced.estimate(shape).in_flight_at(1.1 * load.admitted_per_s / fleet.decode_replicas)
    admitted = max(lifetimes * in_flight * fleet.decode_replicas / fleet.replicas, 100)
    return admitted * load.rate_per_s / load.admitted_per_s


def _warm_up(fleet: Fleet, load: Load) -> float:
    """The requests of the whole fleet that only fill its caches."""
    return load.warm_up_requests(_fraction(fleet, fleet)[1], fleet.is_sticky)


def _plan(fleet: Fleet, load: Load, count: int, exact: bool, lifetimes: int) -> tuple[Fleet, int]:
    """The part of the fleet to simulate, and how many requests to offer it."""
    if total := len(load.log.requests) if load.log else load.offline:
        if exact:
            return fleet, count
        if fleet.is_sticky and load.hits_depend_on_routing:  # every n-th request would leave no prefix to follow
            return fleet, total
        part = _part(fleet, math.ceil(fleet.replicas * count / total))
        replicas, of = _fraction(part, fleet)
        return part, total // of * replicas + min(total % of, replicas)
    if load.clients:
        each = math.ceil(lifetimes * math.ceil(load.clients / fleet.replicas) + _warm_up(fleet, load) / fleet.replicas)
        part = _part(fleet, min(max(count // each, LANES_COMPARED * (load.turns > 1)), load.clients))
        return part, count if exact else max(count, min(each * part.replicas, limits.REQUESTS))
    needed = max(_steady_requests(fleet, load, lifetimes), _RUN_IN_WARM_UPS * _warm_up(fleet, load) / fleet.replicas)
    # Lanes that are dealt to in turn are alike and share their bursts, so one for longer says more than many.
    alike = fleet.router == "round-robin" and not any(stream.limit_per_s for stream in load.streams)
    if not exact:
        rarest = min(stream.admitted_per_s for stream in load.streams) / load.rate_per_s
        tail = _BEYOND_PERCENTILE / (1 - load.percentile / 100) / rarest
        spans_bursts = alike and not fleet.prefill_replicas and load.burstiness * fleet.replicas >= 1
        for_bursts = count if spans_bursts else count / math.sqrt(load.burstiness)
        count = max(count, round(min(max(tail, for_bursts), _MOST_FOR_TAIL)))
    part = _part(fleet, 1 if alike else int(count / needed))
    if exact or count >= needed * part.replicas:
        return part, count
    # In whole doublings, so that nearby rates and fleets are offered the very same requests.
    return part, min(count * 2 ** math.ceil(math.log2(needed * part.replicas / count)), _MOST_ADDED)


def simulate(fleet: Fleet, load: Load, count: int, *, exact: bool = False, lifetimes: int = LIFETIMES) -> Simulation:
    """Unless `exact`, `count` is raised to what a steady state and the percentile need, and a log is played once."""
    fleet = fleet.by_lane()
    part, count = _plan(fleet, load, count, exact, lifetimes)
    replicas, of = _fraction(part, fleet)
    share, clients = replicas / of, None
    if load.clients:
        clients = min(math.ceil(load.clients * share), count)
        share = clients / load.clients
    offered = load.draw(count, replicas, of, fleet.is_sticky)
    admitted, prefilled = load.admit(offered, share), load.phase == "decode"
    if load.noise is None:
        return Simulation(load, part, share, offered, serve_requests(part, admitted, clients, prefilled))
    span_s = float(admitted.arrival_s[-1]) or count / part.peak_per_s(load.shape)
    wall_s, work_s = load.noise.clocks(min(_NOISE_PERIOD_S, span_s / 5))
    in_work = replace(admitted, arrival_s=_converted(admitted.arrival_s, wall_s, work_s))
    served = serve_requests(part, in_work, clients, prefilled)
    columns = (served.timings.sent_s, served.timings.first_token_s, served.timings.last_token_s)
    timings = Timings(admitted, *(_converted(column, work_s, wall_s) for column in columns))
    return Simulation(load, part, share, offered, replace(served, timings=timings))


def _pace_per_s(pool: Fleet, load: Load, receiver: PricedReplica | None) -> float:
    """Of one of a pool's lanes, behind a queue that never empties. A prefill pool also has to reach its `receiver`."""
    part = pool if pool.is_sticky and load.log else _part(pool, 1)
    estimate = pool.priced.estimate(load.shape)
    count = max(LIFETIMES * estimate.in_flight_at(math.inf) * part.replicas, PROBE_REQUESTS)
    count /= 1 if load.rate_per_s else 2  # with no rate to keep up with, no verdict rests on the figure
    whole = len(load.log.requests) if load.log else _RUN_IN_WARM_UPS * _warm_up(pool, load)
    count = round(min(max(count, whole * part.replicas // pool.replicas), _MOST_ADDED))
    requests = load.draw(count, part.replicas, pool.replicas, pool.is_sticky)
    # Spaced out, since requests of one length that start together stay in step, which steady traffic does not.
    requests = replace(requests, arrival_s=np.arange(count) / (2 * estimate.peak_per_s * part.replicas))
    served = serve_requests(part, requests, prefilled=load.phase == "decode")
    done_s = served.timings.last_token_s
    if receiver:
        done_s = Links(served.pools[0][0], pool.priced, receiver).all_delivered_s()
    done_s = np.sort(done_s)[0 if requests.warms_up is None else int(requests.warms_up.sum()) :]
    middle_s = done_s[len(done_s) // 6 : len(done_s) * 5 // 6]  # without the filling and the draining
    turns = np.arange(len(middle_s)) - (len(middle_s) - 1) / 2
    return float((turns * turns).sum() / (turns * middle_s).sum()) / part.replicas


def _pace_of_sessions_per_s(pool: Fleet, load: Load, receiver: PricedReplica | None) -> float:
    """More traffic means more sessions, and so fewer hits. This is the rate whose own sessions can just be served."""
    priced, estimate = pool.priced, pool.priced.estimate(load.shape)

    def pace_per_s(rate_per_s: float) -> float:
        # Enough sessions to fill a batch, and no more in it than there are: each has one request at a time.
        live = math.ceil(max(rate_per_s * load.turn_gap_s, estimate.in_flight_at(math.inf)))
        batching = replace(priced.batching, max_num_seqs=min(priced.batching.max_num_seqs, live))
        if load.clients:
            busy = replace(load, clients=live * pool.replicas)
        else:
            busy = load.scaled(live * pool.replicas / load.turn_gap_s / load.rate_per_s)
        return _pace_per_s(replace(pool, priced=replace(priced, batching=batching)), busy, receiver)

    if load.clients or load.phase == "decode":
        return pace_per_s(0.0)
    low, high, trial = 0.0, math.inf, estimate.peak_per_s
    for _ in range(_SESSION_TRIALS):
        pace = pace_per_s(trial)
        low, high = max(low, min(trial, pace)), min(high, max(trial, pace))
        if high <= _CLOSE_ENOUGH * low:
            break
        trial = math.sqrt(low * high)
    return low


def replica_capacity_per_s(fleet: Fleet, load: Load, phase: Phase) -> float:
    """The most requests a second that one replica of a pool serves."""
    lanes, fleet = (fleet.prefill_priced if phase == "prefill" else fleet.priced).lanes, fleet.by_lane()
    priced, of = fleet.pools[0 if phase == "prefill" else -1]
    streams = tuple(replace(stream, rate_per_s=stream.admitted_per_s or None, priority=0) for stream in load.streams)
    load = replace(load, streams=streams, seed=0, phase=load.phase if phase == "both" else phase)
    # Only a prefix cache makes one replica's capacity depend on the others.
    router = fleet.router if load.hits_depend_on_routing and load.phase != "decode" else "round-robin"
    pace_per_s = _pace_of_sessions_per_s if load.turns > 1 else _pace_per_s
    return lanes * pace_per_s(Fleet(priced, of, router=router), load, fleet.priced if phase == "prefill" else None)
