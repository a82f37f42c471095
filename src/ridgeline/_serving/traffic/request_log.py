"""Reads a log of requests: a table or JSON records, with a time and two lengths for each."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_text
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables import Column, InputTable, TableReading, mapping_flag, parse_table
from ridgeline._base.tables.records import holds_records, parse_records
from ridgeline._serving.traffic import log_times
from ridgeline._serving.traffic.log_lengths import LENGTH_COLUMNS, prompt_column, read_lengths, whole_lengths
from ridgeline._serving.traffic.prefixes import Counts, PrefixTree
from ridgeline._serving.traffic.requests import Requests

_BLOCK_TOKENS = (512, 256, 128, 64, 32, 16)  # Mooncake's, and the smaller ones that engines hash
COLUMNS = {
    **log_times.TIME_COLUMNS,
    **LENGTH_COLUMNS,
    "tenant": Column(
        ("tenant id", "tenant name"),
        likely=[
            ("customer", "customer id", "customer name"),
            ("team", "team name", "team alias", "team id"),
            ("organization", "organization id", "org", "org id"),
        ],
        label=True,
    ),
    "requests": Column(
        ("num model requests", "api requests", "num requests", "n requests", "request count"),
        defaulted=True,
        clue="^(count|n|calls|weight)$",
    ),
}


@dataclass(frozen=True, kw_only=True)
class LogSummary:
    """A log as it was read, before any rescaling. Lengths are None for a log of times alone."""

    table: TableReading
    requests: int
    span_s: float | None  # None if it has no usable times
    rate_per_s: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    longest_input_tokens: int | None
    longest_output_tokens: int | None
    cached_share: float | None  # of the prompts, on the server that wrote the log


@dataclass(frozen=True)
class RequestLog:
    source: str
    requests: Requests  # the first arrives at 0
    lines: Counts  # of each request in the file
    timed: bool  # False if the file holds lengths alone
    warnings: tuple[str, ...]
    summary: LogSummary
    tenants: tuple[str, ...] = ()  # by the numbers in `requests.tenant`; '' for rows that name none

    def refusal(self, request: int, cause: str) -> InputError:
        return InputError(f"{self.source}, line {self.lines[request]}: {cause}", "requests")


def _prefixes(table: InputTable, hash_ids: list[Any]) -> list[tuple[int, ...]] | None:
    for row, blocks in enumerate(hash_ids):
        if blocks and (not isinstance(blocks, list) or not set(map(type, blocks)) <= {int, float, str}):
            raise InputError(
                f"{table.source}, line {table.lines[row]}: hash_ids is not a list of block ids.", "requests"
            )
    return [tuple(blocks or ()) for blocks in hash_ids] if any(hash_ids) else None


def _prefix_tree(blocks: list[tuple[int, ...]], prompts: Counts, source: str, notes: list[str]) -> PrefixTree:
    """A block is of the size that makes most rows' ids cover their prompts, or else Mooncake's."""
    listed = np.array([len(each) for each in blocks])
    fits = [np.mean(np.abs(listed - prompts / size)[listed > 0] < 1) for size in _BLOCK_TOKENS]
    size = _BLOCK_TOKENS[int(np.argmax(fits)) if max(fits) > 0.5 else 0]
    if size != _BLOCK_TOKENS[0]:
        notes.append(
            f"{source}: each of hash_ids is taken to stand for {size} tokens, which fits the prompts' lengths."
        )
    return PrefixTree.of_blocks(blocks, size, prompts)


def _tenants(table: InputTable) -> tuple[tuple[str, ...], Counts | None]:
    if "tenant" not in table:
        return (), None
    cells = table.text("tenant")
    numbers = {name: number for number, name in enumerate(sorted(set(cells)))}
    return tuple(numbers), np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells))


def _read_table(path: Path, chosen: ColumnChoices) -> tuple[InputTable, list[tuple[int, ...]] | None]:
    text = read_text(path, limits.REQUEST_LOG_BYTES, "requests")
    if not holds_records(text):
        return parse_table(text, str(path), COLUMNS, option="requests", chosen=chosen), None
    table, hash_ids = parse_records(text, str(path), COLUMNS, option="requests", chosen=chosen, listed="hash_ids")
    return table, _prefixes(table, hash_ids)


def _refuse_sums(table: InputTable) -> None:
    """A provider's usage export has a row for each minute, hour or day. It gives a mean load, and nothing to replay."""
    counts = np.nan_to_num(table.numbers("requests", lenient=True))
    if counts.max() <= 1:
        return
    table, requests = table.take(counts > 0), counts.sum()
    prompt, output, _ = whole_lengths(table, [])
    flags = (
        f"--input-tokens {max(prompt.sum() / requests, 1):.0f} --output-tokens {max(output.sum() / requests, 1):.0f}"
    )
    name = log_times.time_column(table)
    if name and len(starts := np.unique(log_times.read_times_s(table, name, []))) > 1:
        flags = f"--rate {requests / (np.ptp(starts) + np.diff(starts).min()):.3g} {flags}"
    cause = f"each row sums many requests, as {table.heading('requests')} shows, so there is nothing to replay."
    raise InputError(f"{table.source}: {cause} In place of the file, give its means: {flags}.", "requests")


def _summary(table: InputTable, requests: Requests, timed: bool, hits: Counts | None) -> LogSummary:
    span_s = float(requests.arrival_s[-1]) if timed else None
    prompts, answers = prompt_column(table) in table, "output_tokens" in table
    return LogSummary(
        table=table.reading,
        requests=len(requests),
        span_s=span_s,
        rate_per_s=(len(requests) - 1) / span_s if span_s else None,
        mean_input_tokens=float(requests.input_tokens.mean()) if prompts else None,
        mean_output_tokens=float(requests.output_tokens.mean()) if answers else None,
        longest_input_tokens=int(requests.input_tokens.max()) if prompts else None,
        longest_output_tokens=int(requests.output_tokens.max()) if answers else None,
        cached_share=None if hits is None else float(hits.sum() / requests.input_tokens.sum()),
    )


def read_log(path: Path, needs_lengths: bool = True, chosen: ColumnChoices = (), has_rate: bool = False) -> RequestLog:
    """A model that does not generate needs the times alone. With a rate given, the lengths alone will do."""
    table, prefixes = _read_table(path, chosen)
    lengths = (prompt_column(table), "output_tokens")
    if needs_lengths and (missing := [name for name in lengths if name not in table]):
        raise table.missing(*missing)
    if not 0 < len(table) <= limits.REQUESTS:
        cause = f"{len(table):,} requests, and the limit is {limits.REQUESTS:,}" if len(table) else "no requests"
        raise InputError(f"{path}: has {cause}.", "requests")
    table, notes = log_times.with_one_time(table), list(table.warnings)
    _refuse_sums(table)
    served = table.filled(lengths[0]) | table.filled(lengths[1])
    if needs_lengths and served.any() and not served.all():
        rows = f"{show.plural(int((~served).sum()), 'row')} with no lengths, as failed requests have"
        notes.append(f"{path}: left out {rows}; the first is at line {table.lines[served.argmin()]}.")
        table, prefixes = table.take(served), prefixes and [prefixes[row] for row in np.flatnonzero(served)]
    name = log_times.time_column(table)
    times_s = log_times.read_times_s(table, name, notes) if name else np.zeros(len(table))
    prompts, outputs, hits = read_lengths(table, notes)
    tree = _prefix_tree(prefixes, prompts, str(path), notes) if prefixes and any(prefixes) else None
    names, tenants = _tenants(table)
    # Requests of one instant are shuffled by their lengths, so that the order of the rows does not matter.
    order = np.lexsort(((prompts * 2_654_435_761 + outputs * 40_503) % 2**31, times_s))
    requests = Requests(
        arrival_s=times_s,
        input_tokens=prompts,
        output_tokens=outputs,
        tenant=tenants,
        prefixes=tree,
        cached_tokens=None if tree else hits,
    ).take(order)
    arrival_s = log_times.arrivals_s(table, name, requests.arrival_s, has_rate, notes) if name else None
    timed = arrival_s is not None
    if not timed and not has_rate:
        cause = f"has no column of arrival times, such as timestamp. {table.found} Give a rate, or map one"
        raise InputError(f"{path}: {cause}: {mapping_flag(log_times.ARRIVAL)}.", "requests")
    requests = replace(requests, arrival_s=np.zeros(len(table)) if arrival_s is None else arrival_s)
    summary = _summary(table, requests, timed, hits)
    lines = table.lines[order].astype(np.int64)
    notes += log_times.long_gap(table, requests.arrival_s, lines)
    return RequestLog(str(path), requests, lines, timed, tuple(notes), summary, names)
