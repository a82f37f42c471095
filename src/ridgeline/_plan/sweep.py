"""A service's latency against its load, with the fleet held as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LatencyCurve:
    name: str  # ttft, tpot or deadline
    tenant: str | None
    target_s: float | None
    times_s: Mapping[float, float | None]  # by load; None where it is overloaded


@dataclass(frozen=True)
class LoadSweep:
    curves: Sequence[LatencyCurve]
    settings: Mapping[float, Mapping[str, object]]  # keys of the job's own table, that hold the fleet at each load
    now: float
    knee: float | None
    percentile: float
    of_clients: bool = False  # a load counts clients, and not requests a second
