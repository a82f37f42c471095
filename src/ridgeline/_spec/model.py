"""A model as kinds of block with repeat counts. It holds shapes only; `_cost.graph` turns them into work."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ridgeline._spec.choices import PROJECTIONS
from ridgeline._spec.precision import PRECISIONS, Precision


@dataclass(frozen=True)
class Matrix:
    """A weight matrix. Projections that stacks fuse (Q, K and V; gate and up) are one matrix with several `parts`."""

    name: str
    inputs: int
    outputs: int
    split: Literal["outputs", "inputs", "none"]  # the side that tensor parallelism divides
    parts: int = 1
    projections: tuple[tuple[str, int], ...] = ()  # its parts as LoRA's targets name them, each with its outputs
    stored: Precision | None = None  # its own format, in a checkpoint that mixes them

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs

    def adapted_outputs(self, targets: tuple[str, ...]) -> list[int]:
        """The outputs of each part that LoRA adapts. Parts with no name are adapted when every projection is."""
        if self.projections:
            return [outputs for name, outputs in self.projections if name in targets and outputs]
        return [self.outputs // self.parts] * self.parts if targets == PROJECTIONS else []


@dataclass(frozen=True, kw_only=True)
class Sublayer:
    """A residual branch with its norm."""

    matrices: tuple[Matrix, ...]
    small_parameters: int = 0  # norms, biases, sinks and short convolutions: never quantized or split

    @property
    def parameters(self) -> int:
        return self.small_parameters + sum(matrix.parameters for matrix in self.matrices)

    @property
    def active_parameters(self) -> int:
        return self.parameters


@dataclass(frozen=True, kw_only=True)
class Attention(Sublayer):
    heads: int
    kv_heads: int
    head_dim: int  # of queries and keys
    value_dim: int
    causal: bool = True
    cross: bool = False  # keys and values come from the encoder
    rotary: bool = True
    qk_norm: bool = False
    window: int | None = None  # a sliding window or a chunk, shorter than the model's context
    chunked: bool = False
    latent_dim: int | None = None  # MLA: the cached vector, its rotary part included
    top_k: int | None = None  # sparse attention: the tokens that an indexer picks
    compression: int = 0  # beside its window, it keeps one entry for this many tokens; `top_k` picks among those
    pooled_values: int = 0  # that each token leaves in fp32 until its run is complete, to be pooled into that entry
    narrow_entry_bytes: int = 0  # what an 8-bit entry takes beyond a byte a value: a 16-bit rotary part, and scales
    index_heads: int = 0
    index_dim: int = 0
    reuses_cache: bool = False  # reads the keys and values of an earlier layer, and keeps none of its own


@dataclass(frozen=True, kw_only=True)
class Recurrent(Sublayer):
    """Linear attention or Mamba: a state of fixed size in place of a cache."""

    heads: int
    state_values: int  # for one sequence
    convolution_values: int  # the short convolution's state, for one sequence


@dataclass(frozen=True, kw_only=True)
class FeedForward(Sublayer):
    width: int
    gated: bool


@dataclass(frozen=True, kw_only=True)
class Experts(Sublayer):
    """`matrices` holds what every token meets: the router and the shared experts."""

    expert: FeedForward
    experts: int
    top_k: int
    shared_width: int = 0

    @property
    def parameters(self) -> int:
        return super().parameters + self.experts * self.expert.parameters

    @property
    def active_parameters(self) -> int:
        return super().parameters + self.top_k * self.expert.parameters


@dataclass(frozen=True, kw_only=True)
class Convolution(Sublayer):
    """With its batch norm. Its one matrix has `channels_in` x kernel area inputs."""

    channels_in: int
    positions_in: int  # height x width, for one image
    positions_out: int
    activated: bool = True  # False on a shortcut
    residual: bool = False  # the shortcut is added to its output


@dataclass(frozen=True)
class Block:
    sublayer: Sublayer
    count: int


@dataclass(frozen=True, kw_only=True)
class Tower:
    """A stack of layers that all see the same tokens."""

    hidden: int
    layers: int
    blocks: tuple[Block, ...]
    stem: Matrix | None = None  # projects each patch or audio frame
    fixed_tokens: int | None = None  # patches or frames in a sample; None where the job sets the length
    other_parameters: int = 0  # positions, final norm, poolers and projectors

    @property
    def parameters(self) -> int:
        stem = self.stem.parameters if self.stem else 0
        return stem + self.other_parameters + sum(block.count * block.sublayer.parameters for block in self.blocks)


@dataclass(frozen=True, kw_only=True)
class ImageRule:
    """How a model's processor turns a square image into patches, and those into tokens."""

    fit: Literal["native", "resized", "tiles"]  # kept at its own size; scaled to one tile; or cut up, with a thumbnail
    patch_pixels: int
    tile_patches: int
    merged: int  # patches in a token
    most_tiles: int = 1


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    architecture: str
    kind: Literal["decoder", "encoder", "encoder-decoder", "vision", "diffusion"]
    body: Tower
    encoder: Tower | None = None  # of an encoder-decoder
    vision: Tower | None = None  # of a vision-language model: held in memory, and idle on text
    image_rule: ImageRule | None = None
    audio: Tower | None = None  # of a model that listens: Whisper's encoder, on windows of 30 seconds
    audio_window_tokens: int = 0  # that the language model reads for each window
    vocabulary: int = 0  # rows of the token embedding
    head: Matrix | None = None  # logits for each token, or classes for each sample
    head_per_token: bool = True
    tied: bool = False  # the head is the token embedding
    max_context: int | None = None
    image_size: int | None = None
    prediction_layers: int = 0  # multi-token prediction, which `parameters` leaves out
    precision: Precision = PRECISIONS["bf16"]  # the checkpoint's own
    embedding_stored: Precision | None = None  # where the checkpoint quantizes the embedding too
    quantizes_experts_only: bool = False
    quantizes_attention: bool = True  # False where the checkpoint leaves those matrices in 16 bits
    notes: tuple[str, ...] = ()
    # For writing a launch; no prediction reads these.
    config: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    checkpoint: str | None = field(default=None, compare=False)  # a Hugging Face id or a folder

    @property
    def counts_samples(self) -> bool:
        """Its inputs have a size of their own, and no length in tokens."""
        return self.kind in ("vision", "diffusion")

    @property
    def cached_sample_bytes(self) -> float | None:
        """Of a training sample, where that is stored already encoded."""
        return None

    @property
    def towers(self) -> tuple[Tower, ...]:
        return tuple(tower for tower in (self.body, self.encoder, self.vision, self.audio) if tower)

    @property
    def experts(self) -> int:
        """The most in one layer of the body; 0 for a dense model."""
        return max((layer.experts for layer in self.sublayers if isinstance(layer, Experts)), default=0)

    @property
    def sublayers(self) -> list[Sublayer]:
        """Each kind in the body."""
        return [block.sublayer for block in self.body.blocks]

    @property
    def has_expert_biases(self) -> bool:
        return any(isinstance(layer, Experts) and layer.expert.small_parameters for layer in self.sublayers)

    @property
    def kv_heads(self) -> int:
        """The most that divide those of every attention layer of the body; 0 if it has none."""
        return math.gcd(*(layer.kv_heads for layer in self.sublayers if isinstance(layer, Attention)))

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.body.hidden

    @property
    def head_parameters(self) -> int:
        return self.head.parameters if self.head and not self.tied else 0

    @cached_property
    def parameters(self) -> int:
        return self.embedding_parameters + self.head_parameters + sum(tower.parameters for tower in self.towers)

    @cached_property
    def active_parameters(self) -> int:
        blocks = (block for tower in self.towers for block in tower.blocks)
        return self.parameters - sum(b.count * (b.sublayer.parameters - b.sublayer.active_parameters) for b in blocks)
