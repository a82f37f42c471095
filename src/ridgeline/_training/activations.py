"""What a micro-batch keeps between its forward and backward passes, and what passes through while they run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.ledger import total
from ridgeline._cost.operators import Kernel, Operator, Part
from ridgeline._spec.layout import SELECTIVE, ZERO3, Layout
from ridgeline._spec.model import Convolution
from ridgeline._training.setup import Setup
from ridgeline._training.stacks import stacks
from ridgeline._training.stages import layer_count

# Bytes for each logit at the peak of the loss, in 16-bit training.
_LOGIT_BYTES = {
    "plain": 14.0,  # the logits, and in fp32 their log-softmax, its gradient and theirs
    "inplace": 8.0,  # an fp32 copy that becomes its own gradient, between the 16-bit logits and their gradient
    "chunked": 3.0,  # the logits, and a few fp32 copies of one chunk in eight
}
_FUSED_CHUNK_BYTES = 8.0  # Liger sizes a chunk of logits like the head's input


@dataclass(frozen=True)
class Activations:
    """Bytes, for one micro-batch through the whole model."""

    kept: Values  # by all the layers
    head: Values  # kept by the head
    working: Values  # alive at once in one layer's backward pass
    lingering: Values  # the layers' input gradients, where the stack holds them to the end of the pass
    loss: Values  # logits, at the peak of the loss
    logits: Values  # what is left of those during the layers' backward pass


def saved_bytes(operators: Sequence[Operator], part: Part, selective: Values = 0.0) -> Values:
    kernels = [operator for operator in operators if isinstance(operator, Kernel) and operator.part == part]
    return total(kernel.repeat * (kernel.saved_bytes - selective * kernel.cheap_bytes) for kernel in kernels)


def _product_outputs(operators: Sequence[Operator]) -> Values:
    """Values that the layers' products write. Their gradients have the same size."""
    products = (k for k in operators if isinstance(k, Kernel) and k.part == "layers" and k.weights != "none")
    return total(k.repeat * k.shape.batch * k.shape.rows * k.shape.columns for k in products if k.shape)


def _logits(setup: Setup, layout: Layout, constants: Constants) -> tuple[Values, Values]:
    model, loss, value_bytes = setup.model, setup.recipe.loss, setup.precision.activation_bytes
    if not model.head:
        return 0.0, 0.0
    rows = setup.sequences(layout) * (setup.seq_len / layout.cp if model.head_per_token else 1)
    logits = rows * model.head.outputs / layout.tp
    if loss == "fused":
        return np.minimum(logits, rows * model.body.hidden) * _FUSED_CHUNK_BYTES, 0.0
    measured = loss == stacks().get(setup.stack.profile, stacks()["generic"]).loss
    each_bytes = setup.stack.constant("logit_bytes", constants) if measured else _LOGIT_BYTES[loss]
    return logits * (each_bytes + value_bytes - 2), logits * value_bytes * (loss != "chunked")


def activations(setup: Setup, layout: Layout, operators: Sequence[Operator], constants: Constants) -> Activations:
    model, layers, value_bytes = setup.model, layer_count(setup.model), setup.precision.activation_bytes
    scale = setup.stack.constant("activation_scale", constants)
    one_layer = scale * saved_bytes(operators, "layers") / layers
    upcast = setup.recipe.fp32_base and bool(setup.lora_rank) and value_bytes < 4
    # Autocast leaves the residual stream in fp32, and each product keeps the 16-bit copy of its weights that it made.
    casts = upcast * (not setup.precision.quantized) * model.parameters / layout.tp * value_bytes
    one_layer = one_layer + casts / layers
    inputs = layers * setup.rows(layout) * model.body.hidden * (4 if upcast else value_bytes)
    inputs = inputs / np.where(layout.sequence_parallel, layout.tp, 1)
    if isinstance(model.body.blocks[0].sublayer, Convolution):  # feature maps have no one size
        inputs = layers * one_layer / 3
    redone = setup.recomputed_share(layout)
    kept = scale * saved_bytes(operators, "layers", layout.recompute == SELECTIVE) + casts
    working_share = setup.stack.constant("backward_working_share", constants)
    gradients = _product_outputs(operators) / layers * value_bytes * working_share
    lingers = setup.stack.holds_input_gradients and bool(setup.lora_rank) and setup.recipe.master_weights is not False
    loss, logits = _logits(setup, layout, constants)
    return Activations(
        kept=redone * inputs + (1 - redone) * kept,
        head=scale * saved_bytes(operators, "head"),
        working=gradients + (redone > 0) * one_layer,
        lingering=lingers * (layout.sharding >= ZERO3) * inputs,
        loss=loss,
        logits=logits,
    )
