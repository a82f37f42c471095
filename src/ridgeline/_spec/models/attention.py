"""Attention of every kind that keeps keys and values: multi-head, grouped, latent, windowed, sparse, compressed."""

from dataclasses import replace

from ridgeline._base import limits
from ridgeline._spec.model import Attention, Matrix
from ridgeline._spec.models.config import Config

_MOST_INDEXED_RATIO = 4  # layers that compress more than this attend to every entry


def attention(config: Config, kind: str = "full", *, causal: bool = True) -> Attention:
    """`kind` is full, sliding, chunked or cross."""
    latent = config.count("kv_lora_rank") or config.count("qk_nope_head_dim")
    if config.family.layer_table == "compressed":
        layer = _compressed(config)
    else:
        layer = _latent(config) if latent else _grouped(config, cross=kind == "cross")
    if config.flag("indexed"):
        layer = _picking_blocks(config, layer)
    key = {"sliding": "sliding_window", "chunked": "attention_chunk_size"}.get(kind)
    window = config.count(key, most=limits.CONTEXT_TOKENS) if key else 0
    if window >= (config.max_context or limits.CONTEXT_TOKENS):
        window = 0
    around = config.norm_parameters(config.family.norms[0]) + config.family.layer_scale * config.hidden
    return replace(
        layer,
        small_parameters=layer.small_parameters + around,
        causal=causal and kind != "cross",
        rotary=config.family.positions == "rotary" and not config.flag("alibi"),
        window=window or None,
        chunked=bool(window) and kind == "chunked",
    )


def _nearest_divisor(whole: int, near: int) -> int:
    low = [factor for factor in range(1, int(whole**0.5) + 1) if whole % factor == 0]
    return min(low + [whole // factor for factor in low], key=lambda factor: abs(factor - near))


def _kv_heads(config: Config, heads: int) -> int:
    single = config.flag("multi_query") or config.get("attn_config.attn_type") == "multiquery_attention"
    if single and not config.flag("new_decoder_architecture"):
        return 1
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        nearest = _nearest_divisor(heads, kv_heads)
        raise config.refuse(
            "num_key_value_heads", f"is {kv_heads}, and must divide the {heads} heads, as {nearest} does"
        )
    return kv_heads


def _head_dim(config: Config, heads: int) -> int:
    if width := config.count("qkv_hidden_size"):
        return max(width // heads, 1)
    if config.get("head_dim") is None and config.hidden % heads:
        nearest = _nearest_divisor(config.hidden, heads)
        cause = f"is {heads}; with no head_dim it must divide the hidden size of {config.hidden}, as {nearest} does"
        raise config.refuse("num_attention_heads", cause)
    return config.size("head_dim", config.hidden // heads)


def _output(inputs: int, hidden: int) -> Matrix:
    return Matrix("attention_output", inputs, hidden, "inputs", 1, (("o", hidden),))


def _grouped(config: Config, *, cross: bool) -> Attention:
    family, hidden, heads = config.family, config.hidden, config.size("num_attention_heads")
    kv_heads, head_dim = _kv_heads(config, heads), _head_dim(config, heads)
    value_dim = config.size("v_head_dim", head_dim)
    gated = config.flag("attn_output_gate", family.output_gate)
    queries, cached = heads * (head_dim + gated * value_dim), kv_heads * (head_dim + value_dim)
    reuses_cache = config.flag("reuses_cache")
    if reuses_cache:
        cached = 0
    elif config.flag("keys_are_values"):
        cached = kv_heads * head_dim
    keys = min(kv_heads * head_dim, cached)
    named = (("q", queries), ("k", keys), ("v", cached - keys))
    inputs = [Matrix("qkv", hidden, queries + cached, "outputs", 3 if cached else 1, named)]
    if cross:
        inputs = [
            Matrix("query", hidden, queries, "outputs", 1, named[:1]),
            Matrix("key_value", hidden, cached, "outputs", 2, named[1:]),
        ]
    normed = config.flag("use_qk_norm", config.flag("qk_layernorm", bool(family.qk_norm)))
    norm_width = {"all": (heads + kv_heads) * head_dim, "weightless": 0}.get(family.qk_norm, 2 * head_dim)
    biases = config.biased("qkv") * (queries + cached) + config.biased("out") * hidden
    return Attention(
        matrices=(*inputs, _output(heads * value_dim, hidden)),
        small_parameters=biases + normed * norm_width + family.sinks * heads,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        value_dim=value_dim,
        cross=cross,
        qk_norm=normed,
        reuses_cache=reuses_cache,
    )


def _latent(config: Config) -> Attention:
    hidden, heads = config.hidden, config.size("num_attention_heads")
    kv_rank, query_rank = config.size("kv_lora_rank"), config.count("q_lora_rank")
    plain_dim, rotary_dim = config.size("qk_nope_head_dim"), config.count("qk_rope_head_dim")
    head_dim, value_dim = plain_dim + rotary_dim, config.size("v_head_dim")
    down, keys_values = (("q", query_rank), ("k", kv_rank + rotary_dim)), heads * (plain_dim + value_dim)
    matrices = [
        Matrix("latent_down", hidden, query_rank + kv_rank + rotary_dim, "none", 2 if query_rank else 1, down),
        Matrix("query_up", query_rank or hidden, heads * head_dim, "outputs", 1, (("q", heads * head_dim),)),
        Matrix("key_value_up", kv_rank, keys_values, "outputs", 1, (("v", keys_values),)),
        _output(heads * value_dim, hidden),
    ]
    if config.flag("mla_use_output_gate"):
        matrices.append(Matrix("output_gate", hidden, heads * value_dim, "outputs"))
    top_k = config.count("index_topk")
    index_heads = index_dim = 0
    if top_k and not config.flag("reuses_index"):
        index_heads, index_dim = config.size("index_n_heads"), config.size("index_head_dim")
        matrices += [
            Matrix("index_query", query_rank or hidden, index_heads * index_dim, "none"),
            Matrix("index_key", hidden, index_dim + index_heads, "none", 2),
        ]
    return Attention(
        matrices=tuple(matrices),
        small_parameters=query_rank + kv_rank + 2 * index_dim,
        heads=heads,
        kv_heads=heads,
        head_dim=head_dim,
        value_dim=value_dim,
        latent_dim=kv_rank + rotary_dim,
        top_k=top_k or None,
        narrow_entry_bytes=rotary_dim + kv_rank // 32 if top_k else 0,
        index_heads=index_heads,
        index_dim=index_dim,
    )


def _picking_blocks(config: Config, layer: Attention) -> Attention:
    """An indexer picks whole blocks of an ordinary cache."""
    heads, dim = config.size("index_n_heads"), config.size("index_head_dim")
    return replace(
        layer,
        matrices=(*layer.matrices, Matrix("index", config.hidden, (heads + 1) * dim, "none", 2)),
        small_parameters=layer.small_parameters + 2 * dim,
        top_k=config.size("index_topk_blocks") * config.size("index_block_size"),
        index_heads=heads,
        index_dim=dim,
    )


def _compressed(config: Config) -> Attention:
    """One vector is the key and the value of every head. Beyond the window, runs of tokens are pooled into one."""
    hidden, heads, dim = config.hidden, config.size("num_attention_heads"), config.size("head_dim")
    query_rank, groups = config.size("q_lora_rank"), config.size("o_groups")
    output_rank, ratio = groups * config.size("o_lora_rank"), config.count("compress_ratio")
    matrices = [
        Matrix("latent_down", hidden, query_rank + dim, "none", 2, (("q", query_rank), ("k", dim))),
        Matrix("query_up", query_rank, heads * dim, "outputs", 1, (("q", heads * dim),)),
        Matrix("output_groups", max(heads * dim // groups, 1), output_rank, "outputs"),
        _output(output_rank, hidden),
    ]
    small = query_rank + dim + heads
    indexed = 0 < ratio <= _MOST_INDEXED_RATIO
    index_heads, index_dim = (config.size("index_n_heads"), config.size("index_head_dim")) if indexed else (0, 0)
    pooled = 2 * (dim + index_dim) if indexed else dim  # an indexed layer's runs overlap
    if ratio:
        matrices.append(Matrix("compressor", hidden, 2 * pooled + index_heads, "none", 2))
        small += ratio * pooled + dim + index_dim
    if indexed:
        matrices.append(Matrix("index_query", query_rank, index_heads * index_dim, "none"))
    return Attention(
        matrices=tuple(matrices),
        small_parameters=small,
        heads=heads,
        kv_heads=1,
        head_dim=dim,
        value_dim=dim,
        latent_dim=dim,
        compression=ratio,
        pooled_values=2 * pooled if ratio else 0,  # each with its score
        narrow_entry_bytes=(config.count("qk_rope_head_dim") or dim // 8) + dim // 64,
        top_k=config.size("index_topk") if indexed else None,
        index_heads=index_heads,
        index_dim=index_dim,
    )
