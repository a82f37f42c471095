"""Plans of several workloads side by side, with the keys in which their files differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ridgeline._base.option_table import OptionTable
from ridgeline._plan.job import Violation
from ridgeline._plan.outcome import Plan
from ridgeline._plan.stage import StageName


@dataclass(frozen=True, kw_only=True)
class ComparedPlan:
    name: str  # the file's, or its place in the list
    differs: dict[str, object]  # by key, in base units; None where it is left out
    model: str
    feasible: bool
    accelerator: str
    accelerators: int
    provider: str | None
    pay: str | None
    wall_s: float | None  # of the run, or of the mean request
    total_usd: float | None  # of the run, or of a service over `horizon_s`
    horizon_s: float | None  # None for a run
    commit_usd: float | None
    provisioned_power_w: float | None
    bottleneck: StageName
    refusals: list[str]
    violations: list[Violation]


Leaders = tuple[ComparedPlan, ComparedPlan]


def _keys(table: OptionTable, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in vars(table).items():
        if isinstance(value, OptionTable):
            yield from _keys(value, f"{prefix}{name}.")
        elif value != table.options[name].default:
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, tuple) else value


def compare(plans: Sequence[Plan]) -> list[ComparedPlan]:
    given = [dict(_keys(plan.workload.tables)) for plan in plans]
    every = dict.fromkeys(key for keys in given for key in keys if not key.startswith("proposal."))
    differing = [key for key in every if any(keys.get(key) != given[0].get(key) for keys in given)]
    paths = [plan.workload.path for plan in plans]
    spellings = [[path.stem for path in paths], list(map(str, paths)), [str(n + 1) for n in range(len(paths))]]
    names = next(names for names in spellings if len(set(names)) == len(names))
    return [
        ComparedPlan(
            name=name,
            differs={key: keys.get(key) for key in differing},
            model=plan.workload.model.name,
            feasible=plan.run.feasible,
            accelerator=plan.choices[0].name,
            accelerators=plan.run.cluster.accelerators,
            provider=plan.run.money.provider,
            pay=plan.run.money.pay,
            wall_s=plan.run.wall_s if plan.run.fits_memory else None,
            total_usd=plan.run.money.total_usd if plan.run.fits_memory else None,
            horizon_s=None if plan.run.ends else plan.run.money.horizon_s,
            commit_usd=plan.decision.commit_usd,
            provisioned_power_w=plan.run.facility.provisioned_meter_w,
            bottleneck=plan.run.bottleneck,
            refusals=plan.run.reasons,
            violations=plan.run.refusals,
        )
        for name, keys, plan in zip(names, given, plans, strict=True)
    ]


def leaders(plans: Sequence[ComparedPlan]) -> Leaders | None:
    """The cheapest and the fastest of the feasible. None without a price, or where a run's would meet a service's."""
    feasible = [plan for plan in plans if plan.feasible]
    priced = [plan for plan in feasible if plan.total_usd is not None]
    if not priced or len({plan.horizon_s for plan in feasible}) > 1:
        return None
    return min(priced, key=lambda plan: plan.total_usd or 0.0), min(feasible, key=lambda plan: plan.wall_s or 0.0)
