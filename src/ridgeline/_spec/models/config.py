"""A config's values, checked, under one spelling, and with its family's defaults behind them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._spec.models.families import Family

_SPELLINGS = {
    "hidden_size": "n_embd n_embed d_model dim",
    "num_hidden_layers": "n_layer n_layers num_layers depth",
    "num_attention_heads": "n_head n_heads num_heads",
    "num_key_value_heads": "num_kv_heads n_head_kv attn_config.kv_n_heads",
    "head_dim": "d_kv kv_channels attention_head_dim",
    "intermediate_size": "n_inner ffn_dim d_ff ffn_hidden_size ffn_config.ffn_hidden_size",
    "max_position_embeddings": "n_positions max_seq_len seq_length",
    "num_experts": "num_local_experts n_routed_experts moe_num_experts ffn_config.moe_num_experts",
    "num_experts_per_tok": "experts_per_token top_k_experts num_experts_per_token moe_k moe_topk ffn_config.moe_top_k",
    "n_shared_experts": "num_shared_experts moe_num_shared_experts num_shared_expert",
    "shared_expert_intermediate_size": "moe_shared_expert_intermediate_size shared_intermediate_size",
    "moe_latent_size": "routed_expert_hidden_size",
    "first_k_dense_replace": "num_dense_layers moe_layer_start_index",
    "decoder_sparse_step": "interleave_moe_layer_step moe_layer_interval",
    "num_nextn_predict_layers": "mtp_num_hidden_layers num_mtp_modules",
    "layer_types": "layers_block_type attention_layers attn_type_list hybrid_override_pattern",
    "sliding_window_pattern": "_sliding_window_pattern global_attn_every_n_layers",
    "num_channels": "in_channels in_chans",
    "dtype": "torch_dtype",
    "state_size": "ssm_state_size mamba_d_state",
    "conv_kernel": "mamba_d_conv linear_conv_kernel_dim conv_L_cache linear_attn_config.short_conv_kernel_size",
    "expand": "mamba_expand",
    "n_groups": "mamba_n_groups",
    "mamba_num_heads": "mamba_n_heads",
    "mamba_head_dim": "mamba_d_head",
    "linear_num_heads": "linear_attn_config.num_heads",
    "linear_head_dim": "linear_attn_config.head_dim",
    "attn_layer_indices": "full_attn_idxs",
    "spatial_merge_size": "scale_factor",
    "time_step_rank": "mamba_dt_rank",
}
_ABSENT = object()
# Flags that turn biases on or off, the most particular first.
_BIAS_FLAGS = {
    "qkv": "qkv_bias use_qkv_bias add_qkv_bias attention_bias use_bias bias enable_bias",
    "out": "attention_out_bias attention_bias use_bias bias enable_bias",
    "mlp": "mlp_bias use_bias bias enable_bias",
    "head": "lm_head_bias",
    "projector": "multimodal_projector_bias",
}


def spellings_of(key: str) -> list[str]:
    return [key, *_SPELLINGS.get(key, "").split()]


@dataclass(frozen=True)
class Config:
    values: Mapping[str, object]
    place: str  # starts each error: "config.json: text_config."
    family: Family = field(default_factory=Family)
    asked: set[str] = field(default_factory=set)  # every key that a reader has looked for
    notes: list[str] = field(default_factory=list)

    def _find(self, key: str) -> tuple[str, object]:
        """The key as this file spells it, and its value. A null overrides the family's default."""
        own = self.family.keys.get(key)
        spellings = spellings_of(key) if own is None else own.split()
        self.asked.update(spellings, (spelling.partition(".")[0] for spelling in spellings))
        found = []
        for spelling in spellings:
            value: object = self.values
            for part in spelling.split("."):
                value = value.get(part, _ABSENT) if isinstance(value, Mapping) else _ABSENT
            if value is not _ABSENT:
                found.append((spelling, value))
        found.sort(key=lambda entry: entry[1] is None)
        return found[0] if found else (spellings[0] if spellings else key, self.family.defaults.get(key))

    def get(self, key: str) -> Any:
        return self._find(key)[1]

    def refuse(self, key: str, cause: str, *advice: str) -> InputError:
        return InputError(" ".join([f"{self.place}{self.spelling(key)} {cause}.", *advice]))

    def check_parameters(self, parameters: int) -> None:
        if parameters > limits.MODEL_PARAMETERS:
            most = show.count(limits.MODEL_PARAMETERS)
            raise InputError(f"{self.place}describes {show.count(parameters)} parameters; the limit is {most}.")

    def wrong(self, key: str, expected: str) -> InputError:
        shown = json.dumps(self.get(key), default=str)
        shown = shown if len(shown) <= 40 else f"{shown[:37]}.."  # the full stop makes the third dot
        return self.refuse(key, f"must be {expected}, not {shown}")

    def _whole(self, key: str, value: Any, least: int, most: int) -> int:
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            many = isinstance(self.get(key), list) and value is not self.get(key)
            raise self.wrong(key, f"{'whole numbers' if many else 'a whole number'} from {least} to {most:,}")
        return int(value)

    def size(self, key: str, default: int | None = None, most: int = limits.MODEL_DIMENSION) -> int:
        """A positive whole number, which is required unless there is a default."""
        value = self.get(key)
        if value is None and default is None:
            raise self.refuse(key, "is missing")
        return self._whole(key, default if value is None else value, 1, most)

    def count(self, key: str, most: int = limits.MODEL_DIMENSION) -> int:
        """Zero where the config has none."""
        value = self.get(key)
        return 0 if value is None else self._whole(key, value, 0, most)

    def counts(self, key: str, least: int = 0) -> list[int] | None:
        value = self.get(key)
        if value is not None and (not isinstance(value, list) or len(value) > limits.MODEL_LAYERS):
            raise self.wrong(key, f"a list of up to {limits.MODEL_LAYERS:,} whole numbers")
        return None if value is None else [self._whole(key, entry, least, limits.MODEL_DIMENSION) for entry in value]

    def ratio(self, key: str, default: float) -> float:
        value = self.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 < value <= 1024):
            raise self.wrong(key, "a number above 0 and up to 1,024")
        return default if value is None else value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key)
        if value is not None and value not in (True, False):
            raise self.wrong(key, "true or false")
        return default if value is None else bool(value)

    def text(self, key: str) -> str:
        value = self.get(key)
        if value is not None and not isinstance(value, str):
            raise self.wrong(key, "text")
        return value or ""

    def names(self, key: str) -> list[str]:
        value = self.get(key) or []
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            raise self.wrong(key, "a list of names")
        return value

    def part(self, key: str) -> "Config | None":
        spelling, value = self._find(key)
        if value is not None and not isinstance(value, Mapping):
            raise self.wrong(key, "an object")
        return None if value is None else Config(value, f"{self.place}{spelling}.", notes=self.notes)

    def of(self, family: Family) -> "Config":
        return replace(self, family=family)

    def overridden(self, values: Mapping[str, object]) -> "Config":
        return replace(self, values={**self.values, **values})

    def nested_as(self, family: Family) -> "Config":
        """A wrapper's parts are often saved as their difference from the config class's defaults, sizes included."""
        return self.of(replace(family, defaults={**family.defaults, **family.nested}))

    def spelling(self, key: str) -> str:
        return self._find(key)[0]

    def respelled(self, **keys: str) -> "Config":
        return self.of(replace(self.family, keys={**self.family.keys, **keys}))

    @property
    def hidden(self) -> int:
        return self.size("hidden_size")

    @property
    def layers(self) -> int:
        return self.size("num_hidden_layers", most=limits.MODEL_LAYERS)

    @property
    def max_context(self) -> int | None:
        if self.get("max_position_embeddings") in (None, -1):
            return None
        return self.size("max_position_embeddings", most=limits.CONTEXT_TOKENS)

    @property
    def architecture(self) -> str:
        """The class that the checkpoint was saved from, which says what head it has."""
        return next(iter(self.names("architectures")), "")

    def biased(self, place: str) -> bool:
        if place in self.family.never_biased.split():
            return False
        declared = next((key for key in _BIAS_FLAGS.get(place, "").split() if self.get(key) is not None), None)
        return self.flag(declared) if declared else place in self.family.biases.split()

    def norm_parameters(self, norms: int) -> int:
        return norms * self.family.norm_vectors * self.hidden
