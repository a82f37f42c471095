"""What could change the decision, which follows the verdict of `serve`."""

from collections.abc import Iterator

from ridgeline._base import show
from ridgeline._report.prices import price_sentence, turn_sentence, unpriced_sentence
from ridgeline._report.serve.money import api_sentence
from ridgeline._report.serve.words import fleet_name, layout_name, replicas_name
from ridgeline._serving.sizing.advice import Advice
from ridgeline._serving.sizing.answer import ServingAnswer
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption


def backed_sentence(option: FleetOption, backed: FleetOption) -> str:
    price = ""
    if backed.cost_usd and option.cost_usd:
        more = backed.cost_usd / option.cost_usd - 1
        price = f", for {show.money(backed.cost_usd)} {'in all' if backed.offline_s else 'an hour'}"
        price += f": {show.percent(more)} more" if more > 0 else ""
    return f"The best fleet that measured runs back is {fleet_name(backed)} ({replicas_name(backed)}){price}."


def rests_on_one_seller(answer: ServingAnswer) -> bool:
    return answer.price is not None and answer.price.kind == "market" and len(answer.price.sellers) == 1


def cheaper_routing(answer: ServingAnswer) -> Advice | None:
    """It beats the verdict's fleet, or meets what no fleet did, so it follows the verdict and is not in the advice."""
    routing = (each for each in answer.advice if each.action == "route-by-prefix")
    return next(routing, None) if answer.sizing.meets_targets or not answer.sizing.job.replicas else None


def _routing_sentence(option: FleetOption, routing: Advice) -> str:
    layout = "" if routing.change.get("prefill_replicas") or not routing.layout else f" x {layout_name(routing.layout)}"
    price = "" if routing.usd_per_hour is None else f", for {show.money(routing.usd_per_hour)} an hour"
    hits, most = (show.percent(share or 0) for share in (option.prefix_hit_share, option.best_hit_share))
    return (
        f"With --router prefix-aware, {routing.accelerators:,} x {option.accelerator} "
        f"({routing.change['replicas']}{layout or ' replicas'}) meet the targets{price}: "
        f"{most} of prompt tokens repeat, and this router's caches find {hits}."
    )


def tenant_alerts(sizing: Sizing) -> Iterator[str]:
    """A fleet that holds the targets over all requests may miss them for some tenants, or turn some away."""
    limited = [each for option in sizing.options[:1] for each in option.tenants if each.refused_share]
    if shares := [f"{show.percent(each.refused_share)} of {each.name}'s requests" for each in limited]:
        yield f"The limits refuse {show.listing(shares)}. The fleet, its times and its costs are for the rest."
    tenants = sizing.options[0].tenants if sizing.meets_targets else ()
    if names := [each.name for each in tenants if not each.meets_targets]:
        yield (
            f"The targets hold over all requests, but not for {show.listing(names)} alone. "
            "To size for a tenant, give it its own, as in --tenant NAME:ttft=1s."
        )


def _per_request_sentence(first: FleetOption, rival: FleetOption) -> str:
    less, more = (show.money(each.usd_per_million_requests) for each in (rival, first))
    times = show.number(rival.requests_per_s / first.requests_per_s)
    return (
        f"A request costs less on {fleet_name(rival)}, {less} a million against {more}: "
        f"it answers the same clients {times} times as fast."
    )


def alerts(answer: ServingAnswer) -> Iterator[str]:
    sizing = answer.sizing
    if routing := cheaper_routing(answer):
        yield _routing_sentence(sizing.options[0], routing)
    yield from tenant_alerts(sizing)
    yield from sizing.alerts
    if sizing.best_backed:
        yield backed_sentence(sizing.options[0], sizing.best_backed)
    if rival := answer.cheapest_per_request:
        yield _per_request_sentence(sizing.options[0], rival)
    if rivals := answer.unpriced_rivals:
        yield unpriced_sentence(rivals)
    if answer.turn:
        yield turn_sentence(answer.turn)
    if answer.price and rests_on_one_seller(answer):
        yield price_sentence(answer.price)
    if answer.api and answer.api.api_is_cheaper:
        yield api_sentence(answer.api)
