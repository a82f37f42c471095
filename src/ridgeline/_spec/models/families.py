"""What a `model_type` implies and its config does not say. The table is `_data/model_families.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from ridgeline._base.files import JsonObject, bundled_toml


@dataclass(frozen=True)
class Family:
    """The defaults are Llama's."""

    kind: Literal["decoder", "encoder", "encoder-decoder", "vit", "resnet", "dual", "wrapper"] = "decoder"
    defaults: Mapping[str, object] = field(default_factory=dict)  # of its config class, for keys that a file leaves out
    nested: Mapping[str, int] = field(default_factory=dict)  # more defaults, trusted only inside a wrapper
    keys: Mapping[str, str] = field(default_factory=dict)  # its own spelling of a key; "" for one that it ignores
    gated: bool = True
    biases: str = ""  # any of: qkv out mlp router head stem projector
    never_biased: str = ""  # whatever the config's flags say
    norm_vectors: int = 1  # 1 for RMSNorm, 2 for LayerNorm with a bias, 0 for a norm without weights
    norms: tuple[int, int] = (1, 1)  # around attention, and around the MLP
    outer_norms: int = 1  # after the embedding and before the head
    layer_scale: bool = False
    qk_norm: Literal["", "head", "all", "weightless"] = ""  # one vector shared by the heads, or one for each
    positions: Literal["rotary", "learned", "relative", "none"] = "rotary"  # none: ALiBi and the like
    position_offset: int = 0
    output_gate: bool = False
    sinks: bool = False
    recurrent: Literal["", "mamba", "mamba2", "delta", "kimi-delta", "lightning", "convolution"] = ""
    layers: Literal["attention", "recurrent", "both"] = "attention"  # where the config gives no pattern
    layer_table: Literal["", "compressed", "block-sparse", "searched"] = ""  # see layer_tables.py
    has_mlp: bool = True
    shared_expert_gate: bool = False
    quantizes_experts_only: bool = False
    pooler: bool = False
    class_tokens: int = 0
    pooled_vectors: int = 1  # joined before an image classifier
    text: str = ""  # of a wrapper: the families of its parts, where they do not name one
    vision: str = ""
    projector: str = "vision text text"  # its widths in turn: vision, merged (patches), text, or a vision key
    images: JsonObject = field(default_factory=dict)  # its processor's defaults, as fields of ImageRule
    audio: Literal["", "pooled", "stacked"] = ""  # how the positions of its Whisper encoder become fewer tokens


@cache
def families() -> dict[str, Family]:
    """An entry starts from the earlier one that it is `like`, and also serves the model types in `also`."""
    table: dict[str, Family] = {}
    for name, listed in bundled_toml("model_families").items():
        entry = dict(listed)
        base = table[entry.pop("like")] if "like" in entry else Family()
        names = [name, *entry.pop("also", "").split()]
        entry |= {key: {**getattr(base, key), **entry.get(key, {})} for key in ("defaults", "nested", "keys")}
        table |= dict.fromkeys(names, replace(base, **entry))
    return table
