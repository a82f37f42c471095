"""`ridgeline.catalog`: the hardware, models and prices that Ridgeline knows, with their sources."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

from ridgeline._api.result import Result
from ridgeline._base.files import JsonObject
from ridgeline._base.options import check
from ridgeline._report.catalog import catalog_document
from ridgeline._spec.api_prices import api_price
from ridgeline._spec.catalog_entries import aliases
from ridgeline._spec.hardware import Accelerator, Node, Provenance
from ridgeline._spec.listing import Filters, select
from ridgeline._spec.market import MarketRate
from ridgeline._spec.model import Model
from ridgeline._spec.price_list import EACH, Price
from ridgeline._spec.prices import bases

_ACCELERATOR_KEYS = (
    *("vendor", "kind", "family", "year", "software", "memory_bytes", "memory_bytes_per_s", "flops_per_s"),
    *("compute_units", "scale_up_link", "scale_up_bytes_per_s", "scale_up_domain", "scale_up_topology"),
    *("host_link_bytes_per_s", "tdp_w", "partitioning", "confidential_computing", "label_gb", "measured"),
    "reached_flops_per_s",
)
_NODE_KEYS = (
    *("count", "cpu_cores", "host_memory_bytes", "nics", "network_bytes_per_s", "local_nvme_bytes"),
    *("max_power_w", "rack_units", "cooling", "nic_bytes_per_s"),
)
_MODEL_KEYS = ("name", "architecture", "kind", "parameters", "active_parameters", "max_context", "notes")
_PRICE_KEYS = ("accelerator", "kind", "provider", "instance", "count", "region")


@dataclass(frozen=True, kw_only=True, repr=False)
class CatalogResult(Result):
    """A list that was not asked for is empty. Entries are released as dictionaries, just as the JSON has them."""

    accelerators: list[JsonObject]
    nodes: list[JsonObject]
    models: list[JsonObject]
    prices: list[JsonObject]
    market: list[MarketRate]  # the default price of each accelerator in `prices`
    price_bases: list[str]  # what `--prices` takes


def _record(entry: object, keys: tuple[str, ...]) -> JsonObject:
    return {key: getattr(entry, key) for key in keys}


def _origin(provenance: Provenance) -> JsonObject:
    return {each.name: getattr(provenance, each.name) for each in dataclasses.fields(provenance) if each.repr}


def _accelerator(part: Accelerator) -> JsonObject:
    names = {"name": part.key, "aliases": aliases(part.key)}
    return names | _record(part, _ACCELERATOR_KEYS) | _origin(part.provenance)


def _node(node: Node) -> JsonObject:
    names = {"name": node.key, "aliases": aliases(node.key), "accelerator": node.accelerator.key}
    assumed = {"assumptions": [str(assumption) for assumption in node.assumptions]}
    return names | _record(node, _NODE_KEYS) | assumed | _origin(node.provenance)


def _model(model: Model) -> JsonObject:
    config = model.config
    origin = {"precision": model.precision.name, "hub": config.get("hub"), "source": config.get("source")}
    price = api_price(model.name)
    hosted = {"api_price": price and dataclasses.asdict(price)}
    return _record(model, _MODEL_KEYS) | _record(model.body, ("layers", "hidden")) | origin | hosted


def _price(price: Price) -> JsonObject:
    """With the columns of a user's price table, so that the CSV can be edited and passed to `--prices`."""
    amounts = {column: getattr(price, name) for name, column in EACH.items()}
    includes_host = price.includes_host if price.purchase_usd is not None else None
    origin = _record(price.provenance, ("source", "date", "confidence", "notes"))
    return _record(price, _PRICE_KEYS) | amounts | {"includes_host": includes_host} | origin


def catalog(
    what: str | Path | None = None,
    *,
    match: str | None = None,
    vendor: str | None = None,
    kind: str | None = None,
    min_memory: str | None = None,
    precision: str | None = None,
) -> CatalogResult:
    """Everything, one list ("accelerators", "nodes", "models" or "prices"), one entry, or a hardware file as read.

    >>> [part["name"] for part in catalog("accelerators", vendor="amd", precision="fp4").accelerators]
    ['mi355x']
    """
    listing = select(check(Filters, locals()))
    return CatalogResult(
        accelerators=[_accelerator(part) for part in listing.accelerators],
        nodes=[_node(node) for node in listing.nodes],
        models=[_model(model) for model in listing.models],
        prices=[_price(price) for price in listing.prices],
        market=listing.market,
        price_bases=list(bases()) if listing.prices else [],
        warnings=[],
        _table=listing.main,
        _describe=functools.partial(catalog_document, listing),
    )
