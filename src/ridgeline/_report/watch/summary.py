"""A recording's part of a diagnosis."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.watched.job import WatchedJob
from ridgeline._diagnose.watched.nodes import WatchedNode
from ridgeline._diagnose.watched.ranks import WatchedRank, rank_names
from ridgeline._diagnose.watched.stops import stop_sentence
from ridgeline._diagnose.watched.verdict import WatchVerdict
from ridgeline._report.render.document import Bars, Block, Bullets, Paragraph, Section, Table

_ROWS, _SPOTS, _STOPS = 16, 6, 3
_MARKERS = {
    "optimizer": "by the optimizer",
    "backward": "by backward passes, since no optimizer was seen to step",
    "batch": "by the DataLoader's batches, since nothing was trained",
}
_WAITS = {"data": "waits on the DataLoader", "host": "runs host code", "communication": "waits in collectives"}


def watched_clause(watched: WatchVerdict) -> str:
    """What follows the verdict's subject and its colon."""
    share = show.percent(watched.share)
    if watched.category == "compute":
        return f"PyTorch runs {share} of the time"
    who = "it" if len(watched.job.ranks) == 1 else "on average a rank"
    if watched.judged is not watched.job.ranks:
        several = "each of " if len(watched.judged) > 1 else ""
        who = f"the other ranks are held up as {several}{rank_names(one.label for one in watched.judged)}"
    clause = f"{who} {_WAITS[str(watched.category)]} {share} of the time"
    spot = next((spot for spot in watched.code if spot.category == watched.category), None)
    if spot and watched.category == "host" and spot.share > (watched.share or 0) / 2:
        clause += f", mostly in {spot.where}"
    if watched.category == "communication" and watched.job.stragglers:
        clause += f", held up by {rank_names(one.label for one in watched.job.stragglers)}"
    return f"{clause}, and a fix buys at most {show.number(watched.max_speedup)} times the speed"


def unjudged_sentence(watched: WatchVerdict, alarm: Finding | None) -> str:
    if watched.job.shares:
        seen = "No wait for data, the host or a peer stands out; what limits the GPU is unknown without a trace"
    else:
        seen = "No step was recorded, so what the job waits on is unknown"
    return f"{alarm.message} {seen}." if alarm else f"{seen}."


def _overview(job: WatchedJob) -> str:
    first = max(job.ranks, key=lambda one: one.steps)
    name = f"{job.program}: " if job.program else ""
    if first.marker == "none":
        return f"{name}{show.duration(first.judged_s)} of samples. Nothing marked its steps."
    text = f"{name}{show.plural(first.last_step, 'step')}, counted {_MARKERS[first.marker]}."
    if job.median_step_s:
        text += f" The median takes {show.duration(job.median_step_s)}, and p95 {show.duration(first.p95_step_s)}."
    return text


def _time_blocks(job: WatchedJob) -> list[Block]:
    if not job.shares:
        return []
    shares = sorted(job.shares.items(), key=lambda entry: -entry[1])
    bars = Bars([(name, share, show.percent(share)) for name, share in shares if share >= 0.0005])
    rows = [
        [show.cut(str(spot.where), 50, keep_end=True), spot.category, show.percent(spot.share)]
        for spot in job.code[:_SPOTS]
    ]
    blocks: list[Block] = [Paragraph(_overview(job)), bars]
    blocks += [Table(["Function and line", "Counts as", "Share"], rows)] if rows else []
    if worked := [stop_sentence(stop) for stop in job.stops if not stop.hang]:
        blocks.append(Bullets(worked[-_STOPS:]))
    return blocks


def worth_showing(job: WatchedJob, most: int) -> list[WatchedRank]:
    """In order of rank. If there are too many, those that wait least for the others."""
    judged = [one for one in job.ranks if one.shares]
    kept = {id(one) for one in sorted(judged, key=lambda one: one.shares["communication"])[:most]}
    return [one for one in judged if id(one) in kept]


def _ranks_table(job: WatchedJob) -> list[Block]:
    ranks = worth_showing(job, _ROWS)
    if not ranks:
        return []

    def row(one: WatchedRank) -> list[str]:
        waits = [show.percent(round(one.shares[name], 3)) for name in ("data", "host", "communication")]
        device = [show.gib(one.peak_device_bytes), show.percent(one.gpu_utilization)]
        last = device if job.on_gpu else [show.number(one.cores_used)]
        return [one.label, show.duration(one.median_step_s), *waits, show.size(one.peak_resident_bytes), *last]

    columns = ["", "Step", "Data", "Host", "Comm.", "Memory", *(["On GPU", "Busy"] if job.on_gpu else ["Cores"])]
    more = [Paragraph(f"These {_ROWS} wait least for the others. --json has all.")] if len(job.ranks) > _ROWS else []
    return [Table(columns, [row(one) for one in ranks]), *more]


def _node_line(node: WatchedNode) -> str:
    phrases = (
        ("cores {} busy", show.percent, node.cpu_busy_share),
        ("at least {} free", show.size, node.least_available_bytes),
        ("disks read {}", show.bandwidth, node.disk_read_bytes_per_s),
        ("write {}", show.bandwidth, node.disk_write_bytes_per_s),
        ("network in {}", show.bandwidth, node.received_bytes_per_s),
        ("out {}", show.bandwidth, node.sent_bytes_per_s),
    )
    said = [template.format(shown(value)) for template, shown, value in phrases if value is not None]
    return f"Node {node.host}: {', '.join(said) or 'no figures'}."


def watched_sections(
    watched: WatchVerdict | None, over_time: Sequence[Block] = (), by_rank: Sequence[Block] = ()
) -> list[Section]:
    if watched is None:
        return []
    job = watched.job
    nodes: list[Block] = [Bullets([_node_line(node) for node in job.nodes[:_SPOTS]])] if job.nodes else []
    return [
        Section("Over the whole recording", [*_time_blocks(job), *over_time]),
        Section("Rank by rank", [*_ranks_table(job), *nodes, *by_rank]),
    ]
