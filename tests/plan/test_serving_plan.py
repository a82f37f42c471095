import pytest
from plan.plan_files import CHAT, planned, written

from ridgeline._api.plan import plan
from ridgeline._api.serve import serve

CAMERA = {
    "serving": {"model": "resnet-50", "rate": 200, "deadline": "40ms", "simulate": 500},
    "cluster": {"accelerator": "l4"},
}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return planned(tmp_path_factory.mktemp("chat"), CHAT)


def test_plan_finds_the_fleet_that_serve_does(chat):
    alone = serve(**CHAT["serving"], on="h100-sxm").options[0]
    assert chat.serving == alone
    assert {way.name: way for way in chat.cost.ways}["on-demand"].usd_per_hour == pytest.approx(alone.usd_per_hour)
    assert sum(stage.wall_s for stage in chat.stages.values()) == pytest.approx(alone.latency_s.mean)


def test_a_few_answers_wait_on_memory(chat):
    """Each of 100 tokens reads 15 GB of weights at no more than 3.35 TB/s."""
    assert chat.bottleneck == "memory"
    assert 1 < chat.stages["memory"].wall_s / (100 * 15e9 / 3.35e12) < 2
    assert any("fp8" in remedy.change and remedy.speedup > 1.1 for remedy in chat.remedies)


def test_the_round_trip_counts_inside_the_target(tmp_path):
    near, far = (planned(tmp_path, CAMERA, {"site.distance": distance}) for distance in ("0 km", "5000 km"))
    assert (near.feasible, far.feasible, far.bottleneck) == (True, False, "network")
    assert far.stages["network"].wall_s == pytest.approx(2 * 5000 * 1.5 * 4.9e-6)


def test_a_power_cap_slows_the_simulated_fleet(tmp_path):
    free, capped = (planned(tmp_path, CAMERA, {"site.power_cap": cap}) for cap in (None, "35 W"))
    assert capped.wall_s > free.wall_s
    assert capped.stages["power"].wall_s > free.stages["power"].wall_s == 0


def test_frames_that_the_host_cannot_decode_are_refused(tmp_path):
    result = planned(tmp_path, CAMERA, {"data.decode_rate": "100/s", "data.loader_cores": 1})
    assert (result.feasible, result.bottleneck, result.remedies[0].feasible) == (False, "loader", True)


def test_too_few_accelerators_are_overloaded_and_no_latency_is_called_steady(cli, tmp_path):
    settings = {"serving.rate": 50_000, "cluster.accelerators": 2, "data.decode_rate": "1M/s"}
    run = cli("plan", written(tmp_path, CAMERA, settings), "--full")
    assert run.code == 1
    assert all(words in run.text for words in ("2 x l4", "overloaded", "grows", "Let the search choose"))


def test_a_model_that_does_not_fit_says_what_would(tmp_path):
    result = planned(tmp_path, CHAT, {"serving.model": "llama-3.1-70b", "serving.tp": 1, "serving.pp": 1})
    assert (result.feasible, result.bottleneck, result.serving) == (False, "memory", None)
    assert result.remedies[0].feasible
    assert "cannot serve" in str(result)


def test_the_seed_changes_the_arrivals_and_nothing_else_does(tmp_path):
    walls = [planned(tmp_path, CAMERA, seed=seed).wall_s for seed in (1, 1, 2)]
    assert walls[0] == walls[1] != walls[2]


def test_the_edge_example_rules_out_what_draws_too_much():
    options = {option.accelerator: option for option in plan(example="edge-camera").options}
    assert "power budget" in options["xeon-8480-amx"].refusals[0]
    assert not options["jetson-agx-orin"].refusals


def test_an_offline_job_pays_for_its_own_hours_and_not_for_the_horizon():
    job = {"model": "llama-3.1-8b", "offline": 2000, "input_tokens": 200, "output_tokens": 100, "replicas": 1}
    found, alone = plan({"serving": job}, on="h100"), serve(**job, on="h100").options[0]
    assert found.decision.action == "rent" and found.wall_s == alone.offline_s
    assert found.cost.total_usd == pytest.approx(alone.usd_per_hour * alone.offline_s / 3600)
    assert found.decision.slow_end_usd > found.cost.total_usd


def test_rent_follows_the_day_in_whole_replicas(tmp_path):
    """The only replica is paid for all night, and no larger fleet can do with fewer than `serve` finds."""

    def rented(rate):
        asked = {"model": "llama-3.1-8b", "rate": rate, "daily_peak": 2.5, "tpot": "30ms", "tp": 1, "simulate": 2000}
        tables = {"serving": asked, "cluster": {"accelerator": "h100-sxm"}, "cost": {"pay": "on-demand"}}
        result, alone = planned(tmp_path, tables), serve(**asked)
        usd_per_hour = result.cost.total_usd / result.cost.horizon_s * 3600
        assert result.api.hosting_usd_per_hour == pytest.approx(usd_per_hour)
        paid = next(way for way in result.cost.ways if way.name == "on-demand")
        assert paid.usd_per_million == pytest.approx(usd_per_hour / (rate * 250 * 3600) * 1e6)
        return usd_per_hour / alone.prices[0].usd_per_hour, result, alone

    assert rented(2)[0] == pytest.approx(1)
    replicas, result, alone = rented(50)
    assert alone.day_mean_replicas <= replicas < alone.options[0].replicas / 2.5 + 1  # rounding up adds less than one
    api_usd_per_hour = result.api.api_usd_per_hour * result.api.break_even_requests_per_s / 50
    assert api_usd_per_hour >= alone.prices[0].usd_per_hour * 0.999  # the least that any fleet costs


def test_a_count_that_holds_the_searched_fleet_meets_the_targets(tmp_path):
    """Only two pools do it on so few."""
    asked = {"model": "llama-3.1-8b", "adapters": 50, "rate": 30, "tpot": "30ms", "simulate": 3000}
    found = serve(**asked).options[0]
    result = planned(
        tmp_path, {"serving": asked, "cluster": {"accelerator": "h100", "accelerators": found.accelerators}}
    )
    assert found.prefill_replicas and result.feasible and result.serving.accelerators == found.accelerators


def test_a_buyer_breaks_even_with_an_api_on_whole_nodes():
    def compared(rate):
        service = {"model": "qwen3-32b", "rate": rate, "ttft": "1s", "tpot": "50ms", "simulate": 3000}
        return plan({"serving": service, "cost": {"pay": "owned"}}, on="h100").api

    even = compared(20).break_even_requests_per_s
    assert [compared(share * even).api_is_cheaper for share in (0.4, 0.95, 1.05)] == [True, True, False]


def test_a_remedy_that_is_sized_again_says_on_how_many():
    result = plan({"diffusion": {"model": "flux.1-dev", "offline": "1M", "deadline": "7d"}})
    compiled = next(each for each in result.remedies if each.settings == {"diffusion.compile": True})
    assert compiled.accelerators < result.accelerators
    assert f"on {compiled.accelerators} accelerators, $" in " ".join(str(result).split())
