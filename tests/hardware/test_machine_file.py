from dataclasses import replace
from pathlib import Path

import pytest

from ridgeline._base.errors import InputError
from ridgeline._base.units import GIB
from ridgeline._spec.catalog import accelerators, find_node
from ridgeline._spec.machine_file import machine_file_text

SAVED = Path(__file__).with_name("machine-format-1.toml")


def read(tmp_path, text):
    path = tmp_path / "box.toml"
    path.write_text(text, encoding="utf-8")
    return find_node(str(path))


def test_a_saved_file_of_format_1():
    node = find_node(SAVED)
    part = node.accelerator
    assert (part.key, part.memory_bytes, part.flops_per_s) == ("example-x1", 64 * GIB, {"bf16": 4e14, "fp8": 8e14})
    assert (part.scale_up_domain, node.network_bytes_per_s, part.provenance.date) == (4, 100e9, "2026-11-02")
    assert (node.measurements.storage_files_per_s, node.measurements.decodes_per_core_s) == (20000, 600)
    assert list(map(str, node.assumptions)) == ["example-x1 is assumed to have PCIe 4 x16 to its host."]


def test_what_is_written_reads_back(tmp_path):
    node = find_node(SAVED)
    (tmp_path / "again.toml").write_text(machine_file_text(node))
    again = find_node(tmp_path / "again.toml")
    assert again.measurements == node.measurements
    assert again.accelerator == replace(node.accelerator, host_link=None)


@pytest.mark.parametrize("key", accelerators())
def test_every_catalog_part_survives_the_file(tmp_path, key):
    node = find_node(key)
    (tmp_path / "part.toml").write_text(machine_file_text(node, base=key))
    again = find_node(tmp_path / "part.toml")
    assert again.accelerator.key == key and again.accelerator.flops_per_s == pytest.approx(node.accelerator.flops_per_s)
    assert again.accelerator.memory_bytes == pytest.approx(node.accelerator.memory_bytes)
    assert (again.count, again.accelerator.scale_up_domain) == (node.count, node.accelerator.scale_up_domain)


def test_a_base_gives_what_the_file_leaves_out(tmp_path):
    node = read(tmp_path, 'base = "H100"\n[accelerator]\nflops.bf16 = "800 TFLOPS"\n[node]\ncount = 4\n')
    assert (node.accelerator.flops_per_s["bf16"], node.accelerator.flops_per_s["fp8"]) == (800e12, 1979e12)
    assert (node.accelerator.key, node.accelerator.scale_up_domain, node.nics, node.cpu_cores) == ("h100-sxm", 4, 4, 56)


def test_measured_rates_do_not_mix_with_peaks(tmp_path):
    node = read(tmp_path, 'base = "h100"\n[accelerator]\nmeasured = true\nflops.bf16 = "700 TFLOPS"\n')
    assert node.accelerator.flops_per_s == {"bf16": 700e12}


def test_every_mistake_is_reported_at_once(tmp_path):
    with pytest.raises(InputError) as raised:
        read(tmp_path, '[accelerator]\nmemory = 80\nmemory_bandwith = "1 TB/s"\n[node]\ncount = 0\n')
    assert len(raised.value.problems) == 3
    assert "box.toml: accelerator.memory: 80 has no unit" in str(raised.value)
    assert "Did you mean memory_bandwidth" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'needs a line such as memory = "80 GiB"'),
        ('base = "h1000"', "Did you mean h100"),
        ('base = "h100"\naccelerator.family = "hoper"', "Did you mean hopper"),
        ('base = "l4"\naccelerator.scale_up_topology = "mesh"', "needs a line such as scale_up_bandwidth"),
        ('base = "l4"\nnetwork.send = {ranks = 2, nodes = 3, latency = "1us", bus_bandwidth = "1GB/s"}', "more nodes"),
        ("format = 2", "Upgrade Ridgeline"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
