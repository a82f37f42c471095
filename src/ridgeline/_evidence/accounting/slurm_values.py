"""Slurm's ways of writing a duration, a list of nodes, resources and a state."""

import math
import re
import unicodedata
from dataclasses import dataclass
from itertools import product

from ridgeline._base import limits
from ridgeline._evidence.accounting.log import JobState

CUT = "+"  # ends a cell of fixed width that did not fit
_CLOCK = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(\d{1,9}):(\d\d?)(?::(\d\d?))?(\.\d+)?")
_NO_DURATION = ("unlimited", "infinite", "partition_limit", "invalid", "not_set")
_GPUS = re.compile(r"(?:^|,)\s*gres/gpu(?::([^=,]+))?=(\d{1,9}(?:\.\d+)?)([KM]?)(?=,|$)")
_NODES = re.compile(r"(?:^|,)\s*node=(\d{1,9})(?=,|$)")
_UTILIZATION = re.compile(r"gres/gpuutil=(\d{1,9})(?=,|$)")
_GRES = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::([^:,]*[^:,\d][^:,]*|\d+(?=:)))?(?::no_consume)?:(\d{1,9})(?=,|$)")
_MIG = re.compile(r"\d+g\.\d+gb", re.IGNORECASE)
_HOSTS = re.compile(r"(?:[^,\s\[]|\[[^\]]*\])+")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")
_STATES: dict[JobState, tuple[str, ...]] = {  # by how the word starts, since it may be cut
    "node_failure": ("node_f", "nodef", "node f", "boot_f", "nodelost"),
    "completed": ("complete", "succe", "pass", "finish", "done"),
    "failed": ("fail", "out_of_m", "out of m", "oom", "error"),
    "timed_out": ("timeout", "timed", "deadline"),
    "cancelled": ("cancel", "kill", "revoked", "abort", "stopped"),
    "preempted": ("preempt", "requeue", "evict", "resizing"),
    "running": ("running", "suspend", "completing"),
    "pending": ("pending", "queued", "waiting"),
}


def clock_s(text: str) -> float | None:
    """[D-]HH:MM:SS or MM:SS. NaN for no limit or a cut cell, and None for anything else."""
    if text.lower() in _NO_DURATION or text.endswith(CUT):
        return math.nan
    if not (match := _CLOCK.fullmatch(text)):
        return None
    days, first, second, third, fraction = match.groups()
    hours, minutes, seconds = (first, second, third or 0) if days or third else (0, first, second)
    return ((int(days or 0) * 24 + int(hours)) * 60 + int(minutes)) * 60 + int(seconds) + float(fraction or 0)


@dataclass(frozen=True)
class Tres:
    accelerators: float  # NaN where the cell is cut before it says
    gpu_type: str
    nodes: float


def parse_tres(text: str) -> Tres:
    """`gres/gpu=N` is the total, and the typed counts repeat it. Without it they are summed."""
    scales = {"": 1, "K": 1024, "M": 1024**2}
    counts = {kind: float(count) * scales[prefix] for kind, count, prefix in _GPUS.findall(text)}
    total = counts.pop("", None)
    if total is None:
        total = math.nan if text.endswith(CUT) else sum(counts.values())
    nodes = _NODES.search(text)
    return Tres(total, max(counts, key=counts.__getitem__, default=""), int(nodes[1]) if nodes else math.nan)


def peak_utilization_pct(usage: str) -> float:
    return float(found[1]) if (found := _UTILIZATION.search(usage)) else math.nan


def parse_gres(text: str) -> dict[str, int]:
    """A node's GPUs by type, from such as `gpu:a100:4(S:2,7),nsight:1`."""
    counts: dict[str, int] = {}
    for kind, count in _GRES.findall(re.sub(r"\([^)]*\)?", "", text)):
        counts[kind] = counts.get(kind, 0) + int(count)
    return counts


def is_mig(gpu_type: str) -> bool:
    return bool(_MIG.search(gpu_type))


def job_state(text: str) -> JobState:
    word = unicodedata.normalize("NFKC", text).lower()
    return next((state for state, starts in _STATES.items() if word.startswith(starts)), "unknown")


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        if not (match := _RANGE.fullmatch(part)):
            return []
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > limits.CLUSTER_NODES:
            return []
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def expand_hosts(text: str) -> list[str]:
    """`gpu[01-03,7],big1` as names. None for a list that is cut, malformed or over the limit."""
    if text.endswith(CUT) or text.lower().startswith(("none", "(null)")) or text.count("[") != text.count("]"):
        return []
    names: list[str] = []
    for group in _HOSTS.findall(text):
        pieces = re.split(r"\[([^\]]*)\]", group)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        if not 0 < math.prod(map(len, choices)) <= limits.CLUSTER_NODES - len(names):
            return []
        names += map("".join, product(*choices))
    return names
