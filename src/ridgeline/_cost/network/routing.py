"""How much a fabric slows traffic between nodes: too few uplinks, and flows that are hashed onto the same one.

A collective ends with its slowest flow, so the busiest link sets the pace. No measured table backs this model.
"""

import math
from functools import lru_cache

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._spec.hardware import Cluster

LEAF_PORTS = 32  # toward NICs: half of a 64-port switch
NO_MEASURED_TABLE = (
    "The costs of routing and oversubscription come from a model of colliding flows, checked against a simulation. "
    "No measured table backs it."
)


def fabric_doubts(cluster: Cluster) -> list[str]:
    """For a job whose time depends on this model."""
    collides = cluster.routing == "ecmp" or cluster.oversubscription > 1
    return [NO_MEASURED_TABLE] if collides and cluster.accelerators > cluster.domain else []


@lru_cache(maxsize=4096)
def busiest_link_flows(flows: int, uplinks: float, bundles: float) -> float:
    """The expected count on the busiest link, when `flows` are hashed over `uplinks` in each of `bundles`.

    A link's count is binomial. Taking the links as independent, E[max] is the sum over k of 1 - P(count <= k)^links.
    """
    if uplinks <= 1:
        return float(flows)
    mean = flows / uplinks
    reach = 10 * math.sqrt(mean) + 20
    least, most = max(0, int(mean - reach)), min(flows, int(mean + reach))
    counts = np.arange(least, most)
    log_chances = np.append(0.0, np.cumsum(np.log((flows - counts) / (counts + 1) / (uplinks - 1))))
    at_most = np.cumsum(np.exp(log_chances - log_chances.max()))
    return least + float(np.sum(1 - (at_most / at_most[-1]) ** (bundles * uplinks)))


def fabric_slowdown(cluster: Cluster, constants: Constants, all_to_all_peers: Values | None = None) -> Values:
    """The time that traffic takes, over its time at the NICs' rate: for a ring or a tree, unless peers are given."""
    nics = cluster.nodes * (cluster.node.nics or 1)
    busy_ports = min(LEAF_PORTS, max(1.0, nics / 2))  # a small job is taken to sit under two leaves
    leaves = max(2.0, nics / LEAF_PORTS)
    uplinks = LEAF_PORTS / cluster.oversubscription
    if all_to_all_peers is None:
        busy_ports *= constants.get("collectives.ring_crossing_share")
    even_load = busy_ports / uplinks
    if cluster.routing == "spray":
        return max(1.0, even_load)
    adaptive = max(1.0, even_load / constants.get("collectives.adaptive_efficiency"))
    if cluster.routing == "adaptive":
        return adaptive

    # Flows collide going up from a leaf and coming down to one. With two leaves those are the same collisions.
    bundles = leaves * (2 - 1 / (leaves - 1))

    def hashed(connections: float) -> float:
        flows = max(1, round(busy_ports * connections * cluster.flows_per_connection))
        return max(adaptive, even_load * busiest_link_flows(flows, uplinks, bundles) / (flows / max(1.0, uplinks)))

    if all_to_all_peers is None:
        return hashed(constants.get("collectives.channels_per_nic"))
    distinct, index = np.unique(all_to_all_peers, return_inverse=True)
    return np.array([hashed(max(1.0, peers)) for peers in distinct])[index]
