import dataclasses
import pickle
from contextlib import suppress

import pytest
from plan.plan_files import CLASSIFIER, PRETRAINING, planned, written

from ridgeline._api.plan import plan
from ridgeline._api.train import train
from ridgeline._base.errors import InputError
from ridgeline._base.units import DAY_S
from ridgeline._cost.constants import default_constants
from ridgeline._plan.basis import Basis
from ridgeline._plan.jobs.training import Training
from ridgeline._spec.catalog import find_node
from ridgeline._spec.hardware import Measurements
from ridgeline._spec.machine_file import machine_file_text
from ridgeline._spec.prices import choose_prices
from ridgeline._spec.workload import read_workload

STAGES = ["storage", "loader", "host", "memory", "compute", "network", "checkpoint", "power", "cooling"]


def test_the_default_is_llama_70b_on_h100s_and_agrees_with_train():
    result = plan()
    alone = train("llama-3.1-70b", on="h100-sxm", accelerators=512, seq_len=8192, global_batch=1024, tokens="2T")
    assert (result.model, result.accelerator, list(result.stages)) == ("llama-3.1-70b", "h100-sxm", STAGES)
    assert (result.training.step_s, result.layout) == (alone.step_s, alone.layout)
    assert result.stages["memory"].demand == alone.peak_memory_bytes
    assert sum(stage.wall_s for stage in result.stages.values()) == pytest.approx(result.wall_s)
    assert result.wall_s * result.training.goodput == pytest.approx(238_419 * alone.step_s)
    assert result.training.checkpoint_bytes == pytest.approx(912e9, rel=0.01)  # as MLPerf Storage has it
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_starved_loader_sets_the_pace_and_faster_accelerators_change_nothing(tmp_path):
    result = planned(tmp_path, CLASSIFIER)
    assert result.bottleneck == "loader"
    assert result.stages["loader"].wall_s == pytest.approx(10_240_000 / (8 * 500))
    assert sum(result.training.breakdown_s.values()) == pytest.approx(1024 / (8 * 500))
    assert "Move to h200-sxm or move to b200: changes nothing here, because the loader" in " ".join(str(result).split())


def test_a_slow_store_costs_the_first_epoch_only(tmp_path):
    result = planned(tmp_path, CLASSIFIER, {"storage.file_rate": "100/s"})
    assert result.stages["storage"].wall_s == pytest.approx(1_024_000 / 100)
    assert result.stages["loader"].wall_s == pytest.approx(9 * 1_024_000 / 4000)
    packed = next(remedy for remedy in result.remedies if "shards" in remedy.change)
    assert (packed.speedup, packed.bottleneck) == (pytest.approx((10_240 + 2304) / 2560, rel=1e-3), "loader")


def test_the_pcie_copy_can_set_the_pace(tmp_path):
    result = planned(tmp_path, CLASSIFIER, {"data.decoded_size": "1 GB"})
    link_bytes_per_s = 0.75 * find_node("h100").accelerator.host_link_bytes_per_s
    assert result.bottleneck == "host"
    assert result.stages["host"].wall_s == pytest.approx(10_240_000 * 1e9 / (8 * link_bytes_per_s))


def test_the_network_stage_counts_the_gradients(tmp_path):
    """ResNet-50's 25.6M gradients, in 2 or 4 bytes."""
    result = planned(tmp_path, CLASSIFIER, {"training.sharding": "none"})
    kernels_s = result.training.breakdown_s["compute"] + result.training.breakdown_s["memory"]
    sent_bytes = result.stages["network"].demand * kernels_s
    assert any(sent_bytes == pytest.approx(25.56e6 * width, rel=0.01) for width in (2, 4))


@pytest.mark.parametrize(
    ("settings", "bottleneck", "feasible"),
    [
        ({}, "compute", True),
        ({"cluster.network": "10 Gb/s", "training.sharding": "zero3", "training.pp": 1}, "network", True),
        ({"storage.write": "10 kB/s", "cluster.node_mtbf": "30 days"}, "checkpoint", True),
        ({"site.power_cap": "200 W"}, "power", True),
        ({"site.throttled_clock": "30%", "site.throttled_time": "100%"}, "cooling", True),
        ({"training.model": "llama-3.1-405b"}, "memory", False),
        ({"site.power_limit": "20 kW"}, "power", False),
        ({"cluster.accelerator": "gb200", "site.cooling": "air"}, "cooling", False),
    ],
)
def test_each_bottleneck_is_named_and_has_a_feasible_remedy(cli, tmp_path, settings, bottleneck, feasible):
    result = planned(tmp_path, PRETRAINING, settings)
    assert (result.bottleneck, result.feasible, result.remedies[0].feasible) == (bottleneck, feasible, True)
    assert max(map(len, str(result).split("Launch")[0].splitlines())) <= 80


def test_a_missed_deadline_exits_1_and_says_how_many_meet_it(cli, tmp_path):
    run = cli("plan", written(tmp_path, PRETRAINING, {"requirements.deadline": "3 days"}), "--json")
    assert (run.code, "deadline" in run.json["refusals"][0]) == (1, True)
    assert run.json["remedies"][0]["wall_s"] <= 3 * DAY_S


@pytest.mark.parametrize(("batch", "days"), [(64, 7.6), (384, 2), (352, 1.5)])
def test_a_deadline_finds_the_fewest_accelerators(tmp_path, batch, days):
    """Against trying every smaller number of nodes."""
    settings = {"cluster.accelerators": None, "requirements.deadline": f"{days} days", "training.global_batch": batch}
    workload = read_workload(written(tmp_path, PRETRAINING, settings))
    basis = Basis(default_constants(), choose_prices(["h100-sxm"]))
    found = Training.size(workload, basis)
    assert found.feasible
    for fewer in range(8, found.cluster.accelerators, 8):
        with suppress(InputError):
            assert not Training.size(workload.changed({"cluster.accelerators": fewer}), basis).feasible, fewer


def test_the_wait_for_the_site_comes_out_of_the_deadline(tmp_path):
    settings = {"cluster.accelerators": None, "requirements.deadline": "30 days", "site.wait": "25 days"}
    owned, rented = (planned(tmp_path, PRETRAINING, settings | {"cost.pay": pay}) for pay in ("owned", None))
    assert (owned.feasible, owned.wall_s <= 5 * DAY_S) == (True, True)
    assert "the wait of 25 days for your site is left out" in " ".join(str(rented).split())


def test_on_spot_the_finish_counts_preemptions(tmp_path):
    spot = {"cost.pay": "spot", "cost.spot": 1, "cost.spot_lifetime": "1 day", "cluster.node_mtbf": "9 days"}
    result = planned(tmp_path, PRETRAINING, spot)
    assert result.training.mtbf_s == pytest.approx(DAY_S / (2 / 1 + 2 / 9))
    assert result.cost.total_usd == pytest.approx(16 * result.wall_s / 3600)


def test_a_deadline_that_nothing_meets_is_an_answer(tmp_path):
    result = planned(tmp_path, PRETRAINING, {"cluster.accelerators": None, "requirements.deadline": "1 s"})
    assert (result.feasible, "over the deadline" in result.refusals[0]) == (False, True)


@pytest.mark.parametrize("limit", [{"requirements.power_budget": "20 kW"}, {"requirements.budget": "$5"}])
def test_speed_alone_is_no_remedy_for_a_budget(tmp_path, limit):
    result = planned(tmp_path, PRETRAINING, limit)
    assert result.remedies
    assert all(remedy.feasible or remedy.total_usd < result.cost.total_usd for remedy in result.remedies)


def test_a_room_is_not_filled_with_a_part_of_unknown_power(tmp_path):
    result = planned(tmp_path, {"site": {"power_limit": "200 kW"}}, on="tpu-v5p")
    assert "The room takes" not in str(result)
    assert any("its power is not published" in warning for warning in result.warnings)


def test_a_room_alone_is_filled_and_liquid_cooling_adds_to_it(tmp_path):
    """200 kW / 1.54 leaves 130 kW: 12 nodes of 10.2 kW, 3% for storage, and their switches."""
    result = planned(tmp_path, {"site": {"power_limit": "200 kW", "cooling": "air"}})
    most = {option.cooling: option.most_accelerators for option in result.cooling_options}
    assert result.accelerators == most["air"] == result.facility.racks * 8
    assert 88 <= most["air"] <= 96 < most["direct-to-chip"]
    liquid = next(remedy for remedy in result.remedies if "direct-to-chip" in remedy.change)
    assert liquid.speedup == pytest.approx(most["direct-to-chip"] / most["air"], rel=0.1)


def test_one_owned_card_gets_a_short_answer():
    text = str(plan(example="lora-finetune"))
    assert "of electricity" in " ".join(text.split())
    assert len(text.splitlines()) < 60
    assert not any(word in text.lower() for word in ("rack", "switch", "spare", "reserved", "battery"))


def test_an_owner_is_first_offered_what_needs_no_purchase(tmp_path):
    card = {"cluster.accelerator": "rtx-4090", "cluster.accelerators": 1, "cost.already_owned": True}
    remedies = planned(tmp_path, PRETRAINING, card | {"training.stack": None, "training.seq_len": 1024}).remedies
    buys = [remedy.settings.get("cost.already_owned") is False for remedy in remedies]
    assert buys == [any(key.startswith("cluster.") for key in remedy.settings) for remedy in remedies] == sorted(buys)
    assert "LoRA" in remedies[0].change


def test_several_accelerators_are_ranked_and_ruled_out_with_reasons(tmp_path):
    settings = {"requirements.software": ["cuda", "rocm"], "requirements.secure_boot": True, "cost.porting": "$1M"}
    result = planned(tmp_path, PRETRAINING, settings, on="tpu-v5p,h100,mi300x", prices="semianalysis")
    *passing, tpu = result.options
    assert (tpu.accelerator, tpu.refusals) == ("tpu-v5p", ["It runs xla, not cuda or rocm."])
    assert [option.total_usd for option in passing] == sorted(option.total_usd for option in passing)
    assert all("signed firmware" in option.questions[0] for option in passing)
    assert [option.accelerator for option in passing if option.porting_millions] == ["mi300x"]


def test_storage_and_loader_rates_come_from_a_measured_machine(tmp_path):
    measured = Measurements(storage_read_bytes_per_s=1e9, storage_files_per_s=321.0, decodes_per_core_s=123.0)
    node = dataclasses.replace(find_node("h100"), measurements=measured)
    (tmp_path / "machine.toml").write_text(machine_file_text(node, base="h100-sxm"))
    settings = {"cluster.accelerator": "machine.toml", "data.decode_rate": None, "storage.file_rate": None}
    stages = planned(tmp_path, CLASSIFIER, settings).stages
    assert (stages["storage"].capacity, stages["loader"].capacity) == (321, 8 * 123)


def test_defaults_are_listed_and_given_figures_are_not(tmp_path):
    result = planned(tmp_path, CLASSIFIER, assumptions=True)
    keys = {entry.key for entry in result.assumptions}
    assert keys >= {"storage.write", "checkpoint.restart", "cluster.node_mtbf", "site.pue"}
    assert not keys & {"storage.read", "data.decode_rate", "data.loader_cores"}
    assert "[storage.write]" in str(result)


def test_an_assumed_rate_that_limits_moves_the_answer_most(tmp_path):
    first = planned(tmp_path, CLASSIFIER, {"data.decode_rate": None}).sensitivities[0]
    assert (first.key, first.time_change) == ("data.decode_rate", pytest.approx((1 / 1.25 - 1, 1 / 0.75 - 1), rel=0.01))


def test_a_refused_plan_leaves_no_report(cli, tmp_path):
    run = cli("plan", written(tmp_path, PRETRAINING, {"training.tp": 3}), "--report", tmp_path / "proposal.html")
    assert (run.code, [path.name for path in tmp_path.iterdir()]) == (2, ["workload.toml"])


def test_a_training_node_draws_near_what_was_measured(tmp_path):
    """Newkirk et al. (arXiv 2506.14551) metered 76% of an H100 node's rating. No training run is in the power fit."""
    facility = planned(tmp_path, PRETRAINING).facility
    assert facility.expected.nodes_w / facility.provisioned.nodes_w == pytest.approx(0.76, rel=0.1)
    given = planned(tmp_path, PRETRAINING, {"site.busy_draw": "50%"}).facility
    assert given.expected.nodes_w == pytest.approx(2 * (8 * 350 + 4_600 * 0.61))
