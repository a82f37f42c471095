"""Quantities as people type them. The parser knows the kind that it expects, so `70B` is a count and `Gb` is bits."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from ridgeline._base.errors import InputError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
MINUTE_S, HOUR_S, DAY_S, YEAR_S = 60.0, 3600.0, 86400.0, 365 * 86400.0
KWH_J = 3.6e6

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}
_BINARY = {"Ki": KIB, "Mi": MIB, "Gi": GIB, "Ti": TIB, "Pi": 2**50}
_BYTES = {f"{prefix}B": scale for prefix, scale in (_DECIMAL | _BINARY).items()}
_BIT_RATES = {f"{p}{unit}": scale / 8 for p, scale in _DECIMAL.items() for unit in ("b/s", "bit/s", "bps")}
_COUNTS = {"": 1.0, "k": 1e3, "ki": KIB, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_TIMES = {
    name: scale
    for names, scale in {
        "ns": 1e-9,
        "us \u00b5s \u03bcs": 1e-6,
        "ms msec": 1e-3,
        "s sec second seconds": 1.0,
        "min minute minutes": MINUTE_S,
        "h hr hour hours": HOUR_S,
        "d day days": DAY_S,
        "week weeks": 7 * DAY_S,
        "month months": YEAR_S / 12,
        "y yr year years": YEAR_S,
    }.items()
    for name in names.split()
}
_RATES = {f"{count}/{time}": many / long for count, many in _COUNTS.items() for time, long in _TIMES.items()}
_NUMBER = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(.*)")
_GROUPED = re.compile(r"\d{1,3}(,\d{3}){2,}(?!\d)")


@dataclass(frozen=True)
class Kind:
    """A kind of quantity. A bare number is accepted only if "" is one of its units."""

    name: str
    example: str
    units: dict[str, float]
    case_matters: bool = False


COUNT = Kind("a count", "512, 7B or 15T", _COUNTS)
BYTES = Kind("a size", "80GB or 1GiB", _BYTES | {"bytes": 1.0}, case_matters=True)
BANDWIDTH = Kind(
    "a bandwidth",
    "400Gb/s (bits) or 50GB/s (bytes)",
    {f"{unit}/s": scale for unit, scale in _BYTES.items()} | _BIT_RATES,
    case_matters=True,
)
TIME = Kind("a time", "500ms, 30min or 90 days", _TIMES)
RATE = Kind("a rate", "50 or 600/s", _COUNTS | _RATES | {"rps": 1.0, "req/s": 1.0, "fps": 1.0})
POWER = Kind("a power", "700W, 40kW or 2MW", {f"{p}W": s for p, s in _DECIMAL.items()} | {"kw": 1e3}, True)
FLOPS = Kind(
    "an arithmetic rate",
    "989 TFLOP/s",
    {f"{p.lower()}{unit}": s for p, s in _DECIMAL.items() for unit in ("flop/s", "flops", "op/s", "ops")},
)
SHARE = Kind("a share", "80% or 0.8", {"": 1.0, "%": 0.01})
MONEY = Kind("an amount of US dollars", "2.50, $30k or $1.5M", _COUNTS)
DISTANCE = Kind("a distance", "800 km", {"m": 1.0, "km": 1e3, "mi": 1609.344, "miles": 1609.344})


def parse(value: object, kind: Kind, option: str | None = None, *, allow_zero: bool = False) -> float:
    """The positive quantity that `value` spells, in base units."""

    def refuse(cause: str) -> InputError:
        return InputError(f"{value!r} {cause}. Write {kind.name} such as {kind.example}.", option)

    text = re.sub(r"\s+", "", str(value))
    if kind is MONEY:
        text = re.sub(r"\$|usd", "", text, flags=re.IGNORECASE)
    # One comma may be a decimal comma; two or more can only group thousands.
    text = _GROUPED.sub(lambda match: match[0].replace(",", ""), text)
    if "," in text:
        raise refuse("has a comma, which could mark thousands or decimals")
    if not (match := _NUMBER.fullmatch(text)):
        raise refuse("is not a number")
    unit = match[2] if kind.case_matters else match[2].lower()
    if unit not in kind.units:
        if not unit:
            raise refuse("has no unit")
        bits = kind.case_matters and "b" in unit
        raise refuse(f"has the wrong unit{' (b is bits, B is bytes)' if bits else ''}")
    number = float(match[1].replace("_", "")) * kind.units[unit]
    if not math.isfinite(number) or number > 1e30:
        raise refuse("is too large")
    if number < 0 or (number < 1e-30 and not allow_zero):
        raise refuse("must be zero or more" if allow_zero else "must be more than zero")
    return number


def parse_signed(value: object, size: Callable[[str], float]) -> float:
    """A change, up or down. `size` reads what follows the sign."""
    text = str(value).strip().replace("\u2212", "-")
    return -size(text[1:]) if text.startswith("-") else size(text)


def parse_whole(value: object, option: str | None = None, *, allow_zero: bool = False) -> int:
    number = parse(value, COUNT, option, allow_zero=allow_zero)
    if not math.isclose(number, round(number), rel_tol=1e-12):
        raise InputError(f"{value!r} is not a whole number. The nearest is {max(1, round(number))}.", option)
    return round(number)
