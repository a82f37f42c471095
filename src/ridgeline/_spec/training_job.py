"""A training question: the flags of `ridgeline train`, and the [training] table of a workload file."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from ridgeline._base import limits
from ridgeline._base.errors import Problem
from ridgeline._base.option_table import NAME, NUMBER, SWITCH, WHOLE, ValueType, one_of, option
from ridgeline._spec.canvas import CanvasOptions
from ridgeline._spec.choices import ATTENTIONS, LOSSES, OPTIMIZERS, RECOMPUTES, SCHEDULES, SHARDINGS, parse_lora_targets
from ridgeline._spec.shared_options import PRECISION, JobTable

_SHARDING = one_of(SHARDINGS, "sharding", ddp="none", fsdp="zero3", hsdp="hybrid")
_ATTENTION = one_of(ATTENTIONS, "attention", eager="standard", xformers="fa2", flex="fa2", cudnn="fa3")
_OPTIMIZER = one_of(OPTIMIZERS, "optimizer", adam="adamw")
_OBJECTIVE = one_of(("sft", "dpo", "pairs"), "objective", orpo="pairs", simpo="pairs")
_DISPATCH = one_of(("all-to-all", "deepep"), "dispatch", alltoall="all-to-all")
_TARGETS = ValueType("NAMES", parse_lora_targets)
_LAYERS = WHOLE.within(1, limits.MODEL_DIMENSION)
RL_FRAMEWORKS = ("verl", "nemo-rl", "nemorl", "openrlhf", "slime", "areal", "skyrl", "prime-rl")
_STACKS = "the stack's"


class TrainingJob(CanvasOptions, JobTable):
    foreign_keys: ClassVar[Mapping[str, str]] = {
        "requirements.availability": "is for a service. For a run, set requirements.deadline."
    }

    seq_len: int | None = option(WHOLE.within(1, limits.CONTEXT_TOKENS), "Tokens in a sequence.")
    global_batch: int | None = option(WHOLE.within(1, limits.GLOBAL_BATCH), "Sequences or images in a step.")
    tokens: float | None = option(NUMBER, "The run's length in tokens, such as 15T.")
    samples: float | None = option(NUMBER, "The run's length in samples, over all epochs.")
    precision: str = option(PRECISION, "Of the arithmetic; int4 and nf4 are for QLoRA.", "bf16")
    stack: str | None = option(NAME, "megatron, torchtitan, deepspeed, trl, axolotl, unsloth or another.")
    attention: str = option(_ATTENTION, "The kernel; flash is the stack's own.", "flash")
    lora_rank: int | None = option(WHOLE.within(1, limits.MODEL_DIMENSION), "Train only LoRA adapters, of this rank.")
    lora_targets: tuple[str, ...] | None = option(_TARGETS, "Adapted: some of q,k,v,o,gate,up,down.", unset=_STACKS)
    objective: str = option(_OBJECTIVE, "dpo is pairs and a reference model; a batch then counts pairs.", "sft")
    loss: str | None = option(one_of(LOSSES, "loss"), "How logits are held; fused is Liger's.", unset=_STACKS)
    optimizer: str | None = option(_OPTIMIZER, "adamw's state is as wide as the weights it updates.", unset=_STACKS)
    master_weights: bool | None = option(SWITCH, "Update an fp32 copy of the weights.", unset=_STACKS)
    fp32_base: bool = option(SWITCH, "With LoRA, frozen weights that are not quantized are fp32.", False)
    optimizer_in_backward: bool = option(SWITCH, "Apply and free each gradient as it is made.", False)
    offload: bool = option(SWITCH, "Keep sharded state in host memory.", False)
    offload_weights: bool | None = option(SWITCH, "With --offload and zero3, the weights too.", unset="on")
    activation_offload: bool | None = option(SWITCH, "Keep saved activations in host memory.", unset=_STACKS)
    recompute_layers: int | None = option(_LAYERS, "Recompute only this many of the model's layers in full.")
    fused_kernels: bool | None = option(SWITCH, "Fused norms, rotary and activations.", unset=_STACKS)
    compile: bool = option(SWITCH, "Use torch.compile.", False)
    cuda_graphs: bool = option(SWITCH, "Replay the layers' kernels from CUDA graphs.", False)
    schedule: str = option(one_of(SCHEDULES, "schedule"), "Of the pipeline.", "1f1b")
    context_exchange: str | None = option(one_of(("ring", "ulysses"), "exchange"), "How --cp attends.", unset=_STACKS)
    expert_dispatch: str = option(_DISPATCH, "How tokens reach their experts.", "all-to-all")
    expert_overlap: bool = option(SWITCH, "Hide that traffic behind another micro-batch.", False)
    expert_routing: str = option(one_of(("real", "balanced"), "routing"), "Benchmarks force balance.", "real")

    tp: int | None = option(WHOLE, "Tensor-parallel ranks.")
    pp: int | None = option(WHOLE, "Pipeline stages.")
    cp: int | None = option(WHOLE, "Context-parallel ranks.")
    ep: int | None = option(WHOLE, "Expert-parallel ranks.")
    virtual_stages: int | None = option(WHOLE, "Interleaved chunks in each stage.")
    micro_batch: int | None = option(WHOLE, "Sequences or images in one pass.")
    sharding: str | None = option(_SHARDING, "What the data ranks split; zero3 is FSDP.")
    recompute: str | None = option(one_of(RECOMPUTES, "recompute"), "The activations that are computed again.")
    sequence_parallel: bool | None = option(SWITCH, "Split norms over the tensor ranks.", unset="on")

    def problems(self) -> Iterator[Problem]:
        if (self.stack or "").strip().lower().replace("_", "-") in RL_FRAMEWORKS:
            cause = f"{self.stack} also generates, which takes most of its step. Plan that with an [rl] workload"
            yield Problem(f"{cause}: `ridgeline plan --example rl`, or `ridgeline plan --config FILE`.", "stack")
        if self.tokens and self.samples:
            yield Problem("the run's length is already given in tokens. Give tokens or samples.", "samples")
        if self.precision in ("int4", "nf4") and not self.lora_rank:
            cause = f"{self.precision} holds frozen weights only. Give a LoRA rank (QLoRA), or train in fp8."
            yield Problem(cause, "precision")
        if self.lora_targets and not self.lora_rank:
            yield Problem("only LoRA has targets. Give a LoRA rank too.", "lora_targets")
        if self.offload_weights and not self.offload:
            yield Problem("is a part of offload. Turn that on too.", "offload_weights")
        if self.recompute_layers and self.recompute == "full":
            yield Problem("full recompute already covers every layer. Give one or the other.", "recompute_layers")
