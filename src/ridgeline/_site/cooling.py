"""Racks, and the air and coolant that carry their heat away."""

import math
from dataclasses import dataclass

from ridgeline._base import show
from ridgeline._spec.facility_figures import Figures, facility_data
from ridgeline._spec.hardware import Node
from ridgeline._spec.site import Site

LITRE_A_MINUTE_M3_PER_S, CFM_M3_PER_S = 1e-3 / 60, 0.3048**3 / 60
# 1.5 L/min a kW of 25% propylene glycol at a 10 K rise (ASHRAE); 158 CFM a kW of air at 11 K (20 F).
_COOLANT_M3_PER_J = 1.5 * LITRE_A_MINUTE_M3_PER_S / 1e3
_AIR_M3_PER_J = 158 * CFM_M3_PER_S / 1e3
AIR_METHODS = ("air", "engineered-air")
OF_ONE_METHOD = ("pue", "rack_power", "liquid_share")  # a file's figures describe its own method, and no other


@dataclass(frozen=True)
class Racking:
    """How a method holds a node. `refusal` says why it cannot, and `nodes_per_rack` is then 0."""

    nodes_per_rack: int
    limit_w: float  # of one rack
    refusal: str | None = None


def default_method(node: Node, nodes: int, rated_w: float) -> str:
    """What the node is usually installed with."""
    ceilings = facility_data()["rack_ceiling_w"]
    if node.cooling == "liquid" or rated_w > ceilings["engineered-air"]:
        return "direct-to-chip"
    return "air" if nodes * rated_w <= ceilings["air"] else "engineered-air"


def rack(node: Node, rated_w: float, method: str, site: Site, figures: Figures) -> Racking:
    """Fills a rack until its power or its height runs out, down to one node, before it refuses."""
    limit_w = figures.get("rack_power", method)
    ceiling_w = site.rack_power or facility_data()["rack_ceiling_w"][method]
    if rated_w > ceiling_w:
        cause = f"one {node.key} draws {show.power(rated_w)}, and {method} cooling takes {show.power(limit_w)} a rack"
        return Racking(0, limit_w, cause)
    if node.cooling == "liquid" and method != "direct-to-chip":
        return Racking(0, limit_w, f"a {node.key} is built for direct-to-chip cooling, which the room lacks")
    if rated_w > limit_w:
        return Racking(1, ceiling_w)
    height = site.node_units or node.rack_units or figures.get("node_units")
    by_height = max(1, int(figures.get("rack_units") // height))
    return Racking(min(math.floor(limit_w / rated_w + 1e-9), by_height), limit_w)


def flows_m3_per_s(heat_w: float, method: str, figures: Figures) -> tuple[float, float]:
    """Coolant and air. Behind a rear door, the servers' fans still move all the heat as air first."""
    liquid = figures.get("liquid_share", method) if method not in AIR_METHODS else 0.0
    by_air = 1.0 if method == "rear-door" else 1 - liquid
    return heat_w * liquid * _COOLANT_M3_PER_J, heat_w * by_air * _AIR_M3_PER_J
