"""Which layer is of which kind, in the many ways that configs say it."""

from collections import Counter
from collections.abc import Container

from ridgeline._base import limits
from ridgeline._base.errors import suggest
from ridgeline._spec.model import Block, Sublayer
from ridgeline._spec.models.attention import attention
from ridgeline._spec.models.config import Config
from ridgeline._spec.models.feed_forward import experts, feed_forward
from ridgeline._spec.models.layer_tables import tabled_keys
from ridgeline._spec.models.recurrent import recurrent

_KINDS = {
    spelling: kind
    for kind, spellings in {
        "full": "full_attention attention global deepseek_sparse_attention indexed_attention * 1 G",
        "sliding": "sliding_attention local L compressed_sparse_attention heavily_compressed_attention",
        "chunked": "chunked_attention",
        "recurrent": "linear_attention mamba conv M 0",
        "both": "hybrid",
        "dense": "mlp -",
        "experts": "moe E",
    }.items()
    for spelling in spellings.split()
}
_PER_LAYER_KEYS = ("intermediate_size", "moe_intermediate_size", "num_experts_per_tok", "n_shared_experts")
_KEYS_OF_KIND = {
    "full": {"global_head_dim": "head_dim", "num_global_key_value_heads": "num_key_value_heads"},
    "sliding": {f"swa_{key}": key for key in ("head_dim", "v_head_dim", "num_attention_heads", "num_key_value_heads")},
}


def _listed(config: Config, key: str) -> list[str]:
    listed = config.get(key)
    if not isinstance(listed, list | str) or len(listed) > limits.MODEL_LAYERS:
        raise config.wrong(key, "a list with the kind of each layer")
    if unknown := [str(entry) for entry in listed if str(entry) not in _KINDS]:
        names = [name for name in _KINDS if len(name) > 1]
        raise config.refuse(key, f"has the unknown kind {unknown[0][:40]!r}", suggest(unknown[0][:40], names))
    return [_KINDS[str(entry)] for entry in listed]


def _full_layers(config: Config, layers: int) -> tuple[Container[int], str]:
    """The layers with full attention, and the kind of the others."""
    if (indices := config.counts("attn_layer_indices")) is not None:
        return set(indices), "recurrent"
    if (numbers := config.counts("linear_attn_config.full_attn_layers")) is not None:
        return {number - 1 for number in numbers}, "recurrent"
    if windowed := config.counts("hybrid_layer_pattern"):
        return {layer for layer, used in enumerate(windowed) if not used}, "sliding"
    if period := config.count("attn_layer_period"):
        return range(config.count("attn_layer_offset"), layers, period), "recurrent"
    if period := config.count("full_attention_interval"):
        return range(period - 1, layers, period), "recurrent"
    if config.family.layers != "attention":
        return (), config.family.layers
    if config.get("attention_chunk_size"):
        if rotary := config.counts("no_rope_layers"):
            return {layer for layer, used in enumerate(rotary) if not used}, "chunked"
        period = config.size("no_rope_layer_interval", 4)
        return range(period - 1, layers, period), "chunked"
    if not config.flag("use_sliding_window", True):
        return (), "full"
    if isinstance(config.get("sliding_window_pattern"), str) and (cycle := _listed(config, "sliding_window_pattern")):
        return {layer for layer in range(layers) if cycle[layer % len(cycle)] == "full"}, "sliding"
    if period := config.count("sliding_window_pattern"):
        return range(0 if config.family.kind == "encoder" else period - 1, layers, period), "sliding"
    return range(config.count("max_window_layers")), "sliding"


def mixer_kinds(config: Config) -> list[str]:
    if config.get("layer_types"):
        kinds = _listed(config, "layer_types")
        layers = len(kinds) if config.get("num_hidden_layers") is None else config.layers
        if not layers <= len(kinds) <= layers + config.count("num_nextn_predict_layers"):
            raise config.refuse("layer_types", f"lists {len(kinds)} layers, and the model has {layers}")
        return kinds[:layers]
    full, other = _full_layers(config, config.layers)
    return ["full" if layer in full else other for layer in range(config.layers)]


def expert_layers(config: Config, layers: int) -> Container[int]:
    if config.get("num_experts") is None and config.get("num_experts_per_tok") not in (None, 0, 1):
        raise config.refuse("num_experts", f"is missing, though {config.spelling('num_experts_per_tok')} is set")
    if config.count("num_experts") <= 1 or not config.flag("enable_moe_block", True):
        return ()
    if listed := config.names("mlp_layer_types"):
        return {layer for layer, kind in enumerate(listed) if kind != "dense"}
    if (indices := config.counts("moe_layers")) is not None:
        return set(indices)
    if isinstance(config.get("moe_layer_freq"), list):
        return {layer for layer, used in enumerate(config.counts("moe_layer_freq") or ()) if used}
    if period := config.count("expert_layer_period"):
        return range(config.count("expert_layer_offset"), layers, period)
    step, frequency = config.size("decoder_sparse_step", 1), config.size("moe_layer_freq", 1)
    candidates = range(config.count("first_k_dense_replace"), layers)
    chosen = {layer for layer in candidates if (layer + 1) % step == 0 and layer % frequency == 0}
    return chosen - set(config.counts("mlp_only_layers") or ())


def _sublayer(config: Config, kind: str, causal: bool) -> Sublayer:
    if kind == "recurrent":
        return recurrent(config)
    if kind == "experts":
        return experts(config)
    return feed_forward(config) if kind == "dense" else attention(config, kind, causal=causal)


def _differences(config: Config, layer: int, layers: int, kind: str) -> dict[str, object]:
    """The keys whose values in this layer are not the model's."""
    changed = tabled_keys(config, layer)
    for key in _PER_LAYER_KEYS:
        if isinstance(listed := config.get(key), list):
            if len(listed) < layers:
                raise config.wrong(key, f"a whole number, or one for each of the {layers} layers")
            changed[config.spelling(key)] = listed[layer]
    if layer >= layers - config.count("num_kv_shared_layers"):
        changed["reuses_cache"] = True
    if isinstance(indexers := config.get("indexer_types"), list) and indexers[layer : layer + 1] == ["shared"]:
        changed["reuses_index"] = True
    if kind == "full":
        changed["keys_are_values"] = config.flag("attention_k_eq_v")
    if (table := config.part("per_layer_config")) is not None:
        entry = table.part(str(layer)) or table.part(str(layer).zfill(len(str(layers - 1))))
        return changed | dict(entry.values if entry else {})
    return changed | {key: size for own, key in _KEYS_OF_KIND.get(kind, {}).items() if (size := config.count(own))}


def read_stack(config: Config, *, causal: bool, cross: bool = False) -> tuple[int, tuple[Block, ...]]:
    """The number of layers, and each kind of sublayer with its count."""
    mixers = mixer_kinds(config)
    sparse = expert_layers(config, len(mixers))
    read: dict[tuple[str, str], Sublayer] = {}  # most layers are alike, and are read once
    counts: Counter[tuple[str, str]] = Counter()
    for layer, mixer in enumerate(mixers):
        changed = _differences(config, layer, len(mixers), mixer)
        kinds = ["full", "recurrent"] if mixer == "both" else [mixer]
        if changed.get("no_attention"):
            kinds = []
        if cross:
            kinds.append("cross")
        if config.family.has_mlp and not changed.get("no_mlp"):
            kinds.append("experts" if layer in sparse else "dense")
        for kind in kinds:
            variant = kind, repr(changed)
            if variant not in read:
                read[variant] = _sublayer(config.overridden(changed), kind, causal)
            counts[variant] += 1
    merged: Counter[Sublayer] = Counter()
    for variant, count in counts.items():
        merged[read[variant]] += count
    return len(mixers), tuple(Block(sublayer, count) for sublayer, count in merged.items())
