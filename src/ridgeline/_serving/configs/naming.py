"""From what a config calls its model and its accelerator to the catalog's."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._serving.launch.server import CHECKPOINT, GGUF_FILE
from ridgeline._spec.catalog_entries import find_key
from ridgeline._spec.config_facts import ConfigKey
from ridgeline._spec.config_model import find_model, namesake
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model
from ridgeline._spec.precision import PRECISIONS
from ridgeline._spec.price_list import catalog_prices

# How publishers name a copy in another precision, in order.
_QUANTIZED = {
    "mxfp4": "mxfp4",
    "(?:nv)?fp4": "fp4",
    "fp8": "fp8",
    r"(?:quantized\.)?w8a8|(?:gptq-)?int8|q8_0": "int8",
    r"(?:quantized\.)?w4a16|awq|gptq|int4|q4_\w+": "int4",
    "bnb-4bit": "nf4",
    "bf16": "bf16",
    "fp?16": "fp16",
}
_SUFFIX = re.compile(rf"(?i)[-_.](?:{'|'.join(_QUANTIZED)})(?:[-_](?:dynamic|block|int4|awq|marlin))*$")
_GGUF_REPOSITORY, _USUAL_GGUF = re.compile(r"(?i)([\w.-]+/[\w.-]+)-GGUF(?::([\w-]+))?"), "Q4_K_M"  # llama.cpp's default
_HUB_CACHE = re.compile(r"models--([\w.-]+?)--([\w.-]+)")
_LABEL_TRIMMINGS = re.compile(r"(?i)-mega(?=-)|[-_]oam$")
_INSTANCE_TRIMMINGS = re.compile(r"^standard_|\.\d*xlarge$")  # Azure's prefix, and a size within one of AWS's families
_LABELS = {"nvidia-tesla-a100": "a100-sxm-40gb"}  # Google's name for the smaller part


@dataclass(frozen=True)
class NamedModel:
    model: Model
    by_name: bool = False  # it is not in the catalog, and has the name of a model that is


def _quantized_namesake(name: str) -> Model | None:
    name = name.rstrip("/").removesuffix(".gguf")
    if not (suffix := _SUFFIX.search(name)) or not (known := namesake(name[: suffix.start()])):
        return None
    precision = next(value for sign, value in _QUANTIZED.items() if re.search(sign, suffix[0].lower()))
    return replace(load_model(known), precision=PRECISIONS[precision])


def _shape(names: list[str], file: Path) -> NamedModel:
    places = [file.parent / names[0], Path(names[0])]
    if gguf := next((each for each in places if each.suffix == ".gguf" and os.path.isfile(each)), None):  # noqa: PTH113
        return NamedModel(load_model(gguf))
    at_hand = any(os.path.isfile(each / "config.json") for each in places)  # noqa: PTH113
    repository = _GGUF_REPOSITORY.fullmatch(names[0])
    name = f"{repository[1]}-{repository[2] or _USUAL_GGUF}.gguf" if repository else names[0]
    if not at_hand and not namesake(name) and (quantized := _quantized_namesake(name)):
        return NamedModel(quantized, by_name=True)
    if re.search(r"(?i)q\d\w*\.gguf$", name):
        raise InputError("Its name does not say how large its weights are. Give the GGUF file itself.")
    return NamedModel(*find_model([names[0].removesuffix(".gguf"), *names[1:]], file))


def named_model(key: ConfigKey, hints: list[str]) -> NamedModel:
    """With the checkpoint as the file has it. `hints` are other names for it, such as the one that clients use."""
    checkpoint = str(key.value)
    cached = _HUB_CACHE.search(checkpoint)
    try:
        found = _shape([f"{cached[1]}/{cached[2]}" if cached else checkpoint, *hints], Path(key.file))
    except InputError as error:
        cause = " ".join(problem.cause for problem in error.problems)
        raise InputError(f"is needed, since {key.key} in {key.file} is {checkpoint}. {cause}", "model") from None
    if checkpoint in (CHECKPOINT, GGUF_FILE):
        return NamedModel(replace(found.model, checkpoint=None))
    by_hint = bool(hints) and not namesake(checkpoint) and namesake(found.model.name) in map(namesake, hints)
    return NamedModel(replace(found.model, checkpoint=checkpoint), found.by_name or by_hint)


def _in_instance(name: str) -> str | None:
    """The accelerator of a cloud's instance type."""
    family = _INSTANCE_TRIMMINGS.sub("", name.lower())
    sold = (price for price in catalog_prices() if _INSTANCE_TRIMMINGS.sub("", price.instance.lower()) == family)
    return next((price.accelerator for price in sold if family), None)


def named_hardware(key: ConfigKey) -> str:
    """The catalog's keys for a node label's values, with commas."""
    labels = [label.strip() for label in str(key.value).split(",")]
    keys = [_LABELS.get(label) or find_key(_LABEL_TRIMMINGS.sub("", label)) or _in_instance(label) for label in labels]
    if not all(keys):
        raise InputError(f"is needed, since {key.key} in {key.file} is {key.value}, which the catalog lacks.", "on")
    return ",".join(dict.fromkeys(filter(None, keys)))


def recorded_model(name: str | None, file: str) -> Model:
    if name is None:
        raise InputError(f"is needed, since {file} names no model.", "model")
    return named_model(ConfigKey(file, "the model", name), []).model
