"""Carries the first release's calibrations over to today's constants, so that they correct as much as they did."""

import math
from typing import TYPE_CHECKING

from ridgeline._base.files import bundled_toml
from ridgeline._cost.constants import default_constants, generic_name

if TYPE_CHECKING:
    from ridgeline._cost.calibration_file import Calibration

_EVERY_PROFILE = "@*"


def migrated_values(calibration: "Calibration") -> dict[str, float]:
    release = bundled_toml("first-calibrations")
    values: dict[str, float] = {}
    factors: dict[tuple[str, str], list[float]] = {}  # by the new name and the old generic one
    for name, value in calibration.constants.items():
        generic, at, profile = name.partition("@")
        then = release["defaults"].get(generic)
        if not then or (calibration.defaults != release["digest"] and generic not in release["renamed"]):
            values[name] = value
            continue
        for target in release["renamed"].get(generic, [generic]):
            new_name = target if target.endswith(_EVERY_PROFILE) else target + at + profile
            factors.setdefault((new_name, generic), []).append(value / then.get(profile, then["generic"]))

    defaults = default_constants()
    named = {*defaults.values, *values, *(name for name, _ in factors if not name.endswith(_EVERY_PROFILE))}
    for (target, _), found in factors.items():
        # Old profiles that became one share their mean. Old constants that became one multiply, as they did.
        factor = math.prod(each ** (1 / len(found)) for each in found)
        for name in named:
            if target in (name, generic_name(name) + _EVERY_PROFILE):
                values[name] = values.get(name, defaults.value(name)) * factor
    return values
