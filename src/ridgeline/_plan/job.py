"""The interface of every kind of job, and a job as it runs along the whole chain."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ridgeline._base.categories import Category
from ridgeline._base.rerun import Settings
from ridgeline._base.units import YEAR_S
from ridgeline._plan.basis import Basis
from ridgeline._plan.placement import goal_of, placements, start_s
from ridgeline._plan.roofline import Roofline
from ridgeline._plan.stage import STAGES, Stage, StageName
from ridgeline._plan.sweep import LoadSweep
from ridgeline._plan.trial import Trial
from ridgeline._site.facility import Facility
from ridgeline._site.money import Money
from ridgeline._site.requirements import Screening
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.site import Site
from ridgeline._spec.workload import Workload

SizedBy = Literal["file", "deadline", "room", "goal", "load"]
NEVER_S = 100 * YEAR_S
_WORTH_A_RERUN = 0.01  # of wall time


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What a job asks of the room and the budget."""

    cluster: Cluster
    run_s: float | None = None  # a service has no end
    units_per_s: float | None = None  # over wall time
    unit: str  # tokens, samples or inferences
    accelerator_w: float | None = None  # mean draw of one, while it is not stalled
    busy_share: float = 1.0  # of the time, in which the accelerators are not stalled
    step_s: float | None = None  # with which they rise and fall together
    spare_nodes: int = 0
    load: tuple[float, ...] | None = None  # busy share of the fleet in equal slices of time
    load_fill: float = 1.0  # the mean share of `units_per_s` that the busy part of the fleet is asked for
    slowed_s: tuple[float, float] = (0.0, 0.0)  # wall time that a power cap adds, and that throttling does


@dataclass(frozen=True)
class AcceleratorPool:
    """Accelerators that do one part of a job, as replicas of one layout."""

    name: str
    accelerators: int
    replicas: int = 1


@dataclass(frozen=True)
class Violation:
    key: str  # a stage, a key of [requirements], or the job's own word for a missed target
    reason: str  # one sentence


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """A workload on its accelerators. A new kind subclasses this in `jobs/`, and the rest of planning follows."""

    workload: Workload  # with one accelerator
    basis: Basis
    demand: Demand
    pools: Sequence[AcceleratorPool] = ()  # none if it cannot start
    stages: dict[StageName, Stage]  # all but power and cooling, which follow from `demand`
    layout: Mapping[str, object] = field(default_factory=dict)
    wall_s: float | None = None  # of the whole run, or of the mean request; None if it cannot start
    memory_bytes: dict[str, float] = field(default_factory=dict)  # of the fullest accelerator, by item
    breakdown: dict[Category, float] = field(default_factory=dict)  # shares of a step, or of busy time
    step_s: float | None = None  # the mean one, with its wait for data
    wall_range_s: tuple[float, float] | None = None  # of a run that ends
    missed: Violation | None = None  # a target of its own
    overloaded: bool = False  # a queue grows, so `wall_s` is only that of the time simulated
    spare_latency_s: float | None = None  # a latency target less the time in the fleet
    assumptions: tuple[Assumption, ...] = ()
    warnings: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()  # those of the warnings that could change the decision

    @staticmethod
    @abstractmethod
    def sized_by(workload: Workload) -> SizedBy: ...

    @staticmethod
    @abstractmethod
    def size(workload: Workload, basis: Basis) -> Run:
        """The whole chain for the workload's first accelerator, on as many as the file gives or calls for."""

    @classmethod
    def placed(cls, workload: Workload, basis: Basis) -> list[tuple[Settings, Run]]:
        """Sized in each place where it may stand, with the keys that put it there."""
        places = placements(workload, fills_room=cls.sized_by(workload) == "room")
        return [(place, cls.size(workload.changed(place), basis)) for place in places]

    @abstractmethod
    def pins(self) -> Settings:
        """The keys that hold the hardware at what was found."""

    @abstractmethod
    def trials(self, run: Run, sized_by: SizedBy) -> Iterator[Trial]:
        """Changes that might make it faster or cheaper."""

    @abstractmethod
    def trials_to_fit(self, run: Run) -> Iterator[Trial]:
        """Changes that might make it fit in memory."""

    @abstractmethod
    def figures(self, run: Run) -> dict[str, object]:
        """Its own fields of the plan's result."""

    @abstractmethod
    def roofline(self) -> Roofline | None: ...

    def scaling(self) -> list[tuple[int, float]]:
        """Units a second on other numbers of accelerators."""
        return []

    def load_sweep(self) -> LoadSweep | None:
        """Of a service that has a fleet."""
        return None

    def at_range_ends(self) -> tuple[Assumption, Run, Run] | None:
        """Its own predicted speed, and the chain again at the fast and the slow end of that figure's range."""
        return None

    def on_spot(self, node_lifetime_s: float) -> Job:
        """A run that ends, on nodes that may be taken away."""
        return self


@dataclass(frozen=True, kw_only=True)
class Run:
    """One job on one cluster, followed along the whole chain."""

    job: Job
    stages: dict[StageName, Stage]
    facility: Facility
    house: Callable[[Cluster, Site], Facility]  # the same load in another room
    money: Money
    screening: Screening
    others: Sequence[Run] = ()  # the same job from other vendors, or paid for in other ways

    @property
    def workload(self) -> Workload:
        return self.job.workload

    @property
    def cluster(self) -> Cluster:
        return self.job.demand.cluster

    @property
    def wall_s(self) -> float | None:
        return self.job.wall_s

    @property
    def ends(self) -> bool:
        return self.job.demand.run_s is not None

    @property
    def endless(self) -> bool:
        """It would take so long that its cost means nothing."""
        return (self.job.demand.run_s or 0.0) > NEVER_S

    @property
    def fits_memory(self) -> bool:
        return not self.stages["memory"].exceeded

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        return (*self.job.assumptions, *self.facility.assumptions, *self.money.assumptions)

    @property
    def bottleneck(self) -> StageName:
        """A hard limit that is exceeded, or else the stage that costs the most wall time."""
        exceeded = (name for name in STAGES if self.stages[name].exceeded)
        return next(exceeded, max(STAGES, key=lambda name: self.stages[name].wall_s))

    @property
    def refusals(self) -> list[Violation]:
        """Why it cannot be done: hard limits, then missed targets, then requirements."""
        found = [Violation(name, stage.note) for name, stage in self.stages.items() if stage.exceeded]
        if self.job.missed:
            found.append(self.job.missed)
        return found + [Violation(key, f"It {check.reason}.") for key, check in self.screening.unmet.items()]

    @property
    def reasons(self) -> list[str]:
        return [refusal.reason for refusal in self.refusals]

    @property
    def feasible(self) -> bool:
        return not self.refusals

    @property
    def span_s(self) -> float:
        """What cost and energy are counted over: the run, or a service's horizon."""
        return self.job.demand.run_s or self.money.horizon_s

    @property
    def energy_j(self) -> float | None:
        return self.facility.energy_j(self.span_s)

    @property
    def start_s(self) -> float:
        return start_s(self.workload, self.money.pay)

    @property
    def late(self) -> bool:
        return self.job.missed is not None or "deadline" in self.screening.unmet

    def standing(self, goal: str) -> tuple[float, ...]:
        """The least is the best: the feasible with no open question by the goal, then those that come nearest."""
        count, wall_s = self.cluster.accelerators, self.wall_s or math.inf
        cost = math.inf if self.money.total_usd is None else self.money.total_usd, count * wall_s
        aims = {"cheapest": (*cost, wall_s), "fastest": (wall_s, *cost), "fewest": (count, *cost)}
        aim = aims[goal if self.feasible else "fastest" if self.late else "cheapest"]
        return not self.fits_memory, self.late, len(self.refusals), bool(self.screening.questions), *aim

    def changed(self, settings: Settings) -> Run:
        """The plan again, with these keys of the workload file changed."""
        return best_placed([run for _, run in self.job.placed(self.workload.changed(settings), self.job.basis)])

    def refusals_beyond(self, other: Run) -> list[Violation]:
        had = {refusal.key for refusal in other.refusals}
        return [refusal for refusal in self.refusals if refusal.key not in had]

    def share(self, *stages: StageName) -> float:
        """Of wall time."""
        return sum(self.stages[name].wall_s for name in stages) / self.wall_s if self.wall_s else 0.0

    def costs_time(self, stage: StageName) -> bool:
        return self.share(stage) > _WORTH_A_RERUN


def best_placed(runs: Sequence[Run], *, may_leave: bool = False) -> Run:
    """Of one accelerator at the file's site and, if it was followed there too, rented elsewhere.

    A file that gives the count asks whether that cluster fits, so it is refused, unless the plan `may_leave` the site.
    """
    at_site, workload = runs[0], runs[0].workload
    if workload.tables.cluster.accelerators and not at_site.facility.fits and not may_leave:
        return at_site
    return min(runs, key=lambda run: run.standing(goal_of(workload)))
