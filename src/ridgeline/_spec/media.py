"""The images and audio in a request: what the model's encoders read, and the tokens that they add to the prompt."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ridgeline._base.errors import InputError
from ridgeline._spec.model import ImageRule, Model, Tower

DEFAULT_IMAGE_PIXELS = 1024
_AUDIO_WINDOW_S = 30  # Whisper's encoder reads this much at once, and shorter audio is padded to it


@dataclass(frozen=True, kw_only=True)
class Media:
    """Of each request."""

    images: int = 0
    image_pixels: int = DEFAULT_IMAGE_PIXELS  # the side of a square with an image's area
    audio_s: float = 0.0


class Encoding(NamedTuple):
    """What one tower does for a request."""

    tower: Tower
    samples: int  # tiles or windows, each of which attends only to itself
    positions: int  # in each
    prompt_tokens: int  # from them all


def _images(tower: Tower, rule: ImageRule, media: Media) -> Encoding:
    tiles, patches = 1, rule.tile_patches
    if rule.fit == "native":
        token_pixels = rule.patch_pixels * math.isqrt(rule.merged)
        patches = max(round(media.image_pixels / token_pixels), 1) ** 2 * rule.merged
    elif rule.fit == "tiles":
        tile_pixels = rule.patch_pixels * math.isqrt(rule.tile_patches)
        tiles = min(math.ceil(media.image_pixels / tile_pixels), math.isqrt(rule.most_tiles)) ** 2
        tiles += tiles > 1  # the thumbnail
    samples = media.images * tiles
    return Encoding(tower, samples, patches, samples * (patches // rule.merged))


def _audio(model: Model, media: Media) -> Encoding:
    windows = math.ceil(media.audio_s / _AUDIO_WINDOW_S)
    if model.audio and model.audio.fixed_tokens:
        return Encoding(model.audio, windows, model.audio.fixed_tokens, windows * model.audio_window_tokens)
    if model.encoder and model.encoder.fixed_tokens:
        if windows > 1:  # each has a prompt and an answer of its own
            cause = f"{model.name} hears {_AUDIO_WINDOW_S} s at once, so a server makes {windows:,} requests of this."
            raise InputError(f"{cause} Give {_AUDIO_WINDOW_S}s, and {windows:,} times the load.", "audio")
        return Encoding(model.encoder, 0, model.encoder.fixed_tokens, 0)  # it is a part of reading any prompt
    raise InputError(
        f"{model.name} has no audio encoder of a known kind. Whisper, Voxtral and Qwen2-Audio do.", "audio"
    )


def encodings(model: Model, media: Media) -> list[Encoding]:
    found = [_audio(model, media)] if media.audio_s else []
    if media.images:
        if not model.vision:
            raise InputError(f"{model.name} has no vision tower to read images. gemma-3-27b has, for one.", "images")
        if not model.image_rule:
            cure = "Add an image's tokens to input_tokens, which leaves out only the vision tower's time."
            raise InputError(f"how {model.architecture} turns an image into tokens is not known. {cure}", "images")
        found.append(_images(model.vision, model.image_rule, media))
    return [encoding for encoding in found if encoding.samples]


def media_tokens(model: Model, media: Media) -> int:
    return sum(encoding.prompt_tokens for encoding in encodings(model, media))
