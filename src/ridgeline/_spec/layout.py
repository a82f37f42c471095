"""How a job is divided over accelerators. Each field is a scalar, or an array with an entry for each layout."""

from dataclasses import dataclass, fields, replace
from typing import TypedDict, cast

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._spec.choices import RECOMPUTES as RECOMPUTES
from ridgeline._spec.choices import SHARDINGS as SHARDINGS

NO_SHARDING, ZERO1, ZERO2, ZERO3, HYBRID = range(len(SHARDINGS))
NO_RECOMPUTE, SELECTIVE, FULL = range(len(RECOMPUTES))


class LayoutAxes(TypedDict):
    """One layout, with whole numbers and names."""

    tp: int
    pp: int
    cp: int
    ep: int
    dp: int
    virtual_stages: int
    micro_batch: int
    sharding: str
    recompute: str
    sequence_parallel: bool


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Ranks are ordered tensor, context, data, pipeline: a tensor group is adjacent, and stages are furthest apart.

    Experts take no accelerators of their own. `ep` reuses the tensor ranks first, then the context and data ranks.
    """

    tp: Values = 1
    pp: Values = 1
    cp: Values = 1
    ep: Values = 1
    dp: Values = 1
    virtual_stages: Values = 1
    micro_batch: Values = 1
    sharding: Values = NO_SHARDING  # an index into SHARDINGS
    recompute: Values = NO_RECOMPUTE  # an index into RECOMPUTES
    sequence_parallel: Values = 0

    @property
    def accelerators(self) -> Values:
        return self.tp * self.pp * self.cp * self.dp

    @property
    def expert_tp(self) -> Values:
        """Ways that each expert's matrices are split."""
        return np.maximum(self.tp / self.ep, 1)

    def columns(self) -> dict[str, Values]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, index: int | slice | np.integer | np.ndarray) -> "Layout":
        """The layouts at `index`, which is a position, positions or a mask."""
        return replace(
            self, **{name: value[index] for name, value in self.columns().items() if isinstance(value, np.ndarray)}
        )

    def describe(self) -> LayoutAxes:
        plain = {name: int(value) for name, value in self.columns().items()}
        named = {"sharding": SHARDINGS[plain["sharding"]], "recompute": RECOMPUTES[plain["recompute"]]}
        return cast(LayoutAxes, {**plain, **named, "sequence_parallel": bool(self.sequence_parallel)})
