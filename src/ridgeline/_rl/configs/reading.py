"""Collects a workload's keys from a config's, and remembers where each came from."""

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._rl.configs.hydra import Keys
from ridgeline._spec.config_facts import ConfigKey, ConfigSetting, Origin, UnpricedKey
from ridgeline._spec.config_model import find_model
from ridgeline._spec.models import catalog_configs

MEGATRON_AXES = {"tp": "tensor_model", "pp": "pipeline_model", "cp": "context", "ep": "expert_model"}


class Reading:
    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.settings: dict[str, ConfigSetting] = {}
        self.unpriced: list[UnpricedKey] = []
        self.warnings: list[str] = []
        if keys.unset_variables:
            self.warnings.append(f"{keys.file} is read with {show.listing(keys.unset_variables[:6])} unset.")
        if keys.unread:
            self.warnings.append(f"{keys.unread} was not found, so defaults stand in for it. Put it beside the script.")

    def value(self, key: str, default: object = None) -> object:
        return default if (found := self.keys.resolved(key)) in (None, "???") else found

    def count(self, key: str, default: int | None = None) -> int:
        """Without a default, the key is needed."""
        value = self.value(key, default)
        if isinstance(value, str) and value.isdecimal():
            value = int(value)
        if type(value) is not int or value < 0:
            raise self.keys.refusal(key, "is missing" if value is None else f"is {value!r}, which is no whole number")
        return value

    def is_on(self, key: str, default: bool = False) -> bool:
        value = self.value(key, default)
        if str(value).lower() not in ("true", "false", "0", "1"):
            raise self.keys.refusal(key, f"is {value!r}, which is neither true nor false")
        return str(value).lower() in ("true", "1")

    def put(self, option: str, value: object, key: str | None) -> None:
        if value is not None:
            source = ConfigKey(str(self.keys.file), key or "", self.value(key) if key else None)
            origin: Origin = "inferred" if key is None else "default" if source.value is None else "file"
            self.settings[option] = ConfigSetting(option, value, source, origin)

    def take(self, option: str, key: str, default: int | None = None) -> int:
        self.put(option, count := self.count(key, default), key)
        return count

    def model(self, key: str) -> None:
        if not (name := self.value(key)):
            raise self.keys.refusal(key, "is missing")
        try:
            model, by_name = find_model([str(name)], self.keys.file)
        except InputError as error:
            self.warnings.append(f"{key} is {name}, which is not known here. {error}")
            return
        if by_name:
            self.warnings.append(f"{name} is taken to have the shape of {model.name}, by its name.")
        bundled = model.config == catalog_configs().get(model.name)
        self.put("rl.model", model.name if bundled else model.checkpoint or str(self.keys.file.parent / str(name)), key)

    def not_priced(self, *keys: str, unless: object = False) -> None:
        """Settings that change speed or memory, where they differ from `unless`."""
        for key in keys:
            if (value := self.keys.values.get(key)) not in (None, unless, "null"):
                self.unpriced.append(UnpricedKey(str(self.keys.file), key, value))
