"""The lines of a recording's logs, each a JSON object with a `type`."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

NEWEST_FORMAT = 1
Amount = Annotated[float, Meta(ge=0, le=1e19)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Marker = Literal["none", "batch", "backward", "optimizer"]  # what ends a step, the best last
Phase = Literal["warm-up", "steady", "traced", "pause"]
# What a sample found. The first two are timed exactly too; `gradients` is the exchange at the end of a backward pass.
Activity = Literal[
    "data", "prefetch", "gradients", "communication", "compute", "python", "blocked", "checkpoint", "compile", "gc"
]


class StackFrame(NamedTuple):
    function: str
    file: str
    line: int


class _Record(Struct, frozen=True, kw_only=True, gc=False):
    pass


class ProcessRecord(_Record, frozen=True, tag="process"):
    """The first line of each of a rank's files."""

    ridgeline_watch: int
    host: str
    pid: Count
    at: Amount
    rank: Count | None
    world_size: Count | None


class SiteRecord(_Record, frozen=True, tag="site"):
    """A place in the code, which later lines of the same file name by its id."""

    id: int
    kind: Activity
    user: tuple[StackFrame, ...]  # innermost first
    library: StackFrame | None


class SpanRecord(_Record, frozen=True, tag="span"):
    """Steps that followed one another, added up."""

    at: Amount
    phase: Phase
    marker: Marker
    last: Count
    steps: Count
    wall_s: Amount
    steps_s: list[Amount]  # of many, an even selection
    waits_s: dict[Activity, Amount]
    device_wall_s: Amount  # of the steps whose waits were timed on the GPU too
    device_waits_s: dict[Activity, Amount]
    sampled_s: dict[Activity, Amount]
    sites_s: list[tuple[int, Amount]]


class DeviceMemory(_Record, frozen=True):
    peak_allocated_bytes: Count
    peak_reserved_bytes: Count
    allocation_retries: Count
    total_bytes: Count


class GpuSample(_Record, frozen=True):
    uuid: str
    name: str
    figures: dict[str, Amount]  # under the names of `telemetry.gpu.readings`


class NodeCounters(_Record, frozen=True):
    cpu_ticks: tuple[Amount, Amount] | None  # busy, and all
    available_bytes: Amount | None
    disk_bytes: tuple[Amount, Amount] | None  # read, and written
    network_bytes: tuple[Amount, Amount] | None  # received, and sent
    rdma_bytes: tuple[Amount, Amount] | None


class ReadingRecord(_Record, frozen=True, tag="reading"):
    at: Amount
    step: Count
    on_gpu: bool
    cpu_s: Amount
    site: int | None = None
    loader_workers: Count | None = None
    resident_bytes: Amount | None = None
    core_wait_s: Amount | None = None  # that the job's thread was ready to run, and had no core
    device_memory: DeviceMemory | None = None
    gpu: GpuSample | None = None
    node: NodeCounters | None = None


class StallRecord(_Record, frozen=True, tag="stall"):
    at: Amount
    step: Count
    stopped_s: Amount
    working: bool  # it still fetches batches or runs operators
    site: int
    stack: list[StackFrame]


class UntracedRecord(_Record, frozen=True, tag="untraced"):
    why: str


class EndRecord(_Record, frozen=True, tag="end"):
    at: Amount
    error: str | None = None
    place: StackFrame | None = None


class WatcherRecord(_Record, frozen=True, tag="watcher"):
    """The first line of a watcher's own log."""

    ridgeline_watch: int
    host: str
    at: Amount
    program: str


class SilentRecord(_Record, frozen=True, tag="silent"):
    """A process of the watcher's node that is still there, and writes nothing."""

    at: Amount
    pid: Count
    silent_s: Amount
    state: str  # as /proc gives it


class ExitRecord(_Record, frozen=True, tag="exit"):
    at: Amount
    status: Annotated[int, Meta(ge=-64, le=255)]  # below zero, the signal that ended the job


Record = (
    ProcessRecord
    | SiteRecord
    | SpanRecord
    | ReadingRecord
    | StallRecord
    | UntracedRecord
    | EndRecord
    | WatcherRecord
    | SilentRecord
    | ExitRecord
)
