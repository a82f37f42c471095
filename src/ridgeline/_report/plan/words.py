"""Phrases that every part of a plan's report shares."""

from ridgeline._base import show
from ridgeline._plan.job import NEVER_S, Run
from ridgeline._plan.stage import StageName

_LIMITS: dict[StageName, str] = {
    "storage": "storage",
    "loader": "the loader",
    "host": "the host",
    "memory": "memory bandwidth",
    "compute": "compute",
    "network": "the network",
    "checkpoint": "checkpointing",
    "power": "power",
    "cooling": "cooling",
}


def limit_name(run: Run) -> str:
    """The bottleneck, to stand before "limits"."""
    return "memory" if not run.fits_memory else _LIMITS[run.bottleneck]


def fleet_text(run: Run) -> str:
    key = run.cluster.accelerator.key
    return f"{run.cluster.accelerators:,} x {key}" if run.job.pools else key


def signed(change: float) -> str:
    return "0%" if abs(change) < 0.0005 else f"{'+' if change > 0 else '-'}{show.percent(abs(change))}"


def run_time_text(wall_s: float | None) -> str:
    return "over a century" if (wall_s or 0.0) > NEVER_S else show.duration(wall_s)
