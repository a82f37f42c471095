"""What buying takes: the bill of materials, and what owning it costs over the horizon."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ridgeline._base import show
from ridgeline._base.quantity import Quantity
from ridgeline._base.units import KWH_J, YEAR_S
from ridgeline._site.cash import Payment, level_usd, running, total_usd, year_spans
from ridgeline._site.facility import Facility
from ridgeline._site.power import installed_accelerators, is_whole_device
from ridgeline._spec.assumption import Citation, guess
from ridgeline._spec.facility_figures import Figures, cite, facility_data
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.prices import Price
from ridgeline._spec.site import Cost

STORAGE = "Shared storage and management"


@dataclass(frozen=True)
class Item:
    """One line of the bill of materials."""

    group: str  # hardware, fabric or facility
    name: str
    quantity: float | None
    unit_usd: float | None
    origin: str  # of the price: yours, estimate or assumed

    @property
    def usd(self) -> float | None:
        return None if self.quantity is None or self.unit_usd is None else self.quantity * self.unit_usd


@dataclass(frozen=True, kw_only=True)
class Ownership:
    """Sums are over the horizon."""

    capital_usd: float = 0.0
    residual_usd: float = 0.0  # what is sold at the end
    resale_share: float | None = None  # of the hardware's price
    colocation_usd_per_kw_month: float | None = None  # None where the room is built, or none is needed
    delivery_s: float = 0.0
    fixed_usd: dict[str, float] = field(default_factory=dict)  # used or not: equipment, room, interest, upkeep, staff
    idle_power_usd: float = 0.0
    busy_power_usd: float  # on top of that, were it busy throughout
    payments: Sequence[Payment] = ()  # all but `busy_power_usd`

    @property
    def standing_usd(self) -> float:
        return sum(self.fixed_usd.values()) + self.idle_power_usd

    def parts_usd(self, utilization: float) -> dict[str, float]:
        return self.fixed_usd | {"power": self.idle_power_usd + utilization * self.busy_power_usd}


def node_items(cluster: Cluster, facility: Facility, listed: Price | None, cost: Cost, figures: Figures) -> list[Item]:
    part = cluster.accelerator.key
    count = installed_accelerators(cluster) + (facility.nodes - cluster.nodes) * cluster.node.count
    whole = part if is_whole_device(cluster.node) else f"{part}, with its share of the host"
    if cost.purchase is not None or listed is None or listed.purchase_usd is None:
        return [Item("hardware", whole, count, cost.purchase, "yours")]
    origin, found = "yours" if listed.kind == "own" else "estimate", listed.provenance
    source = f"{found.source} ({found.confidence})" + (f"; {found.notes}" if found.notes else "")
    if listed.includes_host or is_whole_device(cluster.node):
        figures.note(f"Price of one {part}", Quantity(listed.purchase_usd, "USD"), Citation(source), "purchase")
        return [Item("hardware", whole, count, listed.purchase_usd, origin)]
    host_usd = figures.get("host", "standalone" if facility.standalone else "pcie" if cluster.node.elastic else None)
    source = f"the host, and {show.money(listed.purchase_usd)} from {source}"
    with_host = Quantity(listed.purchase_usd + host_usd, "USD")
    figures.note(f"Price of one {part} with its host", with_host, Citation(source), "purchase")
    each_usd = host_usd * count / facility.nodes
    return [
        Item("hardware", part, count, listed.purchase_usd, origin),
        Item("hardware", "Hosts, with drives and adapters", facility.nodes, each_usd, figures.origin("host")),
    ]


def bill_of_materials(
    nodes: list[Item], cluster: Cluster, facility: Facility, cost: Cost, figures: Figures
) -> list[Item]:
    items = list(nodes)
    if facility.standalone:
        return items
    if cluster.nodes > 1:
        known = items[0].usd is not None
        storage_usd = sum(item.usd or 0.0 for item in items) * figures.get("storage_share") if known else None
        items.append(Item("hardware", STORAGE, 1, storage_usd, figures.origin("storage_share")))
    if facility.switches:
        items.append(Item("fabric", "Switches", facility.switches, figures.get("switch"), figures.origin("switch")))
        items.append(
            Item("fabric", "Cables with optics", facility.cables, figures.get("cable"), figures.origin("cable"))
        )
    if cost.facility_usd_per_w is None:
        return items
    it_kw = None if facility.provisioned_it_w is None else facility.provisioned_it_w / 1e3
    return [*items, Item("facility", "Facility, for each IT kW", it_kw, cost.facility_usd_per_w * 1e3, "yours")]


def power_usd(facility: Facility, horizon_s: float) -> tuple[float, float] | None:
    """Electricity over the horizon when idle, and what being busy throughout adds."""
    if facility.idle_w is None or facility.it_power_w is None:
        return None
    usd_per_w = facility.pue * horizon_s / KWH_J * facility.usd_per_kwh
    return facility.idle_w * usd_per_w, max(0.0, facility.it_power_w - facility.idle_w) * usd_per_w


def _colocation(facility: Facility, cost: Cost, figures: Figures) -> float | None:
    """Dollars for a kW-month. Racks are in a rented hall, unless the file has a room or builds one."""
    if cost.colocation is None and (facility.standalone or cost.facility_usd_per_w is not None):
        return None
    if cost.colocation is None and facility.room_exists:
        why = guess("[site] gives its cooling and a limit, so it is taken to be paid for")
        figures.note("The room, a kW-month", Quantity(0.0, "USD"), why, "colocation")
        return 0.0
    return figures.get("colocation")


def _resale_share(age_s: float, life_s: float, cost: Cost, figures: Figures) -> float:
    if cost.resale is not None:
        return cost.resale
    if cost.hardware_life is not None:
        share, source = 1 - age_s / life_s, guess("its book value, since the file gives its life")
    else:
        curve = facility_data()["resale"]
        share, source = float(np.interp(age_s / YEAR_S, curve["years"], curve["share"])), cite(curve)
    figures.note("Resale at the end, of the price", Quantity(share, "share"), source, "resale")
    return share


def _bought(price_usd: float, life_s: float, horizon_s: float, delivery_s: float) -> list[Payment]:
    """Paid for on order, and again each time that it wears out."""
    life, payments = life_s / YEAR_S, []
    for year, start, end in year_spans(horizon_s):
        first, beyond = math.ceil(start / life - 1e-9), math.ceil(end / life - 1e-9)
        payments.append(Payment(year, first * life - delivery_s / YEAR_S, (beyond - first) * price_usd, "purchase"))
    return payments


def _last_age_s(life_s: float, horizon_s: float) -> float:
    return min(horizon_s - (math.ceil(horizon_s / life_s - 1e-9) - 1) * life_s, life_s)


def own(
    items: list[Item], cluster: Cluster, facility: Facility, horizon_s: float, cost: Cost, figures: Figures, sites: int
) -> Ownership | None:
    """None where a price or the power is unknown. `items` are those of all the sites."""
    electricity = power_usd(facility, horizon_s)
    if electricity is None or any(item.usd is None for item in items):
        return None
    years, last_year = horizon_s / YEAR_S, len(year_spans(horizon_s))
    delivery_s = figures.get("delivery", "standalone" if facility.standalone else None)
    life_s = figures.get("hardware_life")
    resale = _resale_share(_last_age_s(life_s, horizon_s), life_s, cost, figures)
    capital = {item.group: sum(other.usd or 0.0 for other in items if other.group == item.group) for item in items}
    payments, fixed, residual_usd = [], {}, 0.0
    for group, usd in capital.items():
        lasts_s = figures.get("facility_life") if group == "facility" else life_s
        left = 1 - _last_age_s(lasts_s, horizon_s) / lasts_s if group == "facility" else resale
        traded = [*_bought(usd, lasts_s, horizon_s, delivery_s), Payment(last_year, years, -usd * left, "resale")]
        payments += traded
        fixed[group] = total_usd(traded)
        residual_usd += usd * left
    yearly = {}
    if colocation := _colocation(facility, cost, figures):
        yearly["room"] = 12 * colocation * sites * (facility.provisioned_it_w or 0.0) / 1e3
    if not facility.standalone:
        yearly["upkeep"] = figures.get("maintenance") * (sum(capital.values()) - capital.get("facility", 0.0))
        yearly["staff"] = figures.get("salary") * sites * cluster.accelerators / figures.get("accelerators_per_person")
    idle_usd, busy_usd = (usd * sites for usd in electricity)
    payments += running(sum(yearly.values()) + idle_usd / years, horizon_s)
    fixed["interest"] = level_usd(payments, figures.get("interest"), horizon_s) - total_usd(payments)
    return Ownership(
        capital_usd=sum(capital.values()),
        residual_usd=residual_usd,
        resale_share=resale,
        colocation_usd_per_kw_month=colocation,
        delivery_s=delivery_s,
        fixed_usd=fixed | {part: usd * years for part, usd in yearly.items()},
        idle_power_usd=idle_usd,
        busy_power_usd=busy_usd,
        payments=payments,
    )
