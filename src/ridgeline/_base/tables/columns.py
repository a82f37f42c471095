"""The one rule by which a heading is taken for a column. docs/files.md states it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ridgeline._base.errors import InputError, suggest
from ridgeline._base.option_table import ColumnChoices
from ridgeline._base.tables.measures import Measure, spelled

BY_HAND, VAGUE = -1, 100  # ranks: the lowest is read
_LONGEST_HEADING = 200
_BRACKETED = re.compile(r"[\[(]([^\[(]*)[\])]\s*$")
_REMARK = re.compile(r"|count|total|number|name|type|mean|avg|average")
_ENDS_IN_S = re.compile(r"(?:[\W_][sS]|[a-z]S)\W*$")  # `steps` and `ts` are not in seconds
_WORD_START = re.compile(r"(?<=[\W_])|(?=[\W_])|(?<=[a-z])(?=[A-Z])")
_ENDS_IN_MINIMUM = re.compile(r"(?<!per)[\s_.-]min(?:[\W_]+s\W*)?$", re.IGNORECASE)
# What follows a group's name, as in usage.prompt_tokens and train/step_time; but TFLOPs/GPU names no GPU.
_GROUP_END = re.compile(r"\.|/(?!\s*(?:gpus?|accelerators?|devices?|chips?|nodes?|batch)\W*$)", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """The headings that stand for a column, besides its own name."""

    headings: Sequence[str] = ()
    likely: Sequence[Sequence[str]] = ()  # further ranks, each read only where the file has nothing surer
    vague: Sequence[str] = ()  # last of all: these often mean something else
    measure: Measure | None = None
    label: bool = False  # it changes no answer, so of two that could be meant the first will do
    defaulted: bool = False  # where the file lacks it a default stands in, and so the unread columns are named
    unless: Sequence[str] = ()  # columns that make that default needless
    clue: str = ""  # a pattern: only an unread heading that holds it is named


Columns = Mapping[str, Column]
Wanted = Mapping[str, Column | Sequence[str]] | Iterable[str]  # for short, a column's other headings or only its name


class Match(NamedTuple):
    name: str
    rank: int
    grouped: bool = False  # it matched only after its group's name was dropped
    unit: str = ""  # as `spelled` gives it


def declared(columns: Wanted, recorded: bool) -> Columns:
    """A monitor repeats a column that it was asked for twice."""
    if not isinstance(columns, Mapping):
        return dict.fromkeys(columns, Column(label=recorded))
    return {name: each if isinstance(each, Column) else Column(each, label=recorded) for name, each in columns.items()}


def unknown_column(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"{name!r} is no column that is read. Write NAME=HEADING. {suggest(name, known)}", "column")


def _endings(text: str, measure: Measure, *, glued: bool = True) -> Iterator[tuple[str, str]]:
    """Each way to split a heading into a stem and a unit, the longest unit first.

    A unit is whole words, or with `glued` the end of the last one: duration_s is not in ns.
    """
    key = spelled(text)
    splits = [(key[:cut], key[cut:]) for cut in range(len(key)) if key[cut:] in measure.scales]
    if not splits:
        return
    tails = {key} | {spelled(text[start.end() :]) for start in _WORD_START.finditer(text)} - {""}
    last_word = min(tails, key=len)
    for stem, unit in splits:
        if unit not in tails and not (glued and len(unit) < len(last_word)):
            continue
        if unit == "s" and not _ENDS_IN_S.search(text):
            continue
        if not (unit in ("min", "mins") and _ENDS_IN_MINIMUM.search(text)):
            yield stem, unit


class _Spellings:
    """The rank of each heading of one column."""

    def __init__(self, name: str, column: Column) -> None:
        self.name, self.measure = name, column.measure
        endings = _endings(name, column.measure, glued=False) if column.measure else ()
        own_stems = [stem for stem, _ in endings if stem]
        ranks = [(VAGUE, column.vague), *reversed(list(enumerate(column.likely, 1))), (0, column.headings)]
        self.ranks = {spelled(heading): rank for rank, headings in ranks for heading in headings}
        self.stem_ranks = self.ranks | dict.fromkeys(own_stems or [spelled(name)], 0)
        if not own_stems:  # the stem of step_s is no heading without a unit
            self.ranks[spelled(name)] = 0

    def matches(self, text: str) -> Iterator[Match]:
        key = spelled(text)
        for stem, unit in _endings(text, self.measure) if self.measure else ():
            rank = self.stem_ranks.get(stem, self.stem_ranks.get(stem.removesuffix("in")))
            if (rank := rank if stem else self.ranks.get(key)) is not None:
                yield Match(self.name, rank, unit=unit)
        for plain in (key, spelled(text.replace("/", "")), self._without_remark(text)):
            if plain in self.ranks:
                yield Match(self.name, self.ranks[plain])

    def _without_remark(self, text: str) -> str:
        if (bracket := _BRACKETED.search(text)) and _REMARK.fullmatch(spelled(bracket[1])):
            return spelled(text[: bracket.start()])
        remarks = self.measure and self.measure.remarks
        return re.sub(f"(?:{remarks})$", "", spelled(text)) if remarks else ""


class Matcher:
    """Says which column a heading stands for.

    `chosen` is what the user mapped by hand. `exact` is for a tool's own names, which only a unit may follow.
    """

    def __init__(self, columns: Columns, chosen: ColumnChoices = (), exact: bool = False) -> None:
        self.columns, self.exact = columns, exact
        self._spellings = [] if exact else [_Spellings(name, column) for name, column in columns.items()]
        self._names = {spelled(_BRACKETED.sub("", name)): name for name in columns}
        self._seen: dict[str, Match | None] = {}
        self.chosen: dict[str, tuple[str, str]] = {}  # by column: the heading and its unit
        for name, heading in chosen:
            if not (match := self.by_rule(name)):
                raise unknown_column(name, columns)
            if match.name in self.chosen:
                raise InputError(f"{match.name} is mapped twice.", "column")
            written = self._unit(match.name, heading)  # step_s=wall_ms is in ms, and step_ms=wall too
            self.chosen[match.name] = (
                heading,
                (written or match.unit) if name == match.name else (match.unit or written),
            )

    def by_rule(self, heading: str) -> Match | None:
        if heading not in self._seen:
            self._seen[heading] = self._best(heading) if len(heading) <= _LONGEST_HEADING else None
        return self._seen[heading]

    def _best(self, heading: str) -> Match | None:
        if self.exact:
            name = self._names.get(spelled(heading)) or self._names.get(spelled(_BRACKETED.sub("", heading)))
            return Match(name, 0) if name else None
        for start in (0, *(end.end() for end in _GROUP_END.finditer(heading))):
            found = (match for each in self._spellings for match in each.matches(heading[start:]))
            best = min(found, key=lambda match: match.rank, default=None)
            if best and not (start and best.rank == VAGUE):
                return best._replace(grouped=bool(start))
        return None

    def matches(self, heading: str) -> list[Match]:
        """A heading that was mapped by hand stands for that alone, and no other heading stands for its column."""
        by_hand = [
            Match(name, BY_HAND, unit=unit)
            for name, (wanted, unit) in self.chosen.items()
            if wanted and spelled(wanted) == spelled(heading[:_LONGEST_HEADING])
        ]
        match = None if by_hand else self.by_rule(heading)
        return [match] if match and match.name not in self.chosen else by_hand

    def _unit(self, name: str, heading: str) -> str:
        """That of an unknown heading counts only as a word of its own."""
        measure = self.columns[name].measure
        return next((unit for _, unit in _endings(heading, measure, glued=False)), "") if measure else ""


def divide_choices(chosen: ColumnChoices, columns: Columns) -> tuple[ColumnChoices, ColumnChoices]:
    """For a command that reads two tables: the choices that name one of `columns`, and the rest."""
    matcher = Matcher(columns)
    own = tuple(choice for choice in chosen if matcher.by_rule(choice[0]))
    return own, tuple(choice for choice in chosen if choice not in own)
