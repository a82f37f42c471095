"""Variables, as Compose files, Dockerfiles and systemd units set and read them."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_text
from ridgeline._base.script_words import UNKNOWN

_MOST_LETTERS = 65_536
_REFERENCE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{(\w+)(?:(:?)([-+?])((?:[^{}]|\{[^{}]*\})*))?\})")
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+) *=[ \t]*(?:"(.*?)"|'(.*?)'|(.*?))(?:[ \t]+#.*)?[ \t\r]*$""")


def substituted(text: str, pattern: re.Pattern[str], value: Callable[[re.Match[str]], str], file: Path) -> str:
    """Variables that repeat each other could fill the memory."""
    if sum(len(value(match)) for match in pattern.finditer(text)) > _MOST_LETTERS:
        raise InputError(f"{file}: its variables put over {_MOST_LETTERS:,} letters in one value.")
    return pattern.sub(value, text)


@dataclass
class Environment:
    file: Path
    values: dict[str, str] = field(default_factory=dict)
    defaulted: list[str] = field(default_factory=list)  # those that were taken to be unset

    def expanded(self, text: str) -> str:
        return substituted(text, _REFERENCE, self._value, self.file)

    def _value(self, match: re.Match[str]) -> str:
        if not (name := match[1] or match[2]):
            return "$"
        colon, operator, other = match.group(3, 4, 5)
        value = self.values.get(name)
        if operator not in ("-", "+"):
            return f"{UNKNOWN}${name}" if value is None else value
        if value is None:
            self.defaulted.append(name)
        is_set = bool(value) if colon else value is not None
        return self.expanded(other) if is_set == (operator == "+") else value or ""


def split_words(text: str, file: Path) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"{file}: a command or a variable cannot be split into words: {error}.") from None


def file_variables(name: str, file: Path) -> dict[str, str]:
    """Those of a file such as `.env`, if it is in `file`'s folder."""
    near = (file.parent / name.lstrip("/"), file.parent / name.rpartition("/")[2])
    if (found := next(filter(os.path.isfile, near), None)) is None:
        return {}
    own = Environment(found)
    for key, quoted, literal, bare in _ASSIGNMENT.findall(read_text(found, limits.JOB_CONFIG_BYTES)):
        own.values[key] = literal or own.expanded(quoted or bare)
    return own.values
