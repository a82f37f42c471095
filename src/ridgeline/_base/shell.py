"""Flags and commands, as a shell takes them."""

import shlex
from collections.abc import Iterable, Mapping

from ridgeline._base.rerun import Setting, Settings

Flags = dict[str, Setting | list[str]]  # True is a flag with no value; None and False are left out

_WIDTH = 74  # with its backslash and a report's indent, a line fits in 80 columns


def spelled(flags: Mapping[str, Setting | list[str]]) -> list[str]:
    """Each flag with its values, quoted."""
    words = []
    for flag, value in flags.items():
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.append(shlex.join([flag, *(value if isinstance(value, list) else [str(value)])]))
    return words


def flag_of(setting: str) -> str:
    """A name that Python reserves, such as `for_`, ends in an underscore."""
    return f"--{setting.removesuffix('_').replace('_', '-')}"


def own_flags(settings: Settings) -> str:
    """As Ridgeline's commands take them."""
    return " ".join(spelled({flag_of(name): value for name, value in settings.items()}))


def command(program: Iterable[str], flags: Flags) -> str:
    """Over several lines, none of which parts a flag from its value. The words of `program` are not quoted."""
    first, *words = *program, *spelled(flags)
    lines = [first]
    for word in words:
        if len(lines[-1]) + len(word) < _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"  {word}")
    return " \\\n".join(lines)
