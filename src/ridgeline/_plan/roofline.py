"""Where a job's kernels stand under an accelerator's roof."""

from collections import defaultdict
from dataclasses import dataclass

from ridgeline._cost.kernels import native_format
from ridgeline._cost.ledger import Ledger, Row
from ridgeline._spec.hardware import Accelerator

_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class RooflinePoint:
    name: str
    flops_per_byte: float
    flops_per_s: float  # reached by one accelerator
    time_share: float


@dataclass(frozen=True)
class Roofline:
    flops_per_s: float
    memory_bytes_per_s: float
    points: list[RooflinePoint]
    subject: str = "a step"


def roofline_point(name: str, ledger: Ledger, share: float) -> RooflinePoint:
    flops = float(ledger.flops)
    return RooflinePoint(name, flops / float(ledger.moved_bytes), flops / float(ledger.seconds), share)


def kernel_points(ledger: Ledger) -> list[RooflinePoint]:
    """The kernels that take 2% of the time or more, with those of one name taken together."""
    named: dict[str, list[Row]] = defaultdict(list)
    for row in ledger.kernels.rows:
        named[row.name].append(row)
    groups = {name: Ledger(tuple(rows)) for name, rows in named.items()}
    shares = {name: float(group.seconds / ledger.kernels.seconds) for name, group in groups.items()}
    drawn = [
        name for name, group in groups.items() if shares[name] >= _LEAST_SHARE and group.flops and group.moved_bytes
    ]
    return [roofline_point(name, groups[name], shares[name]) for name in sorted(drawn, key=lambda name: -shares[name])]


def roofline_of(accelerator: Accelerator, arithmetic: str, points: list[RooflinePoint]) -> Roofline:
    peak = accelerator.flops_per_s[native_format(accelerator, arithmetic)]
    return Roofline(peak, accelerator.memory_bytes_per_s, points)
