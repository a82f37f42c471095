"""The verdict, the ranking and the units hold for each kind of load, and not only for a rate of chats."""

import pytest

from ridgeline import serve


def said(result):
    return " ".join(str(result).split())


def test_the_verdict_counts_only_what_the_limits_let_in():
    result = serve("llama-3.1-8b", tenant=["paid:rate=4,ttft=1s", "free:rate=12,limit=6"])
    assert result.options[0].requests_per_s == pytest.approx(4 + 6, rel=0.01)
    assert "at 10 of 16 requests a second" in said(result)
    assert "refuse 50% of free's requests" in result.alerts[0]


def test_of_fleets_that_fall_short_the_nearest_leads():
    given = {"on": "l4,h100,b200", "replicas": 1, "tp": 1, "simulate": 2000}
    for load in ({"rate": 100}, {"rate": 0.5, "tpot": "1ms"}):
        options = serve("llama-3.1-8b", **given, **load).options
        assert [each.accelerator for each in options] == ["b200", "h100-sxm", "l4"]  # by memory bandwidth


def test_clients_are_told_where_a_request_costs_less():
    result = serve("llama-3.1-8b", on="a100,h100", concurrency=200, simulate=2000)
    slow, quick = result.options
    assert slow.usd_per_hour < quick.usd_per_hour
    assert slow.usd_per_hour * slow.latency_s.mean > 1.2 * quick.usd_per_hour * quick.latency_s.mean  # Little's law
    assert result.cheapest_per_request == "h100-sxm" and "costs less on 1 x h100-sxm" in result.alerts[0]
    assert serve("llama-3.1-8b", on="a100,h100", rate=2, simulate=2000).cheapest_per_request is None


@pytest.mark.parametrize("load", [{"rate": 30}, {"concurrency": 100, "spares": 1}])
def test_a_fleet_that_is_too_large_is_told_the_fewest_that_do(load):
    asked = {"model": "llama-3.1-8b", "tp": 1, "tpot": "15ms", "simulate": 3000} | load
    advice = serve(**asked, replicas=12).advice[0]
    fewest = advice.change["replicas"]
    assert advice.action == "drop-replicas"
    assert [serve(**asked, replicas=many).feasible for many in (fewest - 1, fewest)] == [False, True]
    assert all(each.action != "drop-replicas" for each in serve(**asked, replicas=fewest).advice)


def test_an_embedding_has_no_tokens_out():
    result = serve("qwen3-8b", embed=True, rate=20, deadline="1s", simulate=2000, full=True)
    option = result.options[0]
    assert option.output_tokens_per_s is option.usd_per_million_tokens is option.energy_per_token_j is None
    assert result.token_costs.usd_per_million_input == pytest.approx(option.usd_per_hour / (20 * 1000 * 3600) * 1e6)
    assert all(point.usd_per_million_tokens is None for point in result.frontier)
    assert not any(words in said(result) for words in ("TTFT", "TPOT", "First token", "Answer length", "Tokens/s"))


def test_an_offload_must_fit_the_host_and_have_something_to_hold():
    """A DGX H100 has 2 TiB for eight GPUs."""
    asked = {"model": "llama-3.1-8b", "rate": 1, "replicas": 1, "tp": 1, "simulate": 1000}

    def alerts(**more):
        return " ".join(serve(**asked, **more).alerts)

    assert "offload" not in alerts(turns=3, kv_offload="250GB")
    assert "cannot hold this offload" in alerts(turns=3, kv_offload="300GB")
    assert "offload changes nothing" in alerts(kv_offload="250GB")


def test_an_api_is_compared_with_what_it_leaves_out():
    result = serve("llama-3.1-8b", rate=50, daily_peak=2.5, tpot="30ms", shared_prefix=400, tp=1, simulate=3000)
    api, day = result.api, result.autoscaling.day
    assert api.autoscaled_usd_per_hour == pytest.approx(day.mean_replicas * result.prices[0].usd_per_hour)
    assert api.cached_share == pytest.approx(0.4)
    assert "discount on the 40% of prompt tokens" in said(result) and "Autoscaled, this fleet" in said(result)


@pytest.mark.parametrize(
    "command",
    [
        "CUDA_VISIBLE_DEVICES=0 vllm serve Qwen/Qwen3-8B -tp 2",
        "vllm serve meta-llama/Llama-3.1-70B -tp 2",
        "vllm serve Qwen/Qwen3-8B --max-model-len 2048",
    ],
)
def test_a_fault_is_called_mended_only_if_the_written_files_lack_it(command, tmp_path):
    asked = {"rate": 0.2, "on": "h100", "simulate": 500}
    result = serve(config=command, write=tmp_path / "out", **asked)
    assert result.alerts[0].endswith("The files written mend that.") and "It will not start" not in said(result)
    assert not serve(config=tmp_path / "out" / "serve.sh", **asked).config.faults
    unwritten = serve(config=command, write=tmp_path / "none", tpot="1ms", **asked)
    assert said(unwritten).startswith("As written") and "files written" not in said(unwritten)


def test_of_models_that_fall_short_the_nearest_leads_and_not_the_smallest():
    """For a token, the larger one reads 3B of its weights, and the smaller all 14B."""
    result = serve("qwen3-14b,qwen3-30b-a3b", rate=0.1, tp=1, pp=1, tpot="1ms", simulate=500)
    assert said(result).startswith("No model will do, and qwen3-30b-a3b comes nearest. No fleet in the layout given")


def test_a_refusal_says_when_only_the_given_layout_was_tried():
    asked = {"model": "llama-3.1-70b", "on": "l40s", "rate": 0.1, "simulate": 500}
    assert "does not fit on l40s in the layout given" in said(serve(**asked, tp=1, pp=1))
    assert serve(**asked).feasible


def test_an_overloaded_fleet_names_its_hour_and_prices_no_tokens():
    result = serve("llama-3.1-8b", rate=15, daily_peak=3, replicas=1, tp=1, simulate=1000)
    assert "overloaded by 45 requests a second in the busiest hour" in said(result) and result.token_costs is None


@pytest.mark.parametrize(
    ("model", "on", "clients", "engine", "ttft"),
    [
        ("llama-3.1-8b", "l40s", 32, "vllm", "300ms"),
        ("qwen3-32b", "b200", 128, "vllm", "1s"),
        ("llama-3.1-70b", "a100", 128, "trtllm", "500ms"),
    ],
)
def test_no_budget_of_tokens_beats_the_search_for_clients(model, on, clients, engine, ttft):
    """With large chunks, clients fall into step and their prompts come together."""
    asked = {"on": on, "concurrency": clients, "engine": engine, "ttft": ttft, "simulate": 4000}
    pinned = [serve(model, **asked, max_num_batched_tokens=budget).options[0] for budget in (256, 1024, 4096)]
    assert serve(model, **asked).options[0].accelerators <= min(
        each.accelerators for each in pinned if each.meets_targets
    )


@pytest.mark.parametrize("given", [{}, {"prefill_tp": 2}])
def test_two_pools_for_clients_are_no_larger_than_a_pair_that_reads_one_prompt_at_a_time(given):
    asked = {"on": "a100", "engine": "sglang", "concurrency": 128, "input_tokens": 3000, "ttft": "1s", "simulate": 4000}
    pair = {"replicas": 9, "tp": 2, "pp": 1, "prefill_replicas": 7, "prefill_tp": 2, "prefill_max_num_seqs": 1}
    pinned, found = (serve("qwen3-32b", **asked, **more).options[0] for more in (pair, {"pools": "separate"} | given))
    assert pinned.meets_targets and found.meets_targets and found.accelerators <= pinned.accelerators


def test_as_many_clients_as_lanes_do_not_keep_to_their_caches_behind_a_round_robin():
    """By hand, a turn meets each earlier one of its session once in eight: about a seventh of what repeats is found."""
    asked = {"concurrency": 8, "turns": 4, "input_tokens": 4000, "tp": 1, "pp": 1, "replicas": 8, "simulate": 2000}
    fleet = serve("llama-3.1-8b", **asked).options[0]
    assert 0.1 < fleet.prefix_hit_share / fleet.best_hit_share < 0.25


@pytest.mark.parametrize(
    ("asked", "budget"),
    [
        ({"model": "qwen3-30b-a3b", "on": "l40s", "rate": 6, "input_tokens": 9000, "shared_prefix": 8000}, 16384),
        (
            {
                "model": "llama-3.1-70b",
                "on": "a100",
                "tenant": ["a:rate=1,ttft=2s", "b:rate=3,ttft=5s,input_tokens=4000"],
            },
            4096,
        ),
    ],
    ids=["experts gain by large chunks", "a better tier gains by prompts read alone"],
)
def test_a_larger_budget_of_tokens_does_not_beat_the_search(asked, budget):
    asked = asked | {"ttft": "500ms", "tpot": "40ms", "simulate": 4000}
    pinned = serve(**asked, max_num_batched_tokens=budget).options[0]
    assert pinned.meets_targets and serve(**asked).options[0].accelerators <= pinned.accelerators
