"""Everything that takes a replay: those asked for, the check against the past, and the remedies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.arrays import Array
from ridgeline._base.errors import InputError
from ridgeline._base.units import DAY_S, HOUR_S
from ridgeline._cluster.causes import WaitCause, wait_causes_s
from ridgeline._cluster.demand import QueueDemand, build_demand, fits, grown, sharers
from ridgeline._cluster.inference import DailyCapacity, daily_capacity, infer_caps
from ridgeline._cluster.pools import NodePool, PoolMap
from ridgeline._cluster.pricing import ClusterPrices, RoomLeft
from ridgeline._cluster.records import RecordCounts, arrivals_s
from ridgeline._cluster.remedies import (
    ClusterDecision,
    GrowthEffect,
    QueueRemedy,
    RemedySearch,
    SizePoint,
    decide,
    ranked,
    trial_changes,
)
from ridgeline._cluster.replay import Caps
from ridgeline._cluster.runner import Replayed, Replayer
from ridgeline._cluster.scenario import OwnerCaps, QueueModel, Scenery, WhatIf
from ridgeline._cluster.trust import ReplayTrust, fit_models
from ridgeline._cluster.waits import WaitSummary
from ridgeline._evidence.accounting.log import AccountingLog
from ridgeline._spec.cluster import SCHEDULERS, ClusterFlags

FEWEST_JOBS, SHORTEST_SPAN_S = 100, 2 * DAY_S  # on which a remedy is judged
_FEWEST_JOBS_TO_COMPARE = 20
_FULL_WITH_JOBS_LEFT_OVER = 0.9


@dataclass(frozen=True, kw_only=True)
class ReplaySummary:
    """The whole log, from an empty cluster of a fixed size with only the caps given. Waits are from Submit."""

    policy: str
    nodes: int
    added_nodes: int
    growth: float | None
    rent_after_s: float | None
    service_nodes: int
    jobs: int
    too_large_jobs: int
    wait_s: WaitSummary
    utilization: float | None  # from the first arrival to the last end
    rented_accelerator_hours: float
    preemptions: int


@dataclass(frozen=True, kw_only=True)
class InferredCap:
    pool: str
    owner: str  # user or team
    jobs: int | None
    accelerators: int | None
    exempt: int  # owners who went past it


@dataclass(kw_only=True)
class QueueStudy:
    replays: list[ReplaySummary] = field(default_factory=list)
    too_large_jobs: int = 0
    overload: float | None = None  # the work that comes to the busiest pool over what it can do, if it cannot keep up
    inferred_caps: list[InferredCap] = field(default_factory=list)
    wait_causes_s: dict[WaitCause, float] | None = None
    trust: ReplayTrust | None = None
    decision: ClusterDecision | None = None  # None where no remedy was searched for
    remedies: list[QueueRemedy] = field(default_factory=list)
    size_curve: list[SizePoint] = field(default_factory=list)
    growth: GrowthEffect | None = None
    resized_pool: NodePool | None = None
    room: RoomLeft | None = None
    shown: tuple[QueueDemand, Replayed] | None = None  # the best model's replay, for the charts


def _asked(flags: ClusterFlags) -> list[WhatIf]:
    return [
        WhatIf(policy=policy, added_nodes=added, rent_after_s=flags.rent_after, service_nodes=flags.service_nodes or 0)
        for policy, added in product(dict.fromkeys(flags.policy) or [None], dict.fromkeys(flags.add_nodes) or [0])
    ]


def _infer(part: QueueDemand, pool: NodePool, given: OwnerCaps, has_teams: bool) -> OwnerCaps:
    found = infer_caps(part, part.jobs.user, pool, on_jobs=True)
    user = Caps(given.user.jobs or found.jobs, given.user.accelerators or found.accelerators)
    team = infer_caps(part, part.jobs.team, pool, on_jobs=False) if has_teams and not given.team else given.team
    return OwnerCaps(user if given.user else found, team)


def _scenery(
    demand: QueueDemand, jobs: AccountingLog, pool_map: PoolMap, flags: ClusterFlags, quotas: Mapping[int, int]
) -> Scenery:
    """With `--policy caps`, the caps given are the what-if. Otherwise they are facts."""
    stated = OwnerCaps(Caps(flags.user_jobs, flags.user_cap), Caps(None, flags.team_cap))
    given, trial = (OwnerCaps(), stated) if "caps" in flags.policy else (stated, OwnerCaps())
    pools = pool_map.pools
    caps, daily = [given] * len(pools), list[DailyCapacity | None]([None] * len(pools))
    for place, pool in enumerate(pools if demand.is_observed else ()):
        if len(rows := np.flatnonzero(demand.pool == place)):
            part = demand.take(rows)
            caps[place] = _infer(part, pool, given, len(jobs.team.present()) > 1)
            days = daily_capacity(part, pool, demand.span_s)
            daily[place] = days if (days.accelerators != pool.accelerators).any() else None
    scenery = Scenery(
        pools=pools,
        given_caps=given,
        trial_caps=trial,
        inferred_caps=caps,
        daily=daily,
        quotas=quotas,
        checkpoint_s=flags.checkpoint,
        service_load=flags.service_load,
        has_limits=not np.isnan(jobs.limit_s).all(),
        busiest=0,
    )
    waits_s: Array = demand.observed_wait_s
    if not demand.is_observed and len(pools) > 1:
        waits_s = Replayer(demand, scenery).run([(QueueModel("backfill"), WhatIf())], "Replaying")[0].wait_s
    waited_s = np.bincount(demand.pool, (np.nan_to_num(waits_s) + 1) * demand.scored, len(pools))
    return replace(scenery, busiest=int(waited_s.argmax()))


def _inferred_caps(scenery: Scenery) -> list[InferredCap]:
    return [
        InferredCap(
            pool=pool.name, owner=owner, jobs=found.jobs, accelerators=found.accelerators, exempt=len(found.exempt)
        )
        for pool, caps in zip(scenery.pools, scenery.inferred_caps, strict=True)
        for owner in ("user", "team")
        if (found := getattr(caps, owner)) != getattr(scenery.given_caps, owner)
    ]


def _whole_log_replays(demand: QueueDemand, scenery: Scenery, flags: ClusterFlags) -> list[ReplaySummary]:
    model, changes, pool = QueueModel(flags.scheduler or "backfill"), _asked(flags), scenery.pools[scenery.busiest]
    if wrong := [added for added in flags.add_nodes if not 1 <= pool.nodes + added <= limits.CLUSTER_NODES]:
        cause = f"{wrong[0]} would leave {pool.nodes + wrong[0]:,} of the pool's {show.plural(pool.nodes, 'node')}."
        raise InputError(f"{cause} It must have from 1 to {limits.CLUSTER_NODES:,}.", "add_nodes")
    summaries, held_s = [], demand.accelerators * demand.jobs.run_s
    outcomes = Replayer(demand, scenery).run([(model, each) for each in changes], "Replaying")
    for change, outcome in zip(changes, outcomes, strict=True):
        ran = ~np.isnan(outcome.wait_s)
        own = ran & ~outcome.rented
        accelerators = sum(each.accelerators for each in scenery.pools) + change.added_nodes * pool.per_node
        capacity_s = accelerators * float(outcome.end_s[ran].max(initial=0.0))
        summary = ReplaySummary(
            policy=change.policy or model.scheduler,
            nodes=sum(each.nodes for each in scenery.pools) + change.added_nodes,
            added_nodes=change.added_nodes,
            growth=flags.growth,
            rent_after_s=change.rent_after_s,
            service_nodes=change.service_nodes,
            jobs=int(ran.sum()),
            too_large_jobs=int((~ran).sum()),
            wait_s=WaitSummary.of(outcome.wait_s + demand.held_back_s),
            utilization=float(held_s[own].sum() / capacity_s) if capacity_s > 0 else None,
            rented_accelerator_hours=float(held_s[outcome.rented].sum() / HOUR_S),
            preemptions=outcome.preemptions,
        )
        summaries.append(summary)
    return summaries


def _grown(demand: QueueDemand, flags: ClusterFlags) -> QueueDemand:
    if len(demand.jobs) * (1 + (flags.growth or 0)) > limits.CLUSTER_JOBS:
        raise InputError(f"would make more than {limits.CLUSTER_JOBS:,} jobs, the limit.", "growth")
    return grown(demand, flags.growth, flags.seed) if flags.growth else demand


def _load(replayer: Replayer) -> float:
    demand, place = replayer.demand, replayer.scenery.busiest
    pool = replayer.scenery.pools[place]
    rows = demand.scored & (demand.pool == place) & fits(demand.jobs, pool.node_sizes)
    return float((demand.accelerators * demand.jobs.run_s)[rows].sum() / (pool.accelerators * demand.span_s))


def _weigh_remedies(
    study: QueueStudy,
    replayer: Replayer,
    prices: ClusterPrices,
    flags: ClusterFlags,
    teams: Sequence[str],
    records: RecordCounts,
    search: bool,
) -> None:
    trust, scenery = study.trust, replayer.scenery
    assert trust
    if flags.growth:
        replayer = Replayer(_grown(replayer.demand, flags), scenery)
    costs = [prices.costs.get(pool.gpu_type or "") for pool in scenery.pools]
    rents = np.array([cost and cost.rent_usd_per_hour for cost in costs], float)
    trying = RemedySearch(replayer, trust.plausible, costs[scenery.busiest], rents, study.room, teams)
    asked = _asked(flags) if flags.asks_what_if else []
    trials = trial_changes(replayer, trust.plausible, trying.today) if search else []
    fitting = study.room.accelerators // trying.per_node if study.room else 0
    if 0 < fitting < max((each.added_nodes for each in trials), default=0):
        trials.append(WhatIf(added_nodes=fitting))
    changes = list(dict.fromkeys([*asked, *trials]))
    trying.run(changes)
    if (load := _load(replayer)) >= (_FULL_WITH_JOBS_LEFT_OVER if records.unserved else 1):
        study.overload = load
    remedies = [trying.remedy(each, each in asked) for each in changes if each in asked or each.added_nodes >= 0]
    study.remedies = ranked(remedies, overloaded=bool(study.overload))
    study.size_curve = trying.size_curve()
    study.growth = trying.growth_effect(flags.growth, trust.simulated_wait_s.mean) if flags.growth else None
    hides_a_queue = bool(records.unserved or records.no_waits)
    study.decision = decide(trust, study.remedies, study.growth, hides_a_queue=hides_a_queue) if search else None


def study_queue(
    jobs: AccountingLog,
    pool_map: PoolMap,
    since_s: float,
    prices: ClusterPrices,
    flags: ClusterFlags,
    quotas: Mapping[int, int],
    records: RecordCounts,
) -> QueueStudy:
    """`jobs` are sound, and some have a time of submission. The log is whole from `since_s`."""
    arrival_s = arrivals_s(jobs)
    known_s = np.sort(arrival_s[~np.isnan(arrival_s)])
    is_sampled = (known_s >= since_s).sum() > flags.search_jobs
    since_s = known_s[-flags.search_jobs] if is_sampled else min(max(since_s, known_s[0]), known_s[-1])
    recent = build_demand(jobs, arrival_s, pool_map, float(since_s))
    scenery = _scenery(recent, jobs, pool_map, flags, quotas)
    pool = scenery.pools[scenery.busiest]
    whole = build_demand(jobs, arrival_s, pool_map)
    study = QueueStudy(
        replays=_whole_log_replays(_grown(whole, flags), scenery, flags),
        too_large_jobs=sum(
            int(((whole.pool == at) & ~fits(whole.jobs, each.node_sizes)).sum())
            for at, each in enumerate(scenery.pools)
        ),
        inferred_caps=_inferred_caps(scenery),
        resized_pool=pool,
        room=prices.room_left(pool.gpu_type, [(each.gpu_type, each.accelerators) for each in scenery.pools]),
    )
    # In a snapshot of a few hours, most of the waiting happened among jobs that the log does not have.
    seen_s, all_s = np.nansum(recent.observed_wait_s[recent.scored]), np.nansum(whole.observed_wait_s)
    is_snapshot = not is_sampled and recent.span_s < SHORTEST_SPAN_S and seen_s < all_s / 2
    if is_snapshot or recent.scored.sum() < _FEWEST_JOBS_TO_COMPARE or study.too_large_jobs == len(whole.jobs):
        return study
    schedulers = [name for name in SCHEDULERS if name != "fair-share" or len(np.unique(recent.jobs.team)) > 1]
    if recent.is_observed:
        study.wait_causes_s = wait_causes_s(recent, scenery, jobs.node_list, pool_map.node_sizes)
    else:  # with nothing to fit to, Slurm's default comes first
        schedulers = ["backfill", *(name for name in schedulers if name != "backfill")]
    replayer = Replayer(recent, scenery)
    study.trust = fit_models(replayer, [flags.scheduler] if flags.scheduler else schedulers)
    study.shown = recent, replayer.run([(study.trust.plausible[0], WhatIf())], "Replaying")[0]
    is_enough = study.trust.jobs >= FEWEST_JOBS and recent.span_s >= SHORTEST_SPAN_S
    if is_enough and study.trust.simulated_wait_s.mean is not None:
        search = not (is_sampled and flags.asks_what_if)
        _weigh_remedies(study, replayer, prices, flags, sharers(jobs).names, records, search)
    return study
