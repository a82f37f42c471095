"""Nsight Systems reports, as `nsys export --type sqlite` writes them."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._evidence.traces.recording import (
    BLOCKING,
    LAUNCHING,
    LOADER_CALL,
    LOADER_RANGE,
    STEP,
    Call,
    EventKind,
    HostActivity,
    HostSpans,
    Indices,
    Intervals,
    Mask,
    Recording,
    Timeline,
    call_kind,
    plausible,
)

_NS = 1e-9
_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORIES = {0: "Pageable", 1: "Pinned", 2: "Device", 3: "Array", 4: "Managed", 5: "Device", 6: "Managed"}
_MISSING = {"INTEGER": "-1", "TEXT": "''"}
_ON_THE_HOST = 2**31 - 1  # the device of a graph whose first node is a host function
_THREAD_BITS = 24  # a global id holds the process above the thread
_START, _END, _PROCESS, _LAUNCH, _DEVICE, _BYTES, _WORK = range(7)
_NAME = 4  # of a runtime call
_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")  # a launcher's own comes before the scheduler's
_VARIABLE = re.compile(rf'({"|".join(_RANK)}|WORLD_SIZE)="?([0-9]{{1,9}})"?')


class _Database:
    """Reads tables as far as they go. Views are never run, and a missing column reads as NULL."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.TRACE_EVENT_BYTES)
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA writable_schema = ON")  # opens a cut-off file; the connection stays read-only
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.tables = {name for (name,) in listed if isinstance(name, str)}
        self.damaged: list[str] = []

    def rows(self, table: str, columns: dict[str, str]) -> Iterator[tuple[Any, ...]]:
        """`columns` gives each one's type. A NULL is -1, or empty text."""
        if table not in self.tables:
            return
        try:
            present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
            cells = (
                f"IFNULL(CAST([{name}] AS {kind}), {_MISSING[kind]})" if name in present else _MISSING[kind]
                for name, kind in columns.items()
            )
            yield from self._connection.execute(f"SELECT {', '.join(cells)} FROM {table}")
        except (sqlite3.Error, UnicodeError):
            self.damaged.append(table)

    def integers(self, table: str, *columns: str) -> Indices:
        cells = chain.from_iterable(self.rows(table, dict.fromkeys(columns, "INTEGER")))
        return np.fromiter(cells, np.int64).reshape(-1, len(columns))


def _intervals(rows: Indices) -> Intervals:
    return Intervals(*(rows[:, column].astype(np.float64) * _NS for column in (_START, _END)))


def _process(global_id: Any) -> Any:
    return (global_id >> _THREAD_BITS) & (2**31 - 1)


def _usable(rows: Indices) -> Indices:
    """The rows with a believable time, with processes as plain numbers and launch ids that differ between them."""
    start_s, end_s = _intervals(rows)
    timed = end_s != 0  # CUPTI writes zeros where it could not take the time
    rows = rows[timed & plausible(start_s, end_s - start_s, float(np.median(start_s[timed])) if timed.any() else 0.0)]
    rows[:, _PROCESS] = _process(rows[:, _PROCESS])
    rows[:, _LAUNCH] = np.where(rows[:, _LAUNCH] > 0, rows[:, _PROCESS] << 32 | rows[:, _LAUNCH] & (2**32 - 1), -1)
    return rows


def _device_events(database: _Database, strings: dict[int, str]) -> tuple[Indices, list[EventKind]]:
    def copy(direction: int, source: int, target: int) -> EventKind:
        route = f"{_MEMORIES.get(source, 'Unknown')} -> {_MEMORIES.get(target, 'Unknown')}"
        return EventKind(f"Memcpy {_DIRECTIONS.get(direction, 'other')} ({route})", is_kernel=False)

    def kernel(long: int, short: int) -> EventKind:
        return EventKind(strings.get(long) or strings.get(short) or "unnamed kernel")

    tables: list[tuple[str, tuple[str, ...], Callable[..., EventKind]]] = [
        ("KERNEL", ("demangledName", "shortName"), kernel),
        ("MEMCPY", ("copyKind", "srcKind", "dstKind"), copy),
        ("MEMSET", ("memKind",), lambda _: EventKind("Memset", is_kernel=False)),
        ("GRAPH_TRACE", ("graphId",), lambda graph: EventKind(f"CUDA graph {graph}")),
    ]
    parts: list[Indices] = []
    work: list[EventKind] = []
    for table, keys, describe in tables:
        rows = database.integers(
            _ACTIVITY + table, "start", "end", "globalPid", "correlationId", "deviceId", "bytes", *keys
        )
        kinds, kind_of_row = np.unique(rows[:, _WORK:], axis=0, return_inverse=True)
        parts.append(np.column_stack([rows[:, :_WORK], len(work) + kind_of_row.reshape(-1)]))
        work += [describe(*kind) for kind in kinds.tolist()]
    return np.concatenate(parts), work


def _ranges(database: _Database, strings: dict[int, str]) -> tuple[Indices, Indices]:
    """The NVTX ranges of steps, with the step's number last, and those of the loader."""
    steps, loader, lookalikes = [], [], []
    columns = dict.fromkeys(("start", "end", "globalTid", "textId"), "INTEGER") | {"text": "TEXT"}
    for start, end, thread, text_id, text in database.rows("NVTX_EVENTS", columns):
        name = text or strings.get(text_id, "")
        if step := STEP.match(name):
            steps.append((start, end, thread, -1, int(step[1])))
        elif name.startswith(LOADER_CALL):
            loader.append((start, end, thread, -1, 0))
        elif LOADER_RANGE.search(name):
            lookalikes.append((start, end, thread, -1, 0))
    step_rows, loader_rows = (np.array(rows, np.int64).reshape(-1, 5) for rows in (sorted(steps), loader or lookalikes))
    return _usable(step_rows), _usable(loader_rows)


def _host(processes: Indices, calls: Indices, ranges: tuple[Indices, Indices], strings: dict[int, str]) -> HostActivity:
    calls, steps, loader = (rows[np.isin(rows[:, _PROCESS], processes)] for rows in (calls, *ranges))
    steps = steps[steps[:, _PROCESS] == steps[:1, _PROCESS]] if len(steps) else steps
    names = np.unique(calls[:, _NAME]).tolist()

    def of_kind(rows: Indices, *kinds: Call) -> Mask:
        return np.isin(rows[:, _NAME], [name for name in names if call_kind(strings.get(name, "")) in kinds])

    launches = calls[of_kind(calls, *LAUNCHING) & (calls[:, _LAUNCH] > 0)]
    return HostActivity(
        steps=_intervals(steps),
        step_numbers=tuple(steps[:, -1].tolist()),
        loader=_intervals(loader),
        synchronizations=_intervals(calls[of_kind(calls, *BLOCKING)]),
        launches=_intervals(launches),
        launch_ids=launches[:, _LAUNCH],
        launch_is_kernel=of_kind(launches, Call.KERNEL_LAUNCH),
        launch_is_graph=of_kind(launches, Call.GRAPH_LAUNCH),
        launch_threads=np.zeros(len(launches), np.int64),  # a process's threads are not told apart
        names=[strings.get(name, "") for name in names],
        calls=HostSpans(_intervals(calls), np.searchsorted(names, calls[:, _NAME]), np.zeros(len(calls), np.int64)),
    )


def _variables(database: _Database) -> dict[str, int]:
    """The rank and the job's size, from the environment that the profiled command started with."""
    rows = database.rows("META_DATA_CAPTURE", {"name": "TEXT", "value": "TEXT"})
    found = (_VARIABLE.fullmatch(value) for name, value in rows if name.endswith("ENVIRONMENT_VARIABLE"))
    return {match[1]: int(match[2]) for match in found if match}


def _process_ranks(database: _Database, processes: Indices, variables: dict[str, int]) -> dict[int, int]:
    """The environment gives a rank only for a lone process: a launcher's workers each have their own."""
    listed = database.integers("MPI_RANKS", "globalTid", "rank").tolist()
    ranks = {_process(thread): rank for thread, rank in listed if rank >= 0}
    stated = [variables[name] for name in _RANK if name in variables]
    return ranks or ({int(processes[0]): stated[0]} if stated and len(processes) == 1 else {})


def _recording(database: _Database) -> Recording:
    strings = dict(database.rows("StringIds", {"id": "INTEGER", "value": "TEXT"}))
    names = dict(database.rows("TARGET_INFO_GPU", {"id": "INTEGER", "name": "TEXT"}))
    listed, work = _device_events(database, strings)
    events, ranges = _usable(listed[listed[:, _DEVICE] != _ON_THE_HOST]), _ranges(database, strings)
    calls = _usable(database.integers(_ACTIVITY + "RUNTIME", "start", "end", "globalTid", "correlationId", "nameId"))
    variables = _variables(database)
    ranks, timelines = _process_ranks(database, np.unique(events[:, _PROCESS]), variables), []
    for device in np.unique(events[:, _DEVICE]).tolist():
        rows = events[events[:, _DEVICE] == device]
        processes, counts = np.unique(rows[:, _PROCESS], return_counts=True)
        timeline = Timeline(
            device=device,
            rank=ranks.get(int(processes[counts.argmax()])),
            name=names.get(device) or None,
            events=_intervals(rows),
            work=rows[:, _WORK].copy(),
            launch_ids=rows[:, _LAUNCH].copy(),
            copied_bytes=rows[:, _BYTES].clip(0).astype(np.float64),
            host=_host(processes, calls, ranges, strings),
        )
        timelines.append(timeline)
    start_ns = database.integers("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")

    warnings = []
    if database.damaged:
        warnings.append(f"partial: the database is damaged, and {show.listing(database.damaged)} ended early.")
    if dropped := len(listed) - len(events):
        warnings.append(f"dropped {show.plural(dropped, 'device event')} with no usable time or device.")
    if any(database.rows(_ACTIVITY + "GRAPH_TRACE", {"graphId": "INTEGER"})):
        warnings.append("CUDA graphs were recorded whole, and count as compute. Use --cuda-graph-trace=node.")
    return Recording(
        timelines=timelines,
        work=work,
        absence=None if timelines else "it has no CUDA activity, which needs nsys profile --trace=cuda,nvtx",
        world_size=variables.get("WORLD_SIZE") if ranks else None,
        origin_s=float(start_ns[0, 0]) * _NS if len(start_ns) else 0.0,
        partial=bool(database.damaged),
        warnings=warnings,
    )


def read_nsight(path: Path, name: str) -> Recording | None:
    with path.open("rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            return None
    try:
        # Immutable: no lock, journal or shared-memory file appears beside the input.
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
            database = _Database(connection)
            if "StringIds" not in database.tables and not any(_ACTIVITY in name for name in database.tables):
                raise InputError(f"{name}: a SQLite database, but not an export from Nsight Systems.")
            recording = _recording(database)
    except (sqlite3.Error, UnicodeError) as error:
        raise InputError(f"{name}: a damaged SQLite database: {error}.") from None
    if recording.partial and not recording.timelines:
        raise InputError(f"{name}: a damaged SQLite database, in which no device event can be read.")
    return recording
