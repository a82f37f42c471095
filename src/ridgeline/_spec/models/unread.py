"""Keys that seem to shape a model, and that no reader looked at."""

import re
from collections.abc import Mapping

from ridgeline._base import show
from ridgeline._spec.models.config import Config, spellings_of

_SHAPING = re.compile(r"size|dim|layer|head|expert|moe|rank|width|window|ssm|mamba|conv|shar|gat(e|ing)|cross|_config$")
_HARMLESS = re.compile(
    r"eps|drop|token|rope|rotary|init|loss|scal|logit|jitter|chunk_size_feed|output_(?!gate)|max_window|_bias|^ep_size"
    r"|_act"
)
# In a listed family these are understood: they repeat another key, or serve layers that this model lacks.
_REDUNDANT = (
    "intermediate_size num_attention_heads num_key_value_heads head_dim qk_head_dim sliding_window sliding_window_size"
    " sliding_window_pattern n_shared_experts full_attention_interval first_k_dense_replace decoder_sparse_step"
    " moe_layer_freq expand kda_layers time_step_rank num_hash_layers"
)
# These choose among experts, kernels and norms without changing a size, or are read as configs of their own.
_UNDERSTOOD = re.compile(
    r"norm|mtp|nextn|_groups?$|bound|overlap|chunk_size$|^use_.*kernels|^(text|vision|audio|quantization)_config$"
)
_SHOWN = 5


def unread_keys(config: Config) -> list[str]:
    """With the keys of each table that was read in part, as `table.key`."""
    values = dict(config.values)
    for table in {key.partition(".")[0] for key in config.asked if "." in key}:
        if isinstance(inner := config.values.get(table), Mapping):
            values |= {f"{table}.{key}": value for key, value in inner.items()}
    names = {key: key.rpartition(".")[2] for key, value in values.items() if value and key not in config.asked}
    return sorted(key for key, name in names.items() if _SHAPING.search(name) and not _HARMLESS.search(name))


def note_unread(config: Config) -> None:
    """For a listed family, whose newest member may have a key that the others lack."""
    redundant = {spelling for key in _REDUNDANT.split() for spelling in spellings_of(key)}
    names = {key: key.rpartition(".")[2] for key in unread_keys(config) if not isinstance(config.get(key), str)}
    if keys := [key[:60] for key, name in names.items() if name not in redundant and not _UNDERSTOOD.search(name)]:
        config.notes.append(
            f"The config's {show.first_of(keys, _SHOWN)} may change the model's shape, and went unread: compare the"
            " parameter count with its model card."
        )
