"""Why a model cannot be served on a kind of node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._cost.constants import Constants
from ridgeline._cost.footprint import weights_bytes
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.sizing import layouts
from ridgeline._serving.sizing.layouts import LayoutFamily
from ridgeline._serving.traffic.from_job import generates
from ridgeline._serving.traffic.load import Load
from ridgeline._spec.serving_job import ServingJob

Remedy = Literal["more-ranks", "larger-accelerator", "lower-precision"]


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """A figure is None where the code does not rest on it."""

    code: Literal["weights", "length", "replicas", "engine"]
    engine: str
    precision: str
    remedies: Sequence[Remedy] = ()  # any one of them
    accelerators: int | None = None  # of the roomiest layout
    memory_bytes: float | None = None  # of each
    weights_bytes: float | None = None
    request_tokens: float | None = None  # of the longest, with its answer
    cache_tokens: float | None = None
    most_replicas: int | None = None


def bad_input(refusal: Refusal, accelerator: str, load: Load) -> InputError | None:
    """If no other node serves. Weights that fit nowhere are an answer, and no error."""
    if refusal.code == "engine":
        return InputError(f"{refusal.engine} does not run on {accelerator}. Leave it out, for the usual one.", "engine")
    if refusal.code == "replicas":
        return InputError(f"needs more than {refusal.most_replicas:,} replicas on {accelerator}, the limit.", "rate")
    if refusal.code == "weights":
        return None
    cause = (
        f"a prompt of {load.longest.input_tokens:,.0f} tokens and an answer of {load.longest.output_tokens:,.0f} are "
        f"longer than the KV cache, which holds {refusal.cache_tokens:,.0f} on {refusal.accelerators} x {accelerator}. "
        "Use a larger tp, or a lower precision for weights or cache."
    )
    if not load.log:
        return InputError(cause, "input_tokens")
    return load.log.refusal(int((load.log.requests.input_tokens + load.log.requests.output_tokens).argmax()), cause)


def _too_heavy(job: ServingJob, base: Replica, accelerators: int) -> Refusal:
    larger: Remedy = "more-ranks" if (job.tp or job.pp) and generates(base.model) else "larger-accelerator"
    return Refusal(
        code="weights",
        engine=base.engine,
        precision=base.precision.name,
        remedies=(larger, "lower-precision") if base.precision.bits > 4 else (larger,),
        accelerators=accelerators,
        memory_bytes=base.node.accelerator.memory_bytes,
        weights_bytes=weights_bytes(base.model, base.precision),
    )


def _too_long(load: Load, priced: TokenReplica) -> Refusal:
    return Refusal(
        code="length",
        engine=priced.replica.engine,
        precision=priced.replica.precision.name,
        remedies=("more-ranks", "lower-precision"),
        accelerators=priced.replica.accelerators,
        request_tokens=load.longest.input_tokens + load.longest.output_tokens,
        cache_tokens=priced.costs.kv_capacity_tokens,
    )


def _too_busy(job: ServingJob, families: Sequence[LayoutFamily], load: Load) -> Refusal | None:
    least_per_s, candidates = load.admitted_per_s / limits.REPLICAS, layouts.first_fits(families)
    if job.replicas or any(priced.estimate(load.shape).peak_per_s >= least_per_s for priced in candidates):
        return None
    first = candidates[0].replica
    return Refusal(code="replicas", engine=first.engine, precision=first.precision.name, most_replicas=limits.REPLICAS)


def families_or_refusal(
    job: ServingJob, base: Replica, load: Load, constants: Constants
) -> Sequence[LayoutFamily] | Refusal:
    """The layouts that fit, or why none does."""
    if not generates(base.model):
        batcher = layouts.batch_family(job, base, load, constants)
        return (_too_busy(job, [batcher], load) or [batcher]) if batcher else _too_heavy(job, base, 1)
    if (only_on := ENGINES[base.engine].only_on) and base.node.accelerator.software not in only_on:
        return Refusal(code="engine", engine=base.engine, precision=base.precision.name)
    families = layouts.token_families(job, base, load, constants)
    if layouts.first_fits(families):
        return _too_busy(job, families, load) or families
    candidates = [family.priced(family.replicas[-1], family.limits[0]) for family in families]
    roomiest = max(candidates, key=lambda priced: priced.costs.kv_capacity_tokens)
    if roomiest.costs.kv_capacity_tokens > 0:
        return _too_long(load, roomiest)
    return _too_heavy(job, base, max(priced.replica.accelerators for priced in candidates))
