"""Settles which of a file's columns is read as what, and says what that leaves in doubt."""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ridgeline._base import show
from ridgeline._base.errors import InputError, suggest
from ridgeline._base.tables.cells import Cells
from ridgeline._base.tables.columns import BY_HAND, VAGUE, Match, Matcher
from ridgeline._base.tables.header import Header
from ridgeline._base.tables.measures import INSTANT, spelled
from ridgeline._base.tables.numbers import is_number
from ridgeline._base.tables.reading import ColumnRead, TableReading
from ridgeline._base.tables.times import holds_durations, holds_instants

_REMARKS = frozenset({"", "note", "notes", "comment", "comments", "description", "unnamed0"})  # never a setting
_HEADINGS_LISTED, _DEFAULTS_LISTED = 30, 5


def mapping_flag(name: str, heading: str = "HEADING") -> str:
    return f"--column {shlex.quote(f'{name}={heading}')}"


def _some(names: Sequence[str], most: int) -> str:
    shown = [name[:60] for name in names[:most]]
    return show.listing([*shown, f"{len(names) - most} more"] if len(names) > most else shown)


@dataclass(frozen=True)
class TableHead:
    """A file's header, and what its caller looks for in it."""

    source: str
    option: str | None
    header: Header
    matcher: Matcher

    def missing(self, names: Sequence[str]) -> InputError:
        """For columns that are needed and absent."""
        others = {
            name: [each for each in self.matcher.columns[name].headings if spelled(each) != spelled(name)][:2]
            for name in names
        }
        wanted = show.listing(f"{name} (or {', '.join(also)})" if also else name for name, also in others.items())
        cure = f"If it has another heading, map it: {mapping_flag(names[0])}."
        return InputError(f"{self.source}: has no column {wanted}. {self.found} {cure}", self.option)

    @property
    def found(self) -> str:
        headings = [repr(cell[:58]) for cell in self.header.cells if cell]
        return f"Line {self.header.line} has {_some(headings, _HEADINGS_LISTED)}."

    def check(self, required: Iterable[str]) -> None:
        candidates = self.header.candidates
        for name, (heading, _) in self.matcher.chosen.items():
            if heading and name not in candidates:
                nearest = suggest(heading, filter(None, self.header.cells))
                raise InputError(f"{self.source} has no heading {heading!r}. {nearest}", "column")
        if missing := [name for name in required if name not in candidates]:
            raise self.missing(missing)
        if not candidates:
            cause = f"has no header with columns such as {', '.join(list(self.matcher.columns)[:6])}"
            cure = f"Add one, or map its headings: {mapping_flag('NAME')}."
            raise InputError(f"{self.source}: {cause}. {self.found} {cure}", self.option)


@dataclass(frozen=True)
class Chosen:
    match: Match
    places: tuple[int, ...]  # several where they agree, or fill each other's gaps
    cells: Cells = field(repr=False)
    passed_over: tuple[int, ...] = ()  # less sure places, which differ from it


def _agree(one: Cells, other: Cells) -> bool:
    return bool(((one == other) | (one == "") | (other == "")).all())


def choose_cells(head: TableHead, name: str, cells: Mapping[int, Cells]) -> Chosen:
    """The surest candidate that holds anything. Equally sure ones must agree."""
    candidates = head.header.candidates[name]
    filled = [place for place in candidates if len(candidates) == 1 or (cells[place] != "").any()]
    if len(filled) > 1 and head.matcher.columns[name].measure is INSTANT:  # time_ms beside time is how long it took
        dated = [place for place in filled if holds_instants(cells[place])]
        counted = [place for place in filled if candidates[place].rank < VAGUE and not holds_durations(cells[place])]
        filled = [place for place in filled if not dated or place in dated or place in counted]
    first, *others = filled or candidates
    best, places, merged, passed_over = candidates[first], [first], cells[first], []
    for place in () if head.matcher.columns[name].label else others:
        match = candidates[place]
        if _agree(merged, cells[place]) and _scale(head, match) == _scale(head, best) and match.rank < VAGUE:
            merged = np.where(merged == "", cells[place], merged)
            places.append(place)
        elif (match.rank, match.grouped) != (best.rank, best.grouped):
            if match.rank < VAGUE:
                passed_over.append(place)
        elif not _same_amounts(head, (best, merged), (match, cells[place])):
            raise _two_meant(head, name, first, place)
    return Chosen(best, tuple(places), merged, tuple(passed_over))


def _scale(head: TableHead, match: Match) -> float:
    measure = head.matcher.columns[match.name].measure
    return measure.scales[match.unit] if measure and match.unit else 1.0


def _same_amounts(head: TableHead, *columns: tuple[Match, Cells]) -> bool:
    """As when a time is given in two units."""
    try:
        one, other = (cells.astype(np.float64) * _scale(head, match) for match, cells in columns)
    except ValueError:
        return bool((columns[0][1] == columns[1][1]).all())
    return bool((np.abs(one - other) <= 1e-3 * np.minimum(np.abs(one), np.ptp(one) or np.inf)).all())


def _two_meant(head: TableHead, name: str, first: int, second: int) -> InputError:
    one, other = head.header.cells[first], head.header.cells[second]
    if spelled(one) == spelled(other):
        cause = f"columns {first + 1} and {second + 1} are each {name}, headed {one}. Keep one."
    else:
        cause = f"{one} and {other} could each be {name}, and they differ. Choose one: {mapping_flag(name, one)}."
    return InputError(f"{head.source}, line {head.header.line}: {cause}", head.option)


def describe(head: TableHead, chosen: Mapping[str, Chosen], rows: int) -> TableReading:
    headings, read = head.header.cells, {place for each in chosen.values() for place in each.places}
    filled = {name for name, each in chosen.items() if any(each.cells)}
    absent = {name: column for name, column in head.matcher.columns.items() if name not in filled}
    columns = []
    for name, column in head.matcher.columns.items():
        if each := chosen.get(name):
            unit = column.measure.written(each.match.unit) if column.measure else None
            columns += [ColumnRead(name, headings[at], unit, each.match.rank == BY_HAND) for at in each.places]
    return TableReading(
        source=head.source,
        rows=rows,
        columns=tuple(columns),
        unread=tuple(heading for place, heading in enumerate(headings) if heading and place not in read),
        defaulted=tuple(name for name, each in absent.items() if each.defaulted and filled.isdisjoint(each.unless)),
    )


def _likeness(head: TableHead, name: str, heading: str) -> float:
    column, key = head.matcher.columns[name], spelled(heading[:60])
    return max(difflib.SequenceMatcher(None, spelled(each), key).ratio() for each in (name, *column.headings[:8]))


def _unread_beside_defaults(head: TableHead, reading: TableReading) -> Iterator[str]:
    unread = [heading for heading in reading.unread[:200] if spelled(heading) not in _REMARKS]
    pairs = [
        (name, heading)
        for name in reading.defaulted
        for heading in unread
        if name not in head.matcher.chosen and re.search(head.matcher.columns[name].clue, spelled(heading))
    ]
    if not pairs:
        return
    likeness = {pair: _likeness(head, *pair) for pair in pairs}
    pairs.sort(key=lambda pair: -likeness[pair] if likeness[pair] >= 0.6 else 0)
    names, headings = (list(dict.fromkeys(side)) for side in zip(*pairs, strict=True))
    is_clued = len(pairs) == 1 and (head.matcher.columns[names[0]].clue or likeness[pairs[0]] >= 0.5)
    flag = mapping_flag(*pairs[0]) if likeness[pairs[0]] >= 0.75 or is_clued else mapping_flag("NAME")
    yield (
        f"{head.source}: did not read {_some(headings, _HEADINGS_LISTED)}, and took the default for "
        f"{_some(names, _DEFAULTS_LISTED)}. If that is wrong, map the column: {flag}."
    )


@lru_cache(maxsize=1024)  # a job has thousands of monitors' logs, with one header
def _mistyped(heading: str, absent: tuple[str, ...]) -> str | None:
    """The absent name that is one letter away. A tool's own fields differ by more, or by a number."""
    key = spelled(heading.partition(" [")[0][:60])
    for name in absent:
        short, long = sorted((key, spelled(name.partition(" [")[0])), key=len)
        if len(short) > 2 and any(
            long[:at] + long[at + 1 :] == short and long[at].isalpha() for at in range(len(long))
        ):
            return name
    return None


def _near_misses(head: TableHead, reading: TableReading) -> Iterator[str]:
    absent = tuple(name for name in head.matcher.columns if name not in head.header.candidates)
    for heading in reading.unread[:200]:
        if name := _mistyped(heading, absent):
            yield f"{head.source}: did not read {heading}. If it is {name}, head it so."


def doubts(head: TableHead, chosen: Mapping[str, Chosen], reading: TableReading) -> Iterator[str]:
    yield from _unread_beside_defaults(head, reading)
    yield from _near_misses(head, reading) if head.matcher.exact else ()
    headings = head.header.cells
    for name, each in chosen.items():
        if not each.places:
            continue
        heading, measure = headings[each.places[0]], head.matcher.columns[name].measure
        if others := [headings[place] for place in each.passed_over]:
            cure = f"To change that: {mapping_flag(name, others[0])}."
            yield f"{head.source}: read {heading} as {name}, and not {show.listing(others, 'or')}. {cure}"
        if measure and not measure.obvious and not each.match.unit and any(map(is_number, each.cells[:100])):
            cure = "If that is wrong, put the unit in the heading."
            yield f"{head.source}: {heading} names no unit, and is read in {measure.unit}. {cure}"
