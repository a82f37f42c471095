"""Finds a table's header line and its separator, by the columns that the caller knows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ridgeline._base.tables.columns import Match, Matcher
from ridgeline._base.tables.measures import spelled

_SEPARATORS = ",;\t| "
_HINT = re.compile(r'\s*"?sep=(.)', re.IGNORECASE)
_WORD = re.compile(r"[^\W_]")
_HEADING = re.compile(r"[\W_]{0,20}[^\W\d_]")  # starts with a letter
_SEARCHED_LINES = 100
_SEARCHED_CHARACTERS = 2**18
_ROWS_THAT_CONFIRM = 3

Candidates = dict[str, dict[int, Match]]  # for each column, the places that could hold it, the surest first


@dataclass(frozen=True)
class Header:
    line: int
    end: int  # offset of the first character after it
    separator: str
    cells: tuple[str, ...]
    candidates: Candidates

    @property
    def places(self) -> list[int]:
        return sorted({place for found in self.candidates.values() for place in found})


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_candidates(headings: Sequence[str], matcher: Matcher) -> Candidates:
    found = [
        (place, match)
        for place, heading in enumerate(headings)
        if matcher.chosen or _HEADING.match(heading)
        for match in matcher.matches(heading)
    ]
    candidates: Candidates = {}
    for place, match in sorted(found, key=lambda entry: (entry[1].rank, entry[1].grouped)):
        candidates.setdefault(match.name, {})[place] = match
    return candidates


def _with_units_row(header: Header, text: str, matcher: Matcher) -> Header:
    """Spreadsheets may give the units a row of their own, under the headings."""
    line = text[header.end : header.end + 10_000].partition("\n")[0]
    if re.search(r"\d", line) or len(units := next(split_rows([line], header.separator), [])) != len(header.cells):
        return header
    measures = {place: matcher.columns[name].measure for name, found in header.candidates.items() for place in found}
    stated = {place: unit for place in measures if (unit := spelled(units[place]))}
    known = (measure and stated[place] in measure.scales for place, measure in measures.items() if place in stated)
    if not any(measures.values()) or not any(map(spelled, units)) or not all(known):
        return header
    candidates = {
        name: {place: match._replace(unit=stated.get(place, match.unit)) for place, match in found.items()}
        for name, found in header.candidates.items()
    }
    return replace(header, line=header.line + 1, end=header.end + len(line) + 1, candidates=candidates)


def _is_row_under(header: Header, number: int, line: str) -> bool:
    width = len(header.cells)
    return number > header.line and len(header.candidates) > 1 and line.count(header.separator) == width - 1


def find_header(text: str, matcher: Matcher) -> Header | None:
    """The first line that names the most known columns. None if every line is blank."""
    separators, end = _SEPARATORS, 0
    best: Header | None = None
    best_score, rows = (0, False), 0
    for number, line in enumerate(islice(io.StringIO(text[:_SEARCHED_CHARACTERS]), _SEARCHED_LINES), 1):
        end += len(line)
        if (hint := _HINT.match(line)) and hint[1] != '"':
            separators = hint[1] + _SEPARATORS
            continue
        if not _WORD.search(line):
            continue
        for separator in (each for each in separators if each in line or each == separators[0]):
            if separator == " " and best is not None and best.line == number and best_score[0] > 1:
                continue  # the line has a surer separator, and "GPU type" is one heading
            try:
                cells = tuple(cell.strip() for cell in next(split_rows([line], separator)))
            except csv.Error:
                continue
            if len(cells) < best_score[0]:
                continue
            candidates = find_candidates(cells, matcher)
            if separator == " " and 2 * len(candidates) <= len(cells):  # a title can mention a column
                continue
            score = (len(candidates), sum(map(bool, cells)) > 1)
            if best is None or score > best_score:
                best, best_score = Header(number, end, separator, cells, candidates), score
        if matcher.exact and best is not None:  # a job has thousands of monitors' logs, whose headers are plain
            rows = rows + 1 if _is_row_under(best, number, line) else 0
            if rows == _ROWS_THAT_CONFIRM:
                break
    return best and _with_units_row(best, text, matcher)
