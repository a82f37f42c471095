"""What a request may give for each option. An option of a type that is not known here is refused."""

from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Literal, get_args, get_type_hints

from ridgeline._base import option_table as takes
from ridgeline._base.option_table import OptionTable
from ridgeline._base.units import MIB
from ridgeline._spec import shared_options as shared

ANSWERED = ("memory", "train", "serve", "plan", "network", "diagnose", "cluster")
UPLOAD_BYTES = 64 * MIB  # of all the files in one request

Access = Literal["value", "name-or-file", "file", "table", "refused"]

_NAMED = (shared.MODEL.metavar, shared.HARDWARE.metavar, shared.PRICES.takes.metavar)
_WRITTEN = (takes.FOLDER.metavar, shared.REPORT.takes.metavar, "FILE.toml")
_READ = (takes.FILE.metavar, "FILE...", "PATH", shared.PATHS.metavar)
_INERT = (takes.SWITCH.metavar, takes.TEXT.metavar, takes.NAME.metavar, takes.TABLE.metavar, "RELEASE")


def _members(annotation: object) -> tuple[object, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else ()


def _access(value_type: takes.ValueType, annotation: object) -> Access:
    if value_type.metavar in _WRITTEN:
        return "refused"
    if value_type.metavar in _NAMED:
        return "name-or-file"
    if value_type.metavar in _READ or value_type.suffixes or "Path" in str(annotation):
        return "file"
    parsed = value_type.parse is not takes.TEXT.parse and str not in (annotation, *_members(annotation))
    known = value_type.unit or value_type.choices or value_type.metavar in _INERT
    return "value" if parsed or known else "refused"


def _accesses(table: type[OptionTable]) -> dict[str, Access]:
    annotations, inner = get_type_hints(table), table.subtables()
    return {
        name: "table" if name in inner else _access(entry.takes, annotations[name])
        for name, entry in table.options.items()
    }


accesses: Callable[[type], dict[str, Access]] = cache(_accesses)
