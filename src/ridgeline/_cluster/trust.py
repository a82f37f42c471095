"""Replays the log as it ran under each plausible model, and measures how far each is from the waits that were seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.units import DAY_S, MINUTE_S
from ridgeline._cluster.demand import WEEK_S, QueueDemand
from ridgeline._cluster.levels import groups
from ridgeline._cluster.replay.rules import Integers
from ridgeline._cluster.runner import Replayer
from ridgeline._cluster.scenario import QueueModel, WhatIf
from ridgeline._cluster.waits import WaitSummary

MOST_ERROR = 0.5  # of a replay that reproduces the past
NEGLIGIBLE_WAIT_S = 5 * MINUTE_S
_NEGLIGIBLE_WEIGHTED_WAIT_S = 30 * MINUTE_S
_CLOSE_ERROR = 0.1  # past which other ways to backfill are tried
_PLAUSIBLE_MARGINS = (0.05, 0.25)  # of error over the best model's: as much again, within these
_MOST_PLAUSIBLE = 4

Period = Literal["day", "week", "month"]


@dataclass(frozen=True, kw_only=True)
class ModelFit:
    model: QueueModel
    mean_wait_s: float | None
    error: float | None  # the periods' misses in total waiting, added up, over all the waiting seen
    plausible: bool


@dataclass(frozen=True, kw_only=True)
class PeriodWaits:
    start_s: float
    jobs: int
    observed_s: float  # the mean
    simulated_s: float
    error: float | None


@dataclass(frozen=True, kw_only=True)
class ReplayTrust:
    """Waits here count from when a job was eligible. The best model comes first, and is the one that is shown."""

    jobs: int
    start_s: float
    span_s: float
    reproduces: bool | None  # None where the log has no start times
    error: float | None
    error_period: Period
    observed_wait_s: WaitSummary
    simulated_wait_s: WaitSummary
    observed_weighted_wait_s: float | None  # by GPU-hours
    has_a_queue: bool  # as seen, or as replayed
    period: Period
    periods: list[PeriodWaits]
    models: list[ModelFit]
    full_service_change: float | None  # in the best model's mean wait, were no node ever out of service

    @property
    def plausible(self) -> list[QueueModel]:
        return [fit.model for fit in self.models if fit.plausible]


def weighted_wait_s(demand: QueueDemand, wait_s: Array) -> float | None:
    """By GPU-hours."""
    rows = demand.scored & (wait_s >= 0)
    weights = (demand.accelerators * demand.jobs.run_s)[rows]
    return float(np.average(wait_s[rows], weights=weights)) if weights.sum() else None


def has_a_queue(demand: QueueDemand, wait_s: Array) -> bool:
    """A crowd of small jobs that start at once must not hide the few that do the work."""
    mean_s, weighted_s = WaitSummary.of(wait_s[demand.scored]).mean, weighted_wait_s(demand, wait_s)
    return (mean_s or 0.0) >= NEGLIGIBLE_WAIT_S or (weighted_s or 0.0) >= _NEGLIGIBLE_WEIGHTED_WAIT_S


def _period_starts_s(demand: QueueDemand, period: Period) -> Integers:
    times_s = demand.jobs.arrival_s + int(demand.origin_s)
    if period == "month":
        return times_s.astype("datetime64[s]").astype("datetime64[M]").astype("datetime64[s]").astype(np.int64)
    length_s, first_s = int(WEEK_S if period == "week" else DAY_S), int(demand.origin_s // DAY_S * DAY_S)
    return (times_s - first_s) // length_s * length_s + first_s


def _error(demand: QueueDemand, wait_s: Array, period: Period) -> float | None:
    """Waits of a few minutes are no miss, however short those seen."""
    rows = demand.scored & ~np.isnan(wait_s)
    if not demand.is_observed or not rows.any():
        return None
    place = np.unique(_period_starts_s(demand, period)[rows], return_inverse=True)[1]
    misses_s = np.bincount(place, (wait_s - demand.observed_wait_s)[rows])
    least_s = 1.0 if has_a_queue(demand, demand.observed_wait_s) else NEGLIGIBLE_WAIT_S * rows.sum()
    return float(np.abs(misses_s).sum() / max(demand.observed_wait_s[rows].sum(), least_s))


def period_waits(demand: QueueDemand, wait_s: Array, period: Period) -> list[PeriodWaits]:
    rows, periods = np.flatnonzero(demand.scored & ~np.isnan(wait_s)), []
    for start_s, some in groups(_period_starts_s(demand, period)[rows]):
        seen_s, replayed_s = float(demand.observed_wait_s[rows[some]].mean()), float(wait_s[rows[some]].mean())
        error = replayed_s / seen_s - 1 if seen_s else None
        periods.append(
            PeriodWaits(start_s=start_s, jobs=len(some), observed_s=seen_s, simulated_s=replayed_s, error=error)
        )
    return periods


def fit_models(replayer: Replayer, schedulers: Sequence[str]) -> ReplayTrust:
    demand, scenery = replayer.demand, replayer.scenery
    has_caps = any(caps != scenery.given_caps for caps in scenery.inferred_caps)
    models = [QueueModel(*each) for each in product(schedulers, {False, has_caps}, {False, any(scenery.daily)})]
    error_period: Period = "week" if demand.span_s >= 3 * WEEK_S else "day"
    period: Period = "month" if demand.span_s >= 8 * WEEK_S else error_period
    waits_s, errors = dict[QueueModel, Array](), dict[QueueModel, float | None]()

    def fit(some: Sequence[QueueModel]) -> None:
        for model, replayed in zip(some, replayer.run([(model, WhatIf()) for model in some], "Replaying"), strict=True):
            waits_s[model], errors[model] = replayed.wait_s, _error(demand, replayed.wait_s, error_period)

    fit(models)
    if min(error or 0.0 for error in errors.values()) > _CLOSE_ERROR:
        backfilling = [model for model in models if model.scheduler == "backfill"]
        fit([replace(model, reserves=way) for way in ("all-nodes", "nothing") for model in backfilling])
        models = list(errors)
    models.sort(key=lambda model: round(errors[model] or 0.0, 2))  # among equals, the one that infers least
    best, least = models[0], errors[models[0]]
    most = (least or 0.0) + np.clip(least or 0.0, *_PLAUSIBLE_MARGINS)
    near = [model for model in models if (errors[model] or 0.0) <= most]
    # Each scheduler's best comes before a second of any, so that the range does not rest on one.
    firsts = {model.scheduler: model for model in reversed(near)}.values()
    plausible = sorted(near, key=lambda model: model not in firsts)[:_MOST_PLAUSIBLE]
    means_s = {model: WaitSummary.of(waits_s[model][demand.scored]).mean for model in models}
    best_s, in_service_s = means_s[best], means_s[replace(best, daily_capacity=False)]
    return ReplayTrust(
        full_service_change=(in_service_s or 0.0) / best_s - 1 if best.daily_capacity and best_s else None,
        jobs=int(demand.scored.sum()),
        start_s=demand.origin_s,
        span_s=demand.span_s,
        reproduces=None if least is None else least <= MOST_ERROR,
        error=least,
        error_period=error_period,
        observed_wait_s=WaitSummary.of(demand.observed_wait_s[demand.scored & ~np.isnan(waits_s[best])]),
        simulated_wait_s=WaitSummary.of(waits_s[best][demand.scored]),
        observed_weighted_wait_s=weighted_wait_s(demand, demand.observed_wait_s),
        has_a_queue=has_a_queue(demand, demand.observed_wait_s) or has_a_queue(demand, waits_s[best]),
        period=period,
        periods=period_waits(demand, waits_s[best], period) if demand.is_observed else [],
        models=[
            ModelFit(
                model=model,
                mean_wait_s=means_s[model],
                error=errors[model],
                plausible=model in plausible,
            )
            for model in models
        ],
    )
