"""Reads the catalog's accelerators and nodes from `_data/hardware/`, and finds them by everyday names."""

import re
from dataclasses import replace
from functools import cache
from typing import Any, cast

from ridgeline._base.files import bundled_toml
from ridgeline._base.units import GIB, MIB
from ridgeline._spec.catalog_schema import AcceleratorEntry, CatalogEntry, HostEntry, NodeEntry
from ridgeline._spec.hardware import Accelerator, Node, Provenance

# One direction. Where the generation is not published, the slowest in use is taken.
HOST_LINKS = {
    "pcie": 15.75e9,
    "pcie3x16": 15.75e9,
    "pcie4": 31.5e9,
    "pcie4x16": 31.5e9,
    "pcie5": 63e9,
    "pcie5x16": 63e9,
    "pcie6x16": 121e9,
    "nvlink-c2c": 450e9,
    "unified": None,
    "none": None,
}
_VISIBLE_SHARE = 0.995  # of the label read as GiB, as on Hopper and Blackwell
_PCIE_HOST = HostEntry(count=8, cpu_cores=64, host_memory_gib=1024, nics=2, nic_gbit_s=200)
_AS_WRITTEN = (
    *("vendor", "kind", "family", "software", "year", "compute_units", "host_link", "tdp_w", "devices"),
    *("scale_up_link", "scale_up_domain", "scale_up_topology", "in_switch_reduction", "torus_links"),
    *("partitioning", "confidential_computing"),
)
_BRANDS = re.compile(r"^((nvidia|amd|intel|google|tesla|geforce|instinct|habana)[\s_-]+)+")


def _accelerator_entries() -> dict[str, AcceleratorEntry]:
    return bundled_toml("hardware/accelerators")


def _node_entries() -> dict[str, NodeEntry]:
    return bundled_toml("hardware/nodes")


def _scaled(figure: float | None, scale: float) -> float | None:
    return None if figure is None else float(figure * scale)


def _provenance(entry: CatalogEntry) -> Provenance:
    unverified = tuple(entry.get("unverified", ()))
    return Provenance(entry["source"], entry["date"], entry["confidence"], unverified, entry.get("notes", ""))


def _accelerator(key: str, entry: AcceleratorEntry) -> Accelerator:
    return Accelerator(
        key=key,
        label_gb=entry["memory_gb"],
        memory_bytes=_scaled(entry.get("memory_visible_mib"), MIB) or entry["memory_gb"] * GIB * _VISIBLE_SHARE,
        memory_bytes_per_s=entry["memory_gb_s"] * 1e9,
        flops_per_s={name: rate * 1e12 for name, rate in entry["tflops"].items()},
        reached_flops_per_s={name: rate * 1e12 for name, rate in entry.get("reached_tflops", {}).items()},
        scale_up_bytes_per_s=_scaled(entry.get("scale_up_gb_s"), 1e9),
        bridge_bytes_per_s=_scaled(entry.get("bridge_gb_s"), 1e9),
        host_link_bytes_per_s=HOST_LINKS[entry["host_link"]],
        provenance=_provenance(entry),
        **{name: cast(Any, value) for name, value in entry.items() if name in _AS_WRITTEN},
    )


def _node(key: str, entry: HostEntry, accelerator: Accelerator, provenance: Provenance) -> Node:
    if "scale_up_domain" in entry:
        accelerator = replace(accelerator, scale_up_domain=entry["scale_up_domain"])
    return Node(
        key=key,
        accelerator=accelerator,
        count=entry["count"],
        host_accelerators=entry.get("host_accelerators"),
        cpu_cores=entry["vcpus"] // 2 if "vcpus" in entry else entry.get("cpu_cores"),
        host_memory_bytes=_scaled(entry.get("host_memory_gib"), GIB),
        nics=entry["nics"],
        nic_bytes_per_s=_scaled(entry.get("nic_gbit_s"), 1e9 / 8),
        network_kind=entry.get("network_kind", "infiniband"),
        local_nvme_bytes=_scaled(entry.get("local_nvme_tb"), 1e12),
        max_power_w=_scaled(entry.get("max_kw"), 1e3),
        rack_units=entry.get("rack_units"),
        cooling=entry.get("cooling"),
        provenance=provenance,
    )


@cache
def accelerators() -> dict[str, Accelerator]:
    return {key: _accelerator(key, entry) for key, entry in _accelerator_entries().items()}


@cache
def nodes() -> dict[str, Node]:
    return {
        key: _node(key, entry, accelerators()[entry["accelerator"]], _provenance(entry))
        for key, entry in _node_entries().items()
    }


def reference_node(accelerator: Accelerator) -> Node | None:
    entry = _accelerator_entries().get(accelerator.key)
    return nodes()[entry["node"]] if entry and "node" in entry else None


def assumed_host(accelerator: Accelerator) -> Node:
    """A host for a part that has no reference node."""
    entry = _accelerator_entries().get(accelerator.key)
    host = entry["host"] if entry and "host" in entry else _PCIE_HOST
    return _node(
        accelerator.key, host, accelerator, Provenance("an assumed host", accelerator.provenance.date, "assumed")
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", _BRANDS.sub("", name.strip().lower()))


@cache
def names() -> dict[str, str]:
    """Every key and alias, with the key that it stands for."""
    entries: dict[str, CatalogEntry] = {**_accelerator_entries(), **_node_entries()}
    return {name: key for key, entry in entries.items() for name in (key, *entry.get("aliases", ()))}


@cache
def _keys_by_plain_name() -> dict[str, str]:
    return {_plain(name): key for name, key in names().items()}


def find_key(name: str) -> str | None:
    """The key that `name` stands for, whatever its case, spacing and brand: "NVIDIA H100 80GB HBM3" is h100-sxm."""
    return _keys_by_plain_name().get(_plain(name))


def in_catalog(name: str | None) -> Accelerator | None:
    return accelerators().get(find_key(name or "") or "")


def aliases(key: str) -> list[str]:
    return [name for name, its_key in names().items() if its_key == key != name]
