"""Prices as they are listed, and how one seller's rows become one quote."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from ridgeline._base.files import DATA
from ridgeline._base.units import YEAR_S
from ridgeline._spec.hardware import Provenance

# Each figure of a `Price`, with the column that holds it for one accelerator.
EACH = {
    "usd_per_hour": "usd_per_accelerator_hour",
    "spot_usd_per_hour": "spot_usd_per_accelerator_hour",
    "reserved_usd_per_hour": "reserved_usd_per_accelerator_hour",
    "purchase_usd": "purchase_usd_per_accelerator",
}
WAYS = {"on-demand": "usd_per_hour", "spot": "spot_usd_per_hour", "reserved": "reserved_usd_per_hour"}
_CREDITS = {"adriannutiu/gpu-rental-prices": "GPU rental price data by gpurentalprices.com, CC BY 4.0"}


@dataclass(frozen=True, kw_only=True)
class Price:
    """Each figure is for one accelerator, and None where it is not known."""

    accelerator: str
    kind: str  # rental, earlier (a spot price that is no longer listed), modelled, purchase, market or own
    provider: str
    instance: str = ""
    count: int = 1  # accelerators in the instance
    region: str = ""
    usd_per_hour: float | None = None
    spot_usd_per_hour: float | None = None
    reserved_usd_per_hour: float | None = None
    reserved_term_s: float | None = None
    purchase_usd: float | None = None
    includes_host: bool = False  # in the purchase price
    provenance: Provenance
    vendor_named: bool = field(default=True, repr=False)  # if not, `provider` is where in a user's file it stands
    credit: str = field(default="", repr=False)  # what its licence asks to be shown

    def hourly_usd(self, way: str) -> float | None:
        usd: float | None = getattr(self, WAYS.get(way, "usd_per_hour"))
        return usd


def _credit(source: str) -> str:
    return _CREDITS.get(source.partition("@")[0], "")


def _provenance(row: dict[str, str]) -> Provenance:
    source = f"{row['source']} ({credit})" if (credit := _credit(row["source"])) else row["source"]
    return Provenance(source, row["date"], row["confidence"], notes=row["notes"])


def credits_for(prices: Iterable[Price]) -> list[str]:
    """What the licences of these prices ask to be shown with them."""
    return sorted({price.credit for price in prices if price.credit})


@cache
def catalog_prices() -> tuple[Price, ...]:
    lines = (DATA / "hardware" / "prices.csv").read_text(encoding="utf-8").splitlines()
    return tuple(
        Price(
            accelerator=row["accelerator"],
            kind=row["kind"],
            provider=row["provider"],
            vendor_named=True,
            instance=row["instance"],
            count=int(row["count"]),
            region=row["region"],
            reserved_term_s=float(row["reserved_years"]) * YEAR_S if row["reserved_years"] else None,
            includes_host=row["includes_host"] == "yes",
            provenance=_provenance(row),
            credit=_credit(row["source"]),
            **{name: float(row[name]) if row[name] else None for name in EACH},
        )
        for row in csv.DictReader(lines)
    )


def best_row(rows: Iterable[Price], figure: str) -> Price | None:
    """The cheapest that has this figure. Ties fall the same way in any order of rows."""

    def rank(row: Price) -> tuple[Any, ...]:
        # A bare card looks cheaper than a server only because its host is still to be bought.
        bare = figure == "purchase_usd" and not row.includes_host
        others = [getattr(row, name) or float("inf") for name in EACH]
        listing = row.provider, row.count, row.instance, row.region
        return bare, getattr(row, figure), others, not row.includes_host, listing

    return min((row for row in rows if getattr(row, figure) is not None), key=rank, default=None)


def _best_rows(rows: Sequence[Price]) -> dict[str, Price]:
    return {figure: row for figure in EACH if (row := best_row(rows, figure))}


def _joined(rows: Sequence[Price]) -> Price:
    """One seller's cheapest price for each way to pay, over its zones and sizes."""
    best = _best_rows(rows)
    figures = {figure: getattr(row, figure) for figure, row in best.items()}
    if "purchase_usd" in best:
        figures["includes_host"] = best["purchase_usd"].includes_host
    if "reserved_usd_per_hour" in best:
        figures["reserved_term_s"] = best["reserved_usd_per_hour"].reserved_term_s
    return replace(next(iter(best.values())), **figures)


def _unnamed_quotes(rows: Sequence[Price]) -> list[Price]:
    """Rows that name no seller and give one figure twice may be two sellers', so each stays whole."""
    if all(sum(getattr(row, figure) is not None for row in rows) <= 1 for figure in EACH):
        return [_joined(rows)]
    return list(dict.fromkeys(_best_rows(rows).values()))


def whole_quotes(rows: Iterable[Price]) -> dict[str, tuple[Price, ...]]:
    """By accelerator, one quote for each seller. Every row must hold a price."""
    sellers: defaultdict[tuple[str, str], list[Price]] = defaultdict(list)
    for row in rows:
        sellers[row.accelerator, row.provider.casefold()].append(row)
    quotes: defaultdict[str, list[Price]] = defaultdict(list)
    for (key, seller), listed in sorted(sellers.items()):
        quotes[key] += [_joined(listed)] if seller else _unnamed_quotes(listed)
    return {key: tuple(found) for key, found in quotes.items()}
