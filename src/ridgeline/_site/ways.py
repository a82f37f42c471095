"""One way to pay for a fleet: a part that is paid whatever its use, and a part that follows the use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline._base.units import HOUR_S, YEAR_S
from ridgeline._site.cash import CashYear, Payment, cash_flow, level_usd, npv_usd, running, total_usd


@dataclass(frozen=True)
class Way:
    """Every figure is None where its price is unknown. Totals count the cost of capital; `cash_flow` does not."""

    name: str
    provider: str | None = None
    usd_per_hour: float | None = None  # of the whole fleet, if it is always busy
    usd_per_accelerator_hour: float | None = None  # for each hour of use, so idle hours raise it
    horizon_usd: float | None = None
    run_usd: float | None = None  # None too for a service, which has no end
    usd_per_million: float | None = None  # tokens, samples or inferences
    run_s: float | None = None  # longer on spot, which is interrupted
    break_even: float | None = None  # the utilization above which it beats on-demand; above 1 it never does
    idle_and_full_usd: tuple[float, float] | None = None  # over the horizon, never used and always busy
    commit_usd: float | None = None  # that signing binds: the purchase, or one term of a reservation
    term_s: float | None = None  # for which it binds
    npv_usd: float | None = None
    cash_usd: float | None = None  # the sum of `cash_flow`
    payments: Sequence[Payment] = ()

    @property
    def cash_flow(self) -> Sequence[CashYear]:
        return cash_flow(self.payments)

    @property
    def total_usd(self) -> float | None:
        return self.horizon_usd if self.run_usd is None else self.run_usd


@dataclass(frozen=True, kw_only=True)
class FleetUse:
    """How the fleet is used, which is the same however it is paid for."""

    accelerators: int  # that are paid for: spares and every site included
    horizon_s: float
    utilization: float
    run_s: float | None
    only_this_run: bool  # no other work was stated, so a commitment is charged whole to this run
    units_per_s: float | None
    interest: float


@dataclass(frozen=True, kw_only=True)
class Tariff:
    provider: str
    standing: Sequence[Payment] = ()  # over the horizon
    standing_for_the_run: Sequence[Payment] | None = None  # where one run can commit to less
    busy_usd_per_year: float = 0.0
    trend: float = 0.0  # of that, a year
    stretch: float = 1.0  # of the time, by interruptions
    commit_usd: float = 0.0
    term_s: float | None = None

    def busy(self, span_s: float, share: float = 1.0) -> list[Payment]:
        return running(self.busy_usd_per_year * self.stretch * share, span_s, self.trend)

    def line(self, usage: FleetUse) -> tuple[float, float]:
        """What is paid over the horizon whatever the use, and what full use adds."""
        level = usage.interest, usage.horizon_s
        return level_usd(self.standing, *level), level_usd(self.busy(usage.horizon_s), *level)


def reservation(provider: str, usd_per_year: float, term_s: float, trend: float, usage: FleetUse) -> Tariff:
    """Whole terms are paid for, each at the price of its first day."""

    def covering(span_s: float) -> list[Payment]:
        return running(usd_per_year, math.ceil(span_s / term_s - 1e-9) * term_s or term_s, trend, term_s)

    return Tariff(
        provider=provider,
        standing=covering(usage.horizon_s),
        standing_for_the_run=covering(usage.run_s or usage.horizon_s),
        commit_usd=usd_per_year * term_s / YEAR_S,
        term_s=term_s,
    )


def break_even(line: tuple[float, float], rent_usd: float) -> float:
    """`rent_usd` rents the fleet for the whole horizon."""
    standing_usd, busy_usd = line
    return standing_usd / (rent_usd - busy_usd) if rent_usd > busy_usd else math.inf


def price_way(name: str, tariff: Tariff | None, usage: FleetUse, on_demand: Tariff | None) -> Way:
    if tariff is None:
        return Way(name)
    line, run_s, used_s = tariff.line(usage), usage.run_s, usage.utilization * usage.horizon_s
    payments = [*tariff.standing, *tariff.busy(usage.horizon_s, usage.utilization)]
    horizon_usd = line[0] + usage.utilization * line[1]
    if usage.only_this_run and run_s and (tariff.standing_for_the_run or not tariff.standing):
        payments = [*(tariff.standing_for_the_run or ()), *tariff.busy(run_s)]  # rent ends with the run
        horizon_usd = total_usd(payments)
    usd_per_s = horizon_usd / used_s
    return Way(
        name=name,
        provider=tariff.provider,
        usd_per_hour=(line[0] + line[1] / tariff.stretch) / usage.horizon_s * HOUR_S,
        usd_per_accelerator_hour=usd_per_s * HOUR_S / usage.accelerators / tariff.stretch,
        horizon_usd=horizon_usd,
        run_usd=run_s and usd_per_s * run_s,
        usd_per_million=usd_per_s / usage.units_per_s * 1e6 if usage.units_per_s else None,
        run_s=run_s and run_s * tariff.stretch,
        break_even=break_even(line, on_demand.line(usage)[1]) if line[0] and on_demand else None,
        idle_and_full_usd=(line[0], sum(line)),
        commit_usd=tariff.commit_usd,
        term_s=tariff.term_s,
        npv_usd=npv_usd(payments, usage.interest),
        cash_usd=total_usd(payments),
        payments=payments,
    )
