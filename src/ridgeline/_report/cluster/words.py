"""The phrases that the parts of a cluster's answer share."""

from datetime import datetime, timedelta

from ridgeline._base import show
from ridgeline._base.units import HOUR_S, YEAR_S
from ridgeline._cluster.queue_study import ReplaySummary
from ridgeline._cluster.records import UnservedJobs
from ridgeline._cluster.remedies import WorseOff
from ridgeline._cluster.scenario import QueueModel, WhatIf

POLICY_NAMES = {
    "fifo": "a strict queue",
    "backfill": "backfill",
    "fair-share": "fair share",
    "caps": "caps on each user",
    "no-caps": "lifting the caps",
    "quota": "quotas with borrowing",
    "preempt": "quotas with preemption",
    "honest-limits": "honest time limits",
    "one-pool": "pooling the partitions",
}
STATE_NAMES = {"timed_out": "timed out", "node_failure": "node failures", "preempted": "preempted, requeued"}
CAUSE_NAMES = {
    "not_eligible": "held, or on a dependency",
    "cap": "a cap",
    "other_partition": "idle GPUs in another partition",
    "no_room": "no room",
    "out_of_service": "nodes likely out of service",
    "fragmentation": "fragmentation",
    "order": "order or a reservation",
}
_RESERVES = {"its-nodes": "", "all-nodes": " of short jobs only", "nothing": " with no reservations"}
_DATED_FROM_S = 15 * YEAR_S  # a log whose times are less counts from its own start


def _patience(wait_s: float) -> str:
    return show.duration(wait_s) if wait_s % HOUR_S else f"{wait_s / HOUR_S:,.0f} h"


def what_if(change: WhatIf) -> str:
    parts = [POLICY_NAMES[change.policy]] if change.policy else []
    if added := change.added_nodes:
        parts.append(show.plural(abs(added), f"{'more' if added > 0 else 'fewer'} node"))
    if change.rent_after_s is not None:
        parts.append(f"renting after {_patience(change.rent_after_s)}" if change.rent_after_s else "renting at once")
    if change.service_nodes:
        parts.append(f"borrowing from a service's {show.plural(change.service_nodes, 'node')}")
    return show.listing(parts) or "no change"


def replayed(replay: ReplaySummary) -> str:
    return what_if(WhatIf(policy=replay.policy, rent_after_s=replay.rent_after_s, service_nodes=replay.service_nodes))


def model(each: QueueModel) -> str:
    inferred = ["inferred caps"] if each.inferred_caps else []
    inferred += ["each day's capacity"] if each.daily_capacity else []
    return (
        POLICY_NAMES[each.scheduler]
        + _RESERVES[each.reserves]
        + (f", with {show.listing(inferred)}" if inferred else "")
    )


def change(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{round(100 * share):+,}%" if round(100 * share) else "0%"


def change_range(span: tuple[float, float]) -> str:
    return " to ".join(dict.fromkeys(map(change, span)))


def effect(span: tuple[float, float]) -> str:
    """Completes "would ...", for a change in the mean wait."""
    low, high = (round(100 * share) for share in span)
    if low == high == 0:
        return "leave the mean wait as it is"
    if low < 0 < high:
        return f"change the mean wait by {change_range(span)}"
    least, most = sorted((abs(low), abs(high)))
    return f"{'cut' if low < 0 else 'raise'} the mean wait by {f'{least:,}-' if least != most else ''}{most:,}%"


def wait(value_s: float | None) -> str:
    return "-" if value_s is None else show.duration(round(value_s))


def worse_off(worse: WorseOff) -> str:
    return (
        f"the jobs of {worse.name[:40]} would wait {wait(worse.mean_wait_s)}, up from {wait(worse.mean_wait_today_s)}"
    )


def unserved(jobs: UnservedJobs) -> str:
    return (
        f"{show.plural(jobs.jobs, 'job')} of up to {show.count(jobs.most_accelerators)} GPUs never started, after "
        f"waiting {wait(jobs.mean_wait_s)} on average"
    )


def wait_range(span_s: tuple[float, float]) -> str:
    return " to ".join(dict.fromkeys(map(wait, span_s)))


def day(time_s: float, pattern: str = "%Y-%m-%d") -> str:
    if not _DATED_FROM_S <= time_s < 200 * YEAR_S:
        return f"day {time_s / (24 * HOUR_S):,.0f}"
    return format(datetime(1970, 1, 1) + timedelta(seconds=time_s), pattern)
