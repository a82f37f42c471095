"""An assumption as the JSON has it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ridgeline._base.quantity import Quantity, Unit
from ridgeline._spec.assumption import Assumption


@dataclass(frozen=True, kw_only=True)
class AssumedValue:
    what: str
    value: str  # as people read it
    source: str
    key: str | None
    amount: float | None  # in base units, if the value is a figure
    unit: Unit | None
    unsourced: bool
    figures: Mapping[str, object]  # that a whole sentence states, in base units
    _entry: Assumption = field(compare=False, repr=False)


def _assumed(entry: Assumption) -> AssumedValue:
    figure = entry.value if isinstance(entry.value, Quantity) else None
    return AssumedValue(
        what=entry.what,
        value=str(entry.value),
        source=str(entry.source),
        key=entry.key,
        amount=figure.amount if figure else None,
        unit=figure.unit if figure else None,
        unsourced=entry.source.unsourced,
        figures=entry.figures,
        _entry=entry,
    )


def assumed_values(entries: Iterable[Assumption]) -> list[AssumedValue]:
    return [_assumed(entry) for entry in dict.fromkeys(entries)]


def sentences(entries: Iterable[Assumption]) -> list[str]:
    """One for each of `assumed_values`."""
    return [str(entry) for entry in dict.fromkeys(entries)]
