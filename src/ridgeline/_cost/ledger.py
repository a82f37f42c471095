"""Seconds by category. Reports, search and advice read the ledger, and hold no formulas."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ridgeline._base.arrays import Values
from ridgeline._base.categories import Category
from ridgeline._cost.operators import Group, Part, Purpose


@dataclass(frozen=True, kw_only=True)
class Row:
    """One operator, with its repeats counted in."""

    name: str
    part: Part
    seconds: Values
    basis: str  # where its constants come from
    group: Group | None = None  # of a collective; None for a kernel
    purpose: Purpose | None = None
    memory_bound: Values = 0.0  # 1 where memory bandwidth is the limit, 0 where arithmetic is
    flops: Values = 0.0
    moved_bytes: Values = 0.0  # through memory for a kernel, over links for a collective
    launches: Values = 0.0

    def times(self, factor: float) -> "Row":
        amounts = ("seconds", "flops", "moved_bytes", "launches")
        return replace(self, **{name: factor * getattr(self, name) for name in amounts})


class Ledger(NamedTuple):
    rows: tuple[Row, ...]

    def where(self, keep: Callable[[Row], bool]) -> "Ledger":
        return Ledger(tuple(filter(keep, self.rows)))

    @property
    def kernels(self) -> "Ledger":
        return self.where(lambda row: row.group is None)

    def of_part(self, part: Part) -> "Ledger":
        return self.where(lambda row: row.part == part)

    def collectives(self, group: Group) -> "Ledger":
        return self.where(lambda row: row.group == group)

    @property
    def seconds(self) -> Values:
        """With nothing overlapped."""
        return total(row.seconds for row in self.rows)

    @property
    def launches(self) -> Values:
        return total(row.launches for row in self.rows)

    @property
    def flops(self) -> Values:
        return total(row.flops for row in self.rows)

    @property
    def moved_bytes(self) -> Values:
        return total(row.moved_bytes for row in self.rows)

    def by_category(self) -> dict[Category, Values]:
        kernels = self.kernels.rows
        return {
            "compute": total(row.seconds * (1 - row.memory_bound) for row in kernels),
            "memory": total(row.seconds * row.memory_bound for row in kernels),
            "communication": total(row.seconds for row in self.rows if row.group),
        }


def total(values: Iterable[Values]) -> Values:
    return sum(values, start=0.0)
