"""Which assumptions move the answer most: each is made a quarter lower, then a quarter higher, and the run repeated."""

from collections.abc import Iterable, Iterator

from ridgeline._base.quantity import Quantity
from ridgeline._base.rerun import reruns
from ridgeline._plan.job import Run
from ridgeline._plan.outcome import Sensitivity
from ridgeline._spec.assumption import Assumption

_FACTORS = (0.75, 1.25)
_LEAST_CHANGE = 0.002
_OF_RENTING = ("cost.on_demand", "cost.reserved_share", "cost.spot_share", "cost.spot_lifetime")
# Changing one of these asks another question, and does not test a doubt.
_NOT_DOUBTS = ("cluster.spare_nodes", "cost.horizon", "cost.hardware_life", "cost.term", "data.files", "data.samples")


def _changes(base: Run, start: Run, end: Run) -> tuple[float, float]:
    """Of time and of cost, from `start` to `end`, as shares of the plan's own."""

    def change(whole: float | None, before: float | None, after: float | None) -> float:
        return (after - before) / whole if whole and before and after else 0.0

    times, costs = zip(*((run.wall_s, run.money.total_usd) for run in (base, start, end)), strict=True)
    return change(*times), change(*costs)


def _scaled(base: Run, key: str, figure: Quantity) -> dict[float, Run]:
    """A run keeps its hardware, and a service is sized again. A share over 100% or a PUE under 1 is left out."""
    held = base.job.pins() if base.ends else {}
    runs = {}
    for factor, run in reruns(lambda factor: base.changed({**held, key: figure.setting(factor)}), (*_FACTORS, 1.0)):
        runs[factor] = run
        if len(runs) == len(_FACTORS) and not any(any(_changes(base, base, end)) for end in runs.values()):
            break
    return runs


def _doubts(base: Run) -> Iterator[tuple[Assumption, dict[float, Run]]]:
    """Each default, with reruns by factor. One is at the figure itself, since a key may mean more than its default."""
    money, entries = base.money, list(dict.fromkeys(base.assumptions))
    if money.rent_usd_per_hour and base.workload.tables.cost.on_demand is None:
        rent = Quantity(money.rent_usd_per_hour, "USD")
        entries.insert(0, Assumption("Rent, an hour", rent, key="cost.on_demand"))
    skipped: tuple[str, ...] = (f"{base.workload.job_table}.", *_NOT_DOUBTS)
    if money.only_this_run:
        skipped += ("cost.utilization",)
    if money.rents:  # the provider's concerns, and what owning would take: flips cover those
        entries = [entry for entry in entries if entry in base.job.assumptions or entry.key in _OF_RENTING]
    for entry in entries:
        if entry.key and not entry.key.startswith(skipped) and isinstance(entry.value, Quantity):
            yield entry, _scaled(base, entry.key, entry.value)


def _sensitivity(base: Run, entry: Assumption, start: Run, ends: Iterable[Run]) -> Sensitivity:
    times, costs = zip(*(_changes(base, start, end) for end in ends), strict=True)
    assert isinstance(entry.value, Quantity)
    return Sensitivity(
        what=entry.what,
        key=entry.key,
        value=str(entry.value),
        amount=entry.value.amount,
        unit=entry.value.unit,
        time_change=(min(times), max(times)),
        cost_change=(min(costs), max(costs)) if base.money.total_usd else None,
    )


def sensitivities(base: Run) -> list[Sensitivity]:
    found = [_sensitivity(base, own[0], base, own[1:])] if (own := base.job.at_range_ends()) else []
    found += [_sensitivity(base, entry, runs[1.0], runs.values()) for entry, runs in _doubts(base) if 1.0 in runs]
    return sorted((entry for entry in found if entry.size >= _LEAST_CHANGE), key=lambda entry: -entry.size)
