"""What the page draws. Figures arrive as words and as shares of a chart's width, so the page computes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.ticker import LogLocator, MaxNLocator

from ridgeline._base import show
from ridgeline._base.units import DAY_S, HOUR_S, MINUTE_S
from ridgeline._ui.question import Fields, field_text

Shown = Callable[[float], str]

_FAR_APART = 6


def change(settings: Mapping[str, object]) -> Fields:
    return {key: field_text(value) for key, value in settings.items()}


def spread(ends: Sequence[float] | None, shown: Shown) -> str:
    return f"80% range {shown(ends[0])} to {shown(ends[1])}" if ends else ""


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    note: str = ""
    keys: tuple[str, ...] = ()  # beginnings of the keys whose assumptions it leads to first


@dataclass(frozen=True)
class ChainLink:
    name: str
    state: str  # limit, exceeded or empty
    load: float | None  # demand over capacity
    text: str
    note: str


@dataclass(frozen=True)
class BarRow:
    label: str
    share: float
    text: str
    tone: str = ""  # a category of time, or chosen, alert or faint
    limit: float | None = None
    change: Fields | None = None


@dataclass(frozen=True)
class BarChart:
    title: str
    rows: Sequence[BarRow]
    note: str = ""


@dataclass(frozen=True)
class PlotPoint:
    x: float
    y: float
    text: str
    label: str = ""
    tone: str = ""
    change: Fields | None = None


@dataclass(frozen=True)
class PlotAxis:
    title: str
    low: float
    top: float
    log: bool
    ticks: Sequence[tuple[float, str]]
    rules: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True)
class Plot:
    title: str
    x: PlotAxis
    y: PlotAxis
    points: Sequence[PlotPoint]
    note: str = ""
    joined: bool = False


@dataclass(frozen=True)
class OfferedChange:
    text: str
    change: Fields | None


@dataclass(frozen=True)
class Premise:
    what: str
    value: str = ""
    source: str = ""
    key: str | None = None


@dataclass(frozen=True, kw_only=True)
class AnswerView:
    verdict: str = ""
    feasible: bool = True
    alerts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    tiles: Sequence[KeyFigure] = ()
    chain: Sequence[ChainLink] = ()
    bars: Sequence[BarChart] = ()
    plots: Sequence[Plot] = ()
    remedies: Sequence[OfferedChange] = ()
    assumptions: Sequence[Premise] = ()
    sections: list[dict[str, Any]] = field(default_factory=list)


def _in_days(time_s: float) -> str:
    return show.plural(time_s / DAY_S, "day")


def axis(
    title: str, values: Sequence[float], shown: Shown, rules: Sequence[tuple[float, str]] = (), *, zero: bool = True
) -> PlotAxis:
    """With round ticks. One that need not start from zero is logarithmic if the values lie far apart."""
    values = [*values, *(value for value, _ in rules)]
    least, most, unit = 0.0 if zero else 0.97 * min(values), 1.03 * max(values) or 1.0, 1.0
    if shown is show.duration:
        unit = next((each for each in (DAY_S, HOUR_S, MINUTE_S) if most > 3 * each), 1.0)
        shown = _in_days if unit == DAY_S else shown
    if least and most > _FAR_APART * least:
        low, top = least / 1.3, most * 1.3
        steps = (1, 2, 5) if most < 30 * least else (1,)
        ticks = [float(tick) * unit for tick in LogLocator(subs=steps, numticks=30).tick_values(low / unit, top / unit)]
        return PlotAxis(f"{title}, log scale", low, top, True, [(t, shown(t)) for t in ticks if low <= t <= top], rules)
    rounded = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(least / unit, most / unit)
    ticks = [float(tick) * unit for tick in rounded]
    return PlotAxis(title, ticks[0], ticks[-1], False, [(tick, shown(tick) if tick else "0") for tick in ticks], rules)


def memory_chart(parts: Mapping[str, float], peak_bytes: float, capacity_bytes: float) -> BarChart:
    width = max(peak_bytes, capacity_bytes)
    tone = "alert" if peak_bytes > capacity_bytes else "chosen"
    rows = [BarRow("in all", peak_bytes / width, show.gib(peak_bytes), tone, capacity_bytes / width)]
    rows += [
        BarRow(name.replace("kv_", "KV ").replace("_", " "), size / width, show.gib(size), "faint")
        for name, size in sorted(parts.items(), key=lambda part: -part[1])
        if size >= 0.002 * width
    ]
    return BarChart(
        "Memory against capacity", rows, f"The fullest accelerator. The mark is its {show.gib(capacity_bytes)}."
    )


def time_chart(title: str, parts: Mapping[Any, float], shown: Shown) -> BarChart:
    whole = sum(parts.values())
    return BarChart(
        title,
        [
            BarRow(name.replace("_", " "), part / whole, shown(part), name)
            for name, part in parts.items()
            if part > 1e-4 * whole
        ],
    )


def time_against_cost(points: Sequence[PlotPoint], time: str, cost: str) -> list[Plot]:
    if len(points) < 2:
        return []
    x = axis(time, [each.x for each in points], show.duration, zero=False)
    y = axis(cost, [each.y for each in points], show.money, zero=False)
    red = ", and red is ruled out" if any(each.tone == "alert" for each in points) else ""
    note = f"Lower and further left is better{red}. Choose a point to take it."
    return [Plot("Time against cost", x, y, points, note)]
