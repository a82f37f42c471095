"""How a job trains, apart from its model and its layout: the choices that are offered as advice and never searched."""

from dataclasses import dataclass, replace

from ridgeline._spec.choices import PROJECTIONS
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.stacks import Stack

USUAL_LORA_RANK = 16


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of `TrainingJob` with the same names, with the stack's defaults filled in."""

    attention: str = "flash"
    lora_targets: tuple[str, ...] = PROJECTIONS
    objective: str = "sft"
    loss: str = "plain"
    optimizer: str = "adamw"
    master_weights: bool | None = True  # None: only for adapters and sharded weights, as PEFT and Accelerate have it
    fp32_base: bool = False
    optimizer_in_backward: bool = False
    offload_weights: bool = True
    activation_offload: bool = False
    recompute_layers: int | None = None
    fused_kernels: bool = True
    compile: bool = False
    cuda_graphs: bool = False
    schedule: str = "1f1b"
    context_exchange: str = "ring"
    expert_dispatch: str = "all-to-all"
    expert_overlap: bool = False
    expert_routing: str = "real"


def _master_weights(optimizer: str, stack: Stack) -> bool | None:
    if optimizer == "adamw-fp32" or stack.master_weights == "always":
        return True
    if optimizer == "adamw-bf16":
        return False
    return {"usually": True, "sharded": None, "never": False}[stack.master_weights]


def settle_recipe(job: TrainingJob, stack: Stack) -> Recipe:
    usual = Recipe(
        lora_targets=tuple(stack.lora_targets),
        loss=stack.loss,
        optimizer=stack.optimizer,
        master_weights=_master_weights(job.optimizer or stack.optimizer, stack),
        activation_offload=stack.activation_offload,
        fused_kernels=stack.fused_kernels,
        context_exchange=stack.context_exchange,
    )
    return replace(usual, **{name: value for name in vars(usual) if (value := getattr(job, name)) is not None})
