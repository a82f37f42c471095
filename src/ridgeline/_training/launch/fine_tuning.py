"""What the launches of the fine-tuning tools share."""

import json
import math
from collections.abc import Container

import yaml

from ridgeline._training.launch.job import Keys, Launch, LaunchedJob, LaunchFile

DATA_FILE = "/path/to/train.jsonl"
OUTPUT_FOLDER = "./output"
OPTIMIZERS = {  # as transformers names them
    **dict.fromkeys(("adamw", "adamw-fp32", "adamw-bf16"), "adamw_torch_fused"),
    "adamw-8bit": "adamw_bnb_8bit",
    "adamw-4bit": "adamw_torch_4bit",
    "paged-adamw": "paged_adamw_32bit",
    "paged-adamw-8bit": "paged_adamw_8bit",
    "adafactor": "adafactor",
    "sgd": "sgd",
}
ATTENTIONS = {
    "flash": "sdpa",
    "sdpa": "sdpa",
    "standard": "eager",
    "fa2": "flash_attention_2",
    "fa3": "flash_attention_3",
}
ZEROS = ("zero1", "zero2", "zero3")
ZERO_STAGES = {"none": 0, "zero1": 1, "zero2": 2, "zero3": 3, "hybrid": 3}
DTYPES = {"bf16": "bfloat16", "fp16": "float16", None: "float32"}
Limits = dict[str, Container[object] | None]  # the values that a tool can take of each choice; None means any
# What a tool is taken to be limited to, unless its launch says otherwise.
ONLY: Limits = {
    **dict.fromkeys(("tp", "pp", "cp", "ep", "virtual_stages"), (1,)),
    **dict.fromkeys(("sequence_parallel", "optimizer_in_backward", "cuda_graphs", "expert_overlap"), (False,)),
    "fp32_base": (False,),
    "recompute": ("none", "full"),
    "recompute_layers": (None,),
    "expert_dispatch": ("all-to-all",),
    "expert_routing": ("real",),
    "precision": ("bf16", "fp16", "fp32", "nf4", "int8"),
    "optimizer": OPTIMIZERS,
    "attention": ATTENTIONS,
}


def model_id(job: LaunchedJob) -> str:
    return job.setup.model.checkpoint or f"/path/to/{job.setup.model.name}"


def learning_rate(job: LaunchedJob) -> float:
    """Only somewhere to start: it changes neither memory nor speed."""
    return 5e-6 if job.setup.recipe.objective != "sft" else 1e-4 if job.setup.lora_rank else 2e-5


def master_weights(job: LaunchedJob) -> bool:
    wanted = job.setup.recipe.master_weights
    return job.sharding != "none" or bool(job.setup.lora_rank) if wanted is None else wanted


def every_nth_layer(job: LaunchedJob) -> int | None:
    """The stride that recomputes just the layers asked for, if one does."""
    layers, wanted = job.setup.model.body.layers, job.setup.recipe.recompute_layers
    return next((n for n in range(2, layers + 1) if math.ceil(layers / n) == wanted), None)


def yaml_file(name: str, usage: str, keys: Keys, nulls: tuple[str, ...] = ()) -> LaunchFile:
    """A key whose value is None is left out. `nulls` are those that the tool needs, though they say nothing."""
    stated = {key: value for key, value in keys.items() if value is not None} | dict.fromkeys(nulls)
    return LaunchFile(name, usage, yaml.safe_dump(stated, sort_keys=False, width=100).rstrip())


def zero_optimization(job: LaunchedJob, stage: int) -> Keys:
    zero: Keys = {"stage": stage, "overlap_comm": True}
    if stage == 3:
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    if job.setup.offload:
        parts = ["offload_optimizer", *(["offload_param"] if stage == 3 and job.setup.recipe.offload_weights else [])]
        zero |= {part: {"device": "cpu", "pin_memory": True} for part in parts}
    return zero


def deepspeed_file(job: LaunchedJob) -> LaunchFile:
    """For a tool that fills in the batch and the precision itself."""
    filled = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
    config = {
        **dict.fromkeys(filled, "auto"),
        **{half: {"enabled": "auto"} for half in ("bf16", "fp16")},
        "zero_allow_untested_optimizer": True,
        "zero_optimization": zero_optimization(job, max(ZERO_STAGES[job.sharding], 1)),
    }
    return LaunchFile("deepspeed.json", "DeepSpeed's config", json.dumps(config, indent=2))


def uses_deepspeed(job: LaunchedJob) -> bool:
    """Where FSDP cannot: it shards everything or nothing, and offloads weights along with the optimizer."""
    partly_offloaded = job.setup.offload and (job.sharding == "none" or not job.setup.recipe.offload_weights)
    return job.sharding in ("zero1", "zero2") or partly_offloaded


def trainer_keys(job: LaunchedJob) -> Keys:
    """Those of transformers' `TrainingArguments`."""
    recipe = job.setup.recipe
    return {
        "output_dir": OUTPUT_FOLDER,
        "per_device_train_batch_size": job.micro_batch,
        "gradient_accumulation_steps": job.micro_batches,
        "num_train_epochs": 1,
        "learning_rate": learning_rate(job),
        "optim": OPTIMIZERS.get(recipe.optimizer, OPTIMIZERS["adamw"]),
        job.half or "bf16": job.half is not None,
        "torch_compile": recipe.compile or None,
        "torch_compile_mode": "reduce-overhead" if recipe.compile and recipe.cuda_graphs else None,
    }


def launch(job: LaunchedJob, tool: str, usage: str, command: str, files: list[LaunchFile], notes: list[str]) -> Launch:
    return Launch(tool, usage, command, files, notes, str(job.setup.stack.release))
