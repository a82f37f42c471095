"""Scales figures to the charts of the page."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.ticker import LogLocator, MaxNLocator

from ridgeline._base import show
from ridgeline._base.units import DAY_S, HOUR_S, MINUTE_S
from ridgeline._ui.views.parts import OF_A_STEP, BarChart, BarRow, Plot, PlotAxis, PlotPoint, Shown, Topics

_BEHIND_CATEGORY: dict[str, Topics] = {"communication": ("network", "job"), "data": ("data", "storage", "other")}
_TIME_UNITS: dict[float, str] = {HOUR_S: "h", MINUTE_S: "min"}
_FAR_APART = 6
_LEAST_SPAN = 0.3  # of an axis's greatest value, so that a trifling difference does not look large


def _tick_text(value: float, shown: Shown, unit: float) -> str:
    if not value:
        return "0"
    if unit == DAY_S:
        return show.plural(value / unit, "day")
    if shown is show.money and value.is_integer():
        return f"${show.count(value)}"
    return f"{value / unit:g} {_TIME_UNITS[unit]}" if unit in _TIME_UNITS else shown(value)


def axis(
    title: str, values: Sequence[float], shown: Shown, rules: Sequence[tuple[float, str]] = (), *, zero: bool = True
) -> PlotAxis:
    """With round ticks. One that need not start from zero is logarithmic if the values lie far apart."""
    values = [*values, *(value for value, _ in rules)]
    least, most, unit = 0.0 if zero else 0.97 * min(values), 1.03 * max(values) or 1.0, 1.0
    if shown is show.duration:
        unit = next((each for each in (DAY_S, HOUR_S, MINUTE_S) if most > 3 * each), 1.0)
    text = partial(_tick_text, shown=shown, unit=unit)
    if least and most > _FAR_APART * least:
        low, top = least / 1.3, most * 1.3
        steps = (1, 2, 5) if most < 30 * least else (1, 3) if most < 100 * least else (1,)
        ticks = [float(tick) * unit for tick in LogLocator(subs=steps, numticks=30).tick_values(low / unit, top / unit)]
        return PlotAxis(f"{title}, log scale", low, top, True, [(t, text(t)) for t in ticks if low <= t <= top], rules)
    short = max(_LEAST_SPAN * most - (most - least), 0) / 2
    least, most = least - short, most + short
    rounded = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(least / unit, most / unit)
    ticks = [float(tick) * unit for tick in rounded]
    return PlotAxis(title, ticks[0], ticks[-1], False, [(tick, text(tick)) for tick in ticks], rules)


def part_rows(parts: Mapping[str, float], width_bytes: float) -> list[BarRow]:
    return [
        BarRow(name.replace("kv_", "KV ").replace("_", " "), size / width_bytes, show.gib(size), "faint")
        for name, size in sorted(parts.items(), key=lambda part: -part[1])
        if size >= 0.002 * width_bytes
    ]


def memory_chart(parts: Mapping[str, float], peak_bytes: float, capacity_bytes: float) -> BarChart:
    width = max(peak_bytes, capacity_bytes)
    tone = "alert" if peak_bytes > capacity_bytes else "chosen"
    rows = [BarRow("in all", peak_bytes / width, show.gib(peak_bytes), tone, capacity_bytes / width)]
    note = f"The fullest accelerator. The mark is its {show.gib(capacity_bytes)}."
    return BarChart("Memory against capacity", [*rows, *part_rows(parts, width)], note, ("job",))


def time_chart(title: str, parts: Mapping[Any, float], shown: Shown) -> BarChart:
    whole = sum(parts.values())
    return BarChart(
        title,
        [
            BarRow(name.replace("_", " "), part / whole, shown(part), name, about=_BEHIND_CATEGORY.get(name, ()))
            for name, part in parts.items()
            if part > 1e-4 * whole
        ],
    )


def time_against_cost(
    points: Sequence[PlotPoint],
    time: str,
    cost: str,
    *,
    line: Sequence[PlotPoint] = (),
    beyond: Sequence[PlotPoint] = (),
) -> list[Plot]:
    if len(points) < 2:
        return []
    x = axis(time, [each.x for each in points], show.duration, zero=False)
    y = axis(cost, [each.y for each in points], show.money, zero=False)
    red = ", and red is ruled out" if any(each.tone == "alert" for each in points) else ""
    red += ". Green is a remedy" if any(each.tone == "remedy" for each in points) else ""
    note = f"Lower and further left is better{red}. Choose a point to take it."
    return [Plot("Time against cost", x, y, points, note, line, beyond, ("cost", *OF_A_STEP))]
