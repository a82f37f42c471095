"""Turns a request's arguments into a function's. A file travels in the request, and no path or address does."""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem, suggest
from ridgeline._base.files import JsonObject
from ridgeline._base.option_table import OptionTable
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.workload import read_settings
from ridgeline._spec.workload_tables import JOBS, Tables
from ridgeline._ui.access import UPLOAD_BYTES, accesses

_PATH_LIKE = re.compile(r"[/\\\0]|(^|,)\s*(~|\.\.|\.\s*($|,))")
_FILE_NAME = re.compile(r"[^./\\~\x00-\x1f-][^/\\\x00-\x1f]*")
_LONGEST_NAME_BYTES = 200
_SEND_IT = 'Drop the file on the page, or send it as {"name": ..., "text": ...}.'


def _content(upload: Mapping[str, object]) -> bytes:
    text, encoded = upload.get("text"), upload.get("base64")
    try:
        if isinstance(text, str) and encoded is None:
            return text.encode()
        if isinstance(encoded, str) and text is None:
            return base64.b64decode(encoded, validate=True)
    except ValueError as error:
        raise InputError(f"the file's content cannot be decoded: {error}.") from None
    raise InputError('a file has a "name", and either "text" or "base64".')


def saved(upload: Mapping[str, object]) -> str:
    """Writes it in the working folder, which is this question's own, and gives its name."""
    name, content = upload.get("name"), _content(upload)
    if not (isinstance(name, str) and name.isprintable() and _FILE_NAME.fullmatch(name)):
        raise InputError(f"{name!r} is not a plain file name, such as config.json.")
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        raise InputError(f"a file's name may have {_LONGEST_NAME_BYTES} bytes at most.")
    path = Path(name)
    if path.exists() and path.read_bytes() != content:
        raise InputError(f"two different files are called {name}. Rename one.")
    if len(content) + sum(other.stat().st_size for other in Path().iterdir() if other != path) > UPLOAD_BYTES:
        raise InputError(f"the files come to more than {show.binary_size(UPLOAD_BYTES)}. Use the command line.")
    path.write_bytes(content)
    return name


def _name_or_file(value: object, *, names: bool) -> object:
    if isinstance(value, list):
        if any(isinstance(each, list) for each in value):
            raise InputError("takes a plain list, not a list of lists.")
        return [_name_or_file(each, names=names) for each in value]
    if isinstance(value, Mapping):
        return saved(value)
    if isinstance(value, int | float):  # such as a count of parameters
        value = json.dumps(value)
    if not (names and isinstance(value, str)) or _PATH_LIKE.search(str(value)):
        raise InputError(f"the server opens no path, hub id or address that a request names. {_SEND_IT}")
    return value


def _screened(table: type[OptionTable], name: str, value: object) -> object:
    if name not in table.options:
        raise InputError(f"unknown key. {suggest(name, table.options)}")
    access = accesses(table)[name]
    if value is None or access == "value":
        return value
    if access == "refused":
        raise InputError("is for the command line: the server writes no path and calls no address for a request.")
    if access != "table":
        return _name_or_file(value, names=access == "name-or-file")
    inner = table.subtables()[name]
    if isinstance(value, list):
        return [screen(inner, each) if isinstance(each, Mapping) else each for each in value]
    return screen(inner, value) if isinstance(value, Mapping) else value


def screen(table: type[OptionTable], given: Mapping[str, object]) -> dict[str, object]:
    """One error lists every refusal."""
    passed, problems = {}, list[Problem]()
    for name, value in given.items():
        try:
            passed[name] = _screened(table, name, value)
        except InputError as error:
            problems += [Problem(p.cause, f"{name}.{p.option}" if p.option else name) for p in error.problems]
    if problems:
        raise InputError(problems)
    return passed


def _keys(settings: object) -> dict[str, object]:
    """Dotted keys of a workload, each held to its own table."""
    if not isinstance(settings, Mapping | list | str):
        raise InputError("must be a table of keys, or a list of TABLE.KEY=VALUE.", "set")
    passed: JsonObject = {}
    for key, value in read_settings(settings).items():
        parts = key.split(".")
        for part in reversed(parts):
            value = {part: value}
        passed[key] = screen(Tables, value)  # type: ignore[arg-type]
        for part in parts:
            passed[key] = passed[key][part]
    return passed


def _workload(source: object) -> object:
    if isinstance(source, list):
        return [_workload(each) for each in source]
    if not isinstance(source, Mapping) or "name" in source:
        return screen(COMMANDS["plan"], {"file": source})["file"]
    passed = {name: table for name, table in source.items() if name == "format"}
    flags: dict[str, object] = {}
    for name, table in source.items():
        if name in JOBS and isinstance(table, Mapping):  # a job's table may hold flags of its command
            passed[name] = {}
            flags |= {f"{name}.{key}": value for key, value in table.items()}
        elif name != "format":
            passed |= screen(Tables, {name: table})
    for key, value in _keys(flags).items():
        name, inner = key.split(".", 1)
        if not isinstance(table := passed.setdefault(name, {}), dict) or inner in table:
            raise InputError("is given twice, or its table is no table.", key)
        table[inner] = value
    return passed


def arguments_of(command: str, given: Mapping[str, object]) -> JsonObject:
    """The request's own JSON, with each file saved and named."""
    table, own = COMMANDS[command], {"file": _workload, "set": _keys} if command == "plan" else {}
    given = {name: value for name, value in given.items() if value is not None}
    arguments = screen(table, {name: value for name, value in given.items() if name not in own})
    if missing := [name for name, entry in table.options.items() if entry.required and name not in given]:
        raise InputError(Problem("is required.", name) for name in missing)
    return arguments | {name: read(given[name]) for name, read in own.items() if name in given}
