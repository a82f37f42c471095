"""Calibration against clusters whose truth is known."""

import json
import pickle

import pytest
from calibrate.made_runs import TRAIN, measured, training_rows, write
from pytest import approx

from ridgeline._api.calibrate import calibrate
from ridgeline._cost.calibration import load_constants, own_width
from ridgeline._cost.calibration_file import read_calibration
from ridgeline._spec.models import catalog_configs

SLOW = {"software.sustained_share@hopper": 0.75}


def width(answer):
    low, high = answer["step_range_s"]
    return high / low


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    return calibrate(measured(folder / "runs.csv", training_rows(), truth=SLOW), out=folder / "slow.toml")


def test_a_slow_cluster_is_learned_and_carries_to_a_new_size(cli, slow, tmp_path):
    row = training_rows(1, seq_len=3072, global_batch=96)
    true_s = cli("validate --json", measured(tmp_path / "new.csv", row, truth=SLOW)).json["rows"][0]["measured"]
    before, after = cli(TRAIN).json, cli(TRAIN, "--calibration", slow.out).json
    assert before["step_s"] < 0.85 * true_s["step_s"]
    assert after["step_s"] == approx(true_s["step_s"], rel=0.03)
    assert slow.summary["step_s"].error_after < 0.04 < 0.15 < slow.summary["step_s"].error_before
    assert width(after) < width(before)


def test_only_what_the_runs_determine_moves(cli, slow):
    names = {entry.name.partition("@")[0] for entry in slow.constants}
    assert "software.sustained_share" in names
    assert not names & {"training.pipeline_overlap", "training.expert_passes", "training.activation_scale"}
    assert cli(TRAIN, "--calibration", slow.out).json["peak_memory_bytes"] == cli(TRAIN).json["peak_memory_bytes"]


def test_runs_narrow_no_range_on_other_hardware_or_at_a_far_larger_scale(cli, slow):
    for change in ("--on mi300x", "--accelerators 96"):
        assert width(cli(TRAIN, change, "--calibration", slow.out).json) > 0.9 * width(cli(TRAIN, change).json)
    constants = load_constants(slow.out)
    assert own_width(constants, "step_s", 0.3, 32, "h100-sxm", "torchtitan") < 0.22  # 0.3 x sqrt(4 / 9), and a little
    assert own_width(constants, "step_s", 0.3, 33, "h100-sxm", "torchtitan") == 0.3
    assert own_width(constants, "step_s", 0.3, 8, "h100-sxm", "megatron") == 0.3
    assert own_width(constants, "step_s", 0.001, 512, "h100-sxm", "torchtitan") > 0.001


def test_a_run_left_out_has_no_say_in_its_own_prediction(slow, tmp_path):
    changed = calibrate(measured(tmp_path / "runs.csv", training_rows(), truth=SLOW, factors=[1.1, 1, 1, 1, 1]))
    assert changed.rows[0].after == approx(slow.rows[0].after, rel=1e-6)
    assert changed.rows[1].after > 1.005 * slow.rows[1].after


def test_the_result_can_cross_processes(slow):
    assert str(pickle.loads(pickle.dumps(slow))) == str(slow)


def test_three_runs_help(tmp_path):
    found = calibrate(measured(tmp_path / "runs.csv", training_rows(3), truth=SLOW)).summary["step_s"]
    assert found.error_after < found.error_before / 3


def test_noise_alone_leaves_the_defaults_and_widens_the_range(cli, tmp_path):
    runs = measured(tmp_path / "runs.csv", training_rows(4), factors=[1.6, 1.5, 0.6, 0.65])
    result = calibrate(runs, out=tmp_path / "out.toml")
    assert (result.status, result.constants) == ({"training": "no gain"}, [])
    assert "contradict each other or the model" in result.warnings[0]
    before, after = cli(TRAIN).json, cli(TRAIN, "--calibration", result.out).json
    assert after["step_s"] == before["step_s"]
    assert width(after) > 1.3 * width(before)


def test_memory_is_fitted_apart_from_time(tmp_path):
    truth, columns = {"training.activation_scale@torchtitan": 1.3}, ("step_s", "peak_memory_gib")
    result = calibrate(measured(tmp_path / "runs.csv", training_rows(4), columns, truth))
    assert result.summary["step_s"].error_after == approx(0, abs=1e-6)
    assert result.summary["peak_memory_gib"].error_after < result.summary["peak_memory_gib"].error_before / 2


def test_your_runs_back_a_stack_and_a_part_that_no_published_run_has(cli, tmp_path):
    runs = measured(tmp_path / "runs.csv", training_rows(3, stack="in-house", accelerator="gaudi3"), factors=[1.4] * 3)
    question, out = f"{TRAIN} --on gaudi3 --stack in-house", calibrate(runs, out=tmp_path / "out.toml").out

    def unbacked(*flags):
        warnings = " ".join(warning for warning in cli(question, *flags).json["warnings"] if "range" in warning)
        return [name for name in ("gaudi3", "in-house", "LoRA") if name in warnings]

    assert unbacked() == ["gaudi3", "in-house"]
    assert unbacked("--calibration", out) == []
    assert unbacked("--lora-rank 8 --calibration", out) == []  # published runs back LoRA
    assert unbacked("--lora-rank 8") == ["gaudi3", "in-house"]


def test_serving_runs_correct_the_engine(cli, tmp_path):
    common = {"engine": "vllm", "model": "llama-3.1-8b", "accelerator": "h100-sxm", "input_tokens": 256}
    rows = [common | {"output_tokens": 64, "concurrency": clients} for clients in (1, 4, 16)]
    truth, columns = {"serving.weight_bandwidth@vllm": 0.7}, ("tpot_ms", "output_tokens_per_s")
    result = calibrate(measured(tmp_path / "runs.csv", rows, columns, truth), out=tmp_path / "out.toml")
    assert result.summary["tpot_ms"].error_after < result.summary["tpot_ms"].error_before / 2.5
    question = "serve llama-3.1-8b --on h100 --tp 1 --replicas 1 --concurrency 2 --simulate 40 --json"
    before, after = (run.json["options"][0] for run in (cli(question), cli(question, "--calibration", result.out)))
    assert after["tpot_s"]["mean"] > 1.15 * before["tpot_s"]["mean"]


def test_collectives_learn_a_slow_link(cli, tmp_path):
    common = {"operation": "all_gather", "accelerator": "h100-sxm", "ranks": 8}
    rows, truth = [common | {"bytes": 4**n} for n in range(10, 16)], {"collectives.switch_efficiency@hopper": 0.6}
    out = calibrate(measured(tmp_path / "runs.csv", rows, ["time_us"], truth), out=tmp_path / "out.toml").out
    question = "network all_gather 8GiB --on h100 --json"
    assert cli(question, "--calibration", out).json["time_s"] == approx(cli(question).json["time_s"] / 0.6, rel=0.12)


def test_too_few_runs_say_so_and_are_kept_for_later(cli, tmp_path):
    out, rows = tmp_path / "out.toml", training_rows(3)
    two = measured(tmp_path / "two.csv", rows[:2] + rows[:1], truth=SLOW, factors=[1, 1, 1.01])
    run = cli("calibrate", two, "--out", out)
    assert (run.code, read_calibration(out).constants) == (1, {})
    assert "too few" in run.text
    assert "too few runs" in " ".join(cli(TRAIN, "--calibration", out).json["assumptions"])
    two.unlink()
    run = cli("calibrate --json", out, measured(tmp_path / "one.csv", rows[2:], truth=SLOW), "--out", out)
    assert (run.code, run.json["status"], len(run.json["rows"])) == (0, {"training": "refitted"}, 4)


def test_runs_that_contradict_each_other_are_named(cli, tmp_path):
    rows = [row | {"id": f"run-{n}"} for n, row in enumerate(training_rows(3) + training_rows(1))]
    run = cli("calibrate", measured(tmp_path / "runs.csv", rows, factors=[1, 1, 1, 2]))
    assert "run-0 and run-3 contradict each other" in run.text


def test_milliseconds_in_a_column_of_seconds_are_refused(cli, tmp_path):
    run = cli("calibrate", measured(tmp_path / "runs.csv", training_rows(3), factors=[1000] * 3))
    assert run.code == 2
    assert "Check its units" in run.stderr


def test_rows_that_cannot_be_used_are_named_and_the_rest_count(tmp_path):
    rows = [row | {"step_s": 3} for row in training_rows(2)]
    result = calibrate(write(tmp_path / "runs.csv", [*rows, rows[0] | {"accelerator": "h1000"}, *training_rows(1)]))
    assert len(result.rows) == 2
    assert any("line 4" in warning and "h1000" in warning for warning in result.warnings)
    assert any("line 5" in warning and "no measurement" in warning for warning in result.warnings)


def test_the_file_holds_the_models_that_a_table_names(tmp_path):
    (config := tmp_path / "ours.json").write_text(json.dumps(catalog_configs()["llama-3.1-8b"]))
    runs = measured(tmp_path / "runs.csv", training_rows(1, model="ours"), models=tmp_path)
    first = calibrate(runs, models=tmp_path, out=tmp_path / "out.toml")
    config.unlink()
    assert calibrate(first.out).rows == first.rows


@pytest.mark.parametrize(
    "question",
    [
        "train llama-3.1-8b --on h100 --tp 1 --pp 1",
        "serve llama-3.1-8b --on h100 --tp 1 --concurrency 1 --simulate 20",
        "network all_reduce 1GB --on h100",
        "memory llama-3.1-8b --on h100",
        "plan --example lora-finetune",
    ],
)
def test_every_command_that_predicts_says_that_it_is_calibrated(cli, slow, question):
    assert "calibrated on your runs" in cli(question, "--calibration", slow.out).text


@pytest.mark.parametrize(("accelerator", "mixed"), [("h100-sxm", False), ("a100-sxm-80gb", True)])
def test_runs_of_two_clusters_are_named(accelerator, mixed, tmp_path):
    sizes = [{"operation": "all_gather", "bytes": 4**n} for n in range(12, 15)]
    shapes = [("h100-sxm", 8), ("h100-sxm", 16), (accelerator, 32)]
    rows = [row | {"accelerator": part, "ranks": ranks} for part, ranks in shapes for row in sizes]
    result = calibrate(measured(tmp_path / "runs.csv", rows, ["time_us"], {}), out=tmp_path / "out.toml")
    assert any("2 clusters" in warning for warning in result.warnings) == mixed
