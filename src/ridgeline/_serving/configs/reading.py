"""Turns one command's flags into Ridgeline's options, and keeps account of every flag."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from ridgeline._base.errors import InputError, Problem
from ridgeline._base.script_words import UNKNOWN
from ridgeline._base.secrets import redacted
from ridgeline._serving.configs.call import EngineCall, engine_flags
from ridgeline._serving.launch.refusals import Role
from ridgeline._spec.config_facts import ConfigKey, ConfigSetting, UnpricedKey

_SCALES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}  # as vLLM has them
_LONGEST_SHOWN = 120


def shown(key: ConfigKey) -> ConfigKey:
    """Without credentials, and as plain JSON."""
    if isinstance(key.value, bool | int) or (isinstance(key.value, float) and math.isfinite(key.value)):
        return key
    start = f"--{key.key.lstrip('-').replace('.', '-')[-40:]} "
    text = redacted(start + str(key.value).replace(UNKNOWN, "")).removeprefix(start)
    return replace(key, value=text[:_LONGEST_SHOWN])


def whole_number(key: ConfigKey | None) -> int | None:
    """None if there is no key, or it holds something else."""
    return int(str(key.value)) if key and re.fullmatch(r"[0-9]{1,18}", str(key.value)) else None


@dataclass
class PoolReading:
    call: EngineCall
    flags: Mapping[str, object]  # what the user typed, which need not be settled by the file
    settings: dict[str, ConfigSetting] = field(default_factory=dict)
    role: Role | None = None
    copies: int = 1  # of the model, behind one command
    longest: ConfigKey | None = None  # the most tokens of a request; 0 where the engine fits that to its cache
    cache_limit: ConfigKey | None = None  # the tokens of the whole cache
    _asked: set[str] = field(default_factory=set)
    _unpriced: list[UnpricedKey] = field(default_factory=list)

    def key(self, name: str) -> ConfigKey | None:
        """Marks it as read."""
        self._asked.add(name)
        return self.call.keys.get(name)

    def text(self, name: str, option: str | None = None) -> str | None:
        """None if it is left out, or if only a run could tell and no `option` rests on it."""
        if (key := self.key(name)) is None:
            return None
        if UNKNOWN not in (text := str(key.value).strip()):
            return text
        if option is None:
            self.unpriced(name)
        elif option not in self.flags:
            raise InputError([Problem(f"is needed, since {key.key} in {key.file} is {shown(key).value}.", option)])
        return None

    def number(self, name: str, option: str | None = None) -> float | None:
        if (text := self.text(name, option)) is None:
            return None
        if not (match := re.fullmatch(r"(-?(?:\d{1,15}\.?\d*|\.\d+))([kmgKMG]?)", text)):
            raise self.refusal(name, "a number")
        return float(match[1]) * _SCALES[match[2]]

    def whole(self, name: str, option: str | None = None, least: int = 1) -> int | None:
        number = self.number(name, option)
        if number is not None and (number < least or not number.is_integer()):
            raise self.refusal(name, f"a whole number of at least {least}")
        return None if number is None else int(number)

    def switch(self, name: str) -> bool | None:
        if (text := self.text(name)) is None:
            return None
        if text.lower() not in ("true", "false", "1", "0"):
            raise self.refusal(name, "no value")
        return text.lower() in ("true", "1")

    def refusal(self, name: str, wanted: str) -> InputError:
        key = shown(self.call.keys[name])
        has = "has no value" if key.value is True else f"is {key.value!r}"
        return InputError(f"{key.file}: {key.key} {has}, and takes {wanted}.", "config")

    def sets(self, option: str, value: object, name: str) -> None:
        if value is not None and (key := self.key(name)):
            self.settings[option] = ConfigSetting(option, value, shown(key), "file")

    def infers(self, option: str, value: object, key: ConfigKey) -> None:
        self.settings[option] = ConfigSetting(option, value, shown(key), "inferred")

    def leaves_out(self, key: ConfigKey, priced_as: str | None = None) -> None:
        self._unpriced.append(UnpricedKey(**vars(shown(key)), priced_as=priced_as))

    def keep_only(self, *options: str) -> None:
        dropped = [self.settings.pop(option) for option in list(self.settings) if option not in options]
        self._unpriced += [UnpricedKey(**vars(each.source)) for each in dropped if each.value != 1]

    def unpriced(self, name: str, priced_as: str | None = None) -> None:
        if key := self.key(name):
            self.leaves_out(key, priced_as)

    def under(self, prefix: str) -> list[str]:
        return [name for name in self.call.keys if name.startswith(prefix)]

    def accept(self, *names: str) -> None:
        """They belong to a setting that was read."""
        for name in names:
            self.key(name)

    def _leftovers(self) -> Iterator[tuple[ConfigKey, bool]]:
        """Each with whether it is harmless."""
        patterns = [*engine_flags()["any"]["harmless"], *engine_flags()[self.call.engine]["harmless"]]
        for name, key in self.call.keys.items():
            if name not in self._asked:
                yield key, any(fnmatchcase(name, pattern) for pattern in patterns)

    @property
    def harmless(self) -> list[str]:
        return [key.key for key, harmless in self._leftovers() if harmless]

    @property
    def unpriced_keys(self) -> list[UnpricedKey]:
        file, rules = str(self.call.place.file), engine_flags()["any"]
        keys = [key for key, harmless in self._leftovers() if not harmless]
        keys += [ConfigKey(file, word, "not known") for word in self.call.unknown]
        for name, value in self.call.place.variables.items():
            named, excepted = (
                any(fnmatchcase(name, each) for each in rules[kind]) for kind in ("variables", "harmless_variables")
            )
            if named and not excepted and name not in engine_flags()[self.call.engine].get("flag_variables", ()):
                keys.append(ConfigKey(file, name, value))
        return [*self._unpriced, *(UnpricedKey(**vars(shown(key))) for key in keys)]
