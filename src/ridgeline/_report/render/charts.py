"""Charts as SVG text, for `Figure(svg, caption)`. matplotlib is imported when the first is drawn."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypedDict

from ridgeline._base import show
from ridgeline._report.render.canvas import (
    ACCENT,
    COLOURS,
    INK,
    MUTED,
    PALETTE,
    Scale,
    apply_scale,
    chart,
    label,
    legend,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROW_IN = 0.29
_MOST_ROW_LABELS = 32


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    caption: str = ""  # at the end of the bar; by default its value
    colour: str = ACCENT


@dataclass(frozen=True)
class Series:
    name: str  # for the legend; may be empty
    x: Sequence[float]
    y: Sequence[float]
    colour: str | None = None
    dashed: bool = False


@dataclass(frozen=True)
class Mark:
    """A labelled point. With only `x`, a labelled line across the chart."""

    label: str
    x: float
    y: float | None = None
    colour: str = INK
    above: bool = False  # where a point's label stands


class _Stroke(TypedDict, total=False):
    linestyle: str
    linewidth: float
    marker: str
    markersize: float
    markeredgewidth: float
    alpha: float


def _colour(name: str, index: int) -> str:
    return COLOURS.get(name) or PALETTE[index % len(PALETTE)]


def _height_in(rows: int, extra_in: float) -> float:
    return extra_in + _ROW_IN * min(max(rows, 2), _MOST_ROW_LABELS)


def _name_rows(axes: "Axes", names: Sequence[str]) -> None:
    step = math.ceil(len(names) / _MOST_ROW_LABELS) or 1
    axes.set_yticks(
        range(0, len(names), step), [label(name, 22) for name in names[::step]], color=INK, linespacing=0.95
    )
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def _caption_rows(axes: "Axes", ends: Sequence[float], captions: Sequence[str]) -> None:
    for row, (end, caption) in enumerate(zip(ends, captions, strict=True)):
        ground = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.annotate(label(caption, 40), (end, row), (4, 0), textcoords="offset points", va="center", bbox=ground)


def _draw_marks(axes: "Axes", marks: Sequence[Mark]) -> None:
    """Labels lean toward the middle of the chart."""
    for mark in marks:
        if mark.y is not None:
            axes.plot(
                mark.x, mark.y, "o", color=mark.colour, markersize=7, markeredgecolor="white", zorder=5, clip_on=False
            )
        else:
            axes.axvline(mark.x, color=mark.colour, linewidth=1, linestyle=(0, (3, 2)))
    axes.autoscale_view()
    for mark in (mark for mark in marks if mark.label):
        annotate = partial(axes.annotate, textcoords="offset points", color=mark.colour)
        across, up = (axes.transScale + axes.transLimits).transform((mark.x, mark.y or 1))
        if mark.y is None:
            side = "right" if across > 0.8 else "center"
            annotate(label(mark.label, 40), (mark.x, 1), (0, 3), xycoords=axes.get_xaxis_transform(), ha=side)
        else:
            side, shift = ("right", -6) if across > 0.75 else ("left", 6)
            if up < 0.15:
                side, shift = "center", 0
            drop = 9 if mark.above or up < 0.15 else -14
            annotate(label(mark.label), (mark.x, mark.y), (shift, drop), ha=side)


def bars(rows: Sequence[Bar], x: Scale | None = None, *, marks: Sequence[Mark] = ()) -> str:
    """Horizontal bars, the first on top."""
    scale = x or Scale()

    def draw(axes: "Axes") -> None:
        values = [row.value for row in rows]
        axes.barh(range(len(rows)), values, height=0.62, color=[row.colour for row in rows])
        axes.margins(x=0.16)
        apply_scale(axes.xaxis, scale)
        _draw_marks(axes, marks)
        _name_rows(axes, [row.label for row in rows])
        if len(rows) <= _MOST_ROW_LABELS:
            _caption_rows(axes, values, [row.caption or scale.shown(row.value) for row in rows])

    return chart(draw, height_in=_height_in(len(rows), 0.75))


def stacked_bars(rows: Sequence[tuple[str, Mapping[str, float]]], scale: Scale) -> str:
    """Each row is a name and its parts. Parts named as time categories take those colours."""
    parts = list(dict.fromkeys(part for _, values in rows for part, value in values.items() if value > 0))

    def draw(axes: "Axes") -> None:
        ends, entries = [0.0] * len(rows), []
        for index, part in enumerate(parts):
            widths = [values.get(part, 0.0) for _, values in rows]
            entries.append((axes.barh(range(len(rows)), widths, 0.62, ends, color=_colour(part, index)), part))
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
        axes.set_xlim(0, max([*ends, 1e-30]) * 1.18)
        apply_scale(axes.xaxis, scale)
        _name_rows(axes, [name for name, _ in rows])
        _caption_rows(axes, ends, [scale.shown(end) for end in ends])
        legend(axes, entries)

    return chart(draw, height_in=_height_in(len(rows), 0.9), wide=True)


def _plot(
    series: Sequence[Series],
    x: Scale,
    y: Scale,
    marks: Sequence[Mark],
    style: Callable[[Series], _Stroke],
    diagonal: bool = False,
) -> str:
    def draw(axes: "Axes") -> None:
        entries = []
        for index, one in enumerate(series):
            colour = one.colour or _colour(one.name, index)
            entries.append((axes.plot(one.x, one.y, color=colour, **style(one))[0], one.name))
        if diagonal and (values := [value for one in series for value in (*one.x, *one.y)]):
            axes.plot(*[[min(values), max(values)]] * 2, color=MUTED, linewidth=0.8, zorder=1)
        apply_scale(axes.xaxis, x, grid=False)
        apply_scale(axes.yaxis, y)
        if not y.log:
            axes.update_datalim([(0, 0)], updatex=False)
        axes.margins(y=0.1)
        _draw_marks(axes, marks)
        if not y.log and axes.dataLim.y0 >= 0:
            axes.set_ylim(bottom=0)
        legend(axes, entries)

    return chart(draw, height_in=3.8 if diagonal else 3.0, wide=diagonal)


def lines(series: Sequence[Series], x: Scale, y: Scale, *, marks: Sequence[Mark] = (), dots: bool = False) -> str:
    def style(one: Series) -> _Stroke:
        return {"linestyle": "--", "linewidth": 1.2} if one.dashed else {"marker": "o" if dots else "", "markersize": 4}

    return _plot(series, x, y, marks, style)


def scatter(series: Sequence[Series], x: Scale, y: Scale) -> str:
    """Predicted against measured, with the line y = x."""
    dots: _Stroke = {"linestyle": "", "marker": "o", "markersize": 4, "alpha": 0.7, "markeredgewidth": 0}
    return _plot(series, x, y, (), lambda _: dots, diagonal=True)


def timeline(lanes: Sequence[tuple[str, Sequence[tuple[float, float, str]]]]) -> str:
    """Each lane is a name and its spans: start_s, duration_s and category. Merge spans beyond a few thousand."""
    categories = list(dict.fromkeys(category for _, spans in lanes for _, _, category in spans))

    def draw(axes: "Axes") -> None:
        from matplotlib.patches import PathPatch
        from matplotlib.path import Path

        entries = []
        for index, category in enumerate(categories):
            # One path for a whole category: a rectangle each would make the page ten times as large.
            corners = [
                corner
                for row, (_, spans) in enumerate(lanes)
                for start, length, kind in spans
                if kind == category
                for corner in (
                    (start, row - 0.36),
                    (start + length, row - 0.36),
                    (start + length, row + 0.36),
                    (start, row + 0.36),
                )
            ]
            codes = [Path.MOVETO, Path.LINETO, Path.LINETO, Path.LINETO] * (len(corners) // 4)
            patch = PathPatch(Path(corners, codes), facecolor=_colour(category, index), linewidth=0)
            entries.append((axes.add_artist(patch), category))
            axes.update_datalim(corners)
        axes.margins(x=0)
        apply_scale(axes.xaxis, Scale(shown=show.duration))
        _name_rows(axes, [name for name, _ in lanes])
        legend(axes, entries)

    return chart(draw, height_in=_height_in(len(lanes), 0.7), wide=True)


def roofline(roofs: Mapping[str, float], memory_bytes_per_s: float, series: Sequence[Series]) -> str:
    """`roofs` are peak FLOP/s by name. The series have x in FLOPs a byte and y in FLOP/s."""
    ridges = [peak / memory_bytes_per_s for peak in roofs.values()]
    seen = [*ridges, *(x for one in series for x in one.x if x > 0)]
    low, high = min(min(seen) / 2, min(ridges) / 30), max(seen) * 4
    ceilings = [
        Series(
            f"{name}: {show.flops(peak)}",
            (low, ridge, high),
            (low * memory_bytes_per_s, peak, peak),
            PALETTE[index % len(PALETTE)],
        )
        for index, ((name, peak), ridge) in enumerate(zip(roofs.items(), ridges, strict=True))
    ]

    def style(one: Series) -> _Stroke:
        return {} if any(one is roof for roof in ceilings) else {"linestyle": "", "marker": "o"}

    x = Scale("FLOPs for each byte through memory", log=True)
    y = Scale("FLOP/s", show.prefixed, log=True)
    return _plot([*ceilings, *series], x, y, (), style)
