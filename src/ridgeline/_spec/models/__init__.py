"""From what a user calls a model (a catalog name, a config.json, a folder, a GGUF file or a hub id) to its shapes."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from ridgeline._base.errors import InputError, suggest
from ridgeline._base.files import read_json
from ridgeline._spec.model import Model
from ridgeline._spec.models.catalog import catalog_configs, catalog_name
from ridgeline._spec.models.checkpoint import asked_checkpoint
from ridgeline._spec.models.hub import QUANTIZER_FILE, download_config
from ridgeline._spec.models.reader import model_from_config

__all__ = ["catalog_configs", "load_model", "model_from_config"]

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@cache
def _bundled(name: str, image_size: int | None) -> Model:
    return model_from_config(catalog_configs()[name] | _resized(image_size), name)


def _resized(image_size: int | None) -> dict[str, int]:
    return {"image_size": image_size} if image_size else {}


def _from_file(path: Path, name: str, image_size: int | None) -> Model:
    config = read_json(path)
    if "_class_name" in config and "model_type" not in config:
        from ridgeline._spec.models.diffusion import read_diffusion, with_pipeline

        return read_diffusion(with_pipeline(config, path), name, path)
    # timm's configs name a design and give no sizes.
    if "model_type" not in config and (design := catalog_name(str(config.get("architecture")))):
        config = catalog_configs()[design] | {"num_labels": config.get("num_classes") or 1}
    config |= _resized(image_size)
    beside = path.with_name(QUANTIZER_FILE)
    if path.name == "config.json" and not config.get("quantization_config") and beside.is_file():
        config["quantization_config"] = read_json(beside)
    return model_from_config(config, name, place=path)


def load_model(
    name_or_path: str | os.PathLike[str], option: str | None = "model", image_size: int | None = None
) -> Model:
    """A file comes before a catalog name, and that before the hub. `image_size` resizes a vision model's input."""
    text = str(name_or_path).strip()
    path, known = Path(os.path.expanduser(text)), catalog_name(text)  # noqa: PTH111  Path raises on an unknown user
    # os.path answers False, where Path raises, for a name too long or a folder closed to us.
    is_folder, exists = bool(text) and os.path.isdir(path), bool(text) and os.path.exists(path)  # noqa: PTH110, PTH112
    configs = (path / "config.json", path / "transformer" / "config.json", path / "unet" / "config.json")
    if is_folder and (config := next(filter(os.path.exists, configs), None)):
        folder = path.resolve()
        return replace(_from_file(config, folder.name, image_size), checkpoint=str(folder))
    if exists and not is_folder and path.suffix.lower() == ".gguf":
        from ridgeline._spec.models.gguf_model import read_gguf

        return read_gguf(path)
    if exists and not is_folder:
        folder = path.absolute().parent
        folder = folder.parent if folder.name == "transformer" else folder
        return _from_file(path, folder.name if path.stem == "config" else path.stem, image_size)
    if known:
        return replace(_bundled(known, image_size), checkpoint=asked_checkpoint(text, known))
    from ridgeline._spec.models.diffusion import diffusion_configs, diffusion_name, read_diffusion, unsupported

    if denoiser := diffusion_name(text):
        return read_diffusion(diffusion_configs()[denoiser], denoiser)
    if why := unsupported(text):
        raise InputError(why, option)
    if is_folder:
        raise InputError(f"{path}: this folder has no config.json.", option)
    if text.lower().endswith((".json", ".gguf")) or ("/" in text and not _HUB_ID.fullmatch(text)):
        raise InputError(f"{text}: no such file or folder.", option)
    if "/" in text:
        return replace(_from_file(download_config(text, option), text, image_size), checkpoint=text)
    names = [*catalog_configs(), *diffusion_configs()]
    containing = [name for name in names if text.lower() in name]
    hint = "`ridgeline catalog models` lists them. A config.json, its folder or a Hugging Face id also works."
    raise InputError(f"unknown model {text[:80]!r}. {suggest(text[:80], containing or names)} {hint}", option)
