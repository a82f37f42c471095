"""Finds the number of accelerators for a run that ends, where its file gives none."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from ridgeline._base import limits
from ridgeline._base.rerun import reruns
from ridgeline._cost.constants import default_constants
from ridgeline._plan.chain.housing import workload_cluster
from ridgeline._plan.chain.recovery import spare_nodes
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.placement import fills_a_room, goal_of, site_of, start_s
from ridgeline._site.room import most_nodes
from ridgeline._spec.workload import Workload

_ODD_FACTORS = (1, 3, 5, 7, 9, 15)  # node counts with others seldom divide a batch or a model
_LARGEST_ODD_FACTOR = 128
_EVERY_NODE_UP_TO = 16
_LONGEST_LEAP = 64  # a small cluster's efficiency says little about that of one much larger
_ROOM_SLACK = 1.25  # how far below a full room to look for a better layout
_UNTRIED_GAIN = 1.15  # a count not yet tried may use its accelerators this much better than any that was
_LEAST_GAIN_OF_DOUBLING = 1.1  # of speed, below which a larger cluster is not called faster
_MISSES, _PLAINLY_DEARER = 2, 1.02  # so many counts in a row, each this much dearer, end the way up
_MOST_RUNS = 8


@dataclass(frozen=True)
class Sizable:
    """A job that can be followed on any number of accelerators."""

    on: Callable[[int], Run]
    least_state_bytes: float  # that all its accelerators hold between them
    batch: int | None = None  # that the count should divide

    def runs(self, counts: Iterable[int]) -> Iterator[Run]:
        """Skips the counts on which no layout can be launched, and refuses only if that is all of them."""
        return (run for _, run in reruns(self.on, counts, at_least_one=True))

    def first(self, counts: Iterable[int]) -> Run | None:
        return next((run for _, run in reruns(self.on, counts)), None)


def candidate_counts(per_node: int, batch: int | None = None) -> list[int]:
    """Parts of one node by powers of two, then whole nodes: a fifth apart at most, and those that suit the batch."""
    odds = {*_ODD_FACTORS, *(odd for odd in range(1, _LARGEST_ODD_FACTOR, 2) if batch and batch % odd == 0)}
    parts = [2**power for power in range(per_node.bit_length()) if 2**power < per_node]
    nodes = {odd * 2**power for odd in odds for power in range(limits.ACCELERATORS.bit_length())}
    nodes |= set(range(1, _EVERY_NODE_UP_TO))
    return parts + [count * per_node for count in sorted(nodes) if count * per_node <= limits.ACCELERATORS]


def fewest_that_fit(workload: Workload, job: Sizable, least: int = 1) -> Run:
    """From the count that holds the model's state alone, by doubling. If none fits, the run that comes nearest."""
    node = workload.nodes[0]
    least = max(least, math.ceil(job.least_state_bytes / node.accelerator.memory_bytes))
    counts = [count for count in candidate_counts(node.count) if count >= least] or [limits.ACCELERATORS]
    tried: list[Run] = []
    for run in job.runs(n for n in counts if not tried or n >= 2 * tried[-1].cluster.accelerators):
        tried.append(run)
        if run.fits_memory or len(tried) == _MOST_RUNS:
            break
    return min(tried, key=lambda run: (not run.fits_memory, run.stages["memory"].demand))


class _CountSearch:
    """Efficiency jumps with how well a count divides the job, so a trend finds the region, and there each is tried."""

    def __init__(self, workload: Workload, job: Sizable, smallest: Run) -> None:
        self.job, self.goal, self.runs = job, goal_of(workload), [smallest]
        self.refused: set[int] = set()
        self.per_node = workload.nodes[0].count
        counts = {*candidate_counts(self.per_node, job.batch), self.per_node * (room_nodes(workload) or 0)}
        self.counts = sorted(count for count in counts if count * 2 > smallest.cluster.accelerators)
        deadline_s = workload.tables.requirements.deadline
        self.left_s = deadline_s - start_s(workload, workload.tables.cost.pay) if deadline_s else math.inf

    @property
    def best(self) -> Run:
        return min(self.runs, key=lambda run: run.standing(self.goal))

    def _needed(self, run: Run) -> float:
        """To be in time, if speed grew in proportion from this run."""
        return run.cluster.accelerators * _wall_s(run) / self.left_s

    def _follow(self, counts: Iterable[int]) -> Run | None:
        if run := self.job.first(counts):
            self.runs.append(run)
        return run

    def _round(self, least: float) -> Run | None:
        """The next count whose nodes are a power of two, as these divide the most jobs."""
        nodes = {count: max(count // self.per_node, 1) for count in self.counts if count >= least}
        return self._follow(count for count, many in nodes.items() if many.bit_count() == 1)

    def reach_the_deadline(self) -> None:
        while (last := self.runs[-1]).late and len(self.runs) < _MOST_RUNS:
            count = last.cluster.accelerators
            run = self._round(max(count + 1, min(self._needed(last) / _UNTRIED_GAIN, _LONGEST_LEAP * count)))
            if run is None or _wall_s(run) * _LEAST_GAIN_OF_DOUBLING > _wall_s(last):
                return

    def double_while_it_gains(self) -> None:
        while run := self._round((best := self.best).cluster.accelerators + 1):
            if self.goal == "fastest" and _wall_s(run) * _LEAST_GAIN_OF_DOUBLING > _wall_s(best):
                self.runs.pop()
            if self.best is best:
                return

    def _past_the_best(self, best: Run) -> bool:
        """The next larger counts that were followed are all plainly worse."""
        count, usd = best.cluster.accelerators, _cost(best)
        above = {run.cluster.accelerators: run for run in self.runs if run.cluster.accelerators > count}
        launched = [other for other in self.counts if other > count and other not in self.refused][:_MISSES]
        return all(other in above and _cost(above[other]) > _PLAINLY_DEARER * usd for other in launched)

    def _worth_trying(self) -> Iterator[int]:
        """Within a factor of two of the best, but for those that no likely efficiency brings in time."""
        best, batch = self.best, self.job.batch
        count, least = best.cluster.accelerators, 0 if best.late else min(map(self._needed, self.runs)) / _UNTRIED_GAIN
        yield from (other for other in reversed(self.counts) if max(count / 2, least) <= other < count)
        if not (best.feasible and self.goal == "fewest"):
            past = best.feasible and self.goal == "cheapest" and self._past_the_best(best)
            larger = (other for other in self.counts if count < other <= 2 * count)
            yield from (other for other in larger if not past or (batch and batch % other == 0))

    def fill_in(self) -> None:
        tried = {run.cluster.accelerators for run in self.runs}
        while count := next((count for count in self._worth_trying() if count not in tried), None):
            tried.add(count)
            if self._follow([count]) is None:
                self.refused.add(count)


def _cost(run: Run) -> float:
    return run.money.total_usd or run.cluster.accelerators * _wall_s(run)


def _wall_s(run: Run) -> float:
    return (run.wall_s or math.inf) if run.fits_memory else math.inf


def best_count(workload: Workload, job: Sizable) -> Run:
    """The best by the goal of those that meet the requirements, or else the nearest."""
    smallest = fewest_that_fit(workload, job)
    if not smallest.fits_memory or (search := _CountSearch(workload, job, smallest)).left_s <= 0:
        return smallest
    search.reach_the_deadline()
    search.double_while_it_gains()
    search.fill_in()
    return search.best


def for_room(workload: Workload, job: Sizable, nodes: int) -> Run:
    """The fastest run on at most `nodes`. A few fewer may win, where the most have no good layout."""
    per_node = workload.nodes[0].count
    round_counts = [count for count in reversed(candidate_counts(per_node)) if count < nodes * per_node]
    best: Run | None = None
    for run in job.runs([nodes * per_node, *round_counts]):
        if best is None or (run.fits_memory and (not best.fits_memory or (run.wall_s or 0) < (best.wall_s or 0))):
            best = run
        if run.cluster.accelerators * _ROOM_SLACK < nodes * per_node:
            break
    assert best is not None
    return best


def _within_one_node(workload: Workload, job: Sizable) -> Run:
    """The site takes no whole node. A host of loose cards can hold fewer; any other is shown whole, and refused."""
    node = workload.nodes[0]
    fewer = [count for count in reversed(candidate_counts(node.count)) if count < node.count] if node.elastic else []
    for count in fewer:
        if (run := job.first([count])) and run.feasible:
            return run
    return fewest_that_fit(workload, job, least=1 if node.elastic else node.count)


def room_nodes(workload: Workload) -> int | None:
    """The most nodes that the site takes, its spares apart; None if it states no limit."""
    site, budget_w = site_of(workload), workload.tables.requirements.power_budget
    if budget_w and budget_w < (site.power_limit or math.inf):
        site = site.model_copy(update={"power_limit": budget_w})
    nodes, _ = most_nodes(workload_cluster(workload, workload.nodes[0].count), site)

    def with_spares(working: int) -> int:
        cluster = workload_cluster(workload, working * workload.nodes[0].count)
        return working + spare_nodes(workload, cluster, Defaults(default_constants()))

    return None if nodes is None else bisect_right(range(1, nodes + 1), nodes, key=with_spares)


def sized_by(workload: Workload) -> SizedBy:
    if workload.tables.cluster.accelerators:
        return "file"
    if workload.tables.requirements.deadline:
        return "deadline"
    return "room" if fills_a_room(workload) else "goal"


def size_run(workload: Workload, job: Sizable) -> Run:
    job = replace(job, on=cache(job.on))
    if given := workload.tables.cluster.accelerators:
        return job.on(given)
    if not fills_a_room(workload):
        return best_count(workload, job)
    if (nodes := room_nodes(workload)) is None:
        return fewest_that_fit(workload, job)
    return for_room(workload, job, nodes) if nodes else _within_one_node(workload, job)
