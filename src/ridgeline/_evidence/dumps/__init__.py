"""PyTorch's pickled dumps: the flight recorder's, and the allocator's snapshots."""

from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._evidence.dumps.memory_snapshot import read_snapshot
from ridgeline._evidence.dumps.plain_pickle import load_plain
from ridgeline._evidence.telemetry import Evidence, flight_recorder
from ridgeline._evidence.telemetry.evidence import Detail
from ridgeline._evidence.telemetry.source import Source

_FIRST_KEYS = (b"pg_config", b"entries", b"segments", b"device_traces")
_START_BYTES = 4096


def is_pickle(head: bytes) -> bool:
    return head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def read_pickle(path: Path, name: str) -> Evidence:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    content = load_plain(path, name) if any(key in start for key in _FIRST_KEYS) else None
    source = Source(name, "")
    detail: Detail
    if isinstance(content, dict) and "segments" in content:
        kind, detail = "memory-snapshot", read_snapshot(source, content)
    elif isinstance(content, dict) and "version" in content and content.keys() & {"entries", "pg_config"}:
        kind, detail = flight_recorder.FORMAT.kind, flight_recorder.read_dump(source, content)
    else:
        raise InputError(f"{name}: a pickle, but neither a flight-recorder dump nor a memory snapshot.")
    return Evidence(source.name, kind, detail.facts(), tuple(source.warnings), detail)
