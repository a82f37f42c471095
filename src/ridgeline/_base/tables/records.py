"""JSON records as a table: one on each line, an array, or an array inside an object. Nested keys are dotted."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables.cells import TEXT
from ridgeline._base.tables.choice import TableHead
from ridgeline._base.tables.columns import Columns, Matcher
from ridgeline._base.tables.header import Header, find_candidates
from ridgeline._base.tables.table import InputTable, build_table

_GAP = r"(?:[\s,\x1a]++|(?:#|//|```).*+)*+"  # comments and fences too
_START = re.compile(rf"{_GAP}(?:\[{_GAP})?(?:\{{|\]\s*$)")
_BETWEEN = re.compile(r"(?:[\s,\[\]\x1a]++|(?:#|//|```).*+)*+")
_ENVELOPES = ("data", "requests", "records", "results", "items", "rows", "logs", "events", "entries", "value")
_DEEPEST, _MOST_KEYS, _LONGEST_CELL = 6, 2000, 60


class _Broken(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def holds_records(text: str) -> bool:
    return bool(_START.match(text))


def _objects(text: str, start: int = 0, in_array: bool = False) -> Iterator[tuple[int, JsonObject]]:
    """Each object with its line. Whole lines are tried first: msgspec is quicker, but must be told the end."""
    decode_line, decode_from = msgspec.json.Decoder(dict).decode, json.JSONDecoder().raw_decode
    line, counted, by_line = 1, 0, not in_array
    while True:
        if not text.startswith("{", start):
            gap = _BETWEEN.match(text, start)
            assert gap
            if gap.end() == len(text) or (in_array and "]" in gap[0]):
                return
            start = gap.end()
        line, counted = line + text.count("\n", counted, start), start
        try:
            if by_line:
                end = text.find("\n", start) + 1 or len(text)
                record = decode_line(text[start:end])
            else:
                record, end = decode_from(text, start)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            if not by_line:
                raise _Broken(line, f"is not one JSON object: {error}.") from None
            by_line = False
            continue
        if not isinstance(record, dict):
            raise _Broken(line, "is not one JSON object.")
        yield line, record
        start = end


def _records(text: str) -> Iterator[tuple[int, JsonObject]]:
    objects = _objects(text)
    first = next(objects, None)
    if first is None:
        return
    second = next(objects, None)
    lists = [key for key, value in first[1].items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    inside = [key for key in lists if key.lower() in _ENVELOPES]
    if second is None and len(inside) == 1 and (array := re.search(rf'"{inside[0]}"\s*:\s*\[\s*(?=\{{)', text)):
        yield from _objects(text, array.end(), in_array=True)
        return
    yield from filter(None, (first, second))
    yield from objects


def _flattened(record: JsonObject, prefix: str = "", depth: int = 1) -> JsonObject:
    if dict not in map(type, record.values()) and not prefix:
        return record
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEEPEST:
            flat.update(_flattened(value, f"{prefix}{key}.", depth + 1))
        else:
            flat[prefix + key] = value
    return flat


def _cell(value: object) -> object:
    return "" if value is None else str(value)[:_LONGEST_CELL].strip().encode(errors="replace").decode()


def parse_records(
    text: str, source: str, columns: Columns, *, option: str | None = None, chosen: ColumnChoices = (), listed: str = ""
) -> tuple[InputTable, list[Any]]:
    """`parse_table` for JSON. `listed` is a key that holds lists, which come back apart: [] if no record has it."""
    matcher, lines = Matcher(columns, chosen), list[int]()
    keys: dict[str, None] = {}
    kept: dict[str, list[object]] = {}
    listed_key, lists = None, list[Any]()
    try:
        for line, record in _records(text):
            flat = _flattened(record)
            if not flat.keys() <= keys.keys():
                for key in [key for key in flat if key not in keys][: _MOST_KEYS - len(keys)]:
                    keys[key] = None
                    if key.lower() == listed:
                        listed_key, lists = key, [None] * len(lines)
                    elif matcher.matches(key):
                        kept[key] = [""] * len(lines)
            for key, values in kept.items():
                value = flat.get(key)
                values.append(value if type(value) in (int, float) else _cell(value))
            if listed_key:
                lists.append(flat.get(listed_key))
            lines.append(line)
            if len(lines) > limits.TABLE_LINES:
                raise _Broken(line, f"the limit is {limits.TABLE_LINES:,} records. Use a part of the file.")
    except _Broken as broken:
        raise InputError(f"{source}, line {broken.line}: {broken.cause}", option) from None
    if not lines:
        raise InputError(f"{source}: is empty.", option)
    headings = tuple(key for key in keys if key != listed_key)
    head = TableHead(source, option, Header(lines[0], 0, ",", headings, find_candidates(headings, matcher)), matcher)
    head.check(())
    cells = {place: np.array(kept.pop(headings[place]), TEXT) for place in head.header.places}
    return build_table(head, cells, np.array(lines, np.int32)), lists
