"""What the page draws. Figures arrive as words and as shares of a chart's width, so the page computes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from matplotlib.ticker import LogLocator, MaxNLocator

from ridgeline._base import show
from ridgeline._base.units import DAY_S, HOUR_S, MINUTE_S
from ridgeline._ui.question import Fields, key_text

Shown = Callable[[float], str]

# What an assumption is about. A figure leads to those of its own topics first.
Topic = Literal["job", "network", "storage", "data", "checkpoint", "other", "site", "cost"]
Topics = tuple[Topic, ...]
OF_A_STEP: Topics = ("job", "network")
OF_A_RUN: Topics = (*OF_A_STEP, "storage", "data", "checkpoint", "other")

_BEHIND_CATEGORY: dict[str, Topics] = {"communication": ("network", "job"), "data": ("data", "storage", "other")}
_TIME_UNITS: dict[float, str] = {HOUR_S: "h", MINUTE_S: "min"}
_FAR_APART = 6
_LEAST_SPAN = 0.3  # of an axis's greatest value, so that a trifling difference does not look large


def change(settings: Mapping[str, object]) -> Fields:
    return {key: key_text(key, value) for key, value in settings.items()}


def spread(ends: Sequence[float] | None, shown: Shown) -> str:
    return f"80% range {show.span(ends, shown)}" if ends else ""


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    note: str = ""
    about: Topics = OF_A_STEP
    stays_in_view: bool = False  # its note is the verdict's range


@dataclass(frozen=True)
class ChainLink:
    name: str
    state: str  # limit, exceeded or empty
    share: float
    text: str
    note: str
    about: Topics


@dataclass(frozen=True)
class BarRow:
    label: str
    share: float
    text: str
    tone: str = ""  # a category of time, or chosen, alert or faint
    limit: float | None = None
    change: Fields | None = None  # without one, the row leads to its assumptions
    about: Topics = ()  # where they are not the chart's


@dataclass(frozen=True)
class BarChart:
    title: str
    rows: Sequence[BarRow]
    note: str = ""
    about: Topics = OF_A_STEP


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
    line: Sequence[PlotPoint] = ()  # those of the points that a line joins
    beyond: Sequence[PlotPoint] = ()  # too far off to draw, and named below the chart
    about: Topics = OF_A_STEP


@dataclass(frozen=True)
class OfferedChange:
    text: str
    change: Fields | None


@dataclass(frozen=True)
class Premise:
    what: str
    value: str = ""
    source: str = ""
    key: str | None = None  # the field that replaces it: of this form, or else of a plan's
    topic: Topic = "job"
    unsourced: bool = False
    moves: str = ""  # how far it moves the answer


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[Mapping[str, object]]  # the fields of each, and its kind


@dataclass(frozen=True, kw_only=True)
class Headline:
    """All that is shown before the reruns are done."""

    verdict: str = ""
    feasible: bool = True
    tiles: Sequence[KeyFigure] = ()
    chain: Sequence[ChainLink] = ()


@dataclass(frozen=True, kw_only=True)
class AnswerView(Headline):
    alerts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    bars: Sequence[BarChart] = ()
    plots: Sequence[Plot] = ()
    remedies: Sequence[OfferedChange] = ()
    assumptions: Sequence[Premise] = ()
    sections: Sequence[PageSection] = ()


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
