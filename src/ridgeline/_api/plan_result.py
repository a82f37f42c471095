"""The result of `plan`: its fields are the keys of `--json`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ridgeline._api.assumed import AssumedValue, assumed_values
from ridgeline._api.result import Result
from ridgeline._base.categories import Category
from ridgeline._base.rerun import Settings
from ridgeline._cost.network.fabric import Fabric
from ridgeline._plan.job import AcceleratorPool, Run, SizedBy, Violation
from ridgeline._plan.outcome import Choice, Decision, Flip, Futility, Hold, Offer, Plan, Remedy, Sensitivity
from ridgeline._plan.stage import Stage, StageName
from ridgeline._report.plan.decision import alerts
from ridgeline._report.render.document import Document
from ridgeline._site.cash import CashYear
from ridgeline._site.facility import Draw
from ridgeline._site.money import Market, Mix
from ridgeline._site.ownership import Item
from ridgeline._site.power import Swing
from ridgeline._site.requirements import Check
from ridgeline._site.room import LiquidSaving, MethodFit
from ridgeline._site.supply import PowerSource
from ridgeline._spec.config_facts import ImportedConfig

if TYPE_CHECKING:
    from ridgeline._base.tables import TableReading
    from ridgeline._diffusion.fleet import DiffusionFleet
    from ridgeline._plan.jobs.rl import RlFigures
    from ridgeline._plan.jobs.training import TrainingFigures
    from ridgeline._serving.sizing.fleet_option import FleetOption
    from ridgeline._serving.sizing.token_costs import ApiComparison, TokenCosts
    from ridgeline._serving.sizing.what_if import Scenario
    from ridgeline._serving.traffic.request_log import LogSummary

_Public = TypeVar("_Public")
_OF_OWNING = ("residual_usd", "resale_share", "colocation_usd_per_kw_month", "delivery_s")


@dataclass(frozen=True, kw_only=True)
class FacilityFigures:
    it_power_w: float | None  # expected
    provisioned_it_w: float | None
    provisioned_power_w: float | None  # at the meter
    pue: float
    cooling: str
    racks: int | None
    switches: int
    cables: int
    energy_j: float | None
    carbon_kg: float | None
    electricity_usd: float | None
    meter_w: float | None  # expected
    expected: Draw | None
    provisioned: Draw | None
    nodes: int  # spares included
    nodes_per_rack: int | None
    rack_w: float | None
    coolant_m3_per_s: float | None
    air_m3_per_s: float | None
    swing: Swing | None
    fabric: Fabric | None


@dataclass(frozen=True, kw_only=True)
class WayToPay:
    name: str
    usd_per_hour: float | None  # of the whole fleet, if it is always busy
    run_s: float | None
    run_usd: float | None
    horizon_usd: float | None
    usd_per_million: float | None
    break_even: float | None
    provider: str | None
    usd_per_accelerator_hour: float | None  # for each hour of use
    commit_usd: float | None  # that signing binds
    term_s: float | None
    npv_usd: float | None
    cash_usd: float | None
    cash_flow: Sequence[CashYear]


@dataclass(frozen=True, kw_only=True)
class CostFigures:
    basis: str
    provider: str | None
    pay: str | None
    total_usd: float | None  # of the run, or of a service over the horizon
    cash_flow: Sequence[CashYear]  # of the whole fleet
    npv_usd: float | None  # of that
    interest: float
    listed_usd: dict[str, float | None]  # by way, for one accelerator: its rent for an hour, or its price
    resale_share: float | None
    colocation_usd_per_kw_month: float | None
    delivery_s: float | None
    capital_usd: float | None  # up front, if it is bought
    horizon_s: float
    sites: int
    unit: str  # what `usd_per_million` counts
    ways: list[WayToPay]
    cheapest: str | None  # way to pay, spot apart
    accelerators: int  # that are paid for, with spares and at every site
    bought_accelerators: int
    utilization: float
    used_s: float | None  # for which each of `accelerators` is paid at the chosen way's `usd_per_accelerator_hour`
    rent_usd_per_hour: float | None  # of one accelerator
    market: Market | None
    residual_usd: float | None
    mix: Mix | None
    bill: Sequence[Item]


@dataclass(frozen=True, kw_only=True)
class Rerun:
    change: str
    settings: Settings
    speedup: float | None
    wall_s: float | None
    total_usd: float | None
    cost_change: float | None  # against the plan's `total_usd`: 0.1 is 10% more
    equipment_usd: float | None  # up front, and not in `total_usd`
    peak_memory_bytes: float | None
    bottleneck: StageName
    feasible: bool
    caveat: str | None
    accelerator: str
    accelerators: int
    pay: str | None
    refusals: list[str]
    violations: list[Violation]
    futility: Futility | None  # why it does not help
    dominates: bool  # it is faster and costs no more, with no catch
    commit_usd: float | None


@dataclass(frozen=True, kw_only=True)
class HardwareOption:
    accelerator: str
    accelerators: int
    layout: Mapping[str, object]
    wall_s: float | None
    total_usd: float | None
    energy_j: float | None
    provisioned_power_w: float | None
    racks: int | None
    bottleneck: StageName
    refusals: list[str]
    violations: list[Violation]
    questions: list[str]
    porting_millions: float | None
    pay: str | None
    capital_usd: float | None


@dataclass(frozen=True, kw_only=True)
class CoolingOption:
    cooling: str
    pue: float
    racks: int | None
    most_accelerators: int | None  # that the room takes
    limited_by: str | None
    nodes_per_rack: int | None
    rack_w: float | None
    meter_w: float | None
    most_racks: int | None  # that `most_accelerators` fill


@dataclass(frozen=True, kw_only=True)
class SiteOption:
    name: str
    electricity_usd_per_year: float | None
    carbon_kg_per_year: float | None
    wait_s: float
    round_trip_s: float | None
    ruled_out: str | None
    usd_per_kwh: float


@dataclass(frozen=True, kw_only=True, repr=False)
class PlanResult(Result):
    """One workload along the whole chain. Only its own kind of job's fields are filled. The main table is `stages`."""

    _table: str | None = "stages"
    _plan: Plan = field(compare=False)

    model: str
    accelerator: str
    accelerators: int
    node: str
    nodes: int  # that work; `facility.nodes` has the spares too
    network_bytes_per_s: float | None  # of a node
    layout: Mapping[str, object]
    start_s: float  # the wait for the site and the delivery
    wall_s: float | None  # of the whole run, or of the mean request
    bottleneck: StageName
    refusals: list[str]
    violations: list[Violation]  # the refusals, each with its key
    decision: Decision
    sized_by: SizedBy
    pools: Sequence[AcceleratorPool]
    units_per_s: float | None  # of `cost.unit`
    step_s: float | None  # the mean one, with its wait for data
    breakdown: dict[Category, float]  # shares of that, or of a service's busy time
    memory_bytes: dict[str, float]
    stages: dict[StageName, Stage]
    stage_shares: dict[StageName, float] | None  # of `wall_s`
    training: "TrainingFigures | None" = None
    rl: "RlFigures | None" = None
    diffusion: "DiffusionFleet | None" = None
    xdit_flags: list[str] | None = None  # of one replica of that
    serving: "FleetOption | None" = None  # as `serve` gives it
    request_log: "LogSummary | None" = None
    tables: "list[TableReading]"  # of a price file
    config: ImportedConfig | None = None
    written: list[Path] = field(default_factory=list)
    best_backed: "FleetOption | None" = None  # where no measured run backs that fleet
    token_costs: "TokenCosts | None" = None
    api: "ApiComparison | None" = None
    what_if: "list[Scenario]" = field(default_factory=list)
    requirements: Sequence[Check]
    facility: FacilityFigures
    cost: CostFigures
    options: list[HardwareOption]  # the best of each accelerator
    offers: list[Offer]  # every accelerator, vendor and way to pay
    flips: list[Flip]
    holds: list[Hold]
    unusable: dict[str, str]  # listed accelerators on which no layout can be launched, and why
    liquid_saving: LiquidSaving | None
    cooling_options: list[CoolingOption]
    power_options: list[PowerSource]
    site_options: list[SiteOption]
    sites_needed: int | None  # for the availability that is required
    site_availability: float | None  # of one, on which that rests
    remedies: list[Rerun]
    no_help: list[Rerun]
    sensitivities: list[Sensitivity]
    assumptions: list[AssumedValue]
    alerts: list[str]  # what could change the decision, the weightiest first


def _narrowed(found: object, public: type[_Public], **others: object) -> _Public:
    """`found` has the fields that `others` lacks, under the same names."""
    return public(**{name: getattr(found, name) for name in public.__annotations__ if name not in others}, **others)


def _facility(run: Run) -> FacilityFigures:
    facility = run.facility
    return _narrowed(
        facility,
        FacilityFigures,
        provisioned_power_w=facility.provisioned_meter_w,
        cooling=facility.method,
        energy_j=run.energy_j,
        carbon_kg=facility.carbon_kg(run.span_s),
        electricity_usd=facility.electricity_usd(run.span_s),
    )


def _cost(plan: Plan) -> CostFigures:
    money, way = plan.run.money, plan.run.money.chosen
    owned = {name: getattr(money.ownership, name, None) for name in _OF_OWNING}
    return _narrowed(
        money,
        CostFigures,
        basis=plan.price_basis,
        cash_flow=way.cash_flow if way else (),
        npv_usd=way and way.npv_usd,
        cheapest=money.cheapest.name if money.cheapest else None,
        **owned,
        ways=[_narrowed(way, WayToPay) for way in money.ways.values()],
    )


def _cooling(fit: MethodFit) -> CoolingOption:
    room = {"most_accelerators": fit.most_accelerators, "limited_by": fit.limited_by}
    return _narrowed(fit.facility, CoolingOption, cooling=fit.method, most_racks=fit.full and fit.full.racks, **room)


def _rerun(remedy: Remedy) -> Rerun:
    run = remedy.run
    return _narrowed(
        remedy,
        Rerun,
        wall_s=run.wall_s,
        total_usd=run.money.total_usd,
        peak_memory_bytes=run.stages["memory"].demand,
        bottleneck=run.bottleneck,
        feasible=run.feasible,
        accelerator=run.cluster.accelerator.key,
        accelerators=run.cluster.accelerators,
        pay=run.money.pay,
        refusals=run.reasons,
        violations=run.refusals,
        commit_usd=run.money.chosen and run.money.chosen.commit_usd,
    )


def _option(choice: Choice) -> HardwareOption:
    run = choice.run
    return HardwareOption(
        accelerator=run.cluster.accelerator.key,
        accelerators=run.cluster.accelerators,
        layout=run.job.layout,
        wall_s=run.wall_s,
        total_usd=run.money.total_usd,
        energy_j=run.energy_j,
        provisioned_power_w=run.facility.provisioned_meter_w,
        racks=run.facility.racks,
        bottleneck=run.bottleneck,
        refusals=run.reasons,
        violations=run.refusals,
        questions=[question.reason for question in run.screening.questions],
        pay=run.money.pay,
        capital_usd=run.money.capital_usd,
        porting_millions=choice.porting_millions,
    )


def plan_result(plan: Plan, describe: Callable[[], Document], written: Sequence[Path] = ()) -> PlanResult:
    run, survey = plan.run, plan.survey
    return PlanResult(
        warnings=plan.warnings,
        feasible=run.feasible,
        _describe=describe,
        _plan=plan,
        model=plan.workload.model.name,
        accelerator=run.cluster.accelerator.key,
        accelerators=run.cluster.accelerators,
        node=run.cluster.node.key,
        nodes=run.cluster.nodes,
        network_bytes_per_s=run.cluster.network_bytes_per_s,
        start_s=run.start_s,
        alerts=alerts(plan),
        tables=plan.tables,
        config=plan.workload.config,
        written=list(written),
        layout=run.job.layout,
        wall_s=run.wall_s,
        bottleneck=run.bottleneck,
        refusals=run.reasons,
        violations=run.refusals,
        stages=run.stages,
        stage_shares={name: run.share(name) for name in run.stages} if run.wall_s else None,
        decision=plan.decision,
        sized_by=plan.sized_by,
        pools=run.job.pools,
        units_per_s=run.job.demand.units_per_s,
        step_s=run.job.step_s,
        breakdown=run.job.breakdown,
        memory_bytes=run.job.memory_bytes,
        requirements=run.screening.checks,
        unusable=plan.unusable,
        liquid_saving=survey.liquid,
        **run.job.figures(run),  # type: ignore[arg-type]
        facility=_facility(run),
        cost=_cost(plan),
        options=[_option(choice) for choice in plan.choices],
        offers=plan.offers,
        flips=plan.flips,
        holds=plan.holds,
        cooling_options=[_cooling(fit) for fit in survey.methods],
        power_options=list(survey.supply.sources) if survey.supply else [],
        site_options=[_narrowed(fit, SiteOption, usd_per_kwh=fit.facility.usd_per_kwh) for fit in survey.sites],
        sites_needed=survey.redundancy.sites if survey.redundancy else None,
        site_availability=survey.redundancy.one_site if survey.redundancy else None,
        remedies=[_rerun(remedy) for remedy in plan.remedies],
        no_help=[_rerun(remedy) for remedy in plan.no_help],
        sensitivities=plan.sensitivities,
        assumptions=assumed_values(plan.assumptions),
    )
