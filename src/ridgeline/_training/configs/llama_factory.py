"""LLaMA-Factory's YAML. Keys and defaults are from `hparams`."""

from ridgeline._training.configs import trainer
from ridgeline._training.configs.reading import FileKeys
from ridgeline._training.recipe import USUAL_LORA_RANK

_STAGES = {"pt": "sft", "sft": "sft", "dpo": "dpo", "rm": "pairs", "kto": "dpo", "ppo": "sft"}
_STAGES_PRICED_AS = {"rm": "pairs with a language model's head", "kto": "dpo"}
_ATTENTIONS = {"auto": "sdpa", "sdpa": "sdpa", "disabled": "standard", "fa2": "fa2", "fa3": "fa3"}
_SHIPPED = "examples/deepspeed/ds_{}_config.json"


def _adapter(source: FileKeys) -> None:
    entry, kind = source.entry, source.entry("finetuning_type", default="lora")
    if kind.one_of({"lora": False, "oft": False, "full": True, "freeze": True}):
        kind.sets(lora_rank=None)
        if kind.text == "freeze":
            kind.unpriced("full")
        lora = {"finetuning_type": "lora", "lora_rank": USUAL_LORA_RANK}
        source.offer("lora_rank", USUAL_LORA_RANK, lora)
        source.offer("precision", "nf4", lora | {"quantization_bit": 4})
        source.offer("master_weights", False, {"pure_bf16": True})
        return
    if kind.text == "oft":
        kind.unpriced("lora")
    entry("lora_rank", default=8).counts("lora_rank")
    trainer.read_targets(entry("lora_target", default="all"))
    bits, method = entry("quantization_bit"), entry("quantization_method", default="bnb")
    if bits.stated:
        narrow = "nf4" if method.text in ("bnb", "bitsandbytes") else "int4"
        bits.sets(quantization="int8" if bits.whole > 4 else narrow)
        if bits.whole not in (4, 8):
            bits.unpriced("8" if bits.whole > 4 else "4")
    source.offer("precision", "nf4", {"quantization_bit": 4})


def _kernels(source: FileKeys, scores_tokens: bool) -> None:
    entry = source.entry
    attention = entry("flash_attn", default="auto")
    attention.sets(attention=attention.one_of(_ATTENTIONS | {"true": "fa2", "false": "sdpa"}))
    if attention.text == "disabled":
        source.offer("attention", "sdpa", {"flash_attn": "sdpa"})
    (liger := entry("enable_liger_kernel", "use_liger_kernel", default=False)).toggles("fused_kernels")
    # A stage that needs the logits gets Liger's cross-entropy without its fused head.
    liger.sets(loss="fused" if liger.on and scores_tokens else "plain")
    if scores_tokens:
        source.offer("loss", "fused", {liger.key: True})

    disabled, enabled = entry("disable_gradient_checkpointing", default=False), entry("gradient_checkpointing")
    (enabled if enabled.on else disabled).sets(recompute="full" if enabled.on or not disabled.on else "none")
    source.offer("recompute", "none", {disabled.key: True, enabled.key: None, "use_unsloth_gc": None})
    source.offer("recompute", "full", {disabled.key: False})
    if not disabled.on:
        entry("use_unsloth_gc", default=False).toggles("activation_offload")
    if (unsloth := entry("use_unsloth")).on:
        unsloth.sets(loss="fused" if scores_tokens else "plain", fused_kernels=True, activation_offload=True)


def read_llama_factory(source: FileKeys) -> None:
    entry, reading = source.entry, source.reading
    if source.has("model") and not source.has("model_name_or_path"):
        raise entry("model").error(
            "belongs to LLaMA-Factory's v1 form, which is not read. Describe the job with flags."
        )
    (model := entry("model_name_or_path")).sets(model=model.value)
    if (trains := entry("do_train", default=source.has("stage", "dataset"))).off:
        raise trains.error("is not true, so this config trains nothing. Give the one that trains.")
    entry("cutoff_len", default=2048).counts("seq_len")
    stage, pair_loss = entry("stage", default="sft"), entry("pref_loss")
    stage.sets(objective=stage.one_of(_STAGES))
    if stage.text == "dpo" and pair_loss.text in ("orpo", "simpo"):
        pair_loss.sets(objective="pairs")
    if stage.text == "ppo":
        stage.generates()
    elif stage.text in _STAGES_PRICED_AS:
        stage.unpriced(_STAGES_PRICED_AS[stage.text])
    reading.packs = entry("packing", default=stage.text == "pt").on or entry("neat_packing").on

    _adapter(source)
    # Frozen weights stay in the checkpoint's 16 bits, and trained ones are cast to 32.
    trainer.read_step(source, "bf16" if reading.value("lora_rank") else "fp32")
    if (pure := entry("pure_bf16")).on:
        pure.sets(precision="bf16", master_weights=False)
    if (fp8 := entry("fp8")).on:
        fp8.sets(precision="fp8")
    if (muon := entry("use_muon")).on:
        muon.sets(optimizer="muon")
    _kernels(source, scores_tokens=stage.text in ("pt", "sft"))

    trainer.read_sharding(source)
    named = not source.has("deepspeed.*") and entry("deepspeed")
    if named and entry("fsdp").off and (named.off or named.text.startswith(_SHIPPED.partition("{")[0])):
        stage_number = 3 if reading.value("sharding") in ("zero3", "none") else 2
        for option, value, name in (
            ("sharding", "zero2", "z2"),
            ("sharding", "zero3", "z3"),
            ("offload", True, f"z{stage_number}_offload"),
            ("offload", False, f"z{stage_number}"),
            ("offload_weights", True, "z3_offload"),
        ):
            source.offer(option, value, {"deepspeed": _SHIPPED.format(name)})
        source.offer("sharding", "none", {"deepspeed": None})
        reading.offers.pop(("sharding", "zero1"), None)
    if named and not named.off and reading.value("sharding") == "zero3":
        for clash in (pure, entry("use_unsloth"), entry("quantization_bit")):
            if not clash.off:
                clash.refused("a ZeRO stage below 3")
