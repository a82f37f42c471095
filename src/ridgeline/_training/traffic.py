"""What a step moves besides its layers' own traffic: gradients, sharded weights, pipeline sends and offload."""

from dataclasses import replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.graph.parts import vector
from ridgeline._cost.ledger import total
from ridgeline._cost.operators import Collective, Kernel, Part, Product
from ridgeline._spec.layout import NO_SHARDING, ZERO1, ZERO2, ZERO3, Layout
from ridgeline._training.memory import shard, stays_gathered
from ridgeline._training.setup import Setup
from ridgeline._training.stages import Holding, PipelineStage, holdings, layer_count
from ridgeline._training.states import reduced_bytes, update_traffic_bytes, weight_bytes

_SMALLEST_BUCKET_BYTES = 25e6  # PyTorch DDP's default
_MUON_PRODUCTS = 12  # five Newton-Schulz steps, each two products with the matrix and a smaller one


def _replica_traffic(setup: Setup, layout: Layout, held: Holding, layers: Values) -> list[Collective]:
    sharding, value_bytes = layout.sharding, setup.precision.activation_bytes
    gradients = held.trained * reduced_bytes(setup)
    weights = held.parameters * weight_bytes(setup)

    def calls(operation: str, size_bytes: Values, times: Values, part: Part, across_shards: bool = False) -> Collective:
        buckets = np.clip(size_bytes / _SMALLEST_BUCKET_BYTES, 1, layers)
        return Collective(
            name="data parallel",
            operation=operation,
            size_bytes=size_bytes / buckets,
            group="data",
            ranks=held.replicas / held.shard_ranks if across_shards else held.shard_ranks,
            stride=held.stride * (held.shard_ranks if across_shards else 1),
            part=part,
            repeat=times * buckets * np.greater(size_bytes, 0),
        )

    once = stays_gathered(layout)
    gathers = (3 if setup.recipe.objective == "dpo" else 2) * (sharding >= ZERO3) * (1 - once)
    return [
        calls("all_gather", weights, gathers, "layers"),
        calls("reduce_scatter", gradients, (sharding >= ZERO2) * (1 - once), "layers"),
        calls("all_reduce", gradients, sharding == NO_SHARDING, "step"),
        calls("reduce_scatter", gradients, (sharding == ZERO1) | once, "step"),
        calls("all_gather", held.trained * value_bytes, (sharding == ZERO1) | (sharding == ZERO2) | once, "step"),
        calls("all_reduce", gradients / held.shard_ranks, 1, "step", across_shards=True),
    ]


def data_parallel(setup: Setup, layout: Layout, stage: PipelineStage) -> list[Collective]:
    """Those of part "layers" happen for each micro-batch, and those of part "step" once."""
    layers = np.maximum(stage.shares["layers"] * layer_count(setup.model), 1)
    return [call for held in holdings(setup, layout, stage) for call in _replica_traffic(setup, layout, held, layers)]


def pipeline(setup: Setup, layout: Layout) -> list[Collective]:
    """An activation out and a gradient back for each chunk, and the two copies of a tied embedding summed."""
    model, value_bytes = setup.model, setup.precision.activation_bytes
    ranks, stride = np.minimum(layout.pp, 2), layout.tp * layout.cp * layout.dp
    # One hop over the network holds up the whole pipeline.
    stride = np.where(layout.accelerators > setup.cluster.domain, np.maximum(stride, setup.cluster.domain), stride)
    send = Collective(
        name="pipeline",
        operation="send",
        size_bytes=setup.rows(layout) * model.body.hidden * value_bytes / layout.tp,
        group="pipeline",
        ranks=ranks,
        stride=stride,
        repeat=2 * layout.virtual_stages,
    )
    tied = Collective(
        name="pipeline",
        operation="all_reduce",
        size_bytes=model.embedding_parameters / layout.tp * reduced_bytes(setup),
        group="pipeline",
        ranks=ranks,
        stride=stride,
        part="step",
        repeat=float(model.tied and not setup.lora_rank),
    )
    return [send, tied]


def forward_only(setup: Setup, layout: Layout, stage: PipelineStage) -> list[Collective]:
    """Half of each micro-batch's gathers and sends."""
    calls = [*data_parallel(setup, layout, stage), *pipeline(setup, layout)]
    each = (call for call in calls if call.part == "layers" and call.operation != "reduce_scatter")
    return [replace(call, repeat=call.repeat / 2) for call in each]


def update(setup: Setup, layout: Layout, stage: PipelineStage) -> list[Kernel]:
    """The optimizer's pass over its state and, for Muon, the products that orthogonalize each update."""
    updated = total(held.trained * shard(layout, held, ZERO1) for held in holdings(setup, layout, stage))
    passing = replace(vector("optimizer", updated, 1), moved_bytes=updated * update_traffic_bytes(setup, layout))
    kernels = [replace(passing, native=True, purpose="optimizer")]
    if setup.recipe.optimizer == "muon":
        side = setup.lora_rank or setup.model.body.hidden
        shape = Product(rows=side, depth=side, columns=updated / side)
        products = replace(kernels[0], kind="matrix", shape=shape, flops=shape.flops, arithmetic="bf16")
        kernels.append(replace(products, moved_bytes=4 * updated, repeat=_MUON_PRODUCTS))
    return kernels


def offloaded_bytes(setup: Setup, layout: Layout, stage: PipelineStage) -> tuple[Values, Values]:
    """What crosses the host link for each micro-batch, and once a step: gradients down, and weights up."""
    held = holdings(setup, layout, stage)
    trained = total(h.trained * shard(layout, h, ZERO1) for h in held) * setup.precision.activation_bytes
    streams = (layout.sharding >= ZERO3) & setup.recipe.offload_weights
    streamed = total(h.parameters / h.shard_ranks for h in held) * weight_bytes(setup) * 2
    each = (layout.sharding >= ZERO2) * trained + streams * streamed
    return each, (layout.sharding < ZERO2) * trained + np.logical_not(streams) * trained
