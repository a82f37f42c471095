"""`ridgeline.validate`: predictions against measured runs."""

import math
from copy import copy
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from ridgeline._api.result import Result
from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.option_table import ColumnMap
from ridgeline._base.options import check
from ridgeline._base.outputs import VALIDATION_REPORT, check_writable
from ridgeline._base.progress import progress
from ridgeline._base.tables import TableReading
from ridgeline._cost.calibration import calibration_notes, load_constants
from ridgeline._fit.scoring import Score
from ridgeline._fit.suite import MeasuredRun
from ridgeline._fit.validation import Validation, bundled_tables, validate_table
from ridgeline._report.validate import validate_document
from ridgeline._spec.commands import ValidateFlags

_ERRORS_SHOWN = 5


class ValidatedRun(TypedDict):
    id: str
    source: str
    kind: str
    measured: dict[str, float | str]
    error: NotRequired[str]  # in place of the next two
    predicted: NotRequired[dict[str, float | str | None]]
    range: NotRequired[dict[str, list[float]]]


@dataclass(frozen=True, kw_only=True, repr=False)
class ValidateResult(Result):
    """`rows` has an entry for each run, and `summary` one for each measured column. Errors are shares."""

    _table: str | None = "rows"

    rows: list[ValidatedRun]
    summary: dict[str, dict[str, object]]
    tables: list[TableReading]


def _row(validation: Validation, index: int) -> ValidatedRun:
    run, suite = validation.runs[index], validation.suite
    row = ValidatedRun(id=run.id, source=run.source, kind=suite.name, measured=dict(run.measured))
    values = {name: float(column[index]) for name, column in validation.predicted.items()}
    predicted = {name: None if math.isnan(values[name]) else values[name] for name in suite.scatter}
    if run.error or not any(predicted.values()):
        return row | {"error": run.error or "no prediction could be made."}
    extras = suite.extras(values)
    return cast(ValidatedRun, {**row, **extras, "predicted": predicted | extras.get("predicted", {})})


def _named_error(run: MeasuredRun, error: str) -> str:
    """A run with no id goes by its line, which its own error names."""
    return error if run.error and not run.has_id else f"{run.id}: {error}"


def _summary(validation: Validation, found: Score) -> dict[str, object]:
    held_out = validation.held_out.get(found.column)
    left_out = {entry.source: entry.median_error for entry in held_out.sources} if held_out else {}
    outcomes = asdict(validation.outcomes) if validation.outcomes and found.column == "step_s" else {}
    if validation.overload_right is not None and found is validation.scores[0]:
        outcomes["overload_right"] = validation.overload_right
    return {
        "error": found.error,
        "held_out_error": held_out.error if held_out else None,
        "sources": [asdict(entry) | {"held_out_error": left_out.get(entry.source)} for entry in found.sources],
    } | outcomes


def _summary_key(validation: Validation, found: Score) -> str:
    """A second bundled table of a kind has the first one's columns."""
    return found.column if validation.name == validation.suite.name else f"{validation.name}_{found.column}"


def validate(
    runs: str | Path | None = None,
    *,
    models: str | Path | None = None,
    column: ColumnMap = None,
    report: str | Path | None = None,
    calibration: str | Path | None = None,
) -> ValidateResult:
    """Predicts each run in a table of training, serving or collective runs, and scores the predictions by source.

    With no table it scores the bundled published runs.
    """
    if models is not None and not Path(models).is_dir():
        raise InputError(f"{models} is not a folder.", "models")
    chosen = check(ValidateFlags, {"column": column}).column
    if chosen and runs is None:
        raise InputError("needs a table of your own runs.", "column")
    if report is not None:
        check_writable(Path(report), VALIDATION_REPORT, "report", [runs, calibration])
    constants, tables = load_constants(calibration), bundled_tables() if runs is None else [Path(runs)]
    validations = []
    with progress("Predicting runs", len(tables)) as advance:
        for table in tables:
            validations.append(validate_table(table, None if models is None else Path(models), constants, chosen))
            advance()

    rows = [_row(validation, index) for validation in validations for index in range(len(validation.runs))]
    pairs = zip(rows, (run for validation in validations for run in validation.runs), strict=True)
    errors = [_named_error(run, row["error"]) for row, run in pairs if "error" in row]
    warnings = [warning for validation in validations for warning in validation.warnings]
    if len(errors) == len(rows):
        raise InputError(map(Problem, [f"{runs}: no run can be predicted. {errors[0]}", *warnings]))
    if errors:
        warnings += [f"{show.plural(len(errors), 'run')} could not be predicted, and count as 100% wrong."]
    describe = partial(validate_document, validations, [note.what for note in calibration_notes(constants)])
    if report is not None:
        from ridgeline._report.render.page import write_page

        write_page(Path(report), "Predicted against measured", describe(on_page=True), VALIDATION_REPORT)
    return ValidateResult(
        rows=rows,
        summary={_summary_key(each, found): _summary(each, found) for each in validations for found in each.scores},
        tables=[each.reading for each in validations if each.reading],
        warnings=warnings + errors[:_ERRORS_SHOWN],
        _describe=partial(copy, describe()),  # worded now, since the suites behind it do not pickle
    )
