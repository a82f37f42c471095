"""torchtune's YAML. Keys and defaults are from its recipes and model builders."""

import re

from ridgeline._training.configs import trainer
from ridgeline._training.configs.reading import Entry, FileKeys
from ridgeline._training.configs.sharding import read_replicas

_LOSSES = {
    "CEWithChunkedOutputLoss": "chunked",
    "LinearCrossEntropyLoss": "chunked",
    "LigerFusedCrossEntropyLoss": "fused",
    "CrossEntropyLoss": "plain",
}
_OBJECTIVES = {"DPOLoss": "dpo", "RSOLoss": "dpo", "SimPOLoss": "pairs"}
_OPTIMIZERS = {
    **dict.fromkeys(("AdamW", "Adam"), "adamw"),
    **dict.fromkeys(("AdamW8bit", "Adam8bit", "AdamWFp8"), "adamw-8bit"),
    **dict.fromkeys(("PagedAdamW", "PagedAdamW32bit", "PagedAdam"), "paged-adamw"),
    **dict.fromkeys(("AdamW4bit", "Adam4bit"), "adamw-4bit"),
    "PagedAdamW8bit": "paged-adamw-8bit",
    "SGD": "sgd",
    "Adafactor": "adafactor",
    "Muon": "muon",
}


def _component(entry: Entry) -> str:
    return str(entry.value).rpartition(".")[2]


def _model(source: FileKeys) -> None:
    entry = source.entry
    builder = entry("model._component_", "policy_model._component_")
    adapter, name = re.findall(r"^(q?lora_|)(.*)", _component(builder))[0]
    # A builder names only a size. The checkpoint's folder, and the download that the file's comment asks for, say more.
    download = re.search(r"tune download +([\w.-]+/[\w.-]+)", source.reading.files.texts.get(source.path, ""))
    folder = entry("checkpointer.checkpoint_dir")
    builder.sets(model=name)
    source.reading.model_hints += [str(folder.value)] if folder.value else []
    source.reading.model_hints += download.groups() if download else ()
    if not adapter:
        builder.sets(lora_rank=None)
        return
    entry("model.lora_rank", default=8).counts("lora_rank")
    mlp = ("gate", "up", "down") if entry("model.apply_lora_to_mlp").on else ()
    trainer.read_targets(entry("model.lora_attn_modules"), mlp)
    if (quantized := entry("model.quantize_base")).on or adapter == "qlora_":
        (quantized if quantized.on else builder).sets(quantization="nf4")
    source.offer("precision", "nf4", {"model.quantize_base": True})


def _optimizer(source: FileKeys) -> None:
    entry = source.entry
    kind = entry("optimizer._component_", default="torch.optim.AdamW")
    kind.sets(optimizer=_OPTIMIZERS.get(_component(kind), "adamw"))
    if _component(kind) == "CPUOffloadOptimizer":
        kind.sets(offload=True, offload_weights=False)
    elif _component(kind) not in _OPTIMIZERS:
        kind.unpriced("adamw")
    if source.reading.value("optimizer") in ("adamw", "paged-adamw"):
        source.offer("optimizer", "adamw-8bit", {kind.key: "torchao.optim.AdamW8bit", "optimizer.fused": None})

    steps, early = entry("gradient_accumulation_steps", default=1), entry("optimizer_in_bwd", default=False)
    steps.counts("accumulation")
    if source.reading.value("lora_rank"):  # those recipes do not read it
        return
    early.toggles("optimizer_in_backward")
    if early.on and (steps.whole > 1 or source.has("clip_grad_norm")):
        early.refused("gradient_accumulation_steps: 1, and no clip_grad_norm")


def _loss(source: FileKeys) -> None:
    loss = source.entry("loss._component_")
    loss.sets(loss=_LOSSES.get(_component(loss), "plain"))
    if _component(loss) in _OBJECTIVES:
        loss.sets(objective=_OBJECTIVES[_component(loss)])
    elif re.search("PPO|GRPO", _component(loss)):
        loss.generates()
    elif _component(loss) not in _LOSSES:
        loss.unpriced("plain")
    elif _component(loss) == "CrossEntropyLoss":
        source.offer("loss", "chunked", {loss.key: "torchtune.modules.loss.CEWithChunkedOutputLoss"})


def _activations(source: FileKeys) -> None:
    entry = source.entry
    (recompute := entry("enable_activation_checkpointing", default=False)).toggles("recompute", "full", "none")
    mode, every = entry("ac_mode"), entry("ac_option")
    if not recompute.on and mode.text == "selective" and every.text.isdecimal():
        every.counts("recompute_every")
    elif not recompute.on and not mode.off:
        mode.sets(recompute=mode.one_of({"full": "full", "selective": "selective"}))
    (offload := entry("enable_activation_offloading", default=False)).toggles("activation_offload")
    if offload.on and not recompute.on:
        offload.refused("enable_activation_checkpointing: True")
    source.offer("activation_offload", True, {recompute.key: True, offload.key: True})
    if source.has("compile.*"):
        entry("compile.model", default=True).toggles("compile")
    else:
        entry("compile", default=False).toggles("compile")


def _devices(source: FileKeys) -> None:
    """The command chooses the recipe. A config's comment gives the command that it was written for."""
    entry, text = source.entry, source.reading.files.texts.get(source.path, "")
    if "per_node" not in source.reading.settings and (usage := re.search(r"tune run .*", text)):
        for option, flag in (("per_node", "nproc[_-]per[_-]node"), ("nodes", "nnodes")):
            count = re.search(rf"--{flag}[ =](\d{{1,6}})", usage[0])
            if count or (option == "per_node" and "single_device" in usage[0]):
                Entry(source, "its comment", usage[0], "inferred").sets(**{option: int(count[1]) if count else 1})
    # The distributed recipes always use FSDP.
    reshards = entry("fsdp_reshard_after_forward", default=True)
    offload = entry("fsdp_cpu_offload", "fsdp.cpu_offload", default=False)
    if source.reading.accelerators == 1 and not offload.on:
        Entry(source, "the single-device recipe", None, "inferred").sets(sharding="none")
    else:
        reshards.toggles("sharding", "zero3", "zero2")
        if not source.reading.value("offload"):
            offload.toggles("offload")
    for option, key in (("tp", "tensor_parallel_dim"), ("cp", "context_parallel_dim")):
        if entry(key).whole > 1:
            entry(key).counts(option)
    read_replicas(entry("data_parallel_replicate_dim"), entry("data_parallel_shard_dim"))


def read_torchtune(source: FileKeys) -> None:
    entry = source.entry
    if not source.has("optimizer._component_"):
        raise entry("optimizer._component_").error("is missing, so this config trains nothing.")
    _model(source)
    if (length := entry("tokenizer.max_seq_len", "dataset.max_seq_len")).stated:
        length.counts("seq_len")
    else:
        length.lacks("seq_len", "is null, so the longest sample decides the length")
    source.reading.packs = source.any_on("dataset.packed", "dataloader.packed").on
    entry("batch_size").counts("micro_batch")
    dtype = entry("dtype", default="bf16")
    dtype.sets(precision=dtype.one_of({name: name for name in ("bf16", "fp16", "fp32")}))
    source.offer("precision", "bf16", {"dtype": "bf16"})
    if (fp8 := entry("enable_fp8_training")).on:
        fp8.sets(precision="fp8")
    _optimizer(source)
    _loss(source)
    _activations(source)
    _devices(source)
