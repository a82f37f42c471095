"""Words for what sets a job apart from the plain case. Constants and calibration files hold the keys, which stay."""

from ridgeline._base.files import bundled_toml
from ridgeline._spec.choices import SCHEDULES

_WORDS = {
    "lora": "LoRA",
    "offload": "offload",
    "diffusion": "a diffusion model",
    "novel-layers": "recurrent or sparse attention",
    "preference-pairs": "preference pairs",
    "muon": "Muon",
    **{f"schedule-{name}": f"the {name} schedule" for name in SCHEDULES},
    "no-generation": "a model that does not generate",
    "recurrent-layers": "recurrent layers",
    "sparse-attention": "sparse attention",
    "encoder": "an encoder",
    "images": "images",
    "audio": "audio",
    "lora-adapters": "LoRA adapters",
    "embeddings": "embeddings",
    "speculative-decoding": "speculative decoding",
    "pipeline": "a pipeline",
    "attention-dp": "data-parallel attention",
    "wide-tp": "more than 8 tensor ranks",
    "separate-pools": "separate prefill and decode pools",
    "across-nodes": "across nodes",
    "within-node": "within a node",
}


def trait_words(key: str) -> str:
    """An accelerator, a stack or an engine goes by its own name."""
    return _WORDS.get(key, key)


def migrated_trait(name: str) -> str:
    """The first release stored words."""
    return str(bundled_toml("first-calibrations")["traits"].get(name, name))
