"""What was read from a user's table, so that a misreading shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline._base import show
from ridgeline._report.render.document import Paragraph, Section
from ridgeline._spec.assumption import YOUR_FILE, Assumption

if TYPE_CHECKING:
    from ridgeline._base.tables import TableReading
    from ridgeline._serving.traffic.request_log import LogSummary


def columns_sentence(reading: "TableReading") -> str:
    """Columns that go by their own names are only counted."""
    renamed = [f"{each.heading} as {each.name}" for each in reading.columns if each.heading != each.name]
    if same := len(reading.columns) - len(renamed):
        names = [each.name for each in reading.columns if each.heading == each.name]
        renamed += names if same <= 3 else [f"{same} columns by their own names"]
    return f"{Path(reading.source).name}: read {show.listing(renamed)}."


def columns_read(reading: "TableReading") -> Assumption:
    headings = {each.name: each.heading for each in reading.columns}
    return Assumption(columns_sentence(reading), source=YOUR_FILE, figures={"columns": headings})


def log_sentence(log: "LogSummary") -> str:
    """The rate, span and lengths, each with the heading that it came from. It takes about two lines."""

    def headings(*names: str) -> str:
        return " and ".join(each.heading for each in log.table.columns if each.name in names)

    parts = [show.plural(log.requests, "request")]
    if log.span_s:
        pace = f"in {show.duration(log.span_s)}, {show.number(log.rate_per_s)} a second"
        parts[0] += f" {pace} ({headings('date', 'arrival_time')})"
    else:
        parts[0] += " with no times" if log.span_s is None else " at once"
    if log.mean_input_tokens is not None:
        cached = f", {show.percent(log.cached_share)} cached" if log.cached_share else ""
        source = headings("input_tokens", "uncached_input_tokens")
        parts.append(f"mean prompt {show.number(log.mean_input_tokens)} tokens ({source}{cached})")
    if log.mean_output_tokens is not None:
        parts.append(f"mean answer {show.number(log.mean_output_tokens)} ({headings('output_tokens')})")
    if tenants := headings("tenant"):
        parts.append(f"tenants ({tenants})")
    return f"{Path(log.table.source).name}: {'; '.join(parts)}."


def read_section(log: "LogSummary | None", tables: "Sequence[TableReading]" = ()) -> Section:
    sentences = [*([log_sentence(log)] if log else []), *map(columns_sentence, tables)]
    return Section("", [Paragraph(" ".join(sentences))] if sentences else [])
