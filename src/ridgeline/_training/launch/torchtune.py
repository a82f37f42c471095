"""torchtune's config, and the command that runs its recipe."""

from collections.abc import Mapping
from typing import NamedTuple

from ridgeline._base.files import bundled_toml
from ridgeline._base.shell import Flags, command
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model
from ridgeline._training.launch import fine_tuning
from ridgeline._training.launch.job import Keys, Launch, LaunchedJob

_OPTIMIZERS = {
    **dict.fromkeys(("adamw", "adamw-bf16"), "torch.optim.AdamW"),
    "adamw-8bit": "bitsandbytes.optim.AdamW8bit",
    "adamw-4bit": "torchao.optim.AdamW4bit",
    "paged-adamw": "bitsandbytes.optim.PagedAdamW",
    "paged-adamw-8bit": "bitsandbytes.optim.PagedAdamW8bit",
    "sgd": "torch.optim.SGD",
    "adafactor": "torch.optim.Adafactor",
}
_ATTENTION_MODULES = {"q": "q_proj", "k": "k_proj", "v": "v_proj", "o": "output_proj"}
_MLP = {"gate", "up", "down"}
_MISSING = "???"  # OmegaConf's mark for a value that must be filled in


class _Family(NamedTuple):
    """An entry of `_data/torchtune_builders.toml`."""

    model_type: str = _MISSING
    tokenizer: str = _MISSING
    files: Mapping[str, str] = {"path": _MISSING}
    builders: Mapping[str, str] = {}


def _builder(model: Model, prefix: str) -> tuple[str, _Family]:
    """The function that builds a model of this shape, and its family."""
    alike = [
        (shape.max_context != model.max_context, f"torchtune.models.{module}.{prefix}{function}", _Family(**family))
        for module, family in bundled_toml("torchtune_builders").items()
        for name, function in family["builders"].items()
        if ((shape := load_model(name)).body, shape.vocabulary) == (model.body, model.vocabulary)
    ]
    return min(alike, key=lambda entry: entry[0])[1:] if alike else (_MISSING, _Family())


def _model(job: LaunchedJob, component: str) -> Keys:
    rank, targets = job.setup.lora_rank, job.setup.recipe.lora_targets
    if not rank:
        return {"_component_": component}
    return {
        "_component_": component,
        "lora_attn_modules": [module for name, module in _ATTENTION_MODULES.items() if name in targets],
        "apply_lora_to_mlp": bool(_MLP & set(targets)),
        "lora_rank": rank,
        "lora_alpha": 2 * rank,
        "quantize_base": job.setup.precision.name == "nf4",
    }


def _checkpointer(family: _Family) -> Keys:
    return {
        "_component_": "torchtune.training.FullModelHFCheckpointer",
        "checkpoint_dir": "${model_dir}",
        "checkpoint_files": "${weight_files}",
        "output_dir": "${output_dir}",
        "model_type": family.model_type,
    }


def _data(job: LaunchedJob, family: _Family) -> Keys:
    files = {key: f"${{model_dir}}/{name}" for key, name in family.files.items()}
    source = {"source": "json", "data_files": fine_tuning.DATA_FILE}
    text = {"_component_": "torchtune.datasets.text_completion_dataset", **source, "packed": True}
    pairs = {"_component_": "torchtune.datasets.preference_dataset", **source}
    return {
        "tokenizer": {"_component_": family.tokenizer, **files, "max_seq_len": job.seq_len},
        "dataset": text if job.setup.recipe.objective == "sft" else pairs,
    }


def _optimizer(job: LaunchedJob, distributed: bool) -> Keys:
    component = _OPTIMIZERS.get(job.setup.recipe.optimizer, _OPTIMIZERS["adamw"])
    if distributed and job.setup.recipe.optimizer == "adamw-8bit":  # bitsandbytes cannot update FSDP's tensors
        component = "torchao.optim.AdamW8bit"
    fused = {"fused": job.tp == 1} if component == _OPTIMIZERS["adamw"] else {}
    return {"_component_": component, "lr": fine_tuning.learning_rate(job), **fused}


def _notes(job: LaunchedJob, distributed: bool, has_builder: bool) -> list[str]:
    setup, recipe = job.setup, job.setup.recipe
    full = not setup.lora_rank and recipe.objective == "sft"  # only that recipe has these keys
    only: fine_tuning.Limits = {
        "sharding": ("zero2", "zero3") if job.dp > 1 or setup.offload else None,
        "precision": ("bf16", "fp32", "nf4") if setup.lora_rank else ("bf16", "fp32"),
        "optimizer": [name for name in _OPTIMIZERS if not (distributed and name.startswith("paged"))],
        "objective": ("sft", "dpo"),
        "loss": ("chunked",) if recipe.objective == "sft" else ("plain",),
        "attention": ("flash", "sdpa"),
        **dict.fromkeys(("master_weights", "fused_kernels"), (False,)),
        "tp": None if full and has_builder and "llama" in setup.model.architecture else (1,),
        "optimizer_in_backward": (False, full and job.micro_batches == 1),
        "activation_offload": (False, job.recompute == "full"),
        "offload_weights": (True,),
    }
    notes = job.beyond("torchtune", fine_tuning.ONLY | only)
    if setup.lora_rank and 0 < len(_MLP & set(recipe.lora_targets)) < len(_MLP):
        notes.append("torchtune adapts all of the MLP's projections or none. Here it adapts all.")
    if not has_builder:
        notes.append(f"No torchtune builder is known for {setup.model.name}. Fill in each {_MISSING}.")
    return notes


def torchtune(job: LaunchedJob) -> Launch:
    setup, recipe = job.setup, job.setup.recipe
    builder, family = _builder(setup.model, "lora_" if setup.lora_rank else "")
    pairs = recipe.objective != "sft"
    distributed = setup.cluster.accelerators > 1 or setup.offload or (pairs and not setup.lora_rank)
    loss = "torchtune.rlhf.loss.DPOLoss" if pairs else "torchtune.modules.loss.CEWithChunkedOutputLoss"
    schedule = "torchtune.training.lr_schedulers.get_cosine_schedule_with_warmup"
    keys = {
        "model_dir": f"/path/to/{fine_tuning.model_id(job).rpartition('/')[2]}",
        "weight_files": {"filename_format": "model-{}-of-{}.safetensors", "max_filename": _MISSING},
        "output_dir": fine_tuning.OUTPUT_FOLDER,
        "model": _model(job, builder),
        "checkpointer": _checkpointer(family),
        "ref_checkpointer": _checkpointer(family) if pairs and not setup.lora_rank else None,
        "resume_from_checkpoint": False,
        **_data(job, family),
        "seed": 0,
        "shuffle": True,
        "epochs": 1,
        "batch_size": job.micro_batch,
        "gradient_accumulation_steps": job.micro_batches,
        "optimizer": _optimizer(job, distributed),
        "optimizer_in_bwd": recipe.optimizer_in_backward and job.micro_batches == 1,
        "lr_scheduler": {"_component_": schedule, "num_warmup_steps": 10},
        "loss": {"_component_": loss},
        "device": "cuda",
        "dtype": "bf16" if job.half else "fp32",
        "compile": recipe.compile,
        "enable_activation_checkpointing": job.recompute == "full",
        "enable_activation_offloading": recipe.activation_offload and job.recompute == "full",
        "fsdp_reshard_after_forward": job.sharding != "zero2" if distributed else None,
        "fsdp_cpu_offload": setup.offload or None,
        "tensor_parallel_dim": job.tp if job.tp > 1 else None,
        "tensor_parallel_plan": {"_component_": "torchtune.models.llama3.base_llama_tp_plan"} if job.tp > 1 else None,
        "metric_logger": {"_component_": "torchtune.training.metric_logging.DiskLogger", "log_dir": "${output_dir}"},
        "log_peak_memory_stats": True,
    }
    file = fine_tuning.yaml_file("torchtune.yaml", "torchtune's config", keys, nulls=("max_steps_per_epoch",))
    name = f"{'lora' if setup.lora_rank else 'full'}_{'dpo' if pairs else 'finetune'}"
    program = f"{name}_{'distributed' if distributed else 'single_device'}"
    flags: Flags = {"--config": file.name}
    started = job.torchrun(program, flags, via="tune run") if distributed else command(["tune run", program], flags)
    usage = "Name your model's files and your data in torchtune.yaml, then on each node"
    return fine_tuning.launch(job, "torchtune", usage, started, [file], _notes(job, distributed, builder != _MISSING))
