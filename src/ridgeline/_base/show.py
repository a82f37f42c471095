"""Quantities as people read them: three figures and a unit. A missing figure is "unknown", never 0."""

import math
from collections.abc import Callable, Iterable, Sequence

from ridgeline._base.units import DAY_S, GIB, HOUR_S, KIB, KWH_J, MIB, MINUTE_S, YEAR_S

UNKNOWN = "unknown"
_PREFIXES = (("", 1.0), ("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("P", 1e15), ("E", 1e18))


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if abs(value) >= 1e15 or 0 < abs(value) < 1e-4:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _scaled(value: float | None, units: Sequence[tuple[str, float]]) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    unit, scale = next((entry for entry in reversed(units) if abs(value) >= 0.9995 * entry[1]), units[0])
    return f"{number(value / scale)}{unit}"


def _metric(value: float | None, unit: str) -> str:
    return _scaled(value, [(f" {prefix}{unit}", scale) for prefix, scale in _PREFIXES])


def prefixed(value: float) -> str:
    """Where a heading has the unit."""
    return _metric(value, "").strip()


def count(value: float | None) -> str:
    if value is not None and abs(value) < 1e6:
        return number(value)
    return _scaled(value, (("M", 1e6), ("B", 1e9), ("T", 1e12)))


def size(value_bytes: float | None) -> str:
    return _metric(value_bytes, "B")


def binary_size(value_bytes: float) -> str:
    """For limits, which are powers of two."""
    return _scaled(value_bytes, ((" B", 1.0), (" KiB", KIB), (" MiB", MIB), (" GiB", GIB)))


def gib(value_bytes: float | None) -> str:
    """Device memory is shown in GiB, as nvidia-smi and PyTorch show it."""
    return UNKNOWN if value_bytes is None else f"{number(value_bytes / GIB)} GiB"


def bandwidth(bytes_per_s: float | None) -> str:
    return _metric(bytes_per_s, "B/s")


def line_rate(bytes_per_s: float | None) -> str:
    """Networks are sold in bits."""
    return UNKNOWN if bytes_per_s is None else f"{number(bytes_per_s * 8 / 1e9)} Gb/s"


def flops(flops_per_s: float | None) -> str:
    return _metric(flops_per_s, "FLOP/s")


def power(value_w: float | None) -> str:
    return _metric(value_w, "W")


def energy(value_j: float | None) -> str:
    if value_j is not None and value_j >= KWH_J:
        return _metric(value_j / HOUR_S, "Wh")
    return _scaled(value_j, ((" mJ", 1e-3), (" J", 1.0), (" kJ", 1e3), (" MJ", 1e6)))


def duration(value_s: float | None) -> str:
    if value_s is not None and math.isfinite(value_s):
        longer = (("years", YEAR_S, 2), ("days", DAY_S, 2), ("h", HOUR_S, 1.5), ("min", MINUTE_S, 2))
        for unit, scale, least in longer:
            if abs(value_s) >= least * scale:
                return f"{number(value_s / scale)} {unit}"
    return "0 s" if value_s == 0 else _scaled(value_s, ((" us", 1e-6), (" ms", 1e-3), (" s", 1.0)))


def money(value_usd: float | None) -> str:
    if value_usd is None or not math.isfinite(value_usd):
        return UNKNOWN
    sign, amount = "-" if value_usd < 0 else "", abs(value_usd)
    if 0.1 <= amount < 100:
        return f"{sign}${amount + 1e-9:.2f}"  # half a cent goes up, however the float fell
    return f"{sign}${count(float(f'{amount:.3g}'))}"


def price(value_usd: float) -> str:
    """A quote, which is never rounded as a result is."""
    dollars, _, decimals = f"{value_usd:,.6f}".rstrip("0").partition(".")
    return f"${dollars}" if value_usd >= 100 and not decimals else f"${dollars}.{decimals:0<2}"


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return UNKNOWN
    return f"{100 * share:.1f}%" if 0 < abs(share) < 0.0995 else f"{100 * share:,.0f}%"


def plural(many: float, noun: str, nouns: str | None = None) -> str:
    return f"{count(many)} {noun if many == 1 else nouns or noun + 's'}"


def listing(items: Iterable[str], joiner: str = "and") -> str:
    *others, last = list(items) or [""]
    return f"{', '.join(others)} {joiner} {last}" if others else last


def first_of(items: Sequence[str], most: int, joiner: str = "and") -> str:
    """A listing of so many, which counts the rest."""
    more = [f"{len(items) - most:,} more"] if len(items) > most else []
    return listing([*items[:most], *more], joiner)


def mass(value_kg: float | None) -> str:
    return _scaled(value_kg, ((" g", 1e-3), (" kg", 1.0), (" t", 1e3)))


def term(value_s: float) -> str:
    """A wait or a contract, which people count in months."""
    months = 12 * value_s / YEAR_S
    return f"{round(months)} months" if 2 < months < 24 and math.isclose(months, round(months)) else duration(value_s)


def opening(clause: str) -> str:
    """As it starts a sentence. Unlike `str.capitalize`, it leaves names and units as they are."""
    return clause[:1].upper() + clause[1:]


def span(ends: Sequence[float], shown: Callable[[float], str]) -> str:
    """From low to high, with a unit that both have said once."""
    low, high = map(shown, ends)
    return f"{low.removesuffix(' ' + high.rpartition(' ')[2])} to {high}"


def lowered(sentence: str) -> str:
    """To go on from another. A first word such as NVLink, I/O or H100 keeps its capital."""
    return sentence[0].lower() + sentence[1:] if sentence[1:2].islower() or sentence[1:2] == " " else sentence


def clause(sentence: str) -> str:
    return lowered(sentence).rstrip(".")


def known(value: float | None, shown: Callable[[float], str]) -> str | None:
    """For a cell of a table, which does not spell out "unknown"."""
    return None if value is None or not math.isfinite(value) else shown(value)


def cut(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return f"...{text[3 - width :]}" if keep_end else f"{text[: width - 3]}..."
