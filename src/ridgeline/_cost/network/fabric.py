"""Counts the switches and cables of a folded Clos network, rail-optimized or plain leaf-spine."""

import math
from dataclasses import dataclass

from ridgeline._cost.network.routing import LEAF_PORTS
from ridgeline._spec.hardware import Cluster

DESIGNS = ("rail-optimized", "leaf-spine")
_PORT_BYTES_PER_S = 400e9 / 8
_MOST_RAILS = 8


@dataclass(frozen=True, kw_only=True)
class Fabric:
    design: str
    tiers: int
    planes: int  # separate networks, each of which reaches every NIC
    switch_ports: int
    port_bytes_per_s: float
    leaves: int
    spines: int
    cores: int  # all switches above the spines
    switches: int
    cables: int


def _nics(cluster: Cluster) -> int:
    """A slower network than the node's own has fewer NICs; a faster one has faster NICs once each part has its own."""
    node = cluster.node
    needed = math.ceil(cluster.network_bytes_per_s / (node.nic_bytes_per_s or _PORT_BYTES_PER_S) - 1e-9)
    return max(1, min(needed, max(node.nics or 1, node.count)))


def _tiers(leaves: int, uplinks: int, ports: int) -> list[int]:
    """Switches in each tier from the leaves up. Each tier but the top gives half its ports to the tier above."""
    tiers, links, reach = [leaves], leaves * uplinks, ports
    while leaves > reach:
        tiers.append(math.ceil(links / (ports // 2)))
        reach *= ports // 2
    top = math.ceil(links / ports)
    if len(tiers) == 1:
        # Every leaf needs the same number of links to every spine.
        top = min(2 ** math.ceil(math.log2(top)), uplinks)
    return [*tiers, top]


def size_fabric(cluster: Cluster, design: str = "rail-optimized") -> Fabric:
    """The compute fabric alone, without the storage and management networks.

    Switches have 64 ports. A NIC of 800 Gb/s or more is split over two planes of 128-port switches.
    """
    nics = _nics(cluster)
    nic_bytes_per_s = cluster.network_bytes_per_s / nics
    planes = 2 if nic_bytes_per_s >= 2 * _PORT_BYTES_PER_S else 1
    down = LEAF_PORTS * planes
    endpoints = cluster.nodes * nics if cluster.nodes > 1 else 0
    if endpoints <= 2 * down:
        tiers, links = [1] if endpoints else [], 0
    else:
        # A rail joins the same NIC of every node. Below half a leaf of nodes, rails share leaves.
        rails = min(nics, _MOST_RAILS) if design == "rail-optimized" else 1
        rails = rails if endpoints / rails > down / 2 else 1
        leaves = rails * math.ceil(endpoints / rails / down)
        uplinks = math.ceil(down / cluster.oversubscription)
        tiers, links = _tiers(leaves, uplinks, 2 * down), leaves * uplinks
    return Fabric(
        design=design,
        tiers=len(tiers),
        planes=planes,
        switch_ports=2 * down,
        port_bytes_per_s=nic_bytes_per_s / planes,
        leaves=planes * sum(tiers[:1]),
        spines=planes * sum(tiers[1:2]),
        cores=planes * sum(tiers[2:]),
        switches=planes * sum(tiers),
        cables=planes * (endpoints + links * (len(tiers) - 1)),
    )
