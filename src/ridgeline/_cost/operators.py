"""Operators declare counts only. Each is one accelerator's share of one occurrence, with a repeat count."""

from dataclasses import dataclass
from typing import Literal

from ridgeline._base.arrays import Values

Part = Literal["embedding", "layers", "head", "step"]  # the first stage's, spread over stages, the last stage's
Kind = Literal["matrix", "experts", "convolution", "attention", "decode", "vector"]
Purpose = Literal["attention", "residual", "batch norm", "optimizer"]
Group = Literal["tensor", "context", "expert", "data", "pipeline"]


@dataclass(frozen=True, kw_only=True)
class Product:
    """The shape of `batch` products of `rows` x `depth` by `depth` x `columns`."""

    rows: Values
    depth: Values
    columns: Values
    batch: Values = 1

    @property
    def flops(self) -> Values:
        return 2.0 * self.batch * self.rows * self.depth * self.columns


@dataclass(frozen=True, kw_only=True)
class Kernel:
    name: str  # for people: nothing is chosen by it
    kind: Kind
    purpose: Purpose | None = None  # where its kind does not say enough
    flops: Values
    moved_bytes: Values  # through the accelerator's memory
    arithmetic: str = "fp32"
    shape: Product | None = None  # for attention: queries x head size x keys seen, for each head and sequence
    saved_bytes: Values = 0.0  # kept for the backward pass
    cheap_bytes: Values = 0.0  # the part of `saved_bytes` that selective recompute drops
    cheap: bool = False  # selective recompute runs it again
    native: bool = False  # one kernel in every framework, so unfused software loses nothing on it
    weights: Literal["trained", "frozen", "none"] = "none"
    quantized: bool = False  # its weights are
    launches: Values = 1
    expert_ranks: Values = 1  # the step waits for the busiest of them
    part: Part = "layers"
    repeat: Values = 1


@dataclass(frozen=True, kw_only=True)
class Collective:
    name: str
    operation: str
    size_bytes: Values  # as nccl-tests counts it
    group: Group
    ranks: Values
    stride: Values = 1
    part: Part = "layers"
    repeat: Values = 1


Operator = Kernel | Collective
