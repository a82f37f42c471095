"""Draws the conclusions of a plan, once, so that the text, the proposal and the JSON cannot disagree."""

import datetime

from ridgeline._plan.job import NEVER_S, Run, SizedBy
from ridgeline._plan.outcome import Action, Choice, DeadlineMargin, Decision, Offer
from ridgeline._site.survey import SiteSurvey
from ridgeline._spec.prices import PriceTurn

CLOSE_COST = 0.1  # costs within the prediction's own error rank nothing


def _action(run: Run) -> tuple[Action, float | None]:
    money, way = run.money, run.money.chosen
    if not run.feasible or run.endless:
        return "none", None
    if money.already_owned and not money.rents:
        return "use", None
    if way is None:
        return "quote", None
    if way.name in ("owned", "reserved"):
        return "buy" if way.name == "owned" else "reserve", way.commit_usd
    return "rent", way.total_usd if run.ends else way.cash_flow[0].total_usd


def _margin(run: Run) -> DeadlineMargin | None:
    tables, span = run.workload.tables, run.job.wall_range_s
    if not (span and run.wall_s and (deadline_s := tables.requirements.deadline)):
        return None
    left_s = deadline_s - run.start_s
    return DeadlineMargin(deadline_s=deadline_s, expected_s=left_s - run.wall_s, slow_end_s=left_s - span[1])


def _finish_dates(run: Run) -> tuple[datetime.date, ...]:
    tables, span = run.workload.tables, run.job.wall_range_s
    if not (span and run.wall_s and (start := tables.proposal.start)):
        return ()
    times_s = [run.start_s + run_s for run_s in (run.wall_s, *span)]
    if max(times_s) > min(NEVER_S, (datetime.date.max - start).total_seconds()):
        return ()
    return tuple(start + datetime.timedelta(seconds=time_s) for time_s in times_s)


def _close_calls(choices: list[Choice]) -> list[str]:
    priced = {choice.name: usd for choice in choices if choice.cost_rank and (usd := choice.run.money.total_usd)}
    close = [name for name, usd in priced.items() if usd <= (1 + CLOSE_COST) * min(priced.values())]
    return close if len(close) > 1 else []


def _price_turn(choices: list[Choice]) -> PriceTurn | None:
    """Among those that are rented at list prices, whose totals follow those prices."""
    prices = choices[0].run.job.basis.prices
    totals = [
        (choice.run.cluster.accelerator.key, money.total_usd or 0.0)
        for choice in choices
        if choice.cost_rank and (money := choice.run.money).list_price and money.provider == money.list_price.provider
        if money.pay == prices.way
    ]
    if not totals or totals[0][0] != choices[0].run.cluster.accelerator.key:
        return None
    return next(filter(None, (prices.turn(*totals[0], *rival) for rival in totals[1:])), None)


def _cheaper_off_site(run: Run, offers: list[Offer]) -> Offer | None:
    best = next((offer for offer in offers if offer.off_site and not offer.refusals and offer.total_usd), None)
    return best if best and (best.total_usd or 0.0) < (run.money.total_usd or 0.0) else None


def _room_takes(run: Run, survey: SiteSurvey, method: str) -> int:
    """The survey knows only the site's own limits, and not a power budget."""
    fits = [] if run.workload.tables.requirements.power_budget else survey.methods
    return max([run.money.accelerators, *(fit.most_accelerators or 0 for fit in fits if fit.method == method)])


def decide(choices: list[Choice], offers: list[Offer], sized_by: SizedBy, goal: str, survey: SiteSurvey) -> Decision:
    run, fills_room = choices[0].run, sized_by == "room"
    (action, commit_usd), money, facility, tables = _action(run), run.money, run.facility, run.workload.tables
    slow_end_usd = None
    if action == "rent" and commit_usd and run.wall_s and run.job.wall_range_s:
        slow_end_usd = commit_usd * run.job.wall_range_s[1] / run.wall_s
    at_site = choices[0].placed[0][1].facility
    delivery_s = money.ownership.delivery_s if money.ownership and action == "buy" else None
    commits_unasked = action in ("buy", "reserve") and not (tables.cost.pay or facility.standalone)
    site_refusal = (at_site.power.refusal or at_site.cooling.refusal) if money.rents else None
    return Decision(
        action=action,
        goal=goal,
        commit_usd=commit_usd,
        slow_end_usd=slow_end_usd,
        at_provider=money.rents,
        deadline=_margin(run),
        finish_dates=_finish_dates(run),
        close_calls=[] if goal != "cheapest" else _close_calls(choices),
        price_turn=None if goal != "cheapest" else _price_turn(choices),
        cheaper_off_site=_cheaper_off_site(run, offers),
        room_accelerators=_room_takes(run, survey, facility.method) if fills_room else None,
        liquid_room_accelerators=_room_takes(run, survey, "direct-to-chip") if fills_room else None,
        site_refusal=site_refusal,
        site_limit=None if site_refusal is None else "power" if at_site.power.refusal else "cooling",
        skipped_wait_s=tables.site.wait if money.rents else None,
        uncounted_delivery_s=delivery_s or None if tables.cost.delivery is None else None,
        rent_unknown=commits_unasked and money.rent_usd_per_hour is None,
        has_pace=sized_by != "goal" or goal != "cheapest",
    )
