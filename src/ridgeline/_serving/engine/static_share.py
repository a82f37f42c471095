"""The share of memory that SGLang gives to weights and cache, by its own rule in `arg_groups/memory_hook.py`."""

from ridgeline._base.units import GIB, MIB
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.model import Attention

_LEAST_TOKENS = 2048
_LARGE_GIB, _LEAST_RESERVE_MIB = 60, 10 * 1024  # what it leaves at least, on a card larger than this
# The tokens of its prefill graphs: from, to, and in what steps.
_GRAPH_SIZES = ((4, 32, 4), (48, 256, 16), (288, 512, 32), (576, 1024, 64), (1280, 4096, 256), (4608, 2**31, 512))
_USUAL_VISION = 24 * 1024**2  # layers times the square of the width, in ViT-L/14


def graph_sequences(replica: Replica, batching: Batching) -> int:
    """The largest decoding batch that it captures: its default, or the batch limit if that is less."""
    gib, wide = replica.node.accelerator.memory_bytes / GIB, replica.tp * replica.attention_dp >= 4
    narrow_most, wide_most = (8, 8) if gib < 20 else (128, 160) if gib < 60 else (256, 512) if gib < 160 else (512, 512)
    return min(batching.max_num_seqs, wide_most if wide else narrow_most)


def _prefill_graphs_mib(replica: Replica, tokens: int) -> float:
    if any(isinstance(layer, Attention) and layer.latent_dim for layer in replica.model.sublayers):
        return 1536
    return 8 * sum(len(range(first, min(last, tokens) + 1, step)) for first, last, step in _GRAPH_SIZES)


def _reserved_mib(replica: Replica, batching: Batching) -> float:
    ranks, graphs = replica.attention_dp, graph_sequences(replica, batching)
    chunk = batching.max_num_batched_tokens if batching.enable_chunked_prefill else 0
    tokens = chunk * ranks or batching.max_num_batched_tokens  # the experts see every rank's chunk
    padding = graphs * ranks * (4.5 if graphs > 300 else 3) if ranks > 1 else 0
    graphs_mib = 2 * graphs + padding + _prefill_graphs_mib(replica, chunk)
    reserved = 512 + 1.5 * max(tokens, _LEAST_TOKENS) + 128 * replica.accelerators + graphs_mib
    return max(reserved, _LEAST_RESERVE_MIB) if replica.node.accelerator.memory_bytes > _LARGE_GIB * GIB else reserved


def static_share(replica: Replica, batching: Batching) -> float:
    share = round(1 - _reserved_mib(replica, batching) * MIB / replica.node.accelerator.memory_bytes, 3)
    if (vision := replica.model.vision) is None:
        return share
    size = vision.layers * vision.hidden**2 / _USUAL_VISION
    return share * 0.95 * min(max(1 - 0.1 * (size - 1), 0.8), 1.05)
