"""Finds the fleet with the fewest accelerators that the judge passes, on one kind of node: in one pool or in two."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

from ridgeline._cost.constants import Constants
from ridgeline._serving.launch.refusals import Role, start_refusal
from ridgeline._serving.simulator.fleet import Fleet, phases
from ridgeline._serving.simulator.priced_replica import PricedReplica
from ridgeline._serving.sizing.judge import MARGIN, UNBACKED_MARGIN, Judge, Target, unbacked_layouts
from ridgeline._serving.sizing.layouts import LayoutFamily, first_fits, only, prefill_families
from ridgeline._serving.sizing.offline import OfflineSearch, estimated_cost
from ridgeline._serving.sizing.pool_search import Layout, Misses, PoolSearch, idle_replicas
from ridgeline._serving.sizing.two_pools import PoolChoices, TwoPools, joined
from ridgeline._spec.serving_job import ServingJob

_NEAR_BEST = 1.1  # a target that cannot be met gives way to this much more than the best that can be had
_MOST_TO_BALANCE = 8  # replicas in the smaller of two pools, for a job that is in no hurry
_WELL_BALANCED = 0.9  # the share of their time that both pools work

_Stage = Callable[[float], Fleet | None]  # the best of a part of the candidates, within so many accelerators


class Found(NamedTuple):
    fleet: Fleet
    out_of_reach: Sequence[Target] = ()  # targets that no number of replicas meets, each with the best that can be had
    single_pool_accelerators: int | None = None  # what separate pools beat, of the fleets tried before them
    backed: Fleet | None = None  # the best of the layouts that measured runs back, where `fleet` is of another


def _layouts(families: Sequence[LayoutFamily]) -> list[Layout]:
    return [(family, replica) for family in families for replica in family.replicas]


@dataclass
class FleetSearch:
    """Until a public method returns, a fleet is what is left when the spares are lost."""

    job: ServingJob
    judge: Judge
    constants: Constants

    def cheapest(self, families: Sequence[LayoutFamily]) -> Found:
        load = self.judge.load
        if load.offline and not load.has_targets:
            return self._thriftiest(families)
        found = self.search(families)
        if found and load.offline:  # the smallest fleet that is in time may cost more in all than a quicker one
            return self._in_fewest_hours(found, self._thriftiest(families))
        return found or self._nearest(families)

    def search(
        self, families: Sequence[LayoutFamily], readers: Sequence[LayoutFamily] | None = None, within: float = math.inf
    ) -> Found | None:
        """Of the job's number of replicas, if it gives one. `readers` are for a prefill pool. None if none passes."""
        stages = list(self._stages(families, readers or prefill_families(self.job, families)))
        while True:  # a winner that fails in the reported run is a miss from then on
            found = self._fewest(stages, within)
            winners = [fleet for fleet in (found.backed, found.fleet) if fleet] if found else []
            if all(self.judge.confirms(self.without_spares(fleet)) for fleet in winners):
                return found

    def replicas_for(
        self, fleet: Fleet, growth: float, *, within: float = math.inf, roughly: bool = False
    ) -> Fleet | None:
        """The fewest replicas like these that pass, with the spares. `growth` guesses how many times as many."""
        pools = [
            PoolChoices(_layouts(only(priced, self.constants)), guess=math.ceil(replicas * growth - 1e-9))
            for priced, replicas in self.without_spares(fleet).pools
        ]
        margin = self.judge.margin(fleet)
        search = self._two_pools(pools[0], pools[1], margin) if pools[1:] else self._one_pool(pools[0], margin)
        found = search.roughly(within) if roughly else search.fewest(within)
        return found and self._with_spares(found)

    def strain(self, fleet: Fleet) -> tuple[float, float, float]:
        """Orders fleets from the most comfortable to the most overloaded."""
        utilization = self.judge.utilization(fleet)
        return max(utilization, 1), self.judge.glance_ratio(fleet), utilization

    def without_spares(self, fleet: Fleet) -> Fleet:
        return fleet.in_each_pool(-self.job.spares) or fleet

    def _with_spares(self, fleet: Fleet) -> Fleet:
        return fleet.in_each_pool(self.job.spares) or fleet

    def pool(self, priced: PricedReplica, replicas: int) -> Fleet:
        return Fleet(priced, replicas, router=self.job.router)

    def _one_pool(self, choices: PoolChoices, margin: float) -> PoolSearch:
        job = self.job
        return PoolSearch(
            judge=self.judge,
            margin=margin,
            router=job.router,
            spares=job.spares,
            tunes=not job.states_fleet,
            **vars(choices),
        )

    def _two_pools(self, prefill: PoolChoices, decode: PoolChoices, margin: float) -> TwoPools:
        job = self.job
        return TwoPools(
            judge=self.judge,
            prefill=prefill,
            decode=decode,
            margin=margin,
            router=job.router,
            spares=job.spares,
            tunes=not job.states_fleet,
        )

    def _divided(self, prefill: Sequence[Layout], decode: Sequence[Layout], margin: float, replicas: int) -> _Stage:
        """A given number of replicas, divided as the job says or else by halves, toward the pool that falls short."""
        given, least = self.job.prefill_replicas, self.job.spares + 1

        def fewest(allowed: float) -> Fleet | None:
            low, high = max(given or 0, least), min(given or replicas, replicas - least)
            while low <= high:
                many = (low + high) // 2
                search = self._two_pools(PoolChoices(prefill, many), PoolChoices(decode, replicas - many), margin)
                if fleet := search.fewest(allowed):
                    return fleet
                low, high = (many + 1, high) if search.short_of == "prefill" else (low, many - 1)
            return None

        return fewest

    def _starting(self, families: Sequence[LayoutFamily], role: Role | None) -> list[Layout]:
        """The layouts that the engine starts; or all, if the job leaves no other, and the launch then says so."""
        job = self.job.of_prefill_pool if role == "prefill" else self.job
        starting = [(family, each) for family, each in _layouts(families) if not start_refusal(each, role)]
        is_asked = bool(role) == job.asks_separate_pools
        if is_asked and not any(family.sketch(each, family.limits[0]) for family, each in starting):
            return _layouts(families)
        return starting

    def _stages(
        self, families: Sequence[LayoutFamily], readers: Sequence[LayoutFamily]
    ) -> Iterator[tuple[bool, _Stage]]:
        """From the plainest fleet to the least sure, each with whether measured runs back it."""
        job, load = self.job, self.judge.load
        is_steady = load.rate_per_s or (load.clients and (job.ttft or job.deadline))  # else prompts could just wait
        may_part = job.pools == "auto" and is_steady and load.shape.output_tokens > 1 and not job.states_fleet
        pools = [True] if job.asks_separate_pools else [False, True] if may_part else [False]
        misses: Misses = {}
        for backed, apart in product((True, False), pools):
            margin = MARGIN if backed else UNBACKED_MARGIN
            prefill, decode = (
                # Either of two pools may be of a measured layout while the other is not.
                [(family, each) for family, each in layouts if family.backed(each, apart) in (backed, apart or backed)]
                for layouts in (
                    self._starting(readers, "prefill"),
                    self._starting(families, "decode" if apart else None),
                )
            )
            if not apart:
                search = self._one_pool(PoolChoices(decode, job.replicas), margin)
                search.misses, search.ranks_ties = misses, backed
                yield backed, search.fewest
            elif prefill and decode and job.replicas:
                yield backed, self._divided(prefill, decode, margin, job.replicas)
            elif prefill and decode:
                yield backed, self._two_pools(PoolChoices(prefill), PoolChoices(decode), margin).fewest

    def _fewest(self, stages: Sequence[tuple[bool, _Stage]], within: float) -> Found | None:
        """A later stage must save accelerators."""
        best = backed = single = None
        for is_backed, stage in stages:
            if found := stage(best.accelerators - 1 if best else within):
                best = self._with_spares(found)
                backed = best if is_backed else backed
                single = single if best.prefill_replicas else best
        if not best:
            return None
        beaten = single.accelerators if single and best.prefill_replicas else None
        return Found(best, (), beaten, None if backed is best else backed)

    @cached_property
    def _offline(self) -> OfflineSearch:
        return OfflineSearch(self.judge, tunes=not self.job.states_fleet)

    def _thriftiest(self, families: Sequence[LayoutFamily]) -> Found:
        """For an offline job in no hurry: one replica."""
        if self.job.asks_separate_pools:
            return Found(self._with_spares(self._balanced(families)))
        search, layouts = self._offline, self._starting(families, None)
        backed, other = (
            search.thriftiest([(family, each) for family, each in layouts if family.backed(each, False) == is_backed])
            for is_backed in (True, False)
        )
        best = min(filter(None, (backed, other)), key=search.cost)
        sure = self._with_spares(self.pool(backed, 1)) if backed and backed is not best else None
        return Found(self._with_spares(self.pool(best, 1)), backed=sure)

    def _enough(self, one: Fleet, rival: Fleet, accelerators: int) -> Fleet | None:
        """Such replicas that meet the targets, unless the rival's use no more hours. `accelerators` is a guess."""
        if not rival.prefill_replicas and self._offline.cost(rival.priced) <= self._offline.cost(one.priced):
            return None
        fleet = self.replicas_for(one, max(accelerators / one.accelerators, 1))
        return fleet if fleet and self.judge.confirms(self.without_spares(fleet)) else None

    def _in_fewest_hours(self, smallest: Found, thriftiest: Found) -> Found:
        """Of the smallest fleet that meets an offline job's targets, and enough of the thriftiest replicas."""
        small = [fleet for fleet in (smallest.fleet, smallest.backed) if fleet]
        pairs = (thriftiest.fleet, small[0]), (thriftiest.backed, small[-1])
        tried = (self._enough(one, rival, smallest.fleet.accelerators) for one, rival in pairs if one)
        if not (others := [fleet for fleet in tried if fleet and fleet not in small]):
            return smallest

        def cost(fleet: Fleet) -> float:
            """A larger fleet must save more than the margin."""
            elapsed_s = self.judge.full_run(self.without_spares(fleet)).timings.elapsed_s
            margin = self.judge.margin(fleet) + (0.0 if fleet in small else MARGIN)
            return fleet.accelerators * elapsed_s * (1 + margin)

        ranked = sorted([*small, *others], key=cost)
        backed = next((fleet for fleet in ranked if not unbacked_layouts(fleet)), None)
        best = smallest if ranked[0] is smallest.fleet else Found(ranked[0])
        return best._replace(backed=None if backed is ranked[0] else backed)

    def _balanced(self, families: Sequence[LayoutFamily]) -> Fleet:
        """Of two pools, the fewest replicas that keep each other busy."""
        shape = self.judge.load.shape
        reading, decoding = phases(shape)
        prefill = min(first_fits(prefill_families(self.job, families)), key=lambda each: estimated_cost(each, reading))
        decode = min(first_fits(families), key=lambda each: estimated_cost(each, decoding))
        ratio = decode.estimate(decoding).peak_per_s / prefill.estimate(reading).peak_per_s
        for smaller in range(1, _MOST_TO_BALANCE + 1):
            larger = round(smaller * max(ratio, 1 / ratio))
            readers, decoders = (larger, smaller) if ratio > 1 else (smaller, larger)
            fleet = joined(self.pool(prefill, readers), self.pool(decode, decoders))
            working = fleet.peak_per_s(shape) * (estimated_cost(prefill, reading) + estimated_cost(decode, decoding))
            if working >= _WELL_BALANCED * fleet.accelerators:
                break
        return fleet

    def _idle(self, priced: PricedReplica) -> Fleet:
        return self.pool(priced, idle_replicas(priced, priced.lanes, self.judge.load))

    def _nearest(self, families: Sequence[LayoutFamily]) -> Found:
        """The quickest layout, with just enough replicas to come near the best that it can do."""
        load, idle = self.judge.load, [self._idle(priced) for priced in first_fits(families)]
        if self.job.asks_separate_pools:
            prompt = phases(load.shape)[0]
            readers = first_fits(prefill_families(self.job, families))
            reader = self._idle(min(readers, key=lambda each: each.estimate(prompt).alone_s))
            idle = [joined(reader, each) for each in idle]
        quickest = min(idle, key=self.judge.glance_ratio)
        targets = self.judge.longest_look(quickest).targets
        eased = {(each.tenant, each.name): max(each.target_s, each.reached_s * _NEAR_BEST) for each in targets}
        streams = tuple(
            replace(
                each,
                targets={
                    name: s for (tenant, name), s in eased.items() if tenant == (None if each.pooled else each.name)
                },
            )
            for each in load.streams
        )
        judge = Judge(replace(load, streams=streams), None, self.judge.capacities, self.judge.max_utilization)
        near = replace(self, judge=judge).replicas_for(self._with_spares(quickest), growth=0.25)
        return Found(near or self._with_spares(quickest), [each for each in targets if each.reached_s > each.target_s])
