"""The model's constants: declared with their meaning in `_data/constants/AREA.toml`, fitted into `AREA.fitted.json`.

`training.launch_s` is the generic value, and `training.launch_s@megatron` that of one profile: a software stack, an
engine or an accelerator family. A profile with no value of its own gets the generic one.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, cast

from ridgeline._base.arrays import Values
from ridgeline._base.files import DATA, bundled_toml

if TYPE_CHECKING:
    from ridgeline._cost.calibration_file import Calibration

FOLDER = DATA / "constants"


@dataclass(frozen=True)
class Declaration:
    value: float  # before any fit
    meaning: str  # with its source, if it is not fitted
    assumed: bool = False  # no source gives the value
    spread: float = 0.0  # doubt about `value`, as a standard deviation of its logarithm; 0 is never fitted
    profile_spread: float = 0.0  # how far profiles differ from the generic value, on the same scale
    source_spread: float = 0.0  # how far clusters differ: each source has a value of its own, but only while fitting
    fault: float = 0.0  # where `value` is 0, as on a sound cluster, what the fit of one source starts from
    most: float = math.inf  # a physical ceiling
    profiles: Mapping[str, float] = field(default_factory=dict)  # what is known of a profile before any fit


@dataclass(frozen=True)
class Constants:
    # Floats. While fitting they may be columns of trial values, which broadcast against the runs.
    values: Mapping[str, Values]
    calibration: "Calibration | None" = None  # the user's, if one is in use
    calibration_file: str | None = None
    reads: set[str] | None = field(default=None, compare=False)  # when a set, collects the names asked for

    def get(self, name: str, profile: str | None = None) -> float:
        specific = f"{name}@{profile}" if profile else name
        if self.reads is not None:
            self.reads.add(specific)
        return self.value(specific)

    def value(self, name: str) -> float:
        """By its whole name, with any profile."""
        return cast("float", self.values[name if name in self.values else generic_name(name)])

    def has_profile(self, area: str, profile: str) -> bool:
        start, end = f"{area}.", f"@{profile}"
        return any(key.endswith(end) and key.startswith(start) for key in self.values)

    def with_values(self, values: Mapping[str, Values]) -> "Constants":
        return replace(self, values={**self.values, **values})


@cache
def declarations() -> dict[str, Declaration]:
    return {
        f"{path.stem}.{name}": Declaration(**entry)
        for path in sorted(FOLDER.glob("*.toml"))
        for name, entry in bundled_toml(f"constants/{path.stem}").items()
    }


def generic_name(name: str) -> str:
    return name.partition("@")[0]


def declaration_of(name: str) -> Declaration:
    return declarations()[generic_name(name)]


def declared_values() -> dict[str, float]:
    """Every constant as it stands before any fit."""
    values = {}
    for name, declaration in declarations().items():
        values[name] = declaration.value
        values |= {f"{name}@{profile}": value for profile, value in declaration.profiles.items()}
    return values


@cache
def default_constants() -> Constants:
    values = declared_values()
    for path in sorted(FOLDER.glob("*.fitted.json")):
        values |= json.loads(path.read_text(encoding="utf-8"))["values"]
    return Constants(values)
