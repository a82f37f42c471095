"""A change that is worth a rerun."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ridgeline._base.rerun import Settings
from ridgeline._site.facility import Facility


@dataclass(frozen=True)
class Purchase:
    """Equipment that a change needs: so many units at the price under a key of [cost]."""

    key: str
    units: Callable[[Facility], float | None]  # from that of the rerun
    case: str | None = None


@dataclass(frozen=True)
class Trial:
    change: str  # may name the rerun's {accelerators}
    settings: Settings
    caveat: str | None = None
    tempting: bool = False  # people buy this, so it is worth saying when it would not help
    pinned: bool = True  # on the hardware that the plan found; otherwise it is sized again
    purchase: Purchase | None = None
    shrinks: bool = False  # it gains by needing fewer accelerators; only the first that is feasible is kept


def rounded_up(value: float, figures: int = 2) -> float:
    """As one would order it."""
    scale = 10 ** (math.floor(math.log10(value)) + 1 - figures)
    return math.ceil(value / scale - 1e-9) * scale
