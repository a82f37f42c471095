"""Reads the sourced defaults of a site and its costs, and keeps a list of those that an answer used."""

from typing import Literal, cast

from ridgeline._base import units
from ridgeline._base.files import bundled_toml
from ridgeline._base.option_table import OptionTable
from ridgeline._base.quantity import Quantity, Unit
from ridgeline._spec.assumption import Assumption, Citation, guess
from ridgeline._spec.catalog_schema import FacilityTables, Sourced, SpecialFigure

_KINDS: dict[str, tuple[units.Kind, Unit]] = {
    "number": (units.COUNT, "number"),
    "share": (units.SHARE, "share"),
    "power": (units.POWER, "W"),
    "time": (units.TIME, "s"),
    "money": (units.MONEY, "USD"),
}


def facility_data() -> FacilityTables:
    return cast(FacilityTables, bundled_toml("facility"))


def regions() -> list[str]:
    site = facility_data()["site"]
    return sorted({*site["usd_per_kwh"]["for"], *site["carbon_g_per_kwh"]["for"]})


def cite(entry: Sourced) -> Citation:
    if entry["confidence"] == "assumption":
        return guess(entry.get("source", "no source found"))
    return Citation(f"{entry['source']} ({entry['confidence']})")


class Figures:
    """The figures of one table: the user's where given, or else the default, which is then noted in `used`."""

    def __init__(self, table: str, given: OptionTable) -> None:
        self._table, self._given = table, given
        self._used: dict[str, Assumption] = {}

    def get(self, name: str, case: str | None = None) -> float:
        """`case` picks the default of a cooling method, a region or a kind of work, if it has its own."""
        if (value := getattr(self._given, name)) is not None:
            return value
        entry = facility_data()[cast(Literal["site", "supply", "cost"], self._table.rpartition(".")[2])][name]
        what = entry["what"]
        if case and (special := entry.get("for", {}).get(case)) is not None:
            own = special if isinstance(special, dict) else SpecialFigure(value=special)
            entry = {**entry, **entry.get("cases", {}), **own}
            what = f"{what} ({case})"
        kind, unit = _KINDS[entry["kind"]]
        value = units.parse(entry["value"], kind, allow_zero=True)
        self.note(what, Quantity(value, unit), cite(entry), name)
        return value

    def origin(self, name: str) -> str:
        """Where a figure that has been read came from: yours, a published estimate, or assumed."""
        default = next((entry for entry in self.used if entry.key == f"{self._table}.{name}"), None)
        return "yours" if default is None else "assumed" if default.source.unsourced else "estimate"

    def note(self, what: str, value: Quantity | str, source: Citation, name: str | None = None) -> None:
        self._used[what] = Assumption(what, value, source, f"{self._table}.{name}" if name else None)

    @property
    def used(self) -> tuple[Assumption, ...]:
        return tuple(self._used.values())
