"""Remedies are reruns: each changes keys of the workload file, and follows the whole chain again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgeline._base import show
from ridgeline._base.quantity import Quantity
from ridgeline._base.rerun import Settings, reruns
from ridgeline._base.units import YEAR_S
from ridgeline._plan.advice.hardware import upgrades
from ridgeline._plan.advice.site import shrunk, site_trials
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.outcome import Choice, Futility, Remedy
from ridgeline._plan.placement import site_of
from ridgeline._plan.trial import Trial, rounded_up
from ridgeline._spec.facility_figures import Figures

_ROUNDING = 1.006  # so that three figures never round a time down
_HOPELESS_S = 1000 * YEAR_S
_LEAST_GAIN = 1.01  # of speed or of cost
_LEAST_PAID_GAIN = 1.05  # of speed, for a change that costs more than this


def _eased(run: Run) -> Iterator[Trial]:
    """The nearest that can be had, where a budget or a deadline is missed."""
    unmet, wanted = run.screening.unmet, run.workload.tables.requirements
    if "deadline" in unmet and run.wall_s and not run.endless:
        done = show.duration((run.start_s + run.wall_s) * _ROUNDING)
        yield Trial(f"Allow {done}", {"requirements.deadline": done})
    if "budget" in unmet and (usd := run.money.total_usd):
        more = Quantity(rounded_up(usd, figures=3), "USD")
        yield Trial(f"Raise the budget to {more}", {"requirements.budget": more.setting()})
        if wanted.deadline and run.ends:
            freed: Settings = {"requirements.deadline": None, "requirements.goal": "fastest"}
            yield Trial(
                "Keep to the budget, on {accelerators} accelerators", freed, "gives up the deadline", pinned=False
            )
        if run.workload.tables.cost.pay and not site_of(run.workload).given(("power_limit", "cooling")):
            yield Trial("Pay in the cheapest way", {"cost.pay": None})
        yield Trial("Rent spot capacity", {"cost.pay": "spot"}, "nobody guarantees it")


def _trials(run: Run, sized_by: SizedBy, compared: bool) -> Iterator[Trial]:
    """What lifts a limit that is exceeded; or, if none is, whatever might make the run faster."""
    if not run.fits_memory:
        yield from run.job.trials_to_fit(run)
        return
    yield from site_trials(run, sized_by)
    if run.facility.fits:
        yield from _eased(run)
        yield from run.job.trials(run, sized_by)
        if not (compared or sized_by == "room" or run.money.already_owned):
            yield from upgrades(run, sized_by)


def _remedy(base: Run, trial: Trial, settings: Settings, run: Run) -> Remedy:
    equipment_usd, figures = None, Figures("cost", base.workload.tables.cost)
    caveat = trial.caveat
    if trial.purchase and run.money.rents:
        caveat = "ask the provider, whose price for it is not in the cost"
    elif (purchase := trial.purchase) and (units := purchase.units(run.facility)):
        equipment_usd = units * figures.get(purchase.key, purchase.case)
        if run.cluster.accelerators == base.cluster.accelerators:  # the bill may hold some of it already
            equipment_usd = max(equipment_usd - (run.money.capital_usd or 0.0) + (base.money.capital_usd or 0.0), 0.0)
    speedup = base.wall_s / run.wall_s if base.wall_s and run.wall_s else None
    usd, before_usd = run.money.total_usd, base.money.total_usd
    free = usd and before_usd and usd <= before_usd and not (caveat or equipment_usd)
    return Remedy(
        dominates=bool(free and base.ends and base.feasible and run.feasible and (speedup or 0.0) >= _LEAST_PAID_GAIN),
        change=trial.change.replace("{accelerators}", f"{run.cluster.accelerators:,}"),
        settings=settings,
        run=run,
        speedup=speedup,
        cost_change=usd / before_usd - 1 if usd is not None and before_usd else None,
        caveat=caveat,
        equipment_usd=equipment_usd,
        assumptions=figures.used,
    )


def _futility(base: Run, remedy: Remedy) -> Futility:
    speedup = remedy.speedup or 1.0
    if remedy.run.refusals_beyond(base):
        return "refused"
    if speedup * _LEAST_GAIN < 1:
        return "slower"
    return "dear" if speedup > _LEAST_GAIN and remedy.run.money.total_usd and base.money.total_usd else "no-gain"


def _helps(base: Run, remedy: Remedy) -> bool:
    if len(remedy.run.refusals) != len(base.refusals):
        return len(remedy.run.refusals) < len(base.refusals)
    if any(stage.exceeded for stage in remedy.run.stages.values()):
        return remedy.run.bottleneck != base.bottleneck and not base.fits_memory
    cost_usd, before_usd = remedy.run.money.total_usd, base.money.total_usd
    dearer = cost_usd / before_usd if cost_usd and before_usd else 1.0
    if remedy.equipment_usd and base.money.capital_usd:
        dearer *= 1 + remedy.equipment_usd / base.money.capital_usd
    unmet = set(base.screening.unmet)
    if unmet - {"deadline"} or (remedy.run.wall_s or 0.0) > _HOPELESS_S:  # speed alone is no step toward these
        return unmet == {"budget"} and dearer * _LEAST_GAIN < 1
    if not base.ends and remedy.run.feasible and dearer * _LEAST_GAIN < 1:
        return True
    return (remedy.speedup or 0.0) >= (_LEAST_PAID_GAIN if dearer > _LEAST_PAID_GAIN else _LEAST_GAIN)


def _at_the_count_that_fits(base: Run, others: Sequence[Choice]) -> Iterator[Remedy]:
    """An accelerator that the site rules out at the file's count may still be the best at a smaller one."""
    tried = [(choice, trial) for choice in others for trial in shrunk(choice.run)]
    for (choice, trial), run in reruns(lambda pair: pair[0].run.changed(pair[1].settings), tried):
        moved = replace(trial, change=f"Take {run.cluster.accelerators:,} x {choice.name}, which fit the site")
        remedy = _remedy(base, moved, {**choice.settings, **trial.settings}, run)
        cheaper = (run.money.total_usd or math.inf) * _LEAST_GAIN < (base.money.total_usd or 0.0)
        if run.feasible and (cheaper or _helps(base, remedy)):
            yield replace(remedy, retried=True)


def find_remedies(choices: Sequence[Choice], sized_by: SizedBy) -> tuple[list[Remedy], list[Remedy]]:
    """Those that help, feasible and fastest first, and the usual purchases that would not.

    The accelerator, its place and its count are pinned, so that a remedy changes one thing.
    """
    base, chosen = choices[0].run, choices[0].settings
    helpful, useless, shrank, pins = list(_at_the_count_that_fits(base, choices[1:])), [], False, base.job.pins()

    def settings(trial: Trial) -> Settings:
        return {**chosen, **(pins if trial.pinned else {}), **trial.settings}

    trials = (trial for trial in _trials(base, sized_by, compared=len(choices) > 1) if not (trial.shrinks and shrank))
    for trial, run in reruns(lambda trial: base.changed(settings(trial)), trials):
        remedy = _remedy(base, trial, settings(trial), run)
        if run.feasible if trial.shrinks else _helps(base, remedy):
            helpful.append(remedy)
            shrank |= trial.shrinks
        elif trial.purchase and base.money.rents:  # a renter is not tempted to buy equipment
            continue
        elif trial.tempting and (base.feasible or (remedy.speedup or 0.0) < _LEAST_GAIN):
            useless.append(replace(remedy, futility=_futility(base, remedy)))

    def order(remedy: Remedy) -> tuple[float, ...]:
        """A sized fleet and a way round the site gain by being cheaper, and an owner would rather buy nothing."""
        buys = base.money.already_owned and not remedy.run.money.already_owned
        cost_usd = remedy.run.money.total_usd or math.inf
        first_usd = cost_usd if sized_by == "load" or not base.facility.fits else 0.0
        return not remedy.run.feasible, buys, first_usd, -(remedy.speedup or 0.0), cost_usd

    return sorted(helpful, key=order), useless
