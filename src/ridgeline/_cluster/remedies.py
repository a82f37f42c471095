"""Tries each change under each plausible model, prices it, and ranks the changes by waiting saved for a dollar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.units import HOUR_S, YEAR_S
from ridgeline._cluster.demand import QueueDemand, fits
from ridgeline._cluster.levels import groups
from ridgeline._cluster.pricing import AcceleratorCost, RoomLeft
from ridgeline._cluster.runner import Replayed, Replayer
from ridgeline._cluster.scenario import QueueModel, WhatIf, resized
from ridgeline._cluster.trust import NEGLIGIBLE_WAIT_S, ReplayTrust, has_a_queue
from ridgeline._cluster.waits import WaitSummary
from ridgeline._evidence.accounting.log import Mask
from ridgeline._site.rent import rent_usd

WORTHWHILE_CHANGE = -0.1  # of the mean wait, at the poor end of its range
_SIZE_STEPS = (-0.1, -0.05, 0.05, 0.1, 0.2, 0.4)  # of the busiest pool
_SIZE_STEPS_WHEN_QUIET = (-0.4, -0.3, -0.2, -0.1, 0.1)
_RENT_PERCENTILES = (90, 98)  # of today's waits, after which renting is tried
_TELLING_SHARE = 0.2  # of the waiting. A half of the log with less says little about a change
_LARGE_PERCENTILE = 90
NOTABLE_RISE = 0.25  # in the mean wait of some jobs
_FEWEST_JOBS_OF_A_TEAM = 20  # for its mean wait to tell
_ASK_OF_USERS = ("preempt", "honest-limits")  # to checkpoint, or to know their run times
_SIMPLEST = 0.05  # of the mean wait: how much more a policy that includes backfill must save, to rank above it
_USERS_EFFORT = 0.1  # of the mean wait: how much more such a change must save, to rank above a setting

ClusterDecision = Literal["schedule", "buy", "rent", "borrow", "no-queue", "no-remedy", "unknown"]


@dataclass(frozen=True, kw_only=True)
class WorseOff:
    """The team whose mean wait a policy raises most; or the user, in a log with no teams."""

    name: str
    jobs: int
    mean_wait_today_s: float
    mean_wait_s: float


@dataclass(frozen=True, kw_only=True)
class QueueRemedy:
    """Changes are shares of today's figure, under the best model. A range spans models and the log's halves."""

    what_if: WhatIf
    asked: bool
    mean_wait_s: float | None
    wait_change: float
    wait_change_range: tuple[float, float]
    p90_change: float | None
    large_jobs_change: float | None  # in the mean wait of the largest tenth
    worse_off: WorseOff | None
    saved_job_hours_per_year: float
    usd_per_year: float | None
    capital_usd: float | None
    saved_job_hours_per_usd: float | None
    like_nodes: float | None = None  # the added nodes that would save as much
    like_nodes_at_least: bool = False  # it saves more than the most that were tried
    like_nodes_usd_per_year: float | None = None  # for the nearest whole number of them
    rented_accelerator_hours_per_year: float
    preemptions: int
    too_large_jobs: int
    fits_room: bool | None

    @property
    def sure_change(self) -> float:
        """The poor end of the range, with a handicap for a change that asks something of users."""
        return self.wait_change_range[1] + _USERS_EFFORT * (self.what_if.policy in _ASK_OF_USERS)

    @property
    def worthwhile(self) -> bool:
        return self.sure_change <= WORTHWHILE_CHANGE and self.fits_room is not False and not self.too_large_jobs

    @property
    def is_free(self) -> bool:
        return self.what_if.added_nodes <= 0 and self.what_if.rent_after_s is None


@dataclass(frozen=True, kw_only=True)
class SizePoint:
    added_nodes: int
    nodes: int
    mean_wait_s: float
    mean_wait_range_s: tuple[float, float]
    has_a_queue: bool  # under any plausible model


@dataclass(frozen=True, kw_only=True)
class GrowthEffect:
    growth: float
    mean_wait_s: float | None
    mean_wait_range_s: tuple[float, float]
    has_a_queue: bool
    today_s: float | None
    nodes_to_keep_up: float | None  # None if more than were tried


def _mean_s(wait_s: Array, rows: Mask) -> float:
    return WaitSummary.of(wait_s[rows]).mean or 0.0


def _change(before: float | None, after: float | None) -> float | None:
    return after / before - 1 if before and after is not None else None


def trial_changes(replayer: Replayer, models: Sequence[QueueModel], today: Replayed) -> list[WhatIf]:
    demand, scenery, best = replayer.demand, replayer.scenery, models[0]
    jobs, pool, quiet = demand.jobs, scenery.pools[scenery.busiest], not has_a_queue(demand, today.wait_s)
    here = jobs.take(np.flatnonzero((demand.pool == scenery.busiest) & fits(jobs, pool.node_sizes)))
    steps = _SIZE_STEPS_WHEN_QUIET if quiet else _SIZE_STEPS
    counts = sorted({int(math.copysign(max(1, round(abs(step) * pool.nodes)), step)) for step in steps})
    sizes = [
        WhatIf(added_nodes=n) for n in counts if n > -pool.nodes and fits(here, resized(pool.node_sizes, n, 1)).all()
    ]
    if quiet:
        return sizes
    shared = len(np.unique(jobs.team)) > 1
    applies = {
        "backfill": best.scheduler != "backfill" or best.reserves == "nothing",
        "fair-share": shared and best.scheduler != "fair-share",
        "caps": len(np.unique(jobs.user)) > 1,
        "no-caps": bool(scenery.given_caps) or best.inferred_caps,
        "quota": shared,
        "preempt": shared,
        "honest-limits": scenery.has_limits and bool((jobs.limit_s > 2 * jobs.run_s).any()),
        "one-pool": len(scenery.alike) < len(scenery.pools),
    }
    tail_s = np.nanpercentile(today.wait_s[demand.scored], _RENT_PERCENTILES)
    hours = dict.fromkeys([1, *(max(1, round(wait_s / HOUR_S)) for wait_s in tail_s.tolist())])
    renting = [WhatIf(rent_after_s=HOUR_S * each) for each in hours]
    return [*(WhatIf(policy=policy) for policy, can in applies.items() if can), *sizes, *renting]


class RemedySearch:
    """`cost` and `room` are for the busiest pool, and `rents` has each pool's price for an hour, or NaN.

    `teams` has the name of each team of the demand.
    """

    def __init__(
        self,
        replayer: Replayer,
        models: Sequence[QueueModel],
        cost: AcceleratorCost | None,
        rents: Array,
        room: RoomLeft | None,
        teams: Sequence[str],
    ) -> None:
        self.teams = teams
        self.replayer, self.models, self.cost, self.rents, self.room = replayer, models, cost, rents, room
        self.demand: QueueDemand = replayer.demand
        self.per_node = replayer.scenery.pools[replayer.scenery.busiest].per_node
        self.outcomes: dict[WhatIf, list[Replayed]] = {}  # for each model
        self.run([WhatIf()])

    def run(self, changes: Sequence[WhatIf]) -> None:
        outcomes = iter(
            self.replayer.run([(model, each) for each in changes for model in self.models], "Trying remedies")
        )
        self.outcomes |= {change: [next(outcomes) for _ in self.models] for change in changes}

    @property
    def today(self) -> Replayed:
        return self.outcomes[WhatIf()][0]

    def _means_s(self, change: WhatIf) -> list[float]:
        return [
            _mean_s(each.wait_s, self.demand.scored & ~np.isnan(self.today.wait_s)) for each in self.outcomes[change]
        ]

    def size_curve(self) -> list[SizePoint]:
        nodes, points = sum(pool.nodes for pool in self.replayer.scenery.pools), []
        for change in sorted(self.outcomes, key=lambda change: change.added_nodes):
            if change == WhatIf(added_nodes=change.added_nodes) and not self._too_large(change):
                means_s, added = self._means_s(change), change.added_nodes
                point = SizePoint(
                    added_nodes=added,
                    nodes=nodes + added,
                    mean_wait_s=means_s[0],
                    mean_wait_range_s=(min(means_s), max(means_s)),
                    has_a_queue=any(has_a_queue(self.demand, each.wait_s) for each in self.outcomes[change]),
                )
                points.append(point)
        return points

    def nodes_for(self, wait_s: float) -> float | None:
        """The added nodes that bring the best model's mean wait down so far; None if those tried do not."""
        points = [point for point in self.size_curve() if point.added_nodes >= 0]
        waits_s = np.minimum.accumulate([point.mean_wait_s for point in points])
        if wait_s < waits_s[-1]:
            return None
        # Waits fall about exponentially with size.
        return float(np.interp(-np.log1p(wait_s), -np.log1p(waits_s), [point.added_nodes for point in points]))

    def growth_effect(self, growth: float, today_s: float | None) -> GrowthEffect:
        means_s = self._means_s(WhatIf())
        return GrowthEffect(
            growth=growth,
            mean_wait_s=means_s[0],
            mean_wait_range_s=(min(means_s), max(means_s)),
            has_a_queue=has_a_queue(self.demand, self.today.wait_s),
            today_s=today_s,
            nodes_to_keep_up=self.nodes_for(max(today_s or 0.0, NEGLIGIBLE_WAIT_S)),
        )

    def _too_large(self, change: WhatIf) -> int:
        return int((np.isnan(self.outcomes[change][0].wait_s) & ~np.isnan(self.today.wait_s)).sum())

    def _nodes_usd_per_year(self, nodes: float) -> float | None:
        each = self.cost.usd_per_hour if self.cost else None
        return 0.0 if not nodes else None if each is None else rent_usd(each, nodes * self.per_node, YEAR_S)

    def _changes(self, change: WhatIf) -> list[float]:
        """Under each model, for the whole log and for each half that had its share of the waiting."""
        scored, changes = self.demand.scored, []
        early = self.demand.jobs.arrival_s < np.median(self.demand.jobs.arrival_s[scored])
        for before, after in zip(self.outcomes[WhatIf()], self.outcomes[change], strict=True):
            both = scored & ~np.isnan(before.wait_s + after.wait_s)
            for rows in (both, both & early, both & ~early):
                if before.wait_s[rows].sum() >= _TELLING_SHARE * before.wait_s[both].sum():
                    before_s, after_s = _mean_s(before.wait_s, rows), _mean_s(after.wait_s, rows)
                    changes.append((after_s - before_s) / max(before_s, 1.0))
        return changes

    def _worse_off(self, change: WhatIf, rows: Mask) -> WorseOff | None:
        """A policy's fall in the mean can hide a team that pays for it. One model alone may show that by chance."""
        team = self.demand.jobs.team[rows]
        jobs = np.bincount(team)
        if not change.policy or np.count_nonzero(jobs) < 2:
            return None
        before_s, after_s = (  # by model, then by team
            np.array([np.bincount(team, each.wait_s[rows]) for each in self.outcomes[what_if]]) / np.maximum(jobs, 1)
            for what_if in (WhatIf(), change)
        )
        rise_s = after_s - before_s
        rises = (rise_s >= np.maximum(NOTABLE_RISE * before_s, NEGLIGIBLE_WAIT_S)).all(axis=0)
        if not (notable := rises & (jobs >= _FEWEST_JOBS_OF_A_TEAM)).any():
            return None
        worst = int((rise_s[0] * notable).argmax())
        return WorseOff(
            name=self.teams[worst] or "unknown",
            jobs=int(jobs[worst]),
            mean_wait_today_s=float(before_s[0, worst]),
            mean_wait_s=float(after_s[0, worst]),
        )

    def remedy(self, change: WhatIf, asked: bool) -> QueueRemedy:
        demand, before, after, changes = self.demand, self.today, self.outcomes[change][0], self._changes(change)
        both, years = demand.scored & ~np.isnan(before.wait_s + after.wait_s), max(demand.span_s, 1.0) / YEAR_S
        usual, least = np.percentile(demand.accelerators, [50, _LARGE_PERCENTILE])
        large = both & (demand.accelerators >= least) & (demand.accelerators > usual)
        rented = after.rented & demand.scored
        rented_s = (demand.accelerators * demand.jobs.run_s)[rented] / years
        rent = sum(rent_usd(self.rents[pool], 1, rented_s[rows].sum()) for pool, rows in groups(demand.pool[rented]))
        nodes_usd = self._nodes_usd_per_year(change.added_nodes)
        usd = None if nodes_usd is None or math.isnan(rent) else float(nodes_usd + rent)
        saved_hours = float((before.wait_s - after.wait_s)[both].sum() / HOUR_S / years)
        bought, each_usd = max(0, change.added_nodes) * self.per_node, self.cost.capital_usd if self.cost else None
        waits = WaitSummary.of(after.wait_s[both])
        remedy = QueueRemedy(
            what_if=change,
            asked=asked,
            mean_wait_s=waits.mean,
            wait_change=changes[0],
            wait_change_range=(min(changes), max(changes)),
            p90_change=_change(WaitSummary.of(before.wait_s[both]).p90, waits.p90),
            large_jobs_change=_change(_mean_s(before.wait_s, large), _mean_s(after.wait_s, large)),
            worse_off=self._worse_off(change, both),
            saved_job_hours_per_year=saved_hours,
            usd_per_year=usd,
            capital_usd=0.0 if not bought else each_usd and bought * each_usd,
            saved_job_hours_per_usd=saved_hours / usd if usd and usd > 0 else None,
            rented_accelerator_hours_per_year=float(rented_s.sum() / HOUR_S),
            preemptions=after.preemptions,
            too_large_jobs=self._too_large(change),
            fits_room=not bought or (bought <= self.room.accelerators if self.room else None),
        )
        most = max(point.added_nodes for point in self.size_curve())
        if change.added_nodes or remedy.wait_change >= 0 or not most:
            return remedy
        like = self.nodes_for(waits.mean or 0.0)
        nodes = most if like is None else like
        return replace(
            remedy,
            like_nodes=nodes,
            like_nodes_at_least=like is None,
            like_nodes_usd_per_year=self._nodes_usd_per_year(round(nodes)),
        )


def ranked(remedies: Sequence[QueueRemedy], *, overloaded: bool) -> list[QueueRemedy]:
    """Of the worthwhile, the free by their sure saving, then by saving for a dollar or for a node. Then the rest.

    In a pool that cannot keep up, an order only chooses who waits for ever, so it comes after what adds GPUs.
    """

    def place(remedy: QueueRemedy) -> tuple[float, float]:
        if not remedy.worthwhile:
            return 5 if remedy.fits_room is False else 4, remedy.sure_change
        if remedy.is_free and overloaded and remedy.what_if.policy != "one-pool" and not remedy.what_if.service_nodes:
            return 3.5, remedy.sure_change
        if remedy.is_free:
            return 0, remedy.sure_change - _SIMPLEST * (remedy.what_if.policy == "backfill")
        if remedy.saved_job_hours_per_usd is not None:
            return 1, -remedy.saved_job_hours_per_usd
        added = remedy.what_if.added_nodes
        return (2, remedy.wait_change / added) if added > 0 else (3, remedy.wait_change)

    return sorted(remedies, key=place)


def decide(
    trust: ReplayTrust, remedies: Sequence[QueueRemedy], growth: GrowthEffect | None, *, hides_a_queue: bool
) -> ClusterDecision:
    """`remedies` are ranked. `hides_a_queue` says that jobs may have waited in ways that the replay cannot see."""
    if trust.reproduces is False:
        return "unknown"
    if not (growth or trust).has_a_queue:
        return "unknown" if hides_a_queue else "no-queue"
    if not remedies or not remedies[0].worthwhile:
        return "no-remedy"
    best = remedies[0].what_if
    if best.added_nodes > 0:
        return "buy"
    return "rent" if best.rent_after_s is not None else "borrow" if best.service_nodes else "schedule"
