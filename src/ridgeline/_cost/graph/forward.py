"""The forward pass of a whole model on one tensor rank, before it is cut into pipeline stages."""

from collections.abc import Callable
from dataclasses import replace

from ridgeline._cost.graph.attention import attention, recurrent
from ridgeline._cost.graph.diffusion import embedders, stream_attention, stream_feed_forward
from ridgeline._cost.graph.feed_forward import convolution, experts, feed_forward
from ridgeline._cost.graph.parts import Builder, vector
from ridgeline._cost.operators import Operator, Part
from ridgeline._cost.work import Pass, Work
from ridgeline._spec.diffusion_model import Embedders, StreamAttention, StreamFeedForward
from ridgeline._spec.model import Attention, Convolution, Experts, FeedForward, Matrix, Recurrent, Tower

_BUILDERS: dict[type, Callable[..., list[Operator]]] = {
    Attention: attention,
    Recurrent: recurrent,
    FeedForward: feed_forward,
    Experts: experts,
    Convolution: convolution,
    StreamAttention: stream_attention,
    StreamFeedForward: stream_feed_forward,
    Embedders: embedders,
}
_LOSS_PASSES = 3  # the logits are read for their maximum and their sum, and the softmax is written


def _builder(run: Pass, work: Work, tower: Tower) -> Builder:
    return Builder(run, replace(work, tokens=tower.fixed_tokens) if tower.fixed_tokens else work, tower.hidden)


def _placed(operators: list[Operator], part: Part) -> list[Operator]:
    return [replace(operator, part=part) for operator in operators]


def _tower(build: Builder, tower: Tower) -> list[Operator]:
    stem = build.multiply(tower.stem, build.shape(tower.stem, build.rows, 1), "head") if tower.stem else []
    return _placed(stem, "embedding") + [
        replace(operator, repeat=operator.repeat * block.count)
        for block in tower.blocks
        for operator in _BUILDERS[type(block.sublayer)](build, block.sublayer)
    ]


def _head(build: Builder, head: Matrix) -> list[Operator]:
    work, layout = build.work, build.run.layout
    if not build.run.model.head_per_token:
        rows = work.sequences
    else:
        rows = build.rows if work.logits is None else work.sequences * work.logits
    shape = build.shape(head, rows, layout.tp)
    # The loss stays split over the tensor ranks. Sampling gathers the logits.
    name, columns = ("loss", shape.columns) if build.training else ("sampling", head.outputs)
    logit_bytes = 4 if build.run.wide_loss else build.run.value_bytes
    loss = replace(vector(name, _LOSS_PASSES * shape.rows * columns, logit_bytes), launches=_LOSS_PASSES)
    return [*build.multiply(head, shape, "head", 1 / build.sequence_split), loss]


def forward(run: Pass, work: Work) -> list[Operator]:
    model = run.model
    build = _builder(run, work, model.body)
    operators: list[Operator] = []
    if model.vocabulary:
        operators += _placed(
            [build.vector("embedding", 2 * build.rows * build.hidden), *build.tensor_sum()], "embedding"
        )
    if model.encoder and work.phase != "decode":
        operators += _tower(_builder(run, work, model.encoder), model.encoder)
    operators += _tower(build, model.body)
    if model.head:
        operators += _placed([build.norm(), *_head(build, model.head)], "head")
    return operators
