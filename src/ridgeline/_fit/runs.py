"""Reads a table of runs, of whichever kind its header shows."""

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import DATA, read_text
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import InputTable, divide_choices, mapping_flag
from ridgeline._base.tables.choice import TableHead
from ridgeline._base.tables.columns import Matcher, unknown_column
from ridgeline._base.tables.measures import spelled
from ridgeline._base.tables.reader import read_body, read_head
from ridgeline._fit.run_columns import run_columns
from ridgeline._fit.run_values import (
    broken_clocks,
    in_own_words,
    unknown_links,
    unknown_software,
    without_broken_clocks,
)
from ridgeline._fit.suite import MeasuredRun, ModelFinder, Suite
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model

BUNDLED = DATA / "measured"
SUITES = ("collectives", "training", "vision", "serving", "rl", "diffusion")  # each is fitted on top of those before it
_TELLING_COLUMNS = 4  # with more than these of one kind, a header is of that kind


def find_suite(name: str) -> Suite:
    return import_module(f"ridgeline._fit.{name}").SUITE


def model_finder(folder: Path | None) -> ModelFinder:
    """A run's model is FOLDER/NAME.json, or else one of the bundled runs' models, or else any MODEL."""

    @cache
    def find(name: str) -> Model:
        files = (place / f"{name}.json" for place in (folder, BUNDLED / "models") if place)
        return load_model(next((str(file) for file in files if os.path.isfile(file)), name))  # noqa: PTH113

    return find


def _measured(table: InputTable, suite: Suite) -> list[dict[str, float | str]]:
    table = without_broken_clocks(table)
    numbers = {column: table.numbers(column, minimum=0) for column in suite.scatter}
    words = {column: table.text(column) for column in suite.labels}
    return [
        {column: float(cells[row]) for column, cells in numbers.items() if np.nan_to_num(cells[row]) > 0}
        | {column: cells[row].lower() for column, cells in words.items() if cells[row]}
        for row in range(len(table))
    ]


def _heads(text: str, path: Path, suites: Sequence[Suite], chosen: ColumnChoices) -> list[tuple[Suite, TableHead]]:
    """The header as each kind would read it. The kind of which it names the most columns is first."""
    heads = []
    for suite in suites or map(find_suite, SUITES):
        columns = run_columns([*suite.marks, *suite.settings, *suite.scatter, *suite.labels])
        heads.append((suite, read_head(text, str(path), Matcher(columns, divide_choices(chosen, columns)[0]))))
    return sorted(heads, key=lambda entry: -len(entry[1].header.candidates))


def choices_in(text: str, path: Path, chosen: ColumnChoices) -> ColumnChoices:
    """Of choices made for several tables, those whose headings this one has."""
    headings = (
        {spelled(cell) for _, head in _heads(text, path, (), chosen) for cell in head.header.cells} if chosen else ()
    )
    return tuple((name, heading) for name, heading in chosen if not heading or spelled(heading) in headings)


def parse_runs(
    text: str, path: Path, suites: Sequence[Suite] = (), chosen: ColumnChoices = ()
) -> tuple[Suite, InputTable]:
    heads = _heads(text, path, suites, chosen)
    marked = [(suite, head) for suite, head in heads if head.header.candidates.keys() >= set(suite.marks)]
    suite, head = (marked or heads)[0]
    if strangers := divide_choices(chosen, head.matcher.columns)[1]:
        raise unknown_column(strangers[0][0], head.matcher.columns)
    if not marked and len(head.header.candidates) <= _TELLING_COLUMNS:
        kinds = "; ".join(f"{suite.name} runs need {' and '.join(suite.marks)}" for suite, _ in heads)
        cure = f"Map a column with another heading: {mapping_flag('NAME')}."
        raise InputError(f"{path}: its header shows no known kind of table: {kinds}. {head.found} {cure}")
    head.check(suite.marks)
    table = read_body(text, head)
    if not len(table):
        raise InputError(f"{path}: has a header but no runs.")
    return suite, in_own_words(table, suite.settings)


def table_warnings(table: InputTable) -> list[str]:
    return [*table.warnings, *unknown_software(table), *unknown_links(table), *broken_clocks(table)]


def table_runs(suite: Suite, table: InputTable, find_model: ModelFinder) -> list[MeasuredRun]:
    """A row that cannot be predicted keeps its error."""
    setup_of = suite.reader(table, find_model)
    runs = []
    for row, (name, source, measured) in enumerate(
        zip(table.text("id"), table.text("source"), _measured(table, suite), strict=True)
    ):
        identity = (name or f"line {table.lines[row]}", source or Path(table.source).stem, measured)
        try:
            runs.append(MeasuredRun(*identity, setup=setup_of(row), has_id=bool(name)))
        except InputError as error:
            runs.append(MeasuredRun(*identity, error=f"line {table.lines[row]}: {error}", has_id=bool(name)))
    return runs


def read_runs(
    path: Path, models: Path | None = None, suites: Sequence[Suite] = (), chosen: ColumnChoices = ()
) -> tuple[Suite, list[MeasuredRun], InputTable]:
    """The table's kind, its runs, and the table itself."""
    suite, table = parse_runs(read_text(path, limits.TABLE_FILE_BYTES), path, suites, chosen)
    return suite, table_runs(suite, table, model_finder(models)), table


def bundled_paths(suite: Suite) -> list[Path]:
    return [BUNDLED / f"{name}.csv" for name in (suite.name, *suite.more_tables)]


def bundled_runs(name: str) -> tuple[Suite, list[MeasuredRun]]:
    suite = find_suite(name)
    return suite, [run for path in bundled_paths(suite) for run in read_runs(path, suites=[suite])[1]]
