"""Puts a catalog entry in a node that can be planned on, and says what was assumed to do so."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ridgeline._base import show
from ridgeline._base.units import GIB
from ridgeline._spec import catalog_entries
from ridgeline._spec.assumption import CATALOG, Assumption
from ridgeline._spec.hardware import Accelerator, Node

_CORES_EACH = 8
_HOST_BYTES_EACH = 128 * GIB
_LARGEST_BOARD = 8


def _linked_by(accelerator: Accelerator, count: int) -> str:
    if accelerator.scale_up_topology == "none":
        return "PCIe"
    if accelerator.scale_up_domain < count:
        return f"PCIe, with {accelerator.scale_up_link} in groups of {accelerator.scale_up_domain}"
    return accelerator.scale_up_link


def _links(node: Node) -> dict[str, object]:
    link, domain = node.accelerator.scale_up_link, node.accelerator.scale_up_domain
    return {"node_accelerators": node.count, "scale_up_link": link, "scale_up_domain": domain}


def in_assumed_host(accelerator: Accelerator) -> Node:
    node = catalog_entries.assumed_host(accelerator)
    holds = f"up to {node.count} to a host on {_linked_by(accelerator, node.count)}" if node.count > 1 else "one a host"
    assumption = (
        f"{accelerator.key} has no reference node, so it is taken as {holds}; a full host has "
        f"{node.cpu_cores} cores and {show.gib(node.host_memory_bytes)} of memory."
    )
    figures = _links(node) | {"cpu_cores": node.cpu_cores, "host_memory_bytes": node.host_memory_bytes}
    return replace(node, elastic=True, assumptions=(Assumption(assumption, source=CATALOG, figures=figures),))


def assumed_to_have(node: Node, phrases: Sequence[str], figures: Mapping[str, object]) -> Node:
    """With one more assumption, unless there are no phrases."""
    if not phrases:
        return node
    said = Assumption(f"{node.key} is assumed to have {show.listing(phrases)}.", figures=figures)
    return replace(node, assumptions=(*node.assumptions, said))


def with_host_filled_in(node: Node) -> Node:
    """With cores and memory assumed where no source gives them."""
    phrases, figures = [], dict[str, object]()
    if not node.cpu_cores:
        node = replace(node, cpu_cores=_CORES_EACH * node.count)
        phrases.append(f"{node.cpu_cores} cores")
        figures["cpu_cores"] = node.cpu_cores
    if not node.host_memory_bytes:
        node = replace(node, host_memory_bytes=_HOST_BYTES_EACH * node.count)
        phrases.append(f"{show.gib(node.host_memory_bytes)} of host memory")
        figures["host_memory_bytes"] = node.host_memory_bytes
    return assumed_to_have(node, phrases, figures)


def catalog_node(key: str) -> Node:
    """The node of that key, or the accelerator of that key in its reference node or an assumed host."""
    if key in catalog_entries.nodes():
        return with_host_filled_in(catalog_entries.nodes()[key])
    accelerator = catalog_entries.accelerators()[key]
    node = catalog_entries.reference_node(accelerator)
    if node is None:
        return in_assumed_host(accelerator)
    cards = accelerator.scale_up_topology == "none"
    holds = f"{'up to ' if cards else ''}{node.count} on {_linked_by(accelerator, node.count)}"
    said = Assumption(f"{key} comes in the {node.key} node: {holds}.", source=CATALOG, figures=_links(node))
    return with_host_filled_in(replace(node, elastic=cards, assumptions=(said,)))


def resize_node(node: Node, count: int) -> Node:
    """The node with `count` accelerators, and its host, NICs and power in proportion.

    The scale-up domain ends at the node's edge, unless its switches span a rack.
    """
    if count == node.count:
        return node
    share, accelerator = count / node.count, node.accelerator
    spans_rack = accelerator.scale_up_topology == "switch" and accelerator.scale_up_domain > _LARGEST_BOARD
    if accelerator.scale_up_link.startswith("nvlink") and count > accelerator.scale_up_domain > 2 and not spans_rack:
        # Only NVSwitch joins more than one board in a server, as in a DGX-2.
        accelerator = replace(accelerator, scale_up_domain=count, scale_up_topology="switch")
    elif not spans_rack:
        domain = min(accelerator.scale_up_domain, count)
        link_bytes_per_s = accelerator.scale_up_bytes_per_s
        if accelerator.scale_up_topology == "mesh" and link_bytes_per_s and 1 < domain < accelerator.scale_up_domain:
            link_bytes_per_s *= (domain - 1) / (accelerator.scale_up_domain - 1)  # links to absent peers lie idle
        accelerator = replace(accelerator, scale_up_domain=domain, scale_up_bytes_per_s=link_bytes_per_s)

    def whole(figure: int | None) -> int | None:
        return figure and max(1, round(figure * share))

    def scaled(figure: float | None) -> float | None:
        return figure and figure * share

    return replace(
        node,
        accelerator=accelerator,
        count=count,
        cpu_cores=whole(node.cpu_cores),
        host_memory_bytes=scaled(node.host_memory_bytes),
        nics=whole(node.nics),
        local_nvme_bytes=scaled(node.local_nvme_bytes),
        max_power_w=scaled(node.max_power_w),
        rack_units=whole(node.rack_units),
    )


def on_pcie(node: Node) -> Node:
    """The node with its scale-up links taken out."""
    accelerator = replace(
        node.accelerator,
        scale_up_link="none",
        scale_up_topology="none",
        scale_up_bytes_per_s=None,
        scale_up_domain=1,
        in_switch_reduction=False,
    )
    return replace(node, accelerator=accelerator)


def bridged(node: Node) -> Node:
    """The node with its cards joined in pairs, if they take a bridge."""
    if not (bytes_per_s := node.accelerator.bridge_bytes_per_s):
        return node
    accelerator = replace(
        node.accelerator,
        scale_up_link="nvlink-bridge",
        scale_up_topology="mesh",
        scale_up_bytes_per_s=bytes_per_s,
        scale_up_domain=2,
    )
    return replace(node, accelerator=accelerator)
