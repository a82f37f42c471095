"""A figure with its unit, which can be shown to a reader or written back as an input without rounding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ridgeline._base import show

Unit = Literal["count", "number", "share", "USD", "W", "s", "bytes", "bytes/s", "1/s"]


def _share(share: float) -> str:
    """An availability of 99.9% must not show as 100%."""
    exact = f"{100 * share:g}"
    return f"{exact}%" if len(exact) <= len("99.999") else show.percent(share)


# How each is shown, and the suffix with which it is typed.
_UNITS: dict[Unit, tuple[Callable[[float], str], str]] = {
    "count": (show.count, ""),
    "number": (show.number, ""),
    "share": (_share, ""),
    "USD": (show.money, ""),
    "W": (show.power, " W"),
    "s": (show.term, " s"),
    "bytes": (show.size, " B"),
    "bytes/s": (show.bandwidth, " B/s"),
    "1/s": (lambda rate: f"{show.count(rate)}/s", "/s"),
}


@dataclass(frozen=True)
class Quantity:
    amount: float  # in base units
    unit: Unit
    noun: str | None = None  # what a count counts: "token"

    def __str__(self) -> str:
        return show.plural(self.amount, self.noun) if self.noun else _UNITS[self.unit][0](self.amount)

    def setting(self, times: float = 1.0) -> str:
        """As a flag or a workload file takes it."""
        return f"{self.amount * times:.12g}{_UNITS[self.unit][1]}"
