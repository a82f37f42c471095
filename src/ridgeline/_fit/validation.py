"""Predicts a table of runs and scores it."""

from dataclasses import dataclass
from pathlib import Path

from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import TableReading
from ridgeline._cost.constants import Constants
from ridgeline._fit.open_load import overload_right
from ridgeline._fit.outcomes import Outcomes, outcomes
from ridgeline._fit.record import read_record
from ridgeline._fit.runs import BUNDLED, SUITES, bundled_paths, find_suite, read_runs, table_warnings
from ridgeline._fit.scoring import Score, scores
from ridgeline._fit.suite import MeasuredRun, Predicted, Suite, predict_runs


@dataclass(frozen=True, kw_only=True)
class Validation:
    suite: Suite
    name: str  # of the bundled table, or of the kind of a user's
    runs: list[MeasuredRun]
    predicted: Predicted
    scores: list[Score]
    held_out: dict[str, Score]  # by column, for bundled runs: as the refit scored each source with it left out
    outcomes: Outcomes | None
    overload_right: float | None  # the share of open loads that are rightly called too much, or not
    reading: TableReading | None  # of a user's table
    warnings: list[str]


def _held_out(suite: Suite, runs: list[MeasuredRun]) -> dict[str, Score]:
    own, stored = {run.source for run in runs}, read_record(suite.name).held_out
    return {column: Score(column, [each for each in found if each.source in own]) for column, found in stored.items()}


def validate_table(path: Path, models: Path | None, constants: Constants, chosen: ColumnChoices = ()) -> Validation:
    suite, runs, table = read_runs(path, models, chosen=chosen)
    predicted = predict_runs(suite, runs, constants)
    return Validation(
        suite=suite,
        name=path.stem if path.parent == BUNDLED else suite.name,
        runs=runs,
        predicted=predicted,
        scores=scores(suite, runs, predicted),
        held_out=_held_out(suite, runs) if path.parent == BUNDLED and not constants.calibration else {},
        outcomes=outcomes(runs, predicted) if "outcome" in suite.labels else None,
        overload_right=overload_right(runs, predicted),
        reading=None if path.parent == BUNDLED else table.reading,
        warnings=[] if path.parent == BUNDLED else table_warnings(table),
    )


def bundled_tables() -> list[Path]:
    return [path for name in SUITES for path in bundled_paths(find_suite(name))]
