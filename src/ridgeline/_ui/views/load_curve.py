"""The charts of latency against load. A point takes the same fleet, held as it is, to that load."""

from collections.abc import Callable, Mapping

from ridgeline._base import show
from ridgeline._plan.job import Run
from ridgeline._plan.sweep import LatencyCurve, LoadSweep
from ridgeline._report.plan.words import fleet_text
from ridgeline._ui.question import Fields
from ridgeline._ui.views.charts import axis
from ridgeline._ui.views.parts import Plot, PlotPoint

_TITLES = {"ttft": "Time to first token", "tpot": "Time per output token", "deadline": "Time of an answer"}


def _plot(sweep: LoadSweep, curve: LatencyCurve, changes: Mapping[float, Fields], fleet: str) -> Plot | None:
    points, unit = [], "clients" if sweep.of_clients else "requests a second"
    for amount, time_s in sorted(curve.times_s.items()):
        if time_s:
            missed, chosen = bool(curve.target_s and time_s > curve.target_s), amount == sweep.now
            text = f"{show.number(amount)} {unit}: {show.duration(time_s)}"
            tone = "alert" if missed else "chosen" if chosen else ""
            label, settings = ("now", None) if chosen else ("", changes[amount])
            points.append(PlotPoint(amount, time_s, text, label, tone, settings))
    if len(points) < 2:
        return None
    marks = [(sweep.knee, "knee")] if sweep.knee else []
    marks += [] if curve.times_s[sweep.now] else [(sweep.now, "now")]
    x = axis(show.opening(unit), [each.x for each in points], show.number, marks, zero=not sweep.of_clients)
    rules = [(curve.target_s, f"target {show.duration(curve.target_s)}")] if curve.target_s else []
    y = axis(f"At p{sweep.percentile:g}", [each.y for each in points], show.duration, rules, zero=False)
    title = f"{_TITLES[curve.name]} against load" + (f", for {curve.tenant}" if curve.tenant else "")
    return Plot(title, x, y, points, f"These {fleet}. Choose a point to run them at that load.", points)


def load_curves(run: Run, fields_for: Callable[[Mapping[str, object]], Fields]) -> list[Plot]:
    """One for each target of a service. `fields_for` turns keys of the job's table into a change of the question."""
    if (sweep := run.job.load_sweep()) is None:
        return []
    changes = {amount: fields_for(settings) for amount, settings in sweep.settings.items()}
    return [plot for curve in sweep.curves if (plot := _plot(sweep, curve, changes, fleet_text(run)))]
