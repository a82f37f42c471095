"""Axolotl's config, and the command that trains with it."""

from ridgeline._training.launch import fine_tuning
from ridgeline._training.launch.job import Keys, Launch, LaunchedJob, applying

LIGER_PLUGIN = "axolotl.integrations.liger.LigerPlugin"
LIGER_KERNELS = ("liger_rms_norm", "liger_rope", "liger_glu_activation")
FSDP = {"reshard_after_forward": True, "auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
_EXPERT_PLUGIN = "axolotl.integrations.expert_parallel.ExpertParallelPlugin"
_LOSSES = {
    "fused": "liger_fused_linear_cross_entropy",
    "inplace": "liger_cross_entropy",
    "chunked": "chunked_cross_entropy",
}
_OBJECTIVES: dict[str, tuple[Keys, str]] = {
    "sft": ({"sample_packing": True}, "chat_template"),
    "dpo": ({"rl": "dpo"}, "chat_template.default"),
    "pairs": ({"rl": "dpo", "precompute_ref_log_probs": True}, "chat_template.default"),
}


def _adapter(job: LaunchedJob) -> Keys:
    if not (rank := job.setup.lora_rank):
        return {}
    name = job.setup.precision.name
    return {
        "adapter": "qlora" if name == "nf4" else "lora",
        "load_in_4bit": name == "nf4" or None,
        "load_in_8bit": name == "int8" or None,
        "lora_r": rank,
        "lora_alpha": 2 * rank,
        **({"lora_target_linear": True} if job.adapts_all else {"lora_target_modules": job.lora_modules}),
    }


def _kernels(job: LaunchedJob) -> Keys:
    recipe = job.setup.recipe
    switches = [_LOSSES[recipe.loss]] if recipe.loss in _LOSSES else []
    switches += LIGER_KERNELS if recipe.fused_kernels else ()
    plugins = applying({LIGER_PLUGIN: any(key.startswith("liger") for key in switches), _EXPERT_PLUGIN: job.ep > 1})
    return {
        "plugins": plugins or None,
        **dict.fromkeys(switches, True),
        "attn_implementation": (fine_tuning.ATTENTIONS | {"fp8": "fp8"})[recipe.attention],
        "torch_compile": recipe.compile or None,
        "gradient_checkpointing": job.recompute == "full",
        "activation_offloading": (recipe.activation_offload and job.recompute == "full") or None,
    }


def _splits(job: LaunchedJob) -> Keys:
    sizes = {"tensor_parallel_size": job.tp, "context_parallel_size": job.cp, "expert_parallel_size": job.ep}
    keys: Keys = {key: size for key, size in sizes.items() if size > 1}
    if fine_tuning.uses_deepspeed(job):
        return keys | {"deepspeed": fine_tuning.deepspeed_file(job).name}
    if job.cp > 1:
        keys["context_parallel"] = {"size": job.cp, "backend": job.setup.recipe.context_exchange}
    if job.sharding == "hybrid":
        shards = job.shard_ranks // job.cp
        keys |= {"dp_shard_size": shards, "dp_replicate_size": job.dp // shards}
    if job.sharding != "none":
        keys["fsdp_config"] = FSDP | {"offload_params": job.setup.offload, "state_dict_type": "SHARDED_STATE_DICT"}
    return keys


def _notes(job: LaunchedJob) -> list[str]:
    setup, deepspeed = job.setup, fine_tuning.uses_deepspeed(job)
    eight_bit_bnb = setup.recipe.optimizer in ("adamw-8bit", "paged-adamw-8bit")
    optimizers = fine_tuning.OPTIMIZERS if deepspeed else (*fine_tuning.OPTIMIZERS, "muon")
    only: fine_tuning.Limits = {
        **dict.fromkeys(("tp", "attention")),
        "cp": None if setup.flash else (1,),
        "sharding": fine_tuning.ZEROS if deepspeed else None,
        "ep": None if job.tp == 1 else (1,),
        "precision": ("bf16", "fp16", "fp32", "tf32", "fp8", *(("nf4", "int8") if setup.lora_rank else ())),
        "optimizer": () if eight_bit_bnb and job.tp > 1 else optimizers,
        "master_weights": (None, job.sharding != "none" or bool(setup.lora_rank)),
        "activation_offload": (False, job.recompute == "full"),
        "context_exchange": ("ulysses",) if deepspeed and job.cp > 1 else None,
    }
    notes = job.beyond("Axolotl", fine_tuning.ONLY | only)
    if setup.recipe.objective != "sft" and setup.precision.quantized and job.sharding != "none" and not deepspeed:
        notes.append("Axolotl refuses DPO on quantized weights under FSDP. Ask again with --sharding zero2.")
    return notes


def axolotl(job: LaunchedJob) -> Launch:
    recipe, precision = job.setup.recipe, job.setup.precision.name
    objective, data_type = _OBJECTIVES[recipe.objective]
    keys = {
        "base_model": fine_tuning.model_id(job),
        "datasets": [{"path": fine_tuning.DATA_FILE, "type": data_type}],
        "output_dir": fine_tuning.OUTPUT_FOLDER,
        **objective,
        "sequence_len": job.seq_len,
        "micro_batch_size": job.micro_batch,
        "gradient_accumulation_steps": job.micro_batches,
        "num_epochs": 1,
        "learning_rate": fine_tuning.learning_rate(job),
        "optimizer": (fine_tuning.OPTIMIZERS | {"muon": "muon"})[recipe.optimizer],
        "bf16": job.half == "bf16",
        "fp16": job.half == "fp16" or None,
        "tf32": None if job.half else precision == "tf32",
        "fp8": precision == "fp8" or None,
        **_adapter(job),
        **_kernels(job),
        **_splits(job),
    }
    files = [fine_tuning.yaml_file("axolotl.yml", "Axolotl's config", keys)]
    files += [fine_tuning.deepspeed_file(job)] if fine_tuning.uses_deepspeed(job) else []
    command = job.torchrun("-m axolotl.cli.train axolotl.yml", {})
    usage = "Name your data in axolotl.yml, then on each node"
    return fine_tuning.launch(job, "axolotl", usage, command, files, _notes(job))
