"""The charts of a diagnosis: a timeline, and a rank-by-rank view."""

from itertools import groupby

import numpy as np

from ridgeline._base import show
from ridgeline._diagnose.job import TracedJob
from ridgeline._diagnose.profile import Profile
from ridgeline._diagnose.steps import TracedStep
from ridgeline._diagnose.verdict import Diagnosis
from ridgeline._report.diagnose.traces import worth_showing
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import Scale
from ridgeline._report.render.document import Figure

_LANES = 16
_BARS = 64
_STEPS = 24
_CLOCKS_AGREE_S = 1.0


def _drawn(category: str) -> str:
    return "idle" if category == "unexplained" else category


def _spans(profile: Profile, offset_s: float) -> list[tuple[float, float, str]]:
    """Each slice is shared among its categories, so that thousands of short gaps still show at their true weight."""
    categories, shares = list(profile.slices), np.array(list(profile.slices.values()), dtype=float).T
    slice_s = profile.span_s / len(shares)
    pieces = [
        (category, share / row.sum() * slice_s)
        for index, row in enumerate(shares)
        # Alternate the order, so that a category's pieces in two slices meet.
        for category, share in list(zip(categories, row, strict=True))[:: 1 if index % 2 else -1]
        if share > 0
    ]
    spans, at_s = [], offset_s
    for category, run in groupby(pieces, lambda piece: piece[0]):
        length_s = sum(piece_s for _, piece_s in run)
        spans.append((at_s, length_s, _drawn(category)))
        at_s += length_s
    return sorted(spans, key=lambda span: list(map(_drawn, categories)).index(span[2]))  # the legend's order


def _timeline(run: Diagnosis, job: TracedJob) -> Figure:
    lanes = worth_showing(run, job, _LANES)
    first_s = min(profile.start_s for _, profile in lanes)
    together = all(one.start_s - first_s < min(one.span_s, _CLOCKS_AGREE_S) for _, one in lanes)
    svg = charts.timeline([(label, _spans(one, one.start_s - first_s if together else 0.0)) for label, one in lanes])
    return Figure(svg, "Timeline, by each host's clock" if together else "Timeline, each from its own start")


def _step_parts(step: TracedStep) -> dict[str, float]:
    data_s = step.data_wait_s or 0.0
    busy = {"compute": step.compute_s, "communication": step.exposed_communication_s, "transfer": step.transfer_s}
    return busy | {"data": data_s, "idle": step.idle_s - data_s}


def _steps(job: TracedJob) -> list[Figure]:
    profile = job.profiles[0]
    rows = [(f"step {step.step}", _step_parts(step)) for step in profile.by_step[:_STEPS]]
    if len(rows) < 2:
        return []
    svg = charts.stacked_bars(rows, Scale(shown=show.duration))
    return [Figure(svg, f"Step by step, on {profile.label}")]


def _ranks(run: Diagnosis, job: TracedJob) -> Figure:
    rows = [
        (label, {_drawn(category): time_s for category, time_s in profile.breakdown_s.items()})
        for label, profile in worth_showing(run, job, _BARS)
    ]
    svg = charts.stacked_bars(rows, Scale(shown=show.duration))
    return Figure(svg, "Each device's span" + (". A straggler has the least communication" if run.stragglers else ""))


def trace_figures(run: Diagnosis) -> tuple[list[Figure], list[Figure]]:
    """Over time, and by device."""
    if not (run.job and run.judged):
        return [], []
    return [_timeline(run, run.job), *_steps(run.judged)], [_ranks(run, run.job)] if len(run.job.profiles) > 1 else []
