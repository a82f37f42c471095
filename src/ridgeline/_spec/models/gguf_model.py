"""A model from a GGUF file: its shape from the settings, and each part's bits from the tensors."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._spec.model import Model
from ridgeline._spec.models.gguf_header import GgufTensor, read_header
from ridgeline._spec.models.mixed import stored_as
from ridgeline._spec.models.reader import model_from_config
from ridgeline._spec.precision import PRECISIONS, Precision

_SAME_NAME = ("llama", "qwen2", "qwen3", "gemma", "gemma2", "phi3", "olmo2", "granite", "smollm3")
_MODEL_TYPES = {name: name for name in _SAME_NAME} | {
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "gpt-oss": "gpt_oss",
}
_KEYS = {
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "v_head_dim": "attention.value_length",
    "sliding_window": "attention.sliding_window",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
}
_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"
_PARTS = {
    "attention": re.compile(r"blk\.\d+\.attn_(q|k|v|qkv|output)\.weight"),
    "MLPs": re.compile(r"blk\.\d+\.ffn_(up|gate|down)\.weight"),
    "experts": re.compile(r"blk\.\d+\.ffn_(up|gate|gate_up|down)(_exps|\.\d+)\.weight"),
    "shared experts": re.compile(r"blk\.\d+\.ffn_(up|gate|down)_shexp\.weight"),
}
_PLAIN = {"F32": "fp32", "F16": "fp16", "BF16": "bf16"}
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})")
_COUNT_TOLERANCE = 0.01


def _format(tensors: list[GgufTensor]) -> Precision:
    """Named after the format that holds most weights, with the mean bits of them all."""
    values: Counter[str] = Counter()
    for tensor in tensors:
        values[tensor.format] += tensor.values
    common = values.most_common(1)[0][0]
    mean_bits = 8 * sum(tensor.size_bytes for tensor in tensors) / max(values.total(), 1)
    bits = int(re.findall(r"\d+", common)[0])
    nominal = PRECISIONS[_PLAIN[common]] if common in _PLAIN else Precision(f"int{bits}", bits, "bf16")
    return replace(nominal, metadata_bits=mean_bits - bits)


def _config(path: Path, settings: dict[str, object], tensors: dict[str, GgufTensor]) -> dict[str, object]:
    architecture = str(settings.get("general.architecture"))
    if architecture not in _MODEL_TYPES:
        raise InputError(
            f"{path}: GGUF files of the architecture {architecture[:40]!r} cannot be read; those of"
            f" {show.listing(_MODEL_TYPES)} can. Name the model that it was made from."
        )
    if _EMBEDDING not in tensors or not tensors[_EMBEDDING].shape:
        raise InputError(f"{path}: has no {_EMBEDDING}. For an adapter, name the model that it was made for.")
    sizes = {key: size for key, own in _KEYS.items() if (size := settings.get(f"{architecture}.{own}"))}
    ends = {"vocab_size": tensors[_EMBEDDING].shape[-1], "tie_word_embeddings": _HEAD not in tensors}
    return {"model_type": _MODEL_TYPES[architecture], **sizes, **ends}


def _shards(path: Path) -> list[Path]:
    if not (split := _SHARD.fullmatch(path.stem)):
        return [path]
    return [path.with_stem(f"{split[1]}-{number:05}-of-{split[2]}") for number in range(1, int(split[2]) + 1)] or [path]


def read_gguf(path: Path) -> Model:
    """A split model is read from any of its files."""
    first, *others = _shards(path)
    settings, tensors = read_header(first)
    for shard in others:
        tensors |= read_header(shard)[1]
    model = model_from_config(_config(path, settings, tensors), first.stem, place=path)
    held = sum(tensor.values for tensor in tensors.values())
    parts = [(part, [t for name, t in tensors.items() if pattern.fullmatch(name)]) for part, pattern in _PARTS.items()]
    parts = sorted((entry for entry in parts if entry[1]), key=lambda entry: -sum(t.values for t in entry[1]))
    if not parts or abs(held - model.parameters) > _COUNT_TOLERANCE * held:
        raise InputError(
            f"{path}: its settings describe {show.count(model.parameters)} parameters, and its tensors hold"
            f" {show.count(held)}. Name the model that it was made from."
        )
    embedding = _format([tensors[_EMBEDDING]])
    head = _format([tensors[_HEAD]]) if _HEAD in tensors else embedding
    model = stored_as(model, {part: _format(found) for part, found in parts} | {"head": head})
    return replace(model, head=model.head and replace(model.head, stored=head), embedding_stored=embedding)
