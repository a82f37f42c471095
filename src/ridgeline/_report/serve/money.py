"""What a service costs, in sentences that `serve` and `plan` share."""

from ridgeline._base import show
from ridgeline._base.units import HOUR_S
from ridgeline._serving.sizing.token_costs import ApiComparison, TokenCosts


def _per_million(usd: float) -> str:
    """Three figures even under a dollar, so that it multiplies out."""
    return show.price(float(f"{usd:.3g}")) if usd < 1 else show.money(usd)


def token_costs_sentence(costs: TokenCosts) -> str:
    inputs, outputs = (
        show.count(float(f"{rate * HOUR_S:.3g}")) for rate in (costs.input_tokens_per_s, costs.output_tokens_per_s)
    )
    if not costs.usd_per_million_output:
        return f"A million tokens cost {_per_million(costs.usd_per_million_input)}, at {inputs} an hour."
    return (
        f"A million tokens cost {_per_million(costs.usd_per_million_input)} in and "
        f"{_per_million(costs.usd_per_million_output)} out, at {inputs} and {outputs} an hour."
    )


def api_sentence(comparison: ApiComparison) -> str:
    api, rate_per_s = comparison.api, comparison.break_even_requests_per_s
    whose = f"median of {api.sellers}" if api.sellers > 1 else "one seller"
    usd, span = (comparison.api_usd, "in all") if comparison.api_usd else (comparison.api_usd_per_hour, "an hour")
    cached = comparison.cached_share
    discount = f", before any discount on the {show.percent(cached)} of prompt tokens that repeat" if cached else ""
    prices = f"{_per_million(api.usd_per_million_input)} in, {_per_million(api.usd_per_million_output)} out"
    start = f"An API would cost {show.money(usd)} {span} ({prices}; {whose}){discount}."
    if not comparison.searched:
        return start
    hosting, scaled = "Hosting", ""
    if scaled_usd := comparison.autoscaled_usd_per_hour:
        hosting, scaled = (
            "Hosting at a fixed size",
            f" Autoscaled, this fleet averages {show.money(scaled_usd)} an hour.",
        )
    if rate_per_s is None:
        return f"{start} {hosting} on such replicas never beats it.{scaled}"
    replicas = show.plural(comparison.break_even_replicas or 0, "replica")
    return f"{start} {hosting} first beats it at {show.plural(rate_per_s, 'request')} a second, on {replicas}.{scaled}"
