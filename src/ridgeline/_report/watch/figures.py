"""A recording's charts."""

from collections.abc import Sequence
from statistics import mean

from ridgeline._base import show
from ridgeline._diagnose.watched.job import WatchedJob
from ridgeline._diagnose.watched.ranks import WatchedRank, category_shares
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import Scale
from ridgeline._report.render.document import Figure
from ridgeline._report.watch.summary import worth_showing

_LINES, _LANES, _BARS, _POINTS, _SLICES = 4, 16, 64, 400, 120


def _series(name: str, points: Sequence[tuple[float, float]]) -> charts.Series:
    """Of each stretch its highest point, so that no pause is lost."""
    size = len(points) // _POINTS + 1
    kept = [max(points[start : start + size], key=lambda point: point[1]) for start in range(0, len(points), size)]
    return charts.Series(name, [x for x, _ in kept], [y for _, y in kept])


def _step_points(rank: WatchedRank) -> list[tuple[float, float]]:
    return [
        (span.last - span.steps + 1 + index * span.steps / len(span.steps_s), time_s)
        for span, _ in rank.spans
        for index, time_s in enumerate(span.steps_s)
        if time_s
    ]


def _step_times(ranks: Sequence[WatchedRank]) -> list[Figure]:
    series = [_series(one.label if len(ranks) > 1 else "", _step_points(one)) for one in ranks]
    series = [one for one in series if len(one.x) > 1]
    if not series:
        return []
    times_s = [time_s for one in series for time_s in one.y]
    y = Scale("Time of a step", show.duration, log=max(times_s) > 10 * min(times_s))
    return [Figure(charts.lines(series, Scale("Step"), y), "Step by step")]


def _lane(rank: WatchedRank) -> list[tuple[float, float, str]]:
    """The judged time, in slices that are each divided by category."""
    pieces, start_s, pending = [], 0.0, []
    for number, span in enumerate(rank.spans, 1):
        pending.append(span)
        length_s = sum(one.wall_s for one, _ in pending)
        if length_s >= rank.judged_s / _SLICES or number == len(rank.spans):
            for category, share in (category_shares(pending) or rank.shares).items():
                pieces += [(start_s, share * length_s, category)] if share else []
                start_s += share * length_s
            pending = []
    return pieces


def _memory(ranks: Sequence[WatchedRank]) -> list[Figure]:
    start = min(one.process.header.at for one in ranks)
    series = []
    for one in ranks:
        points = [(max(0.0, at.at - start), at.resident_bytes) for at in one.process.readings if at.resident_bytes]
        series += [_series(one.label if len(ranks) > 1 else "", points)] if len(points) > 1 else []
    if not series:
        return []
    return [Figure(charts.lines(series, Scale("Time", show.duration), Scale("Resident", show.size)), "Host memory")]


def watched_figures(job: WatchedJob) -> tuple[list[Figure], list[Figure]]:
    """Over time, and by rank."""
    if not job.shares:
        return [], []
    lanes = [(one.label, _lane(one)) for one in worth_showing(job, _LANES)]
    over_time = Figure(charts.timeline(lanes), "The judged time, each stretch divided by category")
    by_rank = []
    if len(job.ranks) > 1 and (steps_s := [one.judged_s / one.steps for one in job.ranks if one.steps]):
        rows = [
            (one.label, {name: share * mean(steps_s) for name, share in one.shares.items()})
            for one in worth_showing(job, _BARS)
        ]
        caption = "The mean step" + (". A straggler has the least communication" if job.stragglers else "")
        by_rank = [Figure(charts.stacked_bars(rows, Scale(shown=show.duration)), caption)]
    few = worth_showing(job, _LINES)
    return [*_step_times(few), *_memory(few), over_time], by_rank
