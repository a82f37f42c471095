"""The one test that every fleet must pass, whether the search tries it or a user pins it.

A fleet must stay under a share of its capacity, and meet the targets with everything a little slower. That trial has
the same random numbers whatever the user's seed is, and goes on only until its verdict is clear. A layout that no
measured run has must hold with a wider margin, so that it never leads by less than its figures may be wrong.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from ridgeline._serving.engine.confidence import unbacked_layout
from ridgeline._serving.simulator.experiment import (
    FULL_REQUESTS,
    LIFETIMES,
    Simulation,
    replica_capacity_per_s,
    simulate,
)
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.percentiles import percentiles
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.simulator.tally import Tally
from ridgeline._serving.traffic.load import TARGETS, Load, Phase

MARGIN = 0.03  # more than seeds differ by, except near a cliff, where it tips the fleet over
UNBACKED_MARGIN = 0.10  # about the median error on layouts that are measured
_TRIAL_REQUESTS = (600, 2400, 9600)
_SCATTER = 4.0  # a tail of n drawn requests is within this over the root of n, as a share, of a long run's
_CLEAR_MISS = (1.1, 1.03, 1.0)  # drawn requests that are this far over a target, in each of those runs
_FAR_FROM_CAPACITY = 0.7  # of the highest utilization, by an estimate
GLANCE_LIFETIMES = 4  # too few to fill a queue, which errs toward a longer look
_ALIKE_IN_A_ROW = 20  # requests that fare alike, so that a run has fewer independent ones
_MOST_KEPT_RUNS = 200
_TRIAL_SEED = 2**32  # apart from those that users type


@dataclass(frozen=True)
class Target:
    """A latency target, and what the fleet reaches at the asked percentile."""

    name: str  # ttft, tpot or deadline
    tenant: str | None
    target_s: float
    reached_s: float


def judged_targets(run: Simulation, percentile: float | None = None) -> list[Target]:
    """An offline job's deadline is for its last answer, whatever the other targets are judged at."""
    at = dict.fromkeys(TARGETS, percentile or run.load.percentile) | ({"deadline": 100.0} if run.load.offline else {})
    return [
        Target(name, tenant, target_s, percentiles(times_s, at[name])[0])
        for name, tenant, target_s, times_s in run.judged_times()
    ]


def worst_ratio(targets: list[Target]) -> float:
    return max((target.reached_s / target.target_s for target in targets), default=0.0)


def unbacked_layouts(fleet: Fleet) -> list[str]:
    """What no measured run has, of the way that its pools are laid out."""
    pools = [priced for priced, _ in fleet.pools if isinstance(priced, TokenReplica)]
    gaps = (unbacked_layout(each.replica, each.constants, separate_pools=len(pools) > 1) for each in pools)
    return list(dict.fromkeys(gap for some in gaps for gap in some))


@dataclass(frozen=True)
class Look:
    """One run of the trial."""

    targets: list[Target]
    at_least: float  # the worst ratio to a target that a long run would have
    at_most: float
    waits_to_decode: bool  # longer than to be read
    tallies: list[Tally]  # of each pool, for a model that generates
    requests: int

    def ratio(self, *names: str) -> float:
        return worst_ratio([target for target in self.targets if not names or target.name in names])


@dataclass(frozen=True)
class Miss:
    """Why a fleet failed: by a run of the trial, by its utilization, or else in the run that is reported."""

    prefill_short: bool
    decode_short: bool  # or the single pool
    look: Look | None = None
    utilization: float = 0.0


def _waits_to_decode(run: Simulation) -> bool:
    pools = [pool for pool, _ in run.served.pools]
    if len(pools) == 1:
        return False
    prefill_s, decode_s = (percentiles(pool.first_token_s - pool.ready_s, 95)[0] for pool in pools)
    return decode_s > prefill_s


def _at_a_limit(fleet: Fleet, tallies: list[Tally]) -> bool:
    """Where the tail can jump."""
    pools = zip(tallies, fleet.pools, strict=False)
    return any(
        tally.cache_filled or tally.peak_sequences >= priced.batching.max_num_seqs for tally, (priced, _) in pools
    )


# Requests a second of one replica: by its kind, phase and router, then by the size of its pool where that matters.
Capacities = dict[tuple[PricedReplica, Phase, str | None], dict[int | None, float]]
# Runs of one load, at any distance from its users: by fleet, phase, rate, margin (None for the reported run) and count.
KeptRuns = dict[tuple[Fleet, Phase, float, float | None, int], Simulation]


@dataclass
class Judge:
    """For one load. It remembers what it has simulated."""

    load: Load
    requests: int | None = None  # in a full run, if the user chose
    capacities: Capacities = field(default_factory=dict)  # may be shared by loads of the same requests
    max_utilization: float = 1.0
    kept: KeptRuns | None = None
    ceiling: float = field(default=1.0, init=False)  # of the ratio to a target
    _looks: dict[tuple[Fleet, int], Look] = field(default_factory=dict, init=False)
    _runs: dict[Fleet, Simulation] = field(default_factory=dict, init=False)
    _reported: dict[Fleet, Miss | None] = field(default_factory=dict, init=False)

    def margin(self, fleet: Fleet) -> float:
        return UNBACKED_MARGIN if unbacked_layouts(fleet) else MARGIN

    def utilization_limit(self, margin: float) -> float:
        return self.max_utilization * (1 + MARGIN) / (1 + margin)

    def _measured(self, fleet: Fleet, phase: Phase) -> tuple[dict[int | None, float], int | None]:
        """What is known of such replicas, and the key of this pool there."""
        priced, replicas = fleet.pools[0 if phase == "prefill" else -1]
        dealt = self.load.hits_depend_on_routing and phase != "decode"
        known = self.capacities.setdefault((priced, phase, fleet.router if dealt else None), {})
        return known, replicas if dealt else None

    def _pace(self, fleet: Fleet, phase: Phase) -> float:
        """The pool's capacity over one replica's."""
        return fleet.pools[0 if phase == "prefill" else -1][1] * (self.load.noise.speed if self.load.noise else 1.0)

    def pool_capacity_per_s(self, fleet: Fleet, phase: Phase) -> float:
        known, key = self._measured(fleet, phase)
        if key not in known:
            known[key] = replica_capacity_per_s(fleet, self.load, phase)
        return known[key] * self._pace(fleet, phase)

    def _guessed_capacity_per_s(self, fleet: Fleet, phase: Phase) -> float | None:
        """From the slowest such replica that was measured, in a pool of any size."""
        known, _ = self._measured(fleet, phase)
        return min(known.values()) * self._pace(fleet, phase) if known else None

    def capacity_per_s(self, fleet: Fleet) -> float:
        return min(self.pool_capacity_per_s(fleet, phase) for phase in _phases(fleet))

    def utilization(self, fleet: Fleet) -> float:
        """0 where there is no rate to keep up with."""
        return self.load.admitted_per_s / self.capacity_per_s(fleet) if self.load.rate_per_s else 0.0

    @cached_property
    def _counts(self) -> list[int]:
        first, *longer = _TRIAL_REQUESTS
        return [first, *(count for count in longer if count <= max(self.requests or count, longer[0]))]

    @cached_property
    def _trial_loads(self) -> dict[float, Load]:
        return {each: replace(self.load.slowed(1 + each), seed=_TRIAL_SEED) for each in (MARGIN, UNBACKED_MARGIN)}

    def _simulated(self, fleet: Fleet, margin: float | None, count: int, *, exact: bool = False) -> Simulation:
        load = self.load if margin is None else self._trial_loads[margin]
        key = fleet, load.phase, load.rate_per_s, margin, count
        if self.kept and key in self.kept:
            return replace(self.kept[key], load=load)
        is_glance = margin is not None and count == _TRIAL_REQUESTS[0]
        run = simulate(fleet, load, count, exact=exact, lifetimes=GLANCE_LIFETIMES if is_glance else LIFETIMES)
        if self.kept is not None and len(self.kept) < _MOST_KEPT_RUNS and len(run.offered) <= 2 * FULL_REQUESTS:
            self.kept[key] = run
        return run

    def _run(self, fleet: Fleet, count: int) -> Look:
        is_glance, load, run = count == _TRIAL_REQUESTS[0], self.load, self._simulated(fleet, self.margin(fleet), count)
        tallies = [pool.tally for pool, _ in run.served.pools if isinstance(pool, Scheduler)]
        targets, requests = judged_targets(run), len(run.timings.requests)
        ratio = at_least = at_most = worst_ratio(targets)
        is_whole = run.share == 1 and bool(load.log or load.offline)
        if not is_whole and not self._decides(count):
            late, counted = 1 - load.percentile / 100, requests if load.log else count
            doubt = 100 * 2 * math.sqrt(late * (1 - late) * _ALIKE_IN_A_ROW / counted)  # two standard errors
            at_least, at_most = (
                worst_ratio(judged_targets(run, min(load.percentile + way * doubt, 100))) for way in (-1, 1)
            )
            if not load.log:  # a log's lanes differ too much for a few to give the figure
                at_least = max(at_least, ratio / _CLEAR_MISS[_TRIAL_REQUESTS.index(count)])
                if not _at_a_limit(fleet, tallies):
                    at_most = min(at_most, ratio / (1 - _SCATTER / math.sqrt(count)))
            at_most = math.inf if is_glance and not load.log else at_most
        return Look(targets, at_least, at_most, _waits_to_decode(run), tallies, requests)

    def _decides(self, count: int) -> bool:
        return count == self._counts[-1]

    def _look(self, fleet: Fleet, count: int) -> Look:
        if (fleet, count) not in self._looks:
            glance = self._looks.get((fleet, _TRIAL_REQUESTS[0]))
            is_long = glance and self.load.log and glance.requests >= count and not self._decides(count)
            self._looks[fleet, count] = glance if glance and is_long else self._run(fleet, count)
        return self._looks[fleet, count]

    def longest_look(self, fleet: Fleet) -> Look:
        return self._look(fleet, self._counts[-1])

    def glance_ratio(self, fleet: Fleet) -> float:
        """The worst latency over its target, in the trial's first run."""
        return self._look(fleet, self._counts[0]).ratio() if self.load.has_targets else 0.0

    def _late(self, fleet: Fleet, look: Look) -> Miss:
        look = replace(look, targets=[replace(each, target_s=each.target_s * self.ceiling) for each in look.targets])
        if not fleet.prefill_replicas:
            return Miss(prefill_short=False, decode_short=True, look=look)
        late_start = look.ratio("ttft") > 1
        if look.ratio("deadline") > 1:
            late_start |= self.pool_capacity_per_s(fleet, "prefill") < self.pool_capacity_per_s(fleet, "decode")
        prefill = late_start and not look.waits_to_decode
        return Miss(prefill, look.ratio("tpot") > 1 or not prefill, look)

    def _too_busy(self, fleet: Fleet, *, if_likely: bool = False) -> Miss | None:
        """A capacity is measured unless a like pool's leaves no doubt or, `if_likely`, the estimate does."""
        if not self.load.rate_per_s:
            return None
        needed_per_s, short = self.load.admitted_per_s / self.utilization_limit(self.margin(fleet)), []
        for phase in _phases(fleet):
            guess = self._guessed_capacity_per_s(fleet, phase) or if_likely * fleet.peak_per_s(self.load.shape)
            if _FAR_FROM_CAPACITY * guess < needed_per_s and self.pool_capacity_per_s(fleet, phase) <= needed_per_s:
                short.append(phase)
        if not short:
            return None
        return Miss("prefill" in short, short != ["prefill"], utilization=self.utilization(fleet))

    def _known_too_busy(self, fleet: Fleet) -> Miss | None:
        measured = (self._measured(fleet, phase) for phase in _phases(fleet))
        return self._too_busy(fleet) if all(key in known for known, key in measured) else None

    def guess_miss(self, fleet: Fleet) -> Miss | None:
        """By a glance alone, however near. It only tells a search where to start."""
        if miss := self._known_too_busy(fleet):
            return miss
        if self.glance_ratio(fleet) > self.ceiling:
            return self._late(fleet, self._look(fleet, self._counts[0]))
        return self._too_busy(fleet, if_likely=True) if not self.load.log or not self.load.has_targets else None

    def miss(self, fleet: Fleet) -> Miss | None:
        """None if the fleet passes. Of the tests, those that are cheap or likely to fail come first."""
        if miss := self._reported.get(fleet) or self._known_too_busy(fleet):
            return miss
        for count in self._counts if self.load.has_targets else ():
            look = self._look(fleet, count)
            if look.at_least > self.ceiling:
                return self._late(fleet, look)
            if look.at_most <= self.ceiling:
                break
            if miss := self._too_busy(fleet, if_likely=True):
                return miss
        return self._too_busy(fleet)

    def full_run(self, fleet: Fleet) -> Simulation:
        if fleet not in self._runs:
            whole = len(self.load.log.requests) if self.load.log else self.load.offline
            count = self.requests or whole
            self._runs = dict(list(self._runs.items())[-1:])  # long runs are large
            self._runs[fleet] = self._simulated(fleet, None, count or FULL_REQUESTS, exact=count is not None)
        return self._runs[fleet]

    def confirms(self, fleet: Fleet) -> bool:
        """It passes, and meets the targets in the reported run, which has the user's seed. If not, it is a miss."""
        if not self.miss(fleet) and self.load.has_targets and fleet not in self._reported:
            run = self.full_run(fleet)
            look = Look(judged_targets(run), 0.0, math.inf, _waits_to_decode(run), [], len(run.offered))
            self._reported[fleet] = replace(self._late(fleet, look), look=None) if look.ratio() > 1 else None
        return not self.miss(fleet)


def _phases(fleet: Fleet) -> tuple[Phase, ...]:
    return ("prefill", "decode") if fleet.prefill_replicas else ("both",)


@dataclass(kw_only=True)
class PoolJudge(Judge):
    """Tries one of two pools alone, as a fleet of its own. That is far cheaper than both, and only says what to try."""

    whole: Judge
    phase: Phase
    slower_by: float  # the margin of the whole fleet

    def margin(self, fleet: Fleet) -> float:
        return self.slower_by

    def _in_whole(self, fleet: Fleet) -> Fleet:
        """Beside one replica of the other pool, which does not count."""
        prefill = fleet.replicas if self.phase == "prefill" else 1
        return replace(fleet, replicas=fleet.replicas + 1, prefill_replicas=prefill)

    def _measured(self, fleet: Fleet, phase: Phase) -> tuple[dict[int | None, float], int | None]:
        return self.whole._measured(self._in_whole(fleet), self.phase)

    def pool_capacity_per_s(self, fleet: Fleet, phase: Phase) -> float:
        return self.whole.pool_capacity_per_s(self._in_whole(fleet), self.phase)

    def lower_ceiling(self, fleet: Fleet, by: float) -> None:
        """From now on only a pool that is quicker than this one, `by` that factor, passes."""
        looks = [self._looks[fleet, count] for count in self._counts if (fleet, count) in self._looks]
        if looks and looks[-1].targets:
            self.ceiling = min(self.ceiling, looks[-1].at_least / by)

    def strike(self, fleet: Fleet) -> None:
        self._reported[fleet] = Miss(prefill_short=False, decode_short=True)

    @cached_property
    def _counts(self) -> list[int]:
        """The long run is left to the whole fleet's trial."""
        return list(_TRIAL_REQUESTS[:-1])

    def _decides(self, count: int) -> bool:
        return False
