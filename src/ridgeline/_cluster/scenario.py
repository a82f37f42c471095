"""A model of the cluster with one change made to it, as the rules of a replay for each pool."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ridgeline._base.units import DAY_S
from ridgeline._cluster.demand import WEEK_S, QueueDemand
from ridgeline._cluster.inference import DailyCapacity
from ridgeline._cluster.pools import NodePool
from ridgeline._cluster.replay import Caps, Rules
from ridgeline._cluster.replay.rules import Reserves

TRIAL_CAP_SHARE = 0.25  # of a pool, for each user
_ORDERS: dict[str, Literal["arrival", "fair-share", "quota"]] = {
    "fifo": "arrival",
    "backfill": "arrival",
    "fair-share": "fair-share",
    "quota": "quota",
    "preempt": "quota",
}


@dataclass(frozen=True)
class QueueModel:
    """One account of how the cluster runs today."""

    scheduler: str
    inferred_caps: bool = False
    daily_capacity: bool = False
    reserves: Reserves = "its-nodes"


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    policy: str | None = None
    added_nodes: int = 0
    rent_after_s: float | None = None
    service_nodes: int = 0


@dataclass(frozen=True)
class OwnerCaps:
    user: Caps = Caps()  # noqa: RUF009 (it is frozen)
    team: Caps = Caps()  # noqa: RUF009

    def __bool__(self) -> bool:
        return bool(self.user or self.team)


@dataclass(frozen=True)
class PoolReplay:
    """One independent replay."""

    pools: tuple[int, ...]
    rules: Rules
    honest_limits: bool = False


@dataclass(frozen=True, kw_only=True)
class Scenery:
    """All that is given or inferred, from which each scenario is made. Sequences have an entry for each pool."""

    pools: Sequence[NodePool]
    given_caps: OwnerCaps
    trial_caps: OwnerCaps  # for the policy `caps`
    inferred_caps: Sequence[OwnerCaps]  # with those given
    daily: Sequence[DailyCapacity | None]
    quotas: Mapping[int, int]  # those given, by team
    checkpoint_s: float
    service_load: Sequence[float]
    has_limits: bool  # the log states time limits
    busiest: int  # the pool that gains or loses nodes

    @property
    def alike(self) -> list[tuple[int, ...]]:
        """The pools with each type of GPU."""
        types = dict.fromkeys(pool.gpu_type for pool in self.pools)
        return [tuple(place for place, pool in enumerate(self.pools) if pool.gpu_type == each) for each in types]

    def replays(self, demand: QueueDemand, model: QueueModel, change: WhatIf) -> Iterator[PoolReplay]:
        for places in self.alike if change.policy == "one-pool" else [(place,) for place in range(len(self.pools))]:
            if np.isin(demand.pool, places).any():
                yield PoolReplay(places, self._rules(demand, places, model, change), change.policy == "honest-limits")

    def _rules(self, demand: QueueDemand, places: tuple[int, ...], model: QueueModel, change: WhatIf) -> Rules:
        sizes, outages = self._capacity(places, model)
        per_node, service_nodes = self.pools[self.busiest].per_node, 0
        if self.busiest in places:
            scale = 1 + change.added_nodes / len(sizes)  # new nodes are out of service as often as the others
            outages = tuple((start_s, round(count * scale)) for start_s, count in outages)
            sizes, service_nodes = resized(sizes, change.added_nodes, per_node), change.service_nodes
        scheduler = change.policy if change.policy in _ORDERS else model.scheduler
        caps = self._caps(places, model, change.policy)
        rules = Rules(
            node_sizes=sizes + (per_node,) * service_nodes,
            order=_ORDERS[scheduler],
            backfill=scheduler != "fifo" or change.policy == "honest-limits",
            reserves="its-nodes" if change.policy in ("fifo", "backfill") else model.reserves,
            user_caps=caps.user,
            team_caps=caps.team,
            preempt=scheduler == "preempt",
            checkpoint_s=round(self.checkpoint_s),
            rent_after_s=None if change.rent_after_s is None else round(change.rent_after_s),
            outages=outages,
            service_nodes=service_nodes,
            loans=self._loans(demand, service_nodes),
        )
        return replace(rules, quotas=self._quotas(demand, places, sizes)) if rules.order == "quota" else rules

    def _capacity(
        self, places: tuple[int, ...], model: QueueModel
    ) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
        """The nodes, and how many of them are out from each time."""
        sizes: tuple[int, ...] = ()
        out, starts_s = np.zeros(1, np.int64), np.zeros(1)
        for place in places:
            pool, daily = self.pools[place], self.daily[place]
            sizes += pool.node_sizes
            if model.daily_capacity and daily:
                serving = np.ceil(daily.accelerators * pool.nodes / pool.accelerators - 1e-9).astype(np.int64)
                most = min(max(pool.nodes, int(serving.max())), 2 * pool.nodes)
                sizes += (pool.per_node,) * (most - pool.nodes)
                out, starts_s = out + np.maximum(most - serving, 0), daily.starts_s
        if not out.any():
            return sizes, ()
        days = zip(np.append(starts_s, starts_s[-1] + DAY_S), np.append(out, 0), np.append(0, out), strict=True)
        return sizes, tuple((round(start_s), int(count)) for start_s, count, before in days if count != before)

    def _caps(self, places: tuple[int, ...], model: QueueModel, policy: str | None) -> OwnerCaps:
        if policy == "no-caps":
            return OwnerCaps()
        caps = self.inferred_caps[places[0]] if model.inferred_caps else self.given_caps
        if policy != "caps":
            return caps
        trial = self.trial_caps
        if trial:
            user = Caps(trial.user.jobs or caps.user.jobs, trial.user.accelerators or caps.user.accelerators)
            return OwnerCaps(user, trial.team or caps.team)
        share = math.ceil(TRIAL_CAP_SHARE * self.pools[places[0]].accelerators)
        return replace(caps, user=replace(caps.user, accelerators=min(share, caps.user.accelerators or share)))

    def _quotas(self, demand: QueueDemand, places: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[int, ...]:
        """Teams with none given share the rest by their past use, and each has at least a node."""
        here, teams = np.isin(demand.pool, places), int(demand.jobs.team.max()) + 1
        use = np.bincount(demand.jobs.team[here], (demand.accelerators * demand.jobs.run_s)[here], teams)
        given = {team: count for team, count in self.quotas.items() if team < teams and use[team]}
        use[list(given)] = 0
        shares = np.rint(use / (use.sum() or 1) * max(0, sum(sizes) - sum(given.values())))
        return tuple(given.get(team, max(int(share), max(sizes))) for team, share in enumerate(shares))

    def _loans(self, demand: QueueDemand, nodes: int) -> tuple[tuple[int, int], ...]:
        if not nodes:
            return ()
        slices, slice_s = len(self.service_load), DAY_S / len(self.service_load)
        lent = [nodes - math.ceil(nodes * load - 1e-9) for load in self.service_load]
        first, last = (int((demand.origin_s + time_s) // slice_s) for time_s in (0, demand.span_s + WEEK_S))
        starts_s = [max(0, math.ceil(each * slice_s - demand.origin_s)) for each in range(first, last + 1)]
        counts = [lent[each % slices] for each in range(first, last)]
        return tuple(zip(starts_s, [*counts, 0], strict=True))


def resized(sizes: tuple[int, ...], added: int, per_node: int) -> tuple[int, ...]:
    """The smallest nodes go first."""
    return sizes + (per_node,) * added if added >= 0 else tuple(sorted(sizes, reverse=True)[:added])
