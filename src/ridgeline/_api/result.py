"""What every result can do: be JSON, text, a table in a notebook, or rows for a DataFrame."""

import csv
import dataclasses
import datetime
import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from ridgeline._base.files import JsonObject
from ridgeline._base.text import printable, spreadsheet_safe
from ridgeline._report.render.document import Document

SCHEMA = 1


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if dataclasses.is_dataclass(value):
        names = (entry.name for entry in dataclasses.fields(value) if entry.repr)
        return {name: _plain(getattr(value, name)) for name in names if not name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if hasattr(value, "tolist"):  # numpy's scalars and arrays
        return _plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath | datetime.date) else value


def _flat(record: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Nested keys are joined with dots, a range becomes two columns, and nested tables are left out."""
    row: dict[str, object] = {}
    for key, value in record.items():
        if isinstance(value, list) and len(value) == 2 and "range" in prefix + key:
            value = {"low": value[0], "high": value[1]}
        if isinstance(value, dict):
            row |= _flat(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            row[prefix + key] = value
        elif not any(isinstance(member, dict | list) for member in value):
            row[prefix + key] = "; ".join(map(str, value))
    return row


def records(table: Sequence[object]) -> list[JsonObject]:
    return [_flat(_plain(entry)) for entry in table]


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """A command's answer. Its fields are the keys of `--json`, in base units; an unknown figure is None."""

    _table: str | None = None  # the field whose entries `to_records` returns; None for the result as one row

    warnings: list[str]
    feasible: bool = True
    _describe: Callable[[], Document] = field(compare=False)

    def to_dict(self) -> JsonObject:
        return {"schema": SCHEMA, **_plain(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_records(self) -> list[JsonObject]:
        """The main table as flat records, ready for `pandas.DataFrame`."""
        content = _plain(self)
        table = content[self._table] if self._table else [content]
        if isinstance(table, dict):
            table = [{"name": name, **entry} for name, entry in table.items()]
        return records(table)

    def to_csv(self) -> str:
        rows, buffer = self.to_records(), io.StringIO()
        columns = list(dict.fromkeys(key for row in rows for key in row))
        lines: list[Sequence[object]] = [columns, *([row.get(column) for column in columns] for row in rows)]
        for cells in lines:
            safe = [spreadsheet_safe(printable(cell)) if isinstance(cell, str) else cell for cell in cells]
            csv.writer(buffer, lineterminator="\n").writerow(safe)
        return buffer.getvalue()

    def _document(self) -> Document:
        return dataclasses.replace(self._describe(), warnings=self.warnings)

    def __str__(self) -> str:
        from ridgeline._report.render.terminal import document_text

        return document_text(self._document())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._describe().verdict}>"

    def _repr_html_(self) -> str:
        from ridgeline._report.render.page import html_fragment

        return html_fragment(self._document())
