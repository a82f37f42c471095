"""A rule for Kubernetes' autoscaler that holds the targets, what it saves over a day, and what a cold start costs.

The rule scales the pool that decodes, on the requests that each replica is running.
"""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.units import HOUR_S, MINUTE_S
from ridgeline._serving.launch.kubernetes import SHRINK_AFTER_S, SHRINK_SHARE, TOLERANCE, ScalingRule
from ridgeline._serving.simulator.experiment import PROBE_REQUESTS, simulate
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.routing import LANES_COMPARED
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.judge import Target, judged_targets
from ridgeline._serving.sizing.what_if import daily_curve
from ridgeline._serving.traffic.load import Load

SURGE = 1.5
_HALVINGS = 5
_CURVE = (0.2, 0.45, 0.65, 0.8, 0.92, 1.0, 1.1)  # loads at which running requests are counted, of the most that holds
_LOWER_BY, _MOST_LOWERINGS = 0.96, 60
_MOST_SURGE_REQUESTS = 150_000
_DAY_MINUTES = 24 * 60


@dataclass(frozen=True)
class ScaledDay:
    mean_replicas: float  # of all pools, those that are starting included
    saving_share: float  # of the fixed fleet's accelerator-hours
    saving_usd_per_day: float | None
    starts: int
    hardest_replicas: int  # of the scaled pool, when each ready one has most to do
    hardest_requests_per_s: float
    hardest_targets: list[Target]


@dataclass(frozen=True)
class ColdStart:
    """Traffic jumps when each replica has most to do, and no more are ready for `wait_s`."""

    surge: float  # times the rate
    wait_s: float
    replicas: int  # of the scaled pool
    ttft_before_s: float  # this and the next three are at the asked percentile
    ttft_s: float
    tpot_before_s: float | None
    tpot_s: float | None
    overloaded: bool
    absorbs: float  # the largest jump, in times the rate, that holds the targets


@dataclass(frozen=True, kw_only=True)
class Autoscaling:
    rule: ScalingRule
    cold_start_s: float
    day: ScaledDay | None  # with a daily curve
    surge: ColdStart | None  # under a rate, and not a log's own bursts


@dataclass(frozen=True)
class _Minutes:
    """Of a day, for the scaled pool."""

    shares: Array  # of the peak's traffic
    ready: Array
    paid: Array


def _rounded_down(value: float) -> float:
    """To two figures."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return max(round(math.floor(value / step) * step, 3), 0.001)


@dataclass
class _Pool:
    """Loads are in times the load that was sized for."""

    sizing: Sizing
    fleet: Fleet

    def of(self, replicas: int) -> Fleet:
        return self.fleet.resized(decode=replicas - self.fleet.decode_replicas)

    def load(self, times: float) -> Load:
        return self.sizing.load.scaled(times, limits_too=True)

    def most_times(self, replicas: int) -> float:
        """That so many replicas carry within their targets, with the spares down."""
        left, load = self.of(replicas).in_each_pool(-self.sizing.job.spares), self.sizing.load
        if left is None:
            return 0.0
        slots = left.batching.max_num_seqs * left.priced.lanes * left.decode_replicas
        high = slots / load.clients if load.clients else 1 / self.sizing.judge(load).utilization(left)
        low = 1.0 if replicas >= self.fleet.decode_replicas else 0.0
        for _ in range(_HALVINGS if low < high else 0):
            middle = (low + high) / 2
            low, high = (low, middle) if self.sizing.judge(self.load(middle)).miss(left) else (middle, high)
        return low

    @cached_property
    def most(self) -> float:
        return self.most_times(self.fleet.decode_replicas)

    def _running(self, times: float) -> float:
        """On each replica, by Little's law. A request runs from the start of its prompt, not from its arrival."""
        run = simulate(self.fleet, load := self.load(times), PROBE_REQUESTS)
        first_s, whole_s = (run.times_s(target) for target in ("ttft", "deadline"))
        reading_s = 0.0 if self.fleet.prefill_replicas else float(np.percentile(first_s, 10))
        rate = load.admitted_per_s or (load.clients or 0) / float(whole_s.mean())
        return rate * (float((whole_s - first_s).mean()) + reading_s) / self.fleet.decode_replicas

    @cached_property
    def curve(self) -> tuple[list[float], Array]:
        """Each replica's load, and the requests that it is then running."""
        loads = [share * self.most for share in _CURVE]
        running = np.maximum.accumulate([0.0, *map(self._running, loads)])
        return [0.0, *(times / self.fleet.decode_replicas for times in loads)], running

    def running(self, times_each: float) -> float:
        loads, running = self.curve
        return float(np.interp(times_each, loads, running)) * max(times_each / loads[-1], 1)


def _follow_day(pool: _Pool, rule: ScalingRule, shares: Array, cold_start_s: float) -> _Minutes:
    """Kubernetes' rule, a minute at a time. The day starts at its peak, with the whole fleet."""
    ready, starting, shrunk_at = rule.max_replicas, deque[int](), -math.inf
    asked: deque[int] = deque(maxlen=round(SHRINK_AFTER_S / MINUTE_S))
    counts = []
    for minute, share in enumerate(shares.tolist()):
        while starting and starting[0] <= minute:
            ready += 1
            starting.popleft()
        wanted, paid = pool.running(share / ready) / rule.threshold_requests * ready, ready + len(starting)
        settled = abs(wanted / paid - 1) <= TOLERANCE or (starting and wanted < paid)
        asked.append(paid if settled else min(max(math.ceil(wanted), rule.min_replicas), rule.max_replicas))
        starting.extend([minute + math.ceil(cold_start_s / MINUTE_S)] * max(asked[-1] - paid, 0))
        if max(asked) < paid and (minute - shrunk_at) * MINUTE_S >= SHRINK_AFTER_S:
            ready, shrunk_at = max(*asked, math.floor(ready * (1 - SHRINK_SHARE))), minute
        counts.append((ready, ready + len(starting)))
    return _Minutes(shares, *np.array(counts, dtype=float).T)


def _best_day(pool: _Pool, peak_over_mean: float, cold_start_s: float) -> tuple[ScalingRule, _Minutes]:
    """A small fleet holds less on each replica, so a higher floor can allow a threshold that saves more."""
    hourly, whole = daily_curve(peak_over_mean), pool.fleet.decode_replicas
    shares = np.interp(np.arange(_DAY_MINUTES) * MINUTE_S / HOUR_S, range(25), [*hourly, hourly[0]])
    least = min(max(math.ceil(whole * min(hourly) / pool.most), 1 + pool.sizing.job.spares), whole)
    sizes = sorted({least, min(math.ceil(least * (1 + TOLERANCE)), whole), (least + whole) // 2, whole})
    carried = [pool.most if size == whole else pool.most_times(size) for size in sizes]
    highest = pool.running(pool.most / whole) / (1 + TOLERANCE)
    days = []
    for floor in (size for size, times in zip(sizes, carried, strict=True) if times >= min(hourly)):
        for lowerings in range(_MOST_LOWERINGS):
            rule = ScalingRule(floor, whole, _rounded_down(highest * _LOWER_BY**lowerings))
            day = _follow_day(pool, rule, shares, cold_start_s)
            if (shares <= np.interp(day.ready, sizes, carried)).all():
                days.append((rule, day))
                break
    return min(days, key=lambda each: float(each[1].paid.mean()))


def _scaled_day(pool: _Pool, option: FleetOption, day: _Minutes) -> ScaledDay:
    fleet, hardest = pool.fleet, int((day.shares / day.ready).argmax())
    fewer = fleet.decode_replicas - float(day.paid.mean())
    share = fewer * fleet.replica.accelerators / fleet.accelerators
    load, replicas = pool.load(float(day.shares[hardest])), int(day.ready[hardest])
    return ScaledDay(
        mean_replicas=fleet.replicas - fewer,
        saving_share=share,
        saving_usd_per_day=None if option.usd_per_hour is None else share * option.usd_per_hour * 24,
        starts=int(np.maximum(np.diff(day.paid), 0).sum()),
        hardest_replicas=replicas,
        hardest_requests_per_s=load.rate_per_s,
        hardest_targets=judged_targets(simulate(pool.of(replicas), load, 3 * PROBE_REQUESTS)),
    )


def _tails_s(pool: _Pool, replicas: int, times: float, wait_s: float) -> tuple[float, float | None]:
    """Of the requests that arrive in the wait, once the replicas have filled."""
    kept = replicas if pool.fleet.prefill_replicas else min(replicas, LANES_COMPARED)
    load = pool.load(times * kept / replicas)
    count = min(max(round(2 * load.rate_per_s * wait_s), PROBE_REQUESTS), _MOST_SURGE_REQUESTS)
    run = simulate(pool.of(kept), load, count, exact=True)
    timings, percentile = run.timings, load.percentile
    first = int(run.steady.argmax())
    last = max(int(np.searchsorted(timings.sent_s, timings.sent_s[first] + wait_s)), first + 200)
    later_s = timings.tpot_s[first:last][timings.requests.output_tokens[first:last] > 1]
    return (
        float(np.percentile(timings.ttft_s[first:last], percentile)),
        float(np.percentile(later_s, percentile)) if len(later_s) else None,
    )


def _cold_start(pool: _Pool, replicas: int, times: float, wait_s: float) -> ColdStart:
    before, during = (_tails_s(pool, replicas, each, wait_s) for each in (times, SURGE * times))
    most = pool.most if replicas == pool.fleet.decode_replicas else pool.most_times(replicas)
    return ColdStart(
        surge=SURGE,
        wait_s=wait_s,
        replicas=replicas,
        ttft_before_s=before[0],
        ttft_s=during[0],
        tpot_before_s=before[1],
        tpot_s=during[1],
        overloaded=pool.sizing.judge(pool.load(SURGE * times)).utilization(pool.of(replicas)) >= 1,
        absorbs=max(most / times, 1.0),
    )


def autoscaling(sizing: Sizing, option: FleetOption, cold_start_s: float) -> Autoscaling | None:
    """None for a fleet that falls short, for an offline job, and where requests end at their first token."""
    load, pool = sizing.load, _Pool(sizing, option.fleet)
    if not option.meets_targets or load.offline or not option.tpot_s:
        return None
    replicas, times, day = option.fleet.decode_replicas, 1.0, None
    if sizing.job.daily_peak:
        rule, minutes = _best_day(pool, sizing.job.daily_peak, cold_start_s)
        day = _scaled_day(pool, option, minutes)
        replicas, times = day.hardest_replicas, day.hardest_requests_per_s / load.rate_per_s
    else:
        threshold = pool.running(pool.most / replicas) / (1 + TOLERANCE)
        at_rest = pool.running(1 / replicas) / (1 + TOLERANCE)  # the load that was sized for must not set it off
        rule = ScalingRule(replicas, 2 * replicas, max(_rounded_down(threshold), math.ceil(at_rest * 1000) / 1000))
    surges = load.rate_per_s and not load.log
    surge = _cold_start(pool, replicas, times, cold_start_s) if surges else None
    return Autoscaling(rule=rule, cold_start_s=cold_start_s, day=day, surge=surge)


def replicas_behind_service(sizing: Sizing, fleet: Fleet) -> int | None:
    """With a random router. None if twice as many do not meet the targets. Two pools have a proxy of their own."""
    if fleet.replicas == 1 or fleet.prefill_replicas or fleet.router == "random":
        return fleet.replicas
    judge, spares = sizing.judge(sizing.load), sizing.job.spares
    sizes = range(fleet.replicas, 2 * fleet.replicas + 1)

    def holds(replicas: int) -> bool:
        return judge.confirms(replace(fleet, replicas=replicas - spares, router="random"))

    first = 0 if holds(sizes[0]) else bisect_left(sizes, True, lo=1, key=holds)
    return sizes[first] if first < len(sizes) else None
