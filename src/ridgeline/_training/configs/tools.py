"""Tells which tool a file belongs to, and hands it to that tool's reader."""

from collections.abc import Callable
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject, parse_json
from ridgeline._base.script import Script
from ridgeline._base.script_words import UNKNOWN
from ridgeline._spec.config_facts import flatten
from ridgeline._training.configs.axolotl import read_axolotl
from ridgeline._training.configs.commands import TrainingCommand, read_launcher, training_command
from ridgeline._training.configs.files import interpolated
from ridgeline._training.configs.llama_factory import read_llama_factory
from ridgeline._training.configs.megatron import read_megatron
from ridgeline._training.configs.python_recipe import chosen_recipe
from ridgeline._training.configs.reading import ConfigReading, Entry, FileKeys, dialects
from ridgeline._training.configs.sharding import read_accelerate, read_deepspeed
from ridgeline._training.configs.torchtitan import read_torchtitan
from ridgeline._training.configs.torchtune import read_torchtune
from ridgeline._training.configs.trainer import read_trainer, read_weights
from ridgeline._training.configs.trl import read_trl
from ridgeline._training.configs.unsloth import read_unsloth

READERS: dict[str, Callable[[FileKeys], None]] = {
    "axolotl": read_axolotl,
    "torchtune": read_torchtune,
    "llama-factory": read_llama_factory,
    "unsloth": read_unsloth,
    "torchtitan": read_torchtitan,
    "trl": read_trl,
    "trainer": read_trainer,
    "megatron": read_megatron,
    "accelerate": read_accelerate,
    "deepspeed": read_deepspeed,
}
_SHARDERS = ("accelerate", "deepspeed")  # they may come beside a tool's own file
_INTERPOLATE = ("torchtune", "llama-factory")


def _dialect_of(values: JsonObject, path: Path) -> str:
    if path.suffix.lower() == ".py":
        return "torchtitan"
    keys = flatten(values).keys()
    for name in READERS:
        if any(set(sign.split()) <= keys for sign in dialects()[name].get("signs", ())):
            return name
    if "model_type" in values and "hidden_size" in values:
        raise InputError(f"{path}: is a model's config, not a job's. Give it as the model.", "config")
    if {"actor_rollout_ref", "grpo"} & values.keys():
        cause = "is a config for RL, where generation takes most of a step, and `train` leaves that out."
        raise InputError(f"{path}: {cause} Use `ridgeline plan --config {path}`.", "config")
    known = show.listing((dialects()[name]["name"] for name in READERS), "or")
    cause = f"{path}: its keys ({', '.join(str(key)[:30] for key in list(values)[:4])}) are not those of {known}."
    raise InputError(f"{cause} Describe the job with flags: --stack, --seq-len, --micro-batch and so on.", "config")


def _read(
    reading: ConfigReading, dialect: str, path: Path, values: JsonObject, typed: FileKeys | None = None
) -> FileKeys:
    if reading.tool and reading.tool not in _SHARDERS and dialect not in _SHARDERS:
        raise InputError(
            f"{path}: is a second job's config. Give one, with any DeepSpeed or Accelerate file.", "config"
        )
    reading.tool = reading.tool or dialect
    values = chosen_recipe(values, path, typed.values.get("config") if typed else None)
    source = reading.open(dialect, path, interpolated(values) if dialect in _INTERPOLATE else values, typed)
    READERS[dialect](source)
    return source


def _named_config(reading: ConfigReading, launcher: FileKeys, command: TrainingCommand) -> tuple[Path, JsonObject]:
    """The tool's own file, or none if its flags say everything."""
    flags = [flag for flag in ("--config", "-c", "--job.config-file") if flag != "-c" or command.tool == "unsloth"]
    named = [value.split()[0] for value in map(command.flags.get, flags) if isinstance(value, str)] + command.files
    if command.tool == "torchtitan" and (module := command.flags.get("--module")):
        named = [f"{module}.py"]
    if not named or command.tool in ("megatron", "trainer"):
        return launcher.path, {}
    if found := reading.files.referred(named[0], launcher.path):
        return found
    shown = Entry(launcher, "", named[0], "file").place.value
    raise InputError(f"{launcher.path}: names {shown}, which is not beside it or above it. Give that file.", "config")


def _typed_value(value: object, path: Path) -> object:
    """A flag may hold a table, as JSON."""
    if isinstance(value, str) and value.startswith('{"') and UNKNOWN not in value:
        return parse_json(value, path)
    return None if value in ("null", "None") else value


def _read_script(reading: ConfigReading, path: Path, script: Script) -> None:
    command = training_command(script, path)
    launcher = read_launcher(reading, path, script, command)
    skipped = {*launcher.values, "--config-file", "--job.config-file"}
    flags: dict[str, object] = {flag: value for flag, value in command.flags.items() if flag not in skipped}
    if command.tool != "megatron":
        flags = {flag.lstrip("-").replace("-", "_"): value for flag, value in flags.items()}
        flags |= {key: value for key, value in command.assignments.items() if not key.isupper()}
        flags = flatten({key: _typed_value(value, path) for key, value in flags.items()})
    if command.tool == "trl" and command.verb:
        flags["trl"] = command.verb
    source = _read(
        reading, command.tool, *_named_config(reading, launcher, command), FileKeys(reading, "", path, flags)
    )
    named = command.flags.get("--config-file")
    if isinstance(named, str) and (found := Entry(source, "--config_file", named.split()[0], "file").file("sharding")):
        read_accelerate(reading.open("accelerate", *found))


def read_files(reading: ConfigReading, paths: list[Path]) -> None:
    loaded = [(path, reading.files.load(path)) for path in paths]
    mappings = [(_dialect_of(values, path), path, values) for path, values in loaded if not isinstance(values, Script)]
    for path, script in loaded:
        if isinstance(script, Script):
            _read_script(reading, path, script)
    for dialect, path, values in sorted(mappings, key=lambda entry: list(READERS).index(entry[0])):
        _read(reading, dialect, path, values)
    if reading.tool in ("trl", "trainer"):
        read_weights(next(source for source in reading.sources if source.dialect == reading.tool))
