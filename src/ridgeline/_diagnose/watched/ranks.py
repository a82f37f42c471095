"""One process's steps, added up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from statistics import median
from typing import get_args

import numpy as np

from ridgeline._base import show
from ridgeline._evidence.watched.recording import CodeSite, RecordedProcess
from ridgeline._evidence.watched.records import Activity, Marker, SpanRecord, StackFrame

CATEGORY_OF_ACTIVITY: dict[Activity, str] = {
    "compute": "compute",
    "data": "data",
    "prefetch": "data",
    "gradients": "communication",
    "communication": "communication",
    "python": "host",
    "blocked": "host",
    "checkpoint": "host",
    "compile": "host",
    "gc": "host",
}
_TIMED: tuple[Activity, ...] = ("data", "gradients")
_NAMED = 8
RECURRING = 3  # pauses or hangs, from which they are a habit of the job
Span = tuple[SpanRecord, list[tuple[CodeSite, float]]]


@dataclass(frozen=True)
class CodePlace:
    function: str
    file: str
    line: int

    def __str__(self) -> str:
        path = PurePath(self.file)
        name = f"{path.parent.name}/{path.name}" if path.name == "__init__.py" else path.name
        return f"{self.function} ({name}:{self.line})"


def place_of(frame: StackFrame | None) -> CodePlace | None:
    return CodePlace(*frame) if frame else None


@dataclass(frozen=True, kw_only=True)
class WatchedRank:
    """Times are over the judged steps: those after warm-up and outside the profiler's windows."""

    rank: int | None
    host: str
    pid: int
    marker: Marker
    last_step: int
    ended: bool  # it recorded its own end
    steps: int
    judged_s: float
    median_step_s: float | None  # without the pauses
    p95_step_s: float | None
    shares: dict[str, float]  # by category; empty if nothing could be judged
    waits_timed_on_gpu: bool
    on_gpu: bool
    loader_workers: int | None
    cores_used: float | None
    core_wait_share: float | None  # of the time, the job's thread was ready to run and had no core
    peak_resident_bytes: float | None
    peak_device_bytes: float | None  # in tensors
    peak_reserved_bytes: float | None  # held by PyTorch's allocator on the device
    gpu_utilization: float | None
    spans: list[Span] = field(repr=False)
    process: RecordedProcess = field(repr=False)

    @property
    def label(self) -> str:
        return f"process {self.pid}" if self.rank is None else f"rank {self.rank}"


def rank_names(labels: Iterable[str]) -> str:
    return show.first_of(list(dict.fromkeys(labels)), _NAMED)


def best_marker(process: RecordedProcess) -> Marker:
    return max((span.marker for span, _ in process.spans), key=get_args(Marker).index, default="none")


def _judged_spans(process: RecordedProcess) -> list[Span]:
    """A hang or two is reported apart. A job too short to get past warm-up is judged on what it has."""
    marker = best_marker(process)
    marked = [span for span in process.spans if span[0].marker == marker and span[0].wall_s]
    hung = {stall.step + 1 for stall, _ in process.stalls if not stall.working}
    hung |= {span.last for span, _ in marked for one in process.silences if span.at - span.wall_s < one.at < span.at}
    if len(hung) < RECURRING:
        marked = [span for span in marked if span[0].phase != "pause" or span[0].last not in hung]
    return [span for span in marked if span[0].phase in ("steady", "pause")] or marked


def _summed(entries: Iterable[Mapping[Activity, float]]) -> Counter[Activity]:
    sums: Counter[Activity] = Counter()
    for entry in entries:
        sums.update(entry)
    return sums


def timed_on_gpu(spans: Sequence[Span]) -> bool:
    return sum(span.device_wall_s for span, _ in spans) > 0.25 * sum(span.wall_s for span, _ in spans)


def activity_shares(spans: Sequence[Span]) -> dict[Activity, float]:
    """The two waits that are timed exactly, with the rest of the time divided as the samples found it."""
    wall_s = sum(span.wall_s for span, _ in spans)
    sampled_s = {
        kind: time for kind, time in _summed(span.sampled_s for span, _ in spans).items() if kind not in _TIMED
    }
    if not wall_s:
        return {}
    waits_s = _summed(span.waits_s for span, _ in spans)
    shares = {kind: min(waits_s[kind] / wall_s, 1.0) for kind in _TIMED}
    rest, seen_s = max(0.0, 1 - sum(shares.values())), sum(sampled_s.values())
    if not seen_s:
        return shares | {"compute": rest} if rest < 0.5 else {}
    shares |= {kind: rest * time_s / seen_s for kind, time_s in sampled_s.items()}
    if timed_on_gpu(spans):  # what the host waited while the GPU still had work cost nothing, and the reverse
        waits_s, wall_s = (
            _summed(span.device_waits_s for span, _ in spans),
            sum(span.device_wall_s for span, _ in spans),
        )
        timed = {kind: min(waits_s[kind] / wall_s, 1.0) for kind in _TIMED}
        others = {kind: share for kind, share in shares.items() if kind not in (*_TIMED, "compute")}
        room = max(0.0, 1 - sum(timed.values()))
        scale = min(1.0, room / (sum(others.values()) or 1.0))
        shares = timed | {kind: share * scale for kind, share in others.items()}
        shares["compute"] = max(0.0, 1 - sum(shares.values()))
    return shares


def category_shares(spans: Sequence[Span]) -> dict[str, float]:
    activities = activity_shares(spans)
    shares = dict.fromkeys(CATEGORY_OF_ACTIVITY.values(), 0.0) if activities else {}
    for activity, share in activities.items():
        shares[CATEGORY_OF_ACTIVITY[activity]] += share
    return shares


def step_times_s(spans: Sequence[Span], percentiles: Sequence[float]) -> list[float] | None:
    listed = [span for span, _ in spans if span.phase != "pause" and span.steps and span.steps_s]
    if not listed:
        return None
    times_s = [time_s for span in listed for time_s in span.steps_s]
    weights = [span.steps / len(span.steps_s) for span in listed for _ in span.steps_s]
    return np.percentile(times_s, percentiles, weights=weights, method="inverted_cdf").tolist()


def summarize_rank(process: RecordedProcess) -> WatchedRank:
    spans, readings = _judged_spans(process), process.readings
    during = [one for one in readings if one.at >= spans[0][0].at - spans[0][0].wall_s] if spans else readings
    elapsed_s = during[-1].at - during[0].at if during else 0.0
    cores = core_wait = None
    if elapsed_s > 0:
        cores = max(0.0, during[-1].cpu_s - during[0].cpu_s) / elapsed_s
        if during[0].core_wait_s is not None and during[-1].core_wait_s is not None:
            core_wait = min(max(0.0, during[-1].core_wait_s - during[0].core_wait_s) / elapsed_s, 1.0)
    busy = [one.gpu.figures["utilization_pct"] for one in during if one.gpu and "utilization_pct" in one.gpu.figures]
    times_s = step_times_s(spans, (50, 95))
    on_device = [one.device_memory for one in readings if one.device_memory]
    return WatchedRank(
        rank=process.header.rank,
        host=process.header.host,
        pid=process.header.pid,
        marker=best_marker(process),
        last_step=readings[-1].step if readings else 0,
        ended=process.end is not None,
        steps=sum(span.steps for span, _ in spans),
        judged_s=sum(span.wall_s for span, _ in spans),
        median_step_s=times_s[0] if times_s else None,
        p95_step_s=times_s[1] if times_s else None,
        shares=category_shares(spans),
        waits_timed_on_gpu=timed_on_gpu(spans),
        on_gpu=process.on_gpu,
        loader_workers=readings[-1].loader_workers if readings else None,
        cores_used=cores,
        core_wait_share=core_wait,
        peak_resident_bytes=max((one.resident_bytes for one in readings if one.resident_bytes), default=None),
        peak_device_bytes=max((one.peak_allocated_bytes for one in on_device), default=None),
        peak_reserved_bytes=max((one.peak_reserved_bytes for one in on_device), default=None),
        gpu_utilization=median(busy) / 100 if busy else None,
        spans=spans,
        process=process,
    )


def ranks_of(processes: Iterable[RecordedProcess]) -> list[WatchedRank]:
    """The job's own ranks: not a script that ran before it, and of a rank that was restarted, its last life."""
    ranks = [summarize_rank(process) for process in sorted(processes, key=lambda process: process.header.at)]
    if any(one.rank is not None for one in ranks):
        ranks.sort(key=lambda one: one.marker != "none")
        return sorted({one.rank: one for one in ranks if one.rank is not None}.values(), key=lambda one: one.rank or 0)
    best = max((one.marker for one in ranks), key=get_args(Marker).index, default="none")
    return [one for one in ranks if one.marker == best]


def mean_shares(ranks: Sequence[WatchedRank]) -> dict[str, float]:
    judged = [one for one in ranks if one.shares]
    total_s = sum(one.judged_s for one in judged)
    names = judged[0].shares if judged else ()
    return {name: sum(one.shares[name] * one.judged_s for one in judged) / total_s for name in names}
