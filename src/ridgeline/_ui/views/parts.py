"""What the page draws. Figures arrive as words and as shares of a chart's width, so the page computes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ridgeline._base import show
from ridgeline._ui.question import Fields, key_text

Shown = Callable[[float], str]

# What an assumption is about. A figure leads to those of its own topics first.
Topic = Literal["job", "network", "storage", "data", "checkpoint", "other", "site", "cost"]
Topics = tuple[Topic, ...]
OF_A_STEP: Topics = ("job", "network")
OF_A_RUN: Topics = (*OF_A_STEP, "storage", "data", "checkpoint", "other")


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
