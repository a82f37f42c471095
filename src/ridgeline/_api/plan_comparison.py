"""The result of `plan` on several workloads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ridgeline._api.result import Result
from ridgeline._plan.comparison import ComparedPlan, compare, leaders
from ridgeline._plan.outcome import Plan
from ridgeline._report.plan.comparison import comparison_document


@dataclass(frozen=True, kw_only=True, repr=False)
class PlanComparison(Result):
    """The best plan of each workload, in the order given. It is feasible if any of them is."""

    _table: str | None = "plans"

    plans: list[ComparedPlan]
    cheapest: str | None  # by name, of the feasible; None where their costs do not compare
    fastest: str | None


def plan_comparison(plans: Sequence[Plan]) -> PlanComparison:
    rows = compare(plans)
    leading = leaders(rows)
    return PlanComparison(
        warnings=list(dict.fromkeys(warning for plan in plans for warning in plan.warnings)),
        feasible=any(row.feasible for row in rows),
        _describe=partial(comparison_document, rows, leading, [alert for plan in plans for alert in plan.alerts]),
        plans=rows,
        cheapest=leading[0].name if leading else None,
        fastest=leading[1].name if leading else None,
    )
