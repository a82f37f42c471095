"""The search gives the real optimum, and what it recommends holds."""

import random
from dataclasses import replace
from itertools import product

import pytest
from serving.made_up import chat_costs, family_of, flat_costs, job_of, priced_of, search_of

from ridgeline._api.serve import serve
from ridgeline._cost.constants import default_constants
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.sizing.cheapest import pins, size_fleets
from ridgeline._serving.sizing.pool_search import least_passing
from ridgeline._spec.catalog import find_nodes
from ridgeline._spec.models import load_model
from ridgeline._spec.prices import choose_prices

LIMITS = [(256, 2048), (256, 512), (32, 8192), (32, 512)]


def question(seed):
    dice = random.Random(seed)
    return {
        "rate": dice.uniform(4, 16),
        "input_tokens": dice.choice([500, 2000, 5000]),
        "output_tokens": dice.choice([30, 300]),
        "lengths": dice.choice(["fixed", "varied"]),
        "ttft": f"{dice.choice([1.2, 2, 5])}s",
        "tpot": f"{dice.randrange(17, 45)}ms",
        "simulate": 2400,
    }, dice.choice([60_000, 600_000])


def searched(flags, cache):
    search, slow = search_of(**flags), chat_costs(kv_capacity_tokens=cache)
    quick = replace(slow, decode_s=slow.decode_s * 0.7, mixed_s=slow.mixed_s * 0.6, kv_capacity_tokens=3 * cache)
    layouts = [priced_of(slow), priced_of(quick, tp=2)]
    families = [family_of(each, search.judge.load, LIMITS, depths=(1, 2)) for each in layouts]
    return search, families, search.cheapest(families).fleet


@pytest.mark.parametrize("seed", range(5))
def test_no_smaller_fleet_passes_when_every_one_is_tried(seed):
    search, families, found = searched(*question(seed))
    assert search.judge.confirms(found)
    for family in families:
        for replica, batching in product(family.replicas, family.limits):
            priced = family.priced(replica, batching)
            for replicas in range(1, (found.accelerators - 1) // replica.accelerators + 1):
                assert not any(search.judge.confirms(Fleet(priced, replicas, prefill)) for prefill in range(replicas))


@pytest.mark.parametrize("seed", [10])
def test_asking_for_more_never_costs_less(seed):
    flags, cache = question(seed)
    ladders = {
        "rate": [flags["rate"] * times for times in (1, 1.05, 1.1, 1.5)],
        "tpot": ["40ms", "30ms", "28ms", "20ms"],
        "ttft": ["5s", "2s", "1.2s"],
        "spares": [0, 1, 2],
        "output_tokens": [100, 120, 300],
    }
    for name, values in ladders.items():
        sizes = [searched(flags | {name: value}, cache)[2].accelerators for value in values]
        assert sizes == sorted(sizes), name


def test_a_loose_target_costs_no_less_than_none():
    flags = {"rate": 47, "simulate": 2400}
    assert searched(flags | {"deadline": "1h"}, 600_000)[2].accelerators >= searched(flags, 600_000)[2].accelerators


def test_bisection_finds_the_least_from_any_guess():
    for least, guess in product(range(1, 45), range(0, 60, 7)):
        assert least_passing(lambda many, least=least: many >= least, 3, 40, guess) == (
            max(least, 3) if least <= 40 else None
        )


CLIFF = {"on": "b200", "input_tokens": 2000, "output_tokens": 500, "ttft": "1s", "tpot": "50ms", "lengths": "fixed"}


@pytest.fixture(scope="module")
def clear():
    return serve("qwen3-30b-a3b", rate=80, **CLIFF)


def test_a_recommended_fleet_holds_under_other_seeds(clear):
    best = clear.options[0]
    for seed in (1, 2):
        job = job_of(
            "qwen3-30b-a3b", rate=80, seed=seed, **{k: v for k, v in CLIFF.items() if k != "on"}, **pins(best.fleet)
        )
        nodes, prices = find_nodes("b200"), choose_prices(["b200"])
        again = size_fleets(job, load_model(job.model), nodes, prices=prices, constants=default_constants()).options[0]
        assert again.meets_targets and again.ttft_s.p95 == pytest.approx(best.ttft_s.p95, rel=0.1)


def test_a_pinned_fleet_on_a_cliff_says_so():
    result = serve("qwen3-30b-a3b", rate=80, tp=1, replicas=4, **CLIFF)
    option = result.options[0]
    assert option.shortfall == "no-margin" and not option.missed_targets and not result.feasible
    assert "no margin" in str(result) and result.advice[-1].change["replicas"] == 5


def test_a_layout_that_no_run_backs_leads_only_by_more_than_its_margin():
    """Each is one request at a time for 0.5 s on an accelerator; the pipeline's stages are `gain` times as quick."""

    def found(gain):
        search, slot = search_of(rate=180, input_tokens=100, output_tokens=41, pools="shared"), flat_costs()
        quick = replace(slot, decode_s=slot.decode_s / gain, mixed_s=slot.mixed_s / gain)
        plain, piped = (priced_of(costs, max_num_seqs=1) for costs in (slot, quick))
        load = search.judge.load
        return search.cheapest([family_of(plain, load), family_of(piped, load, depths=(2,))])

    thin, wide = found(1.05), found(1.25)
    assert thin.fleet.replica.pp == 1 and thin.backed is None
    assert thin.fleet.accelerators == wide.backed.accelerators == pytest.approx(180 * 0.5 / 0.9, abs=1)
    assert wide.fleet.replica.pp == 2
    assert wide.fleet.accelerators == pytest.approx(180 * 0.5 / 1.25 / 0.9 * 1.1 / 1.03, abs=2)


@pytest.mark.parametrize(
    "asked",
    [
        {"rate": 60, "ttft": "300ms", "tpot": "25ms", "pp": 1, "pools": "shared"},
        {"rate": 60, "tpot": "25ms", "tp": 1, "replicas": 1},
        {"concurrency": 200, "tpot": "20ms", "tp": 1},
        {"rate": 12, "input_tokens": 6000, "output_tokens": 20, "tpot": "60ms", "tp": 1, "replicas": 4},
    ],
)
def test_each_piece_of_advice_gives_what_it_promised(asked):
    asked |= {"simulate": 2400}
    first = serve("llama-3.1-8b", **asked)
    assert first.advice
    for advice in first.advice:
        applied = serve("llama-3.1-8b", **asked | advice.change).options[0]
        assert applied.meets_targets, advice
        assert applied.usd_per_hour == pytest.approx(advice.usd_per_hour or applied.usd_per_hour)
        assert not first.feasible or applied.usd_per_hour >= first.options[0].usd_per_hour


# Each is a fleet that trying every one found, with the rule of the search that it bears on.
@pytest.mark.parametrize(
    ("model", "asked", "rival"),
    [
        pytest.param(
            "llama-3.1-8b",
            {"rate": 97.5, "input_tokens": 4000, "ttft": "1.2s", "pools": "shared"},
            {"tp": 2, "replicas": 66, "max_num_batched_tokens": 16384},
            id="a second target that a short run misses by chance",
        ),
        pytest.param(
            "gpt-oss-120b",
            {"rate": 2.8, "input_tokens": 4000, "ttft": "2.4s"},
            {"tp": 2, "ep": 1, "replicas": 2, "prefill_replicas": 1, "prefill_tp": 1, "prefill_pp": 2}
            | {"prefill_max_num_seqs": 1, "prefill_max_num_batched_tokens": 8192},
            id="prompts read one at a time",
        ),
        pytest.param(
            "qwen3-30b-a3b",
            {"on": "h100", "rate": 45.5, "input_tokens": 300, "output_tokens": 800, "ttft": "3s", "burstiness": 0.4},
            {"tp": 1, "ep": 4, "max_num_seqs": 384, "replicas": 2, "prefill_replicas": 1, "prefill_tp": 1},
            id="fewer sequences where lengths vary",
        ),
        pytest.param(
            "qwen3-32b",
            {"rate": 49.4, "input_tokens": 300, "output_tokens": 800, "ttft": "0.3s", "tpot": "30ms"}
            | {"prefix_hit_rate": 0.6},
            {"tp": 8, "replicas": 41, "prefill_replicas": 5, "prefill_tp": 2},
            id="two pools that missed together",
        ),
    ],
)
def test_a_fleet_that_brute_force_found_is_no_cheaper_than_the_answer(model, asked, rival):
    asked = {"on": "l40s", "tpot": "50ms"} | asked
    stated, found = serve(model, **asked | rival), serve(model, **asked)
    if not stated.feasible:
        pytest.skip("with today's constants that fleet misses its targets")
    assert found.options[0].accelerators <= stated.options[0].accelerators


def test_no_real_layout_with_any_limits_beats_the_answer():
    result = serve("qwen3-30b-a3b", rate=28, input_tokens=4000, output_tokens=50, ttft="2s", tpot="30ms", simulate=2400)
    sizing, fewest = result._answer.sizing, result.options[0].accelerators
    judge, (families,) = sizing.judge(sizing.load), sizing.layouts.values()
    rivals = [
        Fleet(family.priced(replica, limits), (fewest - 1) // replica.accelerators)
        for family in families
        for replica, limits in product(family.replicas[:2], family.limits[::5])
        if replica.accelerators < fewest and family.sketch(replica, limits)
    ]
    assert len(rivals) > 100 and not any(map(judge.confirms, rivals))
