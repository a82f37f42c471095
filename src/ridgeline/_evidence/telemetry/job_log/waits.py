"""Which rank waited in which collective, from the watchdog of PyTorch's NCCL backend and from Gloo."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ridgeline._evidence.telemetry.job_log.lines import LogLine

DEFAULT_GROUP = "0"
MARKS = ("ast enqueued NCCL work", "last enqueued work", "NCCL INFO comm ", " - Init COMPLETE")

_WORK = re.compile(
    r"WorkNCCL\((?:SeqNum=(?P<sequence>\d{1,12}), )?OpType=(?P<operation>\w{1,40})"
    r"(?:, NumelIn=(?P<size>\d{1,15}))?.{0,120}?Timeout\(ms\)=(?P<ms>\d{1,12})\) ran for"
)
_GLOO = re.compile(r"Timed out waiting (?P<ms>\d{1,12})ms for (?:send|recv) operation")
_GROUP_RANK = re.compile(r"Rank (\d{1,7})\]")
_GROUP = re.compile(r"\[PG (?:ID \d+ PG GUID )?(\w{1,40}) ?(?:\([^)]{0,80}\))? Rank ")
_STATUS = re.compile(r"ast enqueued (?:NCCL )?work: (-?\d{1,12}), last completed (?:NCCL )?work: (-?\d{1,12})")
_BARRIER = re.compile(r"Ranks? (\d[\d, ]{0,400}) failed to pass monitoredBarrier")
_ENDED = ("failed (exitcode: ", " CANCELLED AT 2", "exits with return code")
_COMMUNICATOR = re.compile(r" n[rR]anks (\d{1,7})\b")
_STATED_SIZES = (  # each with what to add to its figure
    (re.compile(r"world[ _]size(?<![a-z]_world_size)'?(?: ?[=:] ?| \.+ )(\d{1,7})\b"), 0),
    (re.compile(r"WORLD_SIZE(?<!_WORLD_SIZE)'?[=:] ?'?(\d{1,7})\b"), 0),
    (re.compile(r"dist_world_size=(\d{1,7})\b"), 0),
    (re.compile(r"processes registered. Starting with (\d{1,7})"), 0),
    (re.compile(r"connected peer ranks is : (\d{1,7})"), 1),
)


class InputSize(NamedTuple):
    """A log counts a collective's elements. A dump has their shape, and may have their type."""

    elements: int | None = None
    shape: tuple[int | None, ...] = ()
    dtype: str | None = None


@dataclass(frozen=True, kw_only=True)
class Wait:
    """A rank in a collective that did not end."""

    rank: int | None
    group: str | None = None
    sequence: int | None = None
    operation: str | None = None
    size: InputSize | None = None
    timeout_s: float | None = None
    caller: str | None = None


@dataclass(frozen=True, kw_only=True)
class Position:
    """How far a rank had come in one group's collectives."""

    rank: int
    group: str | None
    enqueued: int
    completed: int
    caller: str | None = None  # of the last


@dataclass(frozen=True)
class Waits:
    waits: tuple[Wait, ...] = ()  # each rank's first
    positions: tuple[Position, ...] = ()
    named_absent: tuple[int, ...] = ()  # by monitored_barrier
    ranks: int | None = None  # in the job, where it is stated
    deduplicated: bool = False  # Ray folds the like lines of many ranks into one


def _rank(line: LogLine) -> int | None:
    """Before 2.2 PyTorch printed only the rank in the group."""
    if (rank := line.rank) is not None:
        return rank
    return int(match[1]) if (match := _GROUP_RANK.search(line.text)) else None


def _wait(line: LogLine) -> Wait | None:
    match = _WORK.search(line.text) or _GLOO.search(line.text)
    if not match or line.only_mentions(match.start()):
        return None
    stated = match.groupdict()
    return Wait(
        rank=_rank(line),
        sequence=int(stated["sequence"]) if stated.get("sequence") else None,
        operation=stated.get("operation"),
        size=InputSize(int(stated["size"])) if stated.get("size") else None,
        timeout_s=int(stated["ms"]) / 1000,
    )


def _position(line: LogLine) -> Position | None:
    if not (status := _STATUS.search(line.text)) or "periodically" in line.text or (rank := _rank(line)) is None:
        return None
    group = _GROUP.search(line.text)
    return Position(rank=rank, group=group[1] if group else None, enqueued=int(status[1]), completed=int(status[2]))


def _last_life(lines: Sequence[LogLine]) -> Sequence[LogLine]:
    """A job that is started again adds to its log. That shows when a rank waits elsewhere after the job has ended."""
    start = ended = 0
    first: dict[int | None, tuple[int, int | None]] = {}  # by rank: its wait's place and number
    for place, line in enumerate(lines):
        if wait := _wait(line):
            before, sequence = first.setdefault(wait.rank, (place, wait.sequence))
            if before < ended and sequence != wait.sequence:
                start, first = ended, {rank: seen for rank, seen in first.items() if seen[0] > ended}
                first[wait.rank] = place, wait.sequence
        elif any(mark in line.text for mark in _ENDED):
            ended = place
    return lines[start:]


def read_waits(lines: Sequence[LogLine], start: str) -> Waits:
    """`start` is the start of the log, where a job states its size."""
    waits: dict[int | None, Wait] = {}
    positions: dict[tuple[int, str | None], Position] = {}
    absent: list[int] = []
    sizes, deduplicated = [], False
    for line in _last_life(lines):
        if wait := _wait(line):
            waits.setdefault(wait.rank, wait)
            deduplicated |= "x across cluster]" in line.text
        elif position := _position(line):
            positions.setdefault((position.rank, position.group), position)
            own = waits.get(position.rank)
            if own and own.group is None and "dump signal" not in line.text:  # only this line names the wait's group
                waits[position.rank] = replace(own, group=position.group)
        elif barrier := _BARRIER.search(line.text):
            absent = absent or [int(rank) for rank in re.findall(r"\d{1,7}", barrier[1])]
        elif size := _COMMUNICATOR.search(line.text):
            sizes.append(int(size[1]))
    if waits:
        sizes += [int(size) + more for pattern, more in _STATED_SIZES for size in pattern.findall(start)]
    return Waits(
        tuple(waits.values()), tuple(positions.values()), tuple(absent), max(sizes, default=None), deduplicated
    )
