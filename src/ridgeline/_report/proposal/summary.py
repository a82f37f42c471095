"""The top of the proposal: four figures, and what the meeting has to decide."""

from ridgeline._base import show
from ridgeline._plan.job import Run
from ridgeline._plan.outcome import DeadlineMargin, Plan
from ridgeline._report.plan.advice import remedy_text
from ridgeline._report.plan.decision import cost_sum, flip_cells, holds_text, offers_section
from ridgeline._report.plan.job import Tile, job_report
from ridgeline._report.plan.money import cash_table, owning_terms, price_spread
from ridgeline._report.plan.survey import liquid_text, redundancy_text, supply_text
from ridgeline._report.plan.words import fleet_text, run_time_text
from ridgeline._report.proposal.operations import open_items
from ridgeline._report.render.document import Block, Facts, Paragraph, Section, Table

MOST_OFFERS, MOST_FLIPS = 5, 6  # on the first page
_ASKED = {"buy": "up front, to buy", "reserve": "committed, to reserve", "rent": "of rent, with no commitment"}
_NOT_ASKED = {"quote": "no price was found", "use": "the hardware is at hand", "none": "it cannot be done as asked"}


def _asked(plan: Plan) -> Tile:
    decided, run = plan.decision, plan.run
    if decided.action not in _ASKED:
        return Tile("Cash asked for", "unknown" if decided.action == "quote" else "none", _NOT_ASKED[decided.action])
    year = " in the first year" if decided.action == "rent" and not run.ends else ""
    return Tile("Cash asked for", show.money(decided.commit_usd), _ASKED[decided.action] + year)


def _power(plan: Plan) -> Tile:
    facility = plan.run.facility
    if facility.provisioned is None:
        detail = "not published for this part"
    elif facility.racks:
        detail = f"{show.plural(facility.racks, 'rack')}, {facility.method} cooling"
    else:
        detail = "at the wall" if facility.standalone else f"beyond {facility.method} cooling"
    label = "Power, at the provider" if plan.decision.at_provider else "Power to provision"
    return Tile(label, show.power(facility.provisioned_meter_w), detail, not facility.fits)


def tiles(plan: Plan) -> list[Tile]:
    run, cluster, memory = plan.run, plan.run.cluster, plan.run.stages["memory"]
    housing = "" if run.facility.standalone else f" in {show.plural(cluster.nodes, 'node')}"
    hardware = Tile("Accelerators", f"{cluster.accelerators:,}", cluster.accelerator.key + housing)
    if memory.exceeded:
        return [hardware, Tile("Memory needed", show.gib(memory.demand), f"of {show.gib(memory.capacity)}", True)]
    if run.endless:
        return [
            hardware,
            Tile(f"Time to {job_report(plan).verb}", "never", run_time_text(run.wall_s), alert=True),
            _power(plan),
        ]
    return [_asked(plan), hardware, job_report(plan).speed_tile(), _power(plan)]


def _paid_for(run: Run) -> str:
    money = run.money
    if money.sites > 1:
        return f"{fleet_text(run)} at each of {money.sites} sites"
    spares = money.accelerators - run.cluster.accelerators
    return f"{fleet_text(run)} and {spares:,} spares" if spares else fleet_text(run)


def _commitment(plan: Plan) -> str:
    run, decided = plan.run, plan.decision
    money, way, fleet, usd = run.money, run.money.chosen, _paid_for(run), show.money(decided.commit_usd)
    if decided.action == "use":
        return f"Use the {fleet} at hand. Nothing has to be bought."
    if way is None:
        return f"Get a quote for {fleet}: no price is known."
    if decided.action == "buy":
        if money.bought_accelerators > money.accelerators:
            fleet = f"{money.bought_accelerators:,} x {run.cluster.accelerator.key} ({money.accelerators:,} are needed)"
        nodes_usd = (money.listed_usd["owned"] or 0.0) * money.bought_accelerators
        rest_usd = (decided.commit_usd or 0.0) - nodes_usd
        others = (
            "network, storage and the room"
            if any(item.group == "facility" for item in money.bill)
            else "network and storage"
        )
        rest = f", and {show.money(rest_usd)} for {others}" if rest_usd > 0.001 * nodes_usd else ""
        return f"{usd} up front: {show.money(nodes_usd)} for {fleet}{rest}."
    if decided.action == "reserve":
        return f"{usd}, to reserve {fleet} for {show.term(way.term_s or 0.0)}."
    rent = f"to rent {fleet} {'on demand' if way.name == 'on-demand' else 'as spot capacity'}"
    return f"{usd}, {rent}." if run.ends else f"{usd} in the first year, {rent}."


def _deadline(margin: DeadlineMargin | None) -> str | None:
    if margin is None:
        return None
    deadline, late = show.duration(margin.deadline_s), show.duration(-margin.slow_end_s)
    if margin.slow_end_s >= 0:
        return f"The whole range is within {deadline}."
    return f"The expected time is within {deadline}, but the slow end of the range is {late} late."


def _liquid(plan: Plan) -> str | None:
    text = liquid_text(plan.survey)
    refit = next((remedy for remedy in plan.remedies if remedy.settings.get("site.cooling") == "direct-to-chip"), None)
    if not (text and refit and refit.equipment_usd and refit.run.money.capital_usd):
        return text
    price = f"{show.money(refit.equipment_usd)}{' (assumed)' if refit.assumptions else ''}"
    return f"{text} Up front, that is {show.money(refit.run.money.capital_usd)} of hardware and a refit of {price}."


def _terms(plan: Plan) -> list[tuple[str, str | None]]:
    money, sites, owns = plan.run.money, plan.survey.redundancy, plan.decision.action == "buy"
    rests = [owning_terms(money)] if owns else [price_spread(money)]
    if not money.only_this_run and money.chosen and money.chosen.commit_usd:
        rests.insert(0, f"{show.percent(money.utilization)} utilization")
    return [
        ("To approve", _commitment(plan)),
        ("Cost of the run" if plan.run.ends else "Cost", cost_sum(plan)),
        *job_report(plan).money_facts(),
        ("It rests on", "; ".join(filter(None, rests))),
        ("The deadline", _deadline(plan.decision.deadline)),
        ("Liquid cooling", _liquid(plan) if plan.sized_by == "room" else None),
        ("Availability", redundancy_text(sites) if sites and sites.sites > 1 else None),
    ]


def _obstacles(plan: Plan) -> list[tuple[str, str | None]]:
    run, supply = plan.run, plan.survey.supply
    reasons = " ".join(run.reasons)
    ways_out = [remedy_text(run, remedy) for remedy in plan.remedies if remedy.run.feasible and not remedy.run.endless]
    return [
        ("Not as it stands", reasons or f"It would take {run_time_text(run.wall_s)}."),
        *zip(("What would work", "Or", "Or else"), ways_out, strict=False),
        ("More power", supply_text(supply) if supply else None),
    ]


def decision(plan: Plan) -> Facts:
    waiting = open_items(plan)
    pairs = _obstacles(plan) if plan.decision.action == "none" else _terms(plan)
    pairs.append(("Still open", f"{show.listing(waiting).capitalize()}." if waiting else None))
    return Facts([(label, text) for label, text in pairs if text])


def first_page(plan: Plan) -> list[Section]:
    """What whoever signs needs beside the decision."""
    sections = [offers_section(plan, MOST_OFFERS)]
    if plan.decision.action != "none" and (cash := cash_table(plan.run.money)):
        sections.append(Section("Cash by year, for the whole fleet", [cash]))
    flips = [flip_cells(flip) for flip in plan.flips[:MOST_FLIPS]]
    blocks: list[Block] = [Table(("Assumption", "Now", "Flips at", "Then take"), flips)] if flips else []
    blocks += [Paragraph(holds)] if (holds := holds_text(plan)) else []
    sections.append(Section("What would flip it", blocks) if blocks else None)
    return [section for section in sections if section]
