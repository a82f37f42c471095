"""What a command has to say, apart from how it is drawn: the verdict, then the evidence, then what to do.

Every string is plain text, which each renderer escapes. Only `Figure.svg` is markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """Labels and their values, one pair a line."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    """Columns of figures are aligned right. Keep it narrow enough for 80 columns."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: Sequence[int] = ()  # the rows that a page stresses: a choice, or a total

    @staticmethod
    def sparse(columns: Sequence[str], rows: Sequence[Sequence[str | None]], blank: str = "-") -> "Table":
        """None is a cell with nothing to say. A column of only those is left out."""
        kept = [place for place in range(len(columns)) if any(row[place] is not None for row in rows)]
        return Table([columns[place] for place in kept], [[row[place] or blank for place in kept] for row in rows])

    def is_numeric(self, column: int) -> bool:
        cells = [row[column] for row in self.rows if row[column] not in ("", "-", "unknown")]
        return bool(cells) and all(cell.lstrip("$+-<>~ ")[:1].isdigit() and len(cell) <= 20 for cell in cells)


@dataclass(frozen=True)
class Bars:
    """Label, length as a share of the full width, and caption."""

    bars: Sequence[tuple[str, float, str]]


@dataclass(frozen=True)
class Code:
    """Text to copy, which is never wrapped."""

    text: str


@dataclass(frozen=True)
class Figure:
    """A chart. Pages show it and the terminal leaves it out."""

    svg: str
    caption: str


Block = Paragraph | Bullets | Facts | Table | Bars | Code | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    shown: Literal["always", "if-room", "in-full"] = "always"  # in a short answer


@dataclass(frozen=True)
class Document:
    verdict: str
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()
    alerts: Sequence[str] = ()  # what could change the decision, which follows the verdict; they may be warnings too
    short: bool = False  # the terminal fits it to one screen, and names what --full would add

    @property
    def lesser_warnings(self) -> list[str]:
        return [warning for warning in self.warnings if warning not in self.alerts]
