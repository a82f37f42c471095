"""The keys of the bundled tables of hardware and of facilities. A test holds the files to them."""

from typing import NotRequired, TypedDict


class Sourced(TypedDict):
    confidence: str
    source: NotRequired[str]  # an assumption may have none


class CatalogEntry(TypedDict):
    source: str
    date: str
    confidence: str
    aliases: NotRequired[list[str]]
    unverified: NotRequired[list[str]]
    notes: NotRequired[str]


class HostEntry(TypedDict):
    count: int
    nics: int
    nic_gbit_s: float
    network_kind: NotRequired[str]
    host_accelerators: NotRequired[int]
    scale_up_domain: NotRequired[int]
    cpu_cores: NotRequired[int]
    vcpus: NotRequired[int]
    host_memory_gib: NotRequired[float]
    local_nvme_tb: NotRequired[float]
    max_kw: NotRequired[float]
    rack_units: NotRequired[int]
    cooling: NotRequired[str]


class NodeEntry(CatalogEntry, HostEntry):
    accelerator: str


class AcceleratorEntry(CatalogEntry):
    """It may also have fields of `Accelerator`, under their own names."""

    memory_gb: float
    memory_gb_s: float
    tflops: dict[str, float]
    host_link: str
    memory_visible_mib: NotRequired[float]
    reached_tflops: NotRequired[dict[str, float]]
    scale_up_gb_s: NotRequired[float]
    bridge_gb_s: NotRequired[float]
    node: NotRequired[str]
    host: NotRequired[HostEntry]


class SpecialFigure(TypedDict, total=False):
    value: str | float
    confidence: str
    source: str


_Cases = TypedDict("_Cases", {"for": dict[str, SpecialFigure | str | float], "cases": SpecialFigure}, total=False)


class DefaultFigure(Sourced, _Cases):
    what: str
    kind: str
    value: str | float
    highest: NotRequired[float]


class ResaleCurve(Sourced):
    years: list[float]
    share: list[float]


class CapCurve(Sourced):
    cap: list[float]
    speed: list[float]


class FacilityTables(TypedDict):
    site: dict[str, DefaultFigure]
    supply: dict[str, DefaultFigure]
    cost: dict[str, DefaultFigure]
    resale: ResaleCurve
    rack_ceiling_w: dict[str, float]
    cap: dict[str, CapCurve]
