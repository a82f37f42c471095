"""What a sentence states is in the JSON as a value."""

import pytest
from plan.plan_files import PRETRAINING, planned

from ridgeline import network, plan, serve, train
from ridgeline._api.assumed import assumed_values
from ridgeline._cost.network.routing import NO_MEASURED_TABLE
from ridgeline._report.prices import basis_phrase
from ridgeline._spec.catalog import find_node
from ridgeline._spec.prices import choose_prices


def figures(entries):
    return {name: value for entry in entries for name, value in entry.figures.items()}


def test_the_network_that_was_assumed():
    stated = figures(network("all_reduce", "1GiB", on="h100", accelerators=16).assumed)
    assert stated["network_bytes_per_s"] == 8 * 400e9 / 8  # a DGX H100 has eight 400 Gb/s ports
    assert (stated["node_accelerators"], stated["oversubscription"], stated["routing"]) == (8, 1, "adaptive")
    given = network("all_reduce", "1GiB", on="h100", accelerators=16, network="100Gb/s", routing="ecmp")
    assert not {"network_bytes_per_s", "routing"} & set(figures(given.assumed))


def test_what_a_hardware_file_leaves_open(tmp_path):
    path = tmp_path / "part.toml"
    rates = 'memory = "80 GiB"\nmemory_bandwidth = "3350 GB/s"\nflops = { bf16 = "989 TFLOP/s" }'
    path.write_text(f"format = 1\n[accelerator]\n{rates}\n[node]\ncount = 2\ncpu_cores = 4\n")
    stated = figures(assumed_values(find_node(path).assumptions))
    assert stated["host_memory_bytes"] == 256 * 2**30
    assert stated["host_link_bytes_per_s"] == pytest.approx(32e9, rel=0.02)
    assert "cpu_cores" not in stated


def test_each_price_that_the_sentence_names():
    (entry,) = choose_prices(["h100-sxm", "b200"]).assumptions
    assert [price.accelerator for price in entry.figures["prices"]] == ["h100-sxm", "b200"]
    assert all(f"{price.accelerator} ${price.usd_per_hour:.2f}" in entry.what for price in entry.figures["prices"])


def test_a_plan_turns_on_prices_where_the_other_commands_do(tmp_path):
    result = planned(tmp_path, PRETRAINING, {"cluster.accelerator": ["h100-sxm", "b200"], "cost.pay": "on-demand"})
    first, second = result.options
    turn = result.decision.price_turn
    assert (turn.winner, turn.rival) == (first.accelerator, second.accelerator)
    assert turn.winner_above_usd == pytest.approx(result.cost.rent_usd_per_hour * second.total_usd / first.total_usd)


def test_a_purchase_that_no_rent_was_compared_with_says_so_first(tmp_path):
    (prices := tmp_path / "quotes.csv").write_text("accelerator,usd_per_hour\nl4,0.8\n")
    asked = {"example": "lora-finetune", "on": "h100", "prices": prices}
    answer = plan(**asked, set={"cost.already_owned": False})
    assert answer.decision.rent_unknown and str(answer).startswith("No rent is known for h100-sxm")
    assert plan(**asked, set={"cost.already_owned": False, "cost.on_demand": 3}).decision.action == "rent"
    assert not plan(**asked, set={"cost.already_owned": False, "cost.pay": "owned"}).decision.rent_unknown


def test_a_vendor_may_have_the_name_of_the_file(tmp_path):
    (prices := tmp_path / "acme.csv").write_text("accelerator,provider,usd_per_hour\nh100,acme.csv Ltd,2\nl4,,0.8\n")
    quoted = choose_prices(["h100-sxm", "l4"], prices)
    assert basis_phrase(quoted.used("h100-sxm")) == "at acme.csv Ltd's quote"
    assert basis_phrase(quoted.used("l4")) == "at the quote in acme.csv"


def test_every_refusal_has_its_key(tmp_path):
    late = planned(tmp_path, PRETRAINING, {"cluster.accelerators": 64, "requirements.deadline": "1h"})
    for refused in (late, late.options[0], late.offers[0]):
        assert [(each.key, each.reason) for each in refused.violations] == [("deadline", *refused.refusals)]
    (unfit,) = serve("flux.1-dev", on="t4", rate=0.01, ulysses=1, ring=1).unfit
    assert unfit.refusal.code == "accelerator-memory"
    assert unfit.refusal.needed_bytes > 2 * 11.9e9 > unfit.refusal.memory_bytes  # its transformer alone, in bf16


@pytest.mark.parametrize(("on", "crosses"), [("h100", True), ("gb200", False)])
def test_train_and_plan_doubt_a_fabric_only_if_the_job_crosses_it(on, crosses):
    job, cluster = {"model": "llama-3.1-8b", "tokens": "1B"}, {"accelerators": 32, "routing": "ecmp"}
    answers = train(**job, **cluster, on=on), plan({"training": job, "cluster": cluster}, on=on)
    assert [NO_MEASURED_TABLE in answer.warnings for answer in answers] == [crosses, crosses]
