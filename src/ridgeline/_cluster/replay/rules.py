"""What a replay takes, and what it gives back."""

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.units import DAY_S

Integers: TypeAlias = NDArray[np.int64]
Reserves: TypeAlias = Literal["its-nodes", "all-nodes", "nothing"]  # what backfill keeps for the first in the queue
NEVER = 2**58  # later than any time, and more than any cap
FAIR_SHARE_HALF_LIFE_S = 7 * DAY_S  # Slurm's default PriorityDecayHalfLife


@dataclass(frozen=True, kw_only=True)
class Arrivals:
    """Jobs in order of arrival. Each is a gang: it takes `per_node` accelerators on each of `nodes` nodes at once."""

    arrival_s: Integers  # from 0
    run_s: Integers
    limit_s: Integers  # never less than the run
    nodes: Integers
    per_node: Integers
    user: Integers
    team: Integers

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def accelerators(self) -> Integers:
        return self.nodes * self.per_node

    def take(self, rows: NDArray[Any]) -> "Arrivals":
        return Arrivals(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})


@dataclass(frozen=True)
class Caps:
    """What each user or team may run at once. One that runs nothing may start any job."""

    jobs: int | None = None
    accelerators: int | None = None
    exempt: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.jobs or self.accelerators)


@dataclass(frozen=True, kw_only=True)
class Rules:
    node_sizes: tuple[int, ...]  # the accelerators in each node
    order: Literal["arrival", "fair-share", "quota"] = "arrival"
    backfill: bool = False
    reserves: Reserves = "its-nodes"
    user_caps: Caps = Caps()
    team_caps: Caps = Caps()
    quotas: tuple[int, ...] = ()  # accelerators, by team
    preempt: bool = False  # a team within its quota takes back what others borrowed
    checkpoint_s: int = 0  # that a preempted job loses
    rent_after_s: int | None = None
    outages: tuple[tuple[int, int], ...] = ()  # from each time, how many nodes take no new job. The last count is 0
    service_nodes: int = 0  # the last so many nodes belong to a service
    loans: tuple[tuple[int, int], ...] = ()  # from each time, how many of those it lends


@dataclass(frozen=True)
class Stint:
    """One unbroken run of a job."""

    job: int
    start_s: int
    end_s: int
    nodes: tuple[int, ...]


@dataclass(frozen=True)
class JobSchedule:
    start_s: Integers  # of each job's first stint
    end_s: Integers
    rented: NDArray[np.bool_]
    preemptions: int
    stints: list[Stint]  # only if they were asked for
