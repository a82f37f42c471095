"""Peak memory of one accelerator, item by item, on the worst pipeline stage.

A step has four moments that can be the peak: the loss, the start and the end of the layers' backward pass, and the
optimizer step. An item counts what it adds to the peak, in the order weights, optimizer, activations, gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.graph import forward
from ridgeline._cost.ledger import total
from ridgeline._cost.operators import Operator
from ridgeline._cost.software import runtime_reserve_bytes
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import NO_SHARDING, ZERO1, ZERO2, ZERO3, Layout
from ridgeline._training import states
from ridgeline._training.activations import Activations, activations
from ridgeline._training.setup import Setup
from ridgeline._training.stages import Holding, PipelineStage, end_stages, holdings, layer_count

_RESIDENT_LAYERS = 2  # of offloaded activations: the one in use, and the one on its way
_DEEPSPEED_BUCKET_VALUES = 5e8  # its default reduce_bucket_size
_LARGEST_HOST = 16  # accelerators: a larger node is a rack of hosts


@dataclass(frozen=True)
class Memory:
    items_bytes: dict[str, Values]
    host_bytes: Values  # offloaded by each node
    cached_bytes: Values  # reserved on top of the peak while there is room, and given back when there is not
    offloaded_activation_bytes: Values  # of one micro-batch
    paged_bytes: Values  # optimizer state that stays on the accelerator only if there is room

    @property
    def peak_bytes(self) -> Values:
        return total(self.items_bytes.values())

    @property
    def allocated_bytes(self) -> Values:
        """As `torch.cuda.max_memory_allocated` counts."""
        return self.peak_bytes - self.items_bytes["allocator"] - self.items_bytes["runtime"]

    def reserved_bytes(self, capacity_bytes: float) -> Values:
        """As `torch.cuda.max_memory_reserved` counts, which leaves out the driver's context."""
        cached_bytes = np.clip(capacity_bytes - self.peak_bytes, 0, self.cached_bytes)
        return self.peak_bytes + cached_bytes - self.items_bytes["runtime"]


@dataclass(frozen=True)
class _States:
    """Bytes on one accelerator of a stage."""

    weights: Values
    gathered: Values  # sharded weights, while the layers run
    gradients: Values
    unreduced: Values  # whole gradients that wait to be reduced or applied
    optimizer: Values
    buckets: Values
    scratch: Values  # of the optimizer step
    host: Values
    paged: Values


def shard(layout: Layout, held: Holding, from_stage: int) -> Values:
    """The share of a state that one rank keeps, if ZeRO shards it from stage `from_stage` on."""
    return np.where(layout.sharding >= from_stage, 1 / held.shard_ranks, 1.0)


def stays_gathered(layout: Layout) -> NDArray[np.bool_]:
    """Under a pipeline, FSDP keeps whole weights and gradients until the step's last micro-batch."""
    return np.logical_and(layout.sharding >= ZERO3, layout.pp > 1)


def _buckets_bytes(setup: Setup, layout: Layout, trained: Values) -> Values:
    """PyTorch's DDP copies every gradient into a bucket. DeepSpeed fills one bucket while it reduces another."""
    copies = setup.stack.autograd_gradients & (layout.sharding == NO_SHARDING) & (layout.dp * layout.cp > 1)
    bucket_bytes = np.minimum(2 * _DEEPSPEED_BUCKET_VALUES, trained) * states.reduced_bytes(setup)
    return copies * trained * states.gradient_bytes(setup, layout) + states.runs_deepspeed(setup, layout) * bucket_bytes


def _states(setup: Setup, layout: Layout, stage: PipelineStage) -> _States:
    recipe, held, weight = setup.recipe, holdings(setup, layout, stage), states.weight_bytes(setup)
    gradient, master = states.gradient_bytes(setup, layout), states.master_bytes(setup, layout)
    trained, updated = total(h.trained for h in held), total(h.trained * shard(layout, h, ZERO1) for h in held)
    stored = total(h.parameters * shard(layout, h, ZERO3) for h in held) * weight
    adapters = total(h.trained * shard(layout, h, ZERO3) for h in held) * setup.precision.activation_bytes
    gradients = total(h.trained * shard(layout, h, ZERO2) for h in held) * gradient
    paged = states.is_paged(setup) * updated * states.moment_bytes(setup, layout)
    optimizer = updated * states.optimizer_bytes(setup, layout) - paged

    fully_sharded = layout.sharding >= ZERO3
    if setup.lora_rank:
        weights = stored + adapters
    else:  # FSDP casts each gather from the master shard
        weights = stored * np.logical_not(fully_sharded & (master > 0) & (not setup.stack.keeps_weight_shards))
    # A reference model is a frozen copy. With LoRA it is the model itself, without its adapters.
    weights = weights + (recipe.objective == "dpo" and not setup.lora_rank) * stored

    # Sharded weights are gathered a layer at a time, and the embedding or the head whole.
    layers = np.maximum(stage.shares["layers"] * layer_count(setup.model), 1)
    weights_offloaded = setup.offload and recipe.offload_weights
    sharded = total(h.parameters * ((h.shard_ranks > 1) | weights_offloaded) for h in held)
    ends = setup.model.embedding_parameters / layout.tp
    end_bytes = ends * (sharded > 0) * setup.precision.activation_bytes
    in_use = setup.stack.gathered_layers * sharded / layers * weight + end_bytes
    gathered = fully_sharded * np.where(stays_gathered(layout), sharded * weight, in_use)
    reducing = trained / layers * setup.stack.gathered_layers / 2
    largest = reducing if setup.lora_rank else np.maximum(reducing, ends)
    waits = ((layout.sharding >= ZERO2) & ((sharded > 0) | setup.offload)) | recipe.optimizer_in_backward
    unreduced = np.where(stays_gathered(layout), trained * gradient, waits * largest * states.reduced_bytes(setup))
    if recipe.optimizer_in_backward:
        gradients = 0.0 * gradients

    host = paged
    if setup.offload:
        sent_weights, sent_gradients = (
            fully_sharded * weights_offloaded * weights,
            (layout.sharding >= ZERO2) * gradients,
        )
        host = optimizer + sent_weights + sent_gradients
        weights, gradients, optimizer = weights - sent_weights, gradients - sent_gradients, 0.0
    buckets, scratch = _buckets_bytes(setup, layout, trained), updated * states.update_scratch_bytes(setup, layout)
    return _States(weights, gathered, gradients, unreduced, optimizer, buckets, scratch, host, paged)


def resting_bytes(setup: Setup, layout: Layout) -> Values:
    """What an accelerator holds between steps."""
    held = _states(setup, layout, end_stages(setup, layout)[0])
    return held.weights + held.gradients + held.optimizer


def _in_flight(setup: Setup, layout: Layout) -> tuple[Values, Values]:
    """Micro-batches whose activations the first and the last stage hold at once."""
    pp, chunks = layout.pp, layout.virtual_stages
    first = np.where(chunks > 1, pp + (pp - 1) / chunks, pp)
    last = (pp * (chunks - 1) + 1) / chunks
    if setup.recipe.schedule == "zero-bubble":  # later stages put off their weight gradients, and keep what those need
        last = np.maximum(last, (pp + 1) / 2)
    elif setup.recipe.schedule == "dualpipe":
        first = last = np.where(pp > 1, pp + 1, pp)
    return np.minimum(first, setup.micro_batches(layout)), np.minimum(last, setup.micro_batches(layout))


def _stage_items(
    setup: Setup, layout: Layout, stage: PipelineStage, held: _States, passing: Activations, kept: Values
) -> dict[str, Values]:
    """`kept` is what the layers of all the micro-batches in flight have saved on the accelerator."""
    head, copies = stage.shares["head"], 1 + (setup.recipe.schedule == "dualpipe") * (layout.pp > 1)
    lingering = stage.shares["layers"] * passing.lingering
    at_loss = kept + head * (passing.head + passing.loss)
    at_start = kept + head * passing.logits + passing.working + lingering
    at_end = head * passing.logits + passing.working
    running = np.maximum(at_loss, at_start)

    # Autograd's gradients are freed after each step, so a step of one micro-batch starts its backward pass with none.
    frees = setup.stack.autograd_gradients & np.logical_not(states.runs_deepspeed(setup, layout))
    gradients = copies * held.gradients + held.unreduced
    early = np.where(frees & (setup.micro_batches(layout) <= 1), held.unreduced, gradients)
    backward_peak = np.maximum(running + early, at_end + gradients)
    update_peak = copies * held.gradients + held.scratch - held.gathered
    logits = head * np.where(at_loss > at_start, passing.loss, passing.logits)
    return {
        "weights": copies * held.weights + held.gathered,
        "gradients": backward_peak - running,
        "optimizer": held.optimizer,
        "logits": logits,
        "activations": running - logits,
        "buffers": held.buckets + np.maximum(update_peak - backward_peak, 0),
    }


def _gather_cache_bytes(setup: Setup, layout: Layout) -> Values:
    """Two gathered inputs in each layer, less the part that is saved anyway."""
    inputs = setup.rows(layout) * setup.model.body.hidden * setup.precision.activation_bytes
    gathered = 2 * layer_count(setup.model) * inputs * (1 - 1 / layout.tp)
    return setup.stack.caches_gathered * layout.sequence_parallel * gathered


def peak_memory(setup: Setup, layout: Layout, constants: Constants, operators: Sequence[Operator] = ()) -> Memory:
    """`operators` is the forward graph, if the caller has built it."""
    passing = activations(setup, layout, operators or forward(setup.run(layout), setup.work(layout)), constants)
    stack, offloads = setup.stack, setup.recipe.activation_offload
    stages = end_stages(setup, layout)
    ends, hosts, paged = [], [], []
    for stage, in_flight in list(zip(stages, _in_flight(setup, layout), strict=True))[: 1 + int(np.any(layout.pp > 1))]:
        held, kept = _states(setup, layout, stage), in_flight * stage.shares["layers"] * passing.kept
        stays = np.minimum(_RESIDENT_LAYERS * passing.kept / layer_count(setup.model), kept) if offloads else kept
        ends.append(_stage_items(setup, layout, stage, held, passing, stays))
        hosts.append(held.host + kept - stays)
        paged.append(held.paged)

    first, last = ends[0], ends[-1]
    first_is_worst = total(first.values()) >= total(last.values())
    worst = {name: np.where(first_is_worst, first[name], last[name]) for name in first}
    gather_cache, stuck = _gather_cache_bytes(setup, layout), constants.get("training.unreturned_share")
    fragments = (worst["activations"] + worst["logits"]) * stack.constant("activation_slack", constants)
    slack = total(worst.values()) * stack.constant("allocator_slack", constants)
    worst["allocator"] = slack + fragments + stuck * gather_cache
    freed = (worst["logits"] + passing.working) * stack.constant("cached_share", constants)
    reserve = {"runtime": runtime_reserve_bytes(setup.cluster.accelerator, setup.cluster.accelerators, constants)}
    return Memory(
        items_bytes=worst | reserve,
        host_bytes=np.maximum(hosts[0], hosts[-1]) * min(setup.cluster.node.count, setup.cluster.accelerators),
        cached_bytes=(1 - stuck) * gather_cache + freed,
        offloaded_activation_bytes=offloads * stages[0].shares["layers"] * passing.kept,
        paged_bytes=paged[0],
    )


def host_room_bytes(cluster: Cluster) -> float:
    """The host memory that a job can use in each node. Part of a rack comes with that part of its hosts."""
    node = cluster.node
    share = min(cluster.accelerators / node.count, 1) if node.count > _LARGEST_HOST else 1
    return share * (node.host_memory_bytes or np.inf)


def fits(setup: Setup, memory: Memory) -> Values:
    host_bytes = host_room_bytes(setup.cluster)
    return (memory.peak_bytes <= setup.cluster.accelerator.memory_bytes) & (memory.host_bytes <= host_bytes)
