"""The decision in words: what is asked for, at whose price, what else was on offer, and what would change it."""

import math
from collections.abc import Iterator
from operator import attrgetter

from ridgeline._base import show
from ridgeline._base.quantity import Quantity
from ridgeline._base.units import HOUR_S
from ridgeline._plan.decision import CLOSE_COST
from ridgeline._plan.outcome import Flip, Hold, Offer, Plan
from ridgeline._report.plan.advice import remedy_text
from ridgeline._report.plan.job import job_report
from ridgeline._report.plan.money import PAID, paying, seller, up_front_extras
from ridgeline._report.plan.words import fleet_text, run_time_text, signed
from ridgeline._report.prices import turn_sentence
from ridgeline._report.render.document import Block, Bullets, Paragraph, Section, Table
from ridgeline._site.money import ESTIMATE, YOURS

_FAR_DEARER = 3


def ask(plan: Plan) -> str:
    """The start of the verdict, for a plan that can be done."""
    run, decided = plan.run, plan.decision
    money, way, usd = run.money, run.money.chosen, show.money(decided.commit_usd)
    fleet = fleet_text(run) + (f" at each of {money.sites} sites" if money.sites > 1 else "")
    if decided.action == "use":
        return f"Use the {fleet} at hand"
    if way is None or decided.action == "none":
        return f"It takes {fleet}" + ("" if way else ", at no known price")
    if decided.action == "buy":
        return f"Buy {fleet} {seller(money)}, for {usd} up front{up_front_extras(money)}"
    if decided.action == "reserve":
        return f"Reserve {fleet} for {show.term(way.term_s or 0.0)} and {usd}, {seller(money)}"
    kind = "on demand" if way.name == "on-demand" else "as spot capacity"
    return f"Rent {fleet} {kind} for {usd}{'' if run.ends else ' a year'}, {seller(money)}"


def cost_sum(plan: Plan) -> str | None:
    """The cost, as the product that it is."""
    run, money = plan.run, plan.run.money
    if (way := money.chosen) is None or run.endless:
        return None
    total = show.money(way.total_usd)
    if plan.decision.action == "use":
        return f"{total} of electricity" + ("" if run.ends else f" over {show.term(money.horizon_s)}")
    hours = (money.used_s or 0.0) / HOUR_S
    rate, noun = show.money(way.usd_per_accelerator_hour), "GPU" if run.cluster.accelerator.kind == "gpu" else "chip"
    product = f"{show.plural(money.accelerators, noun)} x {show.count(hours)} h x {rate}"
    if not run.ends:
        use = f" at {show.percent(money.utilization)} utilization" if money.utilization < 1 else ""
        return f"{total} over {show.term(money.horizon_s)}{use} = {product}{', all in' if way.name == 'owned' else ''}"
    if money.bears_commitment:
        return f"{total} {paying(money)}, all on this run: set cost.utilization if other work would share it"
    if way.commit_usd:
        return f"{total} as this run's share at {show.percent(money.utilization)} utilization = {product}"
    slow = f"; {show.money(plan.decision.slow_end_usd)} at the slow end" if plan.decision.slow_end_usd else ""
    return f"{total} = {product}{slow}"


def offer_name(offer: Offer) -> str:
    vendor = f" from {offer.settings['cost.provider']}" if "cost.provider" in offer.settings else ""
    return f"{offer.accelerators:,} x {offer.accelerator} {PAID.get(offer.pay or '', 'unpriced')}{vendor}"


def _figure(entry: Flip | Hold, amount: float) -> str:
    if entry.unit == "share":
        share = show.percent(amount) if amount >= 0.1 else f"{round(100 * amount, 1):g}%"
        return signed(amount) if entry.key == "cost.rent_trend" else share
    return show.money(amount) if entry.unit == "USD" else str(Quantity(amount, entry.unit))


def flip_cells(flip: Flip) -> tuple[str, str, str, str]:
    whose = f"{flip.provider}'s " if flip.provider not in (None, YOURS, ESTIMATE) else ""
    what = f"{flip.what} of {whose}{flip.accelerator}" if flip.accelerator else flip.what
    side = "of" if flip.unit == "s" else "over" if flip.value > flip.now else "under"
    beyond = f"{side} {_figure(flip, flip.value)}"
    now = show.price(flip.now) if whose else "under 0.1%" if 0 < flip.now < 1e-3 else _figure(flip, flip.now)
    return what, now, beyond, offer_name(flip.decision)


def holds_text(plan: Plan) -> str | None:
    spans = [
        f"{show.clause(hold.what)} {_figure(hold, hold.ends[0])} to {_figure(hold, hold.ends[1])}"
        for hold in plan.holds
    ]
    return f"Each alone, these change nothing: {'; '.join(spans)}." if spans and len(plan.offers) > 1 else None


def flips_section(plan: Plan, most: int | None = None) -> Section | None:
    lines = ["{0} {2} (now {1}): {3}.".format(*flip_cells(flip)) for flip in plan.flips[:most]]
    if most is None and (holds := holds_text(plan)):
        lines.append(holds)
    return Section("What would flip it", [Bullets(lines)], "if-room") if lines else None


def shortlist(plan: Plan, most: int | None) -> list[Offer]:
    """The best of each accelerator, then of each other way to pay and vendor, in their order."""
    offers, money = plan.offers, plan.run.money
    if most and money.only_this_run:  # a commitment for one short run is no alternative
        most_usd = _FAR_DEARER * (money.total_usd or math.inf)
        offers = [offer for offer in offers if not offer.commit_usd or (offer.total_usd or 0.0) <= most_usd]
    kept: dict[int, Offer] = {}
    for kind in (attrgetter("accelerator"), attrgetter("pay"), attrgetter("provider"), id):
        seen = {kind(offer) for offer in kept.values()}
        for index, offer in enumerate(offers):
            if kind(offer) not in seen and len(kept) < (most or len(offers)):
                kept[index] = offer
                seen.add(kind(offer))
    return [kept[index] for index in sorted(kept)]


def _offer_row(plan: Plan, offer: Offer, vendors: bool) -> tuple[str, ...]:
    mark = " !" if offer.refusals else " *" if offer is plan.offers[0] else ""
    return (
        offer.accelerator + mark,
        f"{offer.accelerators:,}",
        *([offer.provider or "-"] if vendors else []),
        f"{offer.pay} off site" if offer.off_site and not plan.run.money.rents else offer.pay or "-",
        run_time_text(offer.wall_s),
        show.money(offer.total_usd),
        show.money(offer.commit_usd) if offer.commit_usd else "-",
    )


def offers_table(plan: Plan, offers: list[Offer]) -> Table:
    vendors, horizon = any("cost.provider" in offer.settings for offer in offers), plan.run.money.horizon_s
    figures = ("Time", "This run") if plan.run.ends else ("Answer", show.term(horizon))
    columns = ("Part", "Count", *(["Vendor"] if vendors else []), "Pay", *figures, "Commit")
    marked = [place for place, offer in enumerate(offers) if offer is plan.offers[0] and not offer.refusals]
    return Table(columns, [_offer_row(plan, offer, vendors) for offer in offers], marked)


def offer_notes(plan: Plan, offers: list[Offer]) -> list[str]:
    refused: dict[str, str] = {}
    for offer in offers[0 if plan.run.feasible else 1 :]:
        if offer.refusals:
            refused.setdefault(offer.refusals[0], offer_name(offer))
    return [f"! {name}: {show.clause(reason)}." for reason, name in refused.items()]


def offers_section(plan: Plan, most: int | None = None) -> Section | None:
    if len(offers := shortlist(plan, most)) < 2:
        return None
    blocks: list[Block] = [offers_table(plan, offers)]
    blocks += [Paragraph(" ".join(notes))] if (notes := offer_notes(plan, offers)) else []
    return Section("Alternatives", blocks, "if-room")


def _better_elsewhere(plan: Plan) -> Iterator[str]:
    run, decided = plan.run, plan.decision
    if remedy := plan.dominant:
        yield remedy_text(run, remedy)
    if offer := decided.cheaper_off_site:
        took = f" and takes {run_time_text(offer.wall_s)}" if run.ends else ""
        yield f"Outside your site, {offer_name(offer)} costs {show.money(offer.total_usd)}{took}."
    if decided.site_refusal:
        yield f"Your site cannot hold it: {decided.site_refusal}. Set cost.pay to owned to plan for the site."
    elif decided.skipped_wait_s:
        yield f"Rent starts at once, so the wait of {show.term(decided.skipped_wait_s)} for your site is left out."


def _risks(plan: Plan) -> Iterator[str]:
    decided = plan.decision
    if (margin := decided.deadline) and margin.slow_end_s < 0:
        yield f"The slow end of the 80% range misses the deadline by {show.duration(-margin.slow_end_s)}."
    if decided.uncounted_delivery_s and margin:
        wait = show.term(decided.uncounted_delivery_s)
        yield f"Delivery usually takes {wait}, which the deadline does not count. Set cost.delivery."
    if not decided.has_pace and plan.run.ends:
        yield "No deadline is set, so this is the least cost at any speed. Set requirements.deadline."
    if flip := next((flip for flip in plan.flips if flip.within_spread), None):
        _, now, beyond, winner = flip_cells(flip)
        if flip.accelerator:
            yield f"Get quotes: some sellers ask {beyond} for {flip.accelerator}, not {now}, and then {winner} wins."
        else:
            yield f"The room is counted as free. At {beyond} a kW-month, which colocation can cost, {winner} wins."
    elif decided.close_calls:
        yield f"{show.listing(decided.close_calls)} cost within {CLOSE_COST:.0%} of each other: too close to call."
    elif decided.price_turn:
        yield turn_sentence(decided.price_turn)


def alerts(plan: Plan) -> list[str]:
    """What could change the decision, the weightiest first."""
    if plan.decision.action == "none":
        return plan.alerts
    return list(dict.fromkeys([*_better_elsewhere(plan), *job_report(plan).alerts(), *_risks(plan), *plan.alerts]))
