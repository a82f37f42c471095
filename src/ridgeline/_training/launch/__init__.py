"""A launch for each training stack. tests/stacks passes them through the stacks' own checks."""

from ridgeline._spec.layout import Layout
from ridgeline._training.launch.axolotl import axolotl
from ridgeline._training.launch.job import Launch, LaunchedJob
from ridgeline._training.launch.llama_factory import llama_factory
from ridgeline._training.launch.megatron import megatron
from ridgeline._training.launch.torchtitan import torchtitan
from ridgeline._training.launch.torchtune import torchtune
from ridgeline._training.launch.trainer import deepspeed, huggingface
from ridgeline._training.launch.trl import trl
from ridgeline._training.launch.unsloth import unsloth
from ridgeline._training.setup import Setup

LAUNCHERS = {
    "megatron": megatron,
    "torchtitan": torchtitan,
    "deepspeed": deepspeed,
    "huggingface": huggingface,
    "axolotl": axolotl,
    "llama-factory": llama_factory,
    "torchtune": torchtune,
    "trl": trl,
    "unsloth": unsloth,
}


def training_launch(setup: Setup, layout: Layout, steps: int | None = None) -> Launch | None:
    """None for a stack that has no launcher, and for a diffusion model, which no launcher builds."""
    if setup.stack.launcher is None or setup.model.kind == "diffusion":
        return None
    launch = LAUNCHERS[setup.stack.launcher](LaunchedJob(setup, layout, **layout.describe(), steps=steps))
    cluster, narrow, notes = setup.cluster, setup.precision.arithmetic, launch.notes
    if narrow in ("fp8", "fp4") and narrow not in cluster.accelerator.flops_per_s and not setup.lora_rank:
        notes.append(
            f"{cluster.accelerator.key} cannot run {narrow} training, and a wider format needs more memory than is"
            " shown. Ask again with a precision that it has."
        )
    if cluster.accelerator.software not in ("cuda", "rocm"):
        notes.append(f"These flags are for GPUs. On {cluster.accelerator.key}, carry them over to its maker's stack.")
    return launch
