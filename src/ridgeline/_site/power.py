"""What nodes draw, and the battery that flattens a synchronized swing."""

from dataclasses import dataclass

from ridgeline._base.units import KWH_J
from ridgeline._spec.facility_figures import Figures
from ridgeline._spec.hardware import Cluster, Node
from ridgeline._spec.site import Site

_WALL_SOCKET_W = 2000.0


@dataclass(frozen=True)
class NodePower:
    rated_w: float  # what the feed must be sized for, less what a power cap takes off
    expected_w: float
    idle_w: float


@dataclass(frozen=True)
class Swing:
    """Accelerators that step together rise and fall together. A battery that takes the difference hides it."""

    swing_w: float
    period_s: float
    battery_j: float
    battery_usd: float


def is_whole_device(node: Node) -> bool:
    """A module or a desktop whose processor and memory are one part: its TDP and its price need no host added."""
    return node.count == 1 and node.accelerator.host_link_bytes_per_s is None and node.accelerator.kind != "cpu"


def is_standalone(cluster: Cluster) -> bool:
    """Edge devices and one workstation need no rack, no cooling plant and no staff."""
    node = cluster.node
    if node.rack_units is not None or node.cooling in ("cloud", "liquid") or node.accelerator.scale_up_domain > 2:
        return False
    tdp_w = node.accelerator.tdp_w or 0.0
    return is_whole_device(node) or (cluster.nodes == 1 and cluster.accelerators * tdp_w <= _WALL_SOCKET_W)


def installed_accelerators(cluster: Cluster) -> int:
    """Cards are bought one by one, and a board or a rack only whole."""
    return cluster.accelerators if cluster.node.elastic else cluster.nodes * cluster.node.count


def node_power(
    node: Node, site: Site, figures: Figures, busy_share: float = 1.0, accelerator_w: float | None = None
) -> NodePower | None:
    """One full node, or None where nobody publishes its power. `accelerator_w` is the job's draw while not stalled."""
    tdp_w, rated_w = node.accelerator.tdp_w, site.node_power or node.max_power_w
    if tdp_w is None:
        if rated_w is None:
            return None
        tdp_w = rated_w * figures.get("accelerator_share") / node.count
    elif rated_w is None:
        rated_w = node.count * tdp_w / (1.0 if is_whole_device(node) else figures.get("accelerator_share"))
    tdp_w = min(tdp_w, rated_w / node.count)
    host_rated_w = rated_w - node.count * tdp_w
    host_w = host_rated_w * figures.get("host_draw") if host_rated_w else 0.0
    most_w = min(tdp_w, site.power_cap or tdp_w)
    idle_w = min(most_w, tdp_w * figures.get("idle_draw"))
    if accelerator_w is None or site.busy_draw is not None:
        accelerator_w = tdp_w * figures.get("busy_draw")
    return NodePower(
        rated_w=host_rated_w + node.count * most_w,
        expected_w=host_w + node.count * (idle_w + busy_share * (min(most_w, accelerator_w) - idle_w)),
        idle_w=host_w + node.count * idle_w,
    )


def flatten_swing(provisioned_w: float, period_s: float, site: Figures, supply: Figures) -> Swing:
    """A square wave needs swing x period x duty x (1 - duty) of storage, which is most at a duty of a half."""
    swing_w = provisioned_w * site.get("swing")
    battery_j = swing_w * period_s / 4
    usd = battery_j / KWH_J * supply.get("battery_usd_per_kwh") + swing_w * supply.get("battery_usd_per_w")
    return Swing(swing_w, period_s, battery_j, usd)
