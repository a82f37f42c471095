"""PyTorch profiler (Kineto) traces, from 2021 to today, CUDA and ROCm."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._evidence.traces.chunks import Chunks
from ridgeline._evidence.traces.collector import Collector, EventRows, Vocabulary, as_whole, collect
from ridgeline._evidence.traces.events import EventStream, metadata_value
from ridgeline._evidence.traces.host import MICROSECOND_S, HostReader, TraceClock
from ridgeline._evidence.traces.recording import (
    LOADER_CALL,
    EventKind,
    HostActivity,
    Recording,
    Timeline,
)


def _timelines(
    found: Collector, clock: TraceClock, host: HostActivity, names: dict[int | None, str], rank: int | None
) -> Iterator[Timeline]:
    events, (devices, work, launch_ids, copied_bytes) = clock.read(found.device_events)
    order = np.argsort(devices, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(devices[order])) + 1) if len(order) else ():
        yield Timeline(
            device=(device := int(devices[own[0]])),
            rank=rank,
            name=names.get(device) or None,
            events=events.where(own),
            work=work[own].astype(np.int64),
            launch_ids=np.where(launch_ids[own] > 0, launch_ids[own], -1),
            copied_bytes=copied_bytes[own].clip(min=0).astype(np.float64),
            host=host,
        )


def _absence(found: Collector, host: HostActivity, lists_devices: bool, partial: bool) -> str | None:
    categories = found.categories
    if "cuda_profiler_range" in categories:
        return "it was recorded in CUPTI's counter mode"
    if other := sorted(name for name in categories if name.startswith(("mtia", "hpu", "privateuse1", "glow"))):
        return f"its accelerator's events ({other[0]}) are of a kind that Ridgeline does not read"
    if partial:
        return "it ends before any device event"
    if len(found.device_events) or len(host.launch_ids):
        return "kernels were launched, but none was recorded with a usable time"
    if not categories & {"cpu_op", "operator"}:
        return "it has none of the profiler's categories, as in a legacy autograd trace or another tool's"
    return "it lists GPUs, but their activity was not recorded or they were not used" if lists_devices else None


def _device_names(metadata: bytes) -> dict[int | None, str]:
    listed = metadata_value(metadata, "deviceProperties") or metadata_value(metadata, "computeProperties")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return {as_whole(entry.get("id")): str(entry.get("name") or "") for entry in entries}


def _ranks(labels: list[str]) -> list[int | None]:
    """A merged trace's first number in each label, where those differ. Otherwise the order of the merge."""
    numbers = [as_whole(number[0]) if (number := re.search(r"\d+", label)) else None for label in labels]
    return numbers if len(set(numbers)) == len(numbers) else list(range(len(labels)))


def _timed_tables(found: Collector) -> list[EventRows]:
    return [found.device_events, found.calls if len(found.device_events) else found.operators, found.ranges]


def _recording(processes: dict[str, Collector], vocabulary: Vocabulary, stream: EventStream) -> Recording:
    every, names = list(processes.values()), _device_names(stream.metadata)
    clock = TraceClock(rows for found in every for rows in _timed_tables(found))
    hosts = list(map(HostReader(vocabulary, clock).read, every))
    timelines = [
        timeline
        for found, host, rank in zip(every, hosts, _ranks(list(processes)), strict=True)
        for timeline in _timelines(found, clock, host, names, rank)
    ]

    warnings = stream.warnings()
    listed = sum(len(found.device_events) for found in every)
    if dropped := listed - sum(len(timeline.work) for timeline in timelines):
        warnings.append(f"dropped {show.plural(dropped, 'device event')} with a zero or impossible time.")
    if (launchers := max(len(found.launchers) for found in every)) > 1:
        warnings.append(
            f"merges {launchers:,} processes without naming their ranks, so steps and the causes of idle time may "
            "be mixed up. Give each rank's own trace."
        )
    stopped_early = bool(re.search(rb"stopped early\? = (1|true)", stream.metadata))
    if stopped_early:
        warnings.append("partial: the profiler's buffers filled and it stopped early. Record fewer steps.")
    stated, base_ns = (metadata_value(stream.metadata, key) for key in ("distributedInfo", "baseTimeNanoseconds"))
    job = stated if isinstance(stated, dict) else {}
    base_s = base_ns / 1e9 if type(base_ns) is int and abs(base_ns) < 2**64 else 0
    return Recording(
        timelines=timelines,
        work=[EventKind(*key) for key in vocabulary.work.listed()],
        host=hosts[0],
        absence=None if timelines else _absence(every[0], hosts[0], bool(names), stream.partial),
        rank=as_whole(job.get("rank")),
        world_size=as_whole(job.get("world_size")),
        origin_s=clock.origin_us * MICROSECOND_S + base_s,
        has_stacks=any(found.has_stacks for found in every),
        loads_in_process=any(name.startswith(LOADER_CALL) and "SingleProcess" in name for name in hosts[0].names),
        partial=stream.partial or stopped_early,
        warnings=warnings,
    )


def read_pytorch(path: Path, name: str) -> Recording | None:
    with path.open("rb") as file:
        stream = EventStream(Chunks(name, file))
        if not stream.open():
            return None
        processes, vocabulary = collect(stream)
    if not processes:
        raise InputError(" ".join([f"{name}: a profiler trace with no timed event in it.", *stream.warnings()]))
    return _recording(processes, vocabulary, stream)
