"""DeepSpeed's config, FSDP's settings and Accelerate's config: alone, or where a tool's own config names them."""

from ridgeline._training.configs.reading import Entry, FileKeys

_STAGES = {"0": "none", "1": "zero1", "2": "zero2", "3": "zero3"}
_STRATEGIES = {  # also by number, as old Accelerate configs have them
    **dict.fromkeys(("full_shard", "1", "true"), "zero3"),
    **dict.fromkeys(("shard_grad_op", "2", "false"), "zero2"),
    **dict.fromkeys(("no_shard", "3"), "none"),
    **dict.fromkeys(("hybrid_shard", "4", "hybrid_shard_zero2", "5"), "hybrid"),
}
_FROM_SCRIPT = 'is "auto", which the training script fills in'


def _zero(source: FileKeys, stage: Entry, optimizer: Entry, weights: Entry) -> None:
    """`optimizer` and `weights` each name a device, or are switches in old files."""
    name, reading = source.own_name, source.reading
    if stage.text == "auto":
        stage.lacks("sharding", _FROM_SCRIPT)
    else:
        stage.inferred().sets(master_weights=True)
        reading.settings.pop("sharding", None)
        stage.sets(sharding=stage.one_of(_STAGES | {"true": "zero1", "false": "none"}))
    moves_weights = not weights.off and stage.text == "3"
    (weights if moves_weights and optimizer.off else optimizer).sets(offload=moves_weights or not optimizer.off)
    if stage.text == "3" and reading.value("offload"):
        weights.sets(offload_weights=moves_weights)
    if moves_weights and optimizer.off:
        weights.unpriced("offload of the optimizer too")
    for device in (optimizer, weights):
        if device.text == "nvme":
            device.unpriced("cpu")
    for number, sharding in _STAGES.items():
        source.offer("sharding", sharding, {name(stage.key): int(number)})
    source.offer("offload", True, {name(optimizer.key): "cpu", name(stage.key): 3 if stage.text == "3" else 2})
    source.offer("offload", False, {name(device.key): "none" for device in (optimizer, weights) if not device.off})
    source.offer("offload_weights", True, {name(optimizer.key): "cpu", name(weights.key): "cpu", name(stage.key): 3})


def _agrees(entry: Entry, option: str) -> None:
    """transformers refuses a DeepSpeed value that differs from its own argument."""
    reading = entry.source.reading
    if entry.text == "auto":
        if reading.value(option) is None:
            entry.lacks(option, _FROM_SCRIPT)
    elif entry.stated:
        if reading.stated(option) and (own := reading.settings[option]).value != entry.whole:
            entry.refused(f'"auto", or {own.value} as {own.source.key} has')
        else:
            entry.counts(option)


def read_deepspeed(source: FileKeys) -> None:
    entry, reading = source.entry, source.reading
    zero = "zero_optimization."
    stage = entry(f"{zero}stage", default=0) if source.has(f"{zero}*") else entry(f"{zero}stage", zero[:-1], default=0)
    optimizer = entry(f"{zero}offload_optimizer.device", f"{zero}cpu_offload")
    _zero(source, stage, optimizer, entry(f"{zero}offload_param.device", f"{zero}cpu_offload_param"))

    _agrees(entry("train_micro_batch_size_per_gpu"), "micro_batch")
    _agrees(entry("gradient_accumulation_steps"), "accumulation")
    if (batch := entry("train_batch_size")).stated and batch.text != "auto":
        batch.counts("global_batch")
        reading.unsettled.pop("accumulation", None)
    states_one_batch = reading.stated("micro_batch") != reading.stated("global_batch")
    if states_one_batch and not source.has("gradient_accumulation_steps"):
        entry("gradient_accumulation_steps", default=1).sets(accumulation=1)
    # With either flag the job is whole enough to judge, and the other is searched or assumed as without a config.
    if {"micro_batch", "global_batch"} & {*reading.flags, *reading.settings}:
        for option in ("micro_batch", "accumulation"):
            reading.unsettled.pop(option, None)

    halves = {"bf16": entry("bf16.enabled", "bfloat16.enabled"), "fp16": entry("fp16.enabled")}
    for precision, enabled in halves.items():
        if enabled.text != "auto" and enabled.on:
            enabled.sets(precision=precision)
    if reading.value("precision") is None:
        left_to_script = any(enabled.text == "auto" for enabled in halves.values())
        halves["bf16"].inferred().sets(precision="bf16" if left_to_script else "fp32")

    if (kind := entry("optimizer.type")).stated:
        kind.sets(optimizer=kind.text if kind.text in ("muon", "sgd") else "adamw")
        reading.offers.pop(("optimizer", "adamw-8bit"), None)
        if kind.text not in ("adam", "adamw", "fusedadam", "muon", "sgd"):
            kind.unpriced("adamw")
    if (tp := entry("tensor_parallel.autotp_size")).whole:
        tp.counts("tp")
    if entry("expert_parallel.enabled").on:
        entry("expert_parallel.autoep_size", default=1).counts("ep")
        if (backend := entry("expert_parallel.comm_backend")).text == "deepep":
            backend.sets(expert_dispatch="deepep")
    if (cp := entry("sequence_parallel_size")).whole > 1:
        cp.sets(cp=cp.whole, context_exchange="ulysses")


def follow_deepspeed(source: FileKeys, key: str = "deepspeed") -> bool:
    """Reads the DeepSpeed config that a key holds or names, if there is one."""
    if source.has(f"{key}.*"):
        read_deepspeed(source.part(key, "deepspeed"))
        return True
    if not (named := source.entry(key)).stated or (named.known and named.off):
        return False
    if found := named.file("sharding"):
        read_deepspeed(source.reading.open("deepspeed", *found))
    else:
        named.inferred().sets(**{"master_weights": True} if named.known else {})
    return True


def read_fsdp(source: FileKeys, options: Entry | None = None, offload_key: str = "offload_params") -> None:
    """The keys under `fsdp_config`, which may each start with `fsdp_`. `options` is the older list, `fsdp`."""

    def entry(*names: str, default: object = None) -> Entry:
        starts = ("fsdp_", "") if source.has("fsdp_config.fsdp_*") else ("", "fsdp_")
        return source.entry(*(f"fsdp_config.{start}{name}" for name in names for start in starts), default=default)

    words = options.names if options else []
    strategy = entry("reshard_after_forward", "sharding_strategy", default=True)
    listed = next((word for word in words if word in _STRATEGIES and word != "true"), None)
    if options and listed and not strategy.stated:
        options.sets(sharding=_STRATEGIES[listed])
    else:
        source.reading.settings.pop("sharding", None)
        strategy.sets(sharding=strategy.one_of(_STRATEGIES))
    if "hybrid_shard_zero2" in (listed, strategy.text):
        (strategy if strategy.stated else options or strategy).unpriced("hybrid_shard")
    by_name = strategy.text not in ("true", "false")
    for sharding, name, reshards in (("zero3", "FULL_SHARD", True), ("zero2", "SHARD_GRAD_OP", False)):
        source.offer("sharding", sharding, {strategy.key: name if by_name else reshards})
    for option in (("sharding", "none"), ("sharding", "zero1"), ("offload_weights", True)):
        source.reading.offers.pop(option, None)

    offload = entry(offload_key, "offload_params", "cpu_offload")
    if options and "offload" in words:
        options.sets(offload=True)
        source.offer("offload", False, {options.key: " ".join(word for word in words if word != "offload")})
    else:
        offload.toggles("offload")
    if (recompute := entry("activation_checkpointing")).on:
        recompute.toggles("recompute", "full", "none")
    if (parked := entry("activation_checkpointing_offload")).on:
        parked.toggles("activation_offload")
    if (policy := entry("auto_wrap_policy")).text == "no_wrap":
        policy.unpriced("TRANSFORMER_BASED_WRAP")


def read_replicas(replicas: Entry, shards: Entry) -> None:
    """Copies of a sharded model."""
    if replicas.text not in ("", "-1") and replicas.whole > 1:
        replicas.sets(sharding="none" if shards.text == "1" else "hybrid")
        if shards.text not in ("", "-1", "1"):
            shards.counts("shard_ranks")


def read_mesh(source: FileKeys, prefix: str) -> None:
    """Accelerate's `ParallelismConfig`."""
    for option in ("tp", "cp"):
        if (size := source.entry(f"{prefix}{option}_size")).whole > 1:
            size.sets(**{option: size.whole}, **{"context_exchange": "ring"} if option == "cp" else {})
    if (size := source.entry(f"{prefix}sp_size")).whole > 1:
        size.sets(cp=size.whole, context_exchange="ulysses")
    read_replicas(source.entry(f"{prefix}dp_replicate_size"), source.entry(f"{prefix}dp_shard_size"))


def read_accelerate(source: FileKeys) -> None:
    entry, reading = source.entry, source.reading
    if (processes := entry("num_processes")).stated and processes.text != "-1":
        processes.counts("accelerators")
    mixed = entry("mixed_precision")
    if mixed.text == "fp8" or (not mixed.off and not reading.stated("precision")):
        mixed.sets(precision=mixed.one_of({name: name for name in ("bf16", "fp16", "fp8")}))
    if not (backend := entry("dynamo_config.dynamo_backend")).off:
        backend.sets(compile=True)

    kind = entry("distributed_type")
    if kind.text == "fsdp" or entry("use_fsdp").on:
        read_fsdp(source)
    elif kind.text == "deepspeed" or entry("use_deepspeed").on:
        inner = "deepspeed_config."
        if not follow_deepspeed(source, f"{inner}deepspeed_config_file"):
            devices = (entry(f"{inner}offload_{part}_device") for part in ("optimizer", "param"))
            _zero(source, entry(f"{inner}zero_stage", default=2), *devices)
        steps = entry(f"{inner}gradient_accumulation_steps")
        if steps.stated and steps.text != "auto" and reading.value("accumulation") is None:
            steps.counts("accumulation")
    else:
        if kind.stated and reading.value("sharding") is None:
            kind.sets(sharding="none")
        if kind.text == "megatron_lm":
            kind.unpriced("MULTI_GPU")
    read_mesh(source, "parallelism_config.parallelism_config_")
