"""Latency against load: one fleet, held as it is, under more and less of the same traffic."""

from collections.abc import Iterator
from dataclasses import dataclass

from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.service_level import ServiceLevel, observe
from ridgeline._serving.traffic.load import Load

SHARES_OF_CAPACITY = (0.2, 0.45, 0.65, 0.8, 0.9, 0.97)
_TIMES_THE_CLIENTS = (0.125, 0.25, 0.5, 2, 4, 8)
_SATURATED = 0.9  # of capacity, beyond which more clients only wait


@dataclass(frozen=True)
class LoadPoint:
    amount: float  # requests a second, or clients
    level: ServiceLevel


def amount_of(load: Load) -> float:
    return load.clients or load.rate_per_s


def amounts_to_try(sizing: Sizing) -> list[float]:
    """Round ones. An offline job has none."""
    load, capacity = sizing.load, sizing.options[0].capacity_requests_per_s
    amounts = {float(f"{share * capacity:.3g}") for share in SHARES_OF_CAPACITY} if load.rate_per_s else set()
    if load.clients:
        amounts = {max(round(load.clients * times), 1) for times in _TIMES_THE_CLIENTS}
    return sorted(amounts - {amount_of(load)})


def load_points(sizing: Sizing) -> Iterator[LoadPoint]:
    """Tenants' admission limits grow with their rates, or the fleet would never reach its knee."""
    fleet, load = sizing.options[0].fleet, sizing.load
    for amount in amounts_to_try(sizing):
        judge = sizing.judge(load.scaled(amount / amount_of(load), limits_too=not load.log))
        yield LoadPoint(amount, observe(fleet, judge, judge.full_run(fleet)))


def knee(sizing: Sizing, points: list[LoadPoint]) -> float | None:
    """The rate that the fleet can carry, or the fewest clients that saturate it."""
    capacity = sizing.options[0].capacity_requests_per_s
    if not sizing.load.clients:
        return capacity
    return min((each.amount for each in points if each.level.requests_per_s >= _SATURATED * capacity), default=None)
