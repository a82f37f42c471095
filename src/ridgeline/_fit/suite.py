"""What `validate`, the refit and `calibrate` need to know about a kind of table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.tables import InputTable
from ridgeline._cost.constants import Constants
from ridgeline._spec.model import Model

Predicted = Mapping[str, Array]  # by column; the last axis runs over the runs
ModelFinder = Callable[[str], Model]
Cells = dict[str, Any]  # a row of a user's table, by column; each column has a type of its own


@dataclass(frozen=True)
class MeasuredRun:
    id: str
    source: str
    measured: Mapping[str, float | str]  # only the cells that are filled in
    setup: Any = None  # what the suite predicts from; it never holds the id, the source or a measurement
    error: str | None = None  # why there is no setup
    has_id: bool = True  # or `id` is its line


def cells(table: InputTable, words: Sequence[str], counts: Sequence[str], reals: Sequence[str] = ()) -> list[Cells]:
    """Each row's cells by column, with None for an empty one."""
    columns: dict[str, list[str | float | None]] = {name: [cell or None for cell in table.text(name)] for name in words}
    for name in (*counts, *reals):
        numbers = table.numbers(name, whole=name in counts, minimum=0).tolist()
        columns[name] = [None if np.isnan(cell) else int(cell) if name in counts else cell for cell in numbers]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def log_errors(runs: Sequence[MeasuredRun], predicted: Predicted, column: str) -> Array:
    """ln(predicted / measured), and 0 where either is missing."""
    measured = np.array([run.measured.get(column, np.nan) for run in runs], dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.log(predicted[column] / measured), nan=0.0, posinf=0.0, neginf=0.0)


@dataclass(frozen=True)
class Linear:
    """A run's figures at some values of the constants, and their slopes there, between logarithms."""

    names: tuple[str, ...]
    values: Array
    figures: Mapping[str, float]
    slopes: Mapping[str, Array]  # by column, with an entry for each name
    # By column, how many times a queue magnifies an error in the costs. The fit weighs the error in the costs.
    leverage: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Suite:
    name: str  # of the bundled table
    more_tables: tuple[str, ...] = ()  # other bundled tables of this kind, which are fitted with it
    areas: tuple[str, ...]  # how the names of the constants that it fits begin
    marks: tuple[str, ...] = ()  # columns that only this kind of table has
    settings: tuple[str, ...] = ()  # every other column that it reads, but id and source
    # Measured columns, each with the scatter that no model explains, as a logarithm. None is scored but not fitted.
    scatter: Mapping[str, float | None]
    # Reads the table's columns, and returns a function from a row's index to its setup. Both may raise InputError.
    reader: Callable[[InputTable, ModelFinder], Callable[[int], object]] = lambda table, find_model: lambda row: None
    # Predicts runs that share a group. NaN is "no prediction". Columns of trial values give a row each.
    predict: Callable[[Sequence[Any], Constants], Predicted]
    group: Callable[[Any], Hashable] = id
    # Where one source measured unrelated machines, what tells them apart. The fit takes each as a source.
    machine: Callable[[Any], str] = lambda setup: ""
    on_a_network: Callable[[Any], bool] = lambda setup: False  # the run crosses one, and so shows its faults
    # For runs too slow to predict at each step of a fit: `_fit.linear` fits on these, and renews them a few times.
    linearise: Callable[[Any, Constants], Linear] | None = None
    labels: tuple[str, ...] = ()  # measured columns that hold words
    iterations: int = 25  # of a fit from the declared values
    # Its fit has several minima, so a fit that leaves a source out must not start from one that saw it.
    starts_afresh: bool = False
    # Its runs are many graphs from many sources, so the fit takes long steps, and left-out fits share its last tangent.
    on_tangents: bool = False
    # For a column of words, how far each run's prediction contradicts it, in standard deviations.
    penalties: Mapping[str, Callable[[Sequence[MeasuredRun], Predicted], Array]] = field(default_factory=dict)
    # More keys for a run's entry in `rows`, from its predictions: {"predicted": {...}, "range": {...}}.
    extras: Callable[[Mapping[str, float]], dict[str, dict[str, object]]] = lambda predicted: {}
    # Constants that are set and not fitted, from the runs, their left-out predictions and `fitted_COLUMN`.
    settle: Callable[[Sequence[MeasuredRun], Predicted], dict[str, float]] = lambda runs, held_out: {}
    # For a calibration:
    also_calibrates: tuple[str, ...] = ()  # areas that another suite fits
    traits: Callable[[Any], list[str]] = lambda setup: []  # what a run vouches for
    accelerators: Callable[[Any], int] = lambda setup: setup.cluster.accelerators
    apart: tuple[str, ...] = ()  # measured columns with constants of their own, which are fitted after the times
    sweeps: bool = False  # the runs of a group are points on one curve, and so count as one piece of evidence


def grouped(suite: Suite, runs: Sequence[MeasuredRun]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index, run in enumerate(runs):
        if run.setup is not None:
            groups.setdefault(suite.group(run.setup), []).append(index)
    return list(groups.values())


def predict_runs(suite: Suite, runs: Sequence[MeasuredRun], constants: Constants) -> dict[str, Array]:
    """Every predicted column, with NaN for a run that has no setup."""
    columns = {column: np.full(len(runs), np.nan) for column in suite.scatter}
    for members in grouped(suite, runs):
        for column, values in suite.predict([runs[index].setup for index in members], constants).items():
            columns.setdefault(column, np.full(len(runs), np.nan))[members] = values
    return columns
