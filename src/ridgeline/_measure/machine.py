"""A survey as the node that other commands plan on."""

import dataclasses
import datetime
import re
from functools import partial

from ridgeline._measure.compute import Compute
from ridgeline._measure.survey import Survey
from ridgeline._measure.timing import Repeats
from ridgeline._spec.catalog import find_node, resize_node
from ridgeline._spec.hardware import Accelerator, CpuKernels, MeasuredCollective, Measurements, Node, Provenance

# A device outside the catalog: its vendor, family and software.
_MAKERS = {
    "cpu": ("unknown", "cpu", "cpu"),
    "cuda": ("nvidia", "generic", "cuda"),
    "rocm": ("amd", "generic", "rocm"),
    "mps": ("apple", "apple", "metal"),
}


def _median(spread: Repeats | None) -> float | None:
    return spread.median if spread else None


def _measurements(survey: Survey, compute: Compute) -> Measurements:
    storage, jpegs, network = survey.storage, survey.loader and survey.loader.jpegs, survey.network
    reads = storage and (storage.large_files or storage.small_files)
    found = Measurements(
        versions=survey.versions,
        storage_read_bytes_per_s=reads.cold_bytes_per_s.median if reads else None,
        storage_write_bytes_per_s=storage.write_bytes_per_s.median if storage else None,
        storage_files_per_s=_median(storage.files_per_s) if storage else None,
        decodes_per_core_s=jpegs.images_per_core_per_s if jpegs else None,
    )
    # Gloo's timings are the CPU's, and say nothing of the links between GPUs.
    if not network or (network.backend == "gloo") != (compute.backend == "cpu"):
        return found
    collectives = {
        operation: MeasuredCollective(network.ranks, network.nodes, fit.latency_s, fit.bus_bytes_per_s)
        for operation, fit in network.collectives.items()
        if fit.bus_bytes_per_s
    }
    return dataclasses.replace(found, backend=network.backend, collectives=collectives)


def measured_node(survey: Survey, compute: Compute) -> Node:
    """A part in the catalog keeps what was not measured: its family, links and power."""
    source = f"ridgeline measure, on {compute.device} through {compute.library}"
    if survey.quick:
        source += " with --quick"
    provenance = Provenance(source, datetime.date.today().isoformat(), "measured")
    if compute.rated:
        node = find_node(compute.rated.key)
        node = resize_node(node, max(1, compute.devices // node.accelerator.devices))
    else:
        vendor, family, software = _MAKERS[compute.backend]
        key = "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\(\w+\)", "", compute.device.lower()))) or compute.backend
        kind = "cpu" if compute.backend == "cpu" else "gpu"
        named = partial(Accelerator, key=key, vendor=vendor, kind=kind, family=family, software=software)
        unmeasured = named(memory_bytes=0, memory_bytes_per_s=0, flops_per_s={}, provenance=provenance)
        node = Node(key=key, accelerator=unmeasured, count=compute.devices, provenance=provenance)
    kernels = {name: rate.median for name, rate in compute.cpu_kernels.items()}
    accelerator = dataclasses.replace(
        node.accelerator,
        memory_bytes=compute.memory_bytes,
        memory_bytes_per_s=compute.matrix_vector_bytes_per_s.median,
        elementwise_bytes_per_s=compute.elementwise_bytes_per_s.median,
        flops_per_s={precision: rate.median for precision, rate in compute.flops_per_s.items()},
        host_link_bytes_per_s=_median(compute.host_to_device_bytes_per_s),
        launch_s=compute.launch_s.median,
        compute_units=compute.compute_units,
        cpu_kernels=CpuKernels(**kernels) if kernels else None,
        devices=1,
        measured=True,
        provenance=provenance,
    )
    return dataclasses.replace(
        node,
        accelerator=accelerator,
        count=compute.devices,
        cpu_cores=survey.host.cores,
        host_memory_bytes=survey.host.memory_bytes,
        provenance=provenance,
        assumptions=(),
        elastic=False,
        measurements=_measurements(survey, compute),
    )
