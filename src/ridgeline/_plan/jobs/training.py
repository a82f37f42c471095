"""A training run: the best layout on a cluster, fed from a store and saved against failures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

from ridgeline._base import show
from ridgeline._base.quantity import Quantity
from ridgeline._plan import sizing
from ridgeline._plan.advice.feed import feed_trials
from ridgeline._plan.basis import Basis
from ridgeline._plan.chain.follow import follow_chain
from ridgeline._plan.chain.housing import step_network_stage, workload_cluster
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import AcceleratorPool, Run, SizedBy
from ridgeline._plan.jobs import training_trials
from ridgeline._plan.roofline import Roofline, kernel_points, roofline_of
from ridgeline._plan.stage import Stage
from ridgeline._plan.stepped import Pace, RunFigures, SteppedJob
from ridgeline._plan.trial import Trial
from ridgeline._spec.assumption import guess
from ridgeline._spec.training_job import TrainingJob
from ridgeline._spec.workload import Workload
from ridgeline._training.advice import HardwareRequest, scaling
from ridgeline._training.launch import training_launch
from ridgeline._training.launch.job import Launch
from ridgeline._training.memory import host_room_bytes
from ridgeline._training.pruning import pruned_search
from ridgeline._training.search import Estimate, Search

_FROZEN_BYTES, _TRAINED_BYTES = 0.5, 12  # the least that a parameter can take
_TOKENS_PER_PARAMETER = 20
_USUAL_SAMPLES = {"vision": 115_305_030, "other": 100_000}  # 90 epochs of ImageNet; a fine-tuning set


def _run_samples(best: Estimate, defaults: Defaults) -> float:
    """In whole steps, as `train` counts them."""
    setup, batch = best.setup, float(best.setup.global_batch)
    if best.steps:
        return best.steps * batch
    if setup.model.kind == "decoder" and not setup.lora_rank:
        tokens = _TOKENS_PER_PARAMETER * setup.model.active_parameters
        source = guess(f"{_TOKENS_PER_PARAMETER} tokens a parameter")
        samples, length, key = tokens / float(setup.seq_len), Quantity(tokens, "count", "token"), "training.tokens"
    else:
        samples = _USUAL_SAMPLES.get(setup.model.kind, _USUAL_SAMPLES["other"])
        source, length, key = guess("a usual run"), Quantity(samples, "count", "sample"), "training.samples"
    defaults.note("Length of the run", length, source, key)
    defaults.warnings.append(f"The file gives no length, so time and cost are for {length}. Set {key}.")
    return math.ceil(samples / batch) * batch


def _memory_stage(best: Estimate) -> Stage:
    cluster, peak_bytes = best.setup.cluster, best.peak_memory_bytes
    has_bytes, measure = cluster.accelerator.memory_bytes, "device memory"
    if best.fits:
        share = show.percent(best.breakdown["memory"])
        note = f"The layout holds {show.gib(peak_bytes)} of {show.gib(has_bytes)}; bandwidth limits {share} of a step."
    elif peak_bytes > has_bytes:
        note = f"As asked, it needs at least {show.gib(peak_bytes)}, and each accelerator has {show.gib(has_bytes)}."
    else:
        peak_bytes, has_bytes, measure = best.host_bytes, host_room_bytes(cluster), "a host's memory"
        note = f"Offloading needs {show.gib(peak_bytes)} of host memory, and a node has {show.gib(has_bytes)}."
    return Stage(peak_bytes, has_bytes, measure, "bytes", exceeded=not best.fits, note=note)


def _compute_stage(best: Estimate) -> Stage:
    flops_per_s, bubble = best.model_flops / best.step_s, best.breakdown["bubble"]
    note = f"Arithmetic limits {show.percent(best.breakdown['compute'])} of a step"
    note += f", and the pipeline's bubble takes {show.percent(bubble)}" if bubble else ""
    note += f"; MFU is {show.percent(best.mfu)}."
    return Stage(flops_per_s, flops_per_s / best.mfu, "arithmetic", "FLOP/s", note=note)


def _network_stage(best: Estimate) -> Stage:
    micro_batches = float(best.setup.micro_batches(best.layout))
    kernels_s = best.breakdown_s["compute"] + best.breakdown_s["memory"]
    return step_network_stage(best.ledger, best.traffic, micro_batches, float(best.layout.pp), kernels_s)


@dataclass(frozen=True, kw_only=True)
class TrainingFigures(RunFigures):
    mfu: float
    launch: Launch | None  # as `train` gives it


@dataclass(frozen=True, kw_only=True)
class Training(SteppedJob):
    search: Search

    @staticmethod
    def size(workload: Workload, basis: Basis) -> Run:
        asked = cast(TrainingJob, workload.job)
        each_bytes = _FROZEN_BYTES if asked.lora_rank or asked.offload else _TRAINED_BYTES
        follow = partial(Training.follow, workload, basis)
        return sizing.size_run(
            workload, sizing.Sizable(follow, workload.model.parameters * each_bytes, asked.global_batch)
        )

    @staticmethod
    def follow(workload: Workload, basis: Basis, accelerators: int, step_scale: float = 1.0) -> Run:
        asked, cluster = cast(TrainingJob, workload.job), workload_cluster(workload, accelerators)
        found = basis.once((asked, cluster), partial(pruned_search, asked, workload.model, cluster, basis.constants))
        best, defaults = found.best, Defaults(basis.constants)
        seq_len, batch = int(best.setup.seq_len), float(best.setup.global_batch)
        pace = Pace(
            cluster=cluster,
            step_s=best.step_s,
            step_range_s=best.step_range_s,
            breakdown_s=best.breakdown_s,
            accelerator_w=best.accelerator_power_w,
            steps=round(_run_samples(best, defaults) / batch),
            samples=batch,
            sample_tokens=seq_len,
            loader_batch=float(best.layout.micro_batch),
            units=batch * seq_len,
            unit="tokens" if best.tokens_per_s else "samples",
            trained_parameters=best.trained_parameters,
            host_bytes=best.host_bytes,
            stages={"memory": _memory_stage(best), "compute": _compute_stage(best), "network": _network_stage(best)},
        )
        job = Training.paced(
            workload,
            basis,
            pace,
            step_scale,
            defaults,
            pools=[AcceleratorPool("training", accelerators)],
            layout=best.layout.describe(),
            memory_bytes=best.memory_bytes,
            assumptions=best.setup.assumptions,
            warnings=found.warnings,
            alerts=found.warnings,
            search=found,
        )
        return follow_chain(job)

    @property
    def _hardware(self) -> HardwareRequest:
        given, count = self.workload.tables.cluster, self.demand.cluster.accelerators
        return HardwareRequest(self.workload.nodes[0], count, given.network, given.host_memory, given.network_kind)

    def trials(self, run: Run, sized_by: SizedBy) -> Iterator[Trial]:
        yield from training_trials.trials(run, self.search, sized_by)
        yield from feed_trials(run, self.feed, self.recovery)

    def trials_to_fit(self, run: Run) -> Iterator[Trial]:
        return training_trials.to_fit(run, self.search, self._hardware)

    def roofline(self) -> Roofline:
        best = self.search.best
        return roofline_of(self.demand.cluster.accelerator, best.setup.precision.arithmetic, kernel_points(best.ledger))

    def scaling(self) -> list[tuple[int, float]]:
        points = scaling(self.search, self._hardware) if self.search.best.fits else []
        return [(point.setup.cluster.accelerators, point.tokens_per_s or point.samples_per_s) for point in points]

    def figures(self, run: Run) -> dict[str, object]:
        best = self.search.best
        launch = training_launch(best.setup, best.layout, best.steps) if best.fits else None
        return {"training": TrainingFigures(**vars(self.run_figures()), mfu=best.mfu, launch=launch)}


JOB = Training
