"""`ridgeline.calibrate`: refit the constants on your own runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ridgeline._api.assumed import AssumedValue, assumed_values, sentences
from ridgeline._api.result import Result
from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem, choose
from ridgeline._base.option_table import ColumnMap
from ridgeline._base.options import check
from ridgeline._base.outputs import CALIBRATION, check_writable, is_one_of
from ridgeline._base.tables import TableReading
from ridgeline._cost.calibration_file import read_calibration, write_calibration
from ridgeline._fit.calibration import calibration_of, try_each_kind
from ridgeline._fit.calibration.gather import gather
from ridgeline._fit.calibration.summary import Errors, Refitted, errors, refitted, shortfalls
from ridgeline._fit.calibration.trial import CalibrationTrial
from ridgeline._report.calibrate import calibrate_document
from ridgeline._report.tables import columns_sentence
from ridgeline._serving.engine.profiles import ENGINES, engine_key
from ridgeline._spec.catalog import find_node
from ridgeline._spec.commands import CalibrateFlags, Stated
from ridgeline._spec.models import load_model

_CAUSES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class CalibratedRun:
    """One measurement, scaled like its column. `after` comes from a fit that never saw the run."""

    id: str
    kind: str
    column: str
    measured: float
    before: float | None
    after: float | None


@dataclass(frozen=True, kw_only=True, repr=False)
class CalibrateResult(Result):
    """`summary` has an entry for each measured column, and `status` one for each kind of run."""

    _table: str | None = "rows"

    status: dict[str, str]
    summary: dict[str, Errors]
    constants: list[Refitted]
    rows: list[CalibratedRun]
    out: Path | None
    assumptions: list[str]
    assumed: list[AssumedValue]  # the same, with their figures
    tables: list[TableReading]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _rows(trial: CalibrationTrial) -> list[CalibratedRun]:
    return [
        CalibratedRun(
            id=run.id,
            kind=trial.suite.name,
            column=column,
            measured=float(run.measured[column]),
            before=_known(trial.before[column][index]),
            after=_known(trial.after[column][index]),
        )
        for index, run in enumerate(trial.runs)
        for column in trial.suite.scatter
        if column in run.measured
    ]


def _stated(flags: CalibrateFlags) -> Stated:
    """Every name is looked up now, so that a mistake shows before the long work."""
    if flags.models is not None and not flags.models.is_dir():
        raise InputError(f"{flags.models} is not a folder.", "models")
    if flags.out is not None:
        if flags.out.suffix.lower() != ".toml":
            raise InputError(f"{flags.out}: the name must end in .toml.", "out")
        # An earlier calibration among the paths may be updated in place: the new one holds all of its runs.
        check_writable(flags.out, CALIBRATION, "out", [flags.on])
    if flags.on is not None:
        find_node(flags.on)
    if flags.model is not None:
        load_model(flags.model)
    engine = None if flags.engine is None else choose(engine_key(flags.engine), ENGINES, "engine", "engine")
    return Stated.of(vars(flags) | {"engine": engine})


def _worth_keeping(path: Path, places: Sequence[str | Path]) -> bool:
    """Whether a file holds what a failed calibration would lose: a fit, or runs that were not passed in again."""
    if not path.exists() or not path.stat().st_size:
        return False
    return bool(read_calibration(path).backing) or not is_one_of(path, places)


def calibrate(
    paths: str | Path | Sequence[str | Path],
    *,
    out: str | Path | None = None,
    models: str | Path | None = None,
    column: ColumnMap = None,
    on: str | Path | None = None,
    model: str | Path | None = None,
    accelerators: int | str | None = None,
    network: str | None = None,
    precision: str | None = None,
    tp: int | str | None = None,
    pp: int | str | None = None,
    seq_len: int | str | None = None,
    global_batch: int | str | None = None,
    micro_batch: int | str | None = None,
    sharding: str | None = None,
    recompute: str | None = None,
    stack: str | None = None,
    engine: str | None = None,
    concurrency: int | str | None = None,
    lengths: str | None = None,
    operation: str | None = None,
) -> CalibrateResult:
    """Refits the constants that your runs determine, and scores the result on runs left out of the fit.

    `paths` are tables in `validate`'s shape, training logs, serving benchmark results, nccl-tests output, earlier
    calibration files, or folders of them. `out` is the file to write, which other functions take as `calibration`.
    The arguments from `on` onward supply what a log does not say.
    """
    flags = check(CalibrateFlags, locals())
    places = [paths] if isinstance(paths, str | Path) else list(paths)
    stated, target = _stated(flags), flags.out
    found = gather([Path(place) for place in places], flags.models, stated, flags.column)
    trials = try_each_kind(found.runs)
    warnings = list(dict.fromkeys([*found.warnings, *(warning for trial in trials for warning in trial.warnings)]))
    trials = [trial for trial in trials if trial.distinct]
    if not trials:
        raise InputError(map(Problem, ["There is no measured run to calibrate on.", *warnings[:_CAUSES_SHOWN]]))
    if (given := stated.given(sorted(Stated.options))) and not found.logs:
        names = show.listing(given)
        warnings.append(f"No log was read, so nothing was changed by {names}. A table states its own settings.")
    feasible = any(trial.backing for trial in trials)
    if target is not None and not feasible and _worth_keeping(target, places):
        warnings.insert(0, f"{target} is left as it was, since these runs gave no calibration to replace it with.")
        target = None
    if target is not None:
        write_calibration(target, calibration_of(trials, found.tables), "out")
    assumptions = sentences(found.assumptions)
    blamed, read = [line for trial in trials for line in shortfalls(trial)], map(columns_sentence, found.readings)
    return CalibrateResult(
        status={trial.suite.name: trial.status for trial in trials},
        summary={column: entry for trial in trials for column, entry in errors(trial).items()},
        constants=[entry for trial in trials for entry in refitted(trial)],
        rows=[row for trial in trials for row in _rows(trial)],
        out=target,
        assumptions=assumptions,
        assumed=assumed_values(found.assumptions),
        tables=found.readings,
        warnings=list(dict.fromkeys([*found.warnings, *blamed, *warnings])),  # a misread table comes first
        feasible=feasible,
        _describe=partial(replace, calibrate_document(trials, target, [*read, *assumptions])),
    )
