"""What failures and checkpoints add to a run.

Failures arrive at random and may strike a checkpoint or a restart too. The formulas are exact for that process, so
they hold when a checkpoint outlasts the time between failures, where Young's square root does not.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ridgeline._base.units import DAY_S
from ridgeline._cost.constants import Constants

REFERENCE_NODE = 8  # accelerators in the nodes for which failure rates are published
_SPARES_SUFFICE = 0.99
_LARGEST_EXPONENT = 100.0  # a run that needs e^100 tries never ends; past this, floats would overflow


@dataclass(frozen=True, kw_only=True)
class Saving:
    """How a job saves its state and gets it back."""

    blocking_s: float  # training stands still
    background_s: float = 0.0  # training goes on, and the checkpoint cannot be used yet
    restart_s: float  # from a failure to the next step, reading the checkpoint included
    interval_s: float | None = None  # of work between checkpoints; None for the best


@dataclass(frozen=True, kw_only=True)
class RunTime:
    work_s: float
    wall_s: float  # expected
    deviation_s: float  # by chance alone
    mtbf_s: float
    interval_s: float

    @property
    def goodput(self) -> float:
        return self.work_s / self.wall_s

    @property
    def failures(self) -> float:
        return self.wall_s / self.mtbf_s


def default_node_mtbf_s(constants: Constants) -> float:
    """For a node of `REFERENCE_NODE` accelerators."""
    return 1000 * DAY_S / constants.get("failures.per_thousand_node_days")


def _grown(exponent: float) -> float:
    return math.expm1(min(exponent, _LARGEST_EXPONENT))


def best_interval_s(blocking_s: float, mtbf_s: float) -> float:
    """Solves x = 1 - exp(-x - blocking / mtbf) for x = interval / mtbf, by Newton's method from Young's estimate."""
    cost = max(blocking_s / mtbf_s, 1e-15)
    share = min(1.0, math.sqrt(2 * cost))
    for _ in range(8):
        reached = -math.expm1(-share - cost)
        share -= (share - reached) / reached
    return share * mtbf_s


def _relative_variance(saving: Saving, period_s: float, mtbf_s: float, periods: float) -> float:
    """Of the wall time, by the central limit theorem for renewals: each failure starts a new cycle."""
    period, lead = period_s / mtbf_s, (saving.restart_s + saving.background_s) / mtbf_s
    lost = -math.expm1(-period)
    saved = math.exp(-min(lead + period, _LARGEST_EXPONENT)) / lost  # checkpoints in the mean cycle
    return max(0.0, (2 - lost) / lost - 2 * saved * (lead + period / lost)) / periods


def run_time(work_s: float, saving: Saving, mtbf_s: float) -> RunTime:
    """The wall time of `work_s` of training, up to the moment at which its last checkpoint is safe."""
    wanted_s = saving.interval_s or best_interval_s(saving.blocking_s, mtbf_s)
    interval_s = min(work_s, max(wanted_s, saving.background_s - saving.blocking_s))  # one write at a time
    periods, period_s = work_s / interval_s, interval_s + saving.blocking_s
    lag = _grown(saving.background_s / mtbf_s)
    tries = periods * (1 + lag) * _grown(period_s / mtbf_s) + lag
    wall_s = mtbf_s * (1 + _grown(saving.restart_s / mtbf_s)) * tries
    deviation_s = wall_s * math.sqrt(_relative_variance(saving, period_s, mtbf_s, periods))
    return RunTime(work_s=work_s, wall_s=wall_s, deviation_s=deviation_s, mtbf_s=mtbf_s, interval_s=interval_s)


def finish_range_s(
    run: RunTime, saving: Saving, speed_range: tuple[float, float], constants: Constants
) -> tuple[float, float]:
    """An 80% range that joins three doubts: the step time (low and high, as ratios), the failure rate, and luck."""
    luck = NormalDist().inv_cdf(0.9) * run.deviation_s / run.wall_s
    doubt = constants.get("failures.rate_doubt")

    def spread(speed: float, mtbf_s: float) -> float:
        return math.hypot(math.log(speed), math.log(run_time(run.work_s, saving, mtbf_s).wall_s / run.wall_s), luck)

    low_s = run.wall_s / math.exp(spread(speed_range[0], run.mtbf_s * doubt))
    return max(low_s, run.work_s * speed_range[0]), run.wall_s * math.exp(spread(speed_range[1], run.mtbf_s / doubt))


def spares(mtbf_s: float, nodes: float, constants: Constants) -> int:
    """Spare nodes, up to those that suffice 99% of the time. The number away for repair follows Poisson's law.

    One more pays only while the whole cluster would wait for it over 1 / `nodes` of the time.
    """
    mean, enough = constants.get("failures.repair_s") / mtbf_s, min(_SPARES_SUFFICE, 1 - 1 / nodes)
    if enough <= 0:
        return 0
    if mean > 500:  # exp(-mean) underflows, and the normal law is as good
        return math.ceil(NormalDist(mean, math.sqrt(mean)).inv_cdf(enough))
    count, chance = 0, math.exp(-mean)
    covered = chance
    while covered < enough:
        count += 1
        chance *= mean / count
        covered += chance
    return count
