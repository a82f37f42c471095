"""The figures, chain, charts and remedies of `plan`."""

import math
from typing import Any, cast

from ridgeline._api.plan_result import PlanResult
from ridgeline._base import show
from ridgeline._plan.outcome import Offer, Plan
from ridgeline._plan.stage import STAGES, StageName
from ridgeline._report.plan.advice import remedy_text
from ridgeline._ui.views.parts import (
    AnswerView,
    BarChart,
    BarRow,
    ChainLink,
    KeyFigure,
    OfferedChange,
    PlotPoint,
    Premise,
    change,
    memory_chart,
    spread,
    time_against_cost,
    time_chart,
)


def _link(result: PlanResult, name: StageName) -> ChainLink:
    stage = result.stages[name]
    state = "exceeded" if stage.exceeded else "limit" if name == result.bottleneck else ""
    if stage.demand is None or not stage.capacity or math.isinf(stage.capacity):
        return ChainLink(name, state, None, "no limit known", stage.note)
    load = stage.demand / stage.capacity
    return ChainLink(name, state, min(load, 1.0), f"{show.percent(load)} load", stage.note)


def _tiles(result: PlanResult, plan: Plan) -> list[KeyFigure]:
    run, job, cost = plan.run, plan.workload.job_table, result.cost
    fleet = KeyFigure("Accelerators", f"{result.accelerators:,}", result.accelerator, ("cluster.", f"{job}."))
    if not run.fits_memory:
        return [fleet]
    pace = (f"{job}.", "cluster.", "data.", "storage.", "checkpoint.")
    slow_usd = result.decision.slow_end_usd
    span = f"over {show.term(cost.horizon_s)}" if not run.ends else "of the run"
    paid = f"{span}, {cost.pay}" if cost.pay else span
    if result.decision.action == "buy":
        paid += f"; {show.money(result.decision.commit_usd)} up front"
    elif slow_usd:
        paid += f"; {show.money(slow_usd)} at the slow end"
    racks = f"; {show.plural(result.facility.racks, 'rack')}" if result.facility.racks else ""
    return [
        fleet,
        KeyFigure(
            "Time" if run.ends else "Mean request",
            show.duration(result.wall_s),
            spread(run.job.wall_range_s, show.duration),
            pace,
        ),
        KeyFigure("Cost", show.money(cost.total_usd), paid, ("cost.",)),
        KeyFigure("Power", show.power(result.facility.provisioned_power_w), f"provisioned{racks}", ("site.",)),
    ]


def _offer_point(offer: Offer, result: PlanResult) -> PlotPoint:
    chosen = (offer.accelerator, offer.pay, offer.provider) == (
        result.accelerator,
        result.cost.pay,
        result.cost.provider,
    )
    seller = f" from {offer.provider}" if offer.provider else ""
    text = (
        f"{offer.accelerators:,} x {offer.accelerator}, {offer.pay}{seller}: "
        f"{show.duration(offer.wall_s)}, {show.money(offer.total_usd)}"
    )
    tone = "alert" if offer.refusals else "chosen" if chosen else ""
    text += f". {offer.refusals[0]}" if offer.refusals else ""
    label = f"{offer.accelerator}, {offer.pay}"
    return PlotPoint(offer.wall_s or 0.0, offer.total_usd or 0.0, text, label, tone, change(offer.settings))


def _cash_chart(result: PlanResult) -> BarChart:
    cost = result.cost
    ways = [way for way in cost.ways if way.name != "spot" or cost.pay == "spot"]
    width = max((abs(year.total_usd) for way in ways for year in way.cash_flow), default=0.0) or 1.0
    rows = [
        BarRow(
            f"{way.name}, year {year.year}",
            max(year.total_usd, 0.0) / width,
            show.money(year.total_usd),
            "chosen" if way.name == cost.pay else "faint",
            change={"cost.pay": way.name},
        )
        for way in ways
        for year in way.cash_flow
    ]
    return BarChart("Cash by year", rows, "For the whole fleet. Choose a row to pay that way.")


def plan_view(result: PlanResult) -> AnswerView:
    plan: Plan = cast(Any, result._describe).args[0]  # the report's words for a remedy need the whole rerun
    run, memory = plan.run, result.stages["memory"]
    bars = []
    if run.fits_memory:
        title = "Where a step goes" if result.step_s else "Where the time goes"
        bars.append(time_chart(title, result.breakdown, show.percent))
    if memory.demand and memory.capacity:
        bars.append(memory_chart(result.memory_bytes, memory.demand, memory.capacity))
    priced = [offer for offer in result.offers if offer.wall_s and offer.total_usd and math.isfinite(offer.wall_s)]
    points = [_offer_point(offer, result) for offer in priced]
    titles = (
        ("Time of the run", "Cost of the run")
        if run.ends
        else ("Mean request", f"Cost over {show.term(result.cost.horizon_s)}")
    )
    return AnswerView(
        tiles=_tiles(result, plan),
        chain=[_link(result, name) for name in STAGES],
        bars=[*bars, _cash_chart(result)] if run.fits_memory and not run.money.already_owned else bars,
        plots=time_against_cost(points, *titles),
        remedies=[OfferedChange(remedy_text(run, each), change(each.settings)) for each in plan.remedies],
        assumptions=[Premise(each.what, each.value, each.source, each.key) for each in result.assumptions],
    )
