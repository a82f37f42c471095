"""Serving runs: each is simulated with the scheduler that `serve` uses, under the load that its row describes."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ridgeline._base.tables import InputTable
from ridgeline._cost.constants import Constants
from ridgeline._fit.open_load import kept_up
from ridgeline._fit.ranges import fit_range
from ridgeline._fit.scoring import FEWEST_RUNS
from ridgeline._fit.serving_rows import COUNTS, REALS, WORDS, Benchmark, read_benchmark
from ridgeline._fit.serving_run import simulate
from ridgeline._fit.serving_slopes import AREAS, linearised
from ridgeline._fit.suite import MeasuredRun, ModelFinder, Predicted, Suite, cells
from ridgeline._serving.engine.confidence import COLUMNS, SEPARATE_POOLS, features, traits

_SCATTER = {
    "output_tokens_per_s": 0.07,
    "tpot_ms": 0.07,
    "ttft_ms": 0.2,
    "power_w": 0.07,
    "tpot_p99_ms": None,
    "ttft_p99_ms": None,
}


def _reader(table: InputTable, find_model: ModelFinder) -> Callable[[int], Benchmark]:
    rows = cells(table, WORDS, COUNTS, REALS)
    return lambda index: read_benchmark(rows[index], find_model)


def _predict(benchmarks: Sequence[Benchmark], constants: Constants) -> Predicted:
    figures = [simulate(benchmark, constants).figures for benchmark in benchmarks]
    return {name: np.array([each.get(name, math.nan) for each in figures]) for name in (*_SCATTER, "overloaded")}


def _extras(predicted: Mapping[str, float]) -> dict[str, dict[str, object]]:
    """Only an open load can be too much."""
    overloaded = predicted["overloaded"]
    return {} if math.isnan(overloaded) else {"predicted": {"overloaded": "yes" if overloaded else "no"}}


def _settled(runs: Sequence[MeasuredRun], held_out: Predicted) -> dict[str, float]:
    benchmarks = [run.setup for run in runs if run.setup is not None]
    replicas = [each.replica for each in benchmarks]
    backed = Counter(name for each in replicas for name in (each.engine, each.node.accelerator.family))
    seen = Counter(name for each in replicas for name in features(each))
    seen.update(SEPARATE_POOLS for each in benchmarks if each.prefill)
    backed.update({name: count for name, count in seen.items() if count >= FEWEST_RUNS})
    ranges = (fit_range(runs, held_out, column, counts=kept_up) for column in COLUMNS.values())
    widths = {name: width for each in ranges for name, width in each.items()}
    return widths | {f"serving.runs@{name}": count for name, count in backed.items()}


SUITE = Suite(
    name="serving",
    more_tables=("open_load", "pools"),
    areas=("serving.", "power."),
    marks=("input_tokens", "output_tokens"),
    settings=(*WORDS, *COUNTS, *REALS),
    scatter=_SCATTER,
    reader=_reader,
    predict=_predict,
    linearise=linearised,
    labels=("overloaded",),
    extras=_extras,
    iterations=15,
    settle=_settled,
    also_calibrates=AREAS,
    traits=lambda benchmark: traits(benchmark.replica) + ([SEPARATE_POOLS] if benchmark.prefill else []),
    accelerators=lambda benchmark: benchmark.replica.accelerators,
    apart=("power_w",),
)
