"""Compares candidate sites by power price, carbon, waiting time and distance to the users."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ridgeline._base import show
from ridgeline._base.units import YEAR_S
from ridgeline._site.facility import Facility
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.facility_figures import Figures
from ridgeline._spec.site import Candidate, Place, Site

_FIBRE_S_PER_M = 4.9e-9  # light in glass of index 1.47


@dataclass(frozen=True)
class SiteFit:
    name: str
    facility: Facility
    electricity_usd_per_year: float | None
    carbon_kg_per_year: float | None
    wait_s: float
    round_trip_s: float | None
    ruled_out: str | None

    @property
    def price_assumed(self) -> bool:
        return any(entry.key == "site.usd_per_kwh" and entry.source.unsourced for entry in self.facility.assumptions)


@dataclass(frozen=True)
class Redundancy:
    one_site: float
    sites: int  # that each carry the whole load, for the target
    assumptions: tuple[Assumption, ...]


def round_trip_s(site: Site) -> tuple[float, tuple[Assumption, ...]]:
    """Light's time there and back; routers and the last mile come on top."""
    if not site.distance:
        return 0.0, ()
    figures = Figures("site", site)
    return 2 * site.distance * figures.get("route_factor") * _FIBRE_S_PER_M, figures.used


def _as_site(site: Site, candidate: Candidate) -> Site:
    """A candidate is another place: of the present room it inherits only the cooling method."""
    place = {name: getattr(candidate, name) for name in Place.options}
    return site.model_copy(update=place | {"name": candidate.name, "cooling": candidate.cooling or site.cooling})


def compare_sites(
    site: Site,
    house: Callable[[Site], Facility],
    *,
    spare_time_s: float | None = None,
    spare_latency_s: float | None = None,
) -> list[SiteFit]:
    """The candidates that qualify, cheapest power first, then the rest.

    `spare_time_s` is the deadline less the run. `spare_latency_s` is the latency target less the time in the fleet.
    """
    fits = []
    for candidate in site.candidates:
        there = _as_site(site, candidate)
        facility, wait_s = house(there), candidate.wait or 0.0
        trip_s = None if candidate.distance is None else round_trip_s(there)[0]
        cause = facility.power.refusal or facility.cooling.refusal
        if cause is None and spare_time_s is not None and wait_s > max(0.0, spare_time_s):
            cause = f"a wait of {show.term(wait_s)} misses the deadline"
        if cause is None and spare_latency_s is not None and (trip_s or 0.0) > max(0.0, spare_latency_s):
            spare = show.duration(max(0.0, spare_latency_s))
            cause = f"the round trip takes {show.duration(trip_s)}, and the latency target has {spare} to spare"
        yearly = facility.electricity_usd(YEAR_S), facility.carbon_kg(YEAR_S)
        fits.append(SiteFit(candidate.name, facility, *yearly, wait_s, trip_s, cause))
    return sorted(fits, key=lambda fit: (fit.ruled_out is not None, fit.facility.usd_per_kwh * fit.facility.pue))


def redundancy(site: Site, target: float) -> Redundancy:
    """Sites fail apart from one another, and spare replicas cover the failures inside one."""
    figures = Figures("site", site)
    one = figures.get("site_availability")
    sites = 1 if one >= target else math.ceil(math.log1p(-target) / math.log1p(-one) - 1e-9)
    return Redundancy(one, sites, figures.used)
