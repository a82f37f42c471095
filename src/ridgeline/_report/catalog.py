"""The answer of `ridgeline catalog`: tables for lists, and every figure with its sources for one entry."""

from collections.abc import Mapping, Sequence

from ridgeline._base import show
from ridgeline._report.prices import spread_phrase
from ridgeline._report.render.document import Block, Bullets, Document, Facts, Paragraph, Section, Table
from ridgeline._spec.api_prices import ApiPrice, api_price
from ridgeline._spec.catalog_entries import aliases
from ridgeline._spec.hardware import Accelerator, Node, Provenance
from ridgeline._spec.listing import LISTS, Listing
from ridgeline._spec.market import MarketRate
from ridgeline._spec.model import Model
from ridgeline._spec.price_list import Price, credits_for
from ridgeline._spec.prices import bases

_SOURCES = {"two-sources": "2", "one-source": "1", "unverified": "0"}
_MARKS = {"modelled": "*", "earlier": "*"}
_SOURCES_NOTE = "Src: the sources behind an entry. A star marks one with figures that none confirms."


def _cell(value: float | None, scale: float = 1.0) -> str:
    return "-" if value is None else show.number(value / scale)


def _sources(provenance: Provenance) -> str:
    return _SOURCES.get(provenance.confidence, "-") + ("*" if provenance.unverified else "")


def _accelerators(parts: Sequence[Accelerator]) -> list[Block]:
    rows = [
        (
            part.key,
            part.kind,
            _cell(part.memory_bytes, 2**30),
            _cell(part.memory_bytes_per_s, 1e9),
            _cell(part.flops_per_s.get("bf16") or part.flops_per_s.get("fp16"), 1e12),
            *(_cell(part.flops_per_s.get(name), 1e12) for name in ("fp8", "fp4")),
            _cell(part.scale_up_bytes_per_s, 1e9),
            _cell(part.tdp_w),
            _sources(part.provenance),
        )
        for part in parts
    ]
    note = f"Usable memory and its bandwidth, dense TFLOP/s, and scale-up links in GB/s one way. {_SOURCES_NOTE}"
    return [Table(("Name", "Kind", "GiB", "GB/s", "16-bit", "fp8", "fp4", "Links", "W", "Src"), rows), Paragraph(note)]


def _nodes(nodes: Sequence[Node]) -> list[Block]:
    rows = [
        (
            node.key,
            f"{node.accelerator.key} x {node.count}",
            _cell(node.cpu_cores),
            _cell(node.network_bytes_per_s, 1e9 / 8),
            _cell(node.max_power_w, 1e3),
            node.cooling or "-",
            _sources(node.provenance),
        )
        for node in nodes
    ]
    return [Table(("Name", "Accelerators", "Cores", "Gb/s", "kW", "Cooling", "Src"), rows)]


def _models(models: Sequence[Model]) -> list[Block]:
    rows = [
        (m.name, m.kind, show.count(m.parameters), show.count(m.active_parameters), m.precision.name) for m in models
    ]
    return [Table(("Name", "Kind", "Parameters", "Active", "Stored"), rows)]


def _money(value_usd: float | None) -> str:
    return show.known(value_usd, show.price) or "-"


def _market(rates: Sequence[MarketRate]) -> list[Block]:
    rows = [
        (
            rate.accelerator,
            show.price(rate.usd_per_hour),
            spread_phrase(rate.spread) if len(rate.providers) > 1 else f"only {rate.providers[0]}",
            str(len(rate.providers)),
            _money(rate.spot_usd_per_hour),
        )
        for rate in rates
    ]
    note = "The market's price is the default: the median on-demand offer, with one vote a provider."
    return [Table(("Accelerator", "Market", "Offers", "Sellers", "Spot"), rows), Paragraph(note)] if rows else []


def _prices(prices: Sequence[Price]) -> list[Block]:
    rentals = [
        (
            price.accelerator,
            price.provider + _MARKS.get(price.kind, ""),
            str(price.count),
            *map(_money, (price.usd_per_hour, price.spot_usd_per_hour, price.reserved_usd_per_hour)),
            price.provenance.date[:7],
            _sources(price.provenance),
        )
        for price in prices
        if price.kind != "purchase"
    ]
    purchases = [
        (
            p.accelerator,
            _money(p.purchase_usd),
            "with its host" if p.includes_host else "the part alone",
            p.provenance.date[:7],
        )
        for p in prices
        if p.kind == "purchase"
    ]
    blocks: list[Block] = []
    if rentals:
        columns = ("Accelerator", "Basis", "Of", "An hour", "Spot", "Reserved", "Date", "Src")
        note = "Each price is for one accelerator of an instance, and a reserved one for three years."
        note += " * An analyst's model, or a spot price from an earlier list: it has no vote."
        note += "".join(f" {credit}." for credit in credits_for(prices))
        blocks += [Table(columns, rentals), Paragraph(note)]
    if purchases:
        blocks += [
            Table(("Accelerator", "To buy", "Covers", "Date"), purchases),
            Paragraph("Most are launch estimates."),
        ]
    return blocks


def _provenance(provenance: Provenance) -> list[tuple[str, str]]:
    return [
        ("Confidence", ", ".join(part for part in (provenance.confidence, provenance.date) if part)),
        ("Unconfirmed", ", ".join(provenance.unverified)),
        ("Notes", provenance.notes),
        *(("" if index else "Sources", source) for index, source in enumerate(provenance.source.split("; "))),
    ]


def _facts(pairs: Sequence[tuple[str, str]]) -> list[Block]:
    return [Facts([(label, value) for label, value in pairs if value])]


def _rates(flops_per_s: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {show.number(rate / 1e12)}" for name, rate in flops_per_s.items())


def _accelerator(part: Accelerator) -> list[Block]:
    links = f"{part.scale_up_link}: {show.bandwidth(part.scale_up_bytes_per_s)} one way"
    sold_as = f", sold as {part.label_gb} GB" if part.label_gb else ""
    reach = f", {part.scale_up_topology} of {part.scale_up_domain:,}"
    host = f"{show.bandwidth(part.host_link_bytes_per_s)} one way" if part.host_link_bytes_per_s else "shared memory"
    return _facts(
        [
            ("Also called", ", ".join(aliases(part.key))),
            ("Design", ", ".join(str(text) for text in (part.vendor, part.kind, part.family, part.year) if text)),
            ("Software", part.software),
            ("Memory", f"{show.gib(part.memory_bytes)} usable" + sold_as),
            ("Bandwidth", show.bandwidth(part.memory_bytes_per_s)),
            ("Measured TFLOP/s" if part.measured else "Dense TFLOP/s", _rates(part.flops_per_s)),
            ("Best published", _rates(part.reached_flops_per_s)),
            ("Compute units", show.number(part.compute_units)),
            ("Scale-up", links + reach if part.scale_up_bytes_per_s else "none"),
            ("Host link", host),
            ("Power", show.power(part.tdp_w)),
            ("Partitioning", part.partitioning or show.UNKNOWN),
            ("Confidential", {True: "yes", False: "no", None: show.UNKNOWN}[part.confidential_computing]),
            *_provenance(part.provenance),
        ]
    )


def _node(node: Node) -> list[Block]:
    network = f"{node.nics} x {show.line_rate(node.nic_bytes_per_s)}" if node.network_bytes_per_s else show.UNKNOWN
    return _facts(
        [
            ("Also called", ", ".join(aliases(node.key))),
            ("Accelerators", f"{node.count} x {node.accelerator.key}"),
            ("Cores", show.number(node.cpu_cores)),
            ("Host memory", show.gib(node.host_memory_bytes)),
            ("Network", network),
            ("Local NVMe", show.size(node.local_nvme_bytes)),
            ("Most power", show.power(node.max_power_w)),
            ("Rack units", show.number(node.rack_units)),
            ("Cooling", node.cooling or show.UNKNOWN),
            ("Assumed", " ".join(map(str, node.assumptions))),
            *_provenance(node.provenance),
        ]
    )


def _hosted(price: ApiPrice | None) -> str:
    if price is None:
        return ""
    return (
        f"{show.price(price.usd_per_million_input)} a million input tokens ({spread_phrase(price.input_spread)}), and "
        f"{show.price(price.usd_per_million_output)} output ({spread_phrase(price.output_spread)}): the median of "
        f"{show.plural(price.sellers, 'provider')} in {price.source}, {price.date}"
    )


def _model(model: Model) -> list[Block]:
    config = model.config
    return _facts(
        [
            ("Architecture", f"{model.architecture}, {model.kind}"),
            ("Parameters", f"{model.parameters:,}"),
            ("Active", f"{model.active_parameters:,}"),
            ("Layers", show.number(model.body.layers)),
            ("Width", show.number(model.body.hidden)),
            ("Longest context", show.number(model.max_context) if model.max_context else ""),
            ("Stored as", model.precision.name),
            ("Hosted APIs", _hosted(api_price(model.name))),
            ("Hugging Face", str(config.get("hub", ""))),
            ("Notes", " ".join(model.notes)),
            ("Source", str(config.get("source", ""))),
        ]
    )


def _one_entry(listing: Listing) -> Document:
    if listing.models:
        model = listing.models[0]
        return Document(
            f"{model.name} has {show.count(model.parameters)} parameters.", [Section("Model", _model(model))]
        )
    if not listing.accelerators:
        node = listing.nodes[0]
        return Document(f"{node.key} holds {node.count} {node.accelerator.key}.", [Section("Node", _node(node))])
    part = listing.accelerators[0]
    sections = [Section("Accelerator", _accelerator(part))]
    if listing.nodes:
        sections.append(
            Section("Node", _node(listing.nodes[0]))
            if len(listing.nodes) == 1
            else Section("Nodes", _nodes(listing.nodes))
        )
    if listing.prices:
        sources = dict.fromkeys(f"{p.provider or 'to buy'}: {p.provenance.source}" for p in listing.prices)
        sections.append(Section("Prices", [*_market(listing.market), *_prices(listing.prices), Bullets(list(sources))]))
    verdict = f"{part.key} has {show.gib(part.memory_bytes)} of memory at {show.bandwidth(part.memory_bytes_per_s)}."
    return Document(verdict, sections)


def catalog_document(listing: Listing) -> Document:
    if listing.entry:
        return _one_entry(listing)
    found = {name: len(getattr(listing, name)) for name in LISTS if getattr(listing, name)}
    if not found:
        return Document("Nothing in the catalog matches.")
    drawn = (
        _accelerators(listing.accelerators),
        _nodes(listing.nodes),
        _models(listing.models),
        [*_market(listing.market), *_prices(listing.prices)],
    )
    blocks = dict(zip(LISTS, drawn, strict=True))
    if listing.whole:
        blocks["models"] = [Paragraph(", ".join(model.name for model in listing.models))]
        blocks["prices"] = [*_market(listing.market), Paragraph("`ridgeline catalog prices` lists every offer.")]
    if listing.main == "nodes":
        blocks["nodes"].append(Paragraph(_SOURCES_NOTE))
    blocks["prices"].append(Paragraph(f"Bases for --prices: {', '.join(bases())}."))
    more = Paragraph("`ridgeline catalog NAME` shows one entry with its sources; --json and --csv give them for all.")
    sections = [Section(name.capitalize(), blocks[name]) for name in found]
    counts = show.listing(show.plural(many, name[:-1]) for name, many in found.items())
    return Document(f"Found {counts}.", [*sections, Section("Sources", [more])])
