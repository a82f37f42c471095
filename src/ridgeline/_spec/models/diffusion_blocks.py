"""The blocks of each diffusion transformer, as diffusers builds them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from ridgeline._base import limits
from ridgeline._spec.diffusion_model import ONCE, Embedders, StreamAttention, StreamFeedForward, StreamMatrix
from ridgeline._spec.model import Block, Sublayer
from ridgeline._spec.models.config import Config

_TIME_CHANNELS = 256
_MLP_RATIO = 4
Patch = tuple[int, int, int]  # latent frames, height and width


@dataclass(frozen=True)
class Tokens:
    image: int
    prompt: int
    ranks: int = 1  # that share them


@dataclass(frozen=True)
class Design:
    hidden: int
    layers: int
    blocks: tuple[Block, ...]
    joint: bool  # text and image tokens attend together


@dataclass(frozen=True)
class _Parts:
    heads: int
    head_dim: int
    image: int  # tokens
    prompt: int
    copies: int  # of the prompt, where each rank of a split sequence works through all of it

    @property
    def text(self) -> int:
        return self.prompt * self.copies

    @property
    def hidden(self) -> int:
        return self.heads * self.head_dim

    def matrix(
        self, name: str, inputs: int, outputs: int, tokens: int, split: Literal["outputs", "inputs", "none"] = "none"
    ) -> StreamMatrix:
        """LoRA adapts it if its name is a projection's."""
        return StreamMatrix(name, inputs, outputs, split, projections=((name, outputs),), tokens=tokens)

    def modulation(self, vectors: int) -> StreamMatrix:
        return self.matrix("modulation", self.hidden, vectors * self.hidden, ONCE, "outputs")

    def embedding(self, inputs: int, tokens: int = ONCE) -> list[StreamMatrix]:
        return [self.matrix("embedding", size, self.hidden, tokens) for size in (inputs, self.hidden)]

    def projections(self, tokens: int, names: str = "qkvo") -> list[StreamMatrix]:
        wide = self.hidden
        return [self.matrix(name, wide, wide, tokens, "inputs" if name == "o" else "outputs") for name in names]

    def attention(self, matrices: list[StreamMatrix], queries: int, norms: int, **more: object) -> StreamAttention:
        layer = StreamAttention(
            matrices=tuple(matrices),
            small_parameters=norms + sum(matrix.outputs for matrix in matrices),
            heads=self.heads,
            kv_heads=self.heads,
            head_dim=self.head_dim,
            value_dim=self.head_dim,
            causal=False,
            qk_norm=norms > 0,
            queries=queries,
            keys=queries,
        )
        return replace(layer, **more)  # type: ignore[arg-type]

    def mlp(self, tokens: int, width: int | None = None, *, own_residual: bool = True) -> StreamFeedForward:
        width = width or _MLP_RATIO * self.hidden
        up = self.matrix("up", self.hidden, width, tokens, "outputs")
        return StreamFeedForward(
            matrices=(up, self.matrix("down", width, self.hidden, tokens, "inputs")),
            small_parameters=width + own_residual * self.hidden,
            width=width,
            gated=False,
            tokens=tokens,
            own_residual=own_residual,
        )

    def joint(self, matrices: list[StreamMatrix], norms: int, **more: object) -> StreamAttention:
        return self.attention(matrices, self.image + self.text, norms, keys=self.image + self.prompt, **more)

    def two_streams(self, *, qk_norm: bool = True, rotary: bool = True, text_goes_on: bool = True) -> list[Sublayer]:
        matrices = [self.modulation(6), *self.projections(self.image), self.modulation(6 if text_goes_on else 2)]
        matrices += self.projections(self.text, "qkvo" if text_goes_on else "qkv")
        joint = self.joint(matrices, 4 * self.head_dim * qk_norm, streams=2, rotary=rotary)
        return [joint, self.mlp(self.image), *([self.mlp(self.text)] if text_goes_on else [])]

    def one_stream(self) -> list[Sublayer]:
        tokens = self.image + self.text
        attention = self.joint([self.modulation(3), *self.projections(tokens)], 2 * self.head_dim)
        return [attention, self.mlp(tokens, own_residual=False)]

    def ends(self, patch_values: tuple[int, int], others: list[StreamMatrix], vectors: int = 0) -> Embedders:
        matrices = (
            self.matrix("patches", patch_values[0], self.hidden, self.image),
            *others,
            self.matrix("output", self.hidden, patch_values[1], self.image),
        )
        return Embedders(matrices=matrices, small_parameters=vectors + sum(matrix.outputs for matrix in matrices))


def _counted(*groups: tuple[list[Sublayer], int]) -> tuple[Block, ...]:
    counts = Counter[Sublayer]()
    for sublayers, count in groups:
        for sublayer in sublayers:
            counts[sublayer] += count
    return tuple(Block(sublayer, count) for sublayer, count in counts.items() if count)


def _parts(config: Config, heads: int, head_dim: int, tokens: Tokens, *, joint: bool = True) -> _Parts:
    """As in xDiT, ranks share a prompt only if it is attended jointly and they divide it."""
    copies = 1 if joint and tokens.prompt % tokens.ranks == 0 else tokens.ranks
    heads, head_dim = config.size("num_attention_heads", heads), config.size("attention_head_dim", head_dim)
    return _Parts(heads, head_dim, tokens.image, tokens.prompt, copies)


def _depth(config: Config, key: str, default: int) -> int:
    return default if config.get(key) is None else config.count(key, limits.MODEL_LAYERS)


def _channels(config: Config, usual: int, patch: Patch) -> tuple[int, int]:
    inputs = config.size("in_channels", usual)
    return inputs * math.prod(patch), config.size("out_channels", inputs) * math.prod(patch)


def _flux(config: Config, patch: Patch, tokens: Tokens) -> Design:
    parts = _parts(config, 24, 128, tokens)
    double, single = config.size("num_layers", 19, limits.MODEL_LAYERS), _depth(config, "num_single_layers", 38)
    others = [*parts.embedding(_TIME_CHANNELS), *parts.embedding(config.size("pooled_projection_dim", 768))]
    others += parts.embedding(_TIME_CHANNELS) if config.flag("guidance_embeds") else []
    others += [parts.matrix("text", config.size("joint_attention_dim", 4096), parts.hidden, parts.text)]
    others += [parts.modulation(2)]
    ends = parts.ends(_channels(config, 64, (1, 1, 1)), others)  # its pipeline packs the patches
    blocks = _counted((parts.two_streams(), double), (parts.one_stream(), single), ([ends], 1))
    return Design(parts.hidden, double + single, blocks, joint=True)


def _stable_diffusion_3(config: Config, patch: Patch, tokens: Tokens) -> Design:
    parts, normed = _parts(config, 18, 64, tokens), bool(config.get("qk_norm"))
    image, text = parts.image, parts.text
    layers, dual = config.size("num_layers", 18, limits.MODEL_LAYERS), config.counts("dual_attention_layers") or []
    second = parts.attention(
        [parts.modulation(3), *parts.projections(image)], image, 2 * parts.head_dim * normed, rotary=False
    )
    others = [*parts.embedding(_TIME_CHANNELS), *parts.embedding(config.size("pooled_projection_dim", 2048))]
    others += [parts.matrix("text", config.size("joint_attention_dim", 4096), parts.hidden, text), parts.modulation(2)]
    blocks = _counted(
        (parts.two_streams(qk_norm=normed, rotary=False), layers - 1),
        (parts.two_streams(qk_norm=normed, rotary=False, text_goes_on=False), 1),
        ([second], len({index for index in dual if index < layers})),
        ([parts.ends(_channels(config, 16, patch), others)], 1),
    )
    return Design(parts.hidden, layers, blocks, joint=True)


def _wan(config: Config, patch: Patch, tokens: Tokens) -> Design:
    parts, layers = _parts(config, 40, 128, tokens, joint=False), config.size("num_layers", 40, limits.MODEL_LAYERS)
    hidden, image, text = parts.hidden, parts.image, parts.text
    own = parts.attention(parts.projections(image), image, 8 * hidden)  # two norms, and a table of six vectors
    crossing = [*parts.projections(image, "qo"), *parts.projections(text, "kv")]
    norms = hidden * (4 if config.flag("cross_attn_norm", True) else 2)
    cross = parts.attention(crossing, image, norms, keys=parts.prompt, cross=True, rotary=False)
    others = [*parts.embedding(config.size("freq_dim", _TIME_CHANNELS)), parts.modulation(6)]
    others += parts.embedding(config.size("text_dim", 4096), text)
    layer: list[Sublayer] = [own, cross, parts.mlp(image, config.size("ffn_dim", 13824))]
    ends = parts.ends(_channels(config, 16, patch), others, vectors=2 * hidden)
    return Design(hidden, layers, _counted((layer, layers), ([ends], 1)), joint=False)


def _hunyuan_video(config: Config, patch: Patch, tokens: Tokens) -> Design:
    parts, text_width = _parts(config, 24, 128, tokens), config.size("text_embed_dim", 4096)
    text = parts.text
    double, single = config.size("num_layers", 20, limits.MODEL_LAYERS), _depth(config, "num_single_layers", 40)
    refining = parts.attention([parts.modulation(2), *parts.projections(text)], text, 4 * parts.hidden)
    refiner: list[Sublayer] = [
        replace(refining, keys=parts.prompt, rotary=False, qk_norm=False, cross=True),
        parts.mlp(text),
    ]
    others = [*parts.embedding(_TIME_CHANNELS), *parts.embedding(config.size("pooled_projection_dim", 768))]
    others += parts.embedding(_TIME_CHANNELS) if config.flag("guidance_embeds", True) else []
    others += [*parts.embedding(_TIME_CHANNELS), *parts.embedding(text_width)]
    others += [parts.matrix("text", text_width, parts.hidden, text), parts.modulation(2)]
    blocks = _counted(
        (parts.two_streams(), double),
        (parts.one_stream(), single),
        (refiner, _depth(config, "num_refiner_layers", 2)),
        ([parts.ends(_channels(config, 16, patch), others)], 1),
    )
    return Design(parts.hidden, double + single, blocks, joint=True)


def _wan_patch(config: Config) -> Patch:
    sides = config.counts("patch_size", least=1) or [1, 2, 2]
    if len(sides) != len(("frames", "height", "width")):
        raise config.wrong("patch_size", "a list of three whole numbers")
    return sides[0], sides[1], sides[2]


def _square_patch(config: Config) -> Patch:
    side = config.size("patch_size", 2)
    return config.size("patch_size_t", 1), side, side


# By class: its patch, its blocks, and the keys with which it is another model.
DESIGNS: dict[str, tuple[Callable[[Config], Patch], Callable[[Config, Patch, Tokens], Design], tuple[str, ...]]] = {
    "FluxTransformer2DModel": (lambda config: (1, 2, 2), _flux, ()),
    "SD3Transformer2DModel": (_square_patch, _stable_diffusion_3, ()),
    "WanTransformer3DModel": (_wan_patch, _wan, ("image_dim", "added_kv_proj_dim")),
    "HunyuanVideoTransformer3DModel": (_square_patch, _hunyuan_video, ("image_condition_type",)),
}
