"""A VAE's decoder as operators, from one latent to its pixels."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ridgeline._cost.graph.parts import vector
from ridgeline._cost.operators import Kernel, Product
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.precision import PRECISIONS

_BLOCKS_A_LEVEL, _MIDDLE_BLOCKS = 3, 2
_NORM_PASSES = 6  # before each convolution: a norm's statistics and its result, an activation, and padding
_LIVE_MAPS = 5  # a block's input, its normalized and activated forms, the output, and the convolution's workspace
_COLOURS = 3


def _convolutions(model: DiffusionModel) -> Iterator[tuple[int, int, int, float]]:
    """Each one's channels in and out, its taps, and the positions that it writes."""
    decoder, (frames, height, width) = model.decoder, model.latent_shape
    taps, channels = 27 if decoder.doubles_frames else 9, decoder.channels[0]
    area = height * width
    yield model.latent_channels, channels, taps, frames * area
    for level, wide in enumerate(decoder.channels):
        for _ in range(_BLOCKS_A_LEVEL + _MIDDLE_BLOCKS * (level == 0)):
            yield channels, wide, taps, frames * area
            yield wide, wide, taps, frames * area
            if channels != wide:
                yield channels, wide, 1, frames * area
            channels = wide
        if level + 1 < len(decoder.channels):
            if decoder.doubles_frames and decoder.doubles_frames[level]:
                if decoder.narrows_upward:
                    yield channels, 2 * channels, 3, (frames - 1) * area
                frames = 2 * frames - 1
            area, channels = 4 * area, channels // (1 + decoder.narrows_upward)
            yield wide, channels, 9 if decoder.narrows_upward else taps, frames * area
    yield channels, _COLOURS, taps, frames * area


def decoder_operators(model: DiffusionModel, batch: float) -> list[Kernel]:
    precision, kernels = PRECISIONS[model.decoder.precision], []
    for (inputs, outputs, taps, positions), count in Counter(_convolutions(model)).items():
        shape = Product(rows=max(batch * positions * model.decoder.overlap, 1), depth=inputs * taps, columns=outputs)
        values = shape.rows * (inputs + outputs) + shape.depth * outputs
        kernels += [
            Kernel(
                name="VAE convolution",
                kind="convolution",
                flops=shape.flops,
                moved_bytes=values * precision.activation_bytes,
                arithmetic=precision.arithmetic,
                shape=shape,
                repeat=count,
            ),
            replace(
                vector("VAE norm", _NORM_PASSES * shape.rows * inputs, precision.activation_bytes),
                native=True,
                repeat=count,
            ),
        ]
    return kernels


def decoder_weights_bytes(model: DiffusionModel) -> float:
    parameters = sum(inputs * outputs * taps for inputs, outputs, taps, _ in _convolutions(model))
    return parameters * PRECISIONS[model.decoder.precision].activation_bytes


def decoding_bytes(model: DiffusionModel, batch: float) -> float:
    """The feature maps of the frames and the tile in hand, beside the pixels that are done."""
    decoder, canvas = model.decoder, model.canvas
    area = math.prod(min(side, decoder.tile_pixels or side) for side in (canvas.height, canvas.width))
    widest = decoder.channels[-2] * min(decoder.frames_at_once, canvas.frames) * area
    pixels = 2 * _COLOURS * canvas.frames * canvas.height * canvas.width
    return batch * (_LIVE_MAPS * widest + pixels) * PRECISIONS[decoder.precision].activation_bytes
