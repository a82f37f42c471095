"""Axolotl's YAML. Keys and defaults are from `utils/schemas`."""

from ridgeline._spec.choices import PROJECTIONS
from ridgeline._training.configs import trainer
from ridgeline._training.configs.reading import Entry, FileKeys
from ridgeline._training.configs.sharding import follow_deepspeed, read_fsdp, read_replicas
from ridgeline._training.launch.axolotl import FSDP, LIGER_KERNELS, LIGER_PLUGIN
from ridgeline._training.recipe import USUAL_LORA_RANK

_OBJECTIVES = {"dpo": "dpo", "ipo": "dpo", "orpo": "pairs", "simpo": "pairs"}
_OLD_ATTENTIONS = {
    "xformers_attention": "xformers",
    "sage_attention": "sage",
    "flex_attention": "flex_attention",
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
}
_LOSSES = {
    "liger_fused_linear_cross_entropy": "fused",
    "cut_cross_entropy": "fused",
    "chunked_cross_entropy": "chunked",
    "liger_cross_entropy": "inplace",
    "flash_attn_cross_entropy": "inplace",
}
_PRICED_PLUGINS = ("LigerPlugin", "CutCrossEntropyPlugin", "LMEvalPlugin", "SwanLabPlugin", "ExpertParallelPlugin")


def _adapter(source: FileKeys) -> None:
    entry, adapter = source.entry, source.entry("adapter")
    four_bits = {"adapter": "qlora", "load_in_4bit": True, "load_in_8bit": None}
    if adapter.off:
        adapter.sets(lora_rank=None)
        source.asked.update(key for key in source.values if key.startswith("lora_"))
        lora = {"adapter": "lora", "lora_r": USUAL_LORA_RANK, "lora_alpha": 32, "lora_target_linear": True}
        source.offer("lora_rank", USUAL_LORA_RANK, lora)
        source.offer("precision", "nf4", lora | four_bits)
        return
    if adapter.text not in ("lora", "qlora"):
        adapter.unpriced("lora")
    if (rank := entry("lora_r")).stated:
        rank.counts("lora_rank")
    else:
        rank.lacks("lora_rank", "is not set")
    modules, linear = entry("lora_target_modules"), entry("lora_target_linear")
    if linear.on and not modules.stated:
        linear.sets(lora_targets=PROJECTIONS)
    else:
        trainer.read_targets(modules, PROJECTIONS if linear.on else ())
    trainer.read_quantization(entry("load_in_4bit"), entry("load_in_8bit"))
    if adapter.text == "qlora" and not entry("load_in_4bit").on:
        adapter.refused("load_in_4bit: true")
    if (gptq := entry("gptq")).on:
        gptq.sets(quantization="int4")
    source.offer("precision", "nf4", four_bits)


def _precision(source: FileKeys) -> None:
    entry = source.entry
    bf16, fp16 = entry("bf16", "bfloat16", default="auto"), source.any_on("fp16", "float16")
    if fp16.on and (bf16.text == "auto" or not bf16.on):
        fp16.sets(precision="fp16")
    elif bf16.text == "auto" or bf16.on:
        bf16.sets(precision="bf16")
    else:
        bf16.sets(precision="fp32" if entry("tf32", default="auto").off else "tf32")
        source.offer("precision", "bf16", {"bf16": True})
    if (fp8 := entry("fp8")).on:
        fp8.sets(precision="fp8")


def _kernels(source: FileKeys) -> None:
    entry, plugins = source.entry, source.entry("plugins")
    loaded = [str(name) for name in plugins.value] if isinstance(plugins.value, list) else plugins.text.split()
    if others := [name for name in loaded if not name.endswith(_PRICED_PLUGINS)]:
        Entry(source, "plugins", others, "file").unpriced()
    has_liger = any(name.endswith("LigerPlugin") for name in loaded)
    has_cut = any(name.endswith("CutCrossEntropyPlugin") for name in loaded)
    chosen = Entry(source, "liger_fused_linear_cross_entropy", False, "default")
    chosen.sets(loss="plain")
    for key, loss in _LOSSES.items():
        switch = entry(key, default=key == "cut_cross_entropy" and has_cut)
        # A plugin's keys do nothing without the plugin.
        if switch.on and not {"liger": has_liger, "cut": has_cut}.get(key.partition("_")[0], True):
            switch.refused("its plugin under plugins, and does nothing without it")
        elif switch.on:
            chosen = switch if switch.stated else plugins
            chosen.sets(loss=loss)
    liger = {"plugins": loaded if has_liger else [*loaded, LIGER_PLUGIN]}
    if source.reading.value("loss") != "fused" and not source.has("rl"):
        replaced = {chosen.key: None} if chosen.stated else {}
        source.offer("loss", "fused", liger | replaced | {"liger_fused_linear_cross_entropy": True})
    fused = source.any_on(*LIGER_KERNELS, "liger_swiglu", "liger_layer_norm")
    fused.sets(fused_kernels=fused.on and has_liger)
    source.offer("fused_kernels", True, liger | dict.fromkeys(LIGER_KERNELS, True))

    attention, old = entry("attn_implementation", default="sdpa"), source.any_on(*_OLD_ATTENTIONS)
    if old.on and not attention.stated:
        trainer.read_attention(Entry(source, old.key, _OLD_ATTENTIONS[old.key], "file"))
        source.offer("attention", "sdpa", {old.key: None, "attn_implementation": "sdpa"})
    else:
        trainer.read_attention(attention)
    compiles = entry("torch_compile", default=False)
    compiles.sets(compile=not compiles.off)
    source.offer("compile", True, {"torch_compile": True})


def _activations(source: FileKeys) -> None:
    recompute, offload = source.entry("gradient_checkpointing", default=False), source.entry("activation_offloading")
    if recompute.text.startswith(("offload", "unsloth")):  # how older releases asked for both
        offload = recompute
    recompute.sets(recompute="none" if recompute.off else "full")
    offload.sets(activation_offload=not offload.off)
    if "disk" in offload.text:
        offload.unpriced("host memory")
    if recompute.off and not offload.off:
        offload.refused("gradient_checkpointing: true")
    source.offer("recompute", "full", {"gradient_checkpointing": True})
    source.offer("recompute", "none", {"activation_offloading": None, "gradient_checkpointing": False})
    source.offer("activation_offload", True, {"gradient_checkpointing": True, "activation_offloading": True})
    source.offer("activation_offload", False, {offload.key: offload is recompute})


def _sharding(source: FileKeys) -> None:
    entry = source.entry
    Entry(source, "fsdp_config", None, "default").sets(sharding="none")
    fsdp = {f"fsdp_config.{key}": value for key, value in FSDP.items()}
    source.offer("sharding", "zero3", fsdp)
    source.offer("offload", True, fsdp | {"fsdp_config.offload_params": True})
    listed, deepspeed = entry("fsdp"), follow_deepspeed(source)
    if not deepspeed and (listed.names or source.has("fsdp_config.*")):
        read_fsdp(source, listed)
        version = entry("fsdp_version", "fsdp_config.fsdp_version", "fsdp_config.version")
        if listed.names or version.text == "1":
            (listed if listed.names else version).refused()
        if source.has("rl") and source.reading.value("quantization"):
            entry("rl").refused("DeepSpeed in place of FSDP, for quantized weights")
    read_replicas(entry("dp_replicate_size"), entry("dp_shard_size"))
    for option, keys in {
        "tp": ["tensor_parallel_size"],
        "cp": ["context_parallel_size", "sequence_parallel_degree", "context_parallel.size"],
        "ep": ["expert_parallel_size"],
    }.items():
        if (size := entry(*keys)).whole > 1:
            size.counts(option)
    backend = entry("context_parallel.backend")
    if source.reading.value("cp") and (deepspeed or backend.text in ("ring", "ulysses")):
        backend.inferred().sets(context_exchange="ulysses" if deepspeed else backend.text)


def read_axolotl(source: FileKeys) -> None:
    entry = source.entry
    (model := entry("base_model")).sets(model=model.value)
    entry("sequence_len", default=512).counts("seq_len")
    entry("micro_batch_size", default=1).counts("micro_batch")
    trainer.read_step_counts(source)
    packs = source.any_on("sample_packing", "pad_to_sequence_len").on
    source.reading.packs = packs
    if not (rl := entry("rl")).off:
        objective = _OBJECTIVES.get(rl.text, "dpo" if rl.text == "kto" else "sft")
        precomputed = objective == "dpo" and entry("precompute_ref_log_probs").on
        rl.sets(objective="pairs" if precomputed else objective)
        if rl.text == "kto":
            rl.unpriced("dpo")
        elif rl.text not in _OBJECTIVES:
            rl.generates()
    if (reward := entry("reward_model")).on:
        reward.sets(objective="pairs")
        reward.unpriced("pairs with a language model's head")
    _precision(source)
    _adapter(source)
    trainer.read_optimizer(entry("optimizer", default="adamw_torch_fused"))
    _kernels(source)
    _activations(source)
    _sharding(source)
