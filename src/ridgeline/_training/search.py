"""Prices every valid layout in one prediction, and ranks them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ridgeline._base.categories import Category
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import native_format
from ridgeline._cost.ledger import Ledger
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import Layout
from ridgeline._spec.model import Model
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.confidence import caveats, memory_range_factor, step_range_s
from ridgeline._training.setup import Setup, settle
from ridgeline._training.space import valid_layouts
from ridgeline._training.stages import adapter_parameters
from ridgeline._training.step import accelerator_power_w, model_flops, predict_step

_TIGHT_HANDICAP = 1.05  # the estimate's error could sink a tight layout, so it has to win by 5%
_SHARDING_HANDICAP = 1.01  # for sharding and for each stage of it, so that a near tie goes to the simpler launch
_BATCH = 20_000  # layouts priced at once, which bounds memory


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One layout, in plain numbers."""

    job: TrainingJob
    setup: Setup
    layout: Layout
    fits: bool
    step_s: float
    step_range_s: tuple[float, float]
    breakdown_s: dict[Category, float]
    memory_bytes: dict[str, float]
    memory_range_factor: float
    host_bytes: float  # offloaded by each node
    model_flops: float  # of one step
    accelerator_power_w: float | None  # the mean draw of one; None where its TDP is not published
    ledger: Ledger  # one micro-batch through the whole model, on one tensor rank
    traffic: Ledger  # between replicas and stages: rows of part "layers" for each micro-batch, of part "step" once

    @property
    def peak_memory_bytes(self) -> float:
        return sum(self.memory_bytes.values())

    @property
    def memory_share(self) -> float:
        return self.peak_memory_bytes / self.setup.cluster.accelerator.memory_bytes

    @property
    def peak_memory_range_bytes(self) -> tuple[float, float]:
        return self.peak_memory_bytes / self.memory_range_factor, self.peak_memory_bytes * self.memory_range_factor

    @property
    def memory_verdict(self) -> Literal["fits", "tight", "does-not-fit"]:
        """Tight: the estimate fits, and the top of its range does not."""
        if not self.fits:
            return "does-not-fit"
        return "tight" if self.peak_memory_range_bytes[1] > self.setup.cluster.accelerator.memory_bytes else "fits"

    @property
    def mfu(self) -> float:
        """Against the dense peak of the format that the products run in."""
        cluster = self.setup.cluster
        peak = cluster.accelerator.flops_per_s[native_format(cluster.accelerator, self.setup.precision.arithmetic)]
        return self.model_flops / (self.step_s * cluster.accelerators * peak)

    @property
    def samples_per_s(self) -> float:
        return float(self.setup.global_batch) / self.step_s

    @property
    def tokens_per_s(self) -> float | None:
        return None if self.setup.model.counts_samples else self.samples_per_s * float(self.setup.seq_len)

    @property
    def steps(self) -> int | None:
        samples = self.job.tokens / self.setup.seq_len if self.job.tokens else self.job.samples
        return int(np.ceil(samples / self.setup.global_batch)) if samples else None

    @property
    def run_s(self) -> float | None:
        """With no failures, checkpoints or waits for data."""
        return self.steps * self.step_s if self.steps else None

    @property
    def run_range_s(self) -> tuple[float, float] | None:
        return (self.steps * self.step_range_s[0], self.steps * self.step_range_s[1]) if self.steps else None

    @property
    def shortfall(self) -> Literal["accelerator-memory", "host-memory"] | None:
        if self.fits:
            return None
        return "accelerator-memory" if self.memory_share > 1 else "host-memory"

    @property
    def breakdown(self) -> dict[Category, float]:
        return {name: seconds / self.step_s for name, seconds in self.breakdown_s.items()}

    @property
    def bottleneck(self) -> Category:
        return max(self.breakdown_s, key=self.breakdown_s.__getitem__)

    @property
    def trained_parameters(self) -> int:
        return adapter_parameters(self.setup) if self.setup.lora_rank else self.setup.model.parameters


def estimate(job: TrainingJob, setup: Setup, layout: Layout, constants: Constants) -> Estimate:
    step = predict_step(setup, layout, constants)
    low_s, high_s = step_range_s(setup, step, constants)
    return Estimate(
        job=job,
        setup=setup,
        layout=layout,
        fits=bool(step.fits),
        step_s=float(step.step_s),
        step_range_s=(float(low_s), float(high_s)),
        breakdown_s={name: float(seconds) for name, seconds in step.breakdown_s.items()},
        memory_bytes={name: float(size) for name, size in step.memory.items_bytes.items()},
        memory_range_factor=memory_range_factor(setup, constants),
        host_bytes=float(step.memory.host_bytes),
        model_flops=float(model_flops(setup)),
        accelerator_power_w=accelerator_power_w(setup, step, constants),
        ledger=step.ledger,
        traffic=step.traffic,
    )


@dataclass(frozen=True)
class Search:
    job: TrainingJob
    setup: Setup
    constants: Constants
    ranked: Layout  # those that fit, fastest first; then the rest, smallest first
    fitting: int

    @property
    def layouts_evaluated(self) -> int:
        return int(np.size(self.ranked.tp))

    @cached_property
    def best(self) -> Estimate:
        """The fastest layout that fits or, if none does, the one that comes nearest."""
        return estimate(self.job, self.setup, self.ranked.take(0), self.constants)

    def runners_up(self, count: int) -> list[Estimate]:
        """The best layout of each other split of the accelerators, since neighbours in a ranking differ little."""
        fitting = self.ranked.take(slice(self.fitting))
        kinds = np.column_stack([fitting.tp, fitting.pp, fitting.cp, fitting.ep, fitting.sharding])
        firsts = np.sort(np.unique(kinds, axis=0, return_index=True)[1])[1 : count + 1]
        return [estimate(self.job, self.setup, fitting.take(index), self.constants) for index in firsts]

    @property
    def warnings(self) -> list[str]:
        found = caveats(self.setup, self.constants)
        if self.best.memory_verdict == "tight":
            found.append("The top of the memory's range does not fit. Try a few steps before you rely on it.")
        return found


class LayoutScores(NamedTuple):
    fits: np.ndarray
    step_s: np.ndarray
    score: np.ndarray  # the step with its handicaps; or, where it does not fit, its share of memory

    def ranking(self, layouts: Layout) -> tuple[Layout, int]:
        return layouts.take(np.lexsort((self.score, ~self.fits))), int(self.fits.sum())


def scores(setup: Setup, layouts: Layout, constants: Constants) -> LayoutScores:
    parts, tight_share = [], 1 / memory_range_factor(setup, constants)
    for start in range(0, np.size(layouts.micro_batch), _BATCH):
        batch = layouts.take(slice(start, start + _BATCH))
        step = predict_step(setup, batch, constants)
        share = step.memory.peak_bytes / setup.cluster.accelerator.memory_bytes
        handicap = np.where(share > tight_share, _TIGHT_HANDICAP, 1) * _SHARDING_HANDICAP ** (
            batch.sharding + (batch.sharding > 0)
        )
        parts.append((step.fits, step.step_s, np.where(step.fits, step.step_s * handicap, share)))
    return LayoutScores(*map(np.concatenate, zip(*parts, strict=True)))


def rank(setup: Setup, layouts: Layout, constants: Constants) -> tuple[Layout, int]:
    """The layouts from best to worst, and how many of them fit."""
    return scores(setup, layouts, constants).ranking(layouts)


def search(job: TrainingJob, model: Model, cluster: Cluster, constants: Constants) -> Search:
    setup = settle(job, model, cluster)
    return Search(job, setup, constants, *rank(setup, valid_layouts(job, setup), constants))


def pinned(estimate: Estimate) -> TrainingJob:
    """The job with its defaults and its layout written out, so that a rerun changes nothing else."""
    layout = {name: value for name, value in estimate.layout.describe().items() if name != "dp"}
    return settled_job(estimate).model_copy(update=layout)


def settled_job(estimate: Estimate) -> TrainingJob:
    """The job with its defaults written out, since they follow the cluster's size and the job's other settings."""
    setup = estimate.setup
    seq_len = None if setup.model.counts_samples else int(setup.seq_len)
    defaults = {"seq_len": seq_len, "global_batch": int(setup.global_batch), "stack": setup.stack.name}
    return estimate.job.model_copy(update=defaults)
