"""What else the site could do for the chosen cluster: other cooling, more power, other places."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ridgeline._site.facility import Facility
from ridgeline._site.room import LiquidSaving, MethodFit, compare_cooling, liquid_saving
from ridgeline._site.siting import Redundancy, SiteFit, compare_sites, redundancy
from ridgeline._site.supply import PowerOptions, plan_supply
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.site import Requirements, Site


@dataclass(frozen=True)
class SiteSurvey:
    methods: list[MethodFit]
    liquid: LiquidSaving | None
    supply: PowerOptions | None
    sites: list[SiteFit]
    redundancy: Redundancy | None

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        """Those of the alternatives, which the chosen facility's own may repeat."""
        others = [fit.facility for fit in self.methods] + [fit.facility for fit in self.sites]
        parts = [part for part in (self.supply, self.redundancy) if part]
        entries = [entry for facility in others for entry in facility.assumptions]
        return tuple(dict.fromkeys(entries + [entry for part in parts for entry in part.assumptions]))


def survey(
    cluster: Cluster,
    site: Site,
    requirements: Requirements,
    house: Callable[[Cluster, Site], Facility],
    run_s: float | None,
    spare_latency_s: float | None,
) -> SiteSurvey:
    """`house` is `plan_facility` with the job's load. `spare_latency_s` is the target less the time in the fleet."""
    spare_time_s = requirements.deadline - run_s if requirements.deadline and run_s else None
    methods, facility = compare_cooling(cluster, site, house), house(cluster, site)
    return SiteSurvey(
        methods=methods,
        liquid=liquid_saving(methods, facility.method),
        supply=plan_supply(facility, site),
        sites=compare_sites(site, partial(house, cluster), spare_time_s=spare_time_s, spare_latency_s=spare_latency_s),
        redundancy=redundancy(site, requirements.availability) if requirements.availability else None,
    )
