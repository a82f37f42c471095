import csv
import random
import statistics

import pytest

import ridgeline
from ridgeline._base import show
from ridgeline._base.files import DATA
from ridgeline._report.prices import basis_phrase, price_sentence, turn_sentence
from ridgeline._spec.api_prices import api_price
from ridgeline._spec.catalog_entries import accelerators
from ridgeline._spec.prices import bases, choose_prices

RELEASED_BASES = """aws azure azure-spot lambda runpod gcp gcp-spot gcp-reserved nebius nebius-spot verda verda-spot
semianalysis semianalysis-reserved on-demand spot reserved"""


def test_the_default_is_the_median_offer_with_one_vote_a_provider():
    with (DATA / "hardware" / "prices.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "rental" and row["usd_per_hour"]]
    prices = choose_prices([])
    for key in {row["accelerator"] for row in rows}:
        asked = [(row["provider"], float(row["usd_per_hour"])) for row in rows if row["accelerator"] == key]
        votes = [min(usd for name, usd in asked if name == seller) for seller in dict(asked)]
        spread = prices.used(key).spread
        assert prices.usd_per_hour(key) == pytest.approx(statistics.median(votes))
        assert (spread.low_usd, spread.high_usd, spread.sellers) == (min(votes), max(votes), len(votes))


def test_the_h100_as_an_answer_words_it():
    prices = choose_prices(["h100-sxm"])
    (quote,), used = prices.quotes("h100-sxm"), prices.used("h100-sxm")
    assert (quote.kind, quote.provider, quote.reserved_usd_per_hour, prices.warnings) == ("market", "market", None, ())
    assert basis_phrase(used) == "at market prices" and "gpurentalprices.com, CC BY 4.0" in str(prices.assumptions[0])
    assert (
        price_sentence(used) == "One h100-sxm costs $4.39 an hour: the median of 17 on-demand offers, $1.79 to $12.29."
    )


def test_the_market_has_a_spot_price_only_where_several_providers_do():
    offers = choose_prices([]).offers
    assert (offers["h100-sxm"].spot_usd_per_hour, offers["l4"].spot_usd_per_hour) == (2.4638, None)


@pytest.mark.parametrize("basis", [None, *RELEASED_BASES.split()])
def test_a_price_is_the_same_in_any_company(basis):
    dice, keys = random.Random(basis or ""), list(accelerators())
    for _ in range(5):
        company = ["h100-sxm", *dice.sample(keys, dice.randrange(1, 6))]
        together = choose_prices(company, basis)
        assert together.usd_per_hour("h100-sxm") > 0
        assert all(together.used(key) == choose_prices([key], basis).used(key) for key in company)


def test_every_basis_prices_something():
    assert all(any(map(choose_prices([], name).usd_per_hour, accelerators())) for name in bases())


@pytest.mark.parametrize(
    ("key", "basis", "warning"),
    [
        ("mi355x", None, "rests on one seller, oci, which asks 1.9 times"),
        ("mi355x", "reserved", "an analyst's model"),
        ("h100-sxm", "nebius-spot", "from an earlier list"),
    ],
)
def test_a_weak_price_is_a_warning(key, basis, warning):
    assert warning in " ".join(choose_prices([key], basis).warnings)


def test_a_ranking_turns_within_the_spread_only_when_it_is_close():
    prices = choose_prices([])
    turn = prices.turn("h100-sxm", 8 * 4.39, "b200", 5 * 8.5)
    # Five B200s beat eight H100s at OCI (70 against 80) and CoreWeave (43 against 49.24), and not at Nebius.
    assert (turn.rival_cheaper_at, turn.sellers_of_both) == (["coreweave", "oci"], 11)
    assert (turn.winner_above_usd, turn.rival_below_usd) == pytest.approx((42.5 / 8, 35.12 / 5))
    assert "b200 wins below $7.02 an hour" in turn_sentence(turn)
    assert prices.turn("h100-sxm", 8 * 4.39, "b200", 16 * 8.5) is None
    assert choose_prices([], "aws").turn("h100-sxm", 55, "b200", 56) is None


@pytest.mark.parametrize(
    ("usd", "text"), [(2.5, "$2.50"), (3.54801, "$3.54801"), (17.6 / 8, "$2.20"), (49375, "$49,375")]
)
def test_a_quote_is_shown_unrounded(usd, text):
    assert show.price(usd) == text


def test_the_catalog_shows_the_market(cli):
    assert "h100-sxm $4.39 $1.79 to $12.29 17" in cli("catalog h100").text
    assert [(rate.usd_per_hour, rate.providers) for rate in ridgeline.catalog("mi355x").market] == [(8.6, ["oci"])]


def test_hosted_prices():
    price = api_price("qwen3-32b")  # outputs of 0.23, 0.28, 0.30, 0.45, 0.60 and 0.60
    assert (price.usd_per_million_input, price.usd_per_million_output, price.sellers) == (0.1, 0.375, 6)
    assert price.usd_per_request(2000, 400) == pytest.approx(0.00035)
    assert api_price("llama-3.1-70b").sellers == 15  # five of them sell two releases of this shape
    assert api_price("llama-3.1-8b").input_spread.high_usd == 0.22  # without the row that is left out
    assert api_price("gpt2") is None and api_price("my-model") is None
