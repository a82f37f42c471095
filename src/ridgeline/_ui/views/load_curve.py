"""The charts of latency against load. A point takes the same fleet, held as it is, to that load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from ridgeline._api.plan import PlanResult
from ridgeline._api.result import Result
from ridgeline._api.serve import ServeResult
from ridgeline._base import show
from ridgeline._base.option_table import TIME
from ridgeline._base.progress import listening, progress
from ridgeline._plan.job import Run
from ridgeline._plan.jobs.diffusion import Diffusion
from ridgeline._plan.jobs.serving import Serving
from ridgeline._serving.sizing import load_curve
from ridgeline._serving.sizing.cheapest import Sizing, pins
from ridgeline._serving.sizing.service_level import ServiceLevel
from ridgeline._spec.serving_job import Tenant
from ridgeline._ui.question import Fields, PageQuestion, tenant_text
from ridgeline._ui.views.parts import Plot, PlotPoint, axis, change
from ridgeline._ui.views.serve import held_to

_TITLES = {"ttft": "Time to first token", "tpot": "Time per output token", "deadline": "Time of an answer"}
_MOST_CURVES = 4


@dataclass(frozen=True)
class _Curve:
    name: str
    tenant: str | None
    target_s: float | None
    times_s: Mapping[float, float | None]  # by load


@dataclass(frozen=True)
class _Sweep:
    curves: Sequence[_Curve]
    settings: Mapping[float, Mapping[str, object]]  # of the job, that hold the fleet at each load
    now: float
    knee: float | None
    percentile: float
    unit: str = "requests a second"


def _scaled_tenant(tenant: Tenant, times: float) -> str:
    given = {name: getattr(tenant, name) for name in tenant.given(Tenant.options)}
    given |= {name: f"{given[name] * times:.10g}" for name in ("rate", "limit") if name in given}
    return tenant_text(given | {name: f"{given[name]:g}s" for name in given if Tenant.options[name].takes is TIME})


def _load_settings(sizing: Sizing, amount: float) -> Mapping[str, object]:
    job, times = sizing.job, amount / load_curve.amount_of(sizing.load)
    if job.concurrency:
        return {"concurrency": int(amount)}
    if job.tenant and not job.requests:
        return {"tenant": "; ".join(_scaled_tenant(tenant, times) for tenant in job.tenant)}
    return {"rate": f"{amount / (job.daily_peak or 1):.10g}"}


def _time_s(level: ServiceLevel, name: str, tenant: str | None) -> float | None:
    if level.overloaded:
        return None
    latency = {"ttft": level.ttft_s, "tpot": level.tpot_s, "deadline": level.latency_s}[name]
    judged = (each.reached_s for each in level.targets if (each.name, each.tenant) == (name, tenant))
    return next(judged, latency.at_percentile if latency else None)


def _serving_sweep(sizing: Sizing) -> _Sweep:
    fleet, load, now = sizing.options[0], sizing.load, load_curve.amount_of(sizing.load)
    points = [load_curve.LoadPoint(now, fleet)]
    with progress("Latency against load", len(load_curve.amounts_to_try(sizing))) as advance:
        for point in load_curve.load_points(sizing):
            points.append(point)
            advance()
    wanted: list[tuple[str, str | None, float | None]] = [(t.name, t.tenant, t.target_s) for t in fleet.targets]
    wanted = wanted or [(name, None, None) for name in (("ttft", "tpot") if fleet.tpot_s else ("deadline",))]
    curves = [
        _Curve(name, tenant, target_s, {each.amount: _time_s(each.level, name, tenant) for each in points})
        for name, tenant, target_s in wanted[:_MOST_CURVES]
    ]
    settings = {each.amount: {**pins(fleet.fleet), **_load_settings(sizing, each.amount)} for each in points}
    unit = "clients" if load.clients else "requests a second"
    return _Sweep(curves, settings, now, load_curve.knee(sizing, points), load.percentile, unit)


def _diffusion_sweep(job: Diffusion) -> _Sweep | None:
    fleet, asked = job.fleet, job.sizer.job
    if not (fleet and asked.rate):
        return None
    rates = [float(f"{share * fleet.capacity_requests_per_s:.3g}") for share in load_curve.SHARES_OF_CAPACITY]
    fleets = {asked.rate: fleet}
    with listening(None):
        for rate in rates:
            again = job.size(job.workload.changed({**job.pins(), "diffusion.rate": rate}), job.basis)
            fleets.setdefault(rate, cast(Diffusion, again.job).fleet or fleet)
    times_s = {rate: None if each.overloaded else each.latency_s.at_percentile for rate, each in fleets.items()}
    held = {key.removeprefix("diffusion."): value for key, value in job.pins().items()}
    settings = {rate: held | {"rate": f"{rate:.10g}"} for rate in fleets}
    curve = _Curve("deadline", None, asked.deadline, times_s)
    return _Sweep([curve], settings, asked.rate, fleet.capacity_requests_per_s, asked.percentile)


def _plot(sweep: _Sweep, curve: _Curve, changes: Mapping[float, Fields], fleet: str) -> Plot | None:
    points = []
    for amount, time_s in sorted(curve.times_s.items()):
        if time_s:
            missed, chosen = bool(curve.target_s and time_s > curve.target_s), amount == sweep.now
            text = f"{show.number(amount)} {sweep.unit}: {show.duration(time_s)}"
            tone = "alert" if missed else "chosen" if chosen else ""
            points.append(PlotPoint(amount, time_s, text, "now" * chosen, tone, None if chosen else changes[amount]))
    if len(points) < 2:
        return None
    marks = [(sweep.knee, "knee")] if sweep.knee else []
    marks += [] if curve.times_s[sweep.now] else [(sweep.now, "now")]
    x = axis(show.opening(sweep.unit), [each.x for each in points], show.number, marks, zero=sweep.unit != "clients")
    rules = [(curve.target_s, f"target {show.duration(curve.target_s)}")] if curve.target_s else []
    y = axis(f"At p{sweep.percentile:g}", [each.y for each in points], show.duration, rules, zero=False)
    title = f"{_TITLES[curve.name]} against load" + (f", for {curve.tenant}" if curve.tenant else "")
    return Plot(title, x, y, points, f"These {fleet}. Choose a point to run them at that load.", points)


def _change(settings: Mapping[str, object], run: Run, result: Result, question: PageQuestion) -> Fields:
    if isinstance(result, PlanResult):
        keys = {f"{run.workload.job_table}.{name}": value for name, value in settings.items()}
        return change({**result._plan.choices[0].settings, **keys})
    assert isinstance(result, ServeResult)
    here = held_to(result._answer, question) if result._answer else question.choosing(run.cluster.accelerator.key)
    return here | change(settings)


def load_curves(run: Run, result: Result, question: PageQuestion) -> list[Plot]:
    """One for each target of a service."""
    job, sweep = run.job, None
    if isinstance(job, Serving) and job.option and not job.sizing.load.offline:
        sweep = _serving_sweep(job.sizing)
    elif isinstance(job, Diffusion):
        sweep = _diffusion_sweep(job)
    if sweep is None:
        return []
    changes = {amount: _change(settings, run, result, question) for amount, settings in sweep.settings.items()}
    fleet = f"{run.cluster.accelerators:,} x {run.cluster.accelerator.key}"
    return [plot for curve in sweep.curves if (plot := _plot(sweep, curve, changes, fleet))]
