"""Accelerators, nodes and clusters, in base units. None means that no source gives the figure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from ridgeline._spec.assumption import Assumption

Topology = Literal["switch", "mesh", "torus", "none"]
TOPOLOGIES = get_args(Topology)
NETWORK_NAMES = {"infiniband": "InfiniBand", "roce": "RoCE", "efa": "EFA", "slingshot": "Slingshot", "tcpx": "TCPX"}
NETWORK_KINDS = tuple(NETWORK_NAMES)


@dataclass(frozen=True)
class Provenance:
    source: str
    date: str
    confidence: str
    unverified: tuple[str, ...] = ()
    notes: str = ""


@dataclass(frozen=True, kw_only=True)
class CpuKernels:
    """PyTorch's rates on a measured CPU, in fp32. Bytes are counted as a fused kernel would move them."""

    packing_bytes_per_s: float
    convolution_flops_per_s: float
    attention_flops_per_s: float
    layer_bytes_per_s: float
    batch_norm_bytes_per_s: float
    optimizer_bytes_per_s: float
    paging_bytes_per_s: float  # first writes to memory that is fresh from the operating system


@dataclass(frozen=True, kw_only=True)
class Accelerator:
    key: str
    vendor: str
    kind: str  # gpu, tpu, asic, fpga or cpu
    family: str  # parts that share a design, and so an efficiency curve: "hopper", "cdna3"
    software: str
    memory_bytes: float  # what software sees, which is less than the label
    memory_bytes_per_s: float
    flops_per_s: Mapping[str, float] = field(hash=False)  # dense, by native format: fp32 tf32 bf16 fp16 fp8 fp4 int8
    compute_units: int | None = None
    scale_up_link: str = "none"
    scale_up_bytes_per_s: float | None = None  # all links, one direction
    scale_up_domain: int = 1
    scale_up_topology: Topology = "none"
    in_switch_reduction: bool = False  # the scale-up switch can add, as NVLink SHARP does
    bridge_bytes_per_s: float | None = None  # of an optional link between two cards, which is taken as not fitted
    torus_links: int = 4  # to neighbours: two for each axis
    host_link_bytes_per_s: float | None = None  # one direction; None where host and accelerator share memory
    tdp_w: float | None = None
    partitioning: str | None = None
    confidential_computing: bool | None = None
    measured: bool = False  # the rates above were reached by `ridgeline measure`, and are not data-sheet peaks
    launch_s: float | None = None  # measured
    elementwise_bytes_per_s: float | None = None  # measured
    cpu_kernels: CpuKernels | None = None  # measured
    reached_flops_per_s: Mapping[str, float] = field(default_factory=dict, hash=False)  # the best published product
    label_gb: float | None = None  # the memory as it is advertised
    host_link: str | None = None
    devices: int = 1  # how many devices software sees in one part
    year: int | None = None
    provenance: Provenance


@dataclass(frozen=True)
class MeasuredCollective:
    ranks: int
    nodes: int
    latency_s: float  # of a whole call at those ranks
    bus_bytes_per_s: float  # as nccl-tests defines it


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """What `ridgeline measure` found around the accelerator, on one machine."""

    storage_read_bytes_per_s: float | None = None
    storage_write_bytes_per_s: float | None = None
    storage_files_per_s: float | None = None
    decodes_per_core_s: float | None = None
    backend: str | None = None
    collectives: Mapping[str, MeasuredCollective] = field(default_factory=dict, hash=False)  # by operation
    versions: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Node:
    key: str
    accelerator: Accelerator
    count: int
    host_accelerators: int | None = None  # under one operating system, where that is fewer: a rack's tray
    cpu_cores: int | None = None
    host_memory_bytes: float | None = None
    nics: int | None = None
    nic_bytes_per_s: float | None = None
    network_kind: str = "infiniband"
    local_nvme_bytes: float | None = None
    max_power_w: float | None = None
    rack_units: int | None = None
    cooling: str | None = None
    provenance: Provenance
    assumptions: tuple[Assumption, ...] = ()  # for the output: "h100-sxm comes in a dgx-h100 node"
    elastic: bool = False  # an assumed host, which holds only as many accelerators as a small job has
    measurements: Measurements = Measurements()

    @property
    def network_bytes_per_s(self) -> float | None:
        return self.nics * self.nic_bytes_per_s if self.nics and self.nic_bytes_per_s else None

    @property
    def domain(self) -> int:
        """Accelerators that reach each other without the network: a node, a rack or a torus."""
        return max(self.count, self.accelerator.scale_up_domain)


@dataclass(frozen=True, kw_only=True)
class Cluster:
    node: Node
    accelerators: int
    network_bytes_per_s: float  # of one node, in one direction
    routing: str = "adaptive"
    oversubscription: float = 1.0
    flows_per_connection: int = 1
    assumptions: tuple[Assumption, ...] = ()

    @property
    def accelerator(self) -> Accelerator:
        return self.node.accelerator

    @property
    def nodes(self) -> int:
        return math.ceil(self.accelerators / self.node.count)

    @property
    def network_share_bytes_per_s(self) -> float:
        """One accelerator's share of its node's NICs. It reaches them over its host link, unless they are on chip."""
        accelerator, share = self.accelerator, self.network_bytes_per_s / self.node.count
        on_chip = accelerator.scale_up_link.startswith("roce")
        return share if on_chip or accelerator.measured else min(share, accelerator.host_link_bytes_per_s or share)

    @property
    def domain(self) -> int:
        return self.node.domain
