"""The cluster that a workload describes, and the traffic inside it."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline._base import show
from ridgeline._cost.ledger import Ledger
from ridgeline._plan.stage import Stage
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.workload import Workload


def workload_cluster(workload: Workload, accelerators: int) -> Cluster:
    given = workload.tables.cluster
    fabric = given.network, given.routing, given.oversubscription, given.flows_per_connection
    cluster = build_cluster(workload.nodes[0], accelerators, *fabric)
    if given.host_memory:
        return replace(cluster, node=replace(cluster.node, host_memory_bytes=given.host_memory))
    return cluster


def network_stage(passes: Sequence[tuple[Ledger, float]], kernels_s: float, wall_s: float) -> Stage:
    """The rate that one accelerator's kernels ask for, and that reached. Each ledger comes with how often it runs."""
    payload_bytes = sum(float(ledger.moved_bytes) * times for ledger, times in passes)
    sending_s = sum(float(ledger.seconds) * times for ledger, times in passes)
    if not (payload_bytes and sending_s):
        note = "The only traffic is the trip to the users." if wall_s else "Nothing is sent."
        return Stage(0.0, None, "device traffic", "bytes/s", wall_s=wall_s, note=note)
    note = (
        f"A step's collectives carry {show.size(payload_bytes)} for each accelerator and take "
        f"{show.duration(sending_s)}, beside {show.duration(kernels_s)} of kernels."
    )
    return Stage(
        payload_bytes / kernels_s, payload_bytes / sending_s, "device traffic", "bytes/s", wall_s=wall_s, note=note
    )


def step_network_stage(ledger: Ledger, traffic: Ledger, micro_batches: float, pp: float, kernels_s: float) -> Stage:
    """Of a step of training. Its time is filled in once the step has been through the chain."""
    in_layers = ledger.where(lambda row: row.group is not None), micro_batches / pp
    return network_stage(
        [in_layers, (traffic.of_part("layers"), micro_batches), (traffic.of_part("step"), 1.0)], kernels_s, 0.0
    )
