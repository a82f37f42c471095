import csv
import io

import msgspec
import pytest

from ridgeline._base.errors import InputError
from ridgeline._base.files import bundled_toml
from ridgeline._base.units import MIB
from ridgeline._spec import catalog_entries
from ridgeline._spec.catalog import accelerators, build_cluster, find_node, find_nodes, nodes, resize_node, weak_figures
from ridgeline._spec.catalog_schema import AcceleratorEntry, FacilityTables, NodeEntry
from ridgeline._spec.price_list import catalog_prices


def test_h100_has_its_data_sheet_figures_in_base_units():
    node = find_node("H100")
    part = node.accelerator
    assert (part.memory_bytes, part.memory_bytes_per_s, part.flops_per_s["bf16"]) == (81559 * MIB, 3350e9, 989e12)
    assert (node.key, node.count, node.network_bytes_per_s, node.max_power_w) == ("dgx-h100", 8, 400e9, 10200)
    assert "dgx-h100" in node.assumptions[0].what


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("NVIDIA A100-SXM4-40GB", "a100-sxm-40gb"),
        ("AMD Instinct MI300X", "mi300x"),
        ("Tesla T4", "t4"),
        ("NVIDIA A40", "a40"),
        ("NVIDIA L40", "l40"),
        ("NVIDIA RTX A6000", "rtx-a6000"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx-6000-ada"),
        ("NVIDIA A800-SXM4-80GB", "a800-sxm-80gb"),
        ("NVIDIA GB10", "dgx-spark"),
        ("Apple M4 Max", "apple-m4-max"),
        (" h100_pcie ", "h100-pcie"),
        ("Trillium", "tpu-v6e"),
        ("p5.48xlarge", "h100-sxm"),
    ],
)
def test_everyday_names(name, key):
    assert find_node(name).accelerator.key == key


def test_the_rtx_pro_6000_has_the_server_editions_bandwidth():
    assert find_node("rtx-pro-6000").accelerator.memory_bytes_per_s == 1597e9


def test_no_name_is_shadowed_by_another():
    for name, key in catalog_entries.names().items():
        assert catalog_entries.find_key(name) == key
    assert all(catalog_entries.find_key(key) == key for key in [*accelerators(), *nodes()])


def test_unknown_hardware_is_an_error_with_a_suggestion():
    with pytest.raises(InputError, match=r"on: unknown .*'h1000'\. Did you mean h100"):
        find_node("h1000")


def test_every_entry_has_a_source_a_date_and_a_confidence():
    for entry in [*accelerators().values(), *nodes().values(), *catalog_prices()]:
        assert entry.provenance.source and entry.provenance.date
        assert entry.provenance.confidence in ("two-sources", "one-source", "unverified")
    assert {price.accelerator for price in catalog_prices()} <= set(accelerators())


def test_a_pcie_host_holds_only_the_cards_of_a_small_job():
    assert [build_cluster("4090", n).node.count for n in (1, 4, 8, 64)] == [1, 4, 8, 8]
    assert build_cluster("h100", 1).node.count == 8


@pytest.mark.parametrize(("name", "count", "domain"), [("h100", 4, 4), ("gb200", 4, 72), ("v5p", 128, 128)])
def test_a_resized_node_keeps_only_a_domain_that_spans_a_rack(name, count, domain):
    assert build_cluster(resize_node(find_node(name), count), 1024).domain == domain


def test_network_defaults_are_stated_only_where_they_matter():
    assert not any("network" in line.what for line in build_cluster("h100", 8).assumptions)
    assert "Each node is assumed to have 400 Gb/s of network." in map(str, build_cluster("l4", 16).assumptions)
    assert any("carry only 2,016 Gb/s" in line.what for line in build_cluster("a100", 16, 400e9).assumptions)
    assert any("22.2 Gb/s for each" in line.what for line in build_cluster("gb200", 144, 200e9).assumptions)


def test_a_comma_list_names_each_node_once():
    assert [node.key for node in find_nodes("h100, b200,H100,")] == ["dgx-h100", "dgx-b200"]


def test_weak_figures_warn_only_on_their_topic():
    assert weak_figures(find_node("h100")) == []
    assert "one source" in weak_figures(find_node("gaudi3"))[0]
    assert weak_figures(find_node("mi300x")) == []
    assert weak_figures(find_node("mi300x"), ["facility"]) == [
        "No source confirms the power, height or cooling of mi300x-platform."
    ]


def test_the_command_filters(cli):
    found = cli("catalog accelerators --vendor AMD --min-memory 250GB --precision mxfp4 --json").json
    assert [part["name"] for part in found["accelerators"]] == ["mi355x"]
    assert found["nodes"] == found["models"] == []
    assert "Nothing in the catalog matches" in cli("catalog --match zzz").text


def test_the_command_shows_one_entry_with_its_sources(cli):
    text = cli("catalog a10g").text
    assert "one-source, 2026-12" in text and "uncited" in text and "secondary source" not in text
    assert "70,553,706,496" in cli("catalog llama-3.1-70b").text


def test_every_entry_and_list_prints_within_80_columns(cli):
    for what in ["", "nodes", "models", "prices", "tpu-v7", "xeon", "alveo-v80", "gaudi3-platform", "resnet-50"]:
        run = cli("catalog", what)
        assert run.code == 0 and max(map(len, run.stdout.splitlines())) <= 80


def test_csv_holds_the_list_that_was_asked_for(cli):
    rows = list(csv.DictReader(io.StringIO(cli("catalog nodes --match nvl72 --csv").stdout)))
    assert [(row["name"], row["count"]) for row in rows] == [("gb200-nvl72", "72"), ("gb300-nvl72", "72")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("catalog prises", "Did you mean prices"),
        ("catalog --min-memory 80", "--min-memory: '80' has no unit"),
        ("catalog models --vendor amd", "--vendor: filters hardware"),
        ("catalog h100 --kind gpu", "--kind: filters a list"),
    ],
)
def test_bad_input(cli, words, message):
    run = cli(words)
    assert run.code == 2 and message in run.stderr


def test_a_server_of_sixteen_nvlink_gpus_is_switched_and_bridged_pairs_are_not():
    assert resize_node(find_node("v100-sxm-32gb"), 16).accelerator.scale_up_domain == 16
    assert resize_node(find_node("h100-nvl"), 4).accelerator.scale_up_domain == 2


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("hardware/accelerators", dict[str, AcceleratorEntry]),
        ("hardware/nodes", dict[str, NodeEntry]),
        ("facility", FacilityTables),
    ],
)
def test_a_bundled_table_has_no_key_that_would_go_unread(name, schema):
    table = bundled_toml(name)
    if schema == dict[str, AcceleratorEntry]:
        passed_on = set(catalog_entries._AS_WRITTEN) - set(AcceleratorEntry.__annotations__)
        table = {key: {field: entry[field] for field in entry.keys() - passed_on} for key, entry in table.items()}
    assert msgspec.convert(table, schema) == table  # converting drops the keys that a schema lacks
