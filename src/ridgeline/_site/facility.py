"""A cluster in a room: its power, racks and cooling, against what the room has."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ridgeline._base import show
from ridgeline._base.units import KWH_J
from ridgeline._cost.network.fabric import Fabric, size_fabric
from ridgeline._site import cooling
from ridgeline._site.power import Swing, flatten_swing, installed_accelerators, is_standalone, node_power
from ridgeline._spec.assumption import Assumption, Citation, guess
from ridgeline._spec.facility_figures import Figures
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.site import Site

LimitKind = Literal["meter", "rack", "room", "floor"]
_SHORTFALLS: dict[LimitKind, str] = {
    "meter": "it needs {} at the meter, and the site has {}",
    "room": "it gives off {} of heat, and the room removes {}",
    "floor": "it needs {} racks, and the room has space for {}",
}


@dataclass(frozen=True)
class Limit:
    """A hard limit: racks on the floor, and otherwise watts. A capacity of None was not given."""

    kind: LimitKind
    demand: float | None
    capacity: float | None
    refusal: str | None = None  # why it is exceeded

    @property
    def exceeded(self) -> bool:
        return self.refusal is not None


@dataclass(frozen=True)
class Draw:
    nodes_w: float
    network_w: float
    storage_w: float

    @property
    def total_w(self) -> float:
        return self.nodes_w + self.network_w + self.storage_w


@dataclass(frozen=True, kw_only=True)
class Facility:
    """Every figure that rests on power is None for a part whose power is not published."""

    standalone: bool  # a workstation or edge devices: no rack, no plant
    room_exists: bool  # the site has a cooling method and a limit
    nodes: int  # spares included
    fabric: Fabric | None
    method: str
    pue: float
    usd_per_kwh: float
    carbon_g_per_kwh: float
    power: Limit
    cooling: Limit
    expected: Draw | None = None
    provisioned: Draw | None = None
    idle_w: float | None = None  # of the IT equipment
    racks: int | None = None  # of nodes; None too where the method cannot hold one
    nodes_per_rack: int | None = None
    rack_w: float | None = None
    coolant_m3_per_s: float | None = None
    air_m3_per_s: float | None = None
    swing: Swing | None = None
    assumptions: tuple[Assumption, ...] = ()

    @property
    def switches(self) -> int:
        return self.fabric.switches if self.fabric else 0

    @property
    def cables(self) -> int:
        return self.fabric.cables if self.fabric else 0

    @property
    def it_power_w(self) -> float | None:
        return self.expected.total_w if self.expected else None

    @property
    def provisioned_it_w(self) -> float | None:
        return self.provisioned.total_w if self.provisioned else None

    @property
    def meter_w(self) -> float | None:
        return self.expected.total_w * self.pue if self.expected else None

    @property
    def provisioned_meter_w(self) -> float | None:
        return self.power.demand

    @property
    def fits(self) -> bool:
        return not (self.power.exceeded or self.cooling.exceeded)

    def energy_j(self, duration_s: float) -> float | None:
        return None if self.meter_w is None else self.meter_w * duration_s

    def carbon_kg(self, duration_s: float) -> float | None:
        return None if self.meter_w is None else self.meter_w * duration_s / KWH_J * self.carbon_g_per_kwh / 1000

    def electricity_usd(self, duration_s: float) -> float | None:
        return None if self.meter_w is None else self.meter_w * duration_s / KWH_J * self.usd_per_kwh


def _limit(kind: LimitKind, demand: float | None, capacity: float | None) -> Limit:
    if demand is None or capacity is None or demand <= capacity * (1 + 1e-9):
        return Limit(kind, demand, capacity)
    shown = show.count if kind == "floor" else show.power
    return Limit(kind, demand, capacity, _SHORTFALLS[kind].format(shown(demand), shown(capacity)))


def _cooling_limit(racking: cooling.Racking, rack_w: float, racks: int | None, heat_w: float, site: Site) -> Limit:
    """The tightest of a rack's cooling, the room's cooling and the floor."""
    one_rack = Limit("rack", rack_w, racking.limit_w, racking.refusal)
    if one_rack.exceeded:
        return one_rack
    limits = one_rack, _limit("room", heat_w, site.cooling_limit), _limit("floor", racks, site.racks)
    return max(limits, key=lambda limit: (limit.demand or 0) / (limit.capacity or math.inf))


def plan_facility(
    cluster: Cluster,
    site: Site,
    *,
    busy_share: float = 1.0,
    accelerator_w: float | None = None,
    step_s: float | None = None,
    spare_nodes: int = 0,
    use: float = 1.0,
) -> Facility:
    """`busy_share` is the time that accelerators are not stalled; `accelerator_w` is their mean draw in it.

    `step_s` is the period of the power swing, and `use` the share of the time in which the fleet has work. A part of a
    node draws its share, and the node is provisioned whole.
    """
    figures, supply = Figures("site", site), Figures("site.supply", site.supply)
    node, nodes, standalone = cluster.node, cluster.nodes + spare_nodes, is_standalone(cluster)
    one = node_power(node, site, figures, busy_share, accelerator_w)
    working = cluster.accelerators / node.count
    installed = installed_accelerators(cluster) / node.count
    node_w = one.rated_w * min(1.0, installed) if one else 0.0
    method = site.cooling or ("air" if standalone else cooling.default_method(node, nodes, node_w))
    if site.cooling is None and one and not standalone:
        figures.note("Cooling", method, guess("what this hardware usually gets"), "cooling")
    networked = cluster.nodes > 1 and not standalone
    fabric = size_fabric(cluster) if networked else None
    pue = figures.get("pue", "standalone" if standalone and site.cooling is None else method)
    facility = Facility(
        standalone=standalone,
        room_exists=bool(site.cooling and (site.power_limit or site.cooling_limit or site.racks)),
        nodes=nodes,
        fabric=fabric,
        method=method,
        pue=pue,
        usd_per_kwh=figures.get("usd_per_kwh", site.region),
        carbon_g_per_kwh=figures.get("carbon_g_per_kwh", site.region),
        power=Limit("meter", None, site.power_limit),
        cooling=Limit("rack", None, None),
    )
    if one is None:
        unknown = Assumption(
            f"Power of {node.accelerator.key}", show.UNKNOWN, Citation("not published"), "site.node_power"
        )
        return replace(facility, assumptions=(unknown,))

    network_w = fabric.switches * figures.get("switch_power") if fabric and fabric.switches else 0.0
    rated_w = one.rated_w * (installed + spare_nodes)
    storage_w = rated_w * figures.get("storage_power_share") if networked else 0.0
    mean_w = one.idle_w + use * (one.expected_w - one.idle_w)
    provisioned = Draw(rated_w, network_w, storage_w)
    facility = replace(
        facility,
        expected=Draw(mean_w * working + one.idle_w * spare_nodes, network_w, storage_w),
        provisioned=provisioned,
        idle_w=one.idle_w * (working + spare_nodes) + network_w + storage_w,
        power=_limit("meter", provisioned.total_w * pue, site.power_limit),
    )
    if standalone:
        return replace(facility, racks=0, cooling=_limit("room", rated_w, site.cooling_limit), assumptions=figures.used)

    racking = cooling.rack(node, node_w, method, site, figures)
    per_rack = min(nodes, racking.nodes_per_rack)
    racks, rack_w = (math.ceil(nodes / per_rack), min(rated_w, per_rack * node_w)) if per_rack else (None, node_w)
    coolant, air = cooling.flows_m3_per_s(rated_w, method, figures)
    swing = flatten_swing(provisioned.total_w, step_s, figures, supply) if step_s and networked else None
    return replace(
        facility,
        cooling=_cooling_limit(racking, rack_w, racks, provisioned.total_w, site),
        racks=racks,
        nodes_per_rack=per_rack,
        rack_w=rack_w,
        coolant_m3_per_s=coolant,
        air_m3_per_s=air,
        swing=swing,
        assumptions=figures.used + supply.used,
    )
