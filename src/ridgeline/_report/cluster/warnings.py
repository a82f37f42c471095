"""What the log lacks, and what was counted but could not be used."""

from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._cluster.records import RecordCounts
from ridgeline._cluster.study import ClusterStudy
from ridgeline._evidence.accounting.commands import SACCT_COMMAND, SINFO_COMMAND
from ridgeline._report.cluster import words
from ridgeline._spec.cluster import ClusterFlags

_WITHOUT = {  # the name in a plain table, and what is lost
    "AllocTRES": ("gpus", "GPUs are not counted"),
    "ElapsedRaw": ("duration_s", "hours are not counted"),
    "Submit": ("submit", "there are no waits and no replay"),
    "Start": ("start", "a replay cannot be checked against the waits that were seen"),
    "State": ("state", "outcomes are unknown"),
    "TimelimitRaw": ("time_limit_s", "a replay gives every job the longest run as its limit"),
    "User": ("user", "there are no accounts or caps by user"),
}
_DECISIVE = ("AllocTRES", "ElapsedRaw", "Submit", "Start")
_LARGEST_NODE = 16
_LEFT_OUT = "left out of the replay"


def _missing(records: RecordCounts, names: list[str]) -> Iterator[str]:
    lost = {name: _WITHOUT[name][1] for name in names}
    if "State" in lost and records.states_from_exit_codes:
        lost["State"] = "outcomes come from exit codes and limits, which cannot tell a cancelled job"
    if lost:
        named = {
            name: name if name.lower() == _WITHOUT[name][0] else f"{name} (or {_WITHOUT[name][0]})" for name in lost
        }
        parts = "; no ".join(f"{named[name]}, so {effect}" for name, effect in lost.items())
        yield f"The log has no column {parts}. Add {','.join(lost)} to the fields of `sacct -P -o`."


def _attempts(records: RecordCounts) -> Iterator[str]:
    unserved = 0 if records.unserved else records.never_started  # many have an alert of their own
    notes = (
        (records.stale, "RUNNING over a day past the time limit: stale, counted in the hours as written and "
         f"{_LEFT_OUT}. `sacctmgr show runawayjobs` finds such records"),
        (records.ends_before_start, f"ending before the start: counted with no hours, and {_LEFT_OUT}"),
        (records.unknown_length, f"with no end and no elapsed time: counted with no hours, and {_LEFT_OUT}"),
        (records.far_in_time, f"ten years long, or that far from the others: counted, and {_LEFT_OUT}"),
        (records.starts_before_submit, "starting before submission: counted, and left out of the waits"),
        (unserved, f"asking for GPUs and never started: {_LEFT_OUT}, so its demand is low"),
        (records.running, "still running: counted and replayed only as far as the log goes"),
        (records.mig, "on what look like MIG slices: each slice counts as one GPU"),
    )  # fmt: skip
    yield from (f"{show.plural(count, 'record')} {note}." for count, note in notes if count)
    if records.shares_gpus:
        yield "Some jobs hold shards or MPS shares of a GPU, which are not counted."


def _oddities(study: ClusterStudy) -> Iterator[str]:
    records, queue = study.records, study.queue
    if records.unserved and not (queue.decision == "unknown" and queue.trust and queue.trust.reproduces is not False):
        yield f"{words.unserved(records.unserved)}. No wait or replay here counts them, so the need is greater."
    if records.least_wait_s:
        yield (
            f"Hardly any job waited under {words.wait(records.least_wait_s)}. Submit and Start may be in different "
            "time zones, or nodes may take that long to start. More GPUs would not change that."
        )
    if records.gap_s:
        first, last = map(words.day, records.gap_s)
        yield f"No job came from {first} to {last}, which counts as idle. If the log lacks those days, give one side."
    if records.one_user:
        yield "All the jobs are one user's. If others share the cluster, run sacct with -a, as an administrator."
    if large := [
        pool.per_node for pool in study.pools if pool.origin == "named-in-log" and pool.per_node > _LARGEST_NODE
    ]:
        yield f"The log implies nodes of {large[0]} GPUs. If it names one node of a job, give --nodes and --per-node."


def alerts(study: ClusterStudy, flags: ClusterFlags) -> Iterator[str]:
    """What could change the answer."""
    records, queue, pool_map = study.records, study.queue, study.pool_map
    if not study.has_log:
        return
    yield from _missing(records, [name for name in records.missing_columns if name in _DECISIVE])
    if records.unknown_accelerators:
        yield (
            f"The AllocTRES of {show.plural(records.unknown_accelerators, 'job')} is cut off with a +, so their GPUs "
            "are not counted. Run sacct with -P."
        )
    elif (
        study.accelerator_jobs == 0 and study.accelerator_hours is None and "ElapsedRaw" not in records.missing_columns
    ):
        yield (
            "No job shows a GPU. If the cluster has some, it does not account for them, and their use is unknown: add "
            "gres/gpu to AccountingStorageTRES in slurm.conf."
        )
    if not study.jobs and records.steps:
        yield f"The log holds only steps ({records.steps:,}), which repeat their jobs' GPUs and are not counted."
    yield from _oddities(study)
    if queue.too_large_jobs:
        yield f"{show.plural(queue.too_large_jobs, 'job')} larger than the cluster: counted, and {_LEFT_OUT}."
    if (study.utilization or 0) > 1:
        yield f"The jobs held {show.percent(study.utilization)} of the cluster's GPUs. Check its size."
    if pool_map is None and (study.accelerator_jobs or 0) > records.stale:
        yield "Nothing gives the cluster's size, so there is no replay. Give --nodes and --per-node, or sinfo's list."
    if pool_map and pool_map.per_node_assumed and queue.replays:
        yield f"A node is assumed to hold {study.pools[0].per_node} GPUs. If not, give --per-node."
    if queue.trust and queue.trust.reproduces is False and not queue.remedies:
        yield f"The replay cannot reproduce the waits that were seen: it misses by {show.percent(queue.trust.error)}."
    if queue.room and queue.room.accelerators < 0:
        yield f"By the catalog's ratings the cluster already exceeds the room's {queue.room.limited_by}."
    if queue.remedies and study.prices.has_limit and queue.room is None:
        yield "The room's limit was not applied, since the power of these GPUs is unknown. Name them with --on."
    if queue.decision in ("buy", "rent") and queue.remedies[0].usd_per_year is None:
        yield "With no price, nodes and renting are not ranked by the dollar. Give --on, and if need be --prices."
    if queue.remedies and not queue.decision:
        yield f"The log has over {flags.search_jobs:,} jobs, so only your what-ifs were tried, and no other remedy."


def lesser_warnings(study: ClusterStudy) -> Iterator[str]:
    records, pool_map = study.records, study.pool_map
    if not study.has_log:
        yield f"With no log there is nothing to account for. To write one, run: {SACCT_COMMAND}"
        return
    yield from _attempts(records)
    yield from _missing(records, [name for name in records.missing_columns if name not in _DECISIVE])
    if pool_map and pool_map.unlisted_nodes:
        yield f"Jobs ran on {show.plural(pool_map.unlisted_nodes, 'node')} that the list lacks, which count too."
    if study.queue.replays and {pool.origin for pool in study.pools} & {"usual-peak", "named-in-log"}:
        yield (
            "The cluster's size is inferred from the log, so GPUs that were never held are missed. Give --nodes, or "
            f"the file from: {SINFO_COMMAND}"
        )
    if study.accelerator_hours and (unpriced := [each.name for each in study.accounts.by_gpu_type if each.usd is None]):
        yield f"No price for GPUs of type {show.listing(unpriced[:6], 'or')}. Name the hardware with --on."
    elif study.accelerator_hours and not study.prices.costs:
        yield "The log names no type of GPU, so nothing is priced. Name the hardware with --on."
    if study.readings_unmatched:
        yield "No GPU reading falls within a job of the log. Check the host names and the time zone."
