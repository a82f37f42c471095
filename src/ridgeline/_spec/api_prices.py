"""What hosted APIs charge for the catalog's open models, from LiteLLM's table (MIT).

A row that is plainly wrong says why under `left_out`, and has no vote.
"""

import csv
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from ridgeline._base import show
from ridgeline._base.files import DATA
from ridgeline._spec.market import Spread, spread_of
from ridgeline._spec.models.catalog import catalog_name

_Row = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class ApiPrice:
    """The median over providers, with one vote each. Hosts differ in precision and speed."""

    model: str
    usd_per_million_input: float
    usd_per_million_output: float
    input_spread: Spread
    output_spread: Spread
    sellers: int
    source: str
    date: str

    def usd_per_request(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.usd_per_million_input + output_tokens * self.usd_per_million_output) / 1e6


@cache
def _rows_by_model() -> dict[str | None, list[_Row]]:
    rows = defaultdict(list)
    for row in csv.DictReader((DATA / "hardware" / "api_prices.csv").read_text(encoding="utf-8").splitlines()):
        if not row["left_out"]:
            rows[catalog_name(row["model"])].append(row)
    return dict(rows)


def _both_usd(row: _Row) -> float:
    return float(row["usd_per_million_input"]) + float(row["usd_per_million_output"])


def api_price(model_name: str) -> ApiPrice | None:
    """For `Model.name`. Releases of one shape share a catalog entry, and a provider of several votes its cheapest."""
    key = catalog_name(model_name)
    if key is None or key not in _rows_by_model():
        return None
    votes = {row["provider"]: row for row in sorted(_rows_by_model()[key], key=_both_usd, reverse=True)}.values()
    inputs = spread_of([float(row["usd_per_million_input"]) for row in votes])
    outputs = spread_of([float(row["usd_per_million_output"]) for row in votes])
    return ApiPrice(
        model=key,
        usd_per_million_input=inputs.median_usd,
        usd_per_million_output=outputs.median_usd,
        input_spread=inputs,
        output_spread=outputs,
        sellers=len(votes),
        source=show.listing(sorted({row["source"] for row in votes})),
        date=max(row["date"] for row in votes),
    )
