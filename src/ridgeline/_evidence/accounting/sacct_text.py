"""Splits sacct's text, which is not CSV: nothing is quoted, so a cell may hold the delimiter or a line break."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from ridgeline._base.files import line_blocks
from ridgeline._base.tables.measures import spelled
from ridgeline._base.tables.reader import TOTALS

_FIELDS = frozenset(
    {"JobID", "JobIDRaw", "AllocTRES", "ReqTRES", "ElapsedRaw", "TimelimitRaw", "NodeList", "NNodes", "JobName"}
)
_FREE_TEXT = ("JobName", "SubmitLine", "Constraints", "Comment", "AdminComment", "SystemComment", "WorkDir", "Extra")
_INSTANT = r"\d.*|Unknown|None|"
_SHAPES = {  # of the cells that tell whether a row is split in the right places
    "JobID": r"\d\S*",
    "JobIDRaw": r"\d\S*",
    "State": r"[A-Z_]{4,}(?: by \d+)?",
    "AllocTRES": r"\S+=\S+|",
    "ElapsedRaw": r"\d*",
    "Elapsed": r"[\d:-]*",
    **dict.fromkeys(("Submit", "Start", "End"), _INSTANT),
}
_HEADER = re.compile(r"\s*[A-Za-z]+([^\w\"'=]+)[A-Za-z]")
_DIGIT = re.compile(r"\d")
_RULE = re.compile(r" *-+(?: +-+)* *")
_SEARCHED_LINES, _SEARCHED_CHARACTERS = 100, 2**20

Row = tuple[int, list[str]]  # its line, and its cells


def _lines(text: str) -> Iterator[str]:
    for block in line_blocks(text):
        yield from block.removesuffix("\n").split("\n")


@dataclass
class SacctText:
    text: str
    line: int  # of the header
    header: str
    headings: list[str]
    delimiter: str = ""
    starts: Sequence[int] = ()  # of the columns, where the width is fixed
    broken: list[int] = field(default_factory=list)  # lines

    def rows(self) -> Iterator[Row]:
        """Outputs that were joined repeat the header."""
        body = islice(enumerate(_lines(self.text), 1), self.line, None)
        lines = ((number, line) for number, line in body if line != self.header)
        return self._jobs_only(self._delimited(lines)) if self.delimiter else self._fixed(lines)

    def _jobs_only(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A spreadsheet adds rules, units and totals, which would each count as a job."""
        for number, cells in rows:
            if cells[0][:1].isdigit() or (self._is_job(cells)):
                yield number, cells
            elif any(map(spelled, cells)):
                self.broken.append(number)

    def _is_job(self, cells: list[str]) -> bool:
        """A job or a user may be named `sum`."""
        is_total = spelled(cells[0][:100]) in TOTALS and self.headings[0] not in (*_FREE_TEXT, "User", "Account")
        return not is_total and bool(_DIGIT.search("".join(cells)))

    def _fixed(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        spans = list(pairwise([*self.starts, None]))
        for number, line in lines:
            if line.strip() and not _RULE.fullmatch(line):
                cells = [line[start:end].strip() for start, end in spans]
                if all(line[start - 1 : start] in " " for start in self.starts[1:]) and self._ids_are_sound(cells):
                    yield number, cells
                else:
                    self.broken.append(number)

    def _ids_are_sound(self, cells: list[str]) -> bool:
        return all(cell[:1].isdigit() for name, cell in zip(self.headings, cells, strict=True) if name == "JobID")

    def _delimited(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        width, first, begun = len(self.headings), 0, list[str]()
        for number, line in lines:
            cells = line.split(self.delimiter)
            if begun and len(cells) < width:
                begun[-1] += cells[0]
                number, cells, begun = first, begun + cells[1:], []
                if len(cells) == width and not self._misfits(cells):
                    yield number, cells
                    continue
                if len(cells) == width:
                    self.broken.append(number)
                    continue
            elif begun:
                self._lose(first, begun)
                begun = []
            if len(cells) == width:
                yield number, cells
            elif len(cells) > width and (mended := self._mended(cells)):
                yield number, mended
            elif len(cells) > width:
                self.broken.append(number)
            elif len(cells) > 1 or (line.strip() and self.headings[-1] not in _FREE_TEXT):
                first, begun = number, cells
        if begun:
            self._lose(first, begun)

    def _lose(self, number: int, cells: list[str]) -> None:
        if any(map(str.strip, cells)):
            self.broken.append(number)

    def _misfits(self, cells: list[str]) -> bool:
        pairs = zip(self.headings, cells, strict=True)
        return any(not re.fullmatch(_SHAPES[name], cell.strip()) for name, cell in pairs if name in _SHAPES)

    def _mended(self, cells: list[str]) -> list[str] | None:
        """Gives the extra delimiters to the first column of free text that leaves the other cells in their places."""
        extra = len(cells) - len(self.headings)
        for place, name in enumerate(self.headings):
            if name in _FREE_TEXT:
                joined = [*cells[:place], "", *cells[place + extra + 1 :]]
                if not self._misfits(joined):
                    return joined
        return None if any(cells[-extra:]) else cells[:-extra]


def find_sacct(text: str) -> SacctText | None:
    """None for any other table, and for sacct's columns saved as CSV."""
    lines = list(islice(_lines(text[:_SEARCHED_CHARACTERS]), _SEARCHED_LINES))
    for number, (line, below) in enumerate(pairwise([*lines, ""]), 1):
        if _FIELDS.isdisjoint(re.findall(r"[A-Za-z]+", line[:4000])) or not (match := _HEADER.match(line)):
            continue
        delimiter = match[1].strip(" ")
        if not delimiter:
            words = list(re.finditer(r"\S+", line))
            if not all(word[0].rstrip("+").isalpha() for word in words):
                continue
            ruled = _RULE.fullmatch(below)
            starts = [run.start() for run in re.finditer(r"-+", below)] if ruled else [word.start() for word in words]
            if len(starts) == len(words) and (ruled or "  " in line):
                return SacctText(text, number, line, [word[0] for word in words], starts=starts)
        elif delimiter not in ",;\t" and '"' not in line:
            headings = [heading.strip() for heading in line.split(delimiter)]
            if not _FIELDS.isdisjoint(headings):
                return SacctText(text, number, line, headings, delimiter)
    return None
