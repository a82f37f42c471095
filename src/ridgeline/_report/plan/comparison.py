"""Several plans side by side."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._plan.comparison import ComparedPlan, Leaders
from ridgeline._report.plan.words import run_time_text
from ridgeline._report.render.document import Block, Bullets, Document, Paragraph, Section, Table

_MOST_KEYS = 8


def _verdict(plans: Sequence[ComparedPlan], leading: Leaders | None) -> str:
    feasible = [plan for plan in plans if plan.feasible]
    if not feasible:
        return f"None of the {len(plans)} plans can be done as asked."
    can = f"All {len(plans)}" if len(feasible) == len(plans) else f"{len(feasible)} of the {len(plans)}"
    if leading is None:
        return f"{can} plans can be done."
    cheapest, fastest = leading
    return (
        f"{can} plans can be done. Plan {cheapest.name} costs least, at {show.money(cheapest.total_usd)}, and "
        f"{'it' if fastest is cheapest else f'plan {fastest.name}'} is the fastest, at {run_time_text(fastest.wall_s)}."
    )


def _row(plan: ComparedPlan) -> tuple[str, ...]:
    return (
        plan.name if plan.feasible else f"{plan.name} !",
        f"{plan.accelerators:,} x {plan.accelerator}",
        plan.pay or "-",
        run_time_text(plan.wall_s),
        show.money(plan.total_usd),
        plan.bottleneck,
    )


def comparison_document(plans: Sequence[ComparedPlan], leading: Leaders | None, alerts: Sequence[str]) -> Document:
    keys = list(plans[0].differs)
    notes = [f"Plan {plan.name}: {show.clause(plan.refusals[0])}." for plan in plans if plan.refusals]
    notes += [f"They differ in {show.first_of(keys, _MOST_KEYS)}."] if keys else []
    if horizons := {show.term(plan.horizon_s) for plan in plans if plan.horizon_s}:
        notes.append(
            f"A service's time is its mean answer, and its cost is over {show.listing(sorted(horizons), 'or')}."
        )
    vendors = dict.fromkeys(plan.provider for plan in plans if plan.provider)
    blocks: list[Block] = [
        Table(("Plan", "Hardware", "Pay", "Time", "Cost", "Limit"), [_row(plan) for plan in plans]),
        Bullets(notes),
        Paragraph(f"Prices: {show.listing(vendors) or 'none known'}. Plan one file alone for its remedies."),
    ]
    return Document(_verdict(plans, leading), [Section("Side by side", blocks)], alerts=list(dict.fromkeys(alerts)))
