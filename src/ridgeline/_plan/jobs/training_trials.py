"""Changes to a training job, its accelerators and its network."""

import math
from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._base.rerun import Setting, Settings
from ridgeline._plan.advice.hardware import other_part
from ridgeline._plan.advice.size import count_trials, network_trials
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.trial import Trial
from ridgeline._spec.layout import Layout
from ridgeline._training.advice import HardwareRequest, changes_that_fit
from ridgeline._training.search import Search

_MARGINS = (0.95, 0.99, 1.03)  # on a count that is scaled from another, since its layout may be better or worse
_LEAST_SAVING, _MOST_BATCH_CHANGE = 0.03, 0.15
_CHANGES_THE_JOB = "check that the model still converges"


def _in_words(flags: Settings) -> str:
    words = {
        "accelerators": "use {:,} accelerators",
        "on": "move to {}",
        "offload": "offload to host memory",
        "lora_rank": "train LoRA adapters of rank {}",
        "precision": "hold the frozen weights in {}",
        "seq_len": "cut sequences to {:,} tokens",
        "global_batch": "take a global batch of {:,}",
    }
    parts = [words[name].format(value) for name, value in flags.items() if value is not None]
    if freed := [name for name, value in flags.items() if value is None]:
        parts.append(f"let the search choose {show.listing(freed)}")
    return show.opening(show.listing(parts))


def to_fit(run: Run, found: Search, hardware: HardwareRequest) -> Iterator[Trial]:
    for change in changes_that_fit(found, hardware):
        settings: dict[str, Setting] = {}
        for name, value in change.flags.items():
            key = f"cluster.{name}" if name == "accelerators" else f"training.{name}"
            settings |= other_part(run.workload, str(value)) if name == "on" else {key: value}
        if "accelerators" in change.flags and run.money.already_owned:
            settings["cost.already_owned"] = False
        changes_job = {"lora_rank", "precision", "seq_len", "global_batch"} & set(change.flags)
        caveats = ["changes what is trained"] if changes_job else []
        if host_bytes := change.estimate.host_bytes:
            caveats.append(f"takes {show.gib(host_bytes)} of host memory")
        yield Trial(_in_words(change.flags), settings, show.listing(caveats) or None)


def _job(run: Run, found: Search) -> Iterator[Trial]:
    job, part = found.job, run.cluster.accelerator
    if pins := [name for name in Layout().columns() if getattr(job, name, None) is not None]:
        yield Trial("Let the search choose the layout", {f"training.{name}": None for name in pins})
    if job.attention == "standard":
        yield Trial("Use flash attention", {"training.attention": "flash"})
    if job.precision in ("fp32", "tf32") and "bf16" in part.flops_per_s:
        yield Trial("Train in bf16", {"training.precision": "bf16"}, _CHANGES_THE_JOB)
    narrows = run.workload.model.kind == "decoder" and not job.lora_rank and "fp8" in part.flops_per_s
    if job.precision in ("bf16", "fp16") and narrows:
        yield Trial("Train in fp8", {"training.precision": "fp8"}, _CHANGES_THE_JOB, tempting=True)
    if job.lora_rank and run.facility.standalone:
        if job.precision != "nf4":
            yield Trial("Hold the frozen weights in nf4 (QLoRA)", {"training.precision": "nf4"}, _CHANGES_THE_JOB, True)
        full = {"training.lora_rank": None} | ({"training.precision": "bf16"} if job.precision != "bf16" else {})
        yield Trial("Train all the weights, without LoRA", full, tempting=True)
    if run.bottleneck in ("network", "host"):
        batch = 2 * int(found.setup.global_batch)
        yield Trial(f"Double the global batch to {batch:,}", {"training.global_batch": batch}, _CHANGES_THE_JOB)


def _closer_fit(run: Run, found: Search, left_s: float) -> Iterator[Trial]:
    """A batch divides among only a few counts. Keeps the layout's split, and fits the batch to the count needed."""
    best, count = found.best, run.cluster.accelerators
    split, batch = count // int(best.layout.dp), int(best.setup.global_batch)
    step = math.lcm(split * int(best.layout.ep), run.cluster.node.count)
    needed = count * (run.wall_s or 0.0) / left_s
    for fewer in sorted({math.ceil(needed * margin / step) * step for margin in _MARGINS}):
        share = fewer // split * int(best.layout.pp)  # an interleaved pipeline takes micro-batches in rounds of pp
        nearest = max(1, round(batch / share)) * share
        if fewer <= (1 - _LEAST_SAVING) * count and abs(nearest / batch - 1) <= _MOST_BATCH_CHANGE:
            settings = {"training.global_batch": nearest, "cluster.accelerators": fewer}
            yield Trial(f"Use only {fewer:,} accelerators, with a global batch of {nearest:,}", settings, shrinks=True)


def trials(run: Run, found: Search, sized_by: SizedBy) -> Iterator[Trial]:
    yield from count_trials(run, sized_by)
    if sized_by == "deadline" and run.feasible and (deadline_s := run.workload.tables.requirements.deadline):
        yield from _closer_fit(run, found, deadline_s - run.start_s)
    if not run.workload.names_no_job:
        yield from _job(run, found)
    if sized_by != "room":
        yield from network_trials(run)
