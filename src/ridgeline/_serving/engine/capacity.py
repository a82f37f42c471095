"""What is left of an accelerator's memory for the KV cache."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ridgeline._cost.constants import Constants
from ridgeline._cost.footprint import cache_bytes, parameters_by_role, passing_bytes, stored_precision, weights_bytes
from ridgeline._cost.software import runtime_reserve_bytes
from ridgeline._serving.engine.profiles import engine_of, kv_precision, running_precision
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.engine.static_share import static_share
from ridgeline._spec.choices import PROJECTIONS
from ridgeline._spec.media import encodings
from ridgeline._spec.model import Attention, Convolution, Experts, FeedForward, Matrix, Model, Tower
from ridgeline._spec.precision import Precision

_STREAM_COPIES = 4  # the residual, a norm's output, and a sublayer's input and output
_LOGIT_COPIES = 4  # logits, probabilities, and the values and indices of their sort, each in 4 bytes
_EXPERT_WIDTH_TILE = 128
_FAR_TOKENS = 2**24  # past every window


class CacheShape(NamedTuple):
    """What a sequence keeps on each tensor rank, summed over the stages."""

    token_bytes: float  # while it is inside the window
    window_share: float  # of those bytes, which stop growing at the window
    state_bytes: float


def attention_window(model: Model) -> int:
    """The reach that most windowed or sparse layers have, or 0."""
    reaches = [
        (block.count, reach)
        for block in model.body.blocks
        if isinstance(block.sublayer, Attention) and (reach := block.sublayer.window or block.sublayer.top_k)
    ]
    return max(reaches, default=(0, 0))[1]


def cache_shape(replica: Replica) -> CacheShape:
    value_bytes = kv_precision(replica).bits / 8
    none, one, far, farther = map(
        float,
        cache_bytes(replica.model, [0, 1, _FAR_TOKENS, _FAR_TOKENS + 1], value_bytes, replica.tp),  # type: ignore[arg-type]
    )
    if one == none:  # a purely recurrent model: the state is the unit
        return CacheShape(max(none, 1.0), 1.0, none)
    return CacheShape(one - none, 1 - (farther - far) / (one - none), none)


def open_batches(replica: Replica) -> int:
    """Iterations in flight at once: one in each stage, and one more in an engine that schedules ahead."""
    engine = engine_of(replica)
    return (replica.pp if engine.pipelines else 1) + engine.overlaps_host


def chunk_bytes(replica: Replica, batching: Batching, context_tokens: float, batches: int) -> float:
    """What a long prompt holds on each tensor rank beyond its own cache, with chunks in this many open iterations.

    A window lets go of old tokens only when an iteration is done.
    """
    tokens = batches * batching.max_num_batched_tokens if batching.enable_chunked_prefill else context_tokens
    windowed_bytes, pooled_bytes = passing_bytes(replica.model, kv_precision(replica).bits / 8, replica.tp)
    window = max((layer.window or 0 for layer in replica.model.sublayers if isinstance(layer, Attention)), default=0)
    return windowed_bytes * min(max(context_tokens - window, 0), tokens) + pooled_bytes * min(context_tokens, tokens)


def request_bytes(replica: Replica, batching: Batching, context_tokens: float, batches: int) -> float:
    """The most cache that one request holds on each tensor rank."""
    kept_bytes = cache_bytes(replica.model, context_tokens, kv_precision(replica).bits / 8, replica.tp)
    return float(kept_bytes) + chunk_bytes(replica, batching, context_tokens, batches)


def _expert_split(replica: Replica) -> tuple[int, int]:
    """The groups of ranks among which experts are dealt, and the ranks that divide each expert."""
    if replica.attention_dp > 1:
        return replica.tp * replica.attention_dp, 1
    return replica.ep, max(replica.tp // replica.ep, 1)


def _padding(size: float, tile: int) -> float:
    return math.ceil(size / tile) * tile / size


def _experts_format(replica: Replica) -> Precision:
    return stored_precision(replica.model, running_precision(replica), "expert")


def _experts_bytes(replica: Replica) -> float:
    return parameters_by_role(replica.model)["expert"] * _experts_format(replica).stored_bytes


def padding_bytes(replica: Replica) -> float:
    """On one accelerator. Kernels for mxfp4 work on whole tiles, so each rank's part of an expert is padded."""
    layer = next((each for each in replica.model.sublayers if isinstance(each, Experts)), None)
    if layer is None or _experts_format(replica).name != "mxfp4" or not (tiles := engine_of(replica).expert_tile):
        return 0.0
    _, parts = _expert_split(replica)
    hidden = _padding(layer.expert.matrices[0].inputs, tiles.get(replica.node.accelerator.family, tiles["any"]))
    width = _padding(layer.expert.width / parts, _EXPERT_WIDTH_TILE)
    return (hidden * width - 1) * _experts_bytes(replica) / replica.accelerators


def _adapter_values(matrices: Sequence[Matrix], ways: int) -> float:
    """For each unit of rank. Tensor ranks divide one side of a matrix, and each holds the other whole."""
    values = 0.0
    for matrix in matrices:
        outputs = [] if matrix.name == "router" else matrix.adapted_outputs(PROJECTIONS)
        values += len(outputs) * matrix.inputs / (ways if matrix.split == "inputs" else 1)
        values += sum(outputs) / (ways if matrix.split == "outputs" else 1)
    return values


def _adapters_bytes(replica: Replica) -> float:
    """On each tensor rank. vLLM reserves a slot for each adapter in every projection, those of the experts too."""
    if not replica.adapters:
        return 0.0
    values, (holders, parts) = 0.0, _expert_split(replica)
    for block in replica.model.body.blocks:
        layer = block.sublayer
        values += block.count * _adapter_values(layer.matrices, replica.tp)
        if isinstance(layer, Experts):
            values += block.count * layer.experts / holders * _adapter_values(layer.expert.matrices, parts)
    return replica.adapters * replica.lora_rank * values * replica.precision.activation_bytes


def layers_share(replica: Replica) -> float:
    """Of the fullest pipeline stage. Engines deal out whole layers."""
    layers = replica.model.body.layers
    return math.ceil(layers / replica.pp) / layers


def weights_share(replica: Replica) -> float:
    """Of the fullest pipeline stage, which is taken to hold the embedding or the head too."""
    if replica.pp == 1:
        return 1.0
    model, precision, share = replica.loaded_model, running_precision(replica), layers_share(replica)
    whole_bytes, experts_bytes = weights_bytes(model, precision), _experts_bytes(replica)
    end_bytes = (
        model.embedding_parameters * stored_precision(model, precision, "head", model.embedding_stored).stored_bytes
    )
    ends = 2 if model.head and not model.tied else 1
    held_bytes = end_bytes + share * (whole_bytes - experts_bytes - ends * end_bytes)
    if sparse := sum(block.count for block in model.body.blocks if isinstance(block.sublayer, Experts)):
        # Dense layers either alternate with the experts' or all come first.
        most = share * (sparse if 2 * sparse <= model.body.layers else model.body.layers)
        held_bytes += experts_bytes * min(math.ceil(most - 1e-9) / sparse, 1.0)
    return held_bytes / whole_bytes


def held_weights_bytes(replica: Replica) -> float:
    """As loaded, on the fullest accelerator. Each data-parallel attention rank has a copy of all but the experts."""
    model, experts_bytes = replica.loaded_model, _experts_bytes(replica)
    others_bytes = weights_bytes(model, running_precision(replica)) - experts_bytes
    drafter = 1 + 1 / model.body.layers if replica.speculative_tokens else 1
    own_bytes = drafter * (experts_bytes / replica.attention_dp + others_bytes) / replica.tp
    return (
        own_bytes * weights_share(replica) + _adapters_bytes(replica) * layers_share(replica) + padding_bytes(replica)
    )


def _widest_values(tower: Tower, tp: int) -> float:
    """For one token, in the feed-forward layer that holds most at once."""
    widest = 0.0
    for block in tower.blocks:
        layer = block.sublayer
        if isinstance(layer, FeedForward):
            widest = max(widest, 3 * layer.width / tp)
        elif isinstance(layer, Convolution):  # an image is one token
            widest = max(widest, 3 * layer.positions_in * layer.channels_in)
        elif isinstance(layer, Experts):
            widest = max(widest, layer.top_k * (3 * layer.expert.width / tp + tower.hidden))
    return widest


def activation_bytes(replica: Replica, tokens: float) -> float:
    """The encoders run before the language model, on all the images or audio of one request or more."""
    passes = [(replica.model.body, tokens)]
    for each in encodings(replica.model, replica.media):
        requests = max(tokens / each.prompt_tokens, 1) if each.prompt_tokens else 1
        passes.append((each.tower, requests * each.samples * each.positions))
    values = max(rows * (_STREAM_COPIES * tower.hidden + _widest_values(tower, replica.tp)) for tower, rows in passes)
    return values * replica.precision.activation_bytes


def runtime_bytes(replica: Replica, constants: Constants) -> float:
    return float(runtime_reserve_bytes(replica.node.accelerator, replica.accelerators, constants))


def cache_room_bytes(replica: Replica, batching: Batching, constants: Constants) -> float:
    """On one accelerator; negative if the weights do not fit."""
    engine, memory_bytes = engine_of(replica), replica.node.accelerator.memory_bytes
    own_share = static_share(replica, batching) if engine.derives_share else engine.memory_utilization
    share = replica.gpu_memory_utilization or own_share
    weights = held_weights_bytes(replica)
    working = activation_bytes(replica, batching.max_num_batched_tokens) + runtime_bytes(replica, constants)
    if engine.budget == "everything":
        logits_bytes = batching.max_num_seqs * replica.model.vocabulary * 4 * _LOGIT_COPIES * (not replica.embeds)
        return share * memory_bytes - weights - working - logits_bytes
    if engine.budget == "cache":
        return share * (memory_bytes - weights - working)
    return min(share * memory_bytes, memory_bytes - working) - weights


def most_samples(replica: Replica, tokens: int, constants: Constants) -> int:
    """The largest batch of a model that does not generate."""
    room_bytes = replica.node.accelerator.memory_bytes - held_weights_bytes(replica) - runtime_bytes(replica, constants)
    return int(room_bytes // activation_bytes(replica, tokens))
