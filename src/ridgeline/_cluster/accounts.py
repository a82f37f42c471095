"""Where the accelerator-hours and the money went."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.units import HOUR_S
from ridgeline._cluster.levels import LevelCurve, groups
from ridgeline._cluster.pools import Placements
from ridgeline._cluster.waits import WaitSummary
from ridgeline._evidence.accounting.log import JOB_STATES, AccountingLog, GpuReadings, Labels

UNUSED_BELOW_PCT = 5
LIMIT_BINS = 10
_UNFINISHED = ("failed", "timed_out", "cancelled", "node_failure")


@dataclass(frozen=True, kw_only=True)
class HoursAccount:
    name: str
    accelerator_hours: float
    share: float | None
    usd: float | None


@dataclass(frozen=True, kw_only=True)
class GroupAccount(HoursAccount):
    jobs: int
    unfinished_share: float | None  # of its hours, in jobs that failed, timed out, were cancelled or lost a node
    wait_s: WaitSummary


@dataclass(frozen=True, kw_only=True)
class UnusedHours:
    """Held and not used, among the hours for which `source` says."""

    source: str  # log: jobs whose peak stayed low; readings: held GPUs that were idle when sampled
    covered_hours: float
    accelerator_hours: float
    share: float
    usd: float | None


@dataclass(frozen=True, kw_only=True)
class LimitUse:
    """Run over limit, for jobs that have ended."""

    jobs: int
    median: float
    under_a_tenth_share: float
    reached_share: float
    job_shares: list[float]  # by tenths of the limit


def known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


def outcome_accounts(jobs: AccountingLog, usd: Array, idle_hours: float | None, idle_usd: float) -> list[HoursAccount]:
    hours = jobs.accelerator_s / HOUR_S
    parts = [
        (str(JOB_STATES[code]), hours[rows].sum(), usd[rows].sum())
        for code, rows in groups(jobs.state.each(JOB_STATES.index, int))
    ]
    parts += [] if idle_hours is None else [("idle", idle_hours, idle_usd)]
    total = sum(part for _, part, _ in parts)
    return [
        HoursAccount(name=name, accelerator_hours=float(part), share=_share(part, total), usd=known(cost))
        for name, part, cost in parts
    ]


def size_classes(jobs: AccountingLog) -> Labels:
    """1, 2, 3-4, 5-8 and so on."""
    powers = np.ceil(np.log2(np.maximum(jobs.accelerators, 1))).astype(np.int64)
    names = [
        f"{2**power // 2 + 1}-{2**power}" if power > 1 else str(2**power) for power in range(powers.max(initial=0) + 1)
    ]
    return Labels(powers, names)


def group_accounts(jobs: AccountingLog, usd: Array, by: Labels, *, ranked: bool = True) -> list[GroupAccount]:
    """Empty if the log does not say."""
    hours, wait_s, accounts = jobs.accelerator_s / HOUR_S, jobs.start_s - jobs.submit_s, []
    unfinished, has_state, total = jobs.state.among(*_UNFINISHED), ~jobs.state.among("unknown"), hours.sum()
    for code, rows in groups(by.codes) if by.present() else ():
        own = hours[rows]
        account = GroupAccount(
            name=by.names[code] or "unknown",
            accelerator_hours=float(own.sum()),
            share=_share(own.sum(), total),
            usd=known(usd[rows].sum()),
            jobs=jobs.job[rows].distinct(),
            unfinished_share=_share(own[unfinished[rows]].sum(), own[has_state[rows]].sum()),
            wait_s=WaitSummary.of(wait_s[rows]),
        )
        accounts.append(account)
    return sorted(accounts, key=lambda account: -account.accelerator_hours) if ranked else accounts


def limit_use(jobs: AccountingLog) -> LimitUse | None:
    used = (jobs.run_s / jobs.limit_s)[~jobs.state.among("running")]
    if not len(used := used[used >= 0]):
        return None
    counts = np.bincount(np.minimum(used * LIMIT_BINS, LIMIT_BINS - 1).astype(np.int64), minlength=LIMIT_BINS)
    return LimitUse(
        jobs=len(used),
        median=float(np.median(used)),
        under_a_tenth_share=float((used < 0.1).mean()),
        reached_share=float((used >= 1).mean()),
        job_shares=(counts / len(used)).tolist(),
    )


def unused_by_peak(jobs: AccountingLog, usd: Array) -> UnusedHours | None:
    """A floor: Slurm keeps only the high-water mark."""
    hours, unused = jobs.accelerator_s / HOUR_S, jobs.peak_utilization_pct < UNUSED_BELOW_PCT
    covered, idle = float(hours[~np.isnan(jobs.peak_utilization_pct)].sum()), float(hours[unused].sum())
    if not covered:
        return None
    cost = None if np.isnan(usd).all() else known(usd[unused].sum())
    return UnusedHours(source="log", covered_hours=covered, accelerator_hours=idle, share=idle / covered, usd=cost)


def unused_by_readings(
    jobs: AccountingLog, placed: Placements, readings: Sequence[GpuReadings], usd: Array
) -> UnusedHours | None:
    """The log does not say which of a node's GPUs a job had, so each sample sets those busy against those held."""
    time_s = np.concatenate([each.time_s for each in readings])
    utilization_pct = np.concatenate([each.utilization_pct for each in readings])
    hosts, gpus = Labels.joined([each.host for each in readings]), Labels.joined([each.gpu for each in readings])
    ran = {placed.names[node]: rows[~np.isnan(jobs.start_s[placed.job[rows]])] for node, rows in groups(placed.node)}
    shares, covered_s, idle_s, idle_usd = placed.shares(jobs), 0.0, 0.0, 0.0
    for host, rows in groups(hosts.codes):
        rows = rows[~np.isnan(utilization_pct[rows])]
        gaps_s = np.concatenate([[], *(np.diff(np.unique(time_s[rows[some]])) for _, some in groups(gpus.codes[rows]))])
        if not len(here := ran.get(hosts.names[host], np.zeros(0, np.int64))) or not len(gaps_s):
            continue
        step_s, first_s, job = float(np.median(gaps_s)), time_s[rows].min(), placed.job[here]
        ticks, tick = np.unique(np.rint((time_s[rows] - first_s) / step_s), return_inverse=True)
        pairs = np.unique(np.stack([tick, gpus.codes[rows], utilization_pct[rows] >= UNUSED_BELOW_PCT]), axis=1)
        busy, sampled = np.bincount(pairs[0], pairs[2]), np.bincount(pairs[0])
        held = LevelCurve.of(jobs.start_s[job], jobs.end_s[job], shares[here]).at(first_s + ticks * step_s)
        held = np.minimum(held, sampled)
        unused_s = float(np.maximum(held - busy, 0).sum() * step_s)
        covered_s, idle_s = covered_s + float(held.sum() * step_s), idle_s + unused_s
        idle_usd += unused_s * usd[job].sum() / (jobs.accelerator_s[job].sum() or 1.0)
    if not covered_s:
        return None
    return UnusedHours(
        source="readings",
        covered_hours=covered_s / HOUR_S,
        accelerator_hours=idle_s / HOUR_S,
        share=idle_s / covered_s,
        usd=known(idle_usd),
    )
