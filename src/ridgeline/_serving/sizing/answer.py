"""All that `serve` works out from the sizings of one model or several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline._base.progress import preview
from ridgeline._serving.sizing.advice import Advice, advise
from ridgeline._serving.sizing.cheapest import Sizing, ranked
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.frontier import FrontierPoint, frontier
from ridgeline._serving.sizing.token_costs import ApiComparison, TokenCosts, api_comparison, token_costs
from ridgeline._serving.sizing.what_if import Hour, Scenario, SizeRange, day, scenarios, size_range
from ridgeline._spec.prices import Prices, PriceTurn, PriceUsed, UnpricedRival, unpriced_rivals

_WORTH_SAYING = 1.05  # times the cost of a request


@dataclass(frozen=True)
class ServingAnswer:
    sizings: Sequence[Sizing]
    sizing: Sizing  # of the model that leads. The rest is about its first option
    scenarios: Sequence[Scenario] = ()
    day: Sequence[Hour] = ()
    frontier: Sequence[FrontierPoint] = ()
    advice: Sequence[Advice] = ()
    prices: Sequence[PriceUsed] = ()  # of the options that have one, in their order
    turn: PriceTurn | None = None
    token_costs: TokenCosts | None = None
    api: ApiComparison | None = None
    size_range: SizeRange | None = None

    @property
    def price(self) -> PriceUsed | None:
        first = [option.accelerator for option in self.sizing.options[:1]]
        return next((each for each in self.prices if each.accelerator in first), None)

    @property
    def unpriced_rivals(self) -> list[UnpricedRival]:
        return unpriced_rivals(self.sizing.options)

    @property
    def cheapest_per_request(self) -> FleetOption | None:
        """If not the first. Clients send more to a quicker fleet, so the cheapest hour need not buy the most."""
        priced = [each for each in self.sizing.options if each.meets_targets and each.usd_per_million_requests]
        if not (priced and self.sizing.load.clients):
            return None
        usd = [each.usd_per_million_requests or 0.0 for each in priced]
        return priced[usd.index(min(usd))] if usd[0] > _WORTH_SAYING * min(usd) else None

    def autoscaled(self, saving_share: float) -> "ServingAnswer":
        """With what an autoscaler saves over a day."""
        if not (self.api and saving_share > 0):
            return self
        usd_per_hour = self.api.hosting_usd_per_hour * (1 - saving_share)
        return replace(self, api=replace(self.api, autoscaled_usd_per_hour=usd_per_hour))

    @property
    def day_mean_replicas(self) -> float | None:
        needed = [hour.replicas_needed or 0 for hour in self.day]
        return sum(needed) / len(needed) if needed and all(needed) else None


def _turn(sizing: Sizing, prices: Prices) -> PriceTurn | None:
    """With the nearest rival that the market's spread could put first."""
    totals = [(each.accelerator, each.cost_usd) for each in sizing.options if each.meets_targets and each.cost_usd]
    return next(filter(None, (prices.turn(*totals[0], *rival) for rival in totals[1:])), None)


def serving_answer(sizings: Sequence[Sizing], prices: Prices) -> ServingAnswer:
    """The largest model that meets the targets leads; failing that the nearest, or the smallest if none fits."""
    if meeting := [each for each in sizings if each.meets_targets]:
        sizing = max(meeting, key=lambda each: each.model.parameters)
    elif firsts := ranked(each.options[0] for each in sizings if each.options):
        sizing = next(each for each in sizings if each.options and each.options[0] is firsts[0])
    else:
        sizing = min(sizings, key=lambda each: each.model.parameters)
    if not sizing.options:
        return ServingAnswer(sizings, sizing)
    best = sizing.options[0]
    priced = [used for option in sizing.options if (used := prices.used(option.accelerator))]
    settled = ServingAnswer(sizings, sizing, prices=priced)
    preview(lambda: settled)
    found = scenarios(sizing, best)
    return replace(
        settled,
        scenarios=found,
        day=day(sizing, best),
        frontier=frontier(sizing, best),
        advice=advise(sizing, best, found),
        turn=_turn(sizing, prices),
        token_costs=token_costs(sizing, best, best.usd_per_hour),
        size_range=size_range(sizing, best, found),
        api=api_comparison(sizing, best, best.usd_per_hour),
    )
