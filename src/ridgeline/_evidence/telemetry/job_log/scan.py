"""One pass over a text file of any length, which keeps its end and the lines that hold one of some marks."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ridgeline._base import limits
from ridgeline._base.files import in_utf8
from ridgeline._base.units import MIB
from ridgeline._evidence.gunzip import ExpandedFile

END_BYTES = 8 * MIB
_BLOCK_BYTES = MIB // 2
_REACH_BYTES = 4096  # of a line, on each side of its mark
_LINES_A_MARK = 20_000  # past this, only the last of each block is kept
_WORD_BYTES = 8
_HASH_FACTOR, _HASH_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(48)


def _slots(words: np.ndarray) -> np.ndarray:
    return ((words * _HASH_FACTOR) >> _HASH_SHIFT).view(np.int64)


class Marks:
    """Tells which of many marks a block may hold, in about the time that it takes to search it for one.

    Wherever a mark of 15 bytes or more stands, it covers a whole aligned word of 8 bytes, which starts at one of its
    first eight places. So a table of those words rules most marks out. A shorter mark is always searched for.
    """

    def __init__(self, marks: Iterable[str]) -> None:
        self._short: set[bytes] = set()
        self._by_word: dict[int, set[bytes]] = defaultdict(set)
        for mark in map(str.encode, marks):
            if len(mark) < 2 * _WORD_BYTES - 1:
                self._short.add(mark)
                continue
            for place in range(_WORD_BYTES):
                self._by_word[int.from_bytes(mark[place : place + _WORD_BYTES], "little")].add(mark)
        self._taken = np.zeros(2**16, bool)
        self._taken[_slots(np.array(list(self._by_word), np.uint64))] = True

    def possible_in(self, block: bytes) -> set[bytes]:
        words = np.frombuffer(block, "<u8", len(block) // _WORD_BYTES)
        seen = set(words[self._taken.take(_slots(words))].tolist())
        return self._short.union(*(self._by_word[word] for word in seen & self._by_word.keys()))


@dataclass(frozen=True)
class Scan:
    marked: list[tuple[int, bytes]]  # each with its number, as grep -n counts; a carriage return also ends one
    end: bytes
    line_ends: int
    size_bytes: int
    cut: bool  # the file is longer than the limit


def _blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Of whole lines, unless a line is longer than a block."""
    rest = b""
    for piece in pieces:
        cut = (piece.rfind(b"\n") + 1) or (piece.rfind(b"\r") + 1) or len(piece)
        yield rest + piece[:cut]
        rest = piece[cut:]
    yield rest


def _line_around(block: bytes, place: int) -> tuple[int, int]:
    start, end = max(place - _REACH_BYTES, 0), min(place + _REACH_BYTES, len(block))
    for ending in (b"\n", b"\r"):
        start = block.rfind(ending, start, place) + 1 or start
        if (found := block.find(ending, place, end)) >= 0:
            end = found
    return start, end


def _lines_with(block: bytes, mark: bytes, room: int) -> Iterator[tuple[int, int]]:
    place = block.find(mark) if room > 0 else block.rfind(mark)
    while place >= 0:
        start, end = _line_around(block, place)
        yield start, end
        place = block.find(mark, end)


def scan(path: Path, marks: Marks) -> Scan:
    marked: list[tuple[int, bytes]] = []
    kept: Counter[bytes] = Counter()
    end: deque[bytes] = deque(maxlen=END_BYTES // _BLOCK_BYTES)
    line_ends = size_bytes = 0
    with path.open("rb") as file:
        for block in filter(None, _blocks(in_utf8(iter(ExpandedFile(file, _BLOCK_BYTES))))):
            size_bytes += len(block)
            block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # as pasted from a web page
            spans: dict[int, int] = {}
            for mark in sorted(marks.possible_in(block)):
                found = list(_lines_with(block, mark, _LINES_A_MARK - kept[mark]))
                kept[mark] += len(found)
                spans.update(found)
            number, counted = line_ends + 1, 0
            for start in sorted(spans):
                number, counted = number + block.count(b"\n", counted, start), start
                marked.append((number, block[start : spans[start]]))
            line_ends += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            end.append(block)
            if size_bytes > limits.LOG_BYTES:
                break
    return Scan(marked, b"".join(end), line_ends, size_bytes, size_bytes > limits.LOG_BYTES)
