"""The one error that bad input raises, and suggestions for a mistyped name."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

_ENDLESS_WORD = re.compile(r"(?<!\S)\S{400,}")


@dataclass(frozen=True)
class Problem:
    """One mistake. `option` is the argument at fault, which each front end spells its own way."""

    cause: str
    option: str | None = None
    of_key: "Problem | None" = field(default=None, compare=False, repr=False)  # before it was placed in a file

    def describe(self, spell: Callable[[str], str] = str) -> str:
        text = f"{spell(self.option)}: {self.cause}" if self.option else self.cause
        return _ENDLESS_WORD.sub(lambda word: f"{word[0][:100]}...{word[0][-100:]}", text)


class InputError(ValueError):
    """Bad input. The message names the place, the cause and, where there is one, the nearest valid value."""

    def __init__(self, cause: str | Iterable[Problem], option: str | None = None) -> None:
        self.problems = (Problem(cause, option),) if isinstance(cause, str) else tuple(cause)
        super().__init__("\n".join(problem.describe() for problem in self.problems))

    def __reduce__(self) -> tuple[type["InputError"], tuple[tuple[Problem, ...]]]:
        return type(self), (self.problems,)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names."""
    spellings = {entry.lower(): entry for entry in known}
    if close := difflib.get_close_matches(name.lower(), spellings, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(spellings[entry] for entry in close)}?"
    names = list(spellings.values())
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


def choose(name: str, known: Iterable[str], what: str, option: str | None = None) -> str:
    """The known spelling of `name`, whatever its letter case and whether it has `-` or `_`."""

    def plain(text: str) -> str:
        return text.strip().lower().replace("_", "-")

    spellings = {plain(entry): entry for entry in known}
    if plain(name) not in spellings:
        raise InputError(f"unknown {what} {name!r}. {suggest(name, spellings.values())}", option)
    return spellings[plain(name)]


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f"{purpose} needs the {extra!r} extra. In Ridgeline's folder, run: pip install '.[{extra}]'")
