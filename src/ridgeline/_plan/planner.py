"""Plans one workload: sizes each accelerator that it lists, ranks them, and studies the best."""

from collections.abc import Iterator
from functools import partial

from ridgeline._base import show
from ridgeline._base.errors import InputError, suggest
from ridgeline._base.progress import preview, progress
from ridgeline._base.quantity import Quantity
from ridgeline._base.rerun import Settings
from ridgeline._cost.calibration import calibration_notes
from ridgeline._cost.constants import Constants
from ridgeline._plan.advice.flips import flips
from ridgeline._plan.advice.hardware import OF_ONE_PART, other_part
from ridgeline._plan.advice.remedies import find_remedies
from ridgeline._plan.advice.sensitivity import sensitivities
from ridgeline._plan.basis import Basis
from ridgeline._plan.decision import decide
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.jobs import job_kind
from ridgeline._plan.outcome import Plan
from ridgeline._plan.placement import ROOM_USE, goal_of, site_of
from ridgeline._plan.ranking import PlacedRuns, offers, rank
from ridgeline._plan.sizing import room_nodes
from ridgeline._site.survey import survey
from ridgeline._spec.assumption import DEFAULT, Assumption, Citation, guess
from ridgeline._spec.prices import Prices
from ridgeline._spec.workload import Workload


def _choosing(workload: Workload, name: str) -> Settings:
    """Prices, a power cap and ownership that the file states belong to the first accelerator that it lists."""
    if len(workload.names) == 1:
        return {}
    return {"cluster.accelerator": name} if name == workload.names[0] else other_part(workload, name)


def _size_each(workload: Workload, basis: Basis) -> tuple[list[tuple[Settings, PlacedRuns]], dict[str, str]]:
    sized, refusals = [], {}
    with progress("Planning", len(workload.names)) as advance:
        for name in workload.names:
            picking = _choosing(workload, name)
            try:
                sized.append((picking, job_kind(workload).placed(workload.changed(picking), basis)))
            except InputError as error:
                refusals[name] = error
            advance()
    if not sized:
        raise next(iter(refusals.values()))
    return list(sized), {name: str(error) for name, error in refusals.items()}


def _sizing_assumptions(workload: Workload, run: Run, sized_by: SizedBy, goal: str) -> Iterator[Assumption]:
    count, cost = Quantity(run.cluster.accelerators, "count"), workload.tables.cost
    if sized_by in ("deadline", "goal"):
        why = Citation(f"the {goal} that meet the requirements, of the counts tried")
        yield Assumption("Accelerators", count, why, "cluster.accelerators")
    if sized_by == "room":
        yield Assumption("Accelerators", count, Citation("the fastest that the site takes"), "cluster.accelerators")
        if cost.pay is None:
            yield Assumption("Way to pay", "owned", guess("it goes in your room"), "cost.pay")
        if cost.utilization is None and cost.load is None:
            why = guess("other work shares the room")
            yield Assumption("Use of the fleet over the horizon", ROOM_USE, why, "cost.utilization")


def _assumptions(workload: Workload, run: Run, basis: Basis) -> list[Assumption]:
    entries = calibration_notes(basis.constants)
    if workload.names_no_job:
        job, why = f"training {workload.model.name} on 1T tokens", guess("a yardstick for speed")
        entries.append(Assumption("The job", job, why, "training.model"))
    if workload.tables.cluster.accelerator is None:
        entries.append(Assumption("Accelerator", workload.names[0], DEFAULT, "cluster.accelerator"))
    priced = () if run.money.already_owned else basis.prices.assumptions
    return list(dict.fromkeys([*entries, *run.assumptions, *priced]))


def _price_warnings(workload: Workload) -> list[str]:
    cost, found = workload.tables.cost, []
    typed = {f"cost.{key}": usd for key in OF_ONE_PART if (usd := getattr(cost, key)) is not None}
    if free := [key for key, usd in typed.items() if usd == 0]:
        found.append(f"{show.listing(free)}: a price of zero makes that way to pay free. Check it.")
    if typed and len(workload.names) > 1:
        found.append(f"The prices in [cost] are taken for {workload.names[0]} alone. A price file can give them all.")
    return found


def _check_provider(workload: Workload, prices: Prices) -> None:
    vendors = {quote.provider for node in workload.nodes for quote in prices.quotes(node.accelerator.key)}
    if (wanted := workload.tables.cost.provider) and wanted.casefold() not in map(str.casefold, vendors):
        hint = suggest(wanted, sorted(vendors))
        raise InputError(f"{wanted!r} quotes none of these accelerators in {prices.basis}. {hint}", "cost.provider")


def make_plan(workload: Workload, constants: Constants, prices: Prices, *, studied: bool = True) -> Plan:
    """Unless it is `studied`, it has no remedies, flips or sensitivities."""
    _check_provider(workload, prices)
    if prices.way != "on-demand" and not (workload.tables.cost.pay or workload.tables.cost.already_owned):
        workload = workload.changed({"cost.pay": prices.way})
    basis, sized_by = Basis(constants, prices), job_kind(workload).sized_by(workload)
    goal = "fastest" if sized_by == "room" else goal_of(workload)
    sized, unusable = _size_each(workload, basis)
    choices = rank(workload, sized, goal)
    run = choices[0].run
    alerts = [*run.job.alerts, *_price_warnings(workload)]
    sized_as = _sizing_assumptions(workload, run, sized_by, goal)
    of_prices = () if run.money.already_owned else prices.warnings
    if run.money.pay != "owned" or (run.money.quote and run.money.quote.kind == "own"):
        alerts += of_prices
    if sized_by == "room" and room_nodes(run.workload) is None:
        sized_by = "goal"
        why = "its power is not published" if run.facility.expected is None else "it takes more than can be planned"
        alerts.append(f"The room was not filled with {run.cluster.accelerator.key}: {why}.")
    site, wanted = site_of(run.workload), workload.tables.requirements
    surveyed = survey(run.cluster, site, wanted, run.house, run.job.demand.run_s, run.job.spare_latency_s)
    assumed = [*sized_as, *_assumptions(workload, run, basis)]

    def concluded(studied: bool) -> Plan:
        remedies, no_help = find_remedies(choices, sized_by) if studied else ([], [])
        flipping, holding = flips(choices, goal) if studied else ([], [])
        priced = [entry for remedy in remedies for entry in remedy.assumptions]
        offered = offers(choices, remedies, goal)
        return Plan(
            workload=workload,
            run=run,
            sized_by=sized_by,
            decision=decide(choices, offered, sized_by, goal, surveyed),
            choices=choices,
            offers=offered,
            flips=flipping,
            holds=holding,
            unusable=unusable,
            remedies=remedies,
            no_help=no_help,
            sensitivities=sensitivities(run) if studied and run.fits_memory else [],
            survey=surveyed,
            price_basis=prices.basis,
            tables=prices.tables,
            assumptions=list(dict.fromkeys([*assumed, *priced])),
            warnings=list(dict.fromkeys([*alerts, *run.job.warnings, *of_prices])),
            alerts=list(dict.fromkeys(alerts)),
        )

    if len(choices) == 1:  # among several, a remedy can put another first
        preview(partial(concluded, studied=False))
    return concluded(studied)
