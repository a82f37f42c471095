"""The plan is the best on offer, and what it promises comes true when the file is edited as it says."""

import random

import pytest
from plan.plan_files import CHAT, PRETRAINING, changed
from pytest import approx

from ridgeline import InputError, plan
from ridgeline._cost.constants import default_constants
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.models import load_model
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.pruning import pruned_search
from ridgeline._training.search import search

QUOTES = """accelerator,count,usd_per_hour,reserved_usd_per_hour,purchase_usd,provider
h100,8,20,15,250000,North
b200,8,40,27,430000,North
b200,8,44,26,400000,South
"""
ROOM = {"cooling": "direct-to-chip", "power_limit": "100 kW"}


@pytest.fixture
def quotes(tmp_path):
    (tmp_path / "quotes.csv").write_text(QUOTES)
    return str(tmp_path / "quotes.csv")


def by_hand(tables, settings):
    """Every plan that can be launched, with no advice worked out."""

    def launches(each):
        try:
            return plan([changed(tables, each)] * 2).plans[0]
        except InputError:
            return None

    return [row for row in map(launches, settings) if row and row.feasible]


@pytest.mark.parametrize("seed", range(3))
def test_no_count_given_by_hand_beats_the_search(seed):
    dice = random.Random(seed)
    job = {
        "training.model": dice.choice(["llama-3.1-8b", "qwen3-32b"]),
        "training.global_batch": dice.choice([96, 240, 256]),
        "training.tokens": "30B",
        "cluster.accelerator": dice.choice(["h100", "b200"]),
    }
    tables = changed(PRETRAINING, job | {"cluster.accelerators": 32})
    deadline = {"requirements.deadline": f"{plan([tables] * 2).plans[0].wall_s * dice.uniform(0.7, 1.6):.0f} s"}
    tables = changed(tables, deadline | {"cluster.accelerators": None})
    pinned = by_hand(tables, [{"cluster.accelerators": count} for count in range(8, 104, 8)])
    cheapest, fewest = plan([tables, changed(tables, {"requirements.goal": "fewest"})]).plans
    assert cheapest.total_usd == approx(min(row.total_usd for row in pinned))
    assert fewest.accelerators == min(row.accelerators for row in pinned)
    budget = {"requirements.goal": "fastest", "requirements.budget": (most := cheapest.total_usd * 1.02)}
    fastest = plan([changed(tables, budget)] * 2).plans[0]
    assert fastest.wall_s <= min(row.wall_s for row in pinned if row.total_usd <= most)


@pytest.mark.parametrize("use", ["20%", "95%"])
def test_part_vendor_and_way_to_pay_are_searched_together(quotes, use):
    keys = {"cluster.accelerator": ["h100", "b200"], "cost.prices": quotes, "cost.utilization": use}
    tables = changed(PRETRAINING, keys)
    sellers = [("h100", "North"), ("b200", "North"), ("b200", "South")]
    every = [
        {"cluster.accelerator": part, "cost.provider": vendor, "cost.pay": way}
        for part, vendor in sellers
        for way in ("on-demand", "reserved", "owned")
    ]
    found, best = plan(tables), min(by_hand(tables, every), key=lambda row: row.total_usd)
    assert (found.accelerator, found.cost.provider, found.cost.pay) == (best.accelerator, best.provider, best.pay)
    assert found.cost.total_usd == approx(best.total_usd)
    assert len(found.offers) == len(every)


@pytest.mark.parametrize("seed", range(4))
def test_the_pruned_search_finds_the_layout_that_the_whole_one_does(seed):
    dice = random.Random(seed)
    model = dice.choice(["llama-3.1-70b", "mixtral-8x7b", "qwen3-32b"])
    job = TrainingJob(model=model, global_batch=dice.choice([1024, 1536]))
    question = job, load_model(model), build_cluster(dice.choice(["h100", "b200"]), dice.choice([64, 256]))
    whole, pruned = search(*question, default_constants()), pruned_search(*question, default_constants())
    assert pruned.best.layout.describe() == whole.best.layout.describe()


def test_a_looser_deadline_never_costs_more():
    tables = changed(PRETRAINING, {"cluster.accelerators": None})
    rows = plan([changed(tables, {"requirements.deadline": f"{days} days"}) for days in (2, 3, 5, 9, 30)]).plans
    assert [row.total_usd for row in rows] == sorted((row.total_usd for row in rows), reverse=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"cluster.accelerators": None, "site": ROOM},
        {"cluster.accelerators": 128, "site": ROOM},
        {"cluster.accelerators": 64, "site": ROOM, "cluster.accelerator": ["b200", "h100"], "cost.utilization": "90%"},
        {"cluster.accelerators": None, "site": ROOM, "requirements.deadline": "2 days"},
        {"cluster.accelerators": None, "requirements.deadline": "5 days", "requirements.budget": "$1k"},
        {"requirements.deadline": "1 day", "cost.already_owned": True, "site": ROOM},
    ],
    ids=["room", "over the limit", "one part over", "deadline and limit", "budget", "owned"],
)
def test_each_remedy_and_offer_gives_what_it_promised(settings):
    tables = changed(PRETRAINING, settings)
    found = plan(tables)
    assert found.remedies
    promised = [*found.remedies, *found.offers]
    kept = plan([changed(tables, each.settings) for each in promised]).plans
    for promise, row in zip(promised, kept, strict=True):
        assert (row.wall_s, row.total_usd) == approx((promise.wall_s, promise.total_usd)), promise
        assert (row.accelerators, row.pay, row.refusals) == (promise.accelerators, promise.pay, promise.refusals)
    for remedy in found.remedies if found.feasible and found.sized_by != "file" else ():
        free = set(remedy.settings) <= {"cluster.accelerators", "cost.pay", "requirements.deadline"}
        assert not (free and remedy.feasible and remedy.speedup > 1 and remedy.total_usd < found.cost.total_usd)


def test_a_sites_limit_binds_only_what_stands_there():
    tables = changed(PRETRAINING, {"cluster.accelerators": 128, "site": ROOM})
    refused, rented = plan(tables), plan(tables, set={"cost.pay": "on-demand"})
    assert (refused.feasible, refused.bottleneck, rented.feasible) == (False, "power", True)
    assert refused.remedies[0].total_usd == approx(rented.cost.total_usd)
    assert not any(remedy.equipment_usd for remedy in rented.remedies + rented.no_help)
    sized = plan(tables, set={"cluster.accelerators": None, "requirements.deadline": "1.5 days"})
    assert (sized.feasible, sized.cost.pay) == (True, "on-demand")
    assert "100 kW" in sized.decision.site_refusal
    assert sized.decision.site_limit == "power"


def test_a_part_that_is_too_hungry_is_offered_at_the_count_that_fits():
    keys = {"cluster.accelerators": 64, "cluster.accelerator": ["b200", "h100"], "site": ROOM, "cost.pay": "owned"}
    found = plan(changed(PRETRAINING, keys | {"training.global_batch": 480, "cost.utilization": "90%"}))
    smaller = next(remedy for remedy in found.remedies if remedy.accelerator == "b200")
    assert (found.accelerator, smaller.feasible) == ("h100-sxm", True)
    assert smaller.accelerators < 64 and smaller.speedup > 1
    assert f"But {smaller.accelerators} x b200 would be faster and cheaper" in repr(found)


@pytest.mark.parametrize("missed", [{"requirements.deadline": "10 min"}, {"requirements.budget": "$100"}])
def test_what_cannot_be_had_comes_with_the_nearest_that_can(missed):
    tables = changed(PRETRAINING, missed | {"cluster.accelerators": None})
    found = plan(tables)
    nearest = next(remedy for remedy in found.remedies if set(missed) <= set(remedy.settings))
    assert not found.feasible
    assert plan(tables, set=nearest.settings).feasible


def test_the_decision_changes_at_each_flip_and_not_before(quotes):
    keys = {"cluster.accelerator": ["b200", "h100"], "cost.prices": quotes, "cost.utilization": "90%"}
    tables = changed(PRETRAINING, keys)
    found = plan(tables)
    general = [flip for flip in found.flips if flip.accelerator is None]
    assert {"cost.utilization", "cost.interest"} <= {flip.key for flip in general}
    for flip in general:
        values = [
            flip.value + (flip.value - flip.now) * side for side in ((-1, 0) if flip.unit == "s" else (-0.3, 0.01))
        ]
        typed = [f"{value:.6f}{' s' if flip.unit == 's' else ''}" for value in values]
        before, after = plan([changed(tables, {flip.key: value}) for value in typed]).plans
        assert (before.provider, before.pay) == (found.cost.provider, found.cost.pay), flip
        assert (after.provider, after.pay) == (flip.decision.provider, flip.decision.pay), flip


def test_a_stated_delivery_counts_against_the_deadline():
    tables = changed(PRETRAINING, {"cost.utilization": "95%", "requirements.deadline": "60 days"})
    usual, stated = plan(tables), plan(tables, set=["cost.delivery=3 months"])
    assert (usual.cost.pay, stated.cost.pay) == ("owned", "reserved")
    assert "Delivery usually takes" in str(usual)


def test_a_price_of_zero_is_named():
    assert "cost.on_demand: a price of zero" in plan(PRETRAINING, set="cost.on_demand=0").warnings[0]


@pytest.mark.parametrize("tables", [PRETRAINING, CHAT, changed(PRETRAINING, {"cluster.accelerators": 1})])
def test_an_answer_fits_one_screen(tables):
    assert str(plan(tables, on="h100,b200,mi300x,l40s,tpu-v5p,gaudi3")).count("\n") <= 45


def test_a_purchase_that_needs_a_free_room_says_so(quotes):
    keys = {"cluster.accelerator": "b200", "cost.prices": quotes, "cost.utilization": "90%", "site": ROOM}
    found = plan(changed(PRETRAINING, keys))
    assert (found.cost.pay, found.flips[0].key, found.flips[0].decision.pay) == ("owned", "cost.colocation", "reserved")
    assert "! The room is counted as free." in str(found)


@pytest.mark.parametrize("use", [{}, {"cost.utilization": "40%"}, {"serving.daily_peak": 2}])
def test_a_services_token_prices_multiply_out_to_its_cost(use):
    load = {"serving.concurrency": None, "serving.rate": 5, "serving.tp": 1, "serving.simulate": 300}
    found = plan(changed(CHAT, load | use))
    costs, busy_s = found.token_costs, found.cost.horizon_s * (0.4 if "cost.utilization" in use else 1)
    each_usd = (200 * costs.usd_per_million_input + 100 * costs.usd_per_million_output) / 1e6
    assert each_usd * 5 * busy_s == approx(found.cost.total_usd, rel=0.02)
    assert found.api.api_usd_per_hour > 0
