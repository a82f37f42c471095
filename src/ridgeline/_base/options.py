"""Checks flags, arguments and TOML tables against one declaration, and reports every mistake at once.

pydantic takes longer to import than many questions do to answer. So plain, sound values are read here, and all others
go to `schemas`, which alone refuses any.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin, get_type_hints

from ridgeline._base.errors import InputError, Problem, suggest

if TYPE_CHECKING:
    from ridgeline._base.schemas import Declared, Options

_Table = TypeVar("_Table", bound="Declared")
_Checked = TypeVar("_Checked", bound="Options | Declared")


@cache
def _kinds(table: type) -> dict[str, set[object]]:
    """The types that each option may hold, besides None."""
    hints = get_type_hints(table)
    members = {name: get_args(hint) if isinstance(hint, UnionType) else [hint] for name, hint in hints.items()}
    return {name: {get_origin(kind) or kind for kind in kinds} - {NoneType} for name, kinds in members.items()}


def _plain(value: object, kinds: set[object]) -> object:
    if kinds <= {object, Any} or (type(value) in (str, int, float, bool) and type(value) in kinds):
        return value
    if type(value) is str and kinds == {Path}:
        return Path(value)
    if type(value) in (list, tuple) and not value and kinds in ({list}, {tuple}):
        return [] if list in kinds else ()
    raise ValueError


def _plainly_read(table: Any, values: object) -> Any:
    """None unless it is an `OptionTable`, and the values are sound and need no conversion."""
    if not hasattr(table, "of") or not isinstance(values, dict):
        return None
    given, options = {name: value for name, value in values.items() if value is not None}, table.options
    if not {name for name in options if options[name].required} <= given.keys() <= options.keys():
        return None
    try:
        built = table.of({name: _plain(options[name].takes.read(given[name]), _kinds(table)[name]) for name in given})
        return None if any(built.problems()) else built
    except ValueError:
        return None


def check(declaration: type[_Checked], values: Mapping[str, object], file: object = None) -> _Checked:
    """`values` as a `declaration`, with None taken as not given. With `file`, each mistake names it and the key."""
    if built := _plainly_read(declaration, values):
        return built
    from ridgeline._base.schemas import validated

    return validated(declaration, values, file)


def with_key(table: _Table, key: str, value: object) -> _Table:
    """`table` with one dotted key as a file would spell it, or at its default for None. Only that key is checked."""
    from ridgeline._base.schemas import Declared, model_of

    name, _, rest = key.partition(".")
    if name not in table.options:
        raise InputError(f"unknown key. {suggest(name, table.options)}", name)
    if not rest:
        return table.model_copy(update=vars(check(model_of(type(table), name), {name: value})))
    if not isinstance(inner := getattr(table, name), Declared):
        raise InputError("is not a table of this workload.", name)
    try:
        return table.model_copy(update={name: with_key(inner, rest, value)})
    except InputError as error:
        raise InputError(Problem(problem.cause, f"{name}.{problem.option}") for problem in error.problems) from None
