"""A diffusion transformer at one size of image or clip, with the text encoders and the VAE around it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ridgeline._spec.model import Attention, FeedForward, Matrix, Model, Sublayer

ONCE = 1  # the tokens of a matrix that meets one vector for each sample, as a modulation does
_LATENT_VALUE_BYTES = 2


@dataclass(frozen=True)
class StreamMatrix(Matrix):
    """Text and image tokens have weights of their own, so a matrix meets only some of a sample's tokens."""

    tokens: int = ONCE


@dataclass(frozen=True, kw_only=True)
class StreamAttention(Attention):
    queries: int
    keys: int
    streams: int = 1  # of tokens, each with its own norm and residual


@dataclass(frozen=True, kw_only=True)
class StreamFeedForward(FeedForward):
    tokens: int
    own_residual: bool = True  # False where it shares attention's norm and residual


@dataclass(frozen=True, kw_only=True)
class Embedders(Sublayer):
    """The matrices before and after the blocks."""


class VaeDecoder(NamedTuple):
    """`_data/diffusion.toml` explains the fields."""

    channels: tuple[int, ...]
    doubles_frames: tuple[bool, ...] = ()
    narrows_upward: bool = False  # an upsampler's convolution halves the channels
    precision: str = "bf16"
    frames_at_once: int = 1
    tile_pixels: int | None = None
    overlap: float = 1.0  # the work of overlapping tiles, over that of the whole

    @property
    def pixels_per_latent(self) -> int:
        """Along each side."""
        return 2 ** (len(self.channels) - 1)

    @property
    def frames_per_latent(self) -> int:
        return 2 ** sum(self.doubles_frames)


@dataclass(frozen=True, kw_only=True)
class Canvas:
    width: int
    height: int
    frames: int
    text_tokens: int


@dataclass(frozen=True, kw_only=True)
class DiffusionModel(Model):
    """`body` and `parameters` are the transformer's alone."""

    canvas: Canvas
    latent_tokens: int
    latent_channels: int
    text_width: int
    encoders: tuple[Model, ...]
    decoder: VaeDecoder
    usual_steps: int
    usual_guidance: float
    classifier_free: bool
    transformers: int  # of this shape, which take the steps in turn
    even_units: int | None  # what xDiT's ranks must divide, where it does not pad
    xdit_splits_guidance: bool

    @property
    def makes_video(self) -> bool:
        return self.canvas.frames > 1

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        """Frames, height and width."""
        canvas, side = self.canvas, self.decoder.pixels_per_latent
        return (canvas.frames - 1) // self.decoder.frames_per_latent + 1, canvas.height // side, canvas.width // side

    @property
    def cached_sample_bytes(self) -> float:
        values = math.prod(self.latent_shape) * self.latent_channels + self.canvas.text_tokens * self.text_width
        return values * _LATENT_VALUE_BYTES
