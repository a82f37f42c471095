"""Logs become rows in `validate`'s shape."""

import csv
import io

import pytest
from pytest import approx
from telemetry.recordings import benchmark, fio, megatron, nccl, titan

from ridgeline._base.errors import InputError
from ridgeline._base.options import check
from ridgeline._fit.calibration.gather import gather
from ridgeline._fit.calibration.logs import Stated

SHAPE = """\
  num_attention_heads ............................. 32
  padded_vocab_size ............................... 128256
  untie_embeddings_and_output_weights ............. True
  use_flash_attn .................................. True
"""


@pytest.fixture
def log(tmp_path):
    def write(text, name="job.log"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def read(path, **flags):
    found = gather([path], None, check(Stated, flags))
    return found, [row for table in found.tables for row in csv.DictReader(io.StringIO(table.text))]


def test_a_megatron_log_gives_its_own_shape_and_its_steady_step(log):
    found, (row,) = read(log(SHAPE + megatron()), on="h100")
    assert (float(row["step_s"]), row["tp"], row["sharding"], row["global_batch"]) == (2, "2", "zero1", "32")
    setup = found.runs["training"][0].setup.setup
    assert setup.model.parameters == approx(8.03e9, rel=1e-3)  # Llama 3 8B
    assert (setup.stack.name, setup.flash) == ("megatron", True)


def test_a_torchtitan_log_needs_no_flags(log):
    _, (row,) = read(log(titan()))
    assert (row["accelerator"], row["accelerators"], float(row["peak_memory_gib"])) == ("h200-sxm", "8", 50)
    assert float(row["step_s"]) == 1  # 8 x 8,192 tokens over 8 ranks, at 8,192 a second each


def test_flags_fill_in_a_bare_log_and_the_error_names_each_one_missing(cli, log):
    bare = log(titan(start=""))
    run = cli("calibrate", bare, "--seq-len 4096")
    assert run.code == 2
    assert [line.split()[1] for line in run.stderr.splitlines()] == [
        "--on:",
        "--model:",
        "--accelerators:",
        "--global-batch:",
    ]
    _, (row,) = read(bare, on="h100", model="llama-3.1-8b", accelerators=8, seq_len=4096, global_batch=32)
    assert float(row["step_s"]) == 2


def test_a_logs_own_word_beats_a_flag_but_other_hardware_is_refused(log):
    assert read(log(titan()), seq_len=1024)[1][0]["seq_len"] == "8192"
    with pytest.raises(InputError, match="ran on NVIDIA H200, which is not a100"):
        read(log(titan()), on="a100")


def test_nccl_tests_give_a_row_for_each_size(log):
    found, rows = read(log(nccl(ranks=16)), network="1600Gb/s")
    assert [(row["bytes"], row["per_node"]) for row in rows] == [(str(2**24), "8"), (str(2**31), "8")]
    assert found.runs["collectives"][1].measured["time_us"] == approx(20 + 2**31 * 1.875 / 460e3, rel=1e-4)
    assert found.runs["collectives"][0].setup.cluster.network_bytes_per_s == 200e9


def test_a_serving_benchmark_keeps_its_load(log):
    _, (row,) = read(log(benchmark()), on="h100", model="llama-3.1-8b", tp=1)
    figures = [float(row[name]) for name in ("rate_rps", "requests", "input_tokens", "output_tokens", "tpot_ms")]
    assert (row["engine"], row["load"], figures) == ("vllm", "poisson", [5, 500, 1000, 200, 12.5])
    _, (row,) = read(log(benchmark(rate="inf")), on="h100", model="llama-3.1-8b", tp=1, concurrency=32)
    assert (row["load"], row["concurrency"]) == ("closed", "32")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (benchmark(completed=400), "100 failed requests"),
        (nccl(checks=("3", "0")), "wrong values"),
        (nccl("broadcast"), "not modelled"),
        (titan(rates=(150,)), "no timed step past its first"),
        (fio(), "holds no timed runs"),
        ("Dear diary,\n", "not a trace, monitor output"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_with_its_cause(cli, log, text, cause):
    run = cli("calibrate", log(text))
    assert run.code == 2
    assert cause in run.stderr


def test_a_folder_may_hold_other_things_and_the_same_run_twice(cli, log, tmp_path):
    for name, text in {"a.log": nccl(), "b.log": nccl(), "c.txt": nccl("all_gather"), "notes.md": "Hello"}.items():
        log(text, name)
    answer = cli("calibrate --json", tmp_path).json
    assert answer["summary"]["time_us"]["runs"] == 4
    assert any("notes.md" in warning for warning in answer["warnings"])


def test_a_log_given_again_with_other_flags_replaces_itself(cli, log, tmp_path):
    job, out = log(nccl(ranks=16)), tmp_path / "out.toml"
    cli("calibrate", job, "--out", out)
    cli("calibrate", out, job, "--network 1600Gb/s --out", out)
    assert cli("calibrate --json", out).json["rows"] == cli("calibrate --json --network 1600Gb/s", job).json["rows"]


def test_what_a_log_leaves_to_defaults_is_in_the_json_by_name(cli, log):
    flags = "--on h100 --model llama-3.1-8b --accelerators 8 --seq-len 4096 --global-batch 32 --tp 1"
    answer = cli("calibrate", log(titan(start="")), flags, "--json").json
    (record,) = answer["assumed"]
    assert answer["assumptions"] == [record["what"]]
    assert "pp" in record["figures"]["unstated"] and "tp" not in record["figures"]["unstated"]
