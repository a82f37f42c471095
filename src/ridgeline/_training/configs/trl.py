"""TRL's YAML, and that of the recipes built on it. Keys and defaults are from `SFTConfig` and `ModelConfig`."""

from ridgeline._training.configs import trainer
from ridgeline._training.configs.reading import Entry, FileKeys
from ridgeline._training.configs.sharding import read_accelerate
from ridgeline._training.recipe import USUAL_LORA_RANK

_DROPPED_KEYS = ("max_seq_length", "torch_dtype", "use_liger", "max_prompt_length", "use_flash_attention_2")
_GENERATION_KEYS = ("num_generations", "reward_funcs", "use_vllm", "max_completion_length", "vllm_mode")
_FSDP: dict[str, object] = {"distributed_type": "FSDP", "fsdp_config": {"fsdp_reshard_after_forward": True}}
# What the files in trl/accelerate_configs choose.
_PRESETS: dict[str, dict[str, object]] = {
    "single_gpu": {"distributed_type": "NO", "num_processes": 1},
    "multi_gpu": {"distributed_type": "MULTI_GPU"},
    "fsdp1": _FSDP,
    "fsdp2": _FSDP,
    **{f"zero{n}": {"distributed_type": "DEEPSPEED", "deepspeed_config": {"zero_stage": n}} for n in (1, 2, 3)},
}


def _objective(source: FileKeys) -> None:
    """The command chooses the trainer. A file alone implies one by its keys."""
    entry = source.entry
    verb = entry("trl")  # which the reader of a script adds
    command = verb.text
    generates = next((entry(key) for key in _GENERATION_KEYS if source.has(key)), None)
    beta, loss = entry("beta"), entry("loss_type")
    if generates or command in ("grpo", "rloo"):
        (generates or verb).generates()
    elif command != "sft" and (command or beta.stated or loss.text not in ("", "nll", "dft", "chunked_nll")):
        sign = verb if command else (beta if beta.stated else loss).inferred()
        precomputed = entry("precompute_ref_log_probs").on or command == "reward"
        sign.sets(objective="pairs" if precomputed else "dpo")
        if command in ("kto", "reward"):
            sign.unpriced("dpo")


def _adapter(source: FileKeys) -> None:
    entry = source.entry
    if not (peft := entry("use_peft", default=False)).on:
        peft.sets(lora_rank=None)
        source.asked.update(key for key in source.values if key.startswith("lora_"))
        lora = {"use_peft": True, "lora_target_modules": "all-linear", trainer.weights_dtype(source).key: "bfloat16"}
        source.offer("lora_rank", USUAL_LORA_RANK, lora)
        source.offer("precision", "nf4", lora | {"load_in_4bit": True})
        return
    entry("lora_r", default=16).counts("lora_rank")
    trainer.read_targets(entry("lora_target_modules"))
    trainer.read_quantization(entry("load_in_4bit"), entry("load_in_8bit"))
    source.offer("precision", "nf4", {"load_in_4bit": True, "load_in_8bit": None})


def read_trl(source: FileKeys) -> None:
    entry, reading = source.entry, source.reading
    (model := entry("model_name_or_path")).sets(model=model.value)
    if "max_length" in source.values and not source.has("max_length", "max_seq_length"):
        entry("max_length").lacks("seq_len", "is null, so the longest sample decides the length")
    else:
        entry("max_length", "max_seq_length", default=1024).counts("seq_len")
    reading.packs = entry("packing").on
    _objective(source)
    trainer.read_step(source, "bf16")
    _adapter(source)
    trainer.read_attention(entry("attn_implementation", "model_init_kwargs.attn_implementation", default="sdpa"))
    if (flash := entry("use_flash_attention_2")).on:
        flash.sets(attention="fa2")

    # Releases that took these keys held whole logits, and recomputed only when asked.
    dropped = next((key for key in _DROPPED_KEYS if source.has(key)), None)
    if dropped:
        entry(dropped).refused()
        entry(dropped).inferred().sets(loss="plain")
    else:
        Entry(source, "loss_type", "nll", "default").sets(loss="fused")
    trainer.read_liger(source, entry("use_liger_kernel", "use_liger", default=False))
    if (kernels := entry("model_init_kwargs.use_kernels")).on:
        kernels.toggles("fused_kernels")
    trainer.read_checkpointing(source, entry("gradient_checkpointing", "activation_checkpointing", default=not dropped))
    if not reading.value("activation_offload"):
        entry("activation_offloading", default=False).toggles("activation_offload")

    trainer.read_sharding(source)
    if (processes := entry("num_processes")).stated:
        processes.counts("accelerators")
    for option, key in (("per_node", "nproc_per_node"), ("nodes", "nnodes")):
        if entry(key).text.isdecimal():
            entry(key).counts(option)
    if (named := entry("accelerate_config", "config_file")).stated:
        if named.text in _PRESETS:
            read_accelerate(reading.open("accelerate", source.path.with_name(named.text), _PRESETS[named.text]))
            reading.offers = {key: edit for key, edit in reading.offers.items() if "offload" not in key[0]}
            source.offer("sharding", "none", {named.key: "multi_gpu"})
            for preset in ("zero1", "zero2", "zero3"):
                source.offer("sharding", preset, {named.key: preset})
        elif found := named.file("sharding"):
            read_accelerate(reading.open("accelerate", *found))
