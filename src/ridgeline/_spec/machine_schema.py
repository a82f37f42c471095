"""The tables of a hardware file. A key is the field's alias, or else its name, which is that of `hardware.py`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool

from ridgeline._base import limits, units
from ridgeline._base.option_table import BANDWIDTH, POWER, RATE, SIZE, TIME, TIME_OR_ZERO, one_of, quantity
from ridgeline._base.schemas import Options, Whole
from ridgeline._spec.choices import KINDS
from ridgeline._spec.hardware import NETWORK_KINDS, TOPOLOGIES

Bytes = Annotated[float, BeforeValidator(SIZE.read)]
Bandwidth = Annotated[float, BeforeValidator(BANDWIDTH.read)]
Seconds = Annotated[float, BeforeValidator(TIME.read)]
Rate = Annotated[float, BeforeValidator(RATE.read)]
Watts = Annotated[float, BeforeValidator(POWER.read)]
Flops = Annotated[float, BeforeValidator(quantity("RATE", units.FLOPS).read)]
Text = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, dict | list) else str(value).strip())]
Count = Annotated[Whole, Field(le=limits.ACCELERATORS)]


class FlopsTable(Options):
    fp32: Flops | None = None
    tf32: Flops | None = None
    bf16: Flops | None = None
    fp16: Flops | None = None
    fp8: Flops | None = None
    fp4: Flops | None = None
    int8: Flops | None = None


class AcceleratorTable(Options):
    vendor: Text | None = None
    kind: Annotated[str, BeforeValidator(one_of(KINDS, "kind").read)] | None = None
    family: Text | None = None
    software: Text | None = None
    measured: StrictBool | None = None
    memory_bytes: Bytes | None = Field(None, alias="memory")
    memory_bytes_per_s: Bandwidth | None = Field(None, alias="memory_bandwidth")
    elementwise_bytes_per_s: Bandwidth | None = Field(None, alias="elementwise_bandwidth")
    flops_per_s: FlopsTable | None = Field(None, alias="flops")
    compute_units: Whole | None = None
    launch_s: Seconds | None = Field(None, alias="launch")
    scale_up_link: Text | None = None
    scale_up_bytes_per_s: Bandwidth | None = Field(None, alias="scale_up_bandwidth")
    scale_up_domain: Count | None = None
    scale_up_topology: Annotated[str, BeforeValidator(one_of(TOPOLOGIES, "topology").read)] | None = None
    in_switch_reduction: StrictBool | None = None
    torus_links: Count | None = None
    host_link_bytes_per_s: Bandwidth | None = Field(None, alias="host_link_bandwidth")
    tdp_w: Watts | None = Field(None, alias="tdp")
    partitioning: Text | None = None
    confidential_computing: StrictBool | None = None


class CpuKernelsTable(Options):
    packing_bytes_per_s: Bandwidth = Field(alias="packing")
    convolution_flops_per_s: Flops = Field(alias="convolution")
    attention_flops_per_s: Flops = Field(alias="attention")
    layer_bytes_per_s: Bandwidth = Field(alias="layers")
    batch_norm_bytes_per_s: Bandwidth = Field(alias="batch_norm")
    optimizer_bytes_per_s: Bandwidth = Field(alias="optimizer")
    paging_bytes_per_s: Bandwidth = Field(alias="paging")


class NodeTable(Options):
    count: Count | None = None
    cpu_cores: Whole | None = None
    host_memory_bytes: Bytes | None = Field(None, alias="host_memory")
    nics: Count | None = None
    nic_bytes_per_s: Bandwidth | None = Field(None, alias="nic_bandwidth")
    network_kind: Annotated[str, BeforeValidator(one_of(NETWORK_KINDS, "kind of network").read)] | None = None
    local_nvme_bytes: Bytes | None = Field(None, alias="local_nvme")
    max_power_w: Watts | None = Field(None, alias="max_power")
    rack_units: Whole | None = None
    cooling: Annotated[str, BeforeValidator(one_of(("air", "liquid", "cloud"), "cooling").read)] | None = None


class MachineStorageTable(Options):
    storage_read_bytes_per_s: Bandwidth | None = Field(None, alias="read")
    storage_write_bytes_per_s: Bandwidth | None = Field(None, alias="write")
    storage_files_per_s: Rate | None = Field(None, alias="file_rate")


class LoaderTable(Options):
    decodes_per_core_s: Rate | None = Field(None, alias="decode_rate")


class CollectiveTable(Options):
    ranks: Annotated[Count, Field(ge=2)]
    nodes: Count = 1
    latency_s: Annotated[float, BeforeValidator(TIME_OR_ZERO.read)] = Field(alias="latency")
    bus_bytes_per_s: Bandwidth = Field(alias="bus_bandwidth")


class NetworkTable(Options):
    backend: Text | None = None
    all_reduce: CollectiveTable | None = None
    all_gather: CollectiveTable | None = None
    reduce_scatter: CollectiveTable | None = None
    all_to_all: CollectiveTable | None = None
    send: CollectiveTable | None = None


class MachineFile(Options):
    name: Text | None = None
    base: Text | None = None
    source: Text | None = None
    date: Text | None = None
    accelerator: AcceleratorTable = Field(default_factory=lambda: AcceleratorTable.model_validate({}))
    cpu_kernels: CpuKernelsTable | None = None
    node: NodeTable = Field(default_factory=lambda: NodeTable.model_validate({}))
    storage: MachineStorageTable = Field(default_factory=lambda: MachineStorageTable.model_validate({}))
    loader: LoaderTable = Field(default_factory=lambda: LoaderTable.model_validate({}))
    network: NetworkTable = Field(default_factory=lambda: NetworkTable.model_validate({}))
    versions: dict[str, Text] = Field(default_factory=dict)
