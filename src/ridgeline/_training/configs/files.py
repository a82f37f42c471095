"""Finds and parses a job's files, each once."""

import os
import re
from pathlib import Path

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject, as_typed, parse_json, read_text, read_toml
from ridgeline._base.script import Script, parse_script
from ridgeline._base.script_words import UNKNOWN
from ridgeline._base.yaml_file import parse_yaml
from ridgeline._spec.config_facts import flatten
from ridgeline._training.configs.python_recipe import parse_recipes

_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".sub", ".job", ".pbs")
_LOOKS_LIKE_SCRIPT = re.compile(r"(?m)\A#!|^#SBATCH|^(export )?\w+=|^(torchrun|python3?|deepspeed|accelerate|srun) ")
_REFERENCE = re.compile(r"\$\{([^${}]*)\}")
_MOST_REFERENCES = 8  # in a chain


def _zero(stage: int, offloaded: list[str]) -> dict[str, object]:
    return {"zero_optimization": {"stage": stage, **{part: {"device": "cpu"} for part in offloaded}}}


# What LLaMA-Factory's own DeepSpeed files choose. An edit may name one; a user's config must come with its file.
_SHIPPED = {
    f"examples/deepspeed/ds_z{stage}{suffix}_config.json": _zero(stage, offloaded)
    for stage, parts in ((2, ["offload_optimizer"]), (3, ["offload_optimizer", "offload_param"]))
    for suffix, offloaded in (("", []), ("_offload", parts))
}


def interpolated(values: JsonObject) -> dict[str, object]:
    """With OmegaConf's `${other.key}` filled in. Its resolvers, such as `${oc.env:NAME}`, are left unknown."""
    flat = flatten(values)

    def resolved(value: object) -> object:
        for _ in range(_MOST_REFERENCES):
            if not isinstance(value, str) or not (whole := _REFERENCE.fullmatch(value)) or whole[1] not in flat:
                break
            value = flat[whole[1]]
        if not isinstance(value, str) or value.count("${") > _MOST_REFERENCES:
            return value
        text = _REFERENCE.sub(lambda match: str(flat.get(match[1], match[0]))[:1000], value)
        return UNKNOWN + text if "${" in text or text == "???" else text

    return {key: resolved(value) for key, value in flat.items()}


class ConfigFiles:
    def __init__(self) -> None:
        self.texts: dict[Path, str] = {}
        self.parsed: dict[Path, JsonObject | Script] = {}

    def load(self, path: Path) -> JsonObject | Script:
        if path not in self.parsed:
            if path not in self.texts:
                self.texts[path] = read_text(path, limits.JOB_CONFIG_BYTES)
            self.parsed[path] = self._parse(self.texts[path], path)
        return self.parsed[path]

    def _parse(self, text: str, path: Path) -> JsonObject | Script:
        suffix = path.suffix.lower()
        if suffix == ".toml":
            return read_toml(path)
        if suffix == ".json" or text.lstrip().startswith("{"):
            return parse_json(text, path)
        if suffix == ".py":
            return parse_recipes(text, path)
        if suffix in _SCRIPT_SUFFIXES or (suffix not in (".yml", ".yaml") and _LOOKS_LIKE_SCRIPT.search(text)):
            script = parse_script(as_typed(text), path)
            self.texts |= {Path(name): content for name, content in script.written.items()}
            return script
        return parse_yaml(text, path)

    def locate(self, name: str, referrer: Path) -> Path | None:
        """Tools look from the folder that they run in, which may be this one, the config's, or one above that."""
        path = Path(os.path.expanduser(name))  # noqa: PTH111  Path raises on an unknown user
        if path in self.texts:
            return path
        if UNKNOWN in name:  # as in $HERE/ds.json
            path = Path(name.rpartition(UNKNOWN)[2].partition("/")[2] or UNKNOWN)
        places = [referrer.parent / path, path, *(folder / path for folder in referrer.absolute().parent.parents)]
        # os.path answers False, where Path raises, for a name too long or a folder closed to us.
        return next((place for place in [*places, referrer.parent / path.name] if os.path.isfile(place)), None)  # noqa: PTH113

    def referred(self, name: str, referrer: Path, shipped: bool = False) -> tuple[Path, JsonObject] | None:
        if (path := self.locate(name, referrer)) is None:
            return (Path(name), _SHIPPED[name]) if shipped and name in _SHIPPED else None
        if isinstance(values := self.load(path), Script):
            raise InputError(f"{path}: is a script, where {referrer} needs a config.")
        return path, values
