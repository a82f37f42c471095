"""What is learnt from a job's config files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# The file states it; the tool's default applies; or the file implies it, as a comment or a tokenizer's name can.
Origin = Literal["file", "default", "inferred"]


@dataclass(frozen=True)
class ConfigKey:
    """A key as the tool spells it, with dots between its levels. In an edit, None removes the key."""

    file: str
    key: str
    value: object


@dataclass(frozen=True)
class ConfigSetting:
    """One of Ridgeline's options, and the key that it comes from."""

    option: str
    value: object
    source: ConfigKey
    origin: Origin


@dataclass(frozen=True)
class UnpricedKey(ConfigKey):
    """It may change memory or speed, and the cost model has no term for it."""

    priced_as: str | None = None  # None: as if it were left out


@dataclass(frozen=True)
class RefusedKey(ConfigKey):
    """The tool would not start with it. The job is priced all the same."""

    needs: str | None = None  # another setting; None if the release that was checked has dropped the key


@dataclass(frozen=True)
class ImportedConfig:
    """What another tool's config gives a workload. A setting's option is a key such as `rl.prompts`."""

    tool: str
    file: str
    settings: tuple[ConfigSetting, ...]
    unpriced: tuple[UnpricedKey, ...]
    warnings: tuple[str, ...]


def flatten(values: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
