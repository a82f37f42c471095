"""An option is declared once. Its flag, its key in a file, its help and its checks all come from that declaration.

Help starts from here, so this module and the tables import neither pydantic nor numpy.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, get_args, get_type_hints

from ridgeline._base import units
from ridgeline._base.errors import InputError, Problem, choose
from ridgeline._base.option import Option as Option
from ridgeline._base.option import ValueType as ValueType


def quantity(metavar: str, unit: units.Kind, *, allow_zero: bool = False) -> ValueType:
    return ValueType(metavar, lambda value: units.parse(value, unit, allow_zero=allow_zero), unit)


def one_of(choices: tuple[str, ...], what: str, **aliases: str) -> ValueType:
    def parse(value: object) -> str:
        name = choose(str(value), (*choices, *aliases), what)
        return aliases.get(name, name)

    return ValueType("KIND", parse, choices=choices)


def parse_share(value: object) -> float:
    share = units.parse(value, units.SHARE, allow_zero=True)
    if share > 1:
        raise InputError(f"{value!r} is more than 100%. Write a share such as {units.SHARE.example}.")
    return share


ColumnChoices = tuple[tuple[str, str], ...]  # each a column's name, and the heading that holds it or "" for none
ColumnMap = str | Sequence[str] | Mapping[str, str] | None  # as a caller gives them


def _column_choices(value: object) -> ColumnChoices:
    """From `NAME=HEADING`, a list of those, or a table."""
    entries = value.items() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    choices = []
    for entry in entries:
        typed = re.split(",(?=[^,=]+=)", entry) if isinstance(entry, str) else []
        for pair in [each.split("=", 1) for each in typed] or [entry]:
            if not isinstance(pair, list | tuple) or [type(part) for part in pair] != [str, str]:
                raise InputError(f"{entry!r} is not NAME=HEADING, such as input_tokens=prompt_size.")
            choices.append((pair[0].strip(), pair[1].strip()))
    return tuple(choices)


COLUMN_CHOICES = ValueType("NAME=HEADING", _column_choices, many=True)
SWITCH = ValueType("")
TABLE = ValueType("TABLE")
TEXT = ValueType("TEXT")
NAME = ValueType("NAME")
FILE = ValueType("FILE", suffixes=("",))
FOLDER = ValueType("DIR", suffixes=("",))
WHOLE = ValueType("N", units.parse_whole, units.COUNT)
WHOLE_OR_ZERO = ValueType("N", lambda value: units.parse_whole(value, allow_zero=True), units.COUNT)
SHARE = ValueType("SHARE", parse_share, units.SHARE)
NUMBER = quantity("N", units.COUNT)
SIZE = quantity("SIZE", units.BYTES)
BANDWIDTH = quantity("RATE", units.BANDWIDTH)
RATE = quantity("RATE", units.RATE)
TIME = quantity("TIME", units.TIME)
TIME_OR_ZERO = quantity("TIME", units.TIME, allow_zero=True)
POWER = quantity("POWER", units.POWER)
DOLLARS = quantity("USD", units.MONEY, allow_zero=True)


def option(
    takes: ValueType,
    help: str,
    default: object = None,
    *,
    unset: str = "",
    example: object = None,
    required: bool = False,
    positional: bool = False,
) -> Any:
    """Declares an attribute of a table. A `default` in text is parsed; `unset` says what is done without one."""
    if isinstance(default, str):
        unset = default
        default = takes.read(default)
    return Option(takes, help, default, unset, example, required, positional)


def subtable(table: type["OptionTable"], help: str) -> Any:
    return option(TABLE, help, table.of({}))


class OptionTable:
    """A frozen set of values in base units. `options` has their declarations by name, those of base classes first."""

    options: ClassVar[dict[str, Option]]

    def __init_subclass__(cls) -> None:
        members = (member for base in reversed(cls.__mro__) for member in vars(base).items())
        cls.options = {name: member for name, member in members if isinstance(member, Option)}

    def __init__(self, **typed: object) -> None:
        from ridgeline._base.options import check

        vars(self).update(vars(check(type(self), typed)))

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        """From values that are in base units already. Nothing is checked, and other tables' names are passed over."""
        table = object.__new__(cls)
        vars(table).update({name: values.get(name, entry.default) for name, entry in cls.options.items()})
        return table

    @classmethod
    def subtables(cls) -> dict[str, type["OptionTable"]]:
        """The options that hold a table, or a list of tables, each with that table's class."""
        return {
            name: member
            for name, annotation in get_type_hints(cls).items()
            for member in get_args(annotation) or [annotation]
            if isinstance(member, type) and issubclass(member, OptionTable)
        }

    def model_copy(self, *, update: Mapping[str, object]) -> Self:
        return self.of({**vars(self), **update})

    def given(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that differ from their defaults."""
        return [name for name in names if getattr(self, name) != self.options[name].default]

    def problems(self) -> Iterator[Problem]:
        """What is wrong between options that are each valid alone."""
        yield from ()

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: Any) -> Any:
        from ridgeline._base.schemas import checked_as

        return handler.generate_schema(checked_as(cls))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in self.given(self.options))})"
