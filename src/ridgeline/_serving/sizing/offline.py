"""The replica that does an offline job in the fewest accelerator hours."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.simulator.experiment import LIFETIMES, PROBE_REQUESTS, simulate
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.sizing.judge import MARGIN, Judge
from ridgeline._serving.sizing.layouts import LayoutFamily
from ridgeline._serving.sizing.pool_search import Layout
from ridgeline._serving.traffic.load import Shape

_FAMILIES_TRIED = 4  # those that look best by the estimate
_WORTH_A_STAGE = 1.02  # a pipeline is deepened while each stage saves this much


def estimated_cost(priced: PricedReplica, shape: Shape) -> float:
    """Accelerator seconds for a request, at the most that it can serve."""
    return priced.replica.accelerators / priced.estimate(shape).peak_per_s


@dataclass
class OfflineSearch:
    judge: Judge
    tunes: bool  # the batch limits
    _seconds: dict[PricedReplica, float] = field(default_factory=dict, init=False)

    def seconds(self, priced: PricedReplica) -> float:
        """For one such replica to do the whole job, from one lane's part of it."""
        if priced not in self._seconds:
            load, lane = self.judge.load, priced.one_lane
            share = math.ceil((load.offline or 1) / priced.lanes)
            count = min(share, max(round(LIFETIMES * lane.estimate(load.shape).in_flight[-1]), PROBE_REQUESTS))
            self._seconds[priced] = simulate(Fleet(lane, 1), load, count, exact=True).timings.elapsed_s * share / count
        return self._seconds[priced]

    def cost(self, priced: PricedReplica) -> float:
        """With the judge's margin, so that a layout which no run backs never leads by less than it may be wrong."""
        return priced.replica.accelerators * self.seconds(priced) * (1 + self.judge.margin(Fleet(priced, 1)))

    def _likely_limits(self, family: LayoutFamily, replica: Replica) -> Batching:
        """Sequences that the cache holds, and tokens for a step of each with its share of the next prompts."""
        own, shape = family.limits[0], self.judge.load.shape

        def misfit(limits: Batching) -> float:
            sketch, many = family.sketch(replica, limits), limits.max_num_seqs
            if not isinstance(sketch, TokenReplica):
                return math.inf
            tokens = many * (1 + shape.input_tokens / shape.output_tokens)
            held = min(sketch.cache_slots(shape), own.max_num_seqs)
            return 2 * abs(math.log(many / held)) + abs(math.log(limits.max_num_batched_tokens / tokens))

        return min(family.limits, key=misfit) if self.tunes else own

    def _depths(self, family: LayoutFamily, replicas: Iterable[Replica]) -> Iterator[tuple[Replica, Batching]]:
        before = math.inf
        for replica in replicas:
            tried = {
                each: family.priced(replica, each) for each in (family.limits[0], self._likely_limits(family, replica))
            }
            limits, priced = min(tried.items(), key=lambda pair: self.seconds(pair[1]))
            yield replica, limits
            used = replica.accelerators * self.seconds(priced)
            if used * _WORTH_A_STAGE > before:
                return
            before = used

    def _tuned(self, family: LayoutFamily, replica: Replica, limits: Batching) -> PricedReplica:
        """One limit and then the other. The engine's own stay unless others save more than the margin."""
        for kept in ("max_num_batched_tokens", "max_num_seqs"):
            others = [each for each in family.limits if getattr(each, kept) == getattr(limits, kept)]
            fitting = [each for each in others if family.sketch(replica, each)]
            limits = min(fitting, key=lambda each: self.cost(family.priced(replica, each)))
        own, best = family.priced(replica, family.limits[0]), family.priced(replica, limits)
        return best if self.cost(best) * (1 + MARGIN) < self.cost(own) else own

    def thriftiest(self, layouts: Sequence[Layout]) -> PricedReplica | None:
        """None if none of these holds the longest request."""
        fitting: dict[LayoutFamily, list[Replica]] = {}
        hopes: dict[LayoutFamily, float] = {}
        for family, replica in layouts:
            if sketch := family.sketch(replica, family.limits[0]):
                fitting.setdefault(family, []).append(replica)
                hopes[family] = min(hopes.get(family, math.inf), estimated_cost(sketch, self.judge.load.shape))
        likely = sorted(hopes, key=hopes.__getitem__)[:_FAMILIES_TRIED]
        # The estimate takes the job as endless, and a short one is cheapest on the smallest replica.
        likely += sorted(fitting, key=lambda family: fitting[family][0].accelerators)[:1]
        tried = [(family, *each) for family in dict.fromkeys(likely) for each in self._depths(family, fitting[family])]
        if not tried:
            return None
        family, replica, limits = min(tried, key=lambda each: self.cost(each[0].priced(*each[1:])))
        return self._tuned(family, replica, limits) if self.tunes else family.priced(replica, limits)
