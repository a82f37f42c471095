"""The fleet of a service, simulated again at other loads."""

from collections.abc import Mapping

from ridgeline._base.option_table import TIME
from ridgeline._base.progress import progress
from ridgeline._plan.sweep import LatencyCurve, LoadSweep
from ridgeline._serving.sizing import load_curve
from ridgeline._serving.sizing.cheapest import Sizing, pins
from ridgeline._serving.sizing.service_level import ServiceLevel
from ridgeline._spec.serving_job import Tenant

_MOST_CURVES = 4


def _scaled_tenant(tenant: Tenant, times: float) -> Mapping[str, object]:
    given = {name: getattr(tenant, name) for name in tenant.given(Tenant.options)}
    given |= {name: f"{given[name] * times:.10g}" for name in ("rate", "limit") if name in given}
    return given | {name: f"{given[name]:g}s" for name in given if Tenant.options[name].takes is TIME}


def _load_settings(sizing: Sizing, amount: float) -> Mapping[str, object]:
    job, times = sizing.job, amount / load_curve.amount_of(sizing.load)
    if job.concurrency:
        return {"concurrency": int(amount)}
    if job.tenant and not job.requests:
        return {"tenant": [_scaled_tenant(tenant, times) for tenant in job.tenant]}
    return {"rate": f"{amount / (job.daily_peak or 1):.10g}"}


def _time_s(level: ServiceLevel, name: str, tenant: str | None) -> float | None:
    if level.overloaded:
        return None
    latency = {"ttft": level.ttft_s, "tpot": level.tpot_s, "deadline": level.latency_s}[name]
    judged = (each.reached_s for each in level.targets if (each.name, each.tenant) == (name, tenant))
    return next(judged, latency.at_percentile if latency else None)


def serving_sweep(sizing: Sizing) -> LoadSweep:
    fleet, load, now = sizing.options[0], sizing.load, load_curve.amount_of(sizing.load)
    points = [load_curve.LoadPoint(now, fleet)]
    with progress("Latency against load", len(load_curve.amounts_to_try(sizing))) as advance:
        for point in load_curve.load_points(sizing):
            points.append(point)
            advance()
    wanted: list[tuple[str, str | None, float | None]] = [(t.name, t.tenant, t.target_s) for t in fleet.targets]
    wanted = wanted or [(name, None, None) for name in (("ttft", "tpot") if fleet.tpot_s else ("deadline",))]
    curves = [
        LatencyCurve(name, tenant, target_s, {each.amount: _time_s(each.level, name, tenant) for each in points})
        for name, tenant, target_s in wanted[:_MOST_CURVES]
    ]
    settings = {each.amount: {**pins(fleet.fleet), **_load_settings(sizing, each.amount)} for each in points}
    return LoadSweep(curves, settings, now, load_curve.knee(sizing, points), load.percentile, bool(load.clients))
