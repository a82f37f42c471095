"""The answer of `ridgeline validate`."""

from collections.abc import Sequence

import numpy as np

from ridgeline._base import show
from ridgeline._fit.open_load import HELD_RATE, TARGET_FACTOR, kept_up
from ridgeline._fit.outcomes import Outcomes
from ridgeline._fit.scoring import FEWEST_RUNS, Score
from ridgeline._fit.validation import Validation
from ridgeline._report.render import charts
from ridgeline._report.render.canvas import Scale
from ridgeline._report.render.document import Block, Code, Document, Facts, Figure, Paragraph, Section, Table
from ridgeline._report.tables import columns_sentence

COLUMN_NAMES = {
    "step_s": "step time",
    "peak_memory_gib": "peak memory",
    "samples_per_s": "vision and BERT throughput",
    "time_us": "collective time",
    "seconds": "diffusion time",
    "output_tokens_per_s": "serving throughput",
    "ttft_ms": "time to first token",
    "tpot_ms": "time per output token",
    "ttft_p99_ms": "p99 time to first token",
    "tpot_p99_ms": "p99 time per output token",
    "power_w": "power",
    HELD_RATE: "the highest rate that holds a target",
}
_OF_TABLE = {"finetuning": " in fine-tuning", "open_load": " under an open load", "pools": " with separate pools"}
_PLOT_COLUMNS, _PLOT_ROWS = 56, 14
_MOST_LISTED = 40


def _figure_name(validation: Validation, column: str) -> str:
    return COLUMN_NAMES[column] + _OF_TABLE.get(validation.name, "")


def _pairs(validation: Validation, column: str, source: str | None = None) -> list[tuple[float, float]]:
    """Measured, then predicted."""
    return [
        (float(run.measured[column]), float(value))
        for run, value in zip(validation.runs, validation.predicted.get(column, ()), strict=False)
        if column in run.measured and kept_up(run) and value > 0 and source in (None, run.source)
    ]


def _text_plot(pairs: list[tuple[float, float]], column: str) -> str:
    """Predicted against measured, both on logarithmic scales."""
    logs = np.log(pairs)
    low, high = logs.min(), logs.max() + 1e-9
    counts = np.histogram2d(logs[:, 1], logs[:, 0], (_PLOT_ROWS, _PLOT_COLUMNS), ((low, high), (low, high)))[0]
    ends = show.number(float(np.exp(low))), show.number(float(np.exp(high)))
    lines = []
    for row in reversed(range(_PLOT_ROWS)):
        diagonal = (2 * row + 1) * _PLOT_COLUMNS // (2 * _PLOT_ROWS)
        marks = (("#" if n > 4 else "o") if n else "/" if x == diagonal else " " for x, n in enumerate(counts[row]))
        label = {0: ends[0], _PLOT_ROWS // 2: "predicted", _PLOT_ROWS - 1: ends[1]}.get(row, "")
        lines.append(f"{label:>10} |{''.join(marks)}")
    axis = f"measured {column}; # is 5 runs or more".center(_PLOT_COLUMNS - len(ends[0]) - len(ends[1]))
    return "\n".join([*lines, f"{'':>10} +{'-' * _PLOT_COLUMNS}", f"{'':>12}{ends[0]}{axis}{ends[1]}"])


def _figure(validation: Validation, found: Score) -> Figure:
    points = {entry.source: _pairs(validation, found.column, entry.source) for entry in found.sources}
    series = [charts.Series(source, *zip(*pairs, strict=True)) for source, pairs in points.items() if pairs]  # type: ignore[arg-type]
    scales = (Scale(f"{side} {found.column}", log=True) for side in ("measured", "predicted"))
    return Figure(charts.scatter(series, *scales), "Predicted against measured")


def _score_section(validation: Validation, found: Score, on_page: bool) -> Section:
    held_out = validation.held_out.get(found.column)
    left_out = {entry.source: entry.median_error for entry in held_out.sources} if held_out else {}
    rows = [
        [
            entry.source,
            f"{entry.runs:,}",
            *map(show.percent, (entry.median_error, entry.p90_error)),
            f"{entry.bias:+.0%}",
        ]
        + ([show.percent(left_out.get(entry.source))] if held_out else [])
        for entry in found.sources
    ]
    rows.append(["mean", "", show.percent(found.error), "", ""] + ([show.percent(held_out.error)] if held_out else []))
    counted = "Sweeps" if found.column == HELD_RATE else "Runs"
    headings = ["Source", counted, "Median", "p90", "Bias"] + (["Left out"] if held_out else [])
    blocks: list[Block] = [Table(headings, rows)]
    pairs = _pairs(validation, found.column)
    if on_page and pairs:
        blocks.append(_figure(validation, found))
    elif len(pairs) >= FEWEST_RUNS and found is validation.scores[0]:
        blocks.append(Code(_text_plot(pairs, found.column)))
    return Section(f"Error on {_figure_name(validation, found.column)}", blocks)


def _outcomes_section(outcomes: Outcomes) -> Section:
    shares = {
        "Out-of-memory runs caught": outcomes.oom_caught,
        "False alarms": outcomes.oom_false_alarms,
        "Chosen layout, slower than the best by": outcomes.layout_regret,
        "Runs inside the 80% range": outcomes.range_holds,
        "Range's high above its low (median)": outcomes.range_width,
    }
    pairs = [(name, show.percent(share)) for name, share in shares.items() if share is not None]
    return Section("Memory, layouts and ranges", [Facts(pairs)] if pairs else [])


def _overload_section(right: float) -> Section:
    method = (
        "Only runs that kept up are scored. A sweep's target is a token's mean time at"
        f" {TARGET_FACTOR:g} times what was measured under its lightest load."
    )
    return Section(
        "Open loads", [Facts([("Overloaded or not, called rightly", show.percent(right))]), Paragraph(method)]
    )


def _runs_section(validation: Validation) -> Section:
    """A short table is worth reading run by run."""
    scored = (found.column for found in validation.scores if found.column in validation.predicted)
    column = next(scored, next(iter(validation.suite.scatter)))
    rows = [
        (run.id, show.number(value), show.number(float(run.measured[column])) if column in run.measured else "-")
        for run, value in zip(validation.runs, validation.predicted[column], strict=True)
    ]
    if len(rows) > _MOST_LISTED:
        return Section("Runs", [] if validation.scores else [Paragraph("--csv or --json lists every prediction.")])
    return Section("Runs", [Table(("Run", f"Predicted {column}", "Measured"), rows)])


def _verdict(validations: Sequence[Validation]) -> str:
    runs = show.plural(sum(len(validation.runs) for validation in validations), "run")
    firsts = [(validation.scores[0], validation) for validation in validations if validation.scores]
    if not firsts:
        return f"Predicted {runs}; none has a measurement to score."
    errors = [f"{show.percent(v.held_out.get(s.column, s).error)} on {_figure_name(v, s.column)}" for s, v in firsts]
    fit = ", with each source left out of the fit in turn" if all(each.held_out for _, each in firsts) else ""
    return f"Over {runs}, the error is {show.listing(errors)}{fit}."


def validate_document(validations: Sequence[Validation], notes: Sequence[str], on_page: bool = False) -> Document:
    sections = []
    for validation in validations:
        sections += [_score_section(validation, found, on_page) for found in validation.scores]
        sections += [_outcomes_section(validation.outcomes)] if validation.outcomes else []
        sections += [] if validation.overload_right is None else [_overload_section(validation.overload_right)]
        sections.append(_runs_section(validation))
    method = f"The mean is over sources with {FEWEST_RUNS} runs or more, of each one's median absolute error."
    if any(validation.held_out for validation in validations):
        method += " The constants were fitted on these runs. Only the column Left out is what a new source will meet."
    read = [Paragraph(columns_sentence(each.reading)) for each in validations if each.reading]
    return Document(
        _verdict(validations), [*sections, Section("Method", [*read, Paragraph(" ".join([method, *notes]))])]
    )
