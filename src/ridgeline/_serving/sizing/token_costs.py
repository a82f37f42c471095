"""What a fleet's tokens cost, and how that compares with an API. `usd_per_hour` is the fleet's, however it is paid."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from ridgeline._base.units import HOUR_S
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption, usd_per_million
from ridgeline._serving.sizing.pool_search import least_passing
from ridgeline._serving.sizing.pruning import Bounds
from ridgeline._serving.sizing.what_if import shares_up
from ridgeline._spec.api_prices import ApiPrice, api_price

_AT_SCALE = 64  # replicas, beyond which a larger fleet is hardly cheaper for each request


@dataclass(frozen=True)
class TokenCosts:
    """The fleet's cost, split as its time is between prefill and decode. The rates are the day's means."""

    usd_per_million_input: float
    usd_per_million_output: float
    input_tokens_per_s: float
    output_tokens_per_s: float


@dataclass(frozen=True, kw_only=True)
class ApiComparison:
    api: ApiPrice
    api_usd_per_hour: float  # for this traffic
    api_usd: float | None  # for the whole of an offline job
    hosting_usd_per_hour: float
    api_is_cheaper: bool
    cached_share: float  # of prompt tokens, which repeat, and are charged here in full
    autoscaled_usd_per_hour: float | None = None  # of hosting, over a day, where it saves
    searched: bool  # for a break-even, which takes a load with a rate
    break_even_requests_per_s: float | None  # the least mean rate at which such a fleet pays; None if none does
    break_even_replicas: int | None


def token_costs(sizing: Sizing, option: FleetOption, usd_per_hour: float | None) -> TokenCosts | None:
    """None for a fleet that is overloaded, and so does not deliver its traffic."""
    if not (usd_per_hour and option.input_tokens_per_s) or option.overloaded:
        return None
    peak, share = sizing.job.daily_peak or 1, option.prefill_share or 0.0
    inputs, outputs = option.input_tokens_per_s / peak, (option.output_tokens_per_s or 0.0) / peak
    input_usd, output_usd = usd_per_million(usd_per_hour, inputs) or 0.0, usd_per_million(usd_per_hour, outputs) or 0.0
    return TokenCosts(input_usd * share, output_usd * (1 - share), inputs, outputs)


def _of_size(fleet: Fleet, replicas: int) -> Fleet:
    """With the pools in the same proportion."""
    prefill = round(replicas * fleet.prefill_replicas / fleet.replicas)
    return replace(
        fleet, replicas=replicas, prefill_replicas=fleet.prefill_replicas and min(max(prefill, 1), replicas - 1)
    )


def _in_lots(fleet: Fleet, lot: int) -> int:
    return math.ceil(fleet.accelerators / lot) * lot


def _paying_fleet(sizing: Sizing, option: FleetOption, pays_at: Callable[[Fleet], float], lot: int) -> Fleet | None:
    """The smallest that carries the traffic for which the API would charge what it costs.

    A fleet costs what the API does at `pays_at` times this load.
    """
    pools, spares = len(option.fleet.pools), sizing.job.spares
    left = option.fleet.in_each_pool(-spares) or option.fleet

    def bought(replicas: int) -> Fleet:
        fleet = _of_size(left, replicas - pools * spares)
        return fleet.in_each_pool(spares) or fleet

    def filled(replicas: int) -> int:
        """The most that cost the same."""
        paid_for = _in_lots(bought(replicas), lot)
        return next(many for many in count(replicas) if _in_lots(bought(many + 1), lot) > paid_for)

    def pays(replicas: int) -> bool:
        replicas = filled(replicas) if lot > 1 else replicas
        times = pays_at(bought(replicas))
        if times <= 1 and replicas >= option.replicas:
            return True
        judge = sizing.judge(sizing.load.scaled(times, limits_too=True))
        fleet = _of_size(left, replicas - pools * spares)
        if fleet.prefill_replicas:
            return not judge.guess_miss(fleet)
        lanes = Bounds(judge).lanes(fleet.priced, fleet.batching.max_num_seqs, judge.margin(fleet))
        return lanes <= fleet.replicas * fleet.priced.lanes and not judge.guess_miss(fleet)

    least = pools * (1 + spares)
    most = option.replicas if pays(option.replicas) else max(_AT_SCALE * (1 + spares), option.replicas)
    replicas = least_passing(pays, least, most, least) if pays(most) else None
    return bought(filled(replicas) if lot > 1 else replicas) if replicas else None


def api_comparison(
    sizing: Sizing, option: FleetOption, usd_per_hour: float | None, *, follows_day: bool = False, lot: int = 1
) -> ApiComparison | None:
    """None unless an API sells the model as it is served, and the fleet has a price and meets its targets.

    With `follows_day`, only the replicas that are up are paid for. Accelerators are paid for `lot` at a time.
    """
    costs, api = token_costs(sizing, option, usd_per_hour), api_price(sizing.model.name)
    if not (usd_per_hour and costs and api and option.meets_targets) or sizing.job.adapters or sizing.job.embed:
        return None
    api_usd_per_hour = api.usd_per_request(costs.input_tokens_per_s, costs.output_tokens_per_s) * HOUR_S

    def paid(fleet: Fleet) -> float:
        return _in_lots(fleet, lot) * (float(shares_up(sizing.job, fleet).mean()) if follows_day else 1.0)

    def pays_at(fleet: Fleet) -> float:
        return usd_per_hour * paid(fleet) / paid(option.fleet) / api_usd_per_hour

    searched = sizing.load.rate_per_s > 0 and api_usd_per_hour > 0
    paying = _paying_fleet(sizing, option, pays_at, lot) if searched else None
    mean_per_s = option.requests_per_s / (sizing.job.daily_peak or 1)
    return ApiComparison(
        api=api,
        api_usd_per_hour=api_usd_per_hour,
        api_usd=option.offline_s and api_usd_per_hour * option.offline_s / HOUR_S,
        hosting_usd_per_hour=usd_per_hour,
        api_is_cheaper=api_usd_per_hour < usd_per_hour,
        cached_share=option.best_hit_share or 0.0,
        searched=searched,
        break_even_requests_per_s=pays_at(paying) * mean_per_s if paying else None,
        break_even_replicas=paying.replicas if paying else None,
    )
