"""Bytes that a model's weights take, and bytes that one sequence keeps between tokens."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._spec.model import Attention, Experts, Model, Recurrent
from ridgeline._spec.precision import PRECISIONS, Precision

Role = Literal["dense", "expert", "head"]

_STATE_BYTES = 4  # recurrent states accumulate over the whole sequence, so they are kept in fp32
_CONVOLUTION_BYTES = 2
_POOLED_BYTES = 4
_INDEX_KEY_BYTES = 1 + 4 / 128  # an indexer's keys are fp8, with an fp32 scale for each 128


def stored_precision(model: Model, precision: Precision, role: Role, own: Precision | None = None) -> Precision:
    """How a matrix is stored in a model "at" `precision`.

    "expert" is a routed expert. "dense" is any other matrix of a block, shared experts included. "head" is all that
    quantizers leave alone: embeddings, the head, routers, norms and a language model's vision tower. A matrix's `own`
    format holds while the model stays at its checkpoint's precision.
    """
    if own and precision.name == model.precision.name:
        # An engine may compute the main format in another, and then does so for every matrix that has it.
        return replace(own, arithmetic=precision.arithmetic) if own.name == precision.name else own
    spared = role == "head" or (role == "dense" and model.quantizes_experts_only)
    return PRECISIONS["bf16"] if precision.quantized and spared else precision


def _parameters_by_format(model: Model) -> Counter[tuple[Role, Precision | None]]:
    counts: Counter[tuple[Role, Precision | None]] = Counter()
    for block in model.body.blocks + (model.encoder.blocks if model.encoder else ()):
        layer = block.sublayer
        if model.quantizes_attention or not isinstance(layer, Attention):
            for matrix in layer.matrices:
                if matrix.name != "router":
                    counts["dense", matrix.stored] += block.count * matrix.parameters
        if isinstance(layer, Experts):
            for matrix in layer.expert.matrices:
                counts["expert", matrix.stored] += block.count * layer.experts * matrix.parameters
    if model.head and model.head.stored:
        counts["head", model.head.stored] = model.head_parameters
    if model.embedding_stored:
        counts["head", model.embedding_stored] += model.embedding_parameters
    counts["head", None] = model.parameters - counts.total()
    return counts


def parameters_by_role(model: Model) -> dict[Role, int]:
    totals: dict[Role, int] = {"dense": 0, "expert": 0, "head": 0}
    for (role, _), many in _parameters_by_format(model).items():
        totals[role] += many
    return totals


class WeightParts(NamedTuple):
    ideal_bytes: float  # every parameter at the nominal bits
    unquantized_bytes: float  # what the weights kept in a wider format add to that
    metadata_bytes: float  # scales and zero points

    @property
    def total_bytes(self) -> float:
        return self.ideal_bytes + self.unquantized_bytes + self.metadata_bytes


def weight_parts(model: Model | int, precision: Precision) -> WeightParts:
    """A bare count of parameters is taken as quantized throughout."""
    if isinstance(model, int):
        stored = [(model, precision)]
    else:
        counts = _parameters_by_format(model)
        stored = [(many, stored_precision(model, precision, role, own)) for (role, own), many in counts.items()]
    return WeightParts(
        ideal_bytes=sum(many for many, _ in stored) * precision.bits / 8,
        unquantized_bytes=sum(many * (kept.bits - precision.bits) for many, kept in stored) / 8,
        metadata_bytes=sum(many * kept.metadata_bits for many, kept in stored) / 8,
    )


def weights_bytes(model: Model, precision: Precision) -> float:
    return weight_parts(model, precision).total_bytes


@dataclass(frozen=True)
class CacheParts:
    full_bytes: Values  # layers that keep every token, latent ones included
    window_bytes: Values  # sliding and chunked layers, which stop growing at their window
    indexer_bytes: Values
    cross_bytes: Values  # the encoder's keys and values, in an encoder-decoder
    state_bytes: Values  # recurrent layers and unfinished runs of compressed attention, whatever the context

    @property
    def total_bytes(self) -> Values:
        return self.full_bytes + self.window_bytes + self.indexer_bytes + self.cross_bytes + self.state_bytes


def cached_values(layer: Attention, tp: Values = 1) -> Values:
    """For one token of one layer on one accelerator. Each rank holds whole KV heads, or the whole latent vector."""
    return layer.latent_dim or np.ceil(layer.kv_heads / tp) * (layer.head_dim + layer.value_dim)


def _entry_bytes(layer: Attention, value_bytes: Values, tp: Values) -> Values:
    return cached_values(layer, tp) * value_bytes + np.equal(value_bytes, 1) * layer.narrow_entry_bytes


def state_bytes(layer: Recurrent, tp: Values = 1) -> Values:
    """For one sequence in one layer on one accelerator."""
    whole = layer.state_values * _STATE_BYTES + layer.convolution_values * _CONVOLUTION_BYTES
    return whole / np.minimum(tp, layer.heads)


def cache_parts(model: Model, context_tokens: Values, kv_bytes_per_value: Values = 2, tp: Values = 1) -> CacheParts:
    """For one sequence on one accelerator. Encoders and vision models keep nothing."""
    tokens = np.asarray(context_tokens, dtype=np.float64)
    full = window = indexer = cross = state = 0.0 * tokens * tp * kv_bytes_per_value
    for block in model.body.blocks:
        layer = block.sublayer
        if isinstance(layer, Recurrent):
            state = state + block.count * state_bytes(layer, tp)
        if not isinstance(layer, Attention) or layer.reuses_cache or not (layer.causal or layer.cross):
            continue
        token_bytes = block.count * _entry_bytes(layer, kv_bytes_per_value, tp)
        indexer = indexer + block.count * layer.index_dim * _INDEX_KEY_BYTES * tokens / (layer.compression or 1)
        if layer.compression:
            full = full + token_bytes * tokens / layer.compression
            runs = 2 if layer.top_k else 1  # an indexed layer's overlap
            state = state + block.count * runs * layer.compression * layer.pooled_values * _POOLED_BYTES
        if layer.cross:
            cross = cross + token_bytes * ((model.encoder and model.encoder.fixed_tokens) or tokens)
        elif layer.window:
            window = window + token_bytes * np.minimum(tokens, layer.window)
        else:
            full = full + token_bytes * tokens
    return CacheParts(full, window, indexer, cross, state)


def cache_bytes(model: Model, context_tokens: Values, kv_bytes_per_value: Values = 2, tp: Values = 1) -> Values:
    return cache_parts(model, context_tokens, kv_bytes_per_value, tp).total_bytes


def passing_bytes(model: Model, kv_bytes_per_value: float, tp: int) -> tuple[float, float]:
    """What a prompt's token holds only until its chunk is done: in layers with a window, and waiting to be pooled."""
    layers = [(block.count, block.sublayer) for block in model.body.blocks if isinstance(block.sublayer, Attention)]
    windowed = (count * _entry_bytes(each, kv_bytes_per_value, tp) for count, each in layers if _slides(each))
    return float(sum(windowed)), float(sum(count * each.pooled_values * _POOLED_BYTES for count, each in layers))


def _slides(layer: Attention) -> bool:
    return bool(layer.window) and layer.causal and not layer.reuses_cache
