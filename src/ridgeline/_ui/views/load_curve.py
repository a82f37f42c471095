"""Latency against load: the chosen fleet, held as it is, rerun at rates up to its capacity."""

from collections.abc import Mapping
from typing import Any

from ridgeline._api.plan import PlanResult
from ridgeline._api.result import Result
from ridgeline._api.serve import ServeResult, serve
from ridgeline._base import show
from ridgeline._base.option_table import RATE
from ridgeline._base.progress import listening, progress
from ridgeline._base.rerun import reruns
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._ui.views.parts import Plot, PlotPoint, axis
from ridgeline._ui.views.sizing import layout_settings

_LOADS = (0.2, 0.45, 0.65, 0.8, 0.9, 0.97)  # of the fleet's capacity
_TARGETS = {"ttft": "Time to first token", "tpot": "Time per output token", "deadline": "Time of an answer"}


def _held(fleet: FleetOption) -> dict[str, Any]:
    """The arguments of `serve` that give this fleet."""
    held = layout_settings(fleet.layout) | dict(fleet.settings)
    held |= {"on": fleet.accelerator, "replicas": fleet.replicas, "pools": "shared"}
    if fleet.prefill_replicas:
        held |= layout_settings(fleet.pools[0].layout, "prefill_")
        held |= {"pools": "separate", "prefill_replicas": fleet.prefill_replicas}
    return held


def _reached_s(fleet: FleetOption, name: str) -> float | None:
    mean_s = fleet.latency_s.mean if fleet.latency_s else None
    return next((each.reached_s for each in fleet.targets if each.name == name), mean_s)


def _curve(name: str, target_s: float | None, fleets: Mapping[float, FleetOption], now: FleetOption, key: str) -> Plot:
    points = []
    for rate, fleet in sorted(fleets.items()):
        if (time_s := _reached_s(fleet, name)) is None:
            continue
        missed, chosen = bool(target_s and time_s > target_s), fleet is now
        text = f"{show.number(rate)} requests a second: {show.duration(time_s)}"
        label = "now" if chosen else ""
        tone = "alert" if missed else "chosen" if chosen else ""
        points.append(PlotPoint(rate, time_s, text, label, tone, None if chosen else {key: f"{rate:g}"}))
    x = axis("Requests a second", list(fleets), show.number, [(now.capacity_requests_per_s, "knee")])
    rules = [(target_s, f"target {show.duration(target_s)}")] if target_s else []
    title = "At the targets' percentile" if target_s else "Mean"
    y = axis(title, [each.y for each in points], show.duration, rules, zero=False)
    note = f"These {now.accelerators:,} x {now.accelerator}. Past the knee the queue grows without end."
    note += " Choose a point to size for that load."
    return Plot(f"{_TARGETS[name]} against load", x, y, points, note, joined=True)


def load_curves(result: Result, arguments: Mapping[str, Any]) -> list[Plot]:
    """One for each target. Only a load that is given as one rate has them."""
    if isinstance(result, ServeResult) and len(result.models) == 1 and result.options:
        now, key, asked = result.options[0], "rate", dict(arguments)
    elif (
        isinstance(result, PlanResult)
        and result.serving
        and set(arguments["file"].get("cluster", ())) <= {"accelerator"}
    ):
        now, key, asked = result.serving, "serving.rate", arguments["file"]["serving"]
    else:
        return []
    if not asked.get("rate") or asked.get("daily_peak") or asked.get("tenant"):
        return []
    rates = [float(f"{share * now.capacity_requests_per_s:.3g}") for share in _LOADS]
    held = _held(now)
    with progress("Latency against load", len(rates)) as advance:

        def ask(rate: float) -> ServeResult:
            with listening(None):
                answer = serve(**{**asked, **held, "rate": rate})
            advance()
            return answer

        fleets = {rate: answer.options[0] for rate, answer in reruns(ask, rates) if answer.options}
    if not now.overloaded:
        fleets[RATE.read(asked["rate"])] = now  # type: ignore[index]
    if len(fleets) < 2:
        return []
    targets: dict[str, float | None] = {each.name: each.target_s for each in now.targets} or {"deadline": None}
    return [_curve(name, target_s, fleets, now, key) for name, target_s in targets.items()]
