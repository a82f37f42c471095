"""The words for the price behind an answer, which every command that prices shares."""

from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._spec.prices import PriceTurn, PriceUsed, Spread, UnpricedRival


def basis_phrase(used: PriceUsed) -> str:
    """For a headline: "at market prices", "at VendorB's quote"."""
    way = "" if used.way == "on-demand" else f"{used.way} "
    if used.kind == "market":
        return f"at market {way}prices"
    if used.kind == "modelled":
        return "at an analyst's modelled price"
    if used.kind != "own":
        return f"at {used.provider}'s {way}list price"
    if not used.vendor_named:
        return f"at the {way}quote in {used.provider}"
    return f"at {used.provider}'s {way}quote"


def spread_phrase(spread: Spread) -> str:
    return f"{show.money(spread.low_usd)} to {show.money(spread.high_usd)}"


def whose_price(used: PriceUsed) -> str:
    """To stand before the figure: "the market's median", "aws's"."""
    if used.kind == "market":
        return "the market's median"
    return f"{used.provider}'s{' modelled' if used.kind == 'modelled' else ''}"


def others_ask(used: PriceUsed) -> str:
    if used.spread is None:
        return "an analyst's figure, since no seller lists it"
    if used.spread.sellers == 1:
        return "from one seller"
    return f"{used.spread.sellers} sellers ask {spread_phrase(used.spread)} {used.way.replace('-', ' ')}"


def price_sentence(used: PriceUsed) -> str:
    """One line: the price, whose it is, and the spread."""
    start, spread = f"One {used.accelerator} costs {show.price(used.usd_per_hour)} an hour", used.spread
    if used.kind == "market" and spread:
        if spread.sellers == 1:
            return f"{start} {used.way} at {used.sellers[0]}, the only seller listed."
        return f"{start}: the median of {spread.sellers} {used.way} offers, {spread_phrase(spread)}."
    market = f"; the market's median is {show.money(spread.median_usd)}" if spread and spread.sellers > 1 else ""
    return f"{start} {basis_phrase(used)}{market}."


def unpriced_sentence(rivals: Sequence[UnpricedRival]) -> str:
    wins = (f"{each.accelerator} wins below {show.money(each.wins_below_usd)} an hour" for each in rivals)
    return f"A part with no price is not ranked: {show.listing(wins)}. Give prices with --prices FILE."


def turn_sentence(turn: PriceTurn) -> str:
    limits = (
        f"Prices could turn the ranking: {turn.rival} wins below {show.money(turn.rival_below_usd)} an hour, "
        f"or with {turn.winner} above {show.money(turn.winner_above_usd)}."
    )
    if not turn.sellers_of_both:
        return limits
    sellers = f"the {turn.sellers_of_both} providers that sell both"
    if turn.sellers_of_both == 1:
        return f"{limits} It {'wins' if turn.rival_cheaper_at else 'loses'} at the one provider that sells both."
    return f"{limits} It wins at {len(turn.rival_cheaper_at) or 'none'} of {sellers}."
