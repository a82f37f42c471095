"""Payments in time: cash by year, net present value, and the level cost that is worth the same."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ridgeline._base.units import YEAR_S

_MOST_YEARS = 100  # any more are lumped into the last
PaymentKind = Literal["purchase", "running", "resale"]


class Payment(NamedTuple):
    year: int  # in which it is booked, from 1
    at_years: float  # from the first day of work; an order is paid before that
    usd: float  # negative for a sale
    kind: PaymentKind


@dataclass(frozen=True)
class CashYear:
    year: int
    purchase_usd: float
    running_usd: float  # rent; or the room, power, upkeep and staff
    resale_usd: float  # negative
    total_usd: float


def year_spans(span_s: float) -> list[tuple[int, float, float]]:
    """Each year's number, start and end. The last may be a part."""
    years = span_s / YEAR_S
    count = min(max(math.ceil(years - 1e-9), 1), _MOST_YEARS)
    return [(year, year - 1, years if year == count else year) for year in range(1, count + 1)]


def running(usd_per_year: float, span_s: float, trend: float = 0.0, fixed_s: float = YEAR_S) -> list[Payment]:
    """Booked at the middle of each year. The price holds for `fixed_s`, then catches up with a yearly trend."""
    fixed = fixed_s / YEAR_S
    return [
        Payment(
            year, (start + end) / 2, usd_per_year * (end - start) * (1 + trend) ** (start - start % fixed), "running"
        )
        for year, start, end in year_spans(span_s)
    ]


def total_usd(payments: Iterable[Payment]) -> float:
    return sum(payment.usd for payment in payments)


def npv_usd(payments: Iterable[Payment], rate: float) -> float:
    """On the first day of work."""
    return sum(payment.usd * (1 + rate) ** -payment.at_years for payment in payments)


def level_usd(payments: Iterable[Payment], rate: float, span_s: float) -> float:
    """The sum of an even rent over the span that has the same present value. It ranks as present values do."""
    return npv_usd(payments, rate) / npv_usd(running(1.0, span_s), rate) * span_s / YEAR_S


def cash_flow(payments: Sequence[Payment]) -> tuple[CashYear, ...]:
    def booked(year: int, kind: PaymentKind) -> float:
        return total_usd(payment for payment in payments if (payment.year, payment.kind) == (year, kind))

    def of(year: int) -> CashYear:
        parts = booked(year, "purchase"), booked(year, "running"), booked(year, "resale")
        return CashYear(year, *parts, sum(parts))

    return tuple(map(of, range(1, max((payment.year for payment in payments), default=0) + 1)))
