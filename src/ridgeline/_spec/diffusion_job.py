"""A service that makes images or clips: the [diffusion] table of a workload file, and `serve` for such a model."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ridgeline._base import limits, units
from ridgeline._base import option_table as takes
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.option_table import SWITCH, TIME, WHOLE, one_of, option
from ridgeline._spec.canvas import CanvasOptions
from ridgeline._spec.model import Model
from ridgeline._spec.serving_job import ServingJob
from ridgeline._spec.shared_options import PRECISION, JobTable

_RANKS = WHOLE.within(1, 256)
_GUIDANCE = takes.quantity("N", units.COUNT, allow_zero=True).within(0, 1000)
_OFFLOAD = one_of(("none", "model", "layers"), "offload", sequential="layers", group="layers")


def _as_served(name: str) -> Any:
    return ServingJob.options[name]


class PipelineOptions(CanvasOptions):
    """What changes a pipeline's memory."""

    guidance: float | None = option(
        _GUIDANCE, "Diffusion: above 1, a second pass unless distilled.", unset="the model's"
    )
    offload: str = option(_OFFLOAD, "Diffusion: keep each idle part, or all layers, on the host.", "none")


class SamplingOptions(PipelineOptions):
    """What `serve` takes for a diffusion model alone."""

    steps: int | None = option(WHOLE.within(1, 10_000), "Diffusion: denoising steps.", unset="the model's")
    compile: bool = option(SWITCH, "Diffusion: use torch.compile.", False)
    ulysses: int | None = option(_RANKS, "Diffusion: ranks that trade tokens for heads.", unset="searched")
    ring: int | None = option(_RANKS, "Diffusion: ranks that pass keys round a ring.", unset="searched")
    cfg_parallel: int | None = option(WHOLE.within(1, 2), "Diffusion: ranks for the guided passes.", unset="searched")


def refuse_sampling(given: Mapping[str, object], model: Model) -> None:
    """For any other kind of model."""
    cause = f"is for diffusion models, and {model.name} is not one. Leave it out."
    typed = [name for name in SamplingOptions.options if given.get(name) is not None and given[name] is not False]
    if typed:
        raise InputError(Problem(cause, name) for name in typed)


class DiffusionJob(SamplingOptions, JobTable):
    foreign_keys: ClassVar[Mapping[str, str]] = {
        "checkpoint": "a service saves no checkpoints. Take the table out.",
        "requirements.deadline": "is for a training run. For the time of one image or clip, set diffusion.deadline.",
        "cluster.spare_nodes": "is for a training run. For spare replicas, set diffusion.spares.",
    }

    rate: float | None = option(takes.RATE.within(1e-6, 1e5), "Load: images or clips a second, or such as 30/min.")
    offline: int | None = option(WHOLE.within(1, 10**10), "Load: this many, all at once.")
    burstiness: float = _as_served("burstiness")
    deadline: float | None = option(TIME, "Target for one, with its wait; offline, for all.")
    percentile: float = _as_served("percentile")
    precision: str = option(PRECISION, "Of the transformer.", "bf16")
    replicas: int | None = option(WHOLE.within(1, limits.REPLICAS), "Copies of the pipeline.", unset="searched")
    spares: int = _as_served("spares")
    max_utilization: float = _as_served("max_utilization")
    max_num_seqs: int | None = option(WHOLE.within(1, 64), "Most in a batch.", unset="searched")
    seed: int = _as_served("seed")

    def problems(self) -> Iterator[Problem]:
        if self.rate and self.offline:
            yield Problem("cannot go with rate: each states the whole load. Choose one.", "offline")
        if not (self.rate or self.offline):
            yield Problem("no load is given. Give a rate such as 30/min, or offline.", "rate")
        if self.offline and self.burstiness != 1:
            yield Problem("needs a rate of arrivals.", "burstiness")
        if self.spares and self.replicas and self.spares >= self.replicas:
            yield Problem(f"must be fewer than the replicas ({self.replicas}), which include them.", "spares")
