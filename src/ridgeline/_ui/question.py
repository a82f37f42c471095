"""A question as the page holds it: a command, and the text of each field. `@NAME` stands for a dropped file."""

import json
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject
from ridgeline._base.option_table import SWITCH, Option, OptionTable
from ridgeline._base.shell import flag_of
from ridgeline._spec.catalog import find_node
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.shared_options import comma_list
from ridgeline._spec.workload import example_path, examples, read_settings
from ridgeline._spec.workload_tables import JOBS, Tables
from ridgeline._ui.access import Access, accesses
from ridgeline._ui.screening import arguments_of

Fields = dict[str, str]

_SEPARATOR = ";"  # between the values of a flag that may be repeated
_NOT_ASKED = ("full", "assumptions")  # the page shows everything
_TRUTH = {"true": True, "false": False}


def _declared(table: type[OptionTable], prefix: str = "") -> dict[str, tuple[Option, Access]]:
    found: dict[str, tuple[Option, Access]] = {}
    for name, entry in table.options.items():
        access = accesses(table)[name]
        if table is Tables or isinstance(entry.default, OptionTable):
            found |= _declared(table.subtables()[name], f"{prefix}{name}.")
        elif access != "refused" and name not in _NOT_ASKED:
            found[prefix + name] = entry, access
    return found


@cache
def declared(command: str) -> dict[str, tuple[Option, Access]]:
    """The fields of a command's form. Those of `plan` are the keys of a workload file, and its config."""
    flags = _declared(COMMANDS[command])
    return _declared(Tables) | {"config": flags["config"]} if command == "plan" else flags


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def field_text(value: object) -> str:
    if isinstance(value, bool | Mapping | list | tuple):
        return _toml(value)
    return "" if value is None else str(value)


def _tenant_text(table: Mapping[str, object]) -> str:
    """As the flag takes it."""
    return f"{table['name']}:" + ",".join(f"{key}={value}" for key, value in table.items() if key != "name")


def key_text(key: str, value: object) -> str:
    """A list is written as people type it, where that loses nothing."""
    if key == "cluster.accelerator" and isinstance(value, list):
        return ", ".join(map(str, value))
    if key.rpartition(".")[2] == "tenant" and isinstance(value, list):
        tables = [each for each in value if isinstance(each, Mapping) and "name" in each and len(each) > 1]
        if len(tables) == len(value) and not any(set(str(cell)) & set(":;,=") for t in tables for cell in t.values()):
            return f"{_SEPARATOR} ".join(map(_tenant_text, tables))
    return field_text(value)


def fields_of(tables: Mapping[str, object], prefix: str = "") -> Fields:
    """A workload's tables as fields."""
    fields: Fields = {}
    for name, value in tables.items():
        key = prefix + name
        if isinstance(value, Mapping) and key not in declared("plan"):
            fields |= fields_of(value, f"{key}.")
        elif key != "format":
            (key,) = read_settings({key: value}) if prefix else (key,)
            fields[key] = key_text(key, value)
    return fields


@cache
def example_fields() -> dict[str, Fields]:
    return {name: fields_of(tomllib.loads(example_path(name).read_text("utf-8"))) for name in examples()}


@dataclass(frozen=True)
class PageQuestion:
    command: str
    fields: Fields
    files: dict[str, str] = field(default_factory=dict)  # in base64, by name

    @property
    def job(self) -> str | None:
        return next((job for job in JOBS for key in self.fields if key.startswith(f"{job}.")), None)

    def _parts(self, key: str) -> list[str]:
        entry, text = declared(self.command).get(key), self.fields[key]
        many = entry and entry[0].takes.many and not text.lstrip().startswith(("[", "{"))
        parts = [part.strip() for part in (text.split(_SEPARATOR) if many else [text]) if part.strip()]
        return [_toml(parts)] if "." in key and len(parts) > 1 else parts  # a workload's key holds one list

    def _is_file(self, key: str, text: str) -> bool:
        return text.startswith("@") and declared(self.command).get(key, (None, ""))[1] in ("file", "name-or-file")

    def _value(self, key: str, text: str) -> object:
        entry = declared(self.command).get(key)
        if self._is_file(key, text):
            if text[1:] not in self.files:
                raise InputError(f"needs the file {text[1:]}. Drop it on the page again.", key)
            return {"name": text[1:], "base64": self.files[text[1:]]}
        if entry and entry[0].takes is SWITCH:
            if text not in _TRUTH:
                raise InputError(f"is true or false, not {text!r}.", key)
            return _TRUTH[text]
        if "." not in key:
            return text
        try:
            (value,) = read_settings([f"{key}={text}"]).values()
        except InputError as error:
            raise InputError(error.problems[0].cause, key) from None
        counted = entry and entry[0].takes.unit and "" in entry[0].takes.unit.units
        return int(text) if counted and text.isdecimal() and len(text) < 19 else value

    def arguments(self) -> JsonObject:
        """Screened, with the files saved."""
        given: JsonObject = {"file": {}} if self.command == "plan" else {}
        for key in self.fields:
            if not (values := [self._value(key, part) for part in self._parts(key)]):
                continue
            if key not in declared(self.command):
                raise InputError(f"is not a key of {self.command}. Clear it.", key)
            if values == [None]:  # which takes the key out of a config too
                given.setdefault("set", {})[key] = None
                continue
            *tables, name = key.split(".")
            place = given["file"] if tables else given
            for table in tables:
                place = place.setdefault(table, {})
            place[name] = values if declared(self.command)[key][0].takes.many and not tables else values[0]
        return arguments_of(self.command, given)

    def taking(self, settings: Mapping[str, object]) -> Fields:
        """A plan's settings as fields. An empty field would leave a config's value in force."""
        nothing = "null" if "config" in self.fields else ""
        return {key: nothing if value is None else field_text(value) for key, value in settings.items()}

    def choosing(self, accelerator: str) -> Fields:
        """Narrows `on` to that accelerator, in the word that was typed for it, which may name a node."""
        words = comma_list(self.fields.get("on", ""))
        if len(words) == 1:
            return {}
        return {"on": next((word for word in words if find_node(word).accelerator.key == accelerator), accelerator)}

    def _words(self, key: str) -> list[str]:
        return [part[1:] if self._is_file(key, part) else part for part in self._parts(key)]

    def command_line(self) -> str:
        words = self._plan_words() if self.command == "plan" else self._flag_words()
        return shlex.join(["ridgeline", self.command, *words])

    def _flag_words(self) -> list[str]:
        first, rest = [], []
        for key, (entry, _) in declared(self.command).items():
            for word in self._words(key) if key in self.fields else ():
                if entry.positional:
                    first.append(word)
                elif entry.takes is not SWITCH:
                    rest += [flag_of(key), word]
                elif _TRUTH[word] or entry.default is not False:
                    rest.append(flag_of(key if _TRUTH[word] else f"no_{key}"))
        return first + rest

    def _settings(self) -> Fields:
        return {key: words[0] for key in self.fields if (words := self._words(key))}

    def _plan_words(self) -> list[str]:
        """The nearest example and its differences, so that the command needs no workload file."""
        own = self._settings()
        config = ["--config", own.pop("config")] if "config" in own else []
        starts = {name: each for name, each in example_fields().items() if f"{self.job}.model" in each}
        if not (config or starts):
            return ["workload.toml"]

        def settings(start: Fields) -> list[str]:
            start = PageQuestion("plan", start)._settings()
            changed = dict.fromkeys(start, "") | own
            return [w for key, text in changed.items() if start.get(key) != text for w in ("--set", f"{key}={text}")]

        if config:
            return [*config, *settings({})]
        nearest = min(starts, key=lambda name: len(settings(starts[name])))
        return ["--example", nearest, *settings(starts[nearest])]

    def as_plan(self, job: str) -> Fields | None:
        """The same job as that table of a workload, where `plan` takes all that was given."""
        fields = fields_of({job: {key: text for key, text in self.fields.items() if text.strip()}})
        return fields if fields and fields.keys() <= declared("plan").keys() else None
