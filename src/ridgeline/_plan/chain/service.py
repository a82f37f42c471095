"""The stages that every service has: it reads the store only to start, and its checkpoint is the model's weights."""

from ridgeline._base import show
from ridgeline._plan.chain import feed
from ridgeline._plan.chain.recovery import cluster_mtbf_s
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.stage import STAGES, Stage, StageName
from ridgeline._site import loader
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.workload import Workload


def start_stages(
    workload: Workload, cluster: Cluster, one_bytes: float, replicas: int, defaults: Defaults
) -> dict[StageName, Stage]:
    read_bytes_per_s = feed.find_store(workload, cluster, defaults, reads_only=True).read_bytes_per_s
    all_bytes = one_bytes * replicas
    mtbf_s = cluster_mtbf_s(workload, cluster, defaults)
    restart_s = defaults.constant(None, "failures.restart_s", "Restart of a replica", "s")
    back_s = restart_s + one_bytes / read_bytes_per_s
    starting = f"Starting every replica reads {show.size(all_bytes)}, in {show.duration(all_bytes / read_bytes_per_s)}."
    failing = f"A replica fails every {show.duration(mtbf_s)}, and is back in {show.duration(back_s)}."
    return {
        "storage": Stage(all_bytes / restart_s, read_bytes_per_s, "bytes read", "bytes/s", note=starting),
        "checkpoint": Stage(back_s, mtbf_s, "restart vs MTBF", "s", note=failing),
    }


def intake_stages(
    workload: Workload,
    cluster: Cluster,
    prompt_tokens: int,
    per_s: float,
    host: tuple[float, float],
    defaults: Defaults,
) -> dict[StageName, Stage]:
    """`host` is the time that the host takes of a request, and its share of busy time."""
    found = feed.find_host(workload, cluster, prompt_tokens, defaults, raw_text=True)
    cores = feed.cores_needed(found, cluster, per_s, defaults)
    workers = min(found.cores, max(found.in_use, cores))
    held_bytes = loader.loader_memory_bytes(workers, found.decoded_bytes, defaults.constants)
    return {
        "loader": feed.loader_stage(found, per_s, cores, 0.0),
        "host": feed.host_stage(found, per_s, held_bytes, *host),
    }


def stages_if_unfit(needed_bytes: float, cluster: Cluster, why: str) -> dict[StageName, Stage]:
    has_bytes = cluster.accelerator.memory_bytes
    memory = Stage(needed_bytes, has_bytes, "device memory", "bytes", exceeded=True, note=why)
    unknown = Stage(None, None, "", "s", note="Unknown, since the model does not fit.")
    return dict.fromkeys(STAGES, unknown) | {"memory": memory}
