"""Cuts a model into pipeline stages, and counts the parameters that one accelerator of a stage holds."""

from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.operators import Part
from ridgeline._spec.layout import HYBRID, ZERO3, Layout
from ridgeline._spec.model import Experts, Model
from ridgeline._training.setup import Setup


@dataclass(frozen=True)
class PipelineStage:
    """How much of each part of the model a stage runs: a share of the layers, and 0 or 1 of each end."""

    shares: dict[Part, Values]

    def of(self, amounts: dict[Part, Values]) -> Values:
        return sum((self.shares[part] * amount for part, amount in amounts.items()), start=0.0)


def layer_count(model: Model) -> int:
    return model.body.layers + (model.encoder.layers if model.encoder else 0)


def whole_model(model: Model) -> PipelineStage:
    """Each multi-token-prediction layer trains as one more layer and one more pass through the head."""
    extra = model.prediction_layers
    return PipelineStage({"embedding": 1.0, "layers": 1 + extra / layer_count(model), "head": 1.0 + extra})


def _head_in_layers(model: Model) -> float:
    active = sum(block.count * block.sublayer.active_parameters for block in model.body.blocks)
    return model.head.parameters / (active / model.body.layers) if model.head and model.head_per_token else 0.0


def end_stages(setup: Setup, layout: Layout) -> tuple[PipelineStage, PipelineStage]:
    """The first and the last stage. No stage between them is slower or fuller than the first."""
    model, pp = setup.model, layout.pp
    whole, per_layer = whole_model(model).shares, 1 / layer_count(model)
    layers = layer_count(model) + model.prediction_layers
    head_slots = np.round(_head_in_layers(model)) if setup.stack.balances_stages else 0
    last = np.maximum(np.floor((layers + head_slots) / pp) - head_slots, 0)
    first = np.ceil((layers - last) / np.maximum(pp - 1, 1))
    alone = pp == 1
    return (
        PipelineStage(
            {"embedding": 1.0, "layers": np.where(alone, layers, first) * per_layer, "head": alone * whole["head"]}
        ),
        PipelineStage({"embedding": alone * 1.0, "layers": last * per_layer, "head": whole["head"]}),
    )


@dataclass(frozen=True)
class Holding:
    """Parameters that one accelerator holds before data-parallel sharding, and the ranks with the same ones."""

    parameters: Values
    trained: Values
    replicas: Values
    stride: Values  # between those ranks
    shard_ranks: Values  # the replicas that a sharded state is divided over


def adapter_parameters(setup: Setup) -> int:
    """LoRA on the chosen projections of the layers, but not on routers or routed experts."""
    model, rank = setup.model, setup.lora_rank or 0
    return sum(
        block.count * rank * (matrix.inputs + outputs)
        for tower in (model.body, model.encoder)
        if tower
        for block in tower.blocks
        for matrix in block.sublayer.matrices
        if not (isinstance(block.sublayer, Experts) and matrix.split == "none")
        for outputs in matrix.adapted_outputs(setup.recipe.lora_targets)
    )


def _holding(setup: Setup, layout: Layout, parameters: Values, trained: Values, ways: Values) -> Holding:
    replicas = np.maximum(layout.tp * layout.cp * layout.dp / ways, 1)
    # Sharding never spans two slices of a torus: the network between them is far slower.
    torus = setup.cluster.accelerator.scale_up_topology == "torus"
    local = (layout.sharding == HYBRID) | (torus & (layout.sharding == ZERO3))
    shard_ranks = np.where(local, np.clip(setup.cluster.domain / ways, 1, replicas), replicas)
    even = np.gcd(np.asarray(shard_ranks, dtype=int), np.asarray(replicas, dtype=int))  # hybrid groups are all one size
    shard_ranks = np.where(layout.sharding == HYBRID, even, shard_ranks)
    return Holding(parameters / ways, trained / ways, replicas, ways, shard_ranks)


def holdings(setup: Setup, layout: Layout, stage: PipelineStage) -> list[Holding]:
    """The dense parameters, then the routed experts' if there are any."""
    model, shares = setup.model, stage.shares
    routed = sum(
        block.count * block.sublayer.experts * block.sublayer.expert.parameters
        for block in model.body.blocks
        if isinstance(block.sublayer, Experts)
    )
    first = model.embedding_parameters + (model.vision.parameters if model.vision else 0)
    in_layers = model.parameters - first - model.head_parameters - routed
    # A tied head is the embedding itself on one stage, and a copy of it on several.
    head = (model.head.parameters if model.head else 0) * ((not model.tied) | (layout.pp > 1))
    dense = shares["embedding"] * first + shares["layers"] * in_layers + np.minimum(shares["head"], 1) * head
    trained = shares["layers"] * adapter_parameters(setup) if setup.lora_rank else dense
    held = [_holding(setup, layout, dense, trained, layout.tp)]
    if routed:
        experts = shares["layers"] * routed
        held.append(_holding(setup, layout, experts, 0.0 if setup.lora_rank else experts, layout.ep * layout.expert_tp))
    return held
