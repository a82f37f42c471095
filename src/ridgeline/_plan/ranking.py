"""Ranks the accelerators that a workload lists, each on its own cluster."""

from collections.abc import Callable, Sequence

from ridgeline._base.rerun import Settings
from ridgeline._plan.job import Run, best_placed
from ridgeline._plan.outcome import Choice, Offer, Remedy
from ridgeline._site.money import porting_millions
from ridgeline._site.ways import Way
from ridgeline._spec.workload import Workload

PlacedRuns = Sequence[tuple[Settings, Run]]


def _usd_per_million(run: Run) -> float | None:
    return run.money.chosen.usd_per_million if run.money.chosen else None


def _ranks(runs: Sequence[Run], figure: Callable[[Run], float | None]) -> list[int | None]:
    figures = [figure(run) if run.feasible else None for run in runs]
    ordered = sorted(value for value in figures if value is not None)
    return [None if value is None else ordered.index(value) + 1 for value in figures]


def _porting(run: Run, runs: Sequence[Run], porting_usd: float | None) -> float | None:
    """Against the cheapest CUDA part that can do the job."""
    cuda = [
        _usd_per_million(other) for other in runs if other.cluster.accelerator.software == "cuda" and other.feasible
    ]
    if porting_usd is None or run.cluster.accelerator.software == "cuda" or not run.feasible:
        return None
    return porting_millions(porting_usd, min(filter(None, cuda), default=None), _usd_per_million(run))


def _name(workload: Workload, run: Run) -> str:
    key = run.cluster.accelerator.key
    return key if sum(node.accelerator.key == key for node in workload.nodes) == 1 else run.cluster.node.key


def rank(workload: Workload, sized: Sequence[tuple[Settings, PlacedRuns]], goal: str) -> list[Choice]:
    """`sized` has the keys that pick each accelerator, and its runs. Once the best is rented, the site limits none."""

    def ranked(may_leave: bool) -> list[tuple[Run, Settings, PlacedRuns]]:
        runs = [best_placed([run for _, run in placed], may_leave=may_leave) for _, placed in sized]
        entries = [(run, picking, placed) for run, (picking, placed) in zip(runs, sized, strict=True)]
        return sorted(entries, key=lambda entry: entry[0].standing(goal))

    entries = ranked(may_leave=False)
    if entries[0][0].feasible and entries[0][0].money.rents:
        entries = ranked(may_leave=True)
    runs = [run for run, _, _ in entries]
    times = _ranks(runs, lambda run: run.wall_s)
    costs = _ranks(runs, lambda run: run.money.total_usd)
    energies = _ranks(runs, lambda run: run.energy_j)
    return [
        Choice(
            name=_name(workload, run),
            run=run,
            settings={**picking, **next(place for place, there in placed if there is run)},
            placed=[({**picking, **place}, there) for place, there in placed],
            time_rank=time,
            cost_rank=cost,
            energy_rank=energy,
            porting_millions=_porting(run, runs, workload.tables.cost.porting),
        )
        for (run, picking, placed), time, cost, energy in zip(entries, times, costs, energies, strict=True)
    ]


def offer(choice: Choice, settings: Settings, run: Run) -> Offer:
    way, quote = run.money.chosen or Way(""), run.money.quote
    vendor = {"cost.provider": quote.provider} if quote and quote.kind == "own" else {}
    return Offer(
        accelerator=choice.name,
        accelerators=run.cluster.accelerators,
        provider=way.provider,
        pay=run.money.pay,
        wall_s=run.wall_s,
        total_usd=run.money.total_usd,
        commit_usd=way.commit_usd,
        npv_usd=way.npv_usd,
        usd_per_accelerator_hour=way.usd_per_accelerator_hour,
        refusals=run.reasons,
        violations=run.refusals,
        off_site=run.money.rents and not choice.placed[0][1].facility.fits,
        settings={**settings, **run.job.pins(), **vendor, **({"cost.pay": way.name} if run.money.pay else {})},
    )


def offers(choices: Sequence[Choice], remedies: Sequence[Remedy], goal: str) -> list[Offer]:
    """Every accelerator, vendor and way to pay that was priced: the plan's own, then the best."""
    found = [
        (choice, settings, run)
        for choice in choices
        for settings, best in choice.placed
        for run in (best, *best.others)
        if run.fits_memory
    ]
    by_name = {choice.run.workload.names: choice for choice in choices}
    found += [(by_name[each.run.workload.names], each.settings, each.run) for each in remedies if each.retried]
    found.sort(key=lambda entry: (entry[2] is not choices[0].run, entry[2].standing(goal)))
    return [offer(*entry) for entry in found]
