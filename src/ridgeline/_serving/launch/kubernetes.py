"""A fleet as Kubernetes resources."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import yaml

from ridgeline._base.files import JsonObject
from ridgeline._base.shell import spelled
from ridgeline._base.units import GIB
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._serving.launch.engines import OPTIONS_FLAG, node_flags, server_command
from ridgeline._serving.launch.server import PoolServers

ANNOTATION, FORMAT = "ridgeline/", 1
# What was priced, where no flag of the engine says it.
NOTED_OPTIONS: tuple[str, ...] = (
    "on",
    "model",
    "precision",
    "kv_precision",
    "router",
    "acceptance",
    "spares",
    "adapters",
    "lora_rank",
)
NOTED_OPTIONS += ("gpu_memory_utilization", "chunked_prefill")
GPU_RESOURCES = {"cuda": "nvidia.com/gpu", "rocm": "amd.com/gpu"}
IMAGE = "IMAGE"  # for the user to fill in
RUNNING_METRICS = {
    "vllm": "vllm:num_requests_running",
    "sglang": "sglang:num_running_reqs",
    "llamacpp": "llamacpp:requests_processing",
}
# The autoscaler's tolerance, which is Kubernetes' own, and how slowly it is told to shrink.
TOLERANCE, SHRINK_AFTER_S, SHRINK_SHARE = 0.1, 600, 0.1
_IMAGES = {
    ("vllm", "cuda"): "vllm/vllm-openai:v{}",
    ("vllm", "rocm"): "vllm/vllm-openai-rocm:v{}",
    ("sglang", "cuda"): "lmsysorg/sglang:v{}",
    ("trtllm", "cuda"): "nvcr.io/nvidia/tensorrt-llm/release:{}",
    ("llamacpp", "cuda"): "ghcr.io/ggml-org/llama.cpp:server-cuda",
    ("llamacpp", "cpu"): "ghcr.io/ggml-org/llama.cpp:server",
}
_PORT, _OPTIONS_FOLDER = 8000, "/etc/engine"
_PROBE_S, _LONGEST_START_S, _DRAIN_S = 10, 3600, 120
_LONGEST_NAME = 40  # of 63, since pools and their pods add to it


@dataclass(frozen=True)
class ScalingRule:
    """For the pool that decodes."""

    min_replicas: int
    max_replicas: int
    threshold_requests: float  # running on each replica, on average


def image_of(pool: PoolServers) -> str:
    engine = pool.replica.engine
    return _IMAGES.get((engine, pool.replica.node.accelerator.software), IMAGE).format(ENGINES[engine].release)


def resource_name(pool: PoolServers) -> str:
    """A DNS label, whatever the model is called."""
    named = (pool.asked or pool.replica.model.name).rstrip("/").rpartition("/")[2].lower()
    label = re.sub(r"[^a-z0-9]+", "-", named)[:_LONGEST_NAME].strip("-")
    label = label if label[:1].isalpha() else f"model-{label}".rstrip("-")
    return f"{label}-{pool.role}" if pool.role else label


def _arguments(pool: PoolServers, rank: str) -> list[str]:
    """Kubernetes would expand $(NAME) in a checkpoint's name, and reads $$ as $."""
    command = server_command(pool)
    if command.options:
        command.flags[OPTIONS_FLAG] = f"{_OPTIONS_FOLDER}/{command.flags[OPTIONS_FLAG]}"
    hosts = node_flags(pool.replica.engine, pool.nodes, rank, "$(LWS_LEADER_ADDRESS)") if pool.nodes > 1 else {}
    own = shlex.split(" ".join(spelled(hosts | {"--host": "0.0.0.0", "--port": _PORT})))
    return [*(word.replace("$", "$$") for word in command.words), *own]


def _variables(pool: PoolServers) -> list[JsonObject]:
    token = {"secretKeyRef": {"name": "hf-token", "key": "token", "optional": True}}
    variables: list[JsonObject] = [{"name": "HF_TOKEN", "valueFrom": token}]
    if pool.role and pool.replica.engine == "vllm":
        address = {"fieldRef": {"fieldPath": "status.podIP"}}
        variables.append({"name": "VLLM_NIXL_SIDE_CHANNEL_HOST", "valueFrom": address})
    return variables


def _resources(pool: PoolServers) -> JsonObject:
    accelerators, resources = math.ceil(pool.replica.accelerators / pool.nodes), JsonObject()
    if name := GPU_RESOURCES.get(pool.replica.node.accelerator.software):
        resources["limits"] = {name: accelerators}
    if pool.offload_bytes:
        resources["requests"] = {"memory": f"{math.ceil(pool.offload_bytes * accelerators / GIB)}Gi"}
    return resources


def _pod(pool: PoolServers, rank: str = "0") -> JsonObject:
    """Only a replica's first host takes requests."""
    name, (program, *arguments) = resource_name(pool), _arguments(pool, rank)
    volumes: list[JsonObject] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    if server_command(pool).options:
        volumes.append({"name": "options", "configMap": {"name": name}})
        mounts.append({"name": "options", "mountPath": _OPTIONS_FOLDER})
    container = {
        "name": "server",
        "image": image_of(pool),
        **({} if "llama.cpp" in image_of(pool) else {"command": [program]}),  # its images start it by a path
        "args": arguments,
        "env": _variables(pool),
        "resources": _resources(pool),
        "volumeMounts": mounts,
    }
    spec = {"terminationGracePeriodSeconds": _DRAIN_S, "enableServiceLinks": False, "containers": [container]}
    if rank != "0":
        return {"spec": spec | {"volumes": volumes}}
    probe = {"httpGet": {"path": "/health", "port": _PORT}, "periodSeconds": _PROBE_S, "timeoutSeconds": _PROBE_S}
    container["ports"] = [{"name": "http", "containerPort": _PORT}]
    container["startupProbe"] = probe | {"failureThreshold": _LONGEST_START_S // _PROBE_S}
    container["readinessProbe"] = probe
    scraped = {"prometheus.io/scrape": "true", "prometheus.io/port": str(_PORT)}
    return {"metadata": {"labels": {"app": name}, "annotations": scraped}, "spec": spec | {"volumes": volumes}}


def _kind(pool: PoolServers) -> JsonObject:
    if pool.nodes > 1:
        return {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
    return {"apiVersion": "apps/v1", "kind": "Deployment"}


def workload(pool: PoolServers, noted: Mapping[str, object]) -> list[JsonObject]:
    """With the ConfigMap of its options before it, if it has those."""
    name, command = resource_name(pool), server_command(pool)
    spec: JsonObject = {"selector": {"matchLabels": {"app": name}}, "template": _pod(pool)}
    if pool.nodes > 1:
        hosts = {"leaderTemplate": _pod(pool), "workerTemplate": _pod(pool, "$(LWS_WORKER_INDEX)")}
        spec = {"leaderWorkerTemplate": {"size": pool.nodes, "restartPolicy": "RecreateGroupOnPodRestart", **hosts}}
    metadata = {"name": name, "annotations": {ANNOTATION + key: str(value) for key, value in noted.items()}}
    resources = [_kind(pool) | {"metadata": metadata, "spec": {"replicas": pool.replicas, **spec}}]
    if command.options:
        data = {command.flags[OPTIONS_FLAG]: command.options_text}
        resources.insert(0, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
    return resources


def service(pool: PoolServers) -> JsonObject:
    name = resource_name(pool)
    spec = {"selector": {"app": name}, "ports": [{"name": "http", "port": _PORT, "targetPort": "http"}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def autoscaler(pool: PoolServers, rule: ScalingRule) -> JsonObject:
    name, thousandths = resource_name(pool), max(round(rule.threshold_requests * 1000), 1)
    value = f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
    pods = {
        "metric": {"name": RUNNING_METRICS[pool.replica.engine]},
        "target": {"type": "AverageValue", "averageValue": value},
    }
    slowly = {"type": "Percent", "value": round(100 * SHRINK_SHARE), "periodSeconds": SHRINK_AFTER_S}
    spec = {
        "scaleTargetRef": _kind(pool) | {"name": name},
        "minReplicas": rule.min_replicas,
        "maxReplicas": rule.max_replicas,
        "metrics": [{"type": "Pods", "pods": pods}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": SHRINK_AFTER_S, "policies": [slowly]}},
    }
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec}


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Kubernetes reads y, n and 1e3 as other than text, and PyYAML would leave them bare."""
        doubtful = re.fullmatch(r"(?i)[yn]|[-+.\d][\w.+-]*", data) and not data.startswith("--")
        style = "|" if "\n" in data else '"' if doubtful else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_PlainDumper.add_representer(str, _PlainDumper.represent_str)


def manifest(resources: Sequence[JsonObject]) -> str:
    return yaml.dump_all(resources, Dumper=_PlainDumper, sort_keys=False, width=2**16)
