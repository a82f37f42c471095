"""Whatever the page offers to change gives the figure that it promised, by the Python functions' own answers."""

import base64

import pytest
from guide_files.plan_an_rl_run import SCRIPT

import ridgeline
from ridgeline._base import show
from ridgeline._ui.question import PageQuestion, declared
from ridgeline._ui.tasks import page_answer

FULL_TUNE = "base_model: meta-llama/Llama-3.1-8B\nsequence_len: 2048\nmicro_batch_size: 4\nbf16: true\n"
SMALL = {"model": "llama-3.1-8b", "on": "h100", "simulate": "500"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def question(command, fields, texts):
    return PageQuestion(
        command, fields, {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
    )


def parts(command, fields, **texts):
    sent = {}
    page_answer(question(command, fields, texts), sent.update)
    return sent


def answer(command, fields, **texts):
    return getattr(ridgeline, command)(**question(command, fields, texts).arguments())


def offered(plot):
    points = [point for point in (*plot["points"], *plot["beyond"]) if point["change"]]
    assert points
    return points


def test_a_size_or_a_rival_is_trained_as_its_point_says():
    fields = {"model": "llama-3.1-8b", "on": "dgx-h100, b200", "tokens": "10B", "tp": "2"}
    sent = parts("train", fields)
    assert sent["headline"]["verdict"] == sent["view"]["verdict"] and sent["headline"]["tiles"] == sent["view"]["tiles"]
    for point in offered(sent["view"]["plots"][0]):
        taken = answer("train", fields | point["change"])
        assert (taken.run_s, taken.total_usd) == (point["x"], point["y"])
        assert point["change"]["on"] in ("dgx-h100", "b200")


def test_a_configs_edits_are_applied_as_flags():
    fields = {"config": "@job", "on": "h100"}
    edits, remedies = answer("train", fields, job=FULL_TUNE).edits, parts("train", fields, job=FULL_TUNE)
    assert edits
    for edit, remedy in zip(edits, remedies["view"]["remedies"], strict=True):
        taken = answer("train", fields | remedy["change"], job=FULL_TUNE)
        assert (taken.step_s, taken.peak_memory_bytes) == (edit.option.step_s, edit.option.peak_memory_bytes)


@pytest.mark.parametrize(
    ("fields", "texts"),
    [
        ({"training.model": "resnet-50", "cluster.accelerators": "8", "data.loader_cores": "8"}, {}),
        ({"config": "@run.sh"}, {"run.sh": SCRIPT}),  # one of its remedies takes keys out of the config
    ],
)
def test_a_plans_point_costs_what_it_says(fields, texts):
    sent = parts("plan", fields, **texts)
    assert all(sent["view"][name] == part for name, part in sent["headline"].items())
    (plot,) = sent["view"]["plots"]
    assert plot["beyond"]  # to buy for so short a run
    for point in [*offered(plot)[:2], plot["beyond"][0]]:
        taken = answer("plan", fields | point["change"], **texts)
        assert (taken.wall_s, taken.cost.total_usd) == pytest.approx((point["x"], point["y"]), rel=1e-9)


@pytest.mark.parametrize(
    "load",
    [
        {"rate": "5", "daily_peak": "2", "ttft": "1s"},
        {"concurrency": "16", "ttft": "1s"},
        {"tenant": "gold:rate=2,ttft=500ms; free:rate=6,limit=7,ttft=2s"},
        {"requests": "@log.csv", "ttft": "1s"},
    ],
)
def test_every_kind_of_load_has_a_curve_whose_points_can_be_taken(load):
    log = {"log.csv": "timestamp,input_tokens,output_tokens\n" + "".join(f"{n / 4},{500 + n},80\n" for n in range(500))}
    sent = parts("serve", SMALL | load, **log)
    assert sent["view"]["verdict"].startswith(sent["headline"]["verdict"])
    point = offered(sent["plots"][0])[1]
    fleet = answer("serve", SMALL | load | point["change"], **log).options[0]
    assert fleet.targets[0].reached_s == pytest.approx(point["y"], rel=1e-6)


def test_a_diffusion_service_has_a_chain_and_a_curve():
    fields = {"model": "flux.1-dev", "on": "h100", "rate": "1", "deadline": "20s"}
    sent = parts("serve", fields)
    assert sent["chain"] and "diffusion.model" in sent["view"]["plan"]
    point = offered(sent["plots"][0])[0]
    assert answer("serve", fields | point["change"]).options[0].latency_s.at_percentile == point["y"]


@pytest.mark.parametrize(
    ("command", "fields", "limit"),
    [
        ("train", {"model": "llama-3.1-8b", "on": "h100", "accelerators": "16", "network": "1Gb/s"}, "network"),
        ("train", {"model": "llama-3.1-70b", "on": "l4", "accelerators": "1"}, "memory"),
        ("serve", SMALL | {"concurrency": "1"}, "memory"),
        ("serve", {"model": "llama-3.1-70b", "on": "l4", "rate": "1", "tp": "1", "pp": "1"}, "memory"),
    ],
)
def test_the_chain_marks_the_link_that_a_plan_of_the_job_names(command, fields, limit):
    sent = parts(command, fields)
    assert [link["name"] for link in sent["chain"] if link["state"]] == [limit]
    assert answer("plan", sent["view"]["plan"]).bottleneck == limit


def test_assumptions_have_sources_and_the_commands_own_fields():
    sent = parts("train", {"model": "llama-3.1-8b", "on": "h100", "accelerators": "16"})
    keyed = {each["key"]: each for each in sent["view"]["assumptions"] if each["key"]}
    assert {"seq_len", "stack", "network", "routing", "prices"} <= keyed.keys() <= declared("train").keys()
    assert keyed["network"]["topic"] == "network" and all(each["source"] for each in keyed.values())
    assert {each["key"] for each in sent["assumptions"] if each["key"]} <= declared("plan").keys()


def test_a_change_that_saves_memory_takes_as_many_as_it_says():
    fields = {"model": "llama-3.1-70b", "on": "h100", "bits": "16", "context": "128Ki", "sequences": "8"}
    changes = answer("memory", fields).changes
    for change, remedy in zip(changes, parts("memory", fields)["view"]["remedies"], strict=True):
        assert answer("memory", fields | remedy["change"]).accelerators[0].needed == change.needed
        assert f"needs {show.count(change.needed)} x" in remedy["text"]
