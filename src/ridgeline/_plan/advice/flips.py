"""The value at which each main assumption changes the decision: the accelerator, the vendor or the way to pay."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ridgeline._base import show
from ridgeline._base.quantity import Quantity, Unit
from ridgeline._base.rerun import Settings
from ridgeline._base.units import YEAR_S
from ridgeline._plan.chain.follow import follow_chain
from ridgeline._plan.job import Run, best_placed
from ridgeline._plan.outcome import Choice, Flip, Hold
from ridgeline._plan.ranking import offer
from ridgeline._spec.facility_figures import facility_data

_RIVALS = 3  # accelerators, the plan's own included
_HALVINGS, _HALVINGS_OF_A_PRICE = 9, 15  # a price moves one contender only, so it is cheap to try
_PRICE_FACTOR = 4  # by which a price is moved each way
_PRICE_KEYS = {"on-demand": "cost.on_demand", "reserved": "cost.reserved", "owned": "cost.purchase"}
_PRICE_NAMES = {"on-demand": "On-demand rent", "reserved": "Reserved rent", "owned": "Purchase price"}


@dataclass(frozen=True)
class _Contender:
    choice: Choice
    settings: Settings
    run: Run

    @property
    def seller(self) -> tuple[str, str | None]:
        quote = self.run.money.quote
        return self.choice.name, quote.provider if quote else None

    @property
    def barred(self) -> bool:
        at_site = self.choice.placed[0][1]
        return len(self.choice.placed) > 1 and best_placed([at_site, self.run]) is at_site and not at_site.facility.fits

    @property
    def decision(self) -> tuple[object, ...]:
        return *self.seller, self.run.money.pay

    def repriced(self, settings: Settings) -> "_Contender":
        """The same job from the same vendor, paid for in whichever way is then best."""
        held = {**settings, "cost.provider": self.seller[1]}
        job = replace(self.run.job, workload=self.run.workload.changed(held))
        return replace(self, run=follow_chain(job))


@dataclass(frozen=True)
class _Lever:
    what: str
    key: str
    now: float
    ends: tuple[float, float]
    unit: Unit
    of: _Contender | None = None  # whose price it is; None for what holds for all
    asked: tuple[float, float] | None = None  # by others, where that is published


def _contenders(choices: Sequence[Choice]) -> list[_Contender]:
    """One for each accelerator, place and vendor."""
    found: dict[object, _Contender] = {}
    placed = [choice for choice in choices if any(run.feasible for _, run in choice.placed)]
    for choice in placed[:_RIVALS]:
        for place, (settings, best) in enumerate(choice.placed):
            for run in (best, *best.others):
                contender = _Contender(choice, settings, run)
                found.setdefault((place, contender.seller), contender)
    return [contender for contender in found.values() if contender.run.money.chosen]


def _winner(contenders: Iterable[_Contender], goal: str) -> _Contender:
    """As the plan ranks: what the site rules out is rented only once the best of the rest is."""
    ranked = sorted(contenders, key=lambda contender: contender.run.standing(goal))
    allowed = next((contender for contender in ranked if not contender.barred), ranked[0])
    return ranked[0] if allowed.run.money.rents else allowed


def _general(run: Run, contenders: list[_Contender]) -> Iterator[_Lever]:
    money = run.money
    least_use = max((run.job.demand.run_s or 0.0) / money.horizon_s, 0.01)
    yield _Lever(
        f"Utilization for {show.term(money.horizon_s)}",
        "cost.utilization",
        money.utilization,
        (least_use, 1.0),
        "share",
    )
    trend = run.workload.tables.cost.rent_trend or 0.0
    yield _Lever("Yearly change in rents", "cost.rent_trend", trend, (-0.6, 0.6), "share")
    owned = next(filter(None, (contender.run.money.ownership for contender in contenders)), None)
    if owned is None or owned.resale_share is None:
        return
    yield _Lever("Resale value", "cost.resale", owned.resale_share, (0.0, 0.8), "share")
    yield _Lever("Cost of capital", "cost.interest", money.interest, (0.0, 0.4), "share")
    yield _Lever("Horizon", "cost.horizon", money.horizon_s, (YEAR_S, 5 * YEAR_S), "s")
    if (room_usd := owned.colocation_usd_per_kw_month) is not None:
        highest = facility_data()["cost"]["colocation"]["highest"]
        asked = (0.0, highest) if run.workload.tables.cost.colocation is None and not room_usd else None
        yield _Lever("Colocation a kW-month", "cost.colocation", room_usd, (0.0, 2 * highest), "USD", asked=asked)
    yield _Lever("Electricity a kWh", "site.usd_per_kwh", run.facility.usd_per_kwh, (0.0, 0.5), "USD")


def _prices(contender: _Contender) -> Iterator[_Lever]:
    """A reserved rent that is a share of the on-demand one moves with it."""
    money = contender.run.money
    assert money.chosen
    derived = any(entry.key == "cost.reserved_share" for entry in money.assumptions)
    way = "on-demand" if money.chosen.name == "reserved" and derived else money.chosen.name
    if usd := money.listed_usd[way]:
        ends = usd / _PRICE_FACTOR, usd * _PRICE_FACTOR
        yield _Lever(_PRICE_NAMES[way], _PRICE_KEYS[way], usd, ends, "USD", contender)


def _rent_against_owning(leader: _Contender) -> Iterator[_Lever]:
    if not leader.run.money.rents and (usd := leader.run.money.rent_usd_per_hour):
        yield _Lever(_PRICE_NAMES["on-demand"], "cost.on_demand", usd, (usd / _PRICE_FACTOR, usd), "USD", leader)


def _flip(lever: _Lever, end: float, contenders: list[_Contender], goal: str) -> Flip | None:
    def winner(value: float) -> _Contender:
        settings = {lever.key: Quantity(value, lever.unit).setting()}
        moved = (
            contender.repriced(settings) if lever.of is None or contender.seller == lever.of.seller else contender
            for contender in contenders
        )
        return _winner(moved, goal)

    held, near, far = contenders[0].decision, lever.now, end
    if (beyond := winner(far)).decision == held:
        return None
    for _ in range(_HALVINGS_OF_A_PRICE if lever.of else _HALVINGS):
        middle = (near + far) / 2
        if lever.unit == "s":  # a part of a year would turn on a reservation's unused rest
            middle = round(middle / YEAR_S) * YEAR_S
        if not min(near, far) < middle < max(near, far):
            break
        if (there := winner(middle)).decision == held:
            near = middle
        else:
            far, beyond = middle, there
    market, asked = lever.of.run.money.market if lever.of else None, lever.asked
    if market and lever.key == "cost.on_demand":
        asked = market.range_usd_per_hour
    return Flip(
        what=lever.what,
        key=lever.key,
        accelerator=lever.of.choice.name if lever.of else None,
        provider=lever.of.run.money.provider if lever.of and market is None else None,
        now=lever.now,
        value=far,
        unit=lever.unit,
        within_spread=asked is not None and asked[0] <= far <= asked[1],
        decision=offer(beyond.choice, beyond.settings, beyond.run),
    )


def flips(choices: Sequence[Choice], goal: str) -> tuple[list[Flip], list[Hold]]:
    """The assumptions that change the decision, nearest first, and those that change nothing within a wide range."""
    run = choices[0].run
    if not run.feasible or run.endless or run.money.pay in (None, "spot") or run.money.already_owned:
        return [], []
    contenders = sorted(_contenders(choices), key=lambda each: (each.run is not run, each.run.standing(goal)))
    leader = contenders[0]
    rival = next((each for each in contenders if each.choice is not leader.choice and not each.barred), None)
    levers = [*_general(run, contenders), *_prices(leader), *_rent_against_owning(leader)]
    levers += _prices(rival) if rival else ()
    found, held = [], []
    for lever in levers:
        turns = [flip for end in lever.ends if end != lever.now and (flip := _flip(lever, end, contenders, goal))]
        found += turns
        if not turns and lever.of is None:
            held.append(Hold(lever.what, lever.key, lever.ends, lever.unit))
    return sorted(found, key=lambda flip: (not flip.within_spread, flip.distance)), held
