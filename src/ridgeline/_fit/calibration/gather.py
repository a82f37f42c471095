"""Collects runs from tables, logs and earlier calibration files. Each becomes a table in `validate`'s shape."""

import csv
import io
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_json, read_text
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import TableReading
from ridgeline._cost.calibration_file import RunTable, read_calibration
from ridgeline._evidence.read import find_files, read_file
from ridgeline._evidence.telemetry import Evidence
from ridgeline._fit.calibration.logs import Stated, log_rows
from ridgeline._fit.runs import choices_in, model_finder, parse_runs, table_runs, table_warnings
from ridgeline._fit.suite import Cells, MeasuredRun, ModelFinder
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.model import Model
from ridgeline._spec.models import model_from_config

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")


@dataclass
class Gathered:
    tables: list[RunTable] = field(default_factory=list)
    runs: dict[str, list[MeasuredRun]] = field(default_factory=dict)  # by kind
    warnings: list[str] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)
    readings: list[TableReading] = field(default_factory=list)
    logs: int = 0

    def add(self, stored: RunTable, from_log: bool = False) -> None:
        same = [other for other in self.tables if (stored.text, stored.models) == (other.text, other.models)]
        if any(stored.column == other.column for other in same):
            return
        suite, table = parse_runs(stored.text, Path(stored.file), chosen=tuple(stored.column.items()))
        if len(table) + sum(map(len, self.runs.values())) > limits.CALIBRATION_RUNS:
            raise InputError(f"{stored.file}: makes more than {limits.CALIBRATION_RUNS:,} runs in all, the limit.")
        name, runs = Path(stored.file).name, table_runs(suite, table, _stored_models(stored))
        named = [
            run if cell else replace(run, id=f"{name} {run.id}")
            for run, cell in zip(runs, table.text("id"), strict=True)
        ]
        again = set(map(_identity, named))  # with settings that may have been corrected
        self.runs[suite.name] = [run for run in self.runs.get(suite.name, []) if _identity(run) not in again] + named
        self.tables = [other for other in self.tables if other not in same] + [stored]
        self.readings += [] if from_log else [table.reading]
        self.warnings += table_warnings(table)


def _identity(run: MeasuredRun) -> Hashable:
    return run.id, *run.measured.items()


def _stored_models(stored: RunTable) -> ModelFinder:
    elsewhere = model_finder(None)

    @cache
    def find(name: str) -> Model:
        if name not in stored.models:
            return elsewhere(name)
        try:
            return model_from_config(dict(json.loads(stored.models[name])), name)
        except (json.JSONDecodeError, TypeError, RecursionError):
            raise InputError(f"the stored config of {name} is not a JSON object.") from None

    return find


def _cell(value: object) -> object:
    """Six figures, in a form that no reader takes for thousands."""
    return (
        np.format_float_positional(value, 6, fractional=False, min_digits=6, trim="0")
        if isinstance(value, float)
        else value
    )


def _csv(rows: Sequence[Cells]) -> str:
    buffer = io.StringIO()
    columns = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    writer = csv.DictWriter(buffer, list(columns), extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return buffer.getvalue()


def _table(path: Path, models: Path | None, chosen: ColumnChoices) -> RunTable:
    text = read_text(path, limits.CALIBRATION_TABLE_BYTES)
    chosen = choices_in(text, path, chosen)
    names = set(parse_runs(text, path, chosen=chosen)[1].text("model"))
    files = {file.stem: file for file in sorted(models.glob("*.json"))} if models else {}
    configs = {name: json.dumps(read_json(file)) for name, file in files.items() if name in names}
    return RunTable(file=str(path), text=text, models=configs, column=dict(chosen))


def _content(path: Path, models: Path | None, chosen: ColumnChoices) -> Evidence | list[RunTable]:
    """What the suffix suggests is tried first, and its complaint is the one that is shown."""
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return read_calibration(path).table

    def log() -> Evidence:
        if isinstance(content := read_file(path), Evidence):
            return content
        raise InputError(f"{path}: is a trace, which `ridgeline diagnose` reads. Give the run's log.")

    def table() -> list[RunTable]:
        return [_table(path, models, chosen)]

    if not path.is_file():
        return log()
    first, second = (table, log) if suffix in _TABLE_SUFFIXES else (log, table)
    try:
        return first()
    except InputError as complaint:
        try:
            return second()
        except InputError:
            raise complaint from None


def gather(paths: Sequence[Path], models: Path | None, stated: Stated, chosen: ColumnChoices = ()) -> Gathered:
    """A file that was named must be usable. One that was found in a folder may be something else."""
    files, warnings = find_files(paths, "paths")
    found = Gathered(warnings=warnings)
    for file in files:
        if file.suffix.lower() == ".toml" and file not in paths:  # such as the last output, with runs since corrected
            continue
        try:
            content = _content(file, models, chosen)
        except InputError as error:
            if file in paths:
                raise
            found.warnings.append(error.problems[0].cause)
            continue
        from_log = isinstance(content, Evidence)
        if isinstance(content, Evidence):
            logged = log_rows(content, stated)
            found.logs += any(logged.rows.values())
            found.warnings += logged.warnings
            found.assumptions += logged.assumptions
            content = [RunTable(file=str(file), text=_csv(r), models=logged.models) for r in logged.rows.values() if r]
        for table in content:
            found.add(table, from_log)
    used = {choice for table in found.tables for choice in table.column.items()}
    if unused := [heading for name, heading in chosen if (name, heading) not in used]:
        raise InputError(f"no table of runs that was read has the heading {unused[0]!r}.", "column")
    return found
