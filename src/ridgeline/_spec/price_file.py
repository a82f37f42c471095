"""A user's own table of prices, or one of SkyPilot's."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError, suggest
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import Column, InputTable, TableReading, measures, read_table, split_count
from ridgeline._spec import catalog_entries, skypilot_prices
from ridgeline._spec.hardware import Provenance
from ridgeline._spec.price_list import EACH, Price


def _rent_columns(figure: str, headings: Sequence[str], clue: str) -> dict[str, Column]:
    """One for all `count` accelerators of a row, and one for each of them."""
    each = [f"{heading} {per}" for heading in headings for per in ("per gpu", "per accelerator", "per chip")]
    each += [f"{heading} {hour}" for heading in each for hour in ("hour", "hr")]
    each.append(EACH[figure].replace("accelerator", "gpu"))
    return {
        figure: Column(headings, measure=measures.USD_PER_HOUR, defaulted=True, unless=[EACH[figure]], clue=clue),
        EACH[figure]: Column(each, measure=measures.USD_PER_ACCELERATOR_HOUR),
    }


_ON_DEMAND = (
    *("price", "on demand", "cost", "rate", "rent", "usd/h", "usd/hr", "usd/hour", "hourly", "hourly price"),
    *("hourly rate", "hourly cost", "on demand price", "on demand rate", "rental price", "list price"),
)
_SPOT = ("spot", "spot price", "spot rate", "preemptible", "preemptible price")
_RESERVED = ("reserved", "reserved price", "reserved rate", "committed", "committed price", "contract price")
_PURCHASE = ("purchase", "purchase price", "purchase cost", "buy", "buy price", "capex")
_COUNT = (
    *("gpus", "num gpus", "gpu count", "accelerators", "accelerator count", "num accelerators", "n gpus", "chips"),
    *("number of gpus", "no of gpus", "gpu qty", "gpu quantity", "gpus per node", "gpus per instance"),
    *("gpus per server", "accelerators per node"),
)
COLUMNS = {
    "accelerator": Column(
        ("gpu", "gpu type", "gpu model", "gpu name", "hardware", "chip", "accelerator name", "accelerator type"),
        vague=("name", "key", "model", "part", "product", "item"),
    ),
    "count": Column(_COUNT, defaulted=True, unless=[EACH["usd_per_hour"]]),
    **_rent_columns("usd_per_hour", _ON_DEMAND, "price|cost|rate|usd|hour|demand"),
    **_rent_columns("spot_usd_per_hour", _SPOT, "spot|preempt|interrupt"),
    **_rent_columns("reserved_usd_per_hour", _RESERVED, r"reserv|commit|contract|\d(yr|year)"),
    "purchase_usd": Column(
        _PURCHASE, measure=measures.USD, defaulted=True, unless=[EACH["purchase_usd"]], clue="purchas|buy|capex|msrp"
    ),
    EACH["purchase_usd"]: Column(
        [
            "purchase usd per gpu",
            *(f"{heading} per {each}" for heading in _PURCHASE for each in ("gpu", "accelerator")),
        ],
        measure=measures.USD,
    ),
    "includes_host": Column(),
    "provider": Column(("vendor", "seller", "supplier", "cloud", "cloud provider", "company")),
    "way": Column(
        ("pricing", "pricing model", "price type", "purchase option", "billing type"), vague=("type", "term")
    ),
    "currency": Column(),
    "unit": Column(("price unit", "period", "billing period")),
    "instance": Column(("instance type", "machine type", "sku"), label=True),
    "region": Column(("location",), label=True),
}
_MOST_USD = 1e12
_NAMED = 3
_ANSWERS = {"yes": True, "y": True, "true": True, "1": True, "no": False, "n": False, "false": False, "0": False}
_FIGURE_OF_WAY = {
    "usd_per_hour": re.compile(r"on.?demand|pay.?as.?you.?go|payg"),
    "spot_usd_per_hour": re.compile(r"spot|preempt|interrupt"),
    "reserved_usd_per_hour": re.compile(r"reserv|commit|contract|\d.?(yr|year|month)"),
    "purchase_usd": re.compile(r"purchase|buy|capex"),
}
_NOT_AN_HOUR = re.compile(r"sec|min|day|daily|week|month|year|annual", re.IGNORECASE)
_EACH_ONE = re.compile(r"gpu|accelerator|chip", re.IGNORECASE)


@dataclass(frozen=True)
class PriceFile:
    rows: list[Price]  # each holds a price
    warnings: list[str]
    reading: TableReading


@dataclass
class _Offer:
    """A row, before its prices are divided among its accelerators."""

    row: int
    name: str
    key: str | None
    count: float
    provider: str
    instance: str


@dataclass
class _Notes:
    """Rows that were left out or are in doubt, by what is said of them."""

    table: InputTable
    offers: defaultdict[str, list[_Offer]] = field(default_factory=lambda: defaultdict(list))

    def add(self, sentence: str, offer: _Offer) -> None:
        """`sentence` has {} where the rows are named."""
        self.offers[sentence].append(offer)

    def _name(self, offer: _Offer) -> str:
        seller = "" if offer.name.startswith(offer.provider) else f"{offer.provider[:60]}'s "
        return f"{seller}{offer.name[:60]} (line {self.table.lines[offer.row]})"

    def sentences(self) -> Iterator[str]:
        for sentence, rows in self.offers.items():
            offers = list({(offer.provider, offer.name): offer for offer in reversed(rows)}.values())
            offers.sort(key=lambda offer: offer.row)
            yield sentence.format(show.first_of([*map(self._name, offers)], _NAMED))


def _dollars(table: InputTable, column: str) -> list[float]:
    amounts = table.numbers(column, minimum=0)
    if (too_large := amounts > _MOST_USD).any():
        raise table.error(int(too_large.argmax()), column, "is too large for a price.")
    return amounts.tolist()


def _check_labels(table: InputTable) -> None:
    """Columns that would change what every price of their row means."""
    for row, cell in enumerate(table.text("includes_host")):
        if cell and cell.lower() not in _ANSWERS:
            raise table.error(row, "includes_host", "is neither yes nor no.")
    for row, cell in enumerate(table.text("currency")):
        if measures.spelled(cell) not in ("", "usd", "ususd"):
            raise table.error(row, "currency", "is not US dollars. Convert the prices.")
    for row, cell in enumerate(table.text("unit") if "usd_per_hour" in table else ()):
        if _NOT_AN_HOUR.search(cell) or (_EACH_ONE.search(cell) and "count" in table):
            cure = "Put the unit in the price's heading or cell instead: price_per_gpu_hour, or $1800/month."
            raise table.error(row, "unit", f"is not an hour of the whole row. {cure}")


def _figures_of_rows(table: InputTable) -> list[str]:
    """What the plain price column holds: a long table has a row for each way to pay."""
    if any(figure in table or each in table for figure, each in EACH.items() if figure != "usd_per_hour"):
        return ["usd_per_hour"] * len(table)
    cells = table.text("way")
    meant = {
        cell: [name for name, words in _FIGURE_OF_WAY.items() if words.search(cell.lower())] for cell in set(cells)
    }
    if "way" in table and (any(meant.values()) or not table.is_vague("way")):
        for row, cell in enumerate(cells):
            if cell and len(meant[cell]) != 1:
                raise table.error(row, "way", "is not one of on-demand, spot, reserved and purchase.")
    return [next(iter(meant[cell]), "usd_per_hour") for cell in cells]


def _offers(table: InputTable, own_keys: Collection[str]) -> Iterator[_Offer]:
    @cache
    def identify(name: str) -> tuple[str | None, int | None]:
        """The accelerator, and how many of them the name stands for, if it says."""
        if own := next((key for key in own_keys if key.lower() == name.lower()), None):
            return own, None
        if key := catalog_entries.find_key(name):
            node = catalog_entries.nodes().get(key)
            return (node.accelerator.key, node.count) if node else (key, None)
        many, part = split_count(name)
        key, each = identify(part) if many else (None, None)
        return key, many and many * (each or 1)

    names, counts = table.text("accelerator", required=True), table.numbers("count", whole=True, minimum=1).tolist()
    cells = zip(names, counts, table.text("provider"), table.text("instance"), strict=True)
    for row, (name, count, provider, instance) in enumerate(cells):
        key, named = identify(name)
        if named and count > 1 and count != named:
            cure = f"Give the accelerators that the price buys, in one place only: {name[:60]} is {named}."
            raise table.error(row, "count", f"disagrees with the accelerator's name. {cure}")
        yield _Offer(row, name, key, named or (1 if math.isnan(count) else count), provider, instance)


def _sky_offers(table: InputTable, path: Path, asked: Collection[str], notes: _Notes) -> Iterator[_Offer]:
    """Such a file lists a whole cloud, so nothing is said of parts that were not asked about."""
    names, instances, counts = table.text("accelerator"), table.text("instance"), table.numbers("count", minimum=0)
    providers = skypilot_prices.sky_providers(path, names, instances)
    parts = {pair: skypilot_prices.sky_part(*pair) for pair in set(zip(names, instances, strict=True))}
    stated = {part.key for part in parts.values() if not part.form_guessed}
    for row, (name, instance) in enumerate(zip(names, instances, strict=True)):
        part = parts[name, instance]
        if part.key is None:
            continue
        offer = _Offer(row, instance or name, part.key, counts[row] * part.chips, providers[row], instance or name)
        said = notes if part.key in asked else _Notes(table)
        if not offer.count >= 1 or offer.count % 1:
            said.add("left out {}, as no whole number of accelerators.", offer)
        elif part.form_guessed and part.key in stated:
            said.add("left out {}, which may be PCIe: other rows say that they are SXM.", offer)
        else:
            if part.form_guessed:
                said.add("took {} for the SXM part, though it may be PCIe.", offer)
            if not instance and not part.key.startswith("tpu"):
                said.add("the price of {} is for the accelerators alone. Their host costs more.", offer)
            yield offer


def _is_skypilots(table: InputTable) -> bool:
    headings = skypilot_prices.HEADINGS.items()
    return all(name in table and measures.spelled(table.heading(name)) == heading for name, heading in headings)


def _unknown_names(offers: Sequence[_Offer]) -> list[str]:
    unknown = list(dict.fromkeys(offer.name for offer in offers if offer.key is None))
    named = [
        f"left out {name[:80]!r}, which is no known accelerator. {suggest(name[:80], catalog_entries.names())}"
        for name in unknown[:_NAMED]
    ]
    return named + ([f"left out {len(unknown) - _NAMED} more unknown names."] if len(unknown) > _NAMED else [])


def read_prices(path: Path, own_keys: Collection[str], chosen: ColumnChoices = ()) -> PriceFile:
    """`own_keys` are the accelerators of the question, and may name hardware that the catalog lacks."""
    table = read_table(path, COLUMNS, required=["accelerator"], option="prices", chosen=chosen)
    if not any(column in table for column in (*EACH, *EACH.values())):
        raise table.missing("usd_per_hour")
    _check_labels(table)
    notes, whole_cloud = _Notes(table), _is_skypilots(table)
    offers = list(_sky_offers(table, path, own_keys, notes) if whole_cloud else _offers(table, own_keys))
    dollars = {column: _dollars(table, column) for column in (*EACH, *EACH.values())}
    meanings, hosts, regions = _figures_of_rows(table), table.text("includes_host"), table.text("region")
    prices = []
    for offer in offers:
        if offer.key is None:
            continue
        row, said = offer.row, notes if offer.key in own_keys or not whole_cloud else _Notes(table)
        amounts = {}
        for figure, each in EACH.items():
            usd = dollars[figure][row] / offer.count if math.isnan(dollars[each][row]) else dollars[each][row]
            if not math.isnan(usd):
                amounts[meanings[row] if figure == "usd_per_hour" else figure] = float(usd)
        figures = {figure: usd for figure, usd in amounts.items() if usd}
        if len(figures) < len(amounts):
            said.add("read a price of zero as no price, for {}.", offer)
        elif not figures:
            said.add("left out {}, with no price.", offer)
        if figures:
            price = Price(
                accelerator=offer.key,
                kind="own",
                provider=offer.provider,
                vendor_named=bool(offer.provider),
                instance=offer.instance,
                count=int(offer.count),
                region=regions[row],
                includes_host=_ANSWERS.get(hosts[row].lower(), bool(offer.count > 1)),
                provenance=Provenance(f"{path.name}, line {table.lines[row]}", "", "your own"),
                credit="",
                **{figure: figures.get(figure) for figure in EACH},
            )
            prices.append(price)
    said_of_rows = [*_unknown_names(offers), *notes.sentences()]
    if not prices and (notes.offers or not offers):
        cure = " ".join(map(show.opening, said_of_rows)) or "It has no row for an accelerator that Ridgeline knows."
        raise InputError(f"{path}: holds no prices. {cure}", "prices")
    return PriceFile(prices, [*table.warnings, *(f"{path.name}: {note}" for note in said_of_rows)], table.reading)
