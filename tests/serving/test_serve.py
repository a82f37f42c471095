import csv
import io

import numpy as np
import pytest
from serving.made_up import job_of, load_of

from ridgeline._api.serve import serve
from ridgeline._base import show
from ridgeline._cost.constants import default_constants
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.sizing.cheapest import pinned, size_fleets
from ridgeline._serving.sizing.layouts import token_families
from ridgeline._serving.sizing.what_if import daily_curve
from ridgeline._spec.catalog import find_nodes
from ridgeline._spec.models import load_model
from ridgeline._spec.prices import choose_prices

CHAT = "serve llama-3.1-70b --full --precision fp8 --simulate 3000"
SMALL = "serve llama-3.1-8b --full --tp 1 --simulate 2000"


def flat(text):
    return " ".join(str(text).split())


@pytest.fixture(scope="module")
def tiers():
    tenants = ["premium:rate=10,ttft=500ms", {"name": "free", "rate": 40, "ttft": "2s"}]
    flags = {"precision": "fp8", "tpot": "50ms", "spares": 1, "pools": "shared", "noisy_loss": "50%", "simulate": 6000}
    return serve("llama-3.1-70b", on="h100,b200", tenant=tenants, full=True, **flags)


def test_two_tiers_get_the_cheapest_fleet_that_holds_each_target(tiers):
    assert tiers.feasible
    assert [option.usd_per_hour for option in tiers.options] == sorted(option.usd_per_hour for option in tiers.options)
    for option in tiers.options:
        premium, free = option.tenants
        assert premium.ttft_s.p95 <= 0.5 and free.ttft_s.p95 <= 2 and option.tpot_s.p95 <= 0.05
        assert option.output_tokens_per_s == pytest.approx(50 * 250)
        assert option.usd_per_million_tokens == pytest.approx(option.usd_per_hour / (50 * 250 * 3600) * 1e6)
        assert option.energy_per_token_j == pytest.approx(option.accelerator_power_w * option.accelerators / 12_500)
        assert sum(option.breakdown.values()) == pytest.approx(1)
        assert 0 < option.peak_memory_bytes < option.memory_capacity_bytes


def test_one_answer_covers_twice_the_traffic_a_lost_replica_and_a_flood(tiers):
    best, what_if = tiers.options[0], {scenario.name: scenario for scenario in tiers.what_if}
    twice, lost = what_if["twice-the-traffic"], what_if["replica-lost"]
    assert not twice.meets_targets and 1.4 * best.replicas <= twice.replicas_needed <= 2 * best.replicas
    assert lost.replicas == best.replicas - 1 and lost.tpot_s.p95 > best.tpot_s.p95
    assert what_if["noisy-neighbour"].tpot_s.p99 > best.tpot_s.p99
    bare, ranked, guarded = (what_if[name] for name in ("flood", "flood-priority", "flood-admission"))
    assert bare.tenants[0].overloaded and bare.tenants[0].ttft_s.p95 > 20 * ranked.tenants[0].ttft_s.p95
    assert ranked.overloaded and not guarded.overloaded and guarded.tenants[0].meets_targets
    assert guarded.requests_refused / guarded.requests_simulated == pytest.approx(360 / 410, abs=0.01)
    for words in ("Twice the traffic", "One replica down", "if free sends 10 times its rate", "--scheduling-policy"):
        assert words in flat(tiers)
    assert max(map(len, str(tiers).splitlines())) <= 80


def test_chunking_shortens_the_stall_behind_a_long_prompt(tiers):
    whole, *chunked = (each for each in tiers.what_if if each.name in ("long-prompts-whole", "long-prompts-chunked"))
    assert chunked[-1].longest_iteration_s < whole.longest_iteration_s / 4


def test_the_frontier_trades_speed_for_cost(tiers):
    assert len(tiers.frontier) >= 4
    assert (np.diff([point.latency_s for point in tiers.frontier]) > 0).all()
    assert (np.diff([point.usd_per_million_tokens for point in tiers.frontier]) < 0).all()


def test_the_main_table_is_one_row_for_each_option(tiers):
    rows = list(csv.DictReader(io.StringIO(tiers.to_csv())))
    assert [float(row["ttft_s.p95"]) for row in rows] == [option.ttft_s.p95 for option in tiers.options]


def test_the_fleet_that_was_found_gives_the_same_figures_pinned_and_fails_with_one_replica_fewer():
    job = job_of(precision="fp8", rate=30, input_tokens=2000, ttft="500ms", tpot="40ms", pools="shared", simulate=3000)
    arguments = load_model(job.model), find_nodes("h200")
    keywords = {"prices": choose_prices(["h200-sxm"]), "constants": default_constants()}
    found = size_fleets(job, *arguments, **keywords).options[0]
    assert size_fleets(pinned(job, found), *arguments, **keywords).options[0] == found
    fewer = pinned(job, found).model_copy(update={"replicas": found.replicas - 1})
    assert not size_fleets(fewer, *arguments, **keywords).options[0].meets_targets
    far = size_fleets(pinned(job, found), *arguments, **keywords, round_trip_s=0.08).options[0]
    assert far.ttft_s.p95 == pytest.approx(found.ttft_s.p95 + 0.08)


def test_an_overloaded_fleet_is_named_and_its_latency_is_not_called_steady(cli):
    run = cli(f"{SMALL} --replicas 1 --rate 200")
    assert run.code == 1
    for words in ("would be overloaded", "grow with the length of the run", "still waiting", "like these"):
        assert words in run.text


def test_a_fleet_that_is_stated_is_judged_as_it_is_and_other_settings_are_advice(cli, tmp_path):
    # Bursts of long prompts with short answers: a token waits for a whole chunk, so the chunk's size sets its pace.
    log = tmp_path / "log.csv"
    log.write_text("time_s,input,output\n" + "".join(f"{row // 20 * 30},8000,4\n" for row in range(400)))
    fleet = f"serve llama-3.1-8b --full --on h200 --tp 1 --replicas 1 --requests {log}"
    small = cli(f"{fleet} --max-num-batched-tokens 2048 --json").json["options"][0]
    fleet += f" --tpot {1.5 * small['tpot_s']['p95']}s"
    judged = cli(f"{fleet} --json")
    assert (judged.code, judged.json["options"][0]["max_num_batched_tokens"]) == (1, 8192)
    assert "The same accelerators meet the targets with --max-num-batched-tokens 2048." in cli(fleet).text
    cure = judged.json["advice"][0]
    assert (cure["action"], cure["change"]) == ("retune", {"max_num_batched_tokens": 2048})
    searched = cli(fleet.replace("--tp 1 ", ""))
    assert searched.text.startswith("Serve llama-3.1-8b at 0.7 requests a second on 1 x h200-sxm")
    assert "Batch limits --max-num-batched-tokens 2048; the engine's own fall short" in searched.text
    assert "The layout of a replica was searched" in searched.text


def test_replicas_that_no_layout_saves_get_the_layout_that_is_cheapest_to_add_to(cli):
    assert (
        cli("serve llama-3.1-8b --replicas 1 --rate 2000 --simulate 2000 --json").json["options"][0]["accelerators"]
        <= 2
    )


def test_tensors_span_two_nodes_only_for_a_model_that_overflows_one():
    def sizes(name):
        base = Replica(model=(model := load_model(name)), node=find_nodes("h100")[0], precision=model.precision)
        families = token_families(job_of(rate=1), base, load_of(rate=1), default_constants())
        return {family.replicas[0].tp for family in families}

    assert (max(sizes("llama-3.1-405b")), max(sizes("llama-3.1-70b"))) == (16, 8)


def test_of_fleets_without_a_price_the_smaller_and_then_the_quicker_leads(cli):
    run = cli("serve llama-3.1-8b --on rtx-3090,rtx-5090 --concurrency 1 --simulate 50 --prices aws")
    assert "on 1 x rtx-5090" in run.text and "Fleets, smallest first" in run.text


def test_growth_is_priced(tiers):
    best, twice = tiers.options[0], tiers.what_if[0]
    price = show.money(best.usd_per_hour / best.replicas * twice.replicas_needed)
    assert f"For twice the traffic, plan {twice.replicas_needed} replicas ({price} an hour)" in flat(tiers)


def test_a_target_that_nothing_meets_is_named_with_the_best(cli):
    run = cli(f"{CHAT} --rate 1 --ttft 5s --tpot 1ms")
    assert run.code == 1
    assert run.text.startswith("No fleet meets the per-token target of 1 ms at p95: the best that can be had is")
    assert "What if" not in run.text and "vllm serve" not in run.text


def test_a_tenant_is_named_as_the_owner_of_its_target(cli):
    run = cli(f"{SMALL} --tenant a:rate=5,ttft=1ms")
    assert run.text.startswith("No fleet in the layout given meets a's first-token target of 1 ms")


def test_a_model_that_does_not_fit_says_what_would(cli):
    run = cli("serve llama-3.1-405b --on l4 --tp 2 --replicas 1 --rate 1")
    assert run.code == 1
    assert "does not fit on l4" in run.text and "a larger tp or pp" in run.text


def test_of_several_models_the_largest_that_meets_the_targets_leads():
    result = serve(
        "llama-3.1-8b,llama-3.1-70b,llama-3.1-405b", on="a100", tp=8, pp=1, rate=1, tpot="60ms", simulate=500
    )
    assert result.model == "llama-3.1-70b"
    assert [unfit.model for unfit in result.unfit] == ["llama-3.1-405b"]
    assert "Quality is not judged" in flat(result)


def test_a_camera_line_is_sized_on_a_gpu_an_edge_part_and_a_cpu():
    result = serve("resnet-50", on="l4,jetson-agx-orin,xeon-8480-amx", rate=300, deadline="40ms", simulate=3000)
    assert len(result.options) == 3
    for option in result.options:
        assert option.meets_targets and option.latency_s.p95 <= 0.04
        assert option.ttft_s is None and option.output_tokens_per_s is None
        assert option.energy_per_request_j == pytest.approx(option.accelerator_power_w * option.accelerators / 300)


def test_an_offline_job_gets_the_replicas_for_its_deadline(cli):
    alone = cli("serve llama-3.1-8b --tp 1 --offline 4000 --json").json["options"][0]
    deadline_s = 4000 / alone["requests_per_s"] / 2.5
    hurried = cli(f"serve llama-3.1-8b --tp 1 --offline 4000 --deadline {deadline_s}s --json").json["options"][0]
    assert (alone["replicas"], hurried["replicas"]) == (1, 3)
    total = show.money(alone["usd_per_million_requests"] * 4000 / 1e6)
    assert f"for {total} in all" in cli("serve llama-3.1-8b --tp 1 --offline 4000").text


def test_a_daily_curve_is_sized_for_its_peak_and_paid_for_all_day(cli):
    assert 1 / np.mean(daily_curve(2.5)) == pytest.approx(2.5, rel=1e-4)
    answer = cli(f"{SMALL} --rate 50 --daily-peak 2 --json").json
    option, day = answer["options"][0], answer["day"]
    assert option["requests_per_s"] == pytest.approx(100)
    assert option["usd_per_million_tokens"] == pytest.approx(option["usd_per_hour"] / (50 * 250 * 3600) * 1e6)
    assert np.mean([hour["requests_per_s"] for hour in day]) == pytest.approx(50, rel=1e-3)
    assert day[-1]["replicas_needed"] == 1 < day[11]["replicas_needed"] == option["replicas"]


def test_a_tenant_too_small_to_judge_is_warned_of(cli):
    run = cli("serve resnet-50 --tenant rare:rate=0.001 --tenant busy:rate=100 --replicas 1 --simulate 500")
    assert "0 requests of rare cannot give a steady p95" in run.text


def test_a_log_is_replayed_whole(cli, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time_s,input,output\n" + "".join(f"{row / 2},{100 + row},40\n" for row in range(101)))
    option = cli("serve llama-3.1-8b --tp 1 --replicas 3 --json --requests", log).json["options"][0]
    assert (option["requests_simulated"], option["output_tokens_per_s"]) == (101, pytest.approx(80))


def test_the_same_seed_gives_the_same_answer(cli):
    first, again, other = (cli(f"{SMALL} --replicas 1 --rate 5 --json --seed {seed}").stdout for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rate=-5", "--rate: '-5' must be more than zero"),
        ("", "--rate: no load is given"),
        ("--rate 5 --concurrency 3", "--concurrency: cannot go with rate"),
        ("--rate 5 --ttft 500", "--ttft: '500' has no unit"),
        ("--rate 5 --input-tokens 131072", "--input-tokens: a prompt of 131,072 tokens would overrun"),
        ("--rate 1 --on rtx-4090 --tp 1 --replicas 1 --input-tokens 100k", "longer than the KV cache"),
        ("--rate 5 --tp 5", "--tp: 5 does not divide llama-3.1-8b's 32 heads. The nearest is 4"),
        ("--rate 5 --ep 2", "--ep: cannot be 2"),
        ("--rate 5 --engine vlm", "Did you mean vllm?"),
        ("--rate 5 --router leastloaded", "Did you mean least-loaded?"),
        ("--rate 5 --simulate 6M", "--simulate: 6,000,000 is not between 1 and 5,000,000"),
        ("--rate 5 --speculative-tokens 3", "--acceptance: is required"),
        ("--rate 5 --max-num-seqs 64 --max-num-batched-tokens 32", "--max-num-batched-tokens: must be at least"),
        ("--rate 5 --engine llamacpp --pools separate", "--pools: llamacpp has no separate"),
        ("--rate 5 --engine trtllm --on mi300x", "--engine: trtllm does not run on mi300x"),
        ("--rate 5 --engine llamacpp --on tpu-v6e", "--engine: llamacpp does not run on tpu-v6e"),
        ("--rate 100M", "--rate: needs more than 100,000 replicas"),
        ("--tenant paid", "such as premium:rate=10"),
        ("--tenant paid:rat=3", "Did you mean rate?"),
        ("--tenant a:rate=1 --tenant a:rate=2", "--tenant: two tenants have the same name"),
    ],
)
def test_bad_input_names_the_flag_and_the_cause(cli, flags, message):
    run = cli(f"serve llama-3.1-8b {flags}")
    assert run.code == 2
    assert message in run.stderr


def test_advice_is_data_and_applying_it_gives_what_it_promised():
    asked = {"on": "h100", "rate": 20, "tp": 4, "replicas": 1, "ttft": "1s", "simulate": 2000}
    short = serve("llama-3.1-70b", **asked)
    (cure,) = short.to_dict()["advice"]
    assert not short.feasible and cure["action"] == "add-replicas"
    assert f"Run {cure['change']['replicas']} replicas ({show.money(cure['usd_per_hour'])} an hour)" in flat(short)
    cured = serve("llama-3.1-70b", **asked | cure["change"])
    assert cured.feasible and cured.options[0].usd_per_hour == pytest.approx(cure["usd_per_hour"])
    assert "vllm serve" in cured.to_dict()["options"][0]["launch"] and "fleet" not in cured.to_dict()["options"][0]


def test_a_scenario_states_what_it_changed(tiers):
    what_if = {scenario["name"]: scenario for scenario in tiers.to_dict()["what_if"]}
    assert what_if["flood"]["flood"] == {"tenant": "free", "times": 10, "best_tenant": "premium"}
    assert what_if["noisy-neighbour"]["noise"]["bandwidth_loss"] == 0.5
    assert what_if["long-prompts-whole"]["long_prompts"] == {"tokens": 16_000, "share": 0.01}
    assert f"{show.percent(what_if['slower']['noise']['slowdown'] - 1)} slower" in flat(tiers)


def test_an_apis_price_for_chat_is_not_laid_beside_adapters_or_embeddings():
    asked = {"on": "h100", "offline": 40, "tp": 1}
    assert serve("llama-3.1-8b", **asked).api
    assert serve("llama-3.1-8b", adapters=4, **asked).api is None
    embedding = serve("llama-3.1-8b", embed=True, **asked)
    assert embedding.api is None and embedding.token_costs.usd_per_million_output == 0
    assert not any(words in flat(embedding) for words in (" out, at", "output tokens", "J a token"))


@pytest.mark.parametrize(
    "load", [{"concurrency": 64, "tpot": "60ms"}, {"offline": 2000}, {"model": "flux.1-dev", "offline": 2000}]
)
def test_a_rival_with_no_price_wins_just_below_the_price_that_is_stated(load, tmp_path):
    def answer(**prices):
        rows = "".join(f"{part},{usd}\n" for part, usd in {"h100-sxm": 4, **prices}.items())
        (tmp_path / "prices.csv").write_text("accelerator,usd_per_hour\n" + rows)
        return serve(on="h100,a40", prices=tmp_path / "prices.csv", **{"model": "llama-3.1-8b"} | load)

    (rival,) = (unranked := answer()).unpriced_rivals
    assert any("a40 wins below" in alert for alert in unranked.alerts)
    assert answer(a40=0.99 * rival.wins_below_usd).options[0].accelerator == "a40"
    assert answer(a40=1.01 * rival.wins_below_usd).options[0].accelerator == "h100-sxm"
