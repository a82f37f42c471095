"""Changes to a service. Most are sized again, since what they buy is a smaller fleet."""

from collections.abc import Iterator

from ridgeline._base.rerun import Settings
from ridgeline._plan.advice.hardware import other_part
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.trial import Trial, rounded_up
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._spec.catalog import accelerators
from ridgeline._spec.serving_job import LAYOUT_OPTIONS

_QUALITY = "check the quality of its answers"
_SEARCHED = (*LAYOUT_OPTIONS, "replicas", *(f"prefill_{name}" for name in ("replicas", *LAYOUT_OPTIONS)))
_DRAFTS: Settings = {"serving.speculative_tokens": 3, "serving.acceptance": "70%"}


def _freed(run: Run) -> Iterator[Trial]:
    tables = run.workload.tables
    settings = {f"serving.{name}": None for name in _SEARCHED if getattr(run.workload.job, name) is not None}
    settings |= {"cluster.accelerators": None} if tables.cluster.accelerators else {}
    if settings:
        yield Trial("Let the search choose the layout and the replicas", settings, pinned=False)


def to_fit(run: Run) -> Iterator[Trial]:
    yield from _freed(run)
    part = run.cluster.accelerator
    for precision in ("fp8", "int4"):
        yield Trial(f"Serve in {precision}", {"serving.precision": precision}, _QUALITY, pinned=False)
    needed_bytes = run.stages["memory"].demand or 0.0
    roomier = [
        a for a in accelerators().values() if a.software == part.software and a.memory_bytes > 1.2 * needed_bytes
    ]
    if other := min(roomier, key=lambda each: each.memory_bytes, default=None):
        yield Trial(f"Move to {other.key}", other_part(run.workload, other.key), pinned=False)


def trials(run: Run, sizing: Sizing, sized_by: SizedBy) -> Iterator[Trial]:
    option, job, part = sizing.options[0], sizing.job, run.cluster.accelerator
    if (loading := run.stages["loader"]).wall_s and loading.demand:
        rate = rounded_up(loading.demand / option.accelerators)
        how = "decode in hardware, or take smaller frames"
        yield Trial(f"Decode {rate:,.0f} samples a second a core", {"data.decode_rate": f"{rate:g}/s"}, how)
    if not run.feasible:
        yield from _freed(run)
    if not run.workload.tables.cluster.accelerators:
        doubled = 2 * option.replicas
        pools = {"serving.prefill_replicas": 2 * option.prefill_replicas} if option.prefill_replicas else {}
        yield Trial(f"Run {doubled:,} replicas", {"serving.replicas": doubled, **pools}, tempting=True)
    narrow = "fp8" if option.engine else "int8"
    if option.precision in ("fp32", "tf32", "bf16", "fp16") and narrow in part.flops_per_s:
        yield Trial(f"Serve in {narrow}", {"serving.precision": narrow}, _QUALITY, tempting=True, pinned=False)
    if not option.output_tokens_per_s:  # the rest are for decoding
        return
    if not job.kv_precision and run.costs_time("memory"):
        yield Trial("Keep the KV cache in fp8", {"serving.kv_precision": "fp8"}, _QUALITY, pinned=False)
    if not job.speculative_tokens and run.bottleneck == "memory":
        caveat = "this supposes that 70% of a draft model's tokens are kept"
        yield Trial("Decode speculatively, 3 tokens a step", _DRAFTS, caveat, pinned=False)
    if (
        job.tp
        and sized_by == "file"
        and 2 * job.tp <= run.cluster.domain
        and not run.workload.tables.cluster.accelerators
    ):
        yield Trial(f"Split each replica {2 * job.tp} ways", {"serving.tp": 2 * job.tp}, tempting=True, pinned=False)
