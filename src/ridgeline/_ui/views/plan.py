"""The figures, charts and remedies of `plan`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ridgeline._api.plan_result import PlanResult
from ridgeline._base import show
from ridgeline._plan.outcome import Offer, Plan, Remedy, Sensitivity
from ridgeline._report.plan.advice import remedy_text
from ridgeline._report.plan.job import job_report
from ridgeline._report.plan.summary import verdict
from ridgeline._report.prices import price_sentence
from ridgeline._ui.question import Fields, PageQuestion
from ridgeline._ui.views import premises
from ridgeline._ui.views.chain import links
from ridgeline._ui.views.charts import memory_chart, time_against_cost, time_chart
from ridgeline._ui.views.load_curve import load_curves
from ridgeline._ui.views.parts import (
    OF_A_RUN,
    AnswerView,
    BarChart,
    BarRow,
    Headline,
    KeyFigure,
    OfferedChange,
    Plot,
    PlotPoint,
    Premise,
    change,
)
from ridgeline._ui.views.viewer import LaterParts, Viewer

_FAR_DEARER = 3  # times the cheapest way to pay for the same hardware
_NOTICEABLE = 0.005


def _tiles(plan: Plan) -> list[KeyFigure]:
    run, money, facility, decided = plan.run, plan.run.money, plan.run.facility, plan.decision
    fleet = KeyFigure("Accelerators", f"{run.cluster.accelerators:,}", run.cluster.accelerator.key)
    if not run.fits_memory:
        memory = run.stages["memory"]
        return [fleet, KeyFigure("Memory needed", show.gib(memory.demand), f"of {show.gib(memory.capacity)}", ("job",))]
    paid = ["of the run" if run.ends else f"over {show.term(money.horizon_s)}"]
    if decided.action == "buy":
        paid.append(f"{show.money(decided.commit_usd)} up front")
    elif decided.slow_end_usd:
        paid.append(f"{show.money(decided.slow_end_usd)} at the slow end")
    elif money.pay:
        paid.append(money.pay)
    racks = f", {show.plural(facility.racks, 'rack')}" if facility.racks else ""
    took, ends = "grows" if run.job.overloaded else show.duration(run.wall_s), job_report(plan).pace_range()
    return [
        fleet,
        KeyFigure("Time" if run.ends else "Mean request", took, ends, OF_A_RUN, stays_in_view=True),
        KeyFigure("Cost", show.money(money.total_usd), "; ".join(paid), ("cost",)),
        KeyFigure("Power", show.power(facility.provisioned_meter_w), f"provisioned{racks}", ("site",)),
    ]


def plan_headline(plan: Plan) -> Headline:
    return Headline(verdict=verdict(plan), feasible=plan.run.feasible, tiles=_tiles(plan), chain=links(plan.run))


def _offer_point(offer: Offer, *, chosen: bool, says_pay: bool) -> PlotPoint:
    name = f"{offer.accelerators:,} x {offer.accelerator}"
    seller = f" from {offer.provider}" if "cost.provider" in offer.settings else ""
    text = f"{name}, {offer.pay}{seller}: {show.duration(offer.wall_s)}, {show.money(offer.total_usd)}"
    text += f". {offer.refusals[0]}" if offer.refusals else ""
    tone = "alert" if offer.refusals else "chosen" if chosen else ""
    label, settings = f"{name}, {offer.pay}" if says_pay else name, None if chosen else change(offer.settings)
    return PlotPoint(offer.wall_s or 0.0, offer.total_usd or 0.0, text, label, tone, settings)


def _remedy_point(plan: Plan, remedy: Remedy, settings: Fields) -> PlotPoint:
    run, text = remedy.run, remedy_text(plan.run, remedy)
    tone = "remedy" if run.feasible else "alert"
    return PlotPoint(run.wall_s or 0.0, run.money.total_usd or 0.0, text, remedy.change, tone, settings)


def _options_plot(plan: Plan, question: PageQuestion) -> list[Plot]:
    """Every offer and remedy. A term that dwarfs the job would flatten the rest, so it is named below the chart."""
    run, points, beyond = plan.run, list[PlotPoint](), list[PlotPoint]()
    priced = [offer for offer in plan.offers if offer.wall_s and offer.total_usd and math.isfinite(offer.wall_s)]
    for offer in priced:
        least_usd = min(each.total_usd or 0.0 for each in priced if each.accelerator == offer.accelerator)
        chosen = offer is plan.offers[0]
        far = not chosen and (offer.total_usd or 0.0) > _FAR_DEARER * least_usd
        point = _offer_point(offer, chosen=chosen, says_pay=offer.pay != run.money.pay)
        if far:
            beyond.append(replace(point, label=f"{point.label}, {show.money(point.y)}"))
        else:
            points.append(point)
    timed = (each for each in plan.remedies if not (each.retried or each.run.job.overloaded or each.run.endless))
    remedies = (_remedy_point(plan, each, question.taking(each.settings)) for each in timed)
    points += [point for point in remedies if point.x and point.y]
    titles = ("Mean request", f"Cost over {show.term(run.money.horizon_s)}")
    return time_against_cost(points, *(("Time of the run", "Cost of the run") if run.ends else titles), beyond=beyond)


def _cash_chart(plan: Plan) -> BarChart:
    """A row takes its way to pay with the hardware as it is."""
    money, held = plan.run.money, {**plan.choices[0].settings, **plan.run.job.pins()}
    ways = [way for way in money.ways.values() if way.name != "spot" or money.pay == "spot"]
    width = max((abs(year.total_usd) for way in ways for year in way.cash_flow), default=0.0) or 1.0
    rows = [
        BarRow(
            f"{way.name}, year {year.year}",
            abs(year.total_usd) / width,
            show.money(year.total_usd),
            "income" if year.total_usd < 0 else "chosen" if way.name == money.pay else "faint",
            change=None if way.name == money.pay else change({**held, "cost.pay": way.name}),
        )
        for way in ways
        for year in way.cash_flow
        if year.total_usd
    ]
    return BarChart("Cash by year", rows, "For the whole fleet. Choose a row to pay that way.", ("cost",))


def _moves(entry: Sensitivity) -> str:
    changes = {"the time": entry.time_change, "the cost": entry.cost_change or (0.0,)}
    sizes = {name: max(map(abs, ends)) for name, ends in changes.items()}
    moved = [f"{name} by {show.percent(size)}" for name, size in sizes.items() if size >= _NOTICEABLE]
    return f"A quarter off, it moves {show.listing(moved)}." if moved else ""


def _assumptions(plan: Plan, question: PageQuestion) -> Iterator[Premise]:
    run, money = plan.run, plan.run.money
    yield from premises.given(question)
    if money.rents and (price := money.list_price) and plan.workload.tables.cost.on_demand is None:
        rent = show.price(money.listed_usd["on-demand"] or price.usd_per_hour)
        yield Premise("Rent of one accelerator, an hour", rent, price_sentence(price), "cost.on_demand", "cost")
    yield from premises.premises(each for each in plan.assumptions if each not in run.assumptions)
    yield from premises.run_premises(run)
    yield from premises.sheets(plan.workload.model, [choice.run.cluster.node for choice in plan.choices])


class PlanViewer(Viewer[PlanResult]):
    def view(self) -> AnswerView:
        result, question = self.result, self.question
        plan, memory, bars = result._plan, result.stages["memory"], []
        run, moves = plan.run, {entry.key: _moves(entry) for entry in plan.sensitivities if entry.key}
        assumed = dict.fromkeys(_assumptions(plan, question))
        if run.fits_memory:
            title = "Where a step goes" if result.step_s else "Where the time goes"
            bars.append(time_chart(title, result.breakdown, show.percent))
        if memory.demand and memory.capacity:
            bars.append(memory_chart(result.memory_bytes, memory.demand, memory.capacity))
        return AnswerView(
            **vars(plan_headline(plan)),
            bars=[*bars, _cash_chart(plan)] if run.fits_memory and not run.money.already_owned else bars,
            plots=_options_plot(plan, question),
            remedies=[OfferedChange(remedy_text(run, each), question.taking(each.settings)) for each in plan.remedies],
            assumptions=[replace(each, moves=moves.get(each.key or "", "")) for each in assumed],
        )

    def has_launch(self) -> bool:
        return bool(job_report(self.result._plan).files())

    def later_parts(self) -> LaterParts:
        plan = self.result._plan

        def fields_for(settings: Mapping[str, object]) -> Fields:
            keys = {f"{plan.workload.job_table}.{name}": value for name, value in settings.items()}
            return change({**plan.choices[0].settings, **keys})

        yield "plots", load_curves(plan.run, fields_for)
