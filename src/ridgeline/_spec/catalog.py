"""From what a user types after `--on` to a node and a cluster, with warnings where a figure is weak."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError, choose, suggest
from ridgeline._spec.assumption import CATALOG, Assumption
from ridgeline._spec.catalog_entries import accelerators, find_key, names, nodes
from ridgeline._spec.choices import ROUTINGS
from ridgeline._spec.hardware import Cluster, Node
from ridgeline._spec.hosts import catalog_node, resize_node

__all__ = [
    "accelerators",
    "build_cluster",
    "find_node",
    "find_nodes",
    "nodes",
    "on_network",
    "resize_node",
    "weak_figures",
]

_DEFAULT_NETWORK_BYTES_PER_S = 100e9 / 8
_USUAL_FABRIC = {"oversubscription": "be non-blocking", "routing": "route adaptively"}
LARGEST_SERVER = 16  # a larger node is a rack, and people may quote the network of one tray
# The unverified figures that bear on each kind of answer, as a warning names them.
_FIGURES = {
    "memory": {"memory_gb": "memory size", "memory_visible_mib": "usable memory"},
    "compute": {f"{name}_tflops": f"{name} rate" for name in ("bf16", "fp8")},
    "links": {"scale_up_gb_s": "link rate", "scale_up_domain": "link's reach", "scale_up_topology": "link topology"},
    "network": {"nics": "NIC count", "nic_gbit_s": "NIC rate"},
    "host": {"cpu_cores": "core count", "host_memory_gib": "host memory", "local_nvme_tb": "local storage"},
    "facility": {"max_kw": "power", "rack_units": "height", "cooling": "cooling"},
}


def find_node(on: str | Path, option: str | None = "on") -> Node:
    """The node that a catalog key, an alias or a hardware file describes."""
    name = str(on).strip()
    if isinstance(on, str) and (key := find_key(name)):
        return catalog_node(key)
    if isinstance(on, Path) or name.lower().endswith(".toml") or "/" in name:
        from ridgeline._spec.machine_file import read_machine_file

        return read_machine_file(Path(name))
    hint = "`ridgeline catalog` lists the hardware, and a .toml file describes any other."
    raise InputError(f"unknown accelerator or node {name!r}. {suggest(name, names())} {hint}", option)


def find_nodes(on: str | Path | Iterable[str | Path]) -> list[Node]:
    """The nodes of a list or a comma list, each once."""
    if isinstance(on, str):
        on = [name for name in on.split(",") if name.strip()]
    found = [find_node(name) for name in ([on] if isinstance(on, Path) else on)]
    if not found:
        raise InputError("names no hardware. Write a name such as h100, or a list such as h100,b200.", "on")
    return list({(node.key, node.accelerator): node for node in found}.values())


def _without_network_measurements(node: Node) -> Node:
    """What was measured between nodes says nothing of another network."""
    kept = {operation: entry for operation, entry in node.measurements.collectives.items() if entry.nodes == 1}
    return replace(node, measurements=replace(node.measurements, collectives=kept))


def on_network(node: Node, kind: str | None) -> Node:
    """The node on that kind of network, if one is named."""
    if kind is None or kind == node.network_kind:
        return node
    return replace(_without_network_measurements(node), network_kind=kind)


def _of_catalog(sentence: str, **figures: object) -> Assumption:
    return Assumption(sentence, source=CATALOG, figures=figures)


def _network_assumptions(cluster: Cluster, rate_given: bool) -> Iterator[Assumption]:
    node, bytes_per_s = cluster.node, cluster.network_bytes_per_s
    rate, each_bytes_per_s = show.line_rate(bytes_per_s), bytes_per_s / node.count
    if not rate_given:
        known = node.network_bytes_per_s and node.provenance.confidence != "assumed"
        has = "has" if known else "is assumed to have"
        yield _of_catalog(f"Each node {has} {rate} of network.", network_bytes_per_s=bytes_per_s)
    elif node.count > LARGEST_SERVER:
        yield _of_catalog(
            f"A {node.key} node holds {node.count} accelerators, so {rate} a node is "
            f"{show.line_rate(each_bytes_per_s)} for each.",
            node_accelerators=node.count,
            accelerator_network_bytes_per_s=each_bytes_per_s,
        )
    if cluster.network_share_bytes_per_s < each_bytes_per_s:
        usable = cluster.network_share_bytes_per_s * node.count
        sentence = f"The accelerators' host links carry only {show.line_rate(usable)} of a node's {rate}."
        yield _of_catalog(sentence, usable_network_bytes_per_s=usable, network_bytes_per_s=bytes_per_s)


def _fabric_assumptions(cluster: Cluster, unstated: list[str]) -> Iterator[Assumption]:
    if unstated:
        sentence = f"The network is assumed to {show.listing(_USUAL_FABRIC[name] for name in unstated)}."
        yield _of_catalog(sentence, **{name: getattr(cluster, name) for name in unstated})


def build_cluster(
    on: str | Path | Node,
    accelerators: int,
    network_bytes_per_s: float | None = None,
    routing: str | None = None,
    oversubscription: float | None = None,
    flows_per_connection: int | None = None,
) -> Cluster:
    """The cluster, whose assumptions are its node's and the network's defaults where they bear on the answer."""
    if not 1 <= accelerators <= limits.ACCELERATORS:
        raise InputError(f"must be between 1 and {limits.ACCELERATORS:,}, not {accelerators:,}.", "accelerators")
    node = on if isinstance(on, Node) else find_node(on)
    if node.elastic and accelerators < node.count:
        node = resize_node(node, accelerators)
    if network_bytes_per_s not in (None, node.network_bytes_per_s) and node.measurements.collectives:
        node = _without_network_measurements(node)
    cluster = Cluster(
        node=node,
        accelerators=accelerators,
        network_bytes_per_s=network_bytes_per_s or node.network_bytes_per_s or _DEFAULT_NETWORK_BYTES_PER_S,
        routing=choose(routing, ROUTINGS, "routing", "routing") if routing else "adaptive",
        oversubscription=oversubscription or 1.0,
        flows_per_connection=flows_per_connection or 1,
    )
    assumed = list(node.assumptions)
    if accelerators > cluster.domain:
        given = {"oversubscription": oversubscription, "routing": routing}
        assumed += _network_assumptions(cluster, bool(network_bytes_per_s))
        assumed += _fabric_assumptions(cluster, [name for name, value in given.items() if not value])
    return replace(cluster, assumptions=tuple(assumed))


def weak_figures(node: Node, topics: Iterable[str] = ("memory", "compute", "links")) -> list[str]:
    """Warnings for an answer that rests on these topics: memory, compute, links, network, host and facility."""
    topics = tuple(topics)
    labels = {figure: label for topic in topics for figure, label in _FIGURES[topic].items()}
    accelerator, warnings = node.accelerator, []
    if accelerator.provenance.confidence == "one-source" and {"memory", "compute"} & set(topics):
        warnings.append(
            f"The figures for {accelerator.key} rest on one source. See `ridgeline catalog {accelerator.key}`."
        )
    for key, provenance in ((accelerator.key, accelerator.provenance), (node.key, node.provenance)):
        if weak := [labels[figure] for figure in provenance.unverified if figure in labels]:
            warnings.append(f"No source confirms the {show.listing(weak, 'or')} of {key}.")
    if accelerator.devices > 1 and "memory" in topics:
        warnings.append(
            f"Software sees each {accelerator.key} as {accelerator.devices} devices that split its memory; "
            "counts and layouts here are for whole parts."
        )
    return warnings
