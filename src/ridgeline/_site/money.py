"""Four ways to pay for one fleet, the use at which owning pays, and the volume at which porting does."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ridgeline._base.quantity import Quantity
from ridgeline._base.units import YEAR_S
from ridgeline._site.facility import Facility
from ridgeline._site.ownership import Item, Ownership, bill_of_materials, node_items, own, power_usd
from ridgeline._site.power import installed_accelerators
from ridgeline._site.rent import rent_usd
from ridgeline._site.ways import FleetUse, Tariff, Way, price_way, reservation
from ridgeline._spec.assumption import Assumption, guess
from ridgeline._spec.facility_figures import Figures
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.prices import Price, Prices, PriceUsed
from ridgeline._spec.site import WAYS_TO_PAY, Cost

YOURS = "your price"  # the provider of a price in [cost]
ESTIMATE = "catalog estimate"


@dataclass(frozen=True)
class Mix:
    """Own the base load and rent the peak."""

    owned_accelerators: int  # at each site
    rented_accelerators: int
    horizon_usd: float


@dataclass(frozen=True)
class Market:
    """Where a rental price that is not the user's own came from, and what others ask for the same part."""

    provider: str
    modelled: bool
    range_usd_per_hour: tuple[float, float] | None
    sellers: int


@dataclass(frozen=True, kw_only=True)
class Money(FleetUse):
    working_accelerators: int  # at every site
    bought_accelerators: int  # whole nodes, where they come no other way
    sites: int
    already_owned: bool
    unit: str  # what `usd_per_million` counts
    ways: dict[str, Way]
    chosen: Way | None
    cheapest: Way | None  # spot apart
    quote: Price | None
    listed_usd: dict[str, float | None]  # by way, for one accelerator: its rent for an hour, or its price
    list_price: PriceUsed | None  # the rent, as every command states it; None where the user has given a quote
    spot_stretch: float  # wall time on spot over wall time without its interruptions
    bill: Sequence[Item]
    ownership: Ownership | None
    mix: Mix | None
    assumptions: tuple[Assumption, ...]

    @property
    def rent_usd_per_hour(self) -> float | None:
        """Of one accelerator, on demand."""
        return self.listed_usd["on-demand"]

    @property
    def market(self) -> Market | None:
        if (price := self.list_price) is None:
            return None
        sellers = price.spread.sellers if price.spread else 0
        span = (price.spread.low_usd, price.spread.high_usd) if price.spread and sellers > 1 else None
        return Market(price.provider, price.kind == "modelled", span, sellers)

    @property
    def capital_usd(self) -> float | None:
        """What owning takes up front."""
        return self.ownership.capital_usd if self.ownership else None

    @property
    def pay(self) -> str | None:
        return self.chosen.name if self.chosen else None

    @property
    def provider(self) -> str | None:
        return self.chosen.provider if self.chosen else None

    @property
    def used_s(self) -> float | None:
        return (self.chosen.run_s or self.utilization * self.horizon_s) if self.chosen else None

    @property
    def rents(self) -> bool:
        return self.chosen is not None and self.chosen.name != "owned"

    @property
    def bears_commitment(self) -> bool:
        """This one run is charged a whole purchase or reservation, so its cost is no match for a rent."""
        committed = self.chosen is not None and self.chosen.name in ("owned", "reserved")
        return committed and self.only_this_run and not self.already_owned

    def is_paid_like(self, other: "Money") -> bool:
        """If not, the two totals do not compare."""
        ours, theirs = ((m.pay, m.bears_commitment, m.already_owned) for m in (self, other))
        return ours == theirs

    @property
    def total_usd(self) -> float | None:
        """Of the run, or of a service over the horizon."""
        return None if self.chosen is None else self.chosen.total_usd


def best_mix(ownership: Ownership, rented_usd: float, load: Sequence[float], cluster: Cluster) -> Mix:
    """`rented_usd` rents the whole fleet for the horizon. Each further node is used less, so saves less."""
    node_share = cluster.node.count / cluster.accelerators

    def total(nodes: int) -> float:
        served = fmean(min(share, nodes * node_share) for share in load)
        standing_usd = ownership.standing_usd * nodes / cluster.nodes
        return standing_usd + served * ownership.busy_power_usd + (fmean(load) - served) * rented_usd

    nodes = bisect_left(range(cluster.nodes), True, key=lambda nodes: total(nodes + 1) >= total(nodes))
    owned = min(cluster.accelerators, nodes * cluster.node.count)
    return Mix(owned, cluster.accelerators - owned, total(nodes))


def porting_millions(
    porting_usd: float, cuda_usd_per_million: float | None, other_usd_per_million: float | None
) -> float | None:
    """The millions of units after which leaving CUDA has paid for itself. Infinite if never; None if unknown."""
    if cuda_usd_per_million is None or other_usd_per_million is None:
        return None
    saving = cuda_usd_per_million - other_usd_per_million
    return porting_usd / saving if saving > 0 else math.inf


def _hourly(quote: Price | None, cost: Cost, figures: Figures) -> dict[str, float | None]:
    """The price of one accelerator for an hour, by way to pay. No discount is made up for a vendor's own quote."""
    listed = (quote.usd_per_hour, quote.reserved_usd_per_hour, quote.spot_usd_per_hour) if quote else (None,) * 3
    kind = quote.kind if quote and (cost.on_demand is None or quote.kind == "own") else None
    if quote and kind == "modelled":  # such a price is for a three-year rental already
        listed = (quote.usd_per_hour, quote.usd_per_hour, None)
    given = (cost.on_demand, cost.reserved, cost.spot)
    on_demand, reserved, spot = (theirs if mine is None else mine for mine, theirs in zip(given, listed, strict=True))
    rents = {"on-demand": on_demand, "reserved": reserved, "spot": spot}
    for way in ("reserved", "spot"):
        wanted = cost.pay == way or getattr(cost, f"{way}_share") is not None or kind not in ("own", "modelled")
        if rents[way] is None and on_demand is not None and wanted:
            rents[way] = on_demand * figures.get(f"{way}_share")
    return rents


def _utilization(cost: Cost, run_s: float | None, horizon_s: float, figures: Figures) -> float:
    stated = cost.utilization or (fmean(cost.load) if cost.load else None)
    least = 0.0 if run_s is None else run_s / horizon_s
    if stated is not None:
        return max(stated, least)
    why = "the fleet is held day and night" if run_s is None else "this run is the fleet's only work"
    figures.note("Use of the fleet over the horizon", Quantity(least or 1.0, "share"), guess(why), "utilization")
    return least or 1.0


def _list_price(quote: Price | None, prices: Prices, cost: Cost) -> PriceUsed | None:
    if cost.on_demand is not None or quote is None or quote.kind == "own":
        return None
    return prices.used(quote.accelerator, quote, "on-demand") or prices.used(quote.accelerator, quote)


def _rents(
    hourly: dict[str, float | None], quote: Price | None, cost: Cost, usage: FleetUse, stretch: float, figures: Figures
) -> dict[str, Tariff]:
    tariffs = {}
    for way, usd in hourly.items():
        if usd is None:
            continue
        quoted = quote is not None and quote.hourly_usd(way) is not None
        typed = getattr(cost, way.replace("-", "_")) is not None or (cost.on_demand is not None and not quoted)
        provider = YOURS if typed or quote is None else quote.provider
        usd_per_year, trend = rent_usd(usd, usage.accelerators, YEAR_S), figures.get("rent_trend")
        if way == "reserved":
            quoted_s = quote.reserved_term_s if quote and quoted and not typed else None
            term_s = cost.term or quoted_s or min(figures.get("term"), usage.horizon_s)
            tariffs[way] = reservation(provider, usd_per_year, term_s, trend, usage)
        else:
            slower = stretch if way == "spot" else 1.0
            tariffs[way] = Tariff(provider=provider, busy_usd_per_year=usd_per_year, trend=trend, stretch=slower)
    return tariffs


def _owning(ownership: Ownership, listed: Price | None, cost: Cost, horizon_s: float) -> Tariff:
    seller = listed.provider if listed and listed.kind == "own" else ESTIMATE
    return Tariff(
        provider=YOURS if cost.purchase is not None or cost.already_owned else seller,
        standing=ownership.payments,
        busy_usd_per_year=ownership.busy_power_usd * YEAR_S / horizon_s,
        commit_usd=ownership.capital_usd,
        term_s=None if cost.already_owned else horizon_s,
    )


def plan_money(
    cluster: Cluster,
    facility: Facility,
    prices: Prices,
    quote: Price | None,
    cost: Cost,
    *,
    run_s: float | None,
    units_per_s: float | None,
    unit: str = "tokens",
    spot_stretch: Callable[[float], float] | None = None,
    sites: int = 1,
) -> Money:
    """Every way to pay at one vendor's prices, with the cheapest chosen. `run_s` is wall time, or None for a service.

    `spot_stretch` turns one node's mean time between preemptions into wall time over that with none. Without it,
    nodes are lost and replaced one by one, as replicas are. Each of `sites` holds the whole fleet.
    """
    figures, spares = Figures("cost", cost), (facility.nodes - cluster.nodes) * cluster.node.count
    horizon_s = max(figures.get("horizon"), run_s or 0.0)
    usage = FleetUse(
        accelerators=(cluster.accelerators + spares) * sites,
        horizon_s=horizon_s,
        utilization=_utilization(cost, run_s, horizon_s, figures),
        run_s=run_s,
        only_this_run=run_s is not None and cost.utilization is None and cost.load is None,
        units_per_s=units_per_s,
        interest=figures.get("interest"),
    )
    hourly, stretch = _hourly(quote, cost, figures), 1.0
    if hourly["spot"] is not None:
        lifetime_s = figures.get("spot_lifetime")
        stretch = spot_stretch(lifetime_s) if spot_stretch else 1 + figures.get("spot_restart") / lifetime_s
    tariffs = _rents(hourly, quote, cost, usage, stretch, figures)
    for_sale = quote if quote and quote.purchase_usd is not None else prices.estimate(cluster.accelerator.key)
    bill: list[Item] = []
    each_usd = None
    if cost.already_owned:
        electricity = power_usd(facility, horizon_s)
        ownership = Ownership(busy_power_usd=sum(electricity) * sites) if electricity else None
    else:
        nodes = node_items(cluster, facility, for_sale, cost, figures)
        each_usd = nodes[0].usd and sum(item.usd or 0.0 for item in nodes) / (nodes[0].quantity or 1)
        bill = bill_of_materials(nodes, cluster, facility, cost, figures)
        bill = [replace(item, quantity=item.quantity and item.quantity * sites) for item in bill]
        ownership = own(bill, cluster, facility, horizon_s, cost, figures, sites)
    if ownership:
        tariffs["owned"] = _owning(ownership, for_sale, cost, horizon_s)
    on_demand, mix = tariffs.get("on-demand"), None
    ways = {name: price_way(name, tariffs.get(name), usage, on_demand) for name in WAYS_TO_PAY}
    priced = [way for way in ways.values() if way.name != "spot" and way.total_usd is not None]
    cheapest = min(priced, key=lambda way: way.total_usd or 0.0, default=None)
    if cost.load and ownership and on_demand and not cost.already_owned:
        mix = best_mix(ownership, on_demand.line(usage)[1], cost.load, cluster)
    return Money(
        **vars(usage),
        working_accelerators=cluster.accelerators * sites,
        bought_accelerators=(installed_accelerators(cluster) + spares) * sites,
        sites=sites,
        already_owned=cost.already_owned,
        unit=unit,
        ways=ways,
        chosen=cheapest,
        cheapest=cheapest,
        quote=quote,
        listed_usd=hourly | {"owned": each_usd},
        list_price=_list_price(quote, prices, cost),
        spot_stretch=stretch,
        bill=bill,
        ownership=ownership,
        mix=mix,
        assumptions=figures.used,
    )
