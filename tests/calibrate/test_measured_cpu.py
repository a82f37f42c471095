"""Kernels on a measured CPU, against hand calculations."""

from dataclasses import replace

import pytest
from calibrate.made_runs import measured
from pytest import approx

from ridgeline._api.calibrate import calibrate
from ridgeline._cost.constants import default_constants
from ridgeline._cost.graph.parts import vector
from ridgeline._cost.operators import Kernel, Product
from ridgeline._cost.price import price
from ridgeline._cost.software import Software
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.machine_file import machine_file_text, read_machine_file

MACHINE = """
[accelerator]
kind = "cpu"
family = "cpu"
software = "cpu"
measured = true
memory = "32 GiB"
memory_bandwidth = "20 GB/s"
elementwise_bandwidth = "40 GB/s"
flops = { fp32 = "100 GFLOP/s", bf16 = "400 GFLOP/s" }
launch = "6 us"
[cpu_kernels]
packing = "10 GB/s"
convolution = "200 GFLOP/s"
attention = "50 GFLOP/s"
layers = "16 GB/s"
batch_norm = "8 GB/s"
optimizer = "5 GB/s"
paging = "2 GB/s"
[node]
count = 2
[network]
all_reduce = { ranks = 2, latency = "0 us", bus_bandwidth = "1 GB/s" }
"""
TRAIN = "train gpt2 --precision fp32 --seq-len 64 --micro-batch 1 --sharding none --recompute none --json --on"


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "cpu.toml").write_text(MACHINE)
    return tmp_path / "cpu.toml"


def product(rows, kind="matrix", arithmetic="fp32"):
    shape, value_bytes = Product(rows=rows, depth=1000, columns=1000), 4 if arithmetic == "fp32" else 2
    moved_bytes = value_bytes * (1e6 + 2000 * rows)
    return Kernel(name="up", kind=kind, flops=shape.flops, moved_bytes=moved_bytes, shape=shape, arithmetic=arithmetic)


@pytest.mark.parametrize(
    ("kernel", "time_ms"),
    [
        (product(1), 4.008 / 20),
        (product(100), 2 + 4 / 10 + 0.8 / 40),
        (product(100, arithmetic="bf16"), 0.5 + 2 / 10 + 0.4 / 40),
        (product(10_000), 200 + 4 / 10 + 80 / 40 + 40 / 2),  # its 40 MB of results are fresh pages
        (product(100, "convolution"), 1 + 4.8 / 20),
        (product(100, "attention"), 4 + 4.8 / 20),
        (vector("activation", 4e6, 4), 1),
        (replace(vector("optimizer", 1e7, 32), purpose="optimizer"), 64),
    ],
)
def test_memory_time_and_arithmetic_time_add(machine, kernel, time_ms):
    assert price([kernel], build_cluster(machine, 1), default_constants(), Software()).seconds == approx(time_ms / 1e3)


def test_nothing_hides_the_gradients_exchange(cli, machine):
    answer = cli(TRAIN, machine, "--accelerators 2 --global-batch 2").json
    gradients_gb = 4 * 0.12444
    assert answer["breakdown_s"]["communication"] == approx(gradients_gb / 1 + 4 * gradients_gb / 40, rel=0.05)


def test_the_measured_launch_cost_sets_the_hosts_pace(cli, machine):
    def host_s(launch):
        machine.write_text(MACHINE.replace("6 us", launch))
        return cli(TRAIN, machine, "--accelerators 1 --global-batch 64").json["breakdown_s"]["host"]

    assert host_s("12 us") == approx(2 * host_s("6 us"), rel=0.02)


def test_eager_decoding_takes_a_read_of_the_weights_and_a_little(cli, machine):
    question = "serve gpt2 --engine transformers --precision fp32 --concurrency 1 --input-tokens 16 --output-tokens 8"
    option = cli(question, "--tp 1 --replicas 1 --simulate 20 --json --on", machine).json["options"][0]
    assert 1.03 < option["tpot_s"]["mean"] / (4 * 0.1235 / 20) < 1.3


def test_the_rates_survive_the_hardware_file(machine):
    before = read_machine_file(machine)
    machine.write_text(machine_file_text(before))
    assert read_machine_file(machine).accelerator.cpu_kernels == before.accelerator.cpu_kernels


def test_measure_writes_every_rate(cli, tmp_path):
    pytest.importorskip("torch")
    found = cli("measure compute --device cpu --quick --json --out", tmp_path / "cpu.toml").json["compute"]
    written = vars(read_machine_file(tmp_path / "cpu.toml").accelerator.cpu_kernels)
    assert written == approx({name: rate["median"] for name, rate in found["cpu_kernels"].items()})


def test_calibration_tells_batched_decoding_from_single(machine, tmp_path):
    common = {"engine": "transformers", "model": "gpt2", "accelerator": machine, "precision": "fp32", "load": "static"}
    sizes = [(1, 16), (1, 64), (2, 16), (4, 16)]
    rows = [common | {"concurrency": batch, "input_tokens": tokens, "output_tokens": 4} for batch, tokens in sizes]
    result = calibrate(measured(tmp_path / "runs.csv", rows, ["tpot_ms"], factors=[1, 1, 1.4, 1.4]))
    assert [row.after / row.measured for row in result.rows] == approx([1] * 4, abs=0.17)
    assert "serving.packing_speed@transformers" in [entry.name for entry in result.constants]


def test_calibration_follows_an_engine_built_without_the_cpus_vector_instructions(machine, tmp_path):
    common = {"engine": "llamacpp", "model": "gpt2", "accelerator": machine, "precision": "fp32", "load": "static"}
    rows = [common | {"concurrency": 1, "input_tokens": tokens, "output_tokens": 2} for tokens in (200, 300, 400, 500)]
    result = calibrate(measured(tmp_path / "runs.csv", rows, ["ttft_ms"], factors=[4] * 4))
    assert [row.after / row.measured for row in result.rows] == approx([1] * 4, abs=0.2)
    assert "serving.cpu_build_speed@llamacpp" in [entry.name for entry in result.constants]
