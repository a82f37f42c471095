"""The declaration of one option."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ridgeline._base import show, units
from ridgeline._base.errors import InputError


def _unchanged(value: object) -> object:
    return value


class ValueType(NamedTuple):
    """What an option takes. The result of `parse` is then checked against the option's annotation."""

    metavar: str
    parse: Callable[[object], object] = _unchanged  # from what people type, to base units or a known spelling
    unit: units.Kind | None = None
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] | None = None
    suffixes: tuple[str, ...] = ()  # that mark a name as a path
    many: bool = False  # a flag may be repeated

    def within(self, low: float, high: float) -> "ValueType":
        return self._replace(limits=(low, high))

    def read(self, value: object) -> object:
        parsed = self.parse(value)
        low, high = self.limits or (-math.inf, math.inf)
        if isinstance(parsed, int | float) and not low <= parsed <= high:
            raise InputError(f"{parsed:,.13g} is not between {low:,.13g} and {high:,.13g}, its limits.")
        return parsed


class Option(NamedTuple):
    takes: ValueType
    help: str
    default: object  # in base units
    default_text: str  # as people type it; or, where the default is None, what is done then
    example: object  # as a file holds it. `init` suggests the keys that have one
    required: bool
    positional: bool

    @property
    def description(self) -> str:
        sentences = [self.help]
        if self.takes.choices:
            sentences.append(f"Takes {show.listing(self.takes.choices, 'or')}.")
        if self.default_text:
            sentences.append(f"Default: {self.default_text}.")
        if self.required and not self.positional:
            sentences.append("Required.")
        return " ".join(sentences)
