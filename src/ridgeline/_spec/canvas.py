"""The options that say what a diffusion model makes."""

import re

from ridgeline._base.errors import InputError
from ridgeline._base.option_table import WHOLE, OptionTable, ValueType, option

_LONGEST_SIDE, _MOST_FRAMES, _MOST_TEXT_TOKENS = 16_384, 10_001, 16_384
_NAMED = {"480p": (832, 480), "720p": (1280, 720), "1080p": (1920, 1088)}  # as video models round them


def _size(value: object) -> tuple[int, int]:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip().lower()
    if text in _NAMED:
        return _NAMED[text]
    if not (found := re.fullmatch(r"([0-9]{1,9})(?:\s*[x*\u00d7]\s*([0-9]{1,9}))?", text)):
        raise InputError(f"{value!r} is not a size. Write WIDTHxHEIGHT, such as 1024x1024, or 720p.")
    sides = int(found[1]), int(found[2] or found[1])
    if not all(1 <= side <= _LONGEST_SIDE for side in sides):
        raise InputError(f"each side must be between 1 and {_LONGEST_SIDE:,} pixels, its limits.")
    return sides


class CanvasOptions(OptionTable):
    size: tuple[int, int] | None = option(ValueType("WxH", _size), "Diffusion: pixels.", unset="the model's")
    frames: int | None = option(WHOLE.within(1, _MOST_FRAMES), "Diffusion: of a clip.", unset="the model's")
    text_tokens: int | None = option(WHOLE.within(1, _MOST_TEXT_TOKENS), "Diffusion: of a padded prompt.")

    @property
    def canvas(self) -> tuple[tuple[int, int] | None, int | None, int | None]:
        return self.size, self.frames, self.text_tokens
