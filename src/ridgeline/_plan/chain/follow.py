"""Takes a job's demand through the room, the bill and the requirements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from ridgeline._base import show
from ridgeline._plan.job import Job, Run
from ridgeline._plan.placement import site_of, start_s
from ridgeline._plan.stage import STAGES, Stage, StageName
from ridgeline._site.facility import Facility, Limit, LimitKind, plan_facility
from ridgeline._site.money import Money, plan_money
from ridgeline._site.requirements import screen
from ridgeline._site.siting import redundancy
from ridgeline._spec.facility_figures import Figures
from ridgeline._spec.price_list import Price
from ridgeline._spec.site import Cost

# The measure of each limit, and the words that follow its figure.
_LIMITS: dict[LimitKind, tuple[str, str]] = {
    "meter": ("at the meter", "provisioned at the meter"),
    "rack": ("heat of a rack", "a rack"),
    "room": ("heat of the room", "of heat"),
    "floor": ("racks", "on the floor"),
}


def _site_stage(limit: Limit, wall_s: float, slowed_by: str) -> Stage:
    measure, what = _LIMITS[limit.kind]
    shown = partial(show.plural, noun="rack") if limit.kind == "floor" else show.power
    if limit.refusal:
        note = show.opening(limit.refusal)
    elif limit.demand is None:
        note = "Its power is not published"
    else:
        note = f"{shown(limit.demand)} {what}, "
        note += f"of {shown(limit.capacity)}" if limit.capacity else "and the file states no limit"
    if wall_s > 0:
        note += f"; {slowed_by} adds {show.duration(wall_s)}"
    return Stage(
        limit.demand,
        limit.capacity,
        measure,
        "racks" if limit.kind == "floor" else "W",
        wall_s=wall_s,
        exceeded=limit.exceeded,
        note=f"{note}.",
    )


def _quotes(job: Job) -> Sequence[Price | None]:
    wanted = job.workload.tables.cost.provider
    quotes = job.basis.prices.quotes(job.demand.cluster.accelerator.key)
    return [quote for quote in quotes if not wanted or quote.provider.casefold() == wanted.casefold()] or [None]


def _priced(job: Job, facility: Facility) -> Iterator[Money]:
    """At each vendor's prices."""
    tables, demand, cost = job.workload.tables, job.demand, job.workload.tables.cost
    target = None if demand.run_s else tables.requirements.availability

    @cache
    def spot_stretch(lifetime_s: float) -> float:
        return (job.on_spot(lifetime_s).wall_s or 1.0) / (job.wall_s or 1.0)

    for quote in _quotes(job):
        yield plan_money(
            demand.cluster,
            facility,
            job.basis.prices,
            quote,
            cost.model_copy(update={"load": demand.load}) if demand.load else cost,
            run_s=demand.run_s,
            units_per_s=demand.units_per_s and demand.units_per_s * demand.load_fill,
            unit=demand.unit,
            spot_stretch=spot_stretch if demand.run_s else None,
            sites=redundancy(tables.site, target).sites if target else 1,
        )


def _ways(cost: Cost) -> tuple[str, ...]:
    """Those that the file leaves open. Nobody guarantees spot capacity, so it is taken only when asked for."""
    if cost.pay == "rented":
        return "on-demand", "reserved"
    if cost.pay:
        return (cost.pay,)
    return ("owned",) if cost.already_owned else ("on-demand", "reserved", "owned")


def _run(job: Job, facility: Facility, house: Callable[..., Facility], money: Money) -> Run:
    workload, demand, way, done_s = job.workload, job.demand, money.pay, None
    if demand.run_s is None:  # the price needed full load, and a service's energy follows its use
        house = partial(house, use=money.utilization)
        facility = house(demand.cluster, site_of(workload))
    else:
        if workload.tables.cost.pay == "spot":
            job = job.on_spot(Figures("cost", workload.tables.cost).get("spot_lifetime"))
        done_s = start_s(workload, way) + (job.wall_s or 0.0)
    stages: dict[StageName, Stage] = {
        "power": _site_stage(facility.power, demand.slowed_s[0], "the power cap"),
        "cooling": _site_stage(facility.cooling, demand.slowed_s[1], "thermal throttling"),
        **job.stages,
    }
    part, wanted, power_w = demand.cluster.accelerator, workload.tables.requirements, facility.provisioned_meter_w
    return Run(
        job=job,
        stages={name: stages[name] for name in STAGES},
        facility=facility,
        house=house,
        money=money,
        screening=screen(part, wanted, power_w=power_w, run_s=done_s, cost_usd=money.total_usd),
    )


def follow_chain(job: Job) -> Run:
    """From the best vendor, and paid for in the best way."""
    workload, demand = job.workload, job.demand
    house = partial(
        plan_facility,
        busy_share=demand.busy_share,
        accelerator_w=demand.accelerator_w,
        step_s=demand.step_s,
        spare_nodes=demand.spare_nodes,
    )
    facility = house(demand.cluster, site_of(workload))
    quoted = list(_priced(job, facility))
    offers = [replace(money, chosen=money.ways[way]) for money in quoted for way in _ways(workload.tables.cost)]
    priced = [money for money in offers if money.total_usd is not None] or [replace(quoted[0], chosen=None)]
    best, *others = sorted(
        (_run(job, facility, house, money) for money in priced), key=lambda run: run.standing("cheapest")
    )
    return replace(best, others=others)
