"""What planning finds. The terminal report, the JSON and the proposal all read these, and hold no formulas."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ridgeline._base.quantity import Unit
from ridgeline._base.rerun import Settings
from ridgeline._plan.job import Run, SizedBy, Violation
from ridgeline._site.survey import SiteSurvey
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.prices import PriceTurn
from ridgeline._spec.workload import Workload

if TYPE_CHECKING:
    from ridgeline._base.tables import TableReading

Action = Literal["none", "use", "quote", "buy", "reserve", "rent"]
Futility = Literal["refused", "slower", "dear", "no-gain"]


@dataclass(frozen=True, kw_only=True)
class Remedy:
    """A rerun with one thing changed."""

    change: str  # "Give the loader 64 cores a node"
    settings: Settings  # the workload keys that give this rerun
    run: Run
    speedup: float | None
    caveat: str | None = None
    equipment_usd: float | None = None  # up front, for a network, a store or a refit; not in `run.money`
    assumptions: tuple[Assumption, ...] = ()  # behind that price
    futility: Futility | None = None  # why it does not help
    retried: bool = False  # another listed accelerator, at the count that fits the site
    dominates: bool = False  # it is much faster and costs no more, with no catch
    cost_change: float | None = None


@dataclass(frozen=True, kw_only=True)
class Sensitivity:
    """How far the answer moves when one assumption is a quarter off. Shares are changes: 0.1 is 10% more."""

    what: str
    key: str | None
    value: str  # as people read it
    amount: float  # in base units
    unit: Unit
    time_change: tuple[float, float]
    cost_change: tuple[float, float] | None

    @property
    def size(self) -> float:
        return max(abs(change) for change in (*self.time_change, *(self.cost_change or ())))


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One accelerator of those listed. Ranks count from 1 among the feasible; None is unknown or ruled out."""

    name: str  # the accelerator's, unless the file lists it in several nodes
    run: Run
    settings: Settings  # that pick this accelerator, and its place
    placed: Sequence[tuple[Settings, Run]]  # at the file's site and rented elsewhere, where both were followed
    time_rank: int | None
    cost_rank: int | None
    energy_rank: int | None
    porting_millions: float | None  # of units, after which leaving CUDA has paid; infinite if never


@dataclass(frozen=True, kw_only=True)
class Offer:
    """One accelerator, from one vendor, paid for in one way."""

    accelerator: str
    accelerators: int
    provider: str | None
    pay: str | None
    wall_s: float | None
    total_usd: float | None  # of the run, or of a service over the horizon
    commit_usd: float | None
    npv_usd: float | None
    usd_per_accelerator_hour: float | None
    refusals: list[str]
    violations: list[Violation]  # the same, each with its key
    off_site: bool  # rented, since the file's site cannot hold it
    settings: Settings  # the workload keys that take it


@dataclass(frozen=True, kw_only=True)
class Flip:
    """The value of one assumption beyond which another offer wins, with the counts as they are."""

    what: str
    key: str
    accelerator: str | None  # whose price it is
    provider: str | None  # and whose quote
    now: float
    value: float
    unit: Unit
    within_spread: bool  # other sellers ask prices beyond it
    decision: Offer  # priced just beyond the value

    @property
    def distance(self) -> float:
        """For ordering: points of a share, or the relative change of any other figure."""
        return abs(self.value - self.now) / (1.0 if self.unit == "share" else max(self.now, self.value))


@dataclass(frozen=True)
class Hold:
    """An assumption at both of whose ends the decision stands."""

    what: str
    key: str
    ends: tuple[float, float]
    unit: Unit


@dataclass(frozen=True, kw_only=True)
class DeadlineMargin:
    """Time left at the deadline, after any wait for the site. It is negative when late."""

    deadline_s: float
    expected_s: float
    slow_end_s: float


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What the plan asks its reader to do. Every report words this, and none decides again."""

    action: Action
    goal: str
    commit_usd: float | None  # up front to buy; one term to reserve; the run, or a service's first year, to rent
    slow_end_usd: float | None  # of a rented run
    at_provider: bool  # power and racks are the provider's concern
    deadline: DeadlineMargin | None
    finish_dates: tuple[datetime.date, ...]  # expected, earliest and latest, if the file has a start
    close_calls: list[str]  # accelerators whose costs are too near the least to rank
    price_turn: PriceTurn | None  # the rival that real offers would put first, by the rule of `train` and `serve`
    cheaper_off_site: Offer | None  # than the plan, which stands at the file's site
    room_accelerators: int | None  # that a room takes, as it is cooled and with direct-to-chip cooling
    liquid_room_accelerators: int | None
    site_refusal: str | None  # why a plan that rents could not stand at the file's site
    site_limit: Literal["power", "cooling"] | None  # which that is about
    skipped_wait_s: float | None  # for the file's site, which a plan that rents does not need
    uncounted_delivery_s: float | None  # the usual wait for a purchase, which the file does not give
    rent_unknown: bool  # it commits, unasked, with no on-demand price to compare
    has_pace: bool  # a deadline, a count or a goal says how fast it must be


@dataclass(frozen=True, kw_only=True)
class Plan:
    workload: Workload  # as the file has it
    run: Run  # the best of `choices`
    sized_by: SizedBy  # what set the number of accelerators
    decision: Decision
    choices: list[Choice]  # best first; one entry if the file lists one accelerator
    offers: list[Offer]  # best first
    flips: list[Flip]  # nearest first
    holds: list[Hold]
    unusable: dict[str, str]  # listed accelerators on which the job cannot be launched, and why
    remedies: list[Remedy]  # best first
    no_help: list[Remedy]  # reruns that gain nothing
    sensitivities: list[Sensitivity]  # largest first
    survey: SiteSurvey
    price_basis: str
    tables: "list[TableReading]"  # of a price file
    assumptions: list[Assumption]
    warnings: list[str]
    alerts: list[str]  # those of the warnings that could change the decision

    @property
    def dominant(self) -> Remedy | None:
        """The best remedy that is much faster for no more money. It comes first after a verdict that asks for any."""
        return next((each for each in self.remedies if each.dominates and self.decision.action != "none"), None)
