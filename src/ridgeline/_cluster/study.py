"""From the files to every fact of the answer."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.arrays import Array
from ridgeline._base.errors import InputError, suggest
from ridgeline._base.units import HOUR_S
from ridgeline._cluster import accounts
from ridgeline._cluster.accounts import GroupAccount, HoursAccount, LimitUse, UnusedHours, known
from ridgeline._cluster.anonymize import anonymized
from ridgeline._cluster.demand import sharers
from ridgeline._cluster.levels import LevelCurve
from ridgeline._cluster.pools import NodePool, Placements, PoolMap, find_pools
from ridgeline._cluster.pricing import ClusterPrices
from ridgeline._cluster.queue_study import QueueStudy, study_queue
from ridgeline._cluster.records import (
    RecordCounts,
    arrivals_s,
    count_records,
    covered_period_s,
    sound,
    unserved_spans_s,
)
from ridgeline._cluster.waits import WaitSummary
from ridgeline._evidence.accounting.commands import SACCT_COMMAND
from ridgeline._evidence.accounting.log import AccountingLog, Labels
from ridgeline._evidence.accounting.read import Accounting
from ridgeline._spec.cluster import ClusterFlags

_TIMELINE_POINTS = 168
_LEAST_COVERED_SHARE = 0.5  # of the hours must lie in the covered period, for idle time to be set beside them


@dataclass(frozen=True, kw_only=True)
class UseTimeline:
    """Means over equal steps. What was replayed is the best model's, and covers only the jobs that it was fitted on."""

    start_s: float
    step_s: float
    held_accelerators: list[float] | None
    waiting_jobs: list[float] | None
    replayed_held_accelerators: list[float | None] | None
    replayed_waiting_jobs: list[float | None] | None


@dataclass(frozen=True, kw_only=True)
class ClusterAccounts:
    outcomes: list[HoursAccount]  # their shares are of all hours, the idle ones too
    unused: list[UnusedHours]
    by_team: list[GroupAccount]
    by_user: list[GroupAccount]
    by_partition: list[GroupAccount]
    by_gpu_type: list[GroupAccount]
    by_size: list[GroupAccount]
    time_limits: LimitUse | None


@dataclass(frozen=True, kw_only=True)
class ClusterStudy:
    jobs: int
    accelerator_jobs: int | None
    accelerator_hours: float | None
    wait_s: WaitSummary
    period_s: tuple[float, float] | None
    utilization: float | None
    records: RecordCounts
    pool_map: PoolMap | None
    accounts: ClusterAccounts
    queue: QueueStudy
    timeline: UseTimeline | None
    prices: ClusterPrices
    has_log: bool
    readings_unmatched: bool

    @property
    def pools(self) -> list[NodePool]:
        return self.pool_map.pools if self.pool_map else []


def _quotas(log: AccountingLog, flags: ClusterFlags) -> dict[int, int]:
    names = sharers(log.take(sound(log))).names
    for name, _ in flags.quota:
        if name not in names:
            raise InputError(f"the log has no team {name!r}. {suggest(name, names) if any(names) else ''}", "quota")
    return {names.index(name): count for name, count in flags.quota}


def _check_owners(jobs: AccountingLog, flags: ClusterFlags) -> None:
    def refuse(column: str, option: str) -> InputError:
        return InputError(
            f"needs a log that tells each job's {column} apart. To write one, run: {SACCT_COMMAND}", option
        )

    has_teams, has_users = len(jobs.team.present()) > 1, bool(jobs.user.present())
    if flags.team_cap and not has_teams:
        raise refuse("Account", "team_cap")
    for option in flags.given(["user_cap", "user_jobs"]) if not has_users else ():
        raise refuse("User", option)
    if "caps" in flags.policy and not (has_users or flags.team_cap):
        raise refuse("User", "policy")
    if {"fair-share", "quota", "preempt"} & set(flags.policy) and not (has_users or has_teams):
        raise refuse("User or Account", "policy")


def _idle_hours(jobs: AccountingLog, pool_map: PoolMap | None, period_s: tuple[float, float] | None) -> Array | None:
    """For each pool. None where the log is a snapshot, or where nothing says when jobs ran."""
    if pool_map is None or period_s is None or period_s[0] == period_s[1] or np.isnan(jobs.start_s).any():
        return None
    inside_s = np.clip(jobs.end_s, *period_s) - np.clip(jobs.start_s, *period_s)
    held_s = np.bincount(pool_map.pool_of_job, inside_s * jobs.accelerators, len(pool_map.pools))
    if not held_s.sum() or held_s.sum() < _LEAST_COVERED_SHARE * jobs.accelerator_s.sum():
        return None
    capacity_s = np.array([pool.accelerators for pool in pool_map.pools]) * (period_s[1] - period_s[0])
    return (capacity_s - held_s) / HOUR_S


def _timeline(
    log: AccountingLog, jobs: AccountingLog, period_s: tuple[float, float] | None, queue: QueueStudy
) -> UseTimeline | None:
    if period_s is None or period_s[0] == period_s[1] or not len(jobs):
        return None
    edges_s, step_s = np.linspace(*period_s, _TIMELINE_POINTS + 1, retstep=True)

    def means(start_s: NDArray[Any], end_s: NDArray[Any], amounts: Array) -> Array:
        rows = ~np.isnan(start_s + end_s)
        return (LevelCurve.of(start_s[rows], end_s[rows], amounts[rows]).areas(edges_s) / step_s).round(2)

    held = waiting = replayed_held = replayed_waiting = None
    if not np.isnan(jobs.start_s).all():
        held = means(jobs.start_s, jobs.end_s, jobs.accelerators).tolist()
        if not np.isnan(jobs.submit_s).all():
            came_s, left_s = unserved_spans_s(log)
            came_s, left_s = np.append(came_s, arrivals_s(jobs)), np.append(left_s, jobs.start_s)
            waiting = means(came_s, left_s, np.ones(len(came_s))).tolist()
    if queue.shown:
        demand, replayed = queue.shown
        before = np.where(edges_s[1:] - step_s / 2 < demand.origin_s, np.nan, 0.0)
        arrival_s, start_s, end_s = (
            each + demand.origin_s for each in (demand.jobs.arrival_s, replayed.start_s, replayed.end_s)
        )
        replayed_held = list(map(known, before + means(start_s, end_s, demand.accelerators)))
        replayed_waiting = list(map(known, before + means(arrival_s, start_s, np.ones(len(start_s)))))
    return UseTimeline(
        start_s=period_s[0],
        step_s=float(step_s),
        held_accelerators=held,
        waiting_jobs=waiting,
        replayed_held_accelerators=replayed_held,
        replayed_waiting_jobs=replayed_waiting,
    )


def _with_pool_types(log: AccountingLog, pool_map: PoolMap | None) -> Labels:
    """A job that names no type of GPU has that of its pool."""
    if pool_map is None:
        return log.gpu_type
    usable = np.flatnonzero(sound(log))
    of_pools = Labels.of(pool.gpu_type or "" for pool in pool_map.pools)[pool_map.pool_of_job]
    both, untyped = Labels.joined([log.gpu_type, of_pools]), log.gpu_type.among("")[usable]
    codes = both.codes[: len(log)].copy()
    codes[usable[untyped]] = both.codes[len(log) :][untyped]
    return Labels(codes, both.names)


def _is_counted(log: AccountingLog, records: RecordCounts) -> bool:
    """Whether the log can say how many hours were held. Where no job shows a GPU, they may not be accounted for."""
    if {"AllocTRES", "ElapsedRaw"} & set(records.missing_columns) and len(log):
        return False
    return bool(log.held.any() or not log.started.any() or (records.never_started and not records.unknown_accelerators))


def study_cluster(accounting: Accounting, prices: ClusterPrices, flags: ClusterFlags) -> ClusterStudy:
    log, listed = accounting.log(), accounting.nodes
    quotas, records = _quotas(log, flags), count_records(log, accounting.records)
    if flags.anonymize:
        log, listed = anonymized(log, listed)
    jobs, period_s = log.take(sound(log)), covered_period_s(log)
    placed = Placements.of(jobs.node_list)
    pool_map = find_pools(jobs, placed, listed, flags.nodes, flags.per_node)
    pools = pool_map.pools if pool_map else []

    idle_hours, utilization = _idle_hours(jobs, pool_map, period_s), None
    if idle_hours is not None and period_s:
        capacity_hours = sum(pool.accelerators for pool in pools) * (period_s[1] - period_s[0]) / HOUR_S
        utilization = 1 - float(idle_hours.sum()) / capacity_hours
    types = _with_pool_types(log, pool_map)[log.held]
    counts = Counter(dict.fromkeys((types.names[code] for code in np.unique(types.codes)), 0))
    for pool in pools:
        counts[pool.gpu_type or ""] += pool.accelerators
    prices.price(counts, utilization)

    queue = QueueStudy()
    if pool_map and period_s and not np.isnan(jobs.submit_s).all():
        _check_owners(jobs, flags)
        queue = study_queue(jobs, pool_map, period_s[0], prices, flags, quotas, records)

    held = log.take(log.held)
    usd = held.accelerator_s / HOUR_S * types.each(prices.usd_per_hour)
    idle, idle_usd = None, math.nan
    if idle_hours is not None:
        idle_hours = np.maximum(idle_hours, 0.0)
        idle = float(idle_hours.sum())
        idle_usd = float(np.dot(idle_hours, [prices.usd_per_hour(pool.gpu_type) for pool in pools]))
    sound_usd = usd[sound(log)[log.held]]
    sampled = accounts.unused_by_readings(jobs, placed, accounting.readings, sound_usd) if accounting.readings else None
    is_counted = accounting.logs > 0 and _is_counted(log, records)
    gpus_unknown = "AllocTRES" in records.missing_columns or (records.unknown_accelerators > 0 and not len(held))
    return ClusterStudy(
        jobs=log.job.distinct(),
        accelerator_jobs=None if gpus_unknown else held.job.distinct(),
        accelerator_hours=float(held.accelerator_s.sum() / HOUR_S) if is_counted else None,
        wait_s=WaitSummary.of(held.start_s - held.submit_s),
        period_s=period_s,
        utilization=utilization,
        records=records,
        pool_map=pool_map,
        accounts=ClusterAccounts(
            outcomes=accounts.outcome_accounts(held, usd, idle, idle_usd) if is_counted else [],
            unused=list(filter(None, [accounts.unused_by_peak(jobs, sound_usd), sampled])),
            by_team=accounts.group_accounts(held, usd, held.team),
            by_user=accounts.group_accounts(held, usd, held.user),
            by_partition=accounts.group_accounts(held, usd, held.partition),
            by_gpu_type=accounts.group_accounts(held, usd, types),
            by_size=accounts.group_accounts(held, usd, accounts.size_classes(held), ranked=False),
            time_limits=accounts.limit_use(jobs),
        ),
        queue=queue,
        timeline=_timeline(log, jobs, period_s, queue),
        prices=prices,
        has_log=accounting.logs > 0,
        readings_unmatched=bool(accounting.readings) and sampled is None,
    )
