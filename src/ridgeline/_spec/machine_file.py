"""Reads and writes the hardware file: a machine that the catalog lacks, or one that `ridgeline measure` measured."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ridgeline._base.errors import InputError, Problem, suggest
from ridgeline._base.files import read_versioned_toml
from ridgeline._base.options import check
from ridgeline._base.schemas import Options
from ridgeline._base.units import MIB
from ridgeline._spec import catalog_entries, machine_schema
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.hardware import Accelerator, CpuKernels, MeasuredCollective, Measurements, Node, Provenance
from ridgeline._spec.hosts import assumed_to_have, catalog_node, on_pcie, resize_node, with_host_filled_in
from ridgeline._spec.machine_schema import MachineFile

FORMAT = 1
_REQUIRED = {
    "memory_bytes": 'memory = "80 GiB"',
    "memory_bytes_per_s": 'memory_bandwidth = "3350 GB/s"',
    "flops_per_s": 'flops = { bf16 = "989 TFLOP/s" }',
}
_UNSTATED = {"vendor": "unknown", "kind": "gpu", "family": "generic", "software": "unknown"}
_DEFAULT_HOST_LINK = "pcie4x16"
# How a field is written, by the end of its name.
_UNITS = (
    ("nic_bytes_per_s", "Gb/s", 1e9 / 8),
    ("bytes_per_s", "GB/s", 1e9),
    ("flops_per_s", "TFLOP/s", 1e12),
    ("files_per_s", "/s", 1.0),
    ("per_core_s", "/s", 1.0),
    ("nvme_bytes", "TB", 1e12),
    ("_bytes", "MiB", MIB),
    ("_w", "W", 1.0),
    ("_s", "us", 1e-6),
)


def _mistakes(file: MachineFile) -> list[str]:
    stated, mistakes = file.accelerator.model_dump(exclude_none=True), []
    if file.base is None:
        missing = [example for name, example in _REQUIRED.items() if not stated.get(name)]
        mistakes += [f"[accelerator] needs a line such as {line}, or the file needs a base." for line in missing]
    elif catalog_entries.find_key(file.base) is None:
        mistakes.append(f"base: unknown hardware {file.base!r}. {suggest(file.base, catalog_entries.names())}")
    families = {part.family for part in catalog_entries.accelerators().values()} | {_UNSTATED["family"]}
    if (family := stated.get("family")) and family.lower() not in families:
        mistakes.append(f"accelerator.family: unknown family {family!r}. {suggest(family, sorted(families))}")
    for operation, entry in _measurements(file).collectives.items():
        if entry.nodes > entry.ranks:
            mistakes.append(f"network.{operation}: has more nodes than ranks.")
    return mistakes


def _accelerator(file: MachineFile, base: Accelerator | None, key: str, provenance: Provenance) -> Accelerator:
    stated = file.accelerator.model_dump(exclude_none=True)
    stated |= {name: stated[name].lower() for name in _UNSTATED if name in stated}
    if file.cpu_kernels:
        stated["cpu_kernels"] = CpuKernels(**file.cpu_kernels.model_dump())
    if base is None:
        stated |= {name: usual for name, usual in _UNSTATED.items() if name not in stated}
        return Accelerator(**stated, key=key, provenance=provenance)
    # A rate that was reached does not belong beside the catalog's peaks.
    inherited = {} if stated.get("measured") and stated.get("flops_per_s") else base.flops_per_s
    if stated.get("flops_per_s"):
        stated["reached_flops_per_s"] = {}
    if "memory_bytes" in stated:
        stated["label_gb"] = None
    stated["flops_per_s"] = {**inherited, **stated.get("flops_per_s", {})}
    return replace(base, **stated, key=key, provenance=provenance if stated.get("measured") else base.provenance)


def _with_links(node: Node, file: MachineFile) -> Node:
    """With what a file leaves open about its links assumed, and said."""
    accelerator, stated, assumed = node.accelerator, file.accelerator, []
    figures: dict[str, object] = {}
    if stated.scale_up_bytes_per_s and stated.scale_up_topology is None and accelerator.scale_up_topology == "none":
        accelerator = replace(accelerator, scale_up_topology="switch")
        assumed.append("a switch between its accelerators")
        figures["scale_up_topology"] = accelerator.scale_up_topology
    if stated.scale_up_bytes_per_s and stated.scale_up_domain is None and accelerator.scale_up_domain == 1:
        accelerator = replace(accelerator, scale_up_domain=node.count)
    if accelerator.scale_up_topology == "none":
        accelerator = on_pcie(node).accelerator
    elif accelerator.scale_up_link == "none":
        accelerator = replace(accelerator, scale_up_link="scale-up links")
    if file.base is None and accelerator.kind != "cpu" and not accelerator.host_link_bytes_per_s:
        rate = catalog_entries.HOST_LINKS[_DEFAULT_HOST_LINK]
        accelerator = replace(accelerator, host_link=_DEFAULT_HOST_LINK, host_link_bytes_per_s=rate)
        assumed.append("PCIe 4 x16 to its host")
        figures["host_link_bytes_per_s"] = rate
    return assumed_to_have(replace(node, accelerator=accelerator), assumed, figures)


def _measurements(file: MachineFile) -> Measurements:
    collectives = file.network.model_dump(exclude_none=True, exclude={"backend"})
    return Measurements(
        **file.storage.model_dump(),
        **file.loader.model_dump(),
        backend=file.network.backend,
        collectives={operation: MeasuredCollective(**figures) for operation, figures in collectives.items()},
        versions=file.versions,
    )


def _node(file: MachineFile, path: Path) -> Node:
    confidence = "measured" if file.accelerator.measured else "your own"
    provenance = Provenance(file.source or path.name, file.date or "", confidence)
    stated = file.node.model_dump(exclude_none=True)
    if "nic_bytes_per_s" in stated and file.base is None:
        stated.setdefault("nics", 1)
    stated |= {"key": file.name or path.stem, "provenance": provenance, "measurements": _measurements(file)}
    if key := catalog_entries.find_key(file.base or ""):
        base = catalog_node(key)
        base = resize_node(base, file.node.count or base.count)
        accelerator = _accelerator(file, base.accelerator, file.name or base.accelerator.key, provenance)
        sentence = f"What {path.name} does not state is that of {key}, with {base.count} to a node."
        notes = (Assumption(sentence, figures={"base": key, "node_accelerators": base.count}),)
        return replace(
            base, **stated, accelerator=accelerator, assumptions=notes, elastic=base.elastic and not file.node.count
        )
    accelerator = _accelerator(file, None, stated["key"], provenance)
    count = stated.pop("count", 1 if accelerator.kind == "cpu" else 8)
    elastic = file.node.count is None and count > 1
    sentence = f"{path.name} gives no count, so a node holds up to {count}."
    unstated = (Assumption(sentence, figures={"node_accelerators": count}),) if elastic else ()
    return Node(**stated, accelerator=accelerator, count=count, assumptions=unstated, elastic=elastic)


def read_machine_file(path: Path) -> Node:
    file = check(MachineFile, read_versioned_toml(path, FORMAT), path)
    if mistakes := _mistakes(file):
        raise InputError([Problem(f"{path}: {mistake}") for mistake in mistakes])
    node = _node(file, path)
    if file.accelerator.scale_up_topology not in (None, "none") and not node.accelerator.scale_up_bytes_per_s:
        raise InputError(f'{path}: a scale_up_topology needs a line such as scale_up_bandwidth = "450 GB/s".')
    return with_host_filled_in(_with_links(node, file))


def _spelled(name: str, value: Any) -> object:
    if isinstance(value, Mapping):
        return {precision: f"{rate / 1e12:.9g} TFLOP/s" for precision, rate in value.items()}
    for ending, unit, scale in _UNITS:
        if name.endswith(ending):
            return f"{value / scale:.9g} {unit}".replace(" /", "/")
    return value


def _table(declaration: type[Options], holder: object) -> dict[str, object]:
    values = {name: getattr(holder, name) for name in declaration.model_fields}
    return {
        declaration.model_fields[name].alias or name: _spelled(name, value)
        for name, value in values.items()
        if value is not None
    }


def machine_file_text(node: Node, base: str | None = None) -> str:
    """`base` is the catalog key that stands behind the node, and gives it its prices."""
    import tomli_w

    accelerator, measured = node.accelerator, node.measurements
    same_part = base and catalog_node(base).accelerator.key == accelerator.key
    collectives = {name: _table(machine_schema.CollectiveTable, entry) for name, entry in measured.collectives.items()}
    part = _table(machine_schema.AcceleratorTable, accelerator)
    if accelerator.scale_up_topology != "torus":
        del part["torus_links"]
    content = {
        "format": FORMAT,
        "name": None if same_part else accelerator.key,
        "base": base,
        "source": accelerator.provenance.source,
        "date": accelerator.provenance.date,
        "accelerator": part,
        "cpu_kernels": accelerator.cpu_kernels and _table(machine_schema.CpuKernelsTable, accelerator.cpu_kernels),
        "node": _table(machine_schema.NodeTable, node),
        "storage": _table(machine_schema.MachineStorageTable, measured),
        "loader": _table(machine_schema.LoaderTable, measured),
        "network": ({"backend": measured.backend} if measured.backend else {}) | collectives,
        "versions": dict(measured.versions),
    }
    return tomli_w.dumps({key: value for key, value in content.items() if value})
