"""One rank's latest collectives, as PyTorch's flight recorder dumps them: pickled, or as JSON."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath

from ridgeline._base.files import JsonObject
from ridgeline._evidence.telemetry.evidence import Facts
from ridgeline._evidence.telemetry.job_log.waits import InputSize, Wait
from ridgeline._evidence.telemetry.source import Format, Role, Source, member, objects
from ridgeline._evidence.telemetry.stack_frames import caller
from ridgeline._evidence.telemetry.values import amount, whole

_KEPT = 64  # of each group's finished collectives
_RANK = re.compile(r"(\d{1,7})(?:\.[a-z]\w*)*$")


@dataclass(frozen=True)
class GroupRecord:
    members: tuple[int, ...]  # empty where the dump does not say
    calls: tuple[Wait, ...]  # the latest, in order
    first_unfinished: Wait | None
    shows_waits: bool  # Gloo retires a collective that timed out just as one that ended


@dataclass(frozen=True)
class FlightRecord:
    rank: int | None
    groups: dict[str, GroupRecord]
    unfinished_transfer: Wait | None  # a send or a receive

    def facts(self) -> Facts:
        return {
            "rank": self.rank,
            "groups": len(self.groups),
            "unfinished": any(group.first_unfinished for group in self.groups.values()),
        }


def _text(value: object) -> str:
    return value[:100] if isinstance(value, str) else ""


def _group(entry: JsonObject) -> str:
    """A name and a description; the first versions have only a number."""
    group = entry.get("process_group")
    return _text(group[0]) if isinstance(group, list | tuple) and group else str(whole(entry.get("pg_id")) or 0)


def _inputs(entry: JsonObject) -> InputSize | None:
    sizes, types = entry.get("input_sizes"), entry.get("input_dtypes")
    if not (isinstance(sizes, list) and sizes and isinstance(sizes[0], list)):
        return None
    dtype = _text(types[0]) if isinstance(types, list) and types else None
    return InputSize(shape=tuple(map(whole, sizes[0][:8])) or (1,), dtype=dtype)


def _call(rank: int | None, entry: JsonObject) -> Wait:
    return Wait(
        rank=rank,
        group=_group(entry),
        sequence=whole(entry.get("p2p_seq_id" if entry.get("is_p2p") else "collective_seq_id", entry.get("seq_id"))),
        operation=_text(entry.get("profiling_name")).rpartition(":")[2] or None,
        size=_inputs(entry),
        timeout_s=amount(entry.get("timeout_ms"), 1e-3),
        caller=caller(entry.get("frames")),
    )


def _first_unfinished(rank: int | None, entries: list[JsonObject]) -> Wait | None:
    waiting = (entry for entry in entries if entry.get("state") != "completed" and not entry.get("retired"))
    return next((_call(rank, entry) for entry in waiting), None)


def _members(dump: JsonObject, group: str, only_group: bool) -> tuple[int, ...]:
    configs = member(dump, "pg_config")
    config = member(configs, group) or member(configs, "" if only_group else group)  # Gloo names none
    ranks = config.get("ranks")
    return tuple(int(rank) for rank in re.findall(r"\d{1,7}", ranks)) if isinstance(ranks, str) else ()


def read_dump(source: Source, dump: JsonObject) -> FlightRecord:
    """A dump does not hold its rank. PyTorch puts that at the end of the file's name."""
    named = _RANK.search(PurePath(source.name).name)
    rank = int(named[1]) if named else None
    if rank is None:
        source.warn("its name does not end in its rank, as in trace_3, so it is not compared with other dumps.")
    by_group: dict[str, list[JsonObject]] = defaultdict(list)
    transfers: list[JsonObject] = []
    for entry in objects(dump.get("entries")):
        (transfers if entry.get("is_p2p") else by_group[_group(entry)]).append(entry)
    groups = {
        name: GroupRecord(
            _members(dump, name, len(by_group) == 1),
            tuple(_call(rank, entry) for entry in entries[-_KEPT:]),
            _first_unfinished(rank, entries),
            shows_waits=not _text(entries[-1].get("profiling_name")).startswith("gloo"),
        )
        for name, entries in by_group.items()
    }
    return FlightRecord(rank, groups, _first_unfinished(rank, transfers))


def _read_json(source: Source) -> FlightRecord:
    if not (documents := source.documents()):
        raise source.error("is not a whole flight-recorder dump.")
    return read_dump(source, documents[0])


FORMAT = Format("flight-recorder", Role.MONITOR, re.compile(r'"(?:collective_seq_id|pg_config)" *:'), _read_json)
