"""The files of `serve --write`: a script for each pool, and the Kubernetes resources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ridgeline._serving.launch import kubernetes
from ridgeline._serving.launch.engines import node_flags, server_command
from ridgeline._serving.launch.kubernetes import ANNOTATION, FORMAT, IMAGE, ScalingRule
from ridgeline._serving.launch.notes import as_comments, by_hand, missing, reminders
from ridgeline._serving.launch.server import PoolServers
from ridgeline._spec.catalog_entries import find_key
from ridgeline._spec.hardware import Node
from ridgeline._spec.hosts import catalog_node
from ridgeline._spec.models import catalog_configs
from ridgeline._spec.serving_job import ServingJob

_TOKEN_NOTE = "For a gated model: kubectl create secret generic hf-token --from-literal=token=..."
_SCALER_NOTE = "It needs Prometheus to scrape the pods, and prometheus-adapter to offer the metric."


@dataclass(frozen=True)
class LaunchFolder:
    files: dict[str, str]
    missing: list[str]  # until these are seen to, the fleet does not start


def _hardware_name(node: Node) -> str:
    """What `--on` takes for it: the accelerator, unless the node is another of the catalog's than its usual one."""
    usual = catalog_node(key).key if (key := find_key(node.accelerator.key)) else node.key
    return node.key if node.key != usual and find_key(node.key) else node.accelerator.key


def _noted(job: ServingJob, pool: PoolServers, router: str) -> dict[str, object]:
    """What was priced, and no flag of the engine says."""
    replica, cache = pool.replica, pool.replica.kv_precision
    noted = {
        "format": FORMAT,
        "on": _hardware_name(replica.node),
        "model": replica.model.name if replica.model.name in catalog_configs() else job.model,
        "precision": None if pool.loads_as_priced else replica.precision.name,
        "kv-precision": cache.name if cache and not pool.fp8_cache else None,
        "router": router,
        "acceptance": job.acceptance,
        "spares": job.spares,
        "adapters": replica.adapters if replica.engine in ("trtllm", "llamacpp") else None,
        "lora-rank": job.lora_rank if replica.engine in ("trtllm", "llamacpp") else None,
    }
    if replica.engine == "llamacpp":
        noted["accelerators"] = replica.accelerators
        noted["gpu-memory-utilization"] = replica.gpu_memory_utilization
        noted["chunked-prefill"] = None if pool.batching.enable_chunked_prefill else "false"
    return {key: value for key, value in noted.items() if value}


def _script(pool: PoolServers, pools: Sequence[PoolServers], noted: dict[str, object]) -> str:
    notes = as_comments([*missing(pools), *by_hand(pools), *reminders(pools)])
    facts = as_comments([f"{ANNOTATION}{key}: {value}" for key, value in (noted | {"replicas": pool.replicas}).items()])
    command = server_command(pool)
    start = ["#!/bin/sh", "# Starts one replica. Its arguments go to the engine.", *notes, *facts, "set -e"]
    start += ['cd "$(dirname "$0")"'] if command.options else []
    return "\n".join([*start, f'{command.script("exec ")} "$@"\n'])


def _cluster_gaps(pools: Sequence[PoolServers]) -> Iterator[str]:
    pool = pools[-1]
    accelerator = pool.replica.node.accelerator
    if kubernetes.image_of(pool) == IMAGE:
        yield f"For {IMAGE}, name an image of {pool.replica.engine} for {accelerator.key}."
    if accelerator.kind != "cpu" and accelerator.software not in kubernetes.GPU_RESOURCES:
        yield f"Ask for {accelerator.key} under resources.limits, as its device plugin names it."
    if pool.checkpoint.startswith(("/", ".")) or pool.replica.engine == "llamacpp":
        yield f"Mount {pool.checkpoint} in the pods."
    if any(each.nodes > 1 for each in pools):
        yield "A replica spans hosts, so the cluster needs the LeaderWorkerSet controller."
    if pool.role or any(each.nodes > 1 for each in pools):
        yield "Give the pods the RDMA devices of your network: it was priced at full speed."


def launch_folder(job: ServingJob, pools: Sequence[PoolServers], router: str, rule: ScalingRule | None) -> LaunchFolder:
    files = {f"{pool.role or 'serve'}.sh": _script(pool, pools, _noted(job, pool, router)) for pool in pools}
    engine, hardware = pools[0].replica.engine, pools[0].replica.node.accelerator.key
    if pools[0].replica.node.accelerator.software == "metal":  # a pod cannot reach a Mac's GPU
        return LaunchFolder(files, list(missing(pools)))
    if any(pool.nodes > 1 for pool in pools) and not node_flags(engine, 2, "0", ""):
        return LaunchFolder(files, [*missing(pools), f"No manifest: across hosts, {engine} needs its own launcher."])
    gaps = [*missing(pools), *_cluster_gaps(pools)]
    notes = [*gaps, *reminders(pools), f"Priced on {hardware}: in a mixed cluster, add a nodeSelector.", _TOKEN_NOTE]
    workloads = [each for pool in pools for each in kubernetes.workload(pool, _noted(job, pool, router))]
    files["deployment.yaml"] = "\n".join([*as_comments(notes), kubernetes.manifest(workloads)])
    files["service.yaml"] = kubernetes.manifest([kubernetes.service(pool) for pool in pools])
    if rule and engine in kubernetes.RUNNING_METRICS:
        files["autoscaler.yaml"] = f"# {_SCALER_NOTE}\n{kubernetes.manifest([kubernetes.autoscaler(pools[-1], rule)])}"
    return LaunchFolder(files, list(dict.fromkeys(gaps)))
