"""Megatron's flags. They and their defaults are from `training/arguments.py` and the config classes behind it."""

import re

from ridgeline._training.configs.megatron_model import read_shape
from ridgeline._training.configs.reading import Entry, FileKeys
from ridgeline._training.configs.sharding import follow_deepspeed

_DEGREES = {
    "tp": ("--tensor-model-parallel-size", "--model-parallel-size"),
    "pp": ("--pipeline-model-parallel-size",),
    "cp": ("--context-parallel-size",),
    "ep": ("--expert-model-parallel-size", "--moe-expert-parallel-size"),
}
_STRATEGIES = {"no_shard": "none", "optim": "zero1", "optim_grads": "zero2", "optim_grads_params": "zero3"}
_BACKENDS = {"auto": "flash", "flash": "flash", "fused": "sdpa", "unfused": "standard", "local": "standard"}
_PER_STAGE, _STAGES = "--num-layers-per-virtual-pipeline-stage", "--num-virtual-stages-per-pipeline-rank"
_LAYOUT = "--pipeline-model-parallel-layout"
_ENDS = ("--account-for-embedding-in-pipeline-split", "--account-for-loss-in-pipeline-split")


def _stages_in(layout: str) -> int:
    """A layout parts its stages by |, and may repeat a part: `Et|(tt|)*14tL`."""
    repeated = re.findall(r"(\([^()]*\)|\|)\*(\d{1,5})", layout)
    return layout.count("|") + 1 + sum(part.count("|") * (int(times) - 1) for part, times in repeated)


def _pipeline(source: FileKeys) -> None:
    entry, pp = source.entry, source.reading.value("pp") or 1
    per_stage, stages, layout = entry(_PER_STAGE), entry(_STAGES, default=1), entry(_LAYOUT)
    layers = entry("--num-layers").whole + sum(entry(flag).on for flag in _ENDS)
    if layout.stated:
        layout.sets(virtual_stages=max(_stages_in(layout.text) // pp, 1))
    elif per_stage.stated and pp > 1:
        per_stage.sets(virtual_stages=max(layers // pp // (per_stage.whole or 1), 1))
    else:
        stages.sets(virtual_stages=stages.whole if pp > 1 else 1)
    for count in range(1, 65):
        replaced = dict.fromkeys((_PER_STAGE, _LAYOUT))
        source.offer("virtual_stages", count, replaced | {_STAGES: count if count > 1 else None})


def _recompute(source: FileKeys) -> None:
    entry, value = source.entry, source.reading.value
    granularity, method, count = (entry(f"--recompute-{part}") for part in ("granularity", "method", "num-layers"))
    selective, old = entry("--recompute-activations"), entry("--checkpoint-activations")
    if selective.on or old.on or not (selective.known and old.known):
        (selective if selective.stated else old).sets(recompute="selective" if selective.on else "full")
    elif granularity.text == "full" and method.text == "block":  # so many layers of each chunk
        granularity.sets(recompute="none")
        count.sets(recompute_layers=count.whole * (value("pp") or 1) * (value("virtual_stages") or 1))
    else:
        granularity.sets(recompute=granularity.one_of({"": "none", "full": "full", "selective": "selective"}))
        if count.whole > 1:
            count.unpriced("1")
    modules = entry("--recompute-modules")
    # The cost model redoes attention's scores, and in a mixture under flash attention the norms and activations.
    cheap = "layernorm moe_act" if source.has("--num-experts") and value("attention") != "standard" else None
    if not set(modules.names) <= {"core_attn", *(cheap or "").split()}:
        modules.unpriced(cheap or "core_attn")
    elif value("recompute") == "selective" and cheap and set(modules.names) <= {"core_attn"}:
        # Flash attention keeps no scores, so this saves nothing.
        (selective if selective.on else granularity).sets(recompute="none")
    cleared = dict.fromkeys(each.key for each in (granularity, method, count, selective, old, modules))
    source.offer("recompute", "none", cleared)
    source.offer("recompute", "full", cleared | {granularity.key: "full", method.key: "uniform", count.key: 1})
    source.offer("recompute", "selective", cleared | {granularity.key: "selective", modules.key: cheap})


def _is_replicated(source: FileKeys) -> bool:
    reading = source.reading
    return reading.accelerators != (reading.value("tp") or 1) * (reading.value("pp") or 1)


def _sharding(source: FileKeys) -> None:
    entry = source.entry
    (distributed := entry("--use-distributed-optimizer", default=False)).toggles("sharding", "zero1", "none")
    if (fsdp := source.any_on("--use-megatron-fsdp", "--use-custom-fsdp")).on:
        strategy = entry("--data-parallel-sharding-strategy", default="optim_grads_params")
        (strategy if strategy.stated else fsdp).sets(sharding=strategy.one_of(_STRATEGIES))
        entry("--no-gradient-accumulation-fusion")  # which this FSDP needs
        for name, sharding in _STRATEGIES.items():
            source.offer("sharding", sharding, {strategy.key: name})
    elif (fsdp := entry("--use-torch-fsdp2")).on:
        fsdp.sets(sharding="zero2" if entry("--torch-fsdp2-no-reshard-after-forward").on else "zero3")
        source.offer("sharding", "zero1", {fsdp.key: None, distributed.key: True})
    if (copies := entry("--num-distributed-optimizer-instances")).whole > 1:
        copies.sets(sharding="hybrid") if fsdp.on else copies.unpriced("1")
    if (offload := entry("--optimizer-cpu-offload")).stated:
        offload.sets(offload=True, offload_weights=False)
        source.offer("offload", False, {offload.key: None})
    if (stage := entry("--zero-stage")).stated:
        stage.sets(sharding=stage.one_of({"0": "none", "1": "zero1", "2": "zero2", "3": "zero3"}))
    if entry("--deepspeed").on:
        entry("--deepspeed").sets(stack="megatron-2021")
        if not stage.stated:
            follow_deepspeed(source, "--deepspeed-config")
        if source.reading.value("sharding") == "none" and entry("--bf16").on:  # its bf16 optimizer always shards
            entry("--bf16").sets(sharding="zero1")
    elif not entry("--overlap-grad-reduce").on and not fsdp.on and _is_replicated(source):
        Entry(source, "--overlap-grad-reduce", False, "default").unpriced("on")


def _arithmetic(source: FileKeys) -> None:
    entry = source.entry
    half = source.any_on("--bf16", "--fp16")
    half.sets(precision=half.key.removeprefix("--") if half.on else "fp32")
    source.offer("precision", "bf16", {"--bf16": True})
    if (fp8 := entry("--fp8-format", "--fp8-hybrid", "--fp8-e4m3")).stated:
        fp8.sets(precision="mxfp8" if entry("--fp8-recipe").text == "mxfp8" else "fp8")
    if (fp4 := entry("--fp4-format")).stated:
        fp4.sets(precision="fp4")
    if fp8.stated or fp4.stated:  # the cost model takes these to reduce their gradients in 16 bits
        entry("--grad-reduce-in-bf16")

    backend, implementation = entry("--attention-backend", default="auto"), entry("--transformer-impl")
    flash = source.any_on("--use-flash-attn", "--use-flash-attn-v2", "--use-flash-attn-triton")
    backend.sets(attention=backend.one_of(_BACKENDS))
    unfused = entry("--deepspeed") if source.has("--deepspeed") else implementation.text == "local" and implementation
    if unfused and not flash.on:
        unfused.sets(attention="standard")
    source.offer("attention", "flash", {"--use-flash-attn": True} if unfused else {backend.key: "auto"})
    if (narrow := entry("--fp8-dot-product-attention")).on:
        narrow.sets(attention="fp8")

    kind, moments = entry("--optimizer", default="adam"), entry("--exp-avg-dtype", default="fp32")
    optimizers = {"adam": "adamw", "adamw": "adamw", "sgd": "sgd", "muon": "muon", "dist_muon": "muon"}
    kind.sets(optimizer=optimizers.get(kind.text, "adamw"))
    if kind.text not in optimizers:
        kind.unpriced("adam")
    if moments.text != "fp32" and moments.text == entry("--exp-avg-sq-dtype").text:
        moments.sets(optimizer="adamw-8bit" if moments.text == "fp8" else "adamw-bf16")
    elif moments.text != "fp32":
        moments.unpriced("fp32")
    graphs = entry("--cuda-graph-impl", "--enable-cuda-graph", "--external-cuda-graph")
    if not graphs.off:
        graphs.sets(cuda_graphs=True)
    parked = entry("--fine-grained-activation-offloading")
    if parked.on or (parked := entry("--cpu-offloading-num-layers")).whole:
        parked.sets(activation_offload=True)


def _experts(source: FileKeys) -> None:
    entry, value = source.entry, source.reading.value
    if (dispatcher := entry("--moe-token-dispatcher-type")).text == "flex" or entry("--moe-enable-deepep").on:
        dispatcher.sets(expert_dispatch="deepep")
    elif dispatcher.text == "allgather":
        dispatcher.unpriced("alltoall")
    if (overlap := entry("--overlap-moe-expert-parallel-comm")).stated:
        overlap.sets(expert_overlap=True)
    if (balanced := entry("--moe-router-force-load-balancing")).stated:
        balanced.sets(expert_routing="balanced")
    # Ridgeline's experts take up the tensor ranks, where Megatron by default splits each expert over them.
    tp, ep = value("tp") or 1, value("ep") or 1
    split = entry("--expert-tensor-parallel-size", default=tp)
    if source.has("--num-experts") and split.whole != max(tp // ep, 1):
        split.unpriced(str(max(tp // ep, 1)))


def read_megatron(source: FileKeys) -> None:
    entry, reading = source.entry, source.reading
    reading.packs = True
    read_shape(source)
    for option, flags in _DEGREES.items():
        entry(*flags, default=1).counts(option)
    length = entry("--seq-length", "--encoder-seq-length")
    for option, count in {"seq_len": length, "micro_batch": entry("--micro-batch-size")}.items():
        count.counts(option) if count.stated else count.lacks(option, "is not set")
    if (batch := entry("--global-batch-size")).stated:
        batch.counts("global_batch")
    else:
        batch.sets(accumulation=1)
    for option, flag in (("steps", "--train-iters"), ("samples", "--train-samples"), ("tokens", "--train-tokens")):
        if (length := entry(flag)).known and length.whole:
            for shorter in ("steps", "samples"):
                reading.settings.pop(shorter, None)
            length.counts(option)
    entry("--sequence-parallel", default=False).toggles("sequence_parallel")
    if (exchange := entry("--cp-comm-type")).stated:
        exchange.sets(context_exchange="ulysses" if exchange.text == "a2a" else "ring")
        if exchange.text not in ("a2a", "p2p"):
            exchange.unpriced("p2p")
    _arithmetic(source)
    _pipeline(source)
    _recompute(source)
    _sharding(source)
    _experts(source)
