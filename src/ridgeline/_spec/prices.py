"""The prices behind an answer, on one basis. A part's price never depends on what it is compared with."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ridgeline._base import show
from ridgeline._base.errors import InputError, choose
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.units import HOUR_S
from ridgeline._spec.assumption import PRICE_LIST, Assumption
from ridgeline._spec.market import MARKET, Spread, market_price, market_spread, premium, voters, votes
from ridgeline._spec.price_list import WAYS, Price, best_row, catalog_prices, credits_for, whole_quotes

if TYPE_CHECKING:
    from ridgeline._base.tables import TableReading

__all__ = ["Price", "PriceTurn", "PriceUsed", "Prices", "Spread", "bases", "choose_prices", "share_choices"]

_PLAUSIBLE_USD_PER_HOUR = 40.0  # above the dearest offer in the catalog
_NOTABLE_PREMIUM = 1.25
_SLIPS_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class PriceUsed:
    """What one accelerator costs an hour in an answer, and who says so."""

    accelerator: str
    basis: str  # market, spot, reserved, a provider's list or the name of the user's file
    kind: str  # market, rental, earlier, modelled or own
    provider: str  # "market" for a median
    vendor_named: bool  # if not, `provider` is where in the user's file the quote stands
    way: str
    usd_per_hour: float
    sellers: list[str]  # those on whom the price rests; none for an analyst's model
    spread: Spread | None  # of the market's offers for this way to pay, whatever the basis


@dataclass(frozen=True, kw_only=True)
class PriceTurn:
    """A ranking by market prices that real offers would reverse."""

    winner: str
    rival: str
    winner_above_usd: float  # the rival is cheaper once one of the winner's accelerators costs more an hour
    rival_below_usd: float  # or once one of its own costs less
    sellers_of_both: int
    rival_cheaper_at: list[str]  # among those


@dataclass(frozen=True)
class UnpricedRival:
    """A fleet that meets the targets, and could not be ranked."""

    accelerator: str
    accelerators: int
    wins_below_usd: float  # an hour, for one accelerator


class RentedFleet(Protocol):
    @property
    def accelerator(self) -> str: ...
    @property
    def accelerators(self) -> int: ...
    @property
    def meets_targets(self) -> bool: ...
    @property
    def usd_per_hour(self) -> float | None: ...
    @property
    def offline_s(self) -> float | None: ...


def unpriced_rivals(ranked: Iterable[RentedFleet]) -> list[UnpricedRival]:
    """Of the first fleet, from the likeliest to win. An offline job pays for its whole time."""
    meeting = [(each, (each.offline_s or HOUR_S) / HOUR_S) for each in ranked if each.meets_targets]
    if not meeting:
        return []
    winner, winner_hours = meeting[0]
    if not winner.usd_per_hour:
        return []
    winner_usd = winner.usd_per_hour * winner_hours
    rivals = [
        UnpricedRival(each.accelerator, each.accelerators, winner_usd / each.accelerators / hours)
        for each, hours in meeting
        if not each.usd_per_hour
    ]
    return sorted(rivals, key=lambda each: -each.wins_below_usd)


@dataclass(frozen=True, kw_only=True)
class Prices:
    basis: str
    way: str  # on-demand, spot or reserved
    listed: Mapping[str, Sequence[Price]] = field(hash=False, repr=False)  # whole quotes, by accelerator
    assumptions: tuple[Assumption, ...] = ()
    warnings: tuple[str, ...] = ()
    reading: "TableReading | None" = None  # of the user's file

    @property
    def tables(self) -> "list[TableReading]":
        return [self.reading] if self.reading else []

    def quotes(self, key: str) -> Sequence[Price]:
        """One for each vendor in a user's file; one or none on a named basis."""
        return self.listed.get(key, ())

    @cached_property
    def offers(self) -> Mapping[str, Price]:
        """By accelerator, the cheapest whole quote for this way to pay; failing that, for another."""
        figures = [WAYS[self.way], *WAYS.values()]
        ranked = {key: [best_row(quotes, figure) for figure in figures] for key, quotes in self.listed.items()}
        return {key: next(filter(None, best)) for key, best in ranked.items() if any(best)}

    def usd_per_hour(self, key: str) -> float | None:
        """For one accelerator."""
        return self.offers[key].hourly_usd(self.way) if key in self.offers else None

    def estimate(self, key: str) -> Price | None:
        """The catalog's price to buy, for the part alone if it has one. None where the user has a real one."""
        if any(quote.purchase_usd is not None for quote in self.quotes(key)):
            return None
        listed = (price for price in catalog_prices() if (price.accelerator, price.kind) == (key, "purchase"))
        return min(listed, key=lambda price: price.includes_host, default=None)

    def used(self, key: str, quote: Price | None = None, way: str | None = None) -> PriceUsed | None:
        """The rent behind an answer: that of `offers[key]`, unless the answer chose another quote or way to pay."""
        quote, way = quote or self.offers.get(key), way or self.way
        if quote is None or way not in WAYS or (usd := quote.hourly_usd(way)) is None:
            return None
        return PriceUsed(
            accelerator=key,
            basis=self.basis,
            kind=quote.kind,
            provider=quote.provider,
            vendor_named=quote.vendor_named,
            way=way,
            usd_per_hour=usd,
            sellers={MARKET: list(votes(key, way)), "modelled": []}.get(quote.kind, [quote.provider]),
            spread=market_spread(key, way),
        )

    def turn(self, winner: str, winner_usd: float, rival: str, rival_usd: float) -> PriceTurn | None:
        """Whether the cheaper of two rented options, given their totals, would lose within the market's spread.

        It would if a provider of both ranks them the other way, or if the middle halves of their offers allow it.
        """
        first, second = self.used(winner), self.used(rival)
        if not (first and second and first.spread and second.spread and first.kind == second.kind == MARKET):
            return None
        if winner == rival or not 0 < winner_usd <= rival_usd:
            return None
        hours, rival_hours = winner_usd / first.usd_per_hour, rival_usd / second.usd_per_hour
        asked, rival_asked = votes(winner, self.way), votes(rival, self.way)
        both = [seller for seller in asked if seller in rival_asked]
        turned = [seller for seller in both if rival_hours * rival_asked[seller] < hours * asked[seller]]
        overlap = rival_hours * second.spread.lower_quartile_usd < hours * first.spread.upper_quartile_usd
        if not (turned or overlap):
            return None
        return PriceTurn(
            winner=winner,
            rival=rival,
            winner_above_usd=rival_usd / hours,
            rival_below_usd=winner_usd / rival_hours,
            sellers_of_both=len(both),
            rival_cheaper_at=turned,
        )


def bases() -> dict[str, tuple[str, str]]:
    """Each named basis, with its provider and way to pay."""
    named = {MARKET: (MARKET, "on-demand")} | {way: (MARKET, way) for way in WAYS}
    listed = {(price.provider, way) for price in catalog_prices() for way in WAYS if price.hourly_usd(way) is not None}
    return named | {
        seller if way == "on-demand" else f"{seller}-{way}": (seller, way) for seller, way in sorted(listed)
    }


def _named(name: str) -> Prices:
    provider, way = bases()[name]
    if provider == MARKET:
        medians = {key: market_price(key, way) for key in dict.fromkeys(row.accelerator for row in catalog_prices())}
        listed = {key: (price,) for key, price in medians.items() if price}
        return Prices(basis=MARKET if way == "on-demand" else way, way=way, listed=listed)
    rows = [price for price in catalog_prices() if price.provider == provider]
    earlier = whole_quotes(row for row in rows if row.kind == "earlier" and row.hourly_usd(way) is not None)
    current = whole_quotes(row for row in rows if row.kind != "earlier")
    for key, (old,) in earlier.items():
        current[key] = (replace(old, usd_per_hour=current[key][0].usd_per_hour),)
    return Prices(basis=name, way=way, listed=current)


def _from_file(path: Path, keys: Sequence[str], chosen: ColumnChoices) -> Prices:
    from ridgeline._spec.price_file import read_prices

    file = read_prices(path, keys, chosen)
    listed = {}
    for key, quotes in whole_quotes(file.rows).items():
        alone = sum(not quote.provider for quote in quotes) == len(quotes) == 1
        names = (quote.provider or (path.name if alone else quote.provenance.source) for quote in quotes)
        listed[key] = tuple(replace(quote, provider=name) for quote, name in zip(quotes, names, strict=True))
    # A table of nothing but spot or reserved prices is compared on those.
    way = next((way for way in WAYS if any(row.hourly_usd(way) is not None for row in file.rows)), "on-demand")
    return Prices(basis=path.name, way=way, listed=listed, warnings=tuple(file.warnings), reading=file.reading)


def _origin(used: PriceUsed, quote: Price) -> str:
    if used.kind == MARKET:
        details = [show.plural(len(used.sellers), "provider") if len(used.sellers) > 1 else used.sellers[0]]
    else:
        details = [
            quote.provider if quote.provider != used.basis else "",
            quote.instance,
            quote.region if used.kind == "own" else quote.provenance.date,
        ]
    where = f" ({', '.join(filter(None, details))})" if any(details) else ""
    return f"{used.accelerator} {show.price(used.usd_per_hour)}{where}"


def _assumptions(prices: Prices, priced: Sequence[PriceUsed]) -> tuple[Assumption, ...]:
    if not priced:
        return ()
    median = any(used.kind == MARKET for used in priced)
    rule = f"the median {prices.way} offer, with one vote a provider" if median else f"the cheapest in {prices.basis}"
    quotes = "; ".join(_origin(used, prices.offers[used.accelerator]) for used in priced)
    keys = [used.accelerator for used in priced]
    rows = [row for key in keys for row in (voters(key, prices.way) if median else [prices.offers[key]])]
    credit = "".join(f" {line}." for line in credits_for(rows))
    sentence = f"Prices are {rule}, for one accelerator an hour: {quotes}.{credit}"
    return (Assumption(sentence, source=PRICE_LIST, figures={"prices": list(priced)}),)


def _one_seller(seller: str, way: str, keys: Sequence[str]) -> str:
    ratio = premium(seller, way) or 1.0
    usual = f", which asks {ratio:.1f} times the market's price for other parts"
    notable = max(ratio, 1 / ratio) >= _NOTABLE_PREMIUM
    return f"The price of {show.listing(keys)} rests on one seller, {seller}{usual if notable else ''}. Get a quote."


def _slip(quote: Price, way: str) -> str | None:
    """A node's price taken for one accelerator's, or the reverse, puts a quote several times off the market."""
    usd, market = quote.hourly_usd(way), market_spread(quote.accelerator, way)
    if usd is None:
        return None
    most_usd = max(1.1 * market.high_usd, 3 * market.median_usd) if market else _PLAUSIBLE_USD_PER_HOUR
    if usd > most_usd:
        cure = "A price for a whole node needs a count column, and a price to buy goes under purchase_usd."
    elif market and quote.count > 1 and usd < market.median_usd / 5:
        cure = f"Its price was divided by {quote.count}. A price for one goes under usd_per_accelerator_hour."
    else:
        return None
    usual = f", and the market {show.money(market.median_usd)}" if market else ""
    return f"{quote.provider} asks {show.price(usd)} an hour for one {quote.accelerator}{usual}. {cure}"


def _doubts(prices: Prices, keys: Sequence[str], priced: Sequence[PriceUsed]) -> list[str]:
    basis, doubts = prices.basis, []
    if missing := [key for key in keys if prices.usd_per_hour(key) is None]:
        lister = "The catalog" if basis in (MARKET, *WAYS) else basis
        cure = "" if prices.reading else " Give your own with --prices FILE."
        doubts.append(f"{lister} has no {prices.way} price for {show.listing(missing, 'or')}.{cure}")
    lone = {used.accelerator: used.sellers[0] for used in priced if used.kind == MARKET and len(used.sellers) == 1}
    for seller in dict.fromkeys(lone.values()):
        doubts.append(_one_seller(seller, prices.way, [key for key in lone if lone[key] == seller]))
    if modelled := [used.accelerator for used in priced if used.kind == "modelled"]:
        doubts.append(
            f"The prices of {show.listing(modelled)} are an analyst's model of a three-year rental, not offers."
        )
    if old := [used.accelerator for used in priced if used.kind == "earlier"]:
        doubts.append(
            f"The {basis} price of {show.listing(old)} is from an earlier list, and may no longer be offered."
        )
    slips = (_slip(quote, prices.way) for key in keys for quote in prices.quotes(key) if quote.kind == "own")
    return [*doubts, *islice(filter(None, slips), _SLIPS_NAMED)]


def _names_file(basis_or_file: str | Path | None) -> bool:
    return isinstance(basis_or_file, Path) or any(mark in (basis_or_file or "") for mark in "./")


def share_choices(
    chosen: ColumnChoices, basis_or_file: str | Path | None, log: Path | None = None
) -> tuple[ColumnChoices, ColumnChoices]:
    """One flag maps the columns of both tables: those for the price file, and those for the request log."""
    if not chosen or (log and not _names_file(basis_or_file)):
        return (), chosen
    if not _names_file(basis_or_file):
        raise InputError("maps the columns of a price file or a request log, and none is given.", "column")
    from ridgeline._base.tables import divide_choices
    from ridgeline._spec.price_file import COLUMNS

    return divide_choices(chosen, COLUMNS) if log else (chosen, ())


def choose_prices(
    accelerator_keys: Iterable[str], basis_or_file: str | Path | None = None, chosen: ColumnChoices = ()
) -> Prices:
    """Prices on one basis: the market, a way to pay ("spot"), a provider ("aws", "gcp-spot") or the user's own table.

    The keys only decide what is said of the prices, and may name hardware that the catalog lacks.
    """
    keys, text = list(dict.fromkeys(accelerator_keys)), str(basis_or_file or MARKET).strip()
    if _names_file(basis_or_file):
        prices = _from_file(Path(text), keys, chosen)
    else:
        prices = _named(choose(text, list(bases()), "price basis", "prices"))
    priced = [used for key in keys if (used := prices.used(key))]
    warnings = (*prices.warnings, *_doubts(prices, keys, priced))
    return replace(prices, assumptions=_assumptions(prices, priced), warnings=warnings)
