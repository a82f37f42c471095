"""Serving engines: how each batches by default, how it divides memory, and what changed between its releases."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Literal

from ridgeline._base.errors import choose
from ridgeline._base.files import bundled_toml
from ridgeline._base.units import GIB
from ridgeline._cost.kernels import native_format
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.hardware import Accelerator, Node
from ridgeline._spec.model import Attention, Model
from ridgeline._spec.precision import PRECISIONS, Precision

_LEAST_UTILIZATION = 0.5


@dataclass(frozen=True, kw_only=True)
class MemoryTier:
    below_gib: float
    parts: Sequence[str] = ()
    max_num_seqs: int | None = None
    max_num_batched_tokens: int
    reserved_gib: float | None = None
    graph_tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class Engine:
    """`_data/engines.toml` explains the fields."""

    name: str  # also the profile of its constants
    release: str | None = None
    source: str
    aliases: Sequence[str] = ()
    usual_on: Sequence[str] = ()
    only_on: Sequence[str] = ()
    batching: Batching
    memory_utilization: float = 0.9
    budget: Literal["everything", "weights and cache", "cache"] = "everything"
    tiers: Sequence[MemoryTier] = ()
    schedules: bool = True
    local: bool = False
    overlaps_host: bool = True
    runtime: Literal["python", "native"] = "python"
    replays_decode: bool = True
    graph_tokens: int = 0
    host_factor: float = 1.0
    flash: bool = True
    bulk_loads: bool = True
    sums_in_fp16: bool = False
    head_bits: float | None = None
    metadata_bits: Mapping[str, float] = field(default_factory=dict)
    widens_weights: bool = False
    narrows_fp32: bool = False
    derives_share: bool = False
    unstable_in_fp16: Sequence[str] = ()
    expert_tile: Mapping[str, int] = field(default_factory=dict)
    pipelines: bool = True


_PROFILES = bundled_toml("engines")


def release_of(version: str | None) -> tuple[int, int] | None:
    numbers = re.match(r"v?(\d+)[.-](\d+)", version or "")
    return (int(numbers[1]), int(numbers[2])) if numbers else None


@cache
def _profile(name: str, release: tuple[int, int] | None = None) -> Engine:
    entry = _PROFILES[name] | {"name": name}
    for version, changes in entry.pop("before", {}).items():
        if release and release < (release_of(version) or release):
            entry |= changes
    entry["batching"] = Batching(**entry.get("batching", {}))
    entry["tiers"] = [MemoryTier(**tier) for tier in entry.get("tiers", ())]
    return Engine(**entry)


ENGINES = {name: _profile(name) for name in _PROFILES}


def engine_key(name: str) -> str:
    plain = re.sub(r"[\s._-]", "", name.lower())
    return next((engine.name for engine in ENGINES.values() if plain in engine.aliases), plain)


def find_engine(name: str | None, node: Node) -> str:
    """With no name, the engine that people run on such hardware."""
    if name is not None:
        return choose(engine_key(name) if engine_key(name) in ENGINES else name, ENGINES, "engine", "engine")
    return next((engine.name for engine in ENGINES.values() if node.accelerator.software in engine.usual_on), "generic")


def engine_of(replica: Replica) -> Engine:
    """In the replica's release, and with the limits that it chooses on that accelerator."""
    part = replica.node.accelerator
    names, gib = frozenset((part.key, part.family)), part.memory_bytes / GIB
    return _on_part(replica.engine, replica.engine_version, names, gib, replica.attention_dp)


@lru_cache(maxsize=256)
def _on_part(name: str, version: str | None, names: frozenset[str], gib: float, attention_dp: int) -> Engine:
    engine = _profile(name, release_of(version))
    tier = next((each for each in engine.tiers if gib < each.below_gib or not names.isdisjoint(each.parts)), None)
    if tier is None:
        return engine
    if tier.reserved_gib:
        engine = replace(engine, memory_utilization=round(max(1 - tier.reserved_gib / gib, _LEAST_UTILIZATION), 2))
    sequences = tier.max_num_seqs or engine.batching.max_num_seqs
    tokens = tier.max_num_batched_tokens // (attention_dp if engine.derives_share else 1)
    batching = replace(engine.batching, max_num_seqs=min(sequences, tokens), max_num_batched_tokens=tokens)
    return replace(engine, batching=batching, graph_tokens=tier.graph_tokens or engine.graph_tokens)


def default_batching(replica: Replica) -> Batching:
    return engine_of(replica).batching


def served_precision(model: Model, engine: str, accelerator: Accelerator | None = None) -> Precision:
    """What an engine loads a checkpoint as, unless it is told otherwise. Encoders run outside these engines."""
    profile, stored = ENGINES[engine], model.precision
    if model.kind not in ("decoder", "encoder-decoder") or stored.quantized or not profile.narrows_fp32:
        return stored
    narrow = "bf16" if accelerator is None or _computes_in(accelerator, "bf16") else "fp16"
    if narrow == "fp16" and model.architecture in profile.unstable_in_fp16:
        return PRECISIONS["fp32"]
    return PRECISIONS[narrow] if stored.bits == 32 else stored


def kv_precision(replica: Replica) -> Precision:
    """Engines keep the cache in the activations' format unless told otherwise. Compressed attention's is in fp8."""
    if any(isinstance(layer, Attention) and layer.compression for layer in replica.model.sublayers):
        return replica.kv_precision or PRECISIONS["fp8"]
    return replica.kv_precision or PRECISIONS["fp32" if replica.precision.bits == 32 else "bf16"]


def _computes_in(accelerator: Accelerator, arithmetic: str) -> bool:
    return native_format(accelerator, arithmetic) == arithmetic


def running_precision(replica: Replica) -> Precision:
    """Weights in a format that the accelerator cannot compute in are widened to 16 bits as they are read."""
    precision = replica.precision
    if not precision.quantized:
        return precision
    if (engine := ENGINES[replica.engine]).widens_weights:
        metadata_bits = engine.metadata_bits.get(precision.name, precision.metadata_bits)
        return replace(precision, arithmetic="bf16", metadata_bits=metadata_bits)
    accelerator = replica.node.accelerator
    if precision.name == "mxfp4" and accelerator.software == "cuda" and _computes_in(accelerator, "fp4"):
        return replace(precision, arithmetic="fp8")  # these engines pair it with 8-bit activations
    native = _computes_in(accelerator, precision.arithmetic)
    return precision if native else replace(precision, arithmetic="bf16")
