"""Finds the one pool of like replicas with the fewest accelerators that a judge passes.

The candidates are the same whatever is asked, and each gets the same test, so asking for more only strikes some out.
Glances find the likely winner first. Each other candidate is then tried once, at the most replicas that would beat it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ridgeline._base import limits
from ridgeline._serving.engine.iteration import lane_count
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import PricedReplica
from ridgeline._serving.sizing.judge import Judge, Miss
from ridgeline._serving.sizing.layouts import LayoutFamily
from ridgeline._serving.sizing.pruning import Bounds, Failures
from ridgeline._serving.traffic.load import Load, Phase

_USUAL_GAP = 1.15  # from the lower bound to the answer
_MOST_FALSE_LEADS = 3
_FURTHEST_LEAP = 2.0  # from a first try that misses to the second

Layout = tuple[LayoutFamily, Replica]
_Allowed = Callable[[bool], float]  # accelerators, for tuned limits or for the engine's own
# What has failed, by family and by whether that is only a guess from a glance.
Misses = dict[tuple[LayoutFamily, bool], Failures]


def least_passing(passes: Callable[[int], object], low: int, high: int, guess: int) -> int | None:
    """The least count from `low` to `high` that passes, by steps that double from `guess` and then by halves."""
    trial = min(max(guess, low), high)
    step, found = max(1, trial // 16), None
    while low <= high:
        if passes(trial):
            found, high = trial, trial - 1
            trial = max(trial - step, (low + high) // 2)
        else:
            low = trial + 1
            trial = min(trial + step, (low + high + 1) // 2)
        step *= 2
    return found


def idle_replicas(priced: PricedReplica, lanes: int, load: Load) -> int:
    """So many that more would not help."""
    many = load.clients or load.offline or 4 * load.admitted_per_s * priced.estimate(load.shape).alone_s
    return min(math.ceil(max(many / min(load.burstiness, 1), 256 if load.log else 8) / lanes), limits.REPLICAS)


class _Candidate(NamedTuple):
    family: LayoutFamily
    sketch: PricedReplica
    tuned: bool  # with limits other than the engine's own

    @property
    def priced(self) -> PricedReplica:
        return self.family.priced(self.sketch.replica, self.sketch.batching)


class _Lead(NamedTuple):
    candidate: _Candidate
    replicas: int


@dataclass(kw_only=True)
class PoolSearch:
    """Its fleets are what is left when the spares are lost. Sizes in accelerators count the spares."""

    judge: Judge
    layouts: Sequence[Layout]
    margin: float  # that the judge gives these layouts
    phase: Phase = "both"
    router: str
    spares: int = 0
    replicas: int | None = None  # given, with the spares
    tunes: bool = True
    ranks_ties: bool = False  # among as many accelerators, look for what leaves the most room
    guess: int | None = None  # of the replicas, without the spares
    misses: Misses = field(default_factory=dict)  # may be shared with a search of deeper pipelines

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self.judge)

    def size(self, fleet: Fleet) -> int:
        return (fleet.replicas + self.spares) * fleet.replica.accelerators

    def _size(self, lead: _Lead) -> int:
        return (lead.replicas + self.spares) * lead.candidate.sketch.replica.accelerators

    def _fleet(self, lead: _Lead) -> Fleet:
        return Fleet(lead.candidate.priced, lead.replicas, router=self.router)

    def _fewest_replicas(self, priced: PricedReplica, sequences: int, lanes: int) -> float:
        needed = self._bounds.lanes(priced, sequences, self.margin) / lanes
        return max(1, math.ceil(needed - 1e-9)) if needed < math.inf else needed

    def _hope(self, family: LayoutFamily, replica: Replica, batching: Batching) -> float:
        """The fewest accelerators that could do, even with an endless cache."""
        replicas = self._fewest_replicas(family.ideal(batching), batching.max_num_seqs, lane_count(replica))
        return max(replicas + self.spares, self.replicas or 0) * replica.accelerators

    @cached_property
    def _limits(self) -> dict[LayoutFamily, Sequence[Batching]]:
        families = dict(self.layouts)
        return {each: each.limits_for(self.phase) if self.tunes else each.limits[:1] for each in families}

    def hope(self, allowed: float) -> float:
        """A lower bound on the accelerators, from estimates alone."""
        small = ((family, replica) for family, replica in self.layouts if replica.accelerators <= allowed)
        hopes = (self._hope(family, replica, each) for family, replica in small for each in self._limits[family])
        return min(hopes, default=math.inf)

    def _failures(self, family: LayoutFamily, guessed: bool) -> Failures:
        if (family, guessed) not in self.misses:
            self.misses[family, guessed] = Failures(family, self.judge.load)
        return self.misses[family, guessed]

    def _known(self, family: LayoutFamily, rough: bool) -> list[Failures]:
        return [self._failures(family, guessed) for guessed in {False, rough}]

    def _miss(self, candidate: _Candidate, replicas: int, rough: bool) -> Miss | None:
        judge, sketch = self.judge, Fleet(candidate.sketch, replicas, router=self.router)
        for failures in self._known(candidate.family, rough):
            if like := failures.like(sketch, judge.utilization_limit(self.margin)):
                return like
        fleet = self._fleet(_Lead(candidate, replicas))
        if miss := judge.guess_miss(fleet) if rough else judge.miss(fleet):
            guessed = bool(rough and miss.look and miss.look.at_least <= judge.ceiling)
            self._failures(candidate.family, guessed).add(sketch, miss)
        return miss

    def _least(self, candidate: _Candidate, most: int, guess: int | None, rough: bool = False) -> _Lead | None:
        sketch, family = candidate.sketch, candidate.family
        idle = idle_replicas(family.ideal(family.limits[0]), sketch.lanes, self.judge.load)
        low, high = self._fewest_replicas(sketch, sketch.batching.max_num_seqs, sketch.lanes), min(most, max(idle, 2))
        if self.replicas:
            low, high = max(low, self.replicas - self.spares), min(most, self.replicas - self.spares)
        if low > high:
            return None

        def passes(replicas: int) -> bool:
            return not self._miss(candidate, replicas, rough)

        first = min(guess or math.ceil(low * _USUAL_GAP), high)
        if miss := self._miss(candidate, first, rough) if guess is None else None:
            leap = min(math.sqrt(miss.look.ratio()), _FURTHEST_LEAP) if miss.look else _USUAL_GAP
            first = min(math.ceil(first * leap), high)
            if not passes(first) and not passes(min(4 * first, high)) and not passes(high):
                return None
        replicas = least_passing(passes, int(low), high, first)
        return _Lead(candidate, replicas) if replicas else None

    def _promise(self, layout: Layout) -> tuple[float, ...]:
        """Shallow pipelines first, since their misses rule out deeper ones; then by the estimate with its own cache."""
        family, replica = layout
        if replica.pp > 1 or not (sketch := family.sketch(replica, family.limits[0])):
            return replica.pp, math.inf, self._hope(family, replica, family.limits[0])
        replicas = self._fewest_replicas(sketch, sketch.batching.max_num_seqs, sketch.lanes)
        return replica.pp, (replicas + self.spares) * replica.accelerators

    def _rivals(self, layout: Layout, tuned: bool, allowed: _Allowed, rough: bool) -> Iterator[tuple[_Candidate, int]]:
        """The cheap tests come first, since a layout has a hundred pairs of limits."""
        family, replica = layout
        known, lanes, size = self._known(family, rough), lane_count(replica), replica.accelerators
        cache_tokens = None
        for batching in self._limits[family][1:] if tuned else family.limits[:1]:
            most = int(min(allowed(tuned) / size, self.replicas or limits.REPLICAS)) - self.spares
            if most < 1:
                return
            if self._hope(family, replica, batching) > (most + self.spares) * size:
                continue
            cache_tokens = family.most_cache_tokens(replica) if cache_tokens is None else cache_tokens
            if any(each.late_like(most * lanes, replica.pp, batching, cache_tokens) for each in known):
                continue
            if sketch := family.sketch(replica, batching):
                yield _Candidate(family, sketch, tuned), most

    def _candidates(self, allowed: _Allowed, *, rough: bool) -> Iterator[tuple[_Candidate, int]]:
        """Those that might do with the accelerators `allowed` by then, each with the replicas that these make."""
        for tuned in (False, True):
            small = [pair for pair in self.layouts if pair[1].accelerators <= allowed(tuned)]
            for layout in sorted(small, key=self._promise):
                yield from self._rivals(layout, tuned, allowed, rough)

    def _start(self, most: int, has_lead: bool, allowed: float) -> int | None:
        """A rival is likely to fail even at the most replicas. A decode pool is seldom near all that it is allowed."""
        return most if has_lead or (allowed < math.inf and self.phase != "decode" and not self.guess) else self.guess

    def _scout(self, leads: list[_Lead], allowed: float) -> None:
        """Adds each that looks better at a glance than the last of the `leads`, and is not known to miss."""
        for candidate, most in self._candidates(lambda _: self._size(leads[-1]) - 1 if leads else allowed, rough=True):
            if lead := self._least(candidate, most, self._start(most, bool(leads), allowed), rough=True):
                leads.append(lead)

    def _likely(self, allowed: float) -> _Lead | None:
        """One that passes and is likely the best. Starting there spares sizing the others exactly."""
        leads: list[_Lead] = []
        for _ in range(_MOST_FALSE_LEADS):
            self._scout(leads, allowed)
            if not leads:
                return None
            lead = leads.pop()
            if not self._miss(lead.candidate, lead.replicas, rough=False):
                return lead
        most = int(min(allowed / lead.candidate.sketch.replica.accelerators, limits.REPLICAS))
        return self._least(lead.candidate, most - self.spares, lead.replicas)

    def roughly(self, allowed: float = math.inf) -> Fleet | None:
        leads: list[_Lead] = []
        self._scout(leads, allowed)
        return self._fleet(leads[-1]) if leads else None

    def _beats(self, new: _Lead, old: _Lead) -> bool:
        """Among as many accelerators the engine's own limits win, and then what leaves more room."""
        if (self._size(new), new.candidate.tuned) != (self._size(old), old.candidate.tuned):
            return (self._size(new), new.candidate.tuned) < (self._size(old), old.candidate.tuned)
        strain = self.judge.glance_ratio if self.judge.load.has_targets else self.judge.utilization
        return strain(self._fleet(new)) < strain(self._fleet(old))

    def fewest(self, allowed: float = math.inf) -> Fleet | None:
        """None if nothing passes within that many accelerators."""
        best = self._likely(allowed) if self.judge.load.has_targets else None

        def room(tuned: bool) -> float:
            may_tie = best and not tuned and (self.ranks_ties or best.candidate.tuned)
            return self._size(best) - (not may_tie) if best else allowed

        for candidate, most in self._candidates(room, rough=False):
            found = self._least(candidate, most, self._start(most, bool(best), allowed))
            if found and (not best or self._beats(found, best)):
                best = found
        return self._fleet(best) if best else None
