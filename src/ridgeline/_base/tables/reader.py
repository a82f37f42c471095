"""Splits a table into the columns that the caller knows, a block of rows at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import line_blocks, read_text
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables.cells import TEXT, Cells
from ridgeline._base.tables.choice import TableHead
from ridgeline._base.tables.columns import Matcher, Wanted, declared
from ridgeline._base.tables.header import Header, find_header, split_rows
from ridgeline._base.tables.measures import spelled
from ridgeline._base.tables.table import InputTable, build_table

_BLOCK_ROWS = 512  # few enough that the rows die before the garbage collector looks at them
TOTALS = ("total", "totals", "grandtotal", "sum", "average")
_OTHER_FORMATS = {"PK\x03\x04": "a spreadsheet or zip file", "PAR1": "a Parquet file", "\x1f": "compressed"}


def read_table(
    path: Path | str,
    columns: Wanted,
    *,
    required: Iterable[str] = (),
    option: str | None = None,
    chosen: ColumnChoices = (),
) -> InputTable:
    """Reads the known columns of a file. `chosen` has those that the user mapped by hand."""
    text = read_text(Path(path), limits.TABLE_FILE_BYTES, option)
    return parse_table(text, str(path), columns, required=required, option=option, chosen=chosen)


def parse_table(
    text: str,
    source: str,
    columns: Wanted,
    *,
    required: Iterable[str] = (),
    option: str | None = None,
    chosen: ColumnChoices = (),
    recorded: bool = False,
) -> InputTable:
    """`read_table` for text in memory.

    `recorded` is for a monitor's log: its headings are the tool's own, and a broken row is a warning.
    """
    head = read_head(text, source, Matcher(declared(columns, recorded), chosen, exact=recorded), option)
    head.check(required)
    return read_body(text, head, recorded)


def read_head(text: str, source: str, matcher: Matcher, option: str | None = None) -> TableHead:
    for start, kind in _OTHER_FORMATS.items():
        if text.startswith(start):
            raise InputError(f"{source}: is {kind}. Save it as plain CSV.", option)
    if text.count("\n") > limits.TABLE_LINES:
        raise InputError(f"{source}: the limit is {limits.TABLE_LINES:,} lines. Use a part of the file.", option)
    if (header := find_header(text, matcher)) is None:
        raise InputError(f"{source}: is empty.", option)
    return TableHead(source, option, header, matcher)


def read_body(text: str, head: TableHead, recorded: bool = False) -> InputTable:
    body = _Body(head.header, head.source, head.option, recorded)
    body.read(text)
    cells = {place: np.concatenate(body.cells.pop(place)) for place in head.header.places}
    return build_table(head, cells, np.concatenate(body.lines), body.warnings())


def _column(rows: list[list[str]], place: int) -> Iterator[str]:
    return map(itemgetter(place), rows)


class _Body:
    """The rows under a header."""

    def __init__(self, header: Header, source: str, option: str | None, recorded: bool) -> None:
        self.header, self.source, self.option, self.recorded = header, source, option, recorded
        self.width = max(place for place, cell in enumerate(header.cells) if cell) + 1
        self.cells: dict[int, list[Cells]] = {place: [np.array([], TEXT)] for place in header.places}
        self.lines = [np.array([], np.int32)]
        self.next_line = header.line + 1
        self.left_out: dict[str, list[int]] = {}
        self.short: list[int] = []
        self.last_label = ""

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.source}, line {line}: {cause}", self.option)

    def read(self, text: str) -> None:
        blocks = (block.replace("\0", "") for block in line_blocks(text, self.header.end))
        for block in blocks:
            if '"' in block:  # a cell may run on into the next block
                self._read_rows(chain([block], blocks))
            elif not self._read_plain(block):
                self._read_rows([block])
        if spelled(self.last_label[:100]) in TOTALS:
            self.left_out["row of totals"] = [int(self.lines[-1][-1])]
            for kept in (self.lines, *self.cells.values()):
                kept[-1] = kept[-1][:-1]

    def _read_plain(self, block: str) -> bool:
        """Lines that all have the header's width are split at once, without a list for each row."""
        separator, stride, rows = self.header.separator, self.width + 1, block.count("\n")
        cells = block.replace("\n", f"{separator}\n{separator}").split(separator)
        if separator == " " or cells.pop() or len(cells) != rows * stride or set(cells[self.width :: stride]) != {"\n"}:
            return False
        if not self._are_data(cells[::stride]):
            return False
        self._keep(cells[-stride], range(self.next_line, self.next_line + rows), lambda place: cells[place::stride])
        self.next_line += rows
        return True

    def _read_rows(self, blocks: Iterable[str]) -> None:
        reader, start = split_rows(chain.from_iterable(map(io.StringIO, blocks)), self.header.separator), self.next_line
        try:
            while rows := list(islice(reader, _BLOCK_ROWS)):
                end = start + reader.line_num  # type: ignore[attr-defined]
                lines: Sequence[int] = range(self.next_line, end)
                regular = len(lines) == len(rows) and set(map(len, rows)) == {self.width}
                if not regular or not self._are_data(map(itemgetter(0), rows)):
                    rows, lines = self._tidy(rows)
                if rows:
                    self._keep(rows[-1][0], lines, partial(_column, rows))
                self.next_line = end
        except csv.Error:
            raise self.error(self.next_line, "a cell here or below never ends. Look for an unclosed quote.") from None

    def _are_data(self, first_cells: Iterable[str]) -> bool:
        firsts = set(map(str.strip, first_cells))
        return "" not in firsts and self.header.cells[0] not in firsts

    def _tidy(self, rows: list[list[str]]) -> tuple[list[list[str]], list[int]]:
        kept, lines, line = [], [], self.next_line
        for row in rows:
            if self._is_data(row, line):
                kept.append(row + [""] * (self.width - len(row)))
                lines.append(line)
                if len(row) < self.width:
                    self.short.append(line)
            line += 1 + "".join(row).count("\n")
        return kept, lines

    def _is_data(self, row: list[str], line: int) -> bool:
        cells, width = [cell.strip() for cell in row], self.width
        if not "".join(cells).strip("-:=` \x1a") or cells[:width] == list(self.header.cells[:width]):
            return False
        holds_rows = any("\n" in cell and cell.count(self.header.separator) >= width - 1 for cell in row)
        if holds_rows and (row[-1].endswith("\n") or len(row) != width):
            raise self.error(line, "a quote opens here and swallows the rows below. Close or remove it.")
        if cells[0].startswith("#") and len(cells) != width:
            self.left_out.setdefault("comment", []).append(line)
        elif self.recorded and (len(cells) < width or any(cells[width:])):
            self.left_out.setdefault("broken row", []).append(line)
        elif any(cells[width:]):
            cure = f"Put quotes round any value that holds {self.header.separator!r}."
            raise self.error(line, f"has {len(cells)} cells, and the header has {width}. {cure}")
        else:
            return True
        return False

    def _keep(self, last_label: str, lines: Sequence[int], column: Callable[[int], Iterable[str]]) -> None:
        self.last_label = last_label
        self.lines.append(np.array(lines, np.int32))
        for place, blocks in self.cells.items():
            blocks.append(np.array(list(map(str.strip, column(place))), TEXT))

    def warnings(self) -> tuple[str, ...]:
        notes = {f"left out {show.plural(len(lines), what)}": lines for what, lines in self.left_out.items()}
        if self.short:
            notes[f"read the last cells of {show.plural(len(self.short), 'short row')} as empty"] = self.short
        return tuple(
            f"{self.source}: {note}, {'the first ' if len(lines) > 1 else ''}at line {lines[0]}."
            for note, lines in notes.items()
        )
