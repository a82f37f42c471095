"""What one model needs of memory, to run and to train, and how many of an accelerator hold it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from ridgeline._base import limits
from ridgeline._base.rerun import Settings
from ridgeline._cost.constants import Constants
from ridgeline._cost.footprint import CacheParts, WeightParts, cache_parts, weight_parts
from ridgeline._cost.graph import forward
from ridgeline._cost.kernels import native_format
from ridgeline._cost.software import runtime_reserve_bytes
from ridgeline._serving.engine.capacity import (
    cache_room_bytes,
    chunk_bytes,
    held_weights_bytes,
    layers_share,
    open_batches,
    padding_bytes,
    runtime_bytes,
    weights_share,
)
from ridgeline._serving.engine.profiles import default_batching, engine_of, find_engine, served_precision
from ridgeline._serving.engine.replica import Replica
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.commands import MemoryFlags
from ridgeline._spec.diffusion_model import Canvas
from ridgeline._spec.hardware import Accelerator, Node
from ridgeline._spec.layout import Layout
from ridgeline._spec.model import Attention, Model, Recurrent, Tower
from ridgeline._spec.precision import PRECISIONS, Precision, find_precision
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.activations import saved_bytes
from ridgeline._training.memory import peak_memory
from ridgeline._training.setup import Setup, settle
from ridgeline._training.stages import layer_count
from ridgeline._training.states import gradient_bytes, optimizer_bytes, weight_bytes

_COMPARED = ("fp32", "bf16", "fp8", "int8", "fp4", "mxfp4", "int4", "nf4")
_MOST_TENSOR_RANKS = 8
CacheDivision = Literal["attention-dp", "pipeline"]
_UNDER_AN_ENGINE = (
    "It runs under the usual engine for the hardware, with its default batch limits and share of memory. That adds"
    " padding to mxfp4 experts, and a prompt's chunks to a cache with windows."
)


@dataclass(frozen=True)
class Weights:
    precision: str
    bits: float
    ideal_bytes: float
    weights_bytes: float  # with scales, and with the parts that stay in 16 bits


@dataclass(frozen=True)
class Holder:
    accelerator: str
    memory_bytes: float
    needed: int | None  # a power of two; None if no number of them would do
    used_bytes: float | None  # of each
    native: bool
    computes_in: str
    # What `needed` rests on, where tensor ranks would each keep a copy of the cache.
    divides_cache_by: CacheDivision | None = None


@dataclass(frozen=True)
class PipelineOutline:
    """What a diffusion model makes, and what stands around its transformer."""

    canvas: Canvas
    latent_tokens: int
    text_encoder_parameters: int
    passes: int
    offload: str
    transformers: int


@dataclass(frozen=True, kw_only=True)
class Needs:
    """A figure is None where it depends on a shape, and only a count of parameters is known."""

    model: Model
    shaped: bool
    precision: Precision
    weights: WeightParts
    context_tokens: int | None
    sequences: int
    kv_bytes_per_value: float
    training: Setup
    constants: Constants
    pipeline: PipelineOutline | None = None
    shape: Settings = field(default_factory=dict)  # the flags that other commands need for the same size
    usual_rate: str = "10"  # of a service
    running: str = _UNDER_AN_ENGINE  # what is assumed of how it runs

    @property
    def caches(self) -> bool:
        return self.model.kind in ("decoder", "encoder-decoder")

    def cache(self, tp: int = 1) -> CacheParts:
        """Of one sequence."""
        return cache_parts(self.model, self.context_tokens or 0, self.kv_bytes_per_value, tp)

    @property
    def kv_bytes_per_token(self) -> float | None:
        known = self.shaped and self.caches
        return float(cache_parts(self.model, 1, self.kv_bytes_per_value).full_bytes) if known else None

    def _replica(self, node: Node, count: int) -> Replica:
        """Tensor ranks as far as they go, and pipeline stages beyond."""
        layers = (block.sublayer for block in self.model.body.blocks)
        heads = [layer.heads for layer in layers if isinstance(layer, Attention | Recurrent)]
        tp = math.gcd(count, _MOST_TENSOR_RANKS, *heads)
        engine = find_engine(None, node)
        cached = PRECISIONS[{0.5: "fp4", 1: "fp8", 4: "fp32"}.get(self.kv_bytes_per_value, "bf16")]
        base = Replica(model=self.model, node=node, precision=self.precision, kv_precision=cached, engine=engine)
        return replace(base, tp=tp, pp=count // tp)

    def _layouts(self, node: Node, count: int) -> Iterator[tuple[CacheDivision | None, Replica]]:
        """The usual one; then, if its ranks keep copies of the cache, those that divide it."""
        usual = self._replica(node, count)
        yield None, usual
        if self.model.kind != "decoder" or not self.shaped or not self._copies_cache(usual.tp):
            return
        if count <= self.model.experts and not engine_of(usual).local:
            yield "attention-dp", replace(usual, tp=1, pp=1, ep=count, attention_dp=count)
        tp = usual.tp
        while self._copies_cache(tp) and count // (tp := tp // 2) <= layer_count(self.model):
            yield "pipeline", replace(usual, tp=tp, pp=count // tp)

    def _copies_cache(self, tp: int) -> bool:
        return bool(tp * self.cache(tp).total_bytes > 1.001 * self.cache().total_bytes)

    def _activations_bytes(self, replica: Replica) -> float:
        if self.model.kind == "decoder":  # whatever else `serve` takes out of the engine's share of memory
            room_bytes = cache_room_bytes(replica, default_batching(replica), self.constants)
            taken_bytes = held_weights_bytes(replica) + runtime_bytes(replica, self.constants)
            return _usable_bytes(replica) - room_bytes - taken_bytes
        # With no backward pass, one layer's tensors are alive at a time.
        setup = replace(self.training, precision=PRECISIONS["fp32" if self.precision.bits >= 32 else "bf16"])
        layout = Layout(micro_batch=self.sequences)
        return float(saved_bytes(forward(setup.run(layout), setup.work(layout)), "layers")) / layer_count(self.model)

    def inference_bytes(self, node: Node, count: int = 1) -> dict[str, float | None]:
        """On each of `count` accelerators, under the engine that is usual on them."""
        return self._held_bytes(self._replica(node, count))

    def _held_bytes(self, replica: Replica) -> dict[str, float | None]:
        share = weights_share(replica) if self.shaped else 1 / replica.pp
        weights_bytes = self.weights.total_bytes * share / replica.tp + padding_bytes(replica)
        cache_bytes = math.ceil(self.sequences / replica.attention_dp) * float(self.cache(replica.tp).total_bytes)
        cache_bytes += chunk_bytes(replica, default_batching(replica), self.context_tokens or 0, open_batches(replica))
        return {
            "weights": held_weights_bytes(replica) if replica.attention_dp > 1 else weights_bytes,
            "cache": cache_bytes * layers_share(replica) if self.shaped else None,
            "activations": self._activations_bytes(replica) if self.shaped else None,
            "runtime": runtime_bytes(replica, self.constants),
        }

    def training_bytes(self) -> dict[str, float | None]:
        """One sample at a time, with nothing sharded or recomputed."""
        setup = self.training
        if self.shaped:
            return {
                name: float(size) for name, size in peak_memory(setup, Layout(), self.constants).items_bytes.items()
            }
        each = {
            "weights": weight_bytes(setup),
            "gradients": gradient_bytes(setup, Layout()),
            "optimizer": optimizer_bytes(setup, Layout()),
        }
        states: dict[str, float | None] = {name: float(size) * self.model.parameters for name, size in each.items()}
        runtime = runtime_reserve_bytes(setup.cluster.accelerator, 1, self.constants)
        return states | dict.fromkeys(("logits", "activations", "buffers", "allocator")) | {"runtime": runtime}

    @property
    def fewest_to_train(self) -> int:
        """A floor: weights, gradients and optimizer state, sharded evenly, and nothing else."""
        items = self.training_bytes()
        states_bytes = sum(items[name] or 0 for name in ("weights", "gradients", "optimizer"))
        return math.ceil(states_bytes / (self.training.cluster.accelerator.memory_bytes - (items["runtime"] or 0)))

    def holder(self, node: Node) -> Holder:
        accelerator = node.accelerator
        computes_in, native = _arithmetic(accelerator, self.precision)
        none = Holder(accelerator.key, accelerator.memory_bytes, None, None, native, computes_in)
        most = _MOST_TENSOR_RANKS * layer_count(self.model) if self.shaped else limits.ACCELERATORS
        for count in (2**power for power in range(most.bit_length())):
            for division, replica in self._layouts(node, count):
                used_bytes = sum(size or 0 for size in self._held_bytes(replica).values())
                if used_bytes <= _usable_bytes(replica):
                    return replace(none, needed=count, used_bytes=used_bytes, divides_cache_by=division)
        return none

    def stored_as(self, precision: Precision) -> Self:
        return replace(self, precision=precision, weights=weight_parts(self.model, precision))

    def as_loaded(self, node: Node) -> "Needs":
        """In the precision that the hardware's usual engine makes of the checkpoint."""
        return self.stored_as(served_precision(self.model, find_engine(None, node), node.accelerator))

    def fitting_changes(self, node: Node) -> dict[tuple[str, str | int], int]:
        """An option and its value with which it would take fewer of the accelerator, each with how many."""
        narrower = (PRECISIONS[name] for name in ("fp8", "int4") if PRECISIONS[name].bits < self.precision.bits)
        changed: dict[tuple[str, str | int], Needs] = {
            ("precision", kind.name): self.stored_as(kind) for kind in narrower
        }
        changed["kv_precision", "fp8"] = replace(self, kv_bytes_per_value=1)
        if self.sequences > 1:
            changed["sequences", 1] = replace(self, sequences=1)
        now = self.holder(node).needed or math.inf
        counts = {flag: needs.holder(node).needed for flag, needs in changed.items()}
        return {flag: count for flag, count in counts.items() if count and count < now}

    def weights_by_precision(self) -> list[Weights]:
        """The usual formats, with the one asked for in the place of its namesake."""
        subject = self.model if self.shaped else self.model.parameters
        parts = {name: (PRECISIONS[name], weight_parts(subject, PRECISIONS[name])) for name in _COMPARED}
        parts[self.precision.name] = self.precision, self.weights
        rows = [Weights(name, kind.bits, part.ideal_bytes, part.total_bytes) for name, (kind, part) in parts.items()]
        return sorted(rows, key=lambda row: -row.bits)


def shapeless(name: str, parameters: int) -> Model:
    body = Tower(hidden=1, layers=1, blocks=(), other_parameters=parameters)
    return Model(name=name, architecture="", kind="decoder", body=body)


def _bare_precision(bits: float) -> Precision:
    """A width with no format: every parameter takes that many bits, scales included."""
    arithmetic = {32.0: "fp32", 8.0: "fp8", 4.0: "fp4"}.get(bits, "bf16")
    return Precision(f"{bits:g} bits", bits, arithmetic)


def _is_bare(precision: Precision) -> bool:
    return precision == _bare_precision(precision.bits)


def _arithmetic(accelerator: Accelerator, precision: Precision) -> tuple[str, bool]:
    """The format that its products run in, and whether that is the weights' own. A bare width takes any format."""
    as_wide = [name for name in accelerator.flops_per_s if PRECISIONS[name].bits == precision.bits]
    computes_in = native_format(accelerator, precision.arithmetic)
    if _is_bare(precision) and as_wide:
        return computes_in if computes_in in as_wide else as_wide[0], True
    return computes_in, computes_in == precision.arithmetic and computes_in in as_wide


def _usable_bytes(replica: Replica) -> float:
    return engine_of(replica).memory_utilization * replica.node.accelerator.memory_bytes


def model_needs(model: Model, asked: MemoryFlags, node: Node, constants: Constants) -> Needs:
    stored = find_precision(asked.precision) if asked.precision else model.precision
    precision = _bare_precision(asked.bits) if asked.bits else stored
    shaped = bool(model.body.blocks)
    # Mixed-precision Adam as it is usually counted, with gradients that are held throughout.
    job = TrainingJob(model=model.name, seq_len=asked.context, global_batch=1, stack="deepspeed")
    training = settle(job, model, build_cluster(node, 1))
    itemized = shaped and not _is_bare(precision)
    return Needs(
        model=model,
        shaped=shaped,
        precision=precision,
        weights=weight_parts(model if itemized else model.parameters, precision),
        context_tokens=int(training.seq_len) if shaped and not model.counts_samples else None,
        sequences=asked.sequences,
        kv_bytes_per_value=PRECISIONS[asked.kv_precision].bits / 8,
        training=training,
        constants=constants,
    )
