"""A selection from the catalog: a filtered list, or one entry with what belongs to it."""

from dataclasses import dataclass, field
from pathlib import Path

from ridgeline._base.errors import InputError, choose, suggest
from ridgeline._spec import catalog_entries
from ridgeline._spec.catalog import find_node
from ridgeline._spec.commands import CatalogFlags
from ridgeline._spec.hardware import Accelerator, Node
from ridgeline._spec.market import MarketRate, market_rates
from ridgeline._spec.model import Model
from ridgeline._spec.models import catalog_configs, load_model
from ridgeline._spec.models.catalog import catalog_name
from ridgeline._spec.models.diffusion import diffusion_configs, diffusion_name
from ridgeline._spec.precision import PRECISIONS
from ridgeline._spec.price_list import Price, catalog_prices

LISTS = ("accelerators", "nodes", "models", "prices")


class Filters(CatalogFlags):
    @property
    def on_hardware(self) -> list[str]:
        return self.given(("kind", "min_memory", "precision", "vendor"))

    def matches(self, *texts: str) -> bool:
        return self.match is None or any(self.match.strip().lower() in text.lower() for text in texts)

    def keeps(self, part: Accelerator, *texts: str) -> bool:
        return (
            self.matches(part.key, part.family, part.software, *catalog_entries.aliases(part.key), *texts)
            and self.vendor in (None, part.vendor)
            and self.kind in (None, part.kind)
            and part.memory_bytes >= (self.min_memory or 0)
            and (self.precision is None or PRECISIONS[self.precision].arithmetic in part.flops_per_s)
        )


@dataclass(frozen=True, kw_only=True)
class Listing:
    main: str  # the one of LISTS that was asked for, or that holds the entry
    entry: str | None = None
    whole: bool = False  # no list was named
    accelerators: list[Accelerator] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    prices: list[Price] = field(default_factory=list)

    @property
    def market(self) -> list[MarketRate]:
        """For the accelerators of `prices`, over every provider whatever the filters."""
        return market_rates(price.accelerator for price in self.prices)


def _lists(name: str | None, filters: Filters) -> Listing:
    if name == "models" and filters.on_hardware:
        raise InputError("filters hardware, not models. Use --match.", filters.on_hardware[0])
    wanted, parts = [name] if name else LISTS, catalog_entries.accelerators()
    nodes = catalog_entries.nodes().values() if "nodes" in wanted else ()
    models = (
        map(load_model, [*catalog_configs(), *diffusion_configs()])
        if "models" in wanted and not filters.on_hardware
        else ()
    )
    prices = catalog_prices() if "prices" in wanted else ()
    return Listing(
        main=name or "accelerators",
        whole=name is None,
        accelerators=[part for part in parts.values() if "accelerators" in wanted and filters.keeps(part)],
        nodes=[node for node in nodes if filters.keeps(node.accelerator, node.key)],
        models=[model for model in models if filters.matches(model.name, model.architecture, model.kind)],
        prices=[p for p in prices if filters.keeps(parts[p.accelerator], p.provider, p.instance, p.kind)],
    )


def _entry(name: str) -> Listing:
    key = catalog_entries.find_key(name)
    if part := catalog_entries.accelerators().get(key or ""):
        nodes = [node for node in catalog_entries.nodes().values() if node.accelerator.key == part.key]
        prices = [price for price in catalog_prices() if price.accelerator == key]
        return Listing(main="accelerators", entry=key, accelerators=[part], nodes=nodes, prices=prices)
    if key:
        return Listing(main="nodes", entry=key, nodes=[catalog_entries.nodes()[key]])
    if model := catalog_name(name) or diffusion_name(name):
        return Listing(main="models", entry=model, models=[load_model(model)])
    if name.lower().endswith(".toml"):
        node = find_node(Path(name))
        return Listing(main="accelerators", entry=node.key, accelerators=[node.accelerator], nodes=[node])
    known = [*LISTS, *catalog_entries.names(), *catalog_configs(), *diffusion_configs()]
    raise InputError(f"the catalog has no list or entry {name!r}. {suggest(name, known)}", "what")


def select(filters: Filters) -> Listing:
    if filters.vendor is not None:
        vendors = sorted({part.vendor for part in catalog_entries.accelerators().values()})
        filters = filters.model_copy(update={"vendor": choose(filters.vendor, vendors, "vendor", "vendor")})
    if filters.what is None:
        return _lists(None, filters)
    what = str(filters.what).strip()
    plural = f"{what.lower().removesuffix('s')}s"
    if plural in LISTS:
        return _lists(plural, filters)
    if given := filters.given(["match", *filters.on_hardware]):
        raise InputError(f"filters a list, and {what!r} is not one of {', '.join(LISTS)}.", given[0])
    return _entry(what)
