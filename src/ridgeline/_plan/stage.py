"""One link of the chain, as a job loads it."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

StageName = Literal["storage", "loader", "host", "memory", "compute", "network", "checkpoint", "power", "cooling"]


STAGES: tuple[StageName, ...] = get_args(StageName)


@dataclass(frozen=True)
class Stage:
    """`demand` is what the accelerators ask of the stage when nothing holds them back. None is unknown."""

    demand: float | None
    capacity: float | None
    measure: str  # what they are of: "device memory"
    unit: str  # bytes, bytes/s, files/s, samples/s, requests/s, FLOP/s, s, W or racks
    _: KW_ONLY
    wall_s: float = 0.0  # of the whole run, or of the mean request; work hidden behind a slower stage costs none
    exceeded: bool = False  # a hard limit
    note: str  # one sentence
