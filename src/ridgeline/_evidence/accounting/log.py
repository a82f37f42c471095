"""A job log, whatever wrote it. Each row is one attempt at a job, and an unknown figure is NaN."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.arrays import Array

Mask: TypeAlias = NDArray[np.bool_]
JobState = Literal[
    "completed",
    "failed",
    "timed_out",
    "cancelled",
    "node_failure",
    "preempted",
    "running",
    "stale",
    "pending",
    "unknown",
]
JOB_STATES: tuple[JobState, ...] = get_args(JobState)


@dataclass(frozen=True)
class Labels:
    """A column of names, each held once. The empty name is unknown."""

    codes: NDArray[np.int64]
    names: list[str]

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Labels":
        known: dict[str, int] = {}
        return cls(np.array([known.setdefault(cell, len(known)) for cell in cells], np.int64), list(known))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        known: dict[str, int] = {}
        codes = [part.each(lambda name: known.setdefault(name, len(known)), np.int64) for part in parts]
        return cls(np.concatenate(codes), list(known))

    def __getitem__(self, rows: NDArray[Any]) -> "Labels":
        return Labels(self.codes[rows], self.names)

    def each(self, read: Callable[[str], object], kind: type = float) -> NDArray[Any]:
        """For each row, what `read` makes of its name."""
        return np.array([read(name) for name in self.names], kind)[self.codes]

    def renamed(self, rename: Callable[[str], str]) -> "Labels":
        new = Labels.of(map(rename, self.names))
        return Labels(new.codes[self.codes], new.names)

    def among(self, *names: str) -> Mask:
        return self.each(names.__contains__, bool)

    def present(self) -> list[str]:
        """The known names that some row has."""
        return [self.names[code] for code in np.flatnonzero(np.bincount(self.codes)) if self.names[code]]

    def distinct(self) -> int:
        """How many names the rows have. Sorting is several times quicker than np.unique's hashing."""
        return int(np.count_nonzero(np.diff(np.sort(self.codes), prepend=-1)))


@dataclass(frozen=True, kw_only=True)
class AccountingLog:
    job: Labels
    user: Labels
    team: Labels
    partition: Labels
    gpu_type: Labels
    node_list: Labels  # as Slurm writes it: gpu[1-4,7]
    state: Labels  # of JOB_STATES
    started: Mask
    submit_s: Array
    eligible_s: Array  # after any hold or dependency
    start_s: Array
    left_queue_s: Array  # only of a job that was eligible and never started; infinite while it is still there
    run_s: Array  # negative where the job ends before it starts
    limit_s: Array
    accelerators: Array  # held; of a job that never started, asked for
    nodes: Array
    peak_utilization_pct: Array

    def __len__(self) -> int:
        return len(self.started)

    def take(self, rows: NDArray[Any]) -> "AccountingLog":
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    @classmethod
    def joined(cls, parts: Sequence["AccountingLog"]) -> "AccountingLog":
        def column(name: str, kind: object) -> Any:
            values = [getattr(part, name) for part in parts]
            if kind is Labels:
                return Labels.joined(values) if values else Labels.of([])
            return np.concatenate(values) if values else np.zeros(0, bool if kind is Mask else float)

        return cls(**{each.name: column(each.name, each.type) for each in fields(cls)})

    @property
    def held(self) -> Mask:
        """The attempts that started on accelerators."""
        return self.started & (self.accelerators > 0)

    @property
    def end_s(self) -> Array:
        return self.start_s + self.run_s

    @property
    def accelerator_s(self) -> Array:
        return np.where(self.held & (self.run_s > 0), self.accelerators * self.run_s, 0.0)


@dataclass(frozen=True)
class ListedNode:
    name: str
    accelerators: int
    gpu_type: str
    partitions: frozenset[str]


@dataclass(frozen=True)
class GpuReadings:
    """Samples of utilization, each of one GPU."""

    time_s: Array
    host: Labels
    gpu: Labels
    utilization_pct: Array
