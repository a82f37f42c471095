"""A training job with every default settled: all that a prediction needs but the layout."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._base.errors import InputError
from ridgeline._base.quantity import Quantity
from ridgeline._cost.work import Pass, Work
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import FULL, Layout
from ridgeline._spec.model import Experts, FeedForward, Model
from ridgeline._spec.models.diffusion import at_size
from ridgeline._spec.precision import Precision, find_precision
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.recipe import Recipe, settle_recipe
from ridgeline._training.stacks import Stack, find_stack

_USUAL_SEQ_LEN = 4096
_FINE_TUNING_SEQ_LEN = 2048
_USUAL_BATCH_TOKENS = 2**22
_MOST_SEQUENCES_EACH = 16
_IMAGES_EACH = 128
_LATENT_TOKENS_EACH = 2**14


def _is_gated(model: Model) -> bool:
    """Such models have RMSNorm and rotary too. The others' LayerNorm and GELU are one kernel each in any software."""
    layers = model.sublayers
    return any(isinstance(layer, Experts) or (isinstance(layer, FeedForward) and layer.gated) for layer in layers)


@dataclass(frozen=True, kw_only=True)
class Setup:
    model: Model
    cluster: Cluster
    stack: Stack
    precision: Precision
    seq_len: Values  # 1 for an image
    global_batch: Values
    flash: bool = True
    lora_rank: int | None = None
    offload: bool = False
    recipe: Recipe
    assumptions: tuple[Assumption, ...] = ()

    def run(self, layout: Layout) -> Pass:
        # Flash attention keeps no scores to drop, so selective recompute turns to the norms and activations.
        dense = self.model.active_parameters == self.model.parameters
        redoes_vectors = self.flash and not (dense and "dense selective" in self.stack.lacks)
        recipe = self.recipe
        eager = not (recipe.fused_kernels or recipe.compile) and _is_gated(self.model)
        return Pass(
            redoes_vectors=redoes_vectors,
            model=self.model,
            layout=layout,
            precision=self.precision,
            flash=self.flash,
            lora_rank=self.lora_rank,
            lora_targets=recipe.lora_targets,
            eager=eager,
            casts_for_adapters=eager and recipe.master_weights is not False and self.precision.activation_bytes < 4,
            wide_loss=recipe.loss in ("plain", "chunked") and not recipe.compile,
            ulysses=recipe.context_exchange == "ulysses",
            node_ranks=self.cluster.domain if recipe.expert_dispatch == "deepep" else None,
        )

    def work(self, layout: Layout) -> Work:
        """One micro-batch."""
        return Work(phase="training", sequences=self.sequences(layout), tokens=self.seq_len)

    def sequences(self, layout: Layout) -> Values:
        """In a micro-batch. A preference pair is two."""
        return layout.micro_batch * (1 if self.recipe.objective == "sft" else 2)

    def rows(self, layout: Layout) -> Values:
        """The tokens of a micro-batch that one context rank has."""
        return self.sequences(layout) * (self.model.body.fixed_tokens or self.seq_len) / layout.cp

    def recomputed_share(self, layout: Layout) -> Values:
        """Of the layers, those that are rerun in full."""
        some = min((self.recipe.recompute_layers or 0) / self.model.body.layers, 1)
        return np.where(layout.recompute == FULL, 1.0, some)

    def micro_batches(self, layout: Layout) -> Values:
        return self.global_batch / (layout.dp * layout.micro_batch)


def _usual_stack(job: TrainingJob, model: Model, cluster: Cluster) -> str:
    software = cluster.accelerator.software
    if software == "xla":
        return "maxtext"
    if model.kind == "diffusion":
        return "diffusers"
    if job.offload:
        return "deepspeed"
    if job.lora_rank or model.kind != "decoder" or cluster.accelerators == 1 or software in ("cpu", "metal"):
        return "pytorch"
    return "megatron" if software in ("cuda", "rocm") else "generic"


def _precision(job: TrainingJob) -> Precision:
    """bitsandbytes' 8-bit weights save memory, and no time."""
    precision = find_precision(job.precision)
    return replace(precision, arithmetic="bf16") if job.lora_rank and precision.name == "int8" else precision


def settle(job: TrainingJob, model: Model, cluster: Cluster) -> Setup:
    model = at_size(model, *job.canvas)
    images = model.counts_samples
    if images and (job.tokens or job.seq_len):
        option = "tokens" if job.tokens else "seq_len"
        raise InputError(f"{model.name} reads images. Leave it out, and give the run's length in samples.", option)
    if (job.offload or job.activation_offload) and cluster.accelerator.host_link_bytes_per_s is None:
        option = "offload" if job.offload else "activation_offload"
        raise InputError(f"{cluster.accelerator.key} has no separate host memory to offload to.", option)
    if (job.recompute_layers or 0) > model.body.layers:
        raise InputError(f"{model.name} has only {model.body.layers} layers.", "recompute_layers")

    assumptions = []
    usual_seq_len = _FINE_TUNING_SEQ_LEN if job.lora_rank else _USUAL_SEQ_LEN
    seq_len = 1 if images else job.seq_len or min(usual_seq_len, model.max_context or usual_seq_len)
    if not images and not job.seq_len:
        assumptions.append(Assumption("Sequence length", Quantity(seq_len, "count", "token"), key="training.seq_len"))
    sequences_each = min(max(round(_USUAL_BATCH_TOKENS / seq_len / cluster.accelerators), 1), _MOST_SEQUENCES_EACH)
    images_each = (
        _IMAGES_EACH if model.kind == "vision" else max(_LATENT_TOKENS_EACH // (model.body.fixed_tokens or 1), 1)
    )
    global_batch = job.global_batch or cluster.accelerators * (images_each if images else sequences_each)
    if not job.global_batch:
        batch = Quantity(global_batch, "count", "image" if images else "sequence")
        assumptions.append(Assumption("Global batch", batch, key="training.global_batch"))
    stack = find_stack(job.stack or _usual_stack(job, model, cluster))
    if not job.stack:
        assumptions.append(Assumption("Training stack", stack.name, key="training.stack"))
    return Setup(
        model=model,
        cluster=cluster,
        stack=stack,
        precision=_precision(job),
        seq_len=seq_len,
        global_batch=global_batch,
        flash=job.attention != "standard",
        recipe=settle_recipe(job, stack),
        lora_rank=job.lora_rank,
        offload=job.offload,
        assumptions=tuple(assumptions),
    )
