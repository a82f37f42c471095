"""One style for every chart, and the step from a matplotlib figure to SVG that can sit inside a page."""

import hashlib
import io
import re
import textwrap
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ridgeline._base import show
from ridgeline._base.library_warnings import filtered
from ridgeline._base.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

INK, MUTED, FAINT, RULE = "#1c2530", "#5b6673", "#aeb7c1", "#e3e7eb"
ACCENT, ALERT = "#1f5f8b", "#b8432f"
PALETTE = (ACCENT, "#e0a030", "#3f9c8c", "#8a6bb1", "#8b97a4", "#7db8dc", ALERT, "#5d7a3a")
# They differ in lightness as well as hue, for grey print and for colour-blind readers.
COLOURS = {
    "compute": ACCENT,
    "memory": "#7db8dc",
    "communication": "#e0a030",
    "bubble": "#c5ccd3",
    "host": "#8a6bb1",
    "transfer": "#3f9c8c",
    "data": ALERT,
    "idle": "#dde2e7",
}
_HALF_WIDTH_IN, _FULL_WIDTH_IN = 4.6, 9.6
_DRAWING = threading.Lock()  # matplotlib keeps one style for the whole process
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ridgeline",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": FAINT,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.facecolor": "none",
    "figure.facecolor": "none",
    "grid.color": RULE,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.handlelength": 1.1,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in (("color", FAINT), ("labelcolor", MUTED))},
}
_TAG = re.compile(r"<[^>]*>")


@dataclass(frozen=True)
class Scale:
    """An axis. `shown` writes its ticks: any function of `_base.show`."""

    label: str = ""
    shown: Callable[[float], str] = show.count
    log: bool = False
    ticks: tuple[float, ...] = ()


def label(text: str, width: int = 26) -> str:
    """A name that cannot push the plot off its canvas: two lines at most."""
    return "\n".join(textwrap.wrap(printable(text), width, max_lines=2, placeholder="\u2026")) or " "


def apply_scale(axis: "Axis", scale: Scale, *, grid: bool = True) -> None:
    from matplotlib import ticker

    if scale.log:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        low, high = sorted(axis.get_view_interval())
        steps = (1.0,) if high > 60 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if scale.ticks:
        axis.set_major_locator(ticker.FixedLocator(scale.ticks))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: scale.shown(float(value))))
    axis.set_label_text(printable(scale.label))
    axis.grid(grid)


def legend(axes: "Axes", entries: Iterable[tuple[Any, str]]) -> None:
    """Above the plot, where it covers nothing."""
    named = [(handle, label(name, 30)) for handle, name in entries if name]
    if named:
        figure = axes.figure
        letters = figure.bbox.width / figure.dpi * 14
        columns = max(1, int(letters // (max(len(name) for _, name in named) + 5)))
        handles, names = zip(*named, strict=True)
        figure.legend(handles, names, loc="outside upper left", ncols=columns, borderaxespad=0)


def _inline(svg: str) -> str:
    """Without the prolog, the page-wide style rule and the ids that two charts in one page would share."""
    svg = re.sub(r"<defs>\s*<style.*?</defs>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    salt = hashlib.sha256(svg.encode()).hexdigest()[:6]

    def tidy(match: re.Match[str]) -> str:
        tag = re.sub(r'^<g id="[^"]*"', "<g", match[0])
        tag = re.sub(r"font-family: [^;\"]*(; )?", "", tag)
        return re.sub(r'( id="|href="#|url\(#)', rf"\1c{salt}", " ".join(tag.split()))

    svg = re.sub(r">\s+<", "><", _TAG.sub(tidy, svg))
    return svg.replace("<svg ", '<svg font-family="sans-serif" stroke-linejoin="round" ', 1)


def chart(draw: Callable[["Axes"], None], *, height_in: float = 3.0, wide: bool = False) -> str:
    """SVG of whatever `draw` puts on the axes. Two charts that are not `wide` sit side by side in a page."""
    from matplotlib import style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    text = io.StringIO()
    # The browser draws the text, with its own fonts. The filter comes first, as matplotlib's styles set filters too.
    with filtered("ignore", "Glyph .* missing"), _DRAWING, style.context(["default", _STYLE]):
        figure = Figure(figsize=(_FULL_WIDTH_IN if wide else _HALF_WIDTH_IN, height_in), dpi=72)
        FigureCanvasSVG(figure)
        draw(figure.add_subplot())
        ConstrainedLayoutEngine().execute(figure)  # a figure that keeps its engine is drawn twice
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = _inline(text.getvalue())
    return svg.replace("<svg ", '<svg class="wide" ', 1) if wide else svg
