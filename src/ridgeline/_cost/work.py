"""What one pass is asked to do. Training, prefill and decode differ only in these counts."""

from dataclasses import dataclass
from typing import Literal

from ridgeline._base.arrays import Values
from ridgeline._spec.choices import PROJECTIONS
from ridgeline._spec.layout import Layout
from ridgeline._spec.model import Model
from ridgeline._spec.precision import Precision


@dataclass(frozen=True, kw_only=True)
class Work:
    """The sequences that one tensor-parallel group handles at once."""

    phase: Literal["training", "prefill", "decode"]
    sequences: Values
    tokens: Values  # new tokens in each sequence
    cached: Values = 0  # earlier tokens of each sequence, in the KV cache
    logits: Values | None = None  # tokens of each sequence that reach the head; None for all


@dataclass(frozen=True, kw_only=True)
class Pass:
    """A model, how it is split and how it computes."""

    model: Model
    layout: Layout
    precision: Precision
    kv_bytes: float | None = None  # for each cached value; None for the activations' own size
    flash: bool = True
    routing_spread: Values = 0.0  # standard deviation of the experts' popularity, as a share of its mean
    lora_rank: int | None = None
    lora_targets: tuple[str, ...] = PROJECTIONS
    served_adapters: int = 0  # an engine holds this many, and a batch reads those that its rows ask for
    eager: bool = False  # RMSNorm, rotary, gating and adapters run as PyTorch's separate element-wise operators
    casts_for_adapters: bool = False  # fp32 adapters on 16-bit layers, each with its own copy of the input
    wide_loss: bool = True  # the loss works on fp32 copies of the logits
    ulysses: bool = False  # context ranks trade tokens for heads, in place of passing keys round a ring
    ring_ranks: Values = 1  # with `ulysses`, the groups of context ranks that form a ring all the same
    node_ranks: int | None = None  # with DeepEP, the ranks that share one copy of a token sent to them
    redoes_vectors: bool = True  # selective recompute reruns norms and activations, and not only attention scores

    @property
    def value_bytes(self) -> float:
        return self.precision.activation_bytes

    @property
    def wide_arithmetic(self) -> str:
        """The format of whatever is not quantized."""
        return "bf16" if self.precision.quantized else self.precision.arithmetic
