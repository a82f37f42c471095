"""The bundled models. Each is a short config in `_data/models.toml`, read like any other."""

import re
from functools import cache

from ridgeline._base.files import JsonObject, bundled_toml


@cache
def catalog_configs() -> dict[str, JsonObject]:
    """By name. `hub` is the model's Hugging Face id, and `source` says where its shape was read."""
    configs: dict[str, JsonObject] = {}
    for name, entry in bundled_toml("models").items():
        base = configs[entry["like"]] if "like" in entry else {}
        configs[name] = {key: value for key, value in base.items() if key not in ("hub", "also")} | entry
        configs[name].pop("like", None)
    return configs


def _plain(name: str) -> str:
    """Without what people spell freely: case, separators, and the suffix of a chat tune, which has the same shape."""
    return re.sub(r"[-_ ]", "", re.sub(r"(-(instruct|chat|it|hf))+$", "", name.strip().lower()))


@cache
def _keys_by_plain_name() -> dict[str, str]:
    """Of two entries with one name, the first has it."""
    configs = reversed(catalog_configs().items())
    return {_plain(name): key for key, each in configs for name in (key, each.get("hub", key), *each.get("also", ()))}


def catalog_name(name: str) -> str | None:
    return _keys_by_plain_name().get(_plain(name))
