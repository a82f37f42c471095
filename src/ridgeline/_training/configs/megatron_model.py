"""The model that Megatron's flags describe, as the content of a config.json."""

import re

from ridgeline._training.configs.reading import Entry, FileKeys

_VOCABULARIES = {"gpt2bpetokenizer": 50257, "llama2tokenizer": 32000}
_SIZES = {
    "--num-layers": "num_hidden_layers",
    "--hidden-size": "hidden_size",
    "--num-attention-heads": "num_attention_heads",
    "--ffn-hidden-size": "intermediate_size",
    "--kv-channels": "head_dim",
    "--max-position-embeddings": "max_position_embeddings",
    "--num-experts": "num_experts",
    "--moe-ffn-hidden-size": "moe_intermediate_size",
    "--moe-shared-expert-intermediate-size": "shared_expert_intermediate_size",
    "--mtp-num-layers": "num_nextn_predict_layers",
    "--q-lora-rank": "q_lora_rank",
}
_LATENT_SIZES = {
    "--kv-lora-rank": ("kv_lora_rank", 32),
    "--qk-head-dim": ("qk_nope_head_dim", 128),
    "--qk-pos-emb-head-dim": ("qk_rope_head_dim", 64),
    "--v-head-dim": ("v_head_dim", 128),
}
_UNREAD = ("--hybrid-", "--spec", "--heterogeneous-", "--experimental-attention-", "--decoder-num-layers")


def _vocabulary(source: FileKeys) -> int:
    size = source.entry("--vocab-size", "--padded-vocab-size", "--pad-vocab-size-to")
    tokenizer = source.entry("--tokenizer-type", default="GPT2BPETokenizer" if source.has("--merge-file") else None)
    if size.stated and size.known:
        return size.whole
    if tokenizer.text in _VOCABULARIES:
        tokenizer.inferred().sets(vocabulary=_VOCABULARIES[tokenizer.text])
        return _VOCABULARIES[tokenizer.text]
    size.lacks("shape", "is not set, and only the tokenizer's files give it")
    return 0


def _dense_layers(frequency: Entry) -> dict[str, object]:
    """`--moe-layer-freq` is a number, or a list such as [0]*3+[1]*58."""
    pattern = re.sub(r"[\s()'\"]", "", frequency.text)
    if pattern.isdecimal():
        return {"decoder_sparse_step": frequency.whole}
    if leading := re.fullmatch(r"\[0\](?:\*(\d{1,5}))?\+\[1\](\*\d+)?", pattern):
        return {"first_k_dense_replace": int(leading[1] or 1)}
    if listed := re.fullmatch(r"\[((?:0,)*)(?:1,)*1\]", pattern):
        return {"first_k_dense_replace": len(listed[1]) // 2}
    if not re.fullmatch(r"\[1\]\*\d+", pattern):
        frequency.lacks("shape", "is a pattern that is not read")
    return {}


def _family(source: FileKeys) -> dict[str, object]:
    entry = source.entry
    gated = source.any_on("--swiglu", "--quick-geglu", "--geglu").on
    biased, normed_heads = not entry("--disable-bias-linear").on, entry("--qk-layernorm").on
    positions = entry("--position-embedding-type", default="learned_absolute").text
    unlearned = source.any_on("--use-rotary-position-embeddings", "--no-position-embedding").on
    qkv_bias = entry("--add-qkv-bias").on
    if entry("--multi-latent-attention").on:
        sizes = {key: entry(flag, default=usual).whole for flag, (key, usual) in _LATENT_SIZES.items()}
        return {"model_type": "deepseek_v3", **sizes}
    if not gated:
        learned = positions == "learned_absolute" and not unlearned
        return {"model_type": "gpt2" if learned else "gpt_neox" if biased else "nemotron"}
    if qkv_bias and not normed_heads:
        return {"model_type": "qwen2_moe" if source.has("--num-experts") else "qwen2"}
    return {"model_type": "qwen3_moe" if normed_heads else "llama", "attention_bias": biased, "mlp_bias": biased}


def read_shape(source: FileKeys) -> None:
    entry = source.entry
    sizes = {key: entry(flag) for flag, key in _SIZES.items()}
    shape = _family(source) | {key: size.whole for key, size in sizes.items() if size.whole}
    hidden, heads = sizes["hidden_size"].whole, sizes["num_attention_heads"].whole
    shape.setdefault("intermediate_size", int(hidden * 8 / 3 / 64) * 64 if entry("--swiglu").on else 4 * hidden)
    groups = entry("--num-query-groups", "--num-key-value-heads", default=1)
    grouped = entry("--group-query-attention").on or groups.key == "--num-key-value-heads"
    shape["num_key_value_heads"] = groups.whole if grouped else heads
    shape["tie_word_embeddings"] = not entry("--untie-embeddings-and-output-weights").on
    if (window := entry("--window-size")).stated and not source.has("--window-attn-skip-freq"):
        before = window.text.partition(",")[0]  # the tokens before this one
        if before.isdecimal() and shape["model_type"] == "llama":
            shape |= {"model_type": "mistral", "sliding_window": int(before) + 1}
    if window.stated and "sliding_window" not in shape:
        window.unpriced("full attention")
    top_k, frequency = entry("--moe-router-topk", "--topk", default=2), entry("--moe-layer-freq", default=1)
    dense_layers = _dense_layers(frequency) if sizes["num_experts"].whole > 1 else None
    if dense_layers is None:
        shape.pop("num_experts", None)
    else:
        shape |= {"num_experts_per_tok": top_k.whole, **dense_layers}
    shape["vocab_size"] = _vocabulary(source)

    for size in (*sizes.values(), groups, top_k, frequency):
        if not size.known:
            size.sets(shape=None)
            return
    for key in ("num_hidden_layers", "hidden_size", "num_attention_heads"):
        if not sizes[key].whole:
            sizes[key].lacks("shape", "is not set")
            return
    if unread := next((key for key in source.values if key.startswith(_UNREAD)), None):
        entry(unread).lacks("shape", "builds layers that are not read from flags")
    elif "shape" not in source.reading.unsettled:
        sizes["num_hidden_layers"].sets(shape=shape)
