"""The checkpoint stage of a training run: saving, failing and starting again."""

import math
from dataclasses import dataclass, replace

from ridgeline._base import show
from ridgeline._base.quantity import Quantity
from ridgeline._plan.chain.feed import Feed
from ridgeline._plan.defaults import Defaults, source_of
from ridgeline._plan.stage import Stage
from ridgeline._site import failures
from ridgeline._site.failures import REFERENCE_NODE, RunTime, Saving
from ridgeline._spec.assumption import guess
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Recovery:
    size_bytes: float
    write_s: float
    asynchronous: bool
    saving: Saving  # holds the restart time
    run: RunTime  # holds the time between failures, the interval, the goodput and the failures expected
    spare_nodes: int


def cluster_mtbf_s(workload: Workload, cluster: Cluster, defaults: Defaults) -> float:
    """Any accelerator's failure counts, so a larger node, or more of them, fails more often."""
    usual_s = failures.default_node_mtbf_s(defaults.constants) * REFERENCE_NODE / cluster.node.count
    what, source = "Time between a node's failures", source_of("failures.per_thousand_node_days")
    given_s = workload.tables.cluster.node_mtbf
    node_s = defaults.pick(given_s, usual_s, what, "s", source, "cluster.node_mtbf")
    return node_s * cluster.node.count / cluster.accelerators


def spare_nodes(workload: Workload, cluster: Cluster, defaults: Defaults) -> int:
    """They are powered, racked and paid for. A cluster that is already owned has those that its file states."""
    owned = workload.tables.cost.already_owned
    if (given := workload.tables.cluster.spare_nodes) is not None or cluster.nodes == 1 or owned:
        return given or 0
    trays = max(1.0, cluster.node.count / REFERENCE_NODE)  # a rack-sized node is mended a tray at a time
    mtbf_s = cluster_mtbf_s(workload, cluster, defaults)
    count = min(cluster.nodes, round(failures.spares(mtbf_s, cluster.nodes * trays, defaults.constants) / trays))
    defaults.constant(None, "failures.repair_s", "Repair of a node", "s")
    why = "as many as save more waiting than they cost" if count else "none pays; waits for repair are left out"
    defaults.note("Spares", Quantity(count, "count", "node"), guess(why), "cluster.spare_nodes")
    return count


def plan_recovery(workload: Workload, cluster: Cluster, fed: Feed, trained: float, defaults: Defaults) -> Recovery:
    """`trained` counts the parameters that change, which are all that a checkpoint holds."""
    given, store, constants = workload.tables.checkpoint, fed.store, defaults.constants
    name = "failures.checkpoint_bytes_per_parameter"
    usual_bytes = trained * constants.get(name)
    size_bytes = defaults.pick(given.size, usual_bytes, "A checkpoint", "bytes", source_of(name), "checkpoint.size")
    restart_s = defaults.constant(given.restart, "failures.restart_s", "Restart", "s", "checkpoint.restart")
    if given.asynchronous is None:
        defaults.note("Checkpoints", "synchronous", guess("the cautious choice"), "checkpoint.asynchronous")
    copy_s, write_s = size_bytes / fed.host.copy_bytes_per_s, size_bytes / store.write_bytes_per_s
    restart_s += size_bytes / store.read_bytes_per_s
    mtbf_s = cluster_mtbf_s(workload, cluster, defaults)
    saving = Saving(blocking_s=copy_s + write_s, restart_s=restart_s, interval_s=given.interval)
    run = failures.run_time(fed.work_s, saving, mtbf_s)
    if given.asynchronous:
        behind = replace(saving, blocking_s=copy_s, background_s=write_s)
        if size_bytes / cluster.nodes > (fed.host.memory_bytes or math.inf):
            defaults.warnings.append("Checkpoints are taken as synchronous: a copy does not fit the hosts' memory.")
        elif (overlapped := failures.run_time(fed.work_s, behind, mtbf_s)).wall_s > run.wall_s * (1 + 1e-12):
            defaults.warnings.append(
                "Checkpoints are taken as synchronous: writing is so slow that waiting loses less."
            )
        else:
            saving, run = behind, overlapped
    return Recovery(
        size_bytes=size_bytes,
        write_s=copy_s + write_s,
        asynchronous=saving.background_s > 0,
        saving=saving,
        run=run,
        spare_nodes=spare_nodes(workload, cluster, defaults),
    )


def checkpoint_stage(recovery: Recovery) -> Stage:
    run = recovery.run
    note = (
        f"A checkpoint of {show.size(recovery.size_bytes)} takes {show.duration(recovery.write_s)}, a failure comes "
        f"every {show.duration(run.mtbf_s)}, and {show.percent(run.goodput)} of the time is useful."
    )
    return Stage(recovery.write_s, run.mtbf_s, "a save vs MTBF", "s", wall_s=run.wall_s - run.work_s, note=note)


def on_spot(recovery: Recovery, nodes: int, node_lifetime_s: float) -> Recovery:
    """Each node may also be taken away, which stops the job as a failure does."""
    mtbf_s = 1 / (1 / recovery.run.mtbf_s + nodes / node_lifetime_s)
    return replace(recovery, run=failures.run_time(recovery.run.work_s, recovery.saving, mtbf_s))
