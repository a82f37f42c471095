"""Which weights a name asks for. Several checkpoints can have one catalog model's shape."""

import re
from functools import cache

from ridgeline._base.files import bundled_toml
from ridgeline._spec.model import Model
from ridgeline._spec.models.catalog import catalog_configs

_TUNES = ("instruct", "chat", "it")


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.strip().lower().removesuffix("-hf"))


@cache
def _listed() -> dict[str, str]:
    return {_plain(name): hub for hub, names in bundled_toml("checkpoints").items() for name in (hub, *names)}


def _tuned(name: str) -> str | None:
    return next(filter(None, (_listed().get(_plain(name) + tune) for tune in _TUNES)), None)


def asked_checkpoint(typed: str, key: str) -> str | None:
    """The Hugging Face id for what was typed, which the catalog takes for `key`. None rather than other weights."""
    hub, plain = catalog_configs()[key].get("hub"), _plain(typed)
    if plain in _listed():
        return _listed()[plain]
    if "/" in typed:
        return hub if hub and plain == _plain(hub) else typed.strip()
    if _plain(key).startswith(plain) or (hub and plain in _plain(hub)):
        return hub
    untuned = re.sub(rf"(-({'|'.join(_TUNES)}))+$", "", typed.strip().lower().removesuffix("-hf"))
    if hub and _plain(key).startswith(_plain(untuned)) and hub.lower().endswith(tuple(f"-{tune}" for tune in _TUNES)):
        return hub
    return _tuned(untuned) if _plain(untuned) != plain else None


def chat_checkpoint(checkpoint: str, key: str) -> str | None:
    """The tune for chat, if `checkpoint` is the catalog's base model."""
    return _tuned(key) if checkpoint == catalog_configs().get(key, {}).get("hub") else None


def asked_name(model: Model) -> str:
    """The checkpoint's own name, where it only borrows the shape of a catalog model."""
    entry, hub_id = catalog_configs().get(model.name), re.fullmatch(r"\w[\w.-]*/([\w.:-]+)", model.checkpoint or "")
    return hub_id[1] if entry and hub_id and model.checkpoint != entry.get("hub") else model.name
