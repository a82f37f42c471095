"""LLaMA-Factory's config, and the command that trains with it."""

import json

from ridgeline._base.shell import command
from ridgeline._training.launch import fine_tuning
from ridgeline._training.launch.job import Keys, Launch, LaunchedJob, LaunchFile, hosts_of

_ATTENTIONS = {"flash": "auto", "sdpa": "sdpa", "standard": "disabled", "fa2": "fa2", "fa3": "fa3"}
_OBJECTIVES: dict[str, Keys] = {
    "sft": {"stage": "sft", "packing": True},
    "dpo": {"stage": "dpo"},
    "pairs": {"stage": "dpo", "pref_loss": "orpo"},
}


def _adapter(job: LaunchedJob) -> Keys:
    if not job.setup.lora_rank:
        return {"finetuning_type": "full"}
    return {
        "finetuning_type": "lora",
        "lora_rank": job.setup.lora_rank,
        "lora_target": "all" if job.adapts_all else ",".join(job.lora_modules),
        "quantization_bit": {"nf4": 4, "int8": 8}.get(job.setup.precision.name),
    }


def _dataset_file(job: LaunchedJob) -> LaunchFile:
    pairs = {"ranking": True, "columns": {"chosen": "chosen", "rejected": "rejected"}}
    entry = {"file_name": fine_tuning.DATA_FILE, **(pairs if job.setup.recipe.objective != "sft" else {})}
    return LaunchFile("dataset_info.json", "Your data, in Alpaca's form", json.dumps({"mine": entry}, indent=2))


def _command(job: LaunchedJob) -> str:
    hosts = hosts_of(job.setup.cluster)
    words = ["FORCE_TORCHRUN=1", f"NPROC_PER_NODE={hosts.processes}"]
    if hosts.count > 1:
        words += [f"NNODES={hosts.count}", 'NODE_RANK="$NODE_RANK"', 'MASTER_ADDR="$MASTER_ADDR"', "MASTER_PORT=29500"]
    return command(["env", *words, "llamafactory-cli train llama_factory.yaml"], {})


def llama_factory(job: LaunchedJob) -> Launch:
    setup, recipe = job.setup, job.setup.recipe
    sharded = job.sharding != "none" or setup.offload
    # DeepSpeed's third stage cannot hold quantized weights, and FSDP can.
    fsdp = job.sharding == "zero3" and setup.precision.quantized and setup.lora_rank
    deepspeed, pure = sharded and not fsdp, job.half == "bf16" and not sharded and not fine_tuning.master_weights(job)
    liger = recipe.loss == "fused" or recipe.fused_kernels
    keys = {
        "model_name_or_path": fine_tuning.model_id(job),
        "do_train": True,
        "dataset": "mine",
        "dataset_dir": ".",
        **_OBJECTIVES[recipe.objective],
        "cutoff_len": job.seq_len,
        **_adapter(job),
        **fine_tuning.trainer_keys(job),
        "pure_bf16": pure or None,
        "fp8": setup.precision.name == "fp8" or None,
        "use_muon": recipe.optimizer == "muon" or None,
        "flash_attn": _ATTENTIONS.get(recipe.attention, "auto"),
        "enable_liger_kernel": liger or None,
        "disable_gradient_checkpointing": job.recompute != "full" or None,
        "use_unsloth_gc": (recipe.activation_offload and job.recompute == "full") or None,
        "deepspeed": fine_tuning.deepspeed_file(job).name if deepspeed else None,
        "fsdp": f"full_shard auto_wrap{' offload' if setup.offload else ''}" if fsdp else None,
    }
    only: fine_tuning.Limits = {
        "sharding": fine_tuning.ZEROS if setup.offload else (*fine_tuning.ZEROS, "none"),
        "precision": ("bf16", "fp16", *(("nf4", "int8") if setup.lora_rank else ("fp32", "fp8"))),
        "optimizer": None,
        "loss": ("fused" if liger and recipe.objective == "sft" else "plain",),
        "fused_kernels": (liger,),
        "master_weights": (not pure,),
        "activation_offload": (False, job.recompute == "full"),
        "offload_weights": (True,) if fsdp else None,
        "cuda_graphs": (False, recipe.compile),
    }
    files = [fine_tuning.yaml_file("llama_factory.yaml", "LLaMA-Factory's config", keys), _dataset_file(job)]
    files += [fine_tuning.deepspeed_file(job)] if deepspeed else []
    usage = "Name your data in dataset_info.json, then on each node"
    notes = job.beyond("LLaMA-Factory", fine_tuning.ONLY | only)
    return fine_tuning.launch(job, "llama-factory", usage, _command(job), files, notes)
