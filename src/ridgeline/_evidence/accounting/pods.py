"""The list that `kubectl get pods -o json` writes. Each pod is a job."""

from collections.abc import Iterator

import msgspec

from ridgeline._base.errors import InputError
from ridgeline._evidence.accounting.sacct_text import Row

HEADINGS = ("job_id", "team", "state", "submit", "start", "end", "gpus", "node_list")
_GPUS = ("nvidia.com/gpu", "amd.com/gpu")


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str = ""
    namespace: str = ""
    creation_timestamp: str | None = None


class _Resources(msgspec.Struct):
    limits: dict[str, str | float] = {}


class _Container(msgspec.Struct):
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container]
    node_name: str = ""


class _Ending(msgspec.Struct, rename="camel"):
    finished_at: str | None = None


class _ContainerState(msgspec.Struct):
    terminated: _Ending | None = None


class _ContainerStatus(msgspec.Struct):
    state: _ContainerState = msgspec.field(default_factory=_ContainerState)


class _Status(msgspec.Struct, rename="camel"):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None  # when its node accepted it, and so held its GPUs
    container_statuses: list[_ContainerStatus] = []


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


class _Pods(msgspec.Struct):
    items: list[_Pod]


def lists_pods(text: str) -> bool:
    head = text[:20_000]
    return head.lstrip().startswith("{") and '"items"' in head and ('"Pod"' in head or '"PodList"' in head)


def _finished(pod: _Pod) -> str:
    endings = (each.state.terminated for each in pod.status.container_statuses)
    return max((ending.finished_at or "" for ending in endings if ending), default="")


def pod_rows(text: str, source: str) -> Iterator[Row]:
    """Under HEADINGS. A pod that still runs is counted up to the list's last moment."""
    try:
        pods = msgspec.json.decode(text, type=_Pods).items
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source}: is not as `kubectl get pods -o json` writes it: {error}.") from None
    moments = (
        each for pod in pods for each in (pod.metadata.creation_timestamp, pod.status.start_time, _finished(pod))
    )
    last = max(filter(None, moments), default="")
    for number, pod in enumerate(pods, 1):
        meta, status = pod.metadata, pod.status
        counts = [str(each.resources.limits.get(name, 0)) for each in pod.spec.containers for name in _GPUS]
        gpus = str(sum(map(int, counts))) if all(count.isdecimal() and len(count) < 9 for count in counts) else ""
        holds = status.start_time and status.phase in ("Running", "Pending")
        state = "Running" if holds else "Evicted" if status.reason == "Evicted" else status.phase
        times = meta.creation_timestamp or "", status.start_time or "", last if holds else _finished(pod)
        yield number, [meta.uid, meta.namespace, state, *times, gpus, pod.spec.node_name]
