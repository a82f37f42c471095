"""What a power cap and thermal throttling cost: slower arithmetic and, under a deep cap, slower memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ridgeline._base import show
from ridgeline._base.categories import Category
from ridgeline._base.quantity import Quantity
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.facility_figures import Figures, cite, facility_data
from ridgeline._spec.hardware import Accelerator, Node
from ridgeline._spec.site import Site


@dataclass(frozen=True)
class Slowdown:
    """Speeds as shares of full speed. Time that waits on neither arithmetic nor memory does not change."""

    capped_arithmetic: float
    capped_memory: float
    throttled_arithmetic: float
    assumptions: tuple[Assumption, ...]

    @property
    def speeds(self) -> dict[Category, float]:
        return {"compute": self.capped_arithmetic * self.throttled_arithmetic, "memory": self.capped_memory}

    def added_s(self, full_speed_s: Mapping[Category, float]) -> tuple[float, float]:
        """What the cap adds to some work, and what throttling adds to that."""
        compute_s, memory_s = full_speed_s["compute"], full_speed_s["memory"]
        capped_s = compute_s * (1 / self.capped_arithmetic - 1) + memory_s * (1 / self.capped_memory - 1)
        return capped_s, compute_s / self.capped_arithmetic * (1 / self.throttled_arithmetic - 1)

    def slowed(self, node: Node) -> Node:
        """The hardware at these speeds, for a simulation whose queues must feel them."""
        part, arithmetic = node.accelerator, self.speeds["compute"]
        slower = replace(
            part,
            flops_per_s={name: rate * arithmetic for name, rate in part.flops_per_s.items()},
            reached_flops_per_s={name: rate * arithmetic for name, rate in part.reached_flops_per_s.items()},
            memory_bytes_per_s=part.memory_bytes_per_s * self.capped_memory,
        )
        return replace(node, accelerator=slower)


def _capped(bound: str, cap: float, figures: Figures) -> float:
    """Below the lowest measured cap, speed falls in proportion."""
    if cap >= 1:
        return 1.0
    curve = facility_data()["cap"][bound]
    speed = float(np.interp(cap, [0.0, *curve["cap"]], [0.0, *curve["speed"]]))
    figures.note(f"Speed of {bound}-bound work at {show.percent(cap)} of TDP", Quantity(speed, "share"), cite(curve))
    return speed


def slowdown(accelerator: Accelerator, site: Site) -> Slowdown:
    """Each speed is 1 unless the site says more. One hot accelerator holds back all that step with it."""
    figures, throttled = Figures("site", site), 1.0
    cap = site.power_cap / accelerator.tdp_w if site.power_cap and accelerator.tdp_w else 1.0
    arithmetic, memory = _capped("compute", cap, figures), _capped("memory", cap, figures)
    if site.throttled_clock is not None or site.throttled_time is not None:
        throttled = 1 / (1 + figures.get("throttled_time") * (1 / figures.get("throttled_clock") - 1))
    return Slowdown(arithmetic, memory, throttled, figures.used)
