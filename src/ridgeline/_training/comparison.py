"""One training job on several kinds of hardware: what each costs to rent, and how firm the ranking is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ridgeline._base.errors import InputError
from ridgeline._site.rent import rent_usd
from ridgeline._spec.hardware import Node
from ridgeline._spec.prices import Prices, PriceTurn, PriceUsed
from ridgeline._training.confidence import unvalidated
from ridgeline._training.search import Estimate, Search


@dataclass(frozen=True, kw_only=True)
class RunCost:
    """The rent for the time that an estimate predicts. Each figure is None without a price."""

    price: PriceUsed | None = None
    usd_per_hour: float | None = None  # of all the accelerators
    usd_per_million: float | None = None  # tokens, or images
    accelerator_hours: float | None = None  # None, as are the totals, without the run's length
    total_usd: float | None = None
    total_range_usd: tuple[float, float] | None = None  # from the range of the time, at one price


def run_cost(estimate: Estimate, prices: Prices) -> RunCost:
    cluster, run_s, range_s = estimate.setup.cluster, estimate.run_s, estimate.run_range_s
    hours = run_s and rent_usd(1.0, cluster.accelerators, run_s)
    price = prices.used(cluster.accelerator.key)
    if price is None or not estimate.fits:
        return RunCost(price=price, accelerator_hours=hours)

    def rent(span_s: float) -> float:
        return rent_usd(price.usd_per_hour, cluster.accelerators, span_s)

    return RunCost(
        price=price,
        usd_per_hour=price.usd_per_hour * cluster.accelerators,
        usd_per_million=rent(1e6 / (estimate.tokens_per_s or estimate.samples_per_s)),
        accelerator_hours=hours,
        total_usd=run_s and rent(run_s),
        total_range_usd=range_s and (rent(range_s[0]), rent(range_s[1])),
    )


@dataclass(frozen=True)
class RefusedHardware:
    """Hardware on which the question is not valid, as when a pinned layout does not divide its node."""

    accelerator: str
    cause: str
    arguments: list[str]  # at fault


@dataclass(frozen=True)
class Comparison:
    """Those that fit come first: the cheapest, then the fastest of those with no price."""

    searches: list[Search]
    refused: list[RefusedHardware]
    prices: Prices
    first_node: Node  # as it was named, before a small job shrank its host

    @property
    def several(self) -> bool:
        return len(self.searches) + len(self.refused) > 1

    @property
    def fitting(self) -> list[Estimate]:
        return [found.best for found in self.searches if found.best.fits]

    @property
    def fastest(self) -> Estimate | None:
        return max(self.fitting, key=lambda each: each.samples_per_s, default=None)

    @property
    def best_backed(self) -> Estimate | None:
        """The first in the ranking whose hardware some measured run backs."""
        backed = (f.best for f in self.searches if _key(f.best) not in unvalidated(f.setup, f.constants))
        return next((each for each in backed if each.fits), None)

    @property
    def unpriced(self) -> list[Estimate]:
        return [each for each in self.fitting if _ranked_usd(each, self.prices) is None]

    @property
    def premiums(self) -> list[tuple[Estimate, float]]:
        """Each rival that has a price, with its cost over the winner's."""
        costs = [(each, usd) for each in self.fitting if (usd := _ranked_usd(each, self.prices))]
        return [(each, usd / costs[0][1]) for each, usd in costs[1:]]

    @property
    def near_ties(self) -> list[tuple[Estimate, float]]:
        """The rivals whose cost lies inside the winner's range."""
        best = self.searches[0].best
        return [(rival, ratio) for rival, ratio in self.premiums if ratio < best.step_range_s[1] / best.step_s]

    @property
    def price_turns(self) -> list[PriceTurn]:
        """For each rival that real offers could put first, the prices at which they would."""
        winner = _key(self.searches[0].best)
        usd = _ranked_usd(self.searches[0].best, self.prices) or 0.0
        turns = (self.prices.turn(winner, usd, _key(rival), usd * ratio) for rival, ratio in self.premiums)
        return [turn for turn in turns if turn]


def _key(estimate: Estimate) -> str:
    return estimate.setup.cluster.accelerator.key


def _ranked_usd(estimate: Estimate, prices: Prices) -> float | None:
    cost = run_cost(estimate, prices)
    return cost.total_usd or cost.usd_per_million


def compare(ask: Callable[[Node], Search], nodes: Sequence[Node], prices: Prices) -> Comparison:
    """Each node is answered as if it had been asked about alone."""
    searches, refusals = [], []
    for node in nodes:
        try:
            searches.append((ask(node), node))
        except InputError as error:
            refusals.append((node, error))
    if not searches:
        raise refusals[0][1]

    def rank(found: Search) -> tuple[int, float]:
        best = found.best
        if not best.fits:
            return 2, best.memory_share
        usd = _ranked_usd(best, prices)
        return (1, -best.samples_per_s) if usd is None else (0, usd)

    refused = [
        RefusedHardware(node.accelerator.key, str(error), [each.option for each in error.problems if each.option])
        for node, error in refusals
    ]
    searches.sort(key=lambda entry: rank(entry[0]))
    return Comparison([found for found, _ in searches], refused, prices, searches[0][1])
