"""Configs that describe each layer in a table of their own, as the keys that differ in that layer."""

from ridgeline._spec.models.config import Config

_COMPRESSION = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}


def _entry(config: Config, key: str, layer: int) -> object:
    listed = config.get(key)
    if not isinstance(listed, list) or len(listed) <= layer:
        raise config.wrong(key, "a list with an entry for each layer")
    return listed[layer]


def _compressed(config: Config, layer: int) -> dict[str, object]:
    if not config.get("layer_types"):
        return {"compress_ratio": _entry(config, "compress_ratios", layer)}
    kind = str(_entry(config, "layer_types", layer))
    usual = _COMPRESSION.get(kind)
    return {"compress_ratio": config.size(f"compress_rates.{kind}", usual) if usual else 0}


def _block_sparse(config: Config, layer: int) -> dict[str, object]:
    if config.get("layer_types"):
        return {"indexed": _entry(config, "layer_types", layer) == "indexed_attention"}
    key = "sparse_attention_config.sparse_attention_freq"
    return {"indexed": config.get(key) is not None and bool(_entry(config, key, layer))}


def _searched(config: Config, layer: int) -> dict[str, object]:
    """An architecture search gave each layer its own sizes, and took some sublayers out."""
    entry = _entry(config, "block_configs", layer)
    block = Config(entry if isinstance(entry, dict) else {}, f"{config.place}block_configs[{layer}].")
    for key in ("attention.replace_with_linear", "ffn.replace_with_linear", "attention.window_length"):
        if block.get(key):
            raise block.refuse(key, "is set, and such layers cannot be read")
    changed: dict[str, object] = {"no_attention": block.flag("attention.no_op"), "no_mlp": block.flag("ffn.no_op")}
    if not changed["no_attention"]:
        changed["num_key_value_heads"] = config.size("num_attention_heads") // block.size("attention.n_heads_in_group")
    if not changed["no_mlp"]:
        # The multiple is an ungated MLP's. A gated one takes two thirds, rounded up to a multiple of 256.
        width = int(2 * block.ratio("ffn.ffn_mult", 0) * config.hidden / 3)
        changed["intermediate_size"] = -(-width // 256) * 256 or block.size("ffn.intermediate_size")
    return changed


_READERS = {"compressed": _compressed, "block-sparse": _block_sparse, "searched": _searched}


def tabled_keys(config: Config, layer: int) -> dict[str, object]:
    return _READERS[config.family.layer_table](config, layer) if config.family.layer_table else {}
