"""The charts of the page."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ridgeline._base import show
from ridgeline._base.units import DAY_S, HOUR_S
from ridgeline._cluster.study import ClusterStudy, UseTimeline
from ridgeline._report.cluster import words
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import ACCENT, INK, MUTED, PALETTE, Scale, apply_scale, chart, label, legend
from ridgeline._report.render.document import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REPLAYED = PALETTE[1]
_BARS, _POLICY_LINES, _TICKS = 10, 3, 5
_HOURS = Scale("Mean wait, hours", show.number)


def _time_scale(first_s: float, last_s: float) -> Scale:
    unit_s = DAY_S if last_s - first_s > 2 * DAY_S else HOUR_S
    step_s = unit_s * max(1, math.ceil((last_s - first_s) / unit_s / _TICKS))
    first_tick_s = math.ceil(first_s / unit_s) * unit_s
    pattern = "%b %d" if unit_s == DAY_S else "%d %H:%M"
    return Scale(
        "", lambda time_s: words.day(time_s, pattern), ticks=tuple(first_tick_s + step_s * n for n in range(_TICKS + 1))
    )


def _over_time(
    timeline: UseTimeline, seen: Sequence[float] | None, replayed: Sequence[float | None] | None, y: str, most: int = 0
) -> str:
    def draw(axes: "Axes") -> None:
        times_s = [timeline.start_s + timeline.step_s * (step + 0.5) for step in range(len(seen or replayed or ()))]
        entries: list[tuple[object, str]] = []
        if seen:
            entries.append((axes.fill_between(times_s, seen, color=ACCENT, alpha=0.55, linewidth=0), "Seen"))
        if replayed:
            values = [math.nan if value is None else value for value in replayed]
            entries.append((axes.plot(times_s, values, color=_REPLAYED, linewidth=1.1)[0], "Replayed"))
        if most:
            entries.append((axes.axhline(most, color=INK, linewidth=0.9, linestyle=(0, (3, 2))), "The cluster"))
        apply_scale(axes.xaxis, _time_scale(times_s[0], times_s[-1]), grid=False)
        apply_scale(axes.yaxis, Scale(y))
        axes.set(xlim=(times_s[0], times_s[-1]), ylim=(0, None))
        legend(axes, entries)

    return chart(draw, height_in=2.7)


def use_and_queue(study: ClusterStudy) -> list[Figure]:
    if not (line := study.timeline):
        return []
    figures, most = [], sum(pool.accelerators for pool in study.pools)
    each = f"as means over {show.duration(line.step_s)}"
    if line.held_accelerators or line.replayed_held_accelerators:
        svg = _over_time(line, line.held_accelerators, line.replayed_held_accelerators, "GPUs held", most)
        figures.append(Figure(svg, f"Use over time, {each}."))
    if line.waiting_jobs or line.replayed_waiting_jobs:
        svg = _over_time(line, line.waiting_jobs, line.replayed_waiting_jobs, "Jobs waiting")
        figures.append(Figure(svg, f"The queue over time, {each}."))
    return figures


def wait_against_size(study: ClusterStudy) -> list[Figure]:
    curve = study.queue.size_curve
    if len(curve) < 2:
        return []
    nodes, today = [point.nodes for point in curve], next(point for point in curve if not point.added_nodes)
    policies = [each for each in study.queue.remedies if each.worthwhile and each.is_free][:_POLICY_LINES]

    def draw(axes: "Axes") -> None:
        low, high = ([point.mean_wait_range_s[end] / HOUR_S for point in curve] for end in (0, 1))
        band = axes.fill_between(nodes, low, high, color=ACCENT, alpha=0.15, linewidth=0)
        (line,) = axes.plot(nodes, [point.mean_wait_s / HOUR_S for point in curve], "o-", color=ACCENT, markersize=4)
        entries: list[tuple[object, str]] = [
            (line, "Today's policy"),
            (band, "Plausible models" if low != high else ""),
        ]
        for colour, remedy in zip(PALETTE[1:], policies, strict=False):
            level = axes.axhline((remedy.mean_wait_s or 0) / HOUR_S, color=colour, linewidth=1.2, linestyle=(0, (3, 2)))
            entries.append((level, show.opening(words.what_if(remedy.what_if))))
        place = today.nodes, today.mean_wait_s / HOUR_S
        axes.annotate(label("today"), place, (6, 6), textcoords="offset points", color=MUTED)
        apply_scale(axes.xaxis, Scale("Nodes", ticks=tuple(nodes)), grid=False)
        apply_scale(axes.yaxis, _HOURS)
        axes.set_ylim(bottom=0)
        legend(axes, entries)

    dashes = " Each dashed line is a change of policy on today's nodes." if policies else ""
    return [Figure(chart(draw, height_in=3.4), f"Waiting against the cluster's size.{dashes}")]


def wait_causes(study: ClusterStudy) -> list[Figure]:
    causes = sorted(
        ((part_s, cause) for cause, part_s in (study.queue.wait_causes_s or {}).items() if part_s), reverse=True
    )
    rows = [charts.Bar(words.CAUSE_NAMES[cause], round(part_s / HOUR_S, 1)) for part_s, cause in causes]
    return [Figure(charts.bars(rows, Scale("Job-hours in the queue")), "Why jobs waited.")] if rows else []


def trust_by_period(study: ClusterStudy) -> list[Figure]:
    trust = study.queue.trust
    if not trust or len(trust.periods) < 2:
        return []
    times_s = [each.start_s for each in trust.periods]
    series = [
        charts.Series("Seen", times_s, [each.observed_s / HOUR_S for each in trust.periods], ACCENT),
        charts.Series("Replayed", times_s, [each.simulated_s / HOUR_S for each in trust.periods], _REPLAYED),
    ]
    pattern = "%b %Y" if trust.period == "month" else "%b %d"
    x = Scale("", lambda time_s: words.day(time_s, pattern), ticks=tuple(times_s[:: math.ceil(len(times_s) / _TICKS)]))
    return [
        Figure(
            charts.lines(series, x, _HOURS, dots=True), f"Waits seen and replayed, by the {trust.period} of arrival."
        )
    ]


def largest_holders(study: ClusterStudy) -> list[Figure]:
    accounts = study.accounts
    holders, noun = (accounts.by_team, "team") if len(accounts.by_team) > 1 else (accounts.by_user, "user")
    charted = {f"GPU-hours by {noun}.": holders[:_BARS], "GPU-hours by the GPUs in a job.": accounts.by_size}
    return [
        Figure(
            charts.bars([charts.Bar(each.name, each.accelerator_hours) for each in rows], Scale("GPU-hours")), caption
        )
        for caption, rows in charted.items()
        if len(rows) > 1
    ]


def limit_use(study: ClusterStudy) -> list[Figure]:
    if not (use := study.accounts.time_limits):
        return []
    width = 100 // len(use.job_shares)
    rows = [charts.Bar(f"{width * place}-{width * (place + 1)}%", share) for place, share in enumerate(use.job_shares)]
    return [Figure(charts.bars(rows, Scale("Of the jobs", show.percent)), "How much of their time limits jobs used.")]
