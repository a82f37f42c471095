"""Which records can be used for what, and the period that they cover."""

from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.units import DAY_S, MINUTE_S, YEAR_S
from ridgeline._evidence.accounting.job_table import JobRecords
from ridgeline._evidence.accounting.log import AccountingLog, Mask
from ridgeline._evidence.accounting.slurm_values import is_mig

_FAR_S = 10 * YEAR_S  # a time so far from the log's middle, or a run so long, is a mistake
_TELLING_JOBS, _TELLING_WAIT_S, _AT_ONCE_S = 100, 5 * MINUTE_S, 5.0
_FEWEST_UNSERVED, _UNSERVED_JOBS_SHARE, _UNSERVED_WAIT_SHARE = 5, 0.05, 0.25
_GAP_S, _GAP_SHARE = 5 * DAY_S, 0.1
_NEEDED = {  # by sacct's name, the columns of which one will do
    "AllocTRES": ("AllocTRES", "accelerators", "gpus_per_node"),
    "ElapsedRaw": ("ElapsedRaw", "elapsed_s", "end"),
    "Submit": ("submit",),
    "Start": ("start", "wait_s"),
    "State": ("state",),
    "TimelimitRaw": ("TimelimitRaw", "time_limit_s"),
    "User": ("user",),
}


@dataclass(frozen=True, kw_only=True)
class UnservedJobs:
    """Those that were cancelled in the queue, or are still in it. Nothing says for how long they would have run."""

    jobs: int
    mean_wait_s: float
    most_accelerators: float


@dataclass(frozen=True, kw_only=True)
class RecordCounts:
    """After the first three, each counts attempts on accelerators."""

    attempts: int
    steps: int  # rows that were passed over
    unknown_accelerators: int  # started, with a cut cell
    never_started: int
    running: int
    stale: int  # still running a day after the limit
    ends_before_start: int
    starts_before_submit: int
    unknown_length: int
    far_in_time: int
    mig: int
    missing_columns: list[str]
    states_from_exit_codes: bool
    shares_gpus: bool
    unserved: UnservedJobs | None  # this and the rest only where they could change the answer
    no_waits: bool
    least_wait_s: float | None
    gap_s: tuple[float, float] | None  # in which no job came
    one_user: bool


def _far(log: AccountingLog) -> Mask:
    far = log.run_s > _FAR_S
    for times_s in (log.submit_s, log.eligible_s, log.start_s):
        if not np.isnan(times_s).all():
            far |= np.abs(times_s - np.nanmedian(times_s)) > _FAR_S
    return far


def sound(log: AccountingLog) -> Mask:
    """The attempts whose hold on accelerators can be believed."""
    return log.held & (log.run_s >= 0) & ~log.state.among("stale") & ~_far(log)


def unserved_spans_s(log: AccountingLog) -> tuple[Array, Array]:
    """When each job that asked for accelerators and never started was in the queue. The others end at NaN."""
    known, came_s = ~_far(log), np.fmax(log.submit_s, log.eligible_s)
    last_s = np.nanmax(np.fmax(log.submit_s, log.start_s)[known], initial=-np.inf)
    left_s = np.minimum(log.left_queue_s, last_s)
    return came_s, np.where(known & (log.accelerators > 0) & (left_s > came_s), left_s, np.nan)


def _unserved(log: AccountingLog, served_waits_s: Array) -> UnservedJobs | None:
    came_s, left_s = unserved_spans_s(log)
    rows = (waits_s := left_s - came_s) >= _TELLING_WAIT_S
    jobs, total_s = int(rows.sum()), float(waits_s[rows].sum())
    everyone = jobs + len(served_waits_s)
    is_common = jobs >= _UNSERVED_JOBS_SHARE * everyone or total_s >= _TELLING_WAIT_S * everyone
    if jobs < _FEWEST_UNSERVED or not is_common or total_s < _UNSERVED_WAIT_SHARE * (total_s + served_waits_s.sum()):
        return None
    return UnservedJobs(jobs=jobs, mean_wait_s=total_s / jobs, most_accelerators=float(log.accelerators[rows].max()))


def _gap_s(log: AccountingLog) -> tuple[float, float] | None:
    """Logs of two periods were joined, or the cluster was shut."""
    if not (period_s := covered_period_s(log)):
        return None
    came_s = np.sort(log.submit_s[(log.submit_s >= period_s[0]) & (log.submit_s <= period_s[1])])
    if len(came_s) < _TELLING_JOBS:
        return None
    before_s, after_s = came_s[(longest := int(np.diff(came_s).argmax())) : longest + 2].tolist()
    return (before_s, after_s) if after_s - before_s >= max(_GAP_S, _GAP_SHARE * np.ptp(period_s)) else None


def count_records(log: AccountingLog, records: JobRecords) -> RecordCounts:
    waits_s = (log.start_s - log.submit_s)[log.held & (log.start_s >= log.submit_s)]
    least_s, most_s = np.percentile(waits_s, [1, 100]).tolist() if len(waits_s) >= _TELLING_JOBS else (0.0, np.inf)
    is_slurm = "AllocTRES" in records.columns

    def count(rows: Mask) -> int:
        return int((rows & log.held).sum())

    missing = [name for name, columns in _NEEDED.items() if records.columns.isdisjoint(columns)]
    return RecordCounts(
        attempts=len(log),
        steps=records.steps,
        unknown_accelerators=0 if "AllocTRES" in missing else int((log.started & np.isnan(log.accelerators)).sum()),
        never_started=int((~log.started & (log.accelerators > 0)).sum()),
        running=count(log.state.among("running")),
        stale=count(log.state.among("stale")),
        ends_before_start=count(log.run_s < 0),
        starts_before_submit=count(log.start_s < log.submit_s),
        unknown_length=0 if "ElapsedRaw" in missing else count(np.isnan(log.run_s)),
        far_in_time=count(_far(log)),
        mig=count(log.gpu_type.each(is_mig, bool) | log.partition.each(_names_mig, bool)),
        missing_columns=missing,
        states_from_exit_codes="State" in missing and "exit_code" in records.columns,
        shares_gpus=records.shares_gpus,
        unserved=_unserved(log, waits_s),
        no_waits=most_s <= _AT_ONCE_S and not is_slurm,
        least_wait_s=least_s if least_s >= _TELLING_WAIT_S else None,
        gap_s=_gap_s(log),
        one_user=is_slurm and len(waits_s) >= _TELLING_JOBS and len(log.user.present()) == 1,
    )


def _names_mig(partition: str) -> bool:
    return "mig" in partition.lower().replace("_", "-").split("-")


def arrivals_s(jobs: AccountingLog) -> Array:
    """When each could first have started: once submitted and eligible, and after the job's attempt before."""
    arrival_s = np.where(np.isnan(jobs.submit_s), np.nan, np.fmax(jobs.submit_s, jobs.eligible_s))
    if len(jobs):
        order = np.lexsort([jobs.start_s, jobs.job.codes])
        again = (np.diff(jobs.job.codes[order]) == 0) & (np.diff(jobs.submit_s[order]) == 0)
        later, earlier = order[1:][again], order[:-1][again]
        arrival_s[later] = np.fmax(arrival_s[later], jobs.end_s[earlier])
    return np.where(arrival_s > jobs.start_s, jobs.start_s, arrival_s)


def covered_period_s(log: AccountingLog) -> tuple[float, float] | None:
    """From the first end to the last submission: sacct lists the jobs that were there in a period, however old."""
    log = log.take(~_far(log) & ~log.state.among("stale"))
    came_s = np.where(np.isnan(log.submit_s), log.start_s, log.submit_s)
    if np.isnan(came_s).all():
        return None
    first_s, last_s = float(np.nanmin(came_s)), float(np.nanmax(came_s))
    ends_s = log.end_s[(log.run_s >= 0) & ~np.isnan(log.start_s) & ~log.state.among("running")]
    if not len(ends_s):
        return first_s, last_s
    return (float(ends_s.min()), last_s) if ends_s.min() < last_s else (first_s, float(ends_s.max()))
