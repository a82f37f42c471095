"""`plan`: one workload from storage to cooling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack, overload

from ridgeline._api.plan_comparison import PlanComparison, plan_comparison
from ridgeline._api.plan_result import PlanResult, plan_result
from ridgeline._base import units
from ridgeline._base.errors import InputError
from ridgeline._base.option_table import ColumnMap
from ridgeline._base.options import check
from ridgeline._base.outputs import PROPOSAL, check_folder, check_writable, write_folder
from ridgeline._cost.calibration import load_constants
from ridgeline._plan.outcome import Plan
from ridgeline._plan.planner import make_plan
from ridgeline._report.plan.document import plan_document
from ridgeline._report.plan.job import job_report
from ridgeline._spec.commands import PlanFlags
from ridgeline._spec.config_facts import ImportedConfig
from ridgeline._spec.prices import choose_prices, share_choices
from ridgeline._spec.workload import DEFAULT_EXAMPLE, Workload, example_path, read_settings, read_workload
from ridgeline._spec.workload_tables import JOBS

__all__ = ["PlanComparison", "PlanResult", "plan"]

Source = str | Path | Mapping[str, object]

_OF_THE_EXAMPLE = (
    f"No file or model is given, so every key that is not set comes from the example {DEFAULT_EXAMPLE}, with its count"
    " of accelerators. `ridgeline init` writes it out."
)


def _planned(workload: Workload, prices: str | Path | None, calibration: str | Path | None, *, studied: bool) -> Plan:
    """A mistake in a flag names the flag, and one in the file names its key."""
    tables, keys = workload.tables, [node.accelerator.key for node in workload.nodes]
    flagged_prices = choose_prices(keys, prices, chosen=tables.cost.column) if prices else None
    flagged_constants = load_constants(calibration) if calibration else None
    try:
        constants = flagged_constants or load_constants(tables.cluster.calibration)
        return make_plan(
            workload,
            constants,
            flagged_prices or choose_prices(keys, tables.cost.prices, chosen=tables.cost.column),
            studied=studied,
        )
    except InputError as error:
        raise workload.locate(error) from None


def _name_a_job(settings: Mapping[str, object]) -> bool:
    """By a model, or by any key of a job's table that the default example lacks."""
    tables = {key.partition(".")[0] for key, value in settings.items() if value is not None} & set(JOBS)
    if any(settings.get(f"{table}.model") is not None for table in tables):
        return True
    return bool(tables) and tables != {read_workload(example_path(DEFAULT_EXAMPLE)).job_table}


def _seeded(workload: Workload, seed: int | str | None) -> Workload:
    number = None if seed is None else units.parse_whole(seed, "seed", allow_zero=True)
    draws = number is not None and "seed" in workload.job.options
    return workload.changed({f"{workload.job_table}.seed": number}) if draws else workload


def _mapped(workload: Workload, column: ColumnMap, prices: str | Path | None) -> Workload:
    """The flag replaces the file's key for each table of which it names a column."""
    chosen, log = check(PlanFlags, {"column": column}).column, getattr(workload.job, workload.job.own_table, None)
    shares = share_choices(chosen, prices or workload.tables.cost.prices, log)
    keys = ("cost.column", f"{workload.job_table}.column")
    return workload.changed({key: share for key, share in zip(keys, shares, strict=True) if share})


def _imported(config: Path) -> ImportedConfig:
    from ridgeline._rl.configs import read_rl_config

    return read_rl_config(config)


def _written(found: Plan, folder: Path) -> tuple[Plan, list[Path]]:
    if (files := job_report(found).files()) is None:
        raise InputError(
            "saves the settings of an [rl] workload. `train` and `serve` write the other launches.", "write"
        )
    nothing = [f"Nothing is written to {folder}, since the job does not fit."]
    warnings = write_folder(folder, files, "a job's settings", "write") if files else nothing
    return replace(found, warnings=[*found.warnings, *warnings]), [folder / name for name in files]


class _PlanOptions(TypedDict, total=False):
    example: str | None
    config: str | Path | None
    write: str | Path | None
    on: str | Path | list[str] | None
    prices: str | Path | None
    column: ColumnMap
    calibration: str | Path | None
    seed: int | str | None
    report: str | Path | None
    assumptions: bool
    set: Mapping[str, object] | Sequence[str] | None
    full: bool


@overload
def plan(file: Source | None = None, **options: Unpack[_PlanOptions]) -> PlanResult: ...
@overload
def plan(file: Sequence[Source], **options: Unpack[_PlanOptions]) -> PlanResult | PlanComparison: ...
def plan(
    file: Source | Sequence[Source] | None = None,
    *,
    example: str | None = None,
    config: str | Path | None = None,
    on: str | Path | list[str] | None = None,
    prices: str | Path | None = None,
    column: ColumnMap = None,
    calibration: str | Path | None = None,
    seed: int | str | None = None,
    report: str | Path | None = None,
    write: str | Path | None = None,
    assumptions: bool = False,
    set: Mapping[str, object] | Sequence[str] | None = None,
    full: bool = False,
) -> PlanResult | PlanComparison:
    """Follows a workload through the nine stages, finds the best way to run it, and reruns it with remedies.

    A workload is a file, a dict of its tables, or a bundled example. A list of two or more gives a `PlanComparison`.
    `on`, `prices`, `calibration` and `seed` replace what the file says, and `set` any key, as a remedy's `settings`
    spell them. `report` also writes the proposal, as one HTML page. With `full` the text has everything, and with
    `assumptions` every default, with its key and source. `config` is a verl or NeMo-RL config, which fills the keys
    that are left out, and `write` saves that framework's settings in a folder. With no workload, a `set` that names a
    model is the whole workload.
    """
    sources = [file] if isinstance(file, str | PathLike | Mapping) else list(file or ())
    if sources and example is not None:
        raise InputError("cannot go with a workload file. Choose one.", "example")
    if write is not None and len(sources) > 1:
        raise InputError("saves the settings of one workload. Give one file.", "write")
    if write is not None:
        check_folder(Path(write), "write")
    if report is not None and len(sources) > 1:
        raise InputError("is the proposal of one workload. Give one file.", "report")
    if report is not None:
        files = [source for source in sources if not isinstance(source, Mapping)]
        check_writable(Path(report), PROPOSAL, "report", [*files, prices, calibration, config])
    settings = read_settings(set or {})
    imported = None if config is None else _imported(Path(config))
    implied = not (sources or example or imported or _name_a_job(settings))
    sources = sources or [example_path(example or DEFAULT_EXAMPLE) if example or implied else {}]
    workloads = [
        _seeded(read_workload(source if isinstance(source, Mapping) else Path(source), on, settings, imported), seed)
        for source in sources
    ]
    workloads = [_mapped(workload, column, prices) for workload in workloads]
    if len(workloads) > 1:
        return plan_comparison([_planned(workload, prices, calibration, studied=False) for workload in workloads])
    found = _planned(workloads[0], prices, calibration, studied=True)
    if implied and settings:
        found = replace(found, alerts=[_OF_THE_EXAMPLE, *found.alerts], warnings=[_OF_THE_EXAMPLE, *found.warnings])
    if report is not None:
        from ridgeline._report.proposal.document import write_proposal

        write_proposal(Path(report), found)
    found, written = (found, []) if write is None else _written(found, Path(write))
    describe = partial(plan_document, found, full=full, sourced=assumptions, report=report, written=written)
    return plan_result(found, describe, written)
