"""TRL's config, and the command that trains with it."""

from ridgeline._training.launch import fine_tuning
from ridgeline._training.launch.job import Keys, Launch, LaunchedJob

_OBJECTIVES: dict[str, Keys] = {
    "sft": {"packing": True},
    "dpo": {"beta": 0.1},
    "pairs": {"beta": 0.1, "precompute_ref_log_probs": True},
}


def _adapter(job: LaunchedJob, dtype: str) -> Keys:
    if not (rank := job.setup.lora_rank):
        return {}
    keys: Keys = {
        "use_peft": True,
        "lora_r": rank,
        "lora_alpha": 2 * rank,
        "lora_target_modules": "all-linear" if job.adapts_all else job.lora_modules,
        "load_in_8bit": job.setup.precision.name == "int8" or None,
    }
    if job.setup.precision.name == "nf4":
        # Only floating-point tensors can be sharded.
        storage = dtype if fine_tuning.ZERO_STAGES[job.sharding] == 3 else None
        keys |= {"load_in_4bit": True, "use_bnb_nested_quant": True, "bnb_4bit_quant_storage": storage}
    return keys


def _sharding(job: LaunchedJob) -> Keys:
    if fine_tuning.uses_deepspeed(job):
        return {"deepspeed": fine_tuning.deepspeed_file(job).name}
    if job.sharding == "none":
        return {}
    return {"fsdp": True, "fsdp_config": {"reshard_after_forward": True, "cpu_offload": job.setup.offload}}


def trl(job: LaunchedJob) -> Launch:
    setup, recipe = job.setup, job.setup.recipe
    # Weights that are loaded in fp32 are their own master copy. DeepSpeed and FSDP make one.
    own_master = job.sharding == "none" and not setup.offload and not setup.lora_rank
    wide = recipe.fp32_base if setup.lora_rank else own_master and fine_tuning.master_weights(job)
    dtype = "float32" if wide else fine_tuning.DTYPES[job.half]
    stride = fine_tuning.every_nth_layer(job)
    keys = {
        "model_name_or_path": fine_tuning.model_id(job),
        "dtype": dtype,
        "attn_implementation": fine_tuning.ATTENTIONS.get(recipe.attention, "sdpa"),
        "datasets": [{"path": "json", "data_files": fine_tuning.DATA_FILE}],
        **_OBJECTIVES[recipe.objective],
        "max_length": job.seq_len,
        **_adapter(job, dtype),
        **fine_tuning.trainer_keys(job),
        "tf32": setup.precision.name == "tf32" or None,
        "activation_checkpointing": job.recompute == "full" or bool(stride),
        "activation_checkpointing_kwargs": stride and {"every_n_layers": stride},
        "activation_offloading": recipe.activation_offload or None,
        "use_liger_kernel": recipe.fused_kernels or None,
        **_sharding(job),
    }
    only: fine_tuning.Limits = {
        "sharding": fine_tuning.ZEROS if setup.offload else (*fine_tuning.ZEROS, "none"),
        "precision": ("bf16", "fp16", "fp32", "tf32", *(("nf4", "int8") if setup.lora_rank else ())),
        "loss": ("fused",),
        "fp32_base": None,
        "master_weights": None if own_master else (True,),
        "recompute_layers": None if stride else (None,),
        "cuda_graphs": (False, recipe.compile),
    }
    files = [fine_tuning.yaml_file("trl.yaml", "TRL's config", keys)]
    files += [fine_tuning.deepspeed_file(job)] if fine_tuning.uses_deepspeed(job) else []
    command = job.torchrun(f"-m trl.scripts.{'sft' if recipe.objective == 'sft' else 'dpo'}", {"--config": "trl.yaml"})
    usage = "Name your data in trl.yaml, then on each node"
    return fine_tuning.launch(job, "trl", usage, command, files, job.beyond("TRL", fine_tuning.ONLY | only))
