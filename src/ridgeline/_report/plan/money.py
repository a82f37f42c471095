"""Sections on cost and the bill of materials, for the terminal and the proposal alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ridgeline._base import show
from ridgeline._report.prices import others_ask, whose_price
from ridgeline._report.render.document import Block, Bullets, Paragraph, Section, Table
from ridgeline._site.cash import CashYear
from ridgeline._site.money import ESTIMATE, YOURS, Money
from ridgeline._site.ownership import STORAGE
from ridgeline._site.ways import Way

PAID = {"on-demand": "rented on demand", "reserved": "reserved", "spot": "on spot capacity", "owned": "owned"}
_TABLE_ORDER = ("on-demand", "spot", "reserved", "owned")  # from the least commitment to the most
_ASSUMED_RENTS = {"cost.reserved_share": "reserved", "cost.spot_share": "spot"}
_MOST_YEARS = 5  # columns of cash
_SPOT_STALLS = 10  # times as long


def paying(money: Money) -> str:
    """The chosen way, to follow a sum: "$1.2M rented on demand"."""
    if money.chosen is None:
        return "no price found"
    if money.bears_commitment:
        return f"{PAID[money.chosen.name]} for {show.term(money.chosen.term_s or money.horizon_s)}"
    return "in electricity" if money.already_owned and money.chosen.name == "owned" else PAID[money.chosen.name]


def seller(money: Money) -> str:
    """Whose price it is: "at VendorA's $2.90/GPU-hour"."""
    assert money.chosen
    name, provider = money.chosen.name, money.chosen.provider
    usd, unit = money.listed_usd[name] or 0.0, " each" if name == "owned" else "/GPU-hour"
    if provider == ESTIMATE:
        return f"at an estimated {show.money(usd)}{unit}"
    listed = None if provider == YOURS else money.list_price
    whose = whose_price(listed) if listed else "your" if provider == YOURS else f"{provider}'s"
    if share := next((entry.value for entry in money.assumptions if entry.key == f"cost.{name}_share"), None):
        return f"at an assumed {share} of {whose} {show.money(money.rent_usd_per_hour)}{unit}"
    return f"at {whose} {show.money(usd) if listed else show.price(usd)}{unit}"


def up_front_extras(money: Money) -> str:
    """Why the sum is more than the count times the price."""
    extras = ["spares"] if money.accelerators > money.working_accelerators else []
    extras += ["the rest of a node"] if money.bought_accelerators > money.accelerators else []
    extras += ["the network"] if any(item.group == "fabric" for item in money.bill) else []
    extras += ["storage"] if any(item.name == STORAGE for item in money.bill) else []
    extras += ["the room"] if any(item.group == "facility" and item.usd for item in money.bill) else []
    return f" with {show.listing(extras)}" if extras else ""


def _break_even(way: Way) -> str | None:
    return "never" if (way.break_even or 0.0) >= 1 else show.known(way.break_even, show.percent)


def price_spread(money: Money) -> str | None:
    """What others ask, where the rent is not the user's own."""
    priced = money.rent_usd_per_hour is not None and not money.already_owned
    return others_ask(money.list_price) if money.list_price and priced else None


def owning_terms(money: Money) -> str | None:
    """What the cost of owning rests on."""
    if (owned := money.ownership) is None or money.already_owned:
        return None
    terms = [f"{show.percent(owned.resale_share)} resale after {show.term(money.horizon_s)}"]
    if (room_usd := owned.colocation_usd_per_kw_month) is not None:
        terms.append(f"colocation at {show.money(room_usd)}/kW-month" if room_usd else "a room that is paid for")
    terms.append(f"{100 * money.interest:g}% cost of capital")
    terms += [f"delivery in {show.term(owned.delivery_s)}"] if owned.delivery_s else []
    return show.listing(terms)


def _notes(money: Money, detailed: bool) -> list[str]:
    if money.already_owned:
        return ["The hardware is paid for, so owning counts only its electricity."]
    notes, years = [], show.term(money.horizon_s)
    if terms := owning_terms(money):
        notes.append(f"Owning assumes {terms}. Its cost counts that capital, and its cash does not.")
    if spread := price_spread(money):
        notes.append(f"The rent is {show.money(money.rent_usd_per_hour)}/GPU-hour; {spread}. Get your own quote.")
    if money.bought_accelerators > money.accelerators and money.bill and money.ownership:
        bought = f"{money.bought_accelerators:,} accelerators to use {money.accelerators:,}"
        notes.append(f"Nodes are sold whole, so owning buys {bought}.")
    if any(way.break_even for way in money.ways.values()):
        notes.append(f"Break-even is the utilization over {years} above which it beats renting on demand.")
    if money.only_this_run:
        notes.append("If other work would share the fleet, set cost.utilization.")
    if (mix := money.mix) and mix.owned_accelerators and mix.rented_accelerators:
        base, rented = show.count(mix.owned_accelerators), show.count(mix.rented_accelerators)
        split = (
            f"Owning {base} accelerators{' at each site' if money.sites > 1 else ''} and renting up to {rented} more"
        )
        notes.append(f"{split} at the peak costs {show.money(mix.horizon_usd)} over {years}.")
    if guessed := [entry for entry in money.assumptions if entry.key in _ASSUMED_RENTS]:
        shares = show.listing(f"{_ASSUMED_RENTS[entry.key or '']} at {entry.value}" for entry in guessed)
        notes.append(f"This assumes {shares} of the on-demand price.")
    if money.ways["spot"].total_usd is not None and (detailed or money.spot_stretch >= _SPOT_STALLS):
        lost = f"add {show.percent(money.spot_stretch - 1)} to the time, which is in its cost"
        slower = lost if money.spot_stretch < _SPOT_STALLS else "all but stop the job"
        notes.append(f"Spot's interruptions {slower}, and nobody guarantees the capacity.")
    if detailed and (missing := [name for name, way in money.ways.items() if way.total_usd is None]):
        lacking = "a price or the power" if "owned" in missing else "the price"
        notes.append(f"There is no figure for {show.listing(missing, 'or')}: {lacking} is not known.")
    return notes


def _columns(money: Money, is_run: bool) -> dict[str, Callable[[Way], str | None]]:
    """A commitment that no other work shares is shown as what it is: a sum for the whole horizon."""
    years = show.term(money.horizon_s)

    def term(way: Way) -> str:
        committed = way.name in ("reserved", "owned") and not money.already_owned
        return show.term(max(way.term_s or 0.0, way.run_s or 0.0)) if committed else show.duration(way.run_s)

    whole = {f"Over {years}": lambda way: show.known(way.horizon_usd, show.money)}
    if not is_run:
        columns = whole | {f"1M {money.unit}": lambda way: show.known(way.usd_per_million, show.money)}
    elif money.only_this_run:
        columns = {"Cost": lambda way: show.known(way.run_usd, show.money), "For": term}
    else:
        columns = {"This run": lambda way: show.known(way.run_usd, show.money)} | whole
    return columns | {
        "$/GPU-hour used": lambda way: show.known(way.usd_per_accelerator_hour, show.money),
        "Break-even": _break_even,
    }


def _is_an_option(money: Money, way: Way) -> bool:
    if way is money.chosen:
        return True
    if money.already_owned:
        return way.name == "on-demand"
    return way.name != "spot" or money.spot_stretch < _SPOT_STALLS


def money_section(money: Money, *, detailed: bool = False) -> Section:
    priced = [way for way in money.ways.values() if way.total_usd is not None and _is_an_option(money, way)]
    if not priced:
        return Section("Cost", [Paragraph("No price is known for this hardware. Set cost.on_demand or cost.purchase.")])
    priced.sort(key=lambda way: _TABLE_ORDER.index(way.name))
    cells = _columns(money, priced[0].run_usd is not None)
    rows = [
        [f"{way.name} (chosen)" if way is money.chosen else way.name, *(cell(way) for cell in cells.values())]
        for way in priced
    ]
    marked = [place for place, way in enumerate(priced) if way is money.chosen]
    blocks: list[Block] = [replace(Table.sparse(["Way to pay", *cells], rows), marked=marked)]
    return Section("Cost", [*blocks, Bullets(notes)] if (notes := _notes(money, detailed)) else blocks)


def _cell(usd: float) -> str:
    return show.money(usd) if usd else "-"


def cash_table(money: Money) -> Table | None:
    """The chosen way by kind of payment, then the same fleet paid for in each other way."""
    if (way := money.chosen) is None or money.already_owned:
        return None
    others = [other for other in money.ways.values() if other.cash_flow and other is not way and other.name != "spot"]
    years = min(max(len(each.cash_flow) for each in (way, *others)), _MOST_YEARS)

    def row(name: str, flow: Sequence[CashYear], part: str, npv_usd: float | None = None) -> tuple[str, ...]:
        amounts = [getattr(year, part) for year in flow]
        cells = [sum(amounts[year : year + 1 if year + 1 < years else None]) for year in range(years)]
        return name, *map(_cell, (*cells, sum(amounts), npv_usd or 0.0))

    parts = {"Purchase": "purchase_usd", "Room, power, upkeep, staff": "running_usd", "Resale": "resale_usd"}
    rows = [row(name, way.cash_flow, part) for name, part in parts.items() if way.name == "owned"]
    marked = [len(rows)]
    rows.append(row(f"Total, {PAID[way.name]}", way.cash_flow, "total_usd", way.npv_usd))
    rows += [row(f"If {PAID[other.name]}", other.cash_flow, "total_usd", other.npv_usd) for other in others]
    heads = [f"Year {year + 1}" for year in range(years)]
    if any(len(each.cash_flow) > years for each in (way, *others)):
        heads[-1] = "Later"
    return Table(("Cash", *heads, "In all", f"NPV at {100 * money.interest:g}%"), rows, marked)


def bill_section(money: Money) -> Section | None:
    if money.rents or not money.bill:
        return None
    rows = [
        (
            item.name,
            show.count(item.quantity),
            show.price(item.unit_usd) if item.unit_usd and item.origin == "yours" else show.money(item.unit_usd),
            show.money(item.usd),
            "open" if item.usd is None else item.origin,
        )
        for item in money.bill
    ]
    if owned := money.ownership:
        rows.append(("Total to pay up front", "", "", show.money(owned.capital_usd), ""))
    table = Table(("Item", "Quantity", "Each", "Amount", "Price"), rows, range(len(money.bill), len(rows)))
    return Section("Bill of materials", [table, Paragraph("Get a quote for every line.")])
