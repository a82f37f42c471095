"""The question turned round: the most that a room takes, under each way of cooling it."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from ridgeline._base import limits
from ridgeline._base.units import KWH_J, YEAR_S
from ridgeline._site.cooling import AIR_METHODS, OF_ONE_METHOD
from ridgeline._site.facility import Facility, plan_facility
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.site import COOLING_METHODS, Site


@dataclass(frozen=True)
class MethodFit:
    """One cooling method in the same room."""

    method: str
    facility: Facility  # the planned cluster under it
    most_nodes: int | None  # that the room takes; None if the room states no limit
    most_accelerators: int | None
    full: Facility | None  # the room with that many
    limited_by: str | None  # power, cooling or floor space


@dataclass(frozen=True)
class LiquidSaving:
    """What direct-to-chip cooling saves the planned cluster in a busy year."""

    against: str
    energy_j: float
    usd: float
    share: float  # of its energy


def liquid_saving(methods: list[MethodFit], chosen: str) -> LiquidSaving | None:
    """Against the room's air, or against engineered air where the room has no air cooling."""
    by_name = {fit.method: fit.facility for fit in methods}
    against = chosen if chosen in AIR_METHODS else "engineered-air"
    if not methods or (air := by_name[against]).racks is None or not air.meter_w:
        return None
    saved_w = air.meter_w - (by_name["direct-to-chip"].meter_w or 0.0)
    saved_j = saved_w * YEAR_S
    saving = LiquidSaving(against, saved_j, saved_j / KWH_J * air.usd_per_kwh, saved_w / air.meter_w)
    return saving if saved_w > 0 else None


def most_nodes(cluster: Cluster, site: Site) -> tuple[int | None, str | None]:
    """The most nodes like the cluster's that the site takes, with their network and storage, and what stops more."""

    def housed(nodes: int) -> Facility:
        return plan_facility(replace(cluster, accelerators=nodes * cluster.node.count), site)

    def cause(facility: Facility) -> str:
        if facility.cooling.exceeded:
            return "floor space" if facility.cooling.kind == "floor" else "cooling"
        return "power"

    first = housed(1)
    if not first.fits:
        return 0, cause(first)
    if first.provisioned is None or not (site.power_limit or site.cooling_limit or site.racks):
        return None, None
    largest = limits.ACCELERATORS // cluster.node.count
    beyond = 2
    while beyond <= largest and housed(beyond).fits:
        beyond *= 2
    if beyond > largest:
        return None, None
    refused = bisect_left(range(beyond), True, lo=beyond // 2, key=lambda nodes: not housed(nodes).fits)
    return refused - 1, cause(housed(refused))


def compare_cooling(cluster: Cluster, site: Site, house: Callable[[Cluster, Site], Facility]) -> list[MethodFit]:
    """Every method, or none for hardware that needs no room. `house` is `plan_facility` with the job's load."""
    current = house(cluster, site)
    if current.standalone or current.provisioned is None:
        return []
    fits = []
    for method in COOLING_METHODS:
        stale = () if method == current.method else OF_ONE_METHOD
        room = site.model_copy(update={"cooling": method, **dict.fromkeys(stale)})
        nodes, limited_by = most_nodes(cluster, room)
        accelerators = None if nodes is None else nodes * cluster.node.count
        full = plan_facility(replace(cluster, accelerators=accelerators), room) if accelerators else None
        fits.append(MethodFit(method, house(cluster, room), nodes, accelerators, full, limited_by))
    return fits
