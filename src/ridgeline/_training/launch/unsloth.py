"""The config of `unsloth train`, and its command."""

from ridgeline._training.launch import fine_tuning
from ridgeline._training.launch.job import Keys, Launch, LaunchedJob


def unsloth(job: LaunchedJob) -> Launch:
    setup, recipe, rank = job.setup, job.setup.recipe, job.setup.lora_rank
    recomputes = job.recompute == "full"
    keys: Keys = {
        "model": fine_tuning.model_id(job),
        "data": {"local_dataset": [fine_tuning.DATA_FILE]},
        "training": {
            "training_type": "lora" if rank else "full",
            "load_in_4bit": setup.precision.name == "nf4",
            "max_seq_length": job.seq_len,
            "packing": True,
            "batch_size": job.micro_batch,
            "gradient_accumulation_steps": job.micro_batches,
            "gradient_checkpointing": "unsloth" if recomputes and recipe.activation_offload else recomputes,
            "num_epochs": 1,
            "learning_rate": fine_tuning.learning_rate(job),
            "output_dir": fine_tuning.OUTPUT_FOLDER,
        },
        "lora": rank and {"lora_r": rank, "lora_alpha": 2 * rank, "target_modules": ",".join(job.lora_modules)},
    }
    usual = ("loss", "optimizer", "fused_kernels")
    only: fine_tuning.Limits = {
        **{name: (getattr(setup.stack, name),) for name in usual},
        **dict.fromkeys(("offload", "compile", "master_weights"), (False,)),
        "sharding": ("none",),
        "objective": ("sft",),
        "attention": ("flash",),
        "precision": ("bf16", "nf4"),
        "activation_offload": (False, recomputes),
    }
    notes = job.beyond("`unsloth train`", fine_tuning.ONLY | only)
    if setup.cluster.accelerators > 1:
        notes.append("`unsloth train` starts one process. For several GPUs, run an Unsloth script under torchrun.")
    files = [fine_tuning.yaml_file("unsloth.yaml", "Unsloth's config", keys)]
    usage = "Name your data in unsloth.yaml, then"
    return fine_tuning.launch(job, "unsloth", usage, "unsloth train --config unsloth.yaml", files, notes)
