"""The names and cells that the tables of `serve` share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ridgeline._base import show

if TYPE_CHECKING:
    from ridgeline._serving.sizing.fleet_option import FleetOption, ReplicaLayout
    from ridgeline._serving.sizing.judge import Target
    from ridgeline._serving.sizing.service_level import Latency, ServiceLevel, TenantLevel
    from ridgeline._serving.traffic.load import Load

OVERLOAD_NOTE = "An overloaded fleet has no steady state: its latencies grow with the length of the run."
_TARGETS = {"ttft": "first-token target", "tpot": "per-token target", "deadline": "deadline"}


def fleet_name(option: FleetOption) -> str:
    return f"{option.accelerators:,} x {option.accelerator}"


def layout_name(layout: ReplicaLayout) -> str:
    sizes = {"tp": layout.tp, "pp": layout.pp, "dp": layout.dp, "ep": layout.ep}
    return " ".join(f"{axis}{size}" for axis, size in sizes.items() if size > 1) or "tp1"


def pools_name(option: FleetOption) -> str:
    return show.listing(f"{pool.replicas:,} x {layout_name(pool.layout)} for {pool.role}" for pool in option.pools)


def replicas_name(option: FleetOption) -> str:
    return pools_name(option) if option.pools else f"{option.replicas:,} x {layout_name(option.layout)}"


def load_name(load: Load) -> str:
    if load.clients:
        return show.plural(load.clients, "client")
    if load.offline:
        return show.plural(load.offline, "request")
    return f"{show.plural(load.rate_per_s, 'request')} a second"


def served_name(option: FleetOption, load: Load) -> str:
    """Without what the tenants' limits turn away."""
    return f"{show.number(option.requests_per_s)} of {load_name(load)}" if option.requests_refused else load_name(load)


def percentile_name(load: Load) -> str:
    return f"p{load.percentile:g}"


def target_phrase(target: Target) -> str:
    """For use in a sentence."""
    return f"{target.tenant}'s {_TARGETS[target.name]}" if target.tenant else f"the {_TARGETS[target.name]}"


def judged(latency: Latency | None) -> str:
    return show.duration(latency.at_percentile) if latency else "-"


def state(level: ServiceLevel, tenant: TenantLevel | None = None) -> str:
    each = tenant or level
    if each.overloaded:
        return "overloaded"
    if getattr(each, "shortfall", None) == "no-margin":
        return "no margin"
    return "missed" if not each.meets_targets else "met" if level.targets else "steady"


def tail_columns(level: ServiceLevel, load: Load) -> list[str]:
    """An embedding, or an answer of one token, has one time."""
    return [f"{name} {percentile_name(load)}" for name in (("TTFT", "TPOT") if level.tpot_s else ("Time",))]


def tail_cells(level: ServiceLevel, tenant: TenantLevel | None = None) -> list[str]:
    """An overloaded queue's wait is never given as a figure here."""
    each = tenant or level
    wait = "grows" if each.overloaded else judged(each.ttft_s or each.latency_s)
    return [wait, judged(each.tpot_s)] if level.tpot_s else [wait]
