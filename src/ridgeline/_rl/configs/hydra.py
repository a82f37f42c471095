"""The keys that a YAML file and a command's overrides add up to. Both frameworks write them as Hydra does."""

import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from pathlib import Path

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject, read_text
from ridgeline._base.script import parse_script
from ridgeline._base.script_words import UNKNOWN
from ridgeline._base.yaml_file import parse_yaml, read_yaml
from ridgeline._spec.config_facts import flatten

_MOST_FILES = 16  # that inherit from each other
_OVERRIDE = re.compile(rf"{UNKNOWN}?\+{{0,2}}([A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)
_PROGRAM = re.compile(r"verl[./].*main\w*|\bmain_(ppo|dapo)\b|run_(\w+_)?(grpo|ppo)\w*\.py")
_STOCK = re.compile(r"(one_step_off_|fully_async_)?ppo_(megatron_)?trainer(\.yaml)?")  # verl's own
_REFERENCE = re.compile(r"\$\{([^${}]*)\}")
_CONFIG_FLAGS = ("--config", "--config-name", "--config-path")
_RESOLVERS: dict[str, Callable[[int, int], int]] = {
    "mul": operator.mul,
    "add": operator.add,
    "sub": operator.sub,
    "max": max,
}
_SIGNS = {"verl": ("actor_rollout_ref.",), "nemo-rl": ("grpo.", "policy.generation.")}


@dataclass
class Keys:
    file: Path
    values: dict[str, object] = field(default_factory=dict)  # by dotted key
    program: str = ""  # the command's words, and the names in a `defaults` list
    unset_variables: list[str] = field(default_factory=list)
    unread: str | None = None  # a file that the command names, and that was not found

    @property
    def tool(self) -> str:
        for tool, signs in _SIGNS.items():
            if any(key.startswith(signs) for key in self.values):
                return tool
        cause = "has no key under actor_rollout_ref, grpo or policy.generation, so it is not a verl or NeMo-RL config."
        raise InputError(f"{self.file}: {cause} For other tools' configs, use `ridgeline train --config`.", "config")

    def resolved(self, key: str, depth: int = 0) -> object:
        """With each ${reference} followed. None if the key is absent or null."""
        value = self.values.get(key)
        if not isinstance(value, str):
            return value
        if UNKNOWN in value:
            raise self.refusal(key, "is settled only when the script runs")
        if depth > limits.NESTING:
            raise self.refusal(key, "refers to itself")
        while found := _REFERENCE.search(value):
            inner = self._referred(key, found[1], depth + 1)
            if found[0] == value:
                return inner
            value = value.replace(found[0], str(inner), 1)
            if len(value) > limits.JOB_CONFIG_BYTES:
                raise self.refusal(key, "is too long once its references are followed")
        return value

    def _referred(self, key: str, reference: str, depth: int) -> object:
        resolver, _, rest = reference.partition(":")
        arguments = [word.strip() for word in rest.split(",")]
        if not rest and reference in self.values:
            return self.resolved(reference, depth)
        if resolver == "oc.select":
            first = arguments[0]
            return self.resolved(first, depth) if first in self.values else _typed(arguments[-1], self.file)
        if resolver in _RESOLVERS and all(word.isdecimal() for word in arguments):
            return reduce(_RESOLVERS[resolver], map(int, arguments))
        raise self.refusal(key, f"refers to ${{{reference}}}, which the file does not settle")

    def refusal(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.file}: {key} {cause}. Write its value there.", "config")


def _typed(text: str, place: Path) -> object:
    plain = re.fullmatch(r"[\w.+-]+", text)
    return parse_yaml(f"value: {text}", place)["value"] if plain else text.strip("'\"")


def _add_file(keys: Keys, path: Path, content: JsonObject, read: list[Path]) -> None:
    """NeMo-RL's `defaults` are files beside this one. verl's are its own bundled groups."""
    read.append(path)
    if len(read) > _MOST_FILES:
        raise InputError(f"{keys.file}: inherits from more than {_MOST_FILES} files, or from itself.", "config")
    parents = content.get("defaults") or []
    for parent in parents if isinstance(parents, list) else [parents]:
        if isinstance(parent, str) and parent.endswith((".yaml", ".yml")):
            _add_named(keys, path.parent / parent, path, read)
        else:
            keys.program += f" {parent}"
    # NeMo-RL's `_override_` drops all that a section at the top inherits.
    replaced = tuple(
        f"{name}." for name, value in content.items() if isinstance(value, dict) and value.get("_override_")
    )
    keys.values = {key: value for key, value in keys.values.items() if not key.startswith(replaced)} | flatten(content)


def _add_named(keys: Keys, path: Path, named_in: Path, read: list[Path]) -> None:
    if not os.path.isfile(path):  # noqa: PTH113
        cause = f"takes its other keys from {path}, which is not there. Read it in place, in its own checkout."
        raise InputError(f"{named_in}: {cause}", "config")
    _add_file(keys, path, read_yaml(path, "config"), read)


def _add_command(keys: Keys, text: str) -> None:
    script = parse_script(text, keys.file)
    commands = [words for words in script.commands if words[0] != "echo" and any(map(_PROGRAM.search, words))]
    if len(commands) != 1:
        found = f"{len(commands)} commands that start" if commands else "no command that starts"
        raise InputError(f"{keys.file}: has {found} verl or NeMo-RL. Give a script with one, or a YAML file.", "config")
    words = [
        part for word in commands[0] for part in (word.split("=", 1) if word.startswith(_CONFIG_FLAGS) else [word])
    ]
    flags = {flag: value for flag, value in pairwise(words) if flag in _CONFIG_FLAGS}
    keys.program = " ".join([*filter(_PROGRAM.search, words), flags.get("--config-name", "")])
    keys.unset_variables = script.defaulted
    if named := flags.get("--config"):
        places = [folder / named for folder in (keys.file.parent, Path(), *keys.file.resolve().parents)]
        _add_named(keys, next(filter(os.path.isfile, places), places[0]), keys.file, [])
    elif (named := flags.get("--config-name")) and not _STOCK.fullmatch(named):
        own = Path(flags.get("--config-path", ""), named if named.endswith(".yaml") else f"{named}.yaml")
        places = [keys.file.parent / own, own, keys.file.with_name(own.name), keys.file.parent / "config" / own.name]
        if found_file := next(filter(os.path.isfile, places), None):
            _add_named(keys, found_file, keys.file, [])
        else:
            keys.unread = own.name.replace(UNKNOWN, "...")
    elif ".py" in keys.program and "verl" not in keys.program and "main_" not in keys.program:
        raise InputError(f"{keys.file}: names no --config, so most of its keys are unknown. Name the file.", "config")
    for found_key in filter(None, map(_OVERRIDE.fullmatch, words)):
        doubted = found_key[0].startswith(UNKNOWN)
        keys.values[found_key[1]] = UNKNOWN if doubted else _typed(found_key[2], keys.file)


def read_keys(path: Path) -> Keys:
    keys, text = Keys(path), read_text(path, limits.JOB_CONFIG_BYTES, "config")
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        _add_file(keys, path, parse_yaml(text, path), [])
    else:
        _add_command(keys, text)
    return keys
