"""A run of the Hugging Face Trainer, under DeepSpeed or under PyTorch's own DDP and FSDP."""

import json

from ridgeline._base.files import DATA
from ridgeline._base.shell import Flags
from ridgeline._training.launch.fine_tuning import ATTENTIONS, DTYPES, OPTIMIZERS, ZERO_STAGES, zero_optimization
from ridgeline._training.launch.job import JSONL_INPUT, LEARNING_RATE, Keys, Launch, LaunchedJob, LaunchFile, applying

TRANSFORMERS = "transformers 5.27.1"
DEEPSPEED = "DeepSpeed 0.20.3"


def _json(settings: Keys) -> str | None:
    return json.dumps(settings) if settings else None


def _quantization(job: LaunchedJob) -> Keys:
    if job.setup.precision.name == "int8":
        return {"load_in_8bit": True}
    if job.setup.precision.name != "nf4":
        return {}
    settings: Keys = {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
        "bnb_4bit_use_double_quant": True,
        "bnb_4bit_compute_dtype": DTYPES[job.half],
    }
    # Only floating-point tensors are sharded.
    return settings | ({"bnb_4bit_quant_storage": DTYPES[job.half]} if ZERO_STAGES[job.sharding] > 1 else {})


def _recomputed_every(job: LaunchedJob) -> int:
    """The Trainer recomputes every n-th layer. This is the n that covers at least the layers asked for."""
    layers = job.setup.model.body.layers
    return max(layers // (job.setup.recipe.recompute_layers or layers), 1)


def _recomputes(job: LaunchedJob) -> bool:
    return job.recompute != "none" or bool(job.setup.recipe.recompute_layers)


def _liger(job: LaunchedJob) -> Keys:
    recipe = job.setup.recipe
    liger: Keys = {"fused_linear_cross_entropy": recipe.loss == "fused", "cross_entropy": recipe.loss == "inplace"}
    liger |= dict.fromkeys(("rope", "rms_norm", "swiglu"), recipe.fused_kernels)
    return liger if any(liger.values()) else {}


def _kernels(job: LaunchedJob) -> Flags:
    recipe = job.setup.recipe
    checkpointing: Keys = {"every_n_layers": every} if (every := _recomputed_every(job)) > 1 else {}
    if recipe.activation_offload:
        checkpointing["offload"] = True
    return {
        "--activation_checkpointing": _recomputes(job),
        "--activation_checkpointing_kwargs": _recomputes(job) and _json(checkpointing),
        "--use_liger_kernel": bool(_liger(job)),
        "--torch_compile": recipe.compile or recipe.cuda_graphs,
        "--torch_compile_mode": recipe.cuda_graphs and "reduce-overhead",
    }


def _trainer_flags(job: LaunchedJob, *, mixed: bool) -> Flags:
    return {
        "--per_device_train_batch_size": job.micro_batch,
        "--gradient_accumulation_steps": job.micro_batches,
        f"--{job.half}": job.half is not None and mixed,
        "--tf32": job.setup.precision.name == "tf32" and "true",
        "--optim": OPTIMIZERS.get(job.setup.recipe.optimizer),
        **_kernels(job),
        "--learning_rate": LEARNING_RATE,
        "--max_steps": job.steps,
        "--num_train_epochs": not job.steps and 1,
        "--logging_steps": 10,
        "--output_dir": "checkpoints",
    }


def _script_flags(job: LaunchedJob, dtype: str, mesh: Keys) -> Flags:
    setup, named = job.setup, "all-linear" if job.adapts_all else ",".join(job.lora_modules)
    return {
        "--model": setup.model.checkpoint,
        "--seq_len": job.seq_len,
        "--dtype": dtype,
        "--attn_implementation": ATTENTIONS.get(setup.recipe.attention, "sdpa"),
        "--quantization": _json(_quantization(job)),
        "--liger": _json(_liger(job)),
        "--mesh": _json(mesh),
        "--lora_rank": setup.lora_rank,
        "--lora_targets": setup.lora_rank and named,
    }


def _notes(job: LaunchedJob, expressed: Keys) -> list[str]:
    setup, recipe, name = job.setup, job.setup.recipe, job.setup.precision.name
    layers, decoder = setup.model.body.layers, setup.model.kind == "decoder"
    gaps = {
        f"The Trainer has no flag for {name}, so the job runs in 16 bits.": (
            setup.precision.quantized and not _quantization(job)
        ),
        "Add the LoRA adapters in your script.": setup.lora_rank and not decoder,
        f"The Trainer has no flag for the {job.pp} pipeline stages.": job.pp > 1,
        "The Trainer recomputes whole layers only, which is slower and smaller than shown.": (
            job.recompute == "selective"
        ),
        "The Trainer leaves out multi-token prediction, which was priced.": setup.model.prediction_layers,
    }
    shared = {
        "attention": recipe.attention != "fp8",
        "loss": recipe.loss != "chunked",
        "optimizer": recipe.optimizer in OPTIMIZERS,
        "activation_offload": not recipe.activation_offload or _recomputes(job),
        "recompute_layers": -(-layers // _recomputed_every(job)) == min(recipe.recompute_layers or layers, layers),
        "cuda_graphs": True,
        **dict.fromkeys(("lora_targets", "fused_kernels", "compile"), True),
    }
    return [*applying(gaps), *job.unexpressed("The Trainer", shared | expressed)]


def _launch(
    job: LaunchedJob, name: str, release: str, script: Flags, trainer: Flags, files: list[LaunchFile], notes: list[str]
) -> Launch:
    if job.setup.model.kind != "decoder":  # the task, its labels and its data are the user's
        inputs = {"TRAIN_SCRIPT": "the full path of your script, which takes the flags of TrainingArguments"}
        return Launch(name, "On each host", job.torchrun('"$TRAIN_SCRIPT"', trainer), files, notes, release, inputs)
    inputs, paths = {"DATA_PATH": JSONL_INPUT}, {"--data_path": "DATA_PATH"}
    if not job.setup.model.checkpoint:
        inputs["MODEL_PATH"], paths["--model"] = "the full path of a folder with the checkpoint", "MODEL_PATH"
    text = (DATA / "trainer_script.py.txt").read_text(encoding="utf-8")
    files = [*files, LaunchFile("train.py", "train.py, which is the same for every job", text, fixed=True)]
    usage = "On each host, in their folder, to fine-tune at a stand-in learning rate"
    return Launch(name, usage, job.torchrun("train.py", script | trainer, paths), files, notes, release, inputs)


def _deepspeed_config(job: LaunchedJob) -> Keys:
    stage, recipe = ZERO_STAGES[job.sharding], job.setup.recipe
    zero = zero_optimization(job, max(stage, 1) if job.setup.offload else stage)
    if job.sharding == "hybrid":
        zero["zero_hpz_partition_size"] = job.shard_ranks
    config: Keys = {
        "train_micro_batch_size_per_gpu": job.micro_batch,
        "gradient_accumulation_steps": job.micro_batches,
        "gradient_clipping": 1.0,  # the Trainer's default, which must agree
        "zero_optimization": zero,
    }
    if half := job.half:
        config[half] = {"enabled": True}
    if job.tp > 1:
        config["tensor_parallel"] = {"autotp_size": job.tp}
    if job.ep > 1:
        backend = {"comm_backend": "deepep"} if recipe.expert_dispatch == "deepep" else {}
        config["expert_parallel"] = {"enabled": True, "autoep_size": job.ep, **backend}
    return config


def deepspeed(job: LaunchedJob) -> Launch:
    setup, recipe = job.setup, job.setup.recipe
    gaps = {
        "DeepSpeed's nearest to hybrid sharding keeps a second copy of the weights in each node, and still shards"
        " gradients and optimizer state over all nodes.": job.sharding == "hybrid",
        "DeepSpeed's tensor parallelism has no sequence parallelism, so it keeps more activations than shown.": (
            job.sequence_parallel
        ),
        "DeepSpeed cannot split this model's experts.": job.ep > 1 and not setup.stack.splits_experts(setup.model),
        "DeepSpeed refuses split experts under ZeRO-3 with sequence parallelism or hybrid sharding.": (
            job.ep > 1 and (job.sharding == "hybrid" or (job.sharding == "zero3" and job.cp > 1))
        ),
        "DeepSpeed offloads from ZeRO stage 1 up, as set here.": setup.offload
        and job.sharding == "none"
        and job.dp > 1,
    }
    expressed: Keys = {
        # Offload swaps the optimizer for DeepSpeed's own Adam, and its states follow the fp32 master weights.
        "optimizer": recipe.optimizer in ("adamw", "adamw-fp32")
        or (recipe.optimizer in OPTIMIZERS and recipe.optimizer != "adamw-bf16" and not setup.offload),
        "context_exchange": job.cp == 1 or recipe.context_exchange == "ulysses",
        **dict.fromkeys(("offload_weights", "expert_dispatch"), True),
    }
    mesh: Keys = {"sp_backend": "deepspeed", "sp_size": job.cp, "dp_shard_size": job.dp} if job.cp > 1 else {}
    return _launch(
        job,
        "deepspeed",
        f"{DEEPSPEED} with {TRANSFORMERS}",
        _script_flags(job, DTYPES[job.half], mesh),
        _trainer_flags(job, mixed=True) | {"--deepspeed": "ds_config.json"},
        [LaunchFile("ds_config.json", "ds_config.json", json.dumps(_deepspeed_config(job), indent=2))],
        [*applying(gaps), *_notes(job, expressed)],
    )


def huggingface(job: LaunchedJob) -> Launch:
    setup, recipe = job.setup, job.setup.recipe
    sharded = job.sharding != "none" or setup.offload or job.cp > 1
    fsdp = {"version": 2, "reshard_after_forward": job.sharding not in ("zero1", "zero2"), "cpu_offload": setup.offload}
    shards = max(job.shard_ranks // job.cp, 1)
    mesh: Keys = {}
    if job.sharding == "hybrid" or job.cp > 1:
        mesh = {"dp_replicate_size": job.dp // shards, "dp_shard_size": shards, "cp_size": job.cp}
    # Mixed precision keeps fp32 weights: those that are loaded so, or that Accelerate casts as FSDP shards them.
    loads_fp32 = bool(recipe.master_weights) and not setup.lora_rank and not sharded
    mixed = recipe.master_weights is not False or bool(setup.lora_rank)
    gaps = {
        "FSDP has no zero1. The nearest is zero2, as set here; DeepSpeed has both.": job.sharding == "zero1",
        "FSDP shards and offloads weights and gradients with the optimizer.": (
            setup.offload and job.sharding not in ("zero3", "hybrid")
        ),
        "This launch sets no tensor or expert parallelism. DeepSpeed has both.": job.tp * job.ep > 1,
    }
    expressed: Keys = {
        "master_weights": True,
        "context_exchange": job.cp == 1 or recipe.context_exchange == "ring",
    }
    flags = _trainer_flags(job, mixed=mixed) | {"--fsdp": sharded, "--fsdp_config": sharded and "fsdp_config.json"}
    return _launch(
        job,
        "huggingface",
        TRANSFORMERS,
        _script_flags(job, "float32" if loads_fp32 else DTYPES[job.half], mesh),
        flags,
        [LaunchFile("fsdp_config.json", "fsdp_config.json", json.dumps(fsdp, indent=2))] if sharded else [],
        [*applying(gaps), *_notes(job, expressed)],
    )
