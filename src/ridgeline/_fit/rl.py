"""Runs of reinforcement learning: the time of a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ridgeline._base.errors import InputError
from ridgeline._base.options import check
from ridgeline._base.tables import InputTable
from ridgeline._cost.constants import Constants, declarations, default_constants
from ridgeline._fit.suite import Cells, ModelFinder, Predicted, Suite, cells
from ridgeline._fit.training import run_cluster
from ridgeline._rl.search import Planner
from ridgeline._rl.setup import settle_rl
from ridgeline._rl.step import RlStep
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.model import Model
from ridgeline._spec.rl_job import RlJob

_SAME_WORDS = ("model", "algorithm", "placement", "precision", "generation_precision", "engine", "recompute")
_SAME_COUNTS = ("prompts", "samples_per_prompt", "train_batch", "max_response_tokens", "off_policy_steps")
_LAYOUT = ("generation_tp", "generation_ep", "tp", "pp", "cp", "ep")
_WORDS = (*_SAME_WORDS, "accelerator", "framework", "trainer", "reference_model", "critic")
_POOLS = ("accelerators", "per_node", "generation_accelerators", "training_accelerators")
_COUNTS = (*_SAME_COUNTS, *_LAYOUT, *_POOLS, "max_total_tokens")
_REALS = ("mean_prompt_tokens", "mean_response_tokens", "gpu_memory_utilization")
_PROMPT_TOKENS = 128  # where a row gives none


@dataclass(frozen=True, eq=False)
class RlRun:
    job: RlJob
    model: Model
    cluster: Cluster


def _job(row: Cells) -> RlJob:
    prompt_tokens, mean = round(row["mean_prompt_tokens"] or _PROMPT_TOKENS), row["mean_response_tokens"]
    settings = {name: row[name] for name in (*_SAME_WORDS, *_SAME_COUNTS, *_LAYOUT, "gpu_memory_utilization")}
    settings |= {"prompt_tokens": prompt_tokens, "response_tokens": mean and round(mean), "stack": row["trainer"]}
    settings |= {
        name: row[name] and row[name].lower() in ("true", "yes", "1") for name in ("reference_model", "critic")
    }
    settings["max_total_tokens"] = row["max_total_tokens"]
    if row["placement"] == "separate":
        settings["generation_accelerators"] = row["generation_accelerators"]
    return check(RlJob, settings)


def _reader(table: InputTable, find_model: ModelFinder) -> Callable[[int], RlRun]:
    rows = cells(table, _WORDS, _COUNTS, _REALS)

    def read(index: int) -> RlRun:
        row = rows[index]
        job = _job(row)
        cluster = run_cluster(row["accelerator"] or "", row["accelerators"], None, None)
        run = RlRun(job, find_model(job.model), cluster)
        _as_run(run, _Others(default_constants()))  # a row that cannot be launched says so here
        return run

    return read


class _Others:
    """Constants that are equal if they differ only in those that are fitted here, on which no simulation rests."""

    def __init__(self, constants: Constants) -> None:
        fixed = {name: value for name, value in constants.values.items() if name not in _FITTED}
        self.constants = replace(constants, values={**default_constants().values, **fixed}, reads=None)
        self.key = tuple(sorted(fixed.items()))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Others) and other.key == self.key


_FITTED = {name for name, entry in declarations().items() if name.startswith("rl.") and entry.spread}


@lru_cache(maxsize=256)
def _as_run(run: RlRun, others: _Others) -> RlStep:
    """Its pools are taken as given, since it did start."""
    planner, job = Planner(settle_rl(run.job, run.model, others.constants), others.constants), run.job
    if not job.generation_accelerators:
        return planner.search(run.cluster).best
    if job.generation_accelerators >= run.cluster.accelerators:
        raise InputError("leaves no accelerator to train.", "generation_accelerators")
    return planner.separate(run.cluster, job.generation_accelerators)[0]


def _predict(runs: Sequence[RlRun], constants: Constants) -> Predicted:
    (run,) = runs
    step = _as_run(run, _Others(constants))
    if not step.generation.generator.holds_the_longest:
        return {"step_s": np.full(1, np.nan)}
    step = replace(step, constants=constants)
    phases_s, (low_s, high_s) = step.phases_s, step.range_s
    figures = {"step_s": step.step_s, "low_s": low_s, "high_s": high_s, "generation_s": phases_s["generation"]}
    figures |= {"logprob_s": phases_s["log_probabilities"], "reference_s": phases_s["reference"]}
    return {name: np.atleast_1d(value) for name, value in (figures | {"training_s": phases_s["training"]}).items()}


SUITE = Suite(
    name="rl",
    areas=("rl.",),
    marks=("samples_per_prompt",),
    settings=(*_WORDS, *_COUNTS, *_REALS),
    scatter={"step_s": 0.1},
    reader=_reader,
    predict=_predict,
    traits=lambda run: [run.cluster.accelerator.key],
)
