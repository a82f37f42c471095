"""The blocks of a diffusion transformer, whose text and image tokens pass through weights of their own."""

from dataclasses import replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.graph.attention import attention_core
from ridgeline._cost.graph.parts import Builder, vector
from ridgeline._cost.operators import Collective, Kernel, Operator
from ridgeline._spec.diffusion_model import Embedders, StreamAttention, StreamFeedForward, StreamMatrix
from ridgeline._spec.model import Sublayer

_MERGE_VALUE_BYTES = 4.0  # a ring sums its partial outputs in fp32
_MERGE_LAUNCHES = 8


def _over(build: Builder, tokens: int) -> Builder:
    return replace(build, work=replace(build.work, tokens=tokens))


def _products(build: Builder, layer: Sublayer) -> list[Operator]:
    """Queries, keys and values share the one input that is kept, and attention keeps its own output."""
    return [
        operator
        for matrix in layer.matrices
        if isinstance(matrix, StreamMatrix)
        for operator in _over(build, matrix.tokens).project(matrix, keeps_input=matrix.name not in ("k", "v", "o"))
    ]


def _branch(build: Builder, streams: int = 1) -> list[Operator]:
    """A norm with its scale and shift, the sum over tensor ranks, and a gated residual."""
    norm = build.vector("modulated norm", 2 * build.stream_values, saved=build.stream_values, cheap=True)
    gate = build.vector("gated residual", 3 * build.stream_values, saved=build.stream_values)
    return [replace(norm, launches=streams), *build.tensor_sum(), replace(gate, launches=streams)]


def _exchanges(build: Builder, layer: StreamAttention, ring: Values) -> list[Operator]:
    """Ulysses trades tokens for heads and back. A ring passes keys and values on, and merges what each gave."""
    layout, values = build.run.layout, build.rows * layer.heads / build.run.layout.tp * layer.head_dim
    ulysses, size_bytes = layout.cp / ring, values * build.run.value_bytes
    trade = Collective(
        name="context parallel",
        operation="all_to_all",
        size_bytes=size_bytes,
        group="context",
        ranks=ulysses,
        stride=layout.tp,
        repeat=4,
    )
    gather = replace(
        trade,
        operation="all_gather",
        size_bytes=2 * ring * size_bytes,
        ranks=ring,
        stride=layout.tp * ulysses,
        repeat=1,
    )
    reorder = replace(build.native("reordering", 2 * values), repeat=8 * np.greater(ulysses, 1))
    merge = vector("ring merge", 3 * values, _MERGE_VALUE_BYTES)
    return [trade, reorder, gather, replace(merge, launches=_MERGE_LAUNCHES, native=True, repeat=ring - 1)]


def stream_attention(build: Builder, layer: StreamAttention) -> list[Operator]:
    """Each rank has all the keys of a cross-attention, so that exchanges nothing."""
    build, run = _over(build, layer.queries), build.run
    ring = 1 if layer.cross else run.ring_ranks if run.ulysses else run.layout.cp
    attending = replace(build, work=replace(build.work, cached=layer.keys - layer.queries))
    core, *rest = attention_core(attending, replace(layer, cross=False))
    assert isinstance(core, Kernel) and core.shape
    shape = replace(core.shape, columns=layer.keys / ring)
    operators = [*_products(build, layer), replace(core, shape=shape, launches=ring), *rest]
    values = build.rows * layer.heads / run.layout.tp * layer.head_dim
    if layer.qk_norm:
        norm = build.vector("norm", 4 * values, saved=2 * values)
        operators.append(replace(norm, launches=2 * layer.streams))
    if layer.rotary:
        operators.append(replace(build.vector("rotary", 4 * values), launches=2))
    if layer.streams > 1:
        operators.append(replace(build.native("joining", 6 * values), launches=3))
    return [*operators, *_branch(build, layer.streams), *([] if layer.cross else _exchanges(build, layer, ring))]


def stream_feed_forward(build: Builder, layer: StreamFeedForward) -> list[Operator]:
    build = _over(build, layer.tokens)
    activation = build.activation(build.rows * layer.width / build.run.layout.tp, gated=False)
    return [*_products(build, layer), activation, *(_branch(build) if layer.own_residual else [])]


def embedders(build: Builder, layer: Embedders) -> list[Operator]:
    return _products(build, layer)
