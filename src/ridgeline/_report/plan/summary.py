"""The verdict, and the plan in a few lines."""

from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._plan.job import Run
from ridgeline._plan.outcome import Plan
from ridgeline._report.plan.decision import ask, cost_sum
from ridgeline._report.plan.job import job_report
from ridgeline._report.plan.money import owning_terms, price_spread, seller, up_front_extras
from ridgeline._report.plan.words import fleet_text, run_time_text
from ridgeline._report.render.document import Facts, Section
from ridgeline._spec.assumption import YOUR_RUNS


def _room_verdict(plan: Plan, taken: int, job: str) -> str:
    run, count, liquid = plan.run, plan.run.money.accelerators, plan.decision.liquid_room_accelerators or 0
    text = f"The room takes {taken:,} x {run.cluster.accelerator.key}"
    text += f", or {liquid:,} with direct-to-chip cooling" if liquid > taken else ""
    bought = plan.decision.action == "buy"
    price = (
        f"cost {show.money(run.money.capital_usd)} up front{up_front_extras(run.money)}, {seller(run.money)}, and "
        if bought
        else ""
    )
    working = run.cluster.accelerators
    who = f"these {count:,}" if count == taken else f"the {working:,} that suit the job"
    return f"{text}; {who} {price}{job} in {run_time_text(run.wall_s)}"


def _but(plan: Plan) -> str:
    """The file's count can rule out a part that wins at another, which must not be missed."""
    better = next((remedy for remedy in plan.remedies if remedy.retried and remedy.dominates), None)
    return f" But {fleet_text(better.run)} would be faster and cheaper: leave the count open." if better else ""


def verdict(plan: Plan) -> str:
    run, report = plan.run, job_report(plan)
    job = f"{report.verb} {plan.workload.model.name}"
    if not run.feasible:
        others = ", nor can the others listed" if len(plan.choices) > 1 else ""
        return f"{fleet_text(run)} cannot {job} as asked{others}: {show.clause(run.refusals[0].reason)}."
    questions = len(run.screening.questions)
    proviso = f", and {show.plural(questions, 'question is', 'questions are')} open" if questions else ""
    if taken := plan.decision.room_accelerators:
        return f"{_room_verdict(plan, taken, job)}{proviso}."
    unknown = ""
    if plan.decision.rent_unknown:
        unknown = f"No rent is known for {run.cluster.accelerator.key}, so renting was not compared (cost.on_demand). "
    return f"{unknown}{ask(plan)}: {report.outcome()}; {report.limit()} limits it{proviso}.{_but(plan)}"


def _hardware(run: Run) -> str:
    cluster = run.cluster
    if run.facility.standalone or not run.job.pools:
        return fleet_text(run)
    spares = f", and {show.plural(many, 'spare node')}" if (many := run.facility.nodes - cluster.nodes) else ""
    return f"{fleet_text(run)} in {show.plural(cluster.nodes, f'{cluster.node.key} node')}{spares}"


def _money_facts(plan: Plan) -> Iterator[tuple[str, str | None]]:
    money, facility = plan.run.money, plan.run.facility
    yield "Cost", cost_sum(plan)
    if money.rents:
        yield "Price", price_spread(money)
    elif money.chosen:
        yield "Assumes", owning_terms(money)
    if facility.provisioned and not (money.rents or facility.standalone):
        racks = f"; {show.plural(facility.racks, 'rack')}, {facility.method} cooling" if facility.racks else ""
        limit = f" (limit {show.power(facility.power.capacity)})" if facility.power.capacity else ""
        yield "Power", f"{show.power(facility.provisioned_meter_w)} provisioned{limit}{racks}"


def answer_section(plan: Plan, *, short: bool = False) -> Section:
    run, report = plan.run, job_report(plan)
    facts = [("Hardware", _hardware(run)), *report.facts(), *(() if short else report.more_facts())]
    if run.fits_memory:
        facts += [(label, text) for label, text in _money_facts(plan) if text] + report.money_facts()
    facts += [("Basis", entry.what) for entry in plan.assumptions if entry.source == YOUR_RUNS]
    return Section("The plan", [Facts(facts)])
