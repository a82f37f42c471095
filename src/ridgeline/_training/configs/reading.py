"""Gathers settings from a job's files, and keeps account of every key in them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from ridgeline._base import units
from ridgeline._base.errors import InputError, Problem, suggest
from ridgeline._base.files import JsonObject, bundled_toml
from ridgeline._base.script_words import UNKNOWN
from ridgeline._spec.config_facts import ConfigKey, ConfigSetting, Origin, RefusedKey, UnpricedKey, flatten
from ridgeline._training.configs.files import ConfigFiles

_TRUE, _FALSE = ("true", "yes", "on", "1", "y", "t"), ("false", "no", "off", "0", "n", "f", "none", "null", "")
_SECRET = re.compile(r"(?i)(token|secret|password|api.?key|auth)$")
_LONGEST_VALUE = 80
_Choice = TypeVar("_Choice")
# The flag that supplies a setting which is not itself an option.
FLAG_OF = {
    "accumulation": "global_batch",
    "layers_per_stage": "virtual_stages",
    "nodes": "accelerators",
    "per_node": "accelerators",
    "quantization": "precision",
    "recompute_every": "recompute",
    "shard_ranks": "sharding",
    "shape": "model",
    "steps": "samples",
}


class Dialect(TypedDict, total=False):
    """`_data/config_keys.toml` explains the keys."""

    name: str
    release: str
    signs: list[str]
    like: str
    harmless: str
    usual: dict[str, object]


def dialects() -> dict[str, Dialect]:
    return bundled_toml("config_keys")


def _shown(key: str, value: object) -> object:
    """As it can go in a report."""
    if _SECRET.search(key):
        return "..."
    if value is None or isinstance(value, bool) or (isinstance(value, int | float) and abs(value) < 2**63):
        return value
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    text = "".join(letter if letter.isprintable() else " " for letter in text.replace(UNKNOWN, ""))
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


@dataclass
class ConfigReading:
    """`flags` are the options that the user gave, and `edits` are keys to read in place of the files' own."""

    files: ConfigFiles
    flags: Mapping[str, object]
    edits: tuple[ConfigKey, ...] = ()
    tool: str = ""
    packs: bool | None = None  # whether samples are packed or padded to the whole sequence length
    generates: bool = False  # it is RL, of which only the updates are priced
    sources: list["FileKeys"] = field(default_factory=list)
    settings: dict[str, ConfigSetting] = field(default_factory=dict)
    offers: dict[tuple[str, object], list[ConfigKey]] = field(default_factory=dict)
    unpriced: list[UnpricedKey] = field(default_factory=list)
    refused: list[RefusedKey] = field(default_factory=list)
    unsettled: dict[str, Problem] = field(default_factory=dict)
    model_hints: list[str] = field(default_factory=list)  # more names for the model
    unset_variables: list[str] = field(default_factory=list)

    def open(self, dialect: str, path: Path, values: JsonObject, typed: "FileKeys | None" = None) -> "FileKeys":
        """`typed` holds what a command line sets over the file."""
        source = FileKeys(self, dialect, path, flatten(values))
        if typed:
            source.values |= typed.values
            source.homes |= dict.fromkeys(typed.values, typed.path)
        for edit in self.edits:
            if edit.file == source.home(edit.key) or (edit.key.startswith("fsdp_config.") and source.has("fsdp")):
                source.values |= flatten({edit.key: edit.value})
        self.sources.append(source)
        return source

    def value(self, option: str) -> Any:
        """A flag's, or else the files' so far."""
        return self.flags.get(option, self.settings[option].value if option in self.settings else None)

    @property
    def accelerators(self) -> int | None:
        """None if neither a flag nor the files say."""
        value = self.value
        return value("accelerators") or (value("per_node") and value("per_node") * (value("nodes") or 1))

    def stated(self, option: str) -> bool:
        return option in self.settings and self.settings[option].origin == "file"


@dataclass
class FileKeys:
    """One file's keys. Any that no reader asks for is reported, unless its dialect lists it as harmless."""

    reading: ConfigReading
    dialect: str
    path: Path
    values: dict[str, object]
    homes: dict[str, Path] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)

    def home(self, key: str) -> str:
        return str(self.homes.get(key, self.path))

    def entry(self, *spellings: str, default: object = None) -> "Entry":
        """The first of them that has a value, or else the first with the tool's default."""
        self.asked.update(spellings)
        key = next((key for key in spellings if self.values.get(key) is not None), None)
        if key is None:
            if inner := next((key for key in self.values if key.rpartition(".")[0] == spellings[0]), None):
                raise InputError(f"{self.path}: {spellings[0]}: must be one value, and holds the key {inner}.")
            return Entry(self, spellings[0], default, "default")
        if UNKNOWN in str(self.values[key]):
            self.asked.discard(key)  # until a setting rests on it
            return Entry(self, key, default, "file", known=False)
        return Entry(self, key, self.values[key], "file")

    def any_on(self, *switches: str) -> "Entry":
        entries = [self.entry(key) for key in switches]
        return next((entry for entry in entries if entry.on or not entry.known), entries[0])

    def has(self, *patterns: str) -> bool:
        keys = (key for key, value in self.values.items() if value is not None)
        return any(fnmatchcase(key, pattern) for key in keys for pattern in patterns)

    def part(self, prefix: str, dialect: str) -> "FileKeys":
        """A table inside this file that another tool reads."""
        inner = {key: value for key, value in self.values.items() if key.startswith(f"{prefix}.")}
        self.asked.update(inner)
        part = InnerKeys(self.reading, dialect, self.path, inner, self.homes, prefix=f"{prefix}.")
        self.reading.sources.append(part)
        return part

    def offer(self, option: str, value: object, keys: Mapping[str, object]) -> None:
        """The edit that would give an option this value."""
        edits = [(key, new) for key, new in keys.items() if self.values.get(key) != new]
        self.reading.offers[option, value] = [ConfigKey(self.home(key), key, new) for key, new in edits]

    def own_name(self, key: str) -> str:
        return key

    def _matters(self, key: str, value: object) -> bool:
        dialect, name = dialects()[self.dialect], self.own_name(key)
        tables = [dialect, *([dialects()[dialect["like"]]] if "like" in dialect else [])]
        usual = {name: default for table in tables for name, default in table.get("usual", {}).items()}
        if any(fnmatchcase(name, pattern) for table in tables for pattern in table["harmless"].split()):
            return False
        if name in usual:
            return str(value).lower() != "auto" and value != usual[name] and str(value) != str(usual[name])
        return value not in (False, []) and str(value).lower() not in _FALSE

    def leftovers(self) -> Iterator[tuple[ConfigKey, bool]]:
        """Each key that no reader asked for, and whether it may matter."""
        for key, value in self.values.items():
            if key not in self.asked and value is not None:
                yield ConfigKey(self.home(key), str(_shown("", key)), _shown(key, value)), self._matters(key, value)


@dataclass
class InnerKeys(FileKeys):
    prefix: str = ""

    def entry(self, *spellings: str, default: object = None) -> "Entry":
        return super().entry(*(self.prefix + key for key in spellings), default=default)

    def has(self, *patterns: str) -> bool:
        return super().has(*(self.prefix + pattern for pattern in patterns))

    def offer(self, option: str, value: object, keys: Mapping[str, object]) -> None:
        super().offer(option, value, {self.prefix + key: new for key, new in keys.items()})

    def own_name(self, key: str) -> str:
        return key.removeprefix(self.prefix)


@dataclass(frozen=True)
class Entry:
    """A key's value. Where only running a script could give it, `known` is false and the default stands in."""

    source: FileKeys
    key: str
    value: object
    origin: Origin
    known: bool = True

    @property
    def stated(self) -> bool:
        return self.origin == "file"

    @property
    def place(self) -> ConfigKey:
        value = self.value if self.known else self.source.values.get(self.key)
        return ConfigKey(self.source.home(self.key), self.key, _shown(self.key, value))

    def error(self, cause: str, option: str | None = None) -> InputError:
        return InputError(f"{self.place.file}: {self.key}: {cause}", option)

    @property
    def text(self) -> str:
        return "" if self.value is None else str(self.value).strip().lower()

    @property
    def on(self) -> bool:
        if self.text not in (*_TRUE, *_FALSE):
            raise self.error(f"must be true or false, not {self.place.value!r}.")
        return self.text in _TRUE

    @property
    def off(self) -> bool:
        """Of a key that also takes the names of modes."""
        return self.text in _FALSE

    @property
    def whole(self) -> int:
        """0 if there is no value."""
        try:
            return 0 if self.value is None else units.parse_whole(self.value, allow_zero=True)
        except InputError as error:
            raise self.error(str(error)) from None

    @property
    def names(self) -> list[str]:
        return re.findall(r"[\w-]+", self.text)

    def one_of(self, choices: Mapping[str, _Choice]) -> _Choice:
        if self.text not in choices:
            raise self.error(f"unknown value {self.place.value!r}. {suggest(self.text, filter(None, choices))}")
        return choices[self.text]

    def inferred(self) -> "Entry":
        return replace(self, origin="inferred")

    def sets(self, **options: object) -> None:
        """A default never replaces what another key states."""
        reading = self.source.reading
        self.source.asked.add(self.key)
        for option, value in options.items():
            if not self.known:
                self.lacks(option, f"is {self.place.value}, which only running the script could settle")
            elif self.stated or not reading.stated(option):
                reading.settings[option] = ConfigSetting(option, value, self.place, self.origin)
                if value is not None:
                    reading.unsettled.pop(option, None)

    def counts(self, option: str) -> None:
        """Sets an option to this key's number, which must be above zero."""
        if self.value is not None and not self.whole:
            raise self.error("must be at least 1.")
        self.sets(**{option: self.whole or None})

    def lacks(self, option: str, cause: str) -> None:
        """An error, unless a flag or a later key supplies the option."""
        problem = Problem(f"is needed, since {self.key} in {self.place.file} {cause}.", FLAG_OF.get(option, option))
        self.source.reading.unsettled[option] = problem

    def unpriced(self, priced_as: str | None = None) -> None:
        self.source.asked.add(self.key)
        self.source.reading.unpriced.append(UnpricedKey(**vars(self.place), priced_as=priced_as))

    def generates(self) -> None:
        self.source.reading.generates = True
        self.unpriced("its training step, without generation or reward models")

    def refused(self, needs: str | None = None) -> None:
        self.source.reading.refused.append(RefusedKey(**vars(self.place), needs=needs))

    def toggles(self, option: str, on: object = True, off: object = False) -> None:
        """A switch that gives an option one of two values, and can be edited to give the other."""
        self.sets(**{option: on if self.on else off})
        name = self.source.own_name(self.key)
        self.source.offer(option, on, {name: True})
        self.source.offer(option, off, {name: False})

    def file(self, option: str) -> tuple[Path, JsonObject] | None:
        """The file that this key names. If it is missing, the flag for `option` can stand in."""
        reading = self.source.reading
        edited = any(edit.key == self.key for edit in reading.edits)
        found = self.known and reading.files.referred(str(self.value), self.source.path, shipped=edited)
        if found:
            return found
        self.source.asked.add(self.key)
        if option in reading.flags:
            self.unpriced("the flags")
        else:
            where = "which is not beside it, above it or in the current folder"
            cause = f"{self.key} in {self.place.file} names {self.place.value}, {where}."
            reading.unsettled[f"{option} file"] = Problem(f"is needed, or the missing file: {cause}", option)
        return None
