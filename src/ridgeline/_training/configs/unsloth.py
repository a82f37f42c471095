"""The YAML of `unsloth train`. Keys and defaults are from `unsloth_cli/config.py`."""

from ridgeline._training.configs import trainer
from ridgeline._training.configs.reading import Entry, FileKeys
from ridgeline._training.recipe import USUAL_LORA_RANK

_EVERY_PROJECTION = "q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj"


def read_unsloth(source: FileKeys) -> None:
    entry = source.entry
    (model := entry("model")).sets(model=model.value)
    Entry(source, "unsloth train", None, "default").sets(per_node=1, sharding="none", optimizer="adamw-8bit")
    entry("training.max_seq_length", default=2048).counts("seq_len")
    entry("training.batch_size", default=2).counts("micro_batch")
    entry("training.gradient_accumulation_steps", default=4).counts("accumulation")
    if (steps := entry("training.max_steps")).whole:
        steps.counts("steps")
    source.reading.packs = entry("training.packing").on

    kind, narrow = entry("training.training_type", default="lora"), entry("training.load_in_4bit", default=True)
    if kind.one_of({"lora": True, "full": False}):
        entry("lora.lora_r", default=64).counts("lora_rank")
        trainer.read_targets(entry("lora.target_modules", default=_EVERY_PROJECTION))
        if narrow.on:
            narrow.sets(quantization="nf4")
    else:
        kind.sets(lora_rank=None)
        source.asked.update(key for key in source.values if key.startswith("lora."))
        lora = {kind.key: "lora", "lora.lora_r": USUAL_LORA_RANK, narrow.key: False}
        source.offer("lora_rank", USUAL_LORA_RANK, lora)
    source.offer("precision", "nf4", {kind.key: "lora", narrow.key: True})

    mode = entry("training.gradient_checkpointing", default="unsloth")
    mode.sets(recompute="none" if mode.off else "full", activation_offload=mode.text == "unsloth")
    for option, value, name in (
        ("recompute", "none", "none"),
        ("recompute", "full", "true"),
        ("activation_offload", True, "unsloth"),
        ("activation_offload", False, "true"),
    ):
        source.offer(option, value, {mode.key: name})
