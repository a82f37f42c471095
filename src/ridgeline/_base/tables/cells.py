"""A column of text, and the error that points at one cell of it."""

import re
from typing import Any, TypeAlias

import numpy as np

Cells: TypeAlias = np.ndarray[Any, Any]  # of TEXT
TEXT = np.dtypes.StringDType()  # 16 bytes for a short cell, where a Python string takes over 50
PLACEHOLDERS = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none", "<none>", "unknown"}
)
_COUNT_FIRST = re.compile(r"(?P<count>[1-9]\d{0,6}) ?[x\u00d7*][ _-]?(?P<name>[a-z].*)", re.IGNORECASE)
_COUNT_LAST = re.compile(r"(?P<name>.*?\S)(?: x ?| ?[\u00d7*:] ?|(?<=\d)x)(?P<count>[1-9]\d{0,6})", re.IGNORECASE)


class CellError(Exception):
    """`cause` completes a sentence that starts with the cell's value."""

    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


def split_count(cell: str) -> tuple[int | None, str]:
    """How many of what: `8x H100`, `H100 x8` and `H100:8` are each (8, "H100")."""
    match = _COUNT_FIRST.fullmatch(cell) or _COUNT_LAST.fullmatch(cell)
    return (int(match["count"]), match["name"]) if match else (None, cell)
