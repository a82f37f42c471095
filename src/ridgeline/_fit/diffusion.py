"""Runs of diffusion models: a batch from prompts to pixels, or a training step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.errors import InputError, choose
from ridgeline._base.options import check
from ridgeline._base.tables import InputTable
from ridgeline._cost.constants import Constants, default_constants
from ridgeline._diffusion.batch import Batch, Sampling
from ridgeline._diffusion.pipelines import passes_of
from ridgeline._diffusion.splits import AXES, check_pins, splits
from ridgeline._fit.suite import Cells, ModelFinder, Predicted, Suite, cells
from ridgeline._fit.training import TrainingRun, launched, predict_launches, run_cluster
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.models.diffusion import at_size
from ridgeline._spec.precision import find_precision
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.setup import settle
from ridgeline._training.stacks import find_stack, stacks

_WORDS = ("task", "framework", "model", "accelerator", "precision", "sharding", "recompute", "compiled")
_COUNTS = ("accelerators", "height", "width", "frames", "text_tokens", "steps", "passes_per_step", "batch")
_LAYOUT = (*AXES, "tp", "dp")
_UNREAD = ("latent_tokens",)  # the size gives it


@dataclass(frozen=True)
class DiffusionRun:
    cluster: Cluster
    work: Batch | TrainingRun


def _is_on(cell: str | None) -> bool:
    return (cell or "").lower() in ("true", "yes", "1")


def _sharing(row: Cells, cluster: Cluster) -> int:
    """Accelerators that share one sample's tokens and its guidance."""
    replicas = (row["dp"] or 1) * (row["tp"] or 1)
    if cluster.accelerators % replicas:
        raise InputError(f"tp x dp is {replicas}, which does not divide {cluster.accelerators} accelerators.")
    return cluster.accelerators // replicas


def _training(row: Cells, model: DiffusionModel, cluster: Cluster) -> TrainingRun:
    known = find_stack(row["framework"] or "").name in stacks()
    settings = {name: row[name] for name in ("model", "precision", "sharding", "recompute", "tp")}
    settings |= {"global_batch": row["batch"], "stack": row["framework"] if known else None}
    settings |= {"cp": _sharing(row, cluster) if row["dp"] else None, "compile": _is_on(row["compiled"])}
    job = check(TrainingJob, settings | {"context_exchange": "ring" if (row["ring"] or 1) > 1 else "ulysses"})
    return launched(job, settle(job, model, cluster))


def _generation(row: Cells, model: DiffusionModel, cluster: Cluster) -> Batch:
    """Where the row leaves the split open, the fastest."""
    sampling = Sampling(
        model=model,
        steps=row["steps"] or model.usual_steps,
        passes=row["passes_per_step"] or passes_of(model, row["guidance_scale"]),
        precision=find_precision(row["precision"] or "bf16"),
        compiled=_is_on(row["compiled"]),
    )
    check_pins(sampling, row)
    shards, size = cluster.accelerators if row["sharding"] == "zero3" else 1, (row["batch"] or 1) / (row["dp"] or 1)
    ways = [
        replace(way, tp=row["tp"] or 1, weight_shards=shards) for way in splits(sampling, _sharing(row, cluster), row)
    ]
    if not ways:
        raise InputError(f"ulysses x ring x cfg_parallel x tp x dp must be its {cluster.accelerators} accelerators.")
    return min(
        (Batch(sampling, way, size, cluster, default_constants()) for way in ways), key=lambda each: each.seconds
    )


def _reader(table: InputTable, find_model: ModelFinder) -> Callable[[int], DiffusionRun]:
    rows = cells(table, _WORDS, (*_COUNTS, *_LAYOUT), ("guidance_scale",))

    def read(index: int) -> DiffusionRun:
        row = rows[index]
        size = (row["width"], row["height"]) if row["width"] and row["height"] else None
        model = at_size(find_model(row["model"] or ""), size, row["frames"], row["text_tokens"])
        if not isinstance(model, DiffusionModel):
            raise InputError(f"{model.name} is not a diffusion model.", "model")
        cluster = run_cluster(row["accelerator"] or "", row["accelerators"], None, None)
        trains = choose(row["task"] or "generate", ("generate", "train"), "task", "task") == "train"
        return DiffusionRun(cluster, (_training if trains else _generation)(row, model, cluster))

    return read


def _predict(runs: Sequence[DiffusionRun], constants: Constants) -> Predicted:
    (run,) = runs
    if isinstance(run.work, TrainingRun):
        return {"seconds": predict_launches([run.work], constants)["step_s"], "power_w": np.full(1, np.nan)}
    batch = replace(run.work, constants=constants)
    power_w = batch.power_w
    return {"seconds": np.atleast_1d(batch.seconds), "power_w": np.atleast_1d(np.nan if power_w is None else power_w)}


SUITE = Suite(
    name="diffusion",
    areas=("diffusion.",),
    marks=("height", "width"),
    settings=(*_WORDS, *_COUNTS, *_LAYOUT, *_UNREAD, "guidance_scale"),
    scatter={"seconds": 0.06, "power_w": None},
    reader=_reader,
    predict=_predict,
    traits=lambda run: [run.cluster.accelerator.key],
)
