"""What the terminal and the proposal ask of each kind of job's report."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar, Literal

from ridgeline._base import show
from ridgeline._plan.outcome import Plan
from ridgeline._report.plan.boxes import Box
from ridgeline._report.plan.words import limit_name
from ridgeline._report.render.document import Section
from ridgeline._report.tables import read_section

Fact = tuple[str, str]
Evidence = tuple[str, str, str]  # what to measure, what the plan expects, and from what
Term = Literal[
    "tp, pp, cp, dp, ep", "MFU", "Goodput", "80% range", "p95, p99", "TTFT, TPOT", "KV cache", "PUE",
    "Provisioned power", "MTBF", "NPV"
]  # fmt: skip


@dataclass(frozen=True)
class Tile:
    label: str
    figure: str
    detail: str
    alert: bool = False


@dataclass(frozen=True)
class JobReport(ABC):
    """A new kind of job subclasses this in `jobs/`. The last five abstract methods need a job that can start."""

    plan: Plan

    verb: ClassVar[str]  # "train"
    guarded: ClassVar[str]  # what access control protects
    stores: ClassVar[dict[str, Fact]]  # by key of [proposal]: the heading, and what to ask while it is open

    @abstractmethod
    def outcome(self) -> str:
        """A clause of the verdict, which follows the hardware and its price."""

    @abstractmethod
    def facts(self) -> list[Fact]: ...

    @abstractmethod
    def launch_section(self) -> Section | None: ...

    @abstractmethod
    def speed_tile(self) -> Tile: ...

    @abstractmethod
    def boxes(self) -> list[Box]:
        """Four in a row, then the room, the checkpoints and the links below them."""

    @abstractmethod
    def operations(self) -> Iterator[Fact]: ...

    @abstractmethod
    def evidence(self) -> Iterator[Evidence]: ...

    @abstractmethod
    def terms(self) -> set[Term]:
        """Those of its own that the proposal should explain."""

    @property
    def subject(self) -> str:
        """What stands before the model's name in a title."""
        return self.plan.workload.job_table.capitalize()

    def limit(self) -> str:
        """What to name before "limits it"."""
        return limit_name(self.plan.run)

    def pace_range(self) -> str:
        """How far off its speed may be, to stand under its time."""
        ends_s = self.plan.run.job.wall_range_s
        return f"80% range {show.span(ends_s, show.duration)}" if ends_s else ""

    def files(self) -> dict[str, str] | None:
        """What `--write` saves, by name; None if this kind of job has nothing to save."""
        return None

    def money_facts(self) -> list[Fact]:
        return []

    def alerts(self) -> Iterator[str]:
        """What could change the decision, beyond the job's own warnings."""
        yield from ()

    def more_facts(self) -> list[Fact]:
        """Those that a short answer leaves out."""
        return []

    def read_section(self) -> Section:
        """What was read from the user's tables."""
        return read_section(None, self.plan.tables)

    def sections(self) -> list[Section]:
        return []

    def page_sections(self) -> list[Section]:
        return []


def job_report(plan: Plan) -> JobReport:
    return import_module(f"{__package__}.jobs.{plan.workload.job_table}").REPORT(plan)
