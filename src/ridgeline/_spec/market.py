"""The market's price of an accelerator: the median of the catalog's offers, with one vote a provider."""

import statistics
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from ridgeline._spec.hardware import Provenance
from ridgeline._spec.price_list import Price, best_row, catalog_prices, whole_quotes

MARKET = "market"
_FEWEST_FOR_A_MEDIAN = 3  # with fewer, one odd seller sets it


@dataclass(frozen=True, kw_only=True)
class Spread:
    """Of the sellers' prices, with one vote each."""

    low_usd: float
    lower_quartile_usd: float
    median_usd: float
    upper_quartile_usd: float
    high_usd: float
    sellers: int


def spread_of(votes_usd: Collection[float]) -> Spread:
    votes = sorted(votes_usd)
    quartiles = statistics.quantiles(votes, method="inclusive") if len(votes) > 1 else votes * 3
    lower, median, upper = (round(usd, 8) for usd in quartiles)  # only sheds binary noise
    return Spread(
        low_usd=votes[0],
        lower_quartile_usd=lower,
        median_usd=median,
        upper_quartile_usd=upper,
        high_usd=votes[-1],
        sellers=len(votes),
    )


@cache
def _offers() -> Mapping[str, tuple[Price, ...]]:
    return whole_quotes(price for price in catalog_prices() if price.kind == "rental")


def voters(key: str, way: str = "on-demand") -> list[Price]:
    return [offer for offer in _offers().get(key, ()) if offer.hourly_usd(way) is not None]


def votes(key: str, way: str = "on-demand") -> dict[str, float]:
    """Each provider's cheapest offer."""
    return {offer.provider: usd for offer in _offers().get(key, ()) if (usd := offer.hourly_usd(way)) is not None}


def market_spread(key: str, way: str = "on-demand") -> Spread | None:
    found = votes(key, way)
    return spread_of(found.values()) if found else None


def _median_usd(key: str, way: str) -> float | None:
    spread = market_spread(key, way)
    return spread.median_usd if spread else None


def _usual_spot_usd(key: str) -> float | None:
    """Few providers list a spot price, so it stands beside the on-demand median only where enough of them do."""
    spot, on_demand_usd = market_spread(key, "spot"), _median_usd(key, "on-demand")
    if spot is None or on_demand_usd is None or spot.sellers < _FEWEST_FOR_A_MEDIAN:
        return None
    return spot.median_usd if spot.median_usd < on_demand_usd else None


def market_price(key: str, way: str = "on-demand") -> Price | None:
    """An analyst's model stands in only where nobody sells the part on these terms."""
    sold = voters(key, way)
    if not sold:
        modelled = [price for price in catalog_prices() if (price.accelerator, price.kind) == (key, "modelled")]
        return best_row((price for price in modelled if price.hourly_usd(way) is not None), "usd_per_hour")
    dates = [offer.provenance.date for offer in sold]
    first, last = min(dates), max(dates)
    origin = Provenance(
        f"the median of {', '.join(offer.provider for offer in sold)}",
        first if first == last else f"{first} to {last}",
        "several-sellers",
    )
    return Price(
        accelerator=key,
        kind=MARKET,
        provider=MARKET,
        usd_per_hour=_median_usd(key, "on-demand"),
        spot_usd_per_hour=_median_usd(key, way) if way == "spot" else _usual_spot_usd(key),
        reserved_usd_per_hour=_median_usd(key, way) if way == "reserved" else None,
        reserved_term_s=sold[0].reserved_term_s if way == "reserved" else None,
        provenance=origin if len(sold) > 1 else sold[0].provenance,
    )


@dataclass(frozen=True, kw_only=True)
class MarketRate:
    """An accelerator's line in the catalog's list of market prices."""

    accelerator: str
    usd_per_hour: float
    spot_usd_per_hour: float | None
    spread: Spread
    providers: list[str]


def market_rates(keys: Iterable[str]) -> list[MarketRate]:
    """For those that somebody rents on demand."""
    return [
        MarketRate(
            accelerator=key,
            usd_per_hour=spread.median_usd,
            spot_usd_per_hour=_usual_spot_usd(key),
            spread=spread,
            providers=list(votes(key)),
        )
        for key in dict.fromkeys(keys)
        if (spread := market_spread(key))
    ]


def premium(provider: str, way: str) -> float | None:
    """What a provider asks, over the market's price, for parts that many sell. None if it lists none of those."""
    every = (votes(key, way) for key in _offers())
    shared = (found for found in every if provider in found and len(found) >= _FEWEST_FOR_A_MEDIAN)
    ratios = [found[provider] / statistics.median(found.values()) for found in shared]
    return statistics.median(ratios) if ratios else None
