"""transformers' `TrainingArguments` and PEFT's settings, which several tools build on."""

import re

from ridgeline._spec.choices import PROJECTIONS
from ridgeline._training.configs.reading import Entry, FileKeys
from ridgeline._training.configs.sharding import follow_deepspeed, read_fsdp, read_mesh

_OPTIMIZERS = {
    "adamw": "adamw_torch adamw_torch_fused adamw_torch_npu_fused adamw_torch_xla adamw_hf adamw_apex_fused",
    "adamw-8bit": "adamw_bnb_8bit adamw_8bit adamw_torch_8bit ao_adamw_8bit ao_adamw_fp8",
    "adamw-4bit": "adamw_torch_4bit ao_adamw_4bit",
    "paged-adamw": "paged_adamw_32bit",
    "paged-adamw-8bit": "paged_adamw_8bit",
    **{name: name for name in ("adafactor", "sgd", "muon")},
}
_ATTENTIONS = {
    "eager": "standard",
    "sdpa": "sdpa",
    "flash_attention_2": "fa2",
    "flash_attention_3": "fa3",
    "fp8": "fp8",
}
_QKV, _GATE_UP = PROJECTIONS[:3], ("gate", "up")
# Modules by the names that models give them.
_MODULES: dict[str, tuple[str, ...]] = {
    **{spelling: (name,) for name in PROJECTIONS for spelling in (name, f"{name}_proj")},
    **dict.fromkeys(("all", "all-linear", "all_linear"), PROJECTIONS),
    **dict.fromkeys(("qkv_proj", "query_key_value", "c_attn", "wqkv", "w_pack", "linear_qkv"), _QKV),
    **dict.fromkeys(("output_proj", "out_proj", "dense", "wo", "linear_proj"), ("o",)),
    **dict.fromkeys(("gate_up_proj", "dense_h_to_4h", "fc1", "c_fc", "linear_fc1"), _GATE_UP),
    **dict.fromkeys(("dense_4h_to_h", "fc2", "w2", "linear_fc2"), ("down",)),
    **dict.fromkeys(("model", "language_model", "layers", "self_attn", "mlp"), ()),  # the way to a module
    "c_proj": ("o", "down"),
    "w1": ("gate",),
    "w3": ("up",),
}


def read_optimizer(entry: Entry) -> None:
    known = next((name for name, spellings in _OPTIMIZERS.items() if entry.text in spellings.split()), None)
    nearest = known or ("adamw-8bit" if "8bit" in entry.text else "adamw")
    entry.sets(optimizer=nearest)
    if entry.known and not known:
        entry.unpriced(nearest)
    if nearest in ("adamw", "paged-adamw"):
        entry.source.offer("optimizer", "adamw-8bit", {entry.key: "adamw_bnb_8bit"})


def read_attention(entry: Entry) -> None:
    """Also a kernel from the hub, such as kernels-community/flash-attn3."""
    from_hub = re.search(r"/.*flash-attn([23])?", entry.text)
    known = f"fa{from_hub[1] or 2}" if from_hub else _ATTENTIONS.get(entry.text)
    entry.sets(attention=known or "flash")
    if entry.known and not known:
        entry.unpriced("flash attention")
    if known == "standard":
        entry.source.offer("attention", "sdpa", {entry.key: "sdpa"})


def read_targets(entry: Entry, more: tuple[str, ...] = ()) -> None:
    """A list of modules or a pattern, of which the names are read. Without either, PEFT adapts q and v."""
    names = entry.names or ([] if more else ["q", "v"])
    adapted = {*more, *(projection for name in names for projection in _MODULES.get(name, ()))}
    targets = tuple(name for name in PROJECTIONS if name in adapted) or PROJECTIONS
    entry.sets(lora_targets=targets)
    if any(name not in _MODULES for name in names):
        entry.unpriced(",".join(targets))


def read_quantization(four_bits: Entry, eight_bits: Entry) -> None:
    if four_bits.on or not four_bits.known:
        four_bits.sets(quantization="nf4")
    elif eight_bits.on:
        eight_bits.sets(quantization="int8")


def read_checkpointing(source: FileKeys, switch: Entry) -> None:
    """The switch, and what its keyword arguments add."""
    switch.toggles("recompute", "full", "none")
    names = ("activation_checkpointing_kwargs", "gradient_checkpointing_kwargs")
    every, offload = (source.entry(*(f"{name}.{key}" for name in names)) for key in ("every_n_layers", "offload"))
    if switch.on and every.whole > 1:
        every.counts("recompute_every")
    if switch.on and offload.on:
        offload.toggles("activation_offload")


def read_step_counts(source: FileKeys) -> None:
    source.entry("gradient_accumulation_steps", default=1).counts("accumulation")
    if (steps := source.entry("max_steps")).known and not steps.text.startswith("-") and steps.whole:
        steps.counts("steps")


def read_step(source: FileKeys, half: str) -> None:
    """The batch, the number format, the optimizer and the compiler. `half` is the format if none is chosen."""
    entry = source.entry
    entry("per_device_train_batch_size", default=8).counts("micro_batch")
    read_step_counts(source)
    chosen = source.any_on("bf16", "fp16")
    chosen.sets(precision=chosen.key if chosen.on else "fp32" if chosen.stated else half)
    if source.reading.value("precision") == "fp32":
        source.offer("precision", "bf16", {"bf16": True})
        if (tf32 := entry("tf32")).on:
            tf32.sets(precision="tf32")
    read_optimizer(entry("optim", default="adamw_torch_fused"))
    entry("torch_compile", default=False).toggles("compile")
    if (mode := entry("torch_compile_mode", "torch_compile_backend")).stated:
        mode.sets(compile=True, cuda_graphs=mode.text in ("reduce-overhead", "max-autotune", "cudagraphs"))


def read_liger(source: FileKeys, switch: Entry) -> None:
    switch.toggles("fused_kernels")
    if switch.on:
        fused, inplace, norms = (
            source.entry(f"liger_kernel_config.{key}", f"liger.{key}", default=key != "cross_entropy")
            for key in ("fused_linear_cross_entropy", "cross_entropy", "rms_norm")
        )
        (fused if fused.stated else switch).sets(loss="fused" if fused.on else "inplace" if inplace.on else "plain")
        if not norms.on:
            norms.sets(fused_kernels=False)
    else:
        source.offer("loss", "fused", {switch.key: True})


def read_sharding(source: FileKeys) -> bool:
    """Whether the file shards through DeepSpeed or FSDP."""
    Entry(source, "fsdp", None, "default").sets(sharding="none")
    source.offer("sharding", "zero3", {"fsdp": "full_shard auto_wrap"})
    source.offer("offload", True, {"fsdp": "full_shard auto_wrap offload"})
    read_mesh(source, "parallelism_config.")
    if follow_deepspeed(source):
        return True
    if (options := source.entry("fsdp")).off:
        return False
    named = None if source.has("fsdp_config.*") else source.entry("fsdp_config")
    if named and named.stated and (found := named.file("sharding")):
        keys = {f"fsdp_config.{key}": value for key, value in found[1].items()}
        source.values = keys | source.values
        source.homes |= dict.fromkeys(keys, found[0])
    read_fsdp(source, options, "cpu_offload")
    return True


def weights_dtype(source: FileKeys) -> Entry:
    """TRL loads fp32 unless told. Of another script, nothing is known."""
    inner = (f"model_init_kwargs.{key}" for key in ("dtype", "torch_dtype"))
    return source.entry("dtype", "torch_dtype", *inner, default="float32" if source.dialect == "trl" else None)


def read_weights(source: FileKeys) -> None:
    """DeepSpeed and FSDP keep fp32 masters of what is loaded, so this comes after any file that shards the job."""
    reading, dtype = source.reading, weights_dtype(source)
    if not dtype.text:
        return
    wide, mixed = dtype.text in ("float32", "fp32"), reading.value("precision") not in ("fp32", "tf32")
    if not wide and not mixed:  # nothing is cast, so it trains in the format that was loaded
        dtype.sets(precision="fp16" if dtype.text == "float16" else "bf16")
    if reading.value("lora_rank"):
        if wide and mixed:
            dtype.sets(fp32_base=True)
            source.offer("fp32_base", False, {dtype.key: "bfloat16"})
    elif (reading.value("sharding") == "none" or not mixed) and "master_weights" not in reading.settings:
        dtype.sets(master_weights=wide)
        source.offer("master_weights", False, {dtype.key: "bfloat16"})


def read_trainer(source: FileKeys) -> None:
    """A script of the user's own, which passes its arguments to `Trainer`."""
    entry = source.entry
    if (model := entry("model_name_or_path", "model")).stated:
        model.sets(model=str(model.value))
    length = entry("max_seq_length", "model_max_length", "max_length", "block_size", "seq_length", "seq_len")
    if length.stated:
        length.counts("seq_len")
    else:
        length.lacks("seq_len", "is not set, so the training script decides the length")
    read_step(source, "fp32")
    read_checkpointing(source, entry("activation_checkpointing", "gradient_checkpointing", default=False))
    read_liger(source, entry("use_liger_kernel", default=False))
    if (attention := entry("attn_implementation")).stated:
        read_attention(attention)
    if (rank := entry("lora_r", "lora_rank")).stated and not entry("use_peft", "use_lora", default=True).off:
        rank.counts("lora_rank")
        read_targets(entry("lora_target_modules", "target_modules", "lora_targets"))
        read_quantization(*(entry(key, f"quantization.{key}") for key in ("load_in_4bit", "load_in_8bit")))
    read_sharding(source)
    read_mesh(source, "mesh.")
