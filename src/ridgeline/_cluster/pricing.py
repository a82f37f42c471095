"""What an accelerator of this cluster costs to own and to rent, and how many the room takes, as `plan` has them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ridgeline._base.errors import InputError
from ridgeline._base.files import read_toml
from ridgeline._base.option_table import OptionTable, subtable
from ridgeline._base.options import check
from ridgeline._base.units import HOUR_S
from ridgeline._site.facility import plan_facility
from ridgeline._site.money import plan_money
from ridgeline._site.room import most_nodes
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog import build_cluster, find_node
from ridgeline._spec.catalog_entries import find_key
from ridgeline._spec.cluster import ClusterFlags
from ridgeline._spec.hardware import Node
from ridgeline._spec.prices import Prices, choose_prices
from ridgeline._spec.site import Cost, Site


class _SiteTables(OptionTable):
    site: Site = subtable(Site, "The room.")
    cost: Cost = subtable(Cost, "The prices.")


@dataclass(frozen=True, kw_only=True)
class AcceleratorCost:
    """For one accelerator, with its share of the host, the network, the room, the power and the staff."""

    gpu_type: str | None  # as the log names it
    accelerator: str
    owned_usd_per_hour: float | None  # used or not
    capital_usd: float | None
    rent_usd_per_hour: float | None
    provisioned_w: float | None  # at the meter
    horizon_s: float

    @property
    def usd_per_hour(self) -> float | None:
        return self.rent_usd_per_hour if self.owned_usd_per_hour is None else self.owned_usd_per_hour


@dataclass(frozen=True)
class RoomLeft:
    """For more accelerators of one type."""

    accelerators: int
    limited_by: str | None  # power, cooling or floor space
    power_limit_w: float | None


@dataclass
class ClusterPrices:
    on: Node | None
    site: Site
    cost: Cost
    basis: str | Path | None
    nodes: dict[str, Node] = field(default_factory=dict)  # by the log's type, which may be ""
    costs: dict[str, AcceleratorCost] = field(default_factory=dict)
    assumptions: list[Assumption] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, flags: ClusterFlags) -> "ClusterPrices":
        tables, basis = _SiteTables.of({}), flags.prices
        if flags.site:
            content = {name: table for name, table in read_toml(flags.site).items() if name in _SiteTables.options}
            if not content:
                raise InputError(f"{flags.site}: has no [site] or [cost] table.", "site")
            tables = check(_SiteTables, content, flags.site)
            if not basis and (basis := tables.cost.prices) and (flags.site.parent / basis).is_file():
                basis = flags.site.parent / basis
        site = tables.site.model_copy(update={"power_limit": flags.power_limit or tables.site.power_limit})
        # The question is what more nodes would cost, whatever has been paid for these.
        cost = tables.cost.model_copy(update={"already_owned": False, "load": None})
        return cls(find_node(flags.on) if flags.on else None, site, cost, basis)

    def price(self, counts: Mapping[str, int], utilization: float | None) -> None:
        """`counts` has each type's accelerators. --on stands for a cluster's only type, or for those not known."""
        for gpu_type in counts:
            key = None if self.on and len(set(counts) - {""}) <= 1 else find_key(gpu_type)
            if node := find_node(key) if key else self.on:
                self.nodes[gpu_type] = node
        keys = [node.accelerator.key for node in self.nodes.values()]
        prices = choose_prices(keys, self.basis, chosen=self.cost.column)
        self.warnings += prices.warnings
        self.assumptions += prices.assumptions
        for gpu_type, node in self.nodes.items():
            self.costs[gpu_type] = self._cost(gpu_type, node, counts[gpu_type], prices, utilization or 1.0)

    def _cost(self, gpu_type: str, node: Node, count: int, prices: Prices, utilization: float) -> AcceleratorCost:
        cluster = build_cluster(node, max(1, math.ceil(count / node.count)) * node.count)
        facility, key = plan_facility(cluster, self.site), node.accelerator.key
        cost = self.cost.model_copy(update={"utilization": min(1.0, utilization)})
        money = plan_money(cluster, facility, prices, prices.offers.get(key), cost, run_s=None, units_per_s=None)
        owned_usd, meter_w = money.ways["owned"].horizon_usd, facility.provisioned_meter_w
        each = 1 / cluster.accelerators
        self.assumptions += [entry for entry in money.assumptions if entry not in self.assumptions]
        return AcceleratorCost(
            gpu_type=gpu_type or None,
            accelerator=key,
            owned_usd_per_hour=owned_usd and owned_usd * each * HOUR_S / money.horizon_s,
            capital_usd=money.capital_usd and money.capital_usd * each,
            rent_usd_per_hour=money.listed_usd[prices.way],
            provisioned_w=meter_w and meter_w * each,
            horizon_s=money.horizon_s,
        )

    def usd_per_hour(self, gpu_type: str | None) -> float:
        """NaN where it is unknown."""
        known = self.costs.get(gpu_type or "")
        return math.nan if known is None or known.usd_per_hour is None else known.usd_per_hour

    @property
    def has_limit(self) -> bool:
        return bool(self.site.power_limit or self.site.cooling_limit or self.site.racks)

    def room_left(self, gpu_type: str | None, present: Sequence[tuple[str | None, int]]) -> RoomLeft | None:
        """None with no limit, or where some power is unknown. Other types count by the power that they draw."""
        watts = {name: cost.provisioned_w for name, cost in self.costs.items() if cost.provisioned_w}
        if not self.has_limit or not all((name or "") in watts for name, _ in present):
            return None
        node = self.nodes[gpu_type or ""]
        nodes, limited_by = most_nodes(build_cluster(node, node.count), self.site)
        if nodes is None:
            return None
        taken = sum(count * watts[name or ""] for name, count in present) / watts[gpu_type or ""]
        return RoomLeft(math.floor(nodes * node.count - taken + 1e-6), limited_by, self.site.power_limit)
