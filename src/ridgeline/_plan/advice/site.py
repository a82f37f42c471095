"""Changes to the room: its power, its cooling, and how much goes in it."""

import math
from bisect import bisect_left
from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._base.rerun import Setting, reruns
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.sizing import room_nodes
from ridgeline._plan.trial import Purchase, Trial, rounded_up
from ridgeline._site.cooling import OF_ONE_METHOD

_LOWEST_CAP = 0.5  # of TDP: below it, the measured curves lose more speed than they save power
_CAP_STEP_W = 10
_UNPRICED = "only a survey of the room can price this"


def _highest_cap_w(run: Run) -> int | None:
    site, tdp_w = run.workload.tables.site, run.cluster.accelerator.tdp_w or 0.0
    step_w = max(_CAP_STEP_W, int(tdp_w) // 10_000)  # a hardware file may state any rating
    caps = range(int(tdp_w) // step_w * step_w, math.ceil(_LOWEST_CAP * tdp_w) - 1, -step_w)
    index = bisect_left(
        caps, True, key=lambda cap: run.house(run.cluster, site.model_copy(update={"power_cap": float(cap)})).fits
    )
    return caps[index] if tdp_w and index < len(caps) else None


def _to_house(run: Run) -> Iterator[Trial]:
    facility, cooling = run.facility, run.facility.cooling
    if facility.power.exceeded and facility.provisioned_meter_w:
        needed = show.power(rounded_up(facility.provisioned_meter_w))
        caveat = "that power has a wait and a price of its own"
        yield Trial(f"Get {needed} for the site", {"site.power_limit": needed}, caveat)
    if cooling.exceeded and cooling.demand and cooling.kind == "floor":
        yield Trial(f"Find space for {cooling.demand:,.0f} racks", {"site.racks": round(cooling.demand)}, _UNPRICED)
    elif cooling.exceeded and cooling.demand and cooling.kind == "room":
        needed = show.power(rounded_up(cooling.demand))
        short_w = cooling.demand - (cooling.capacity or 0.0)
        more = Purchase("refit_usd_per_w", lambda _: short_w)
        yield Trial(f"Remove {needed} of heat", {"site.cooling_limit": needed}, purchase=more)
    if facility.nodes > run.cluster.nodes:
        yield Trial("Keep no spare nodes", {"cluster.spare_nodes": 0}, "the wait for each repair is not in the time")
    if cap_w := _highest_cap_w(run):
        yield Trial(f"Cap each accelerator at {cap_w} W", {"site.power_cap": f"{cap_w} W"})


def shrunk(run: Run) -> Iterator[Trial]:
    """For a run that the site or a power budget rules out: the fastest count that they allow."""
    if run.ends and (not run.facility.fits or "power_budget" in run.screening.unmet) and room_nodes(run.workload):
        freed = dict.fromkeys(("cluster.accelerators", "requirements.deadline", "requirements.goal"))
        for _, filled in reruns(run.changed, [freed]):
            settings: dict[str, Setting] = {"cluster.accelerators": filled.cluster.accelerators}
            deadline_s, caveat = run.workload.tables.requirements.deadline, None
            if deadline_s and filled.start_s + (filled.wall_s or math.inf) > deadline_s:
                settings["requirements.deadline"], caveat = None, "gives up the deadline"
            yield Trial("Use {accelerators} accelerators, which the power and the room allow", settings, caveat)


def site_trials(run: Run, sized_by: SizedBy) -> Iterator[Trial]:
    facility, site = run.facility, run.workload.tables.site
    yield from shrunk(run)
    if not facility.fits:
        yield from _to_house(run)
        if not run.money.already_owned:
            yield Trial("Rent it from a provider, where the site's limits do not bind", {"cost.pay": "rented"})
    if not (facility.standalone or run.money.rents) and (sized_by == "room" or not facility.fits):
        for method in ("engineered-air", "rear-door", "direct-to-chip"):
            if method != facility.method and (method == "direct-to-chip" or facility.method.endswith("air")):
                refit = Purchase("refit_usd_per_w", lambda after: after.provisioned_it_w, method)
                tempting, pinned = method == "direct-to-chip", sized_by != "room"
                refitted = {"site.cooling": method, **{f"site.{name}": None for name in site.given(OF_ONE_METHOD)}}
                yield Trial(f"Fit {method} cooling", refitted, tempting=tempting, pinned=pinned, purchase=refit)
    if run.costs_time("power") and site.power_cap:
        yield Trial("Lift the power cap", {"site.power_cap": None}, tempting=True)
    if run.costs_time("cooling"):
        cooled = {"site.throttled_clock": None, "site.throttled_time": None}
        yield Trial("Stop the thermal throttling", cooled, _UNPRICED)
