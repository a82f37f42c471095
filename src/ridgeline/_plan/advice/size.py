"""Changes to the size and the network of a run that ends."""

from collections.abc import Iterator

from ridgeline._base import limits, show
from ridgeline._base.units import HOUR_S
from ridgeline._plan.job import Run, SizedBy
from ridgeline._plan.trial import Purchase, Trial


def network_trials(run: Run) -> Iterator[Trial]:
    cluster = run.cluster
    if cluster.accelerators <= cluster.domain:
        return
    faster = max(2 * cluster.network_bytes_per_s, cluster.node.network_bytes_per_s or 0.0)
    settings = {"cluster.network": f"{faster * 8 / 1e9:g} Gb/s"}
    more_gbit_s = (faster - cluster.network_bytes_per_s) * 8 / 1e9 * run.facility.nodes
    more = Purchase("network_usd_per_gbit_s", lambda _: more_gbit_s)
    yield Trial(f"Give each node {show.line_rate(faster)}", settings, tempting=True, purchase=more)
    if cluster.routing == "ecmp":
        yield Trial("Route adaptively", {"cluster.routing": "adaptive"}, tempting=True)
        if cluster.flows_per_connection < 16:
            yield Trial("Open 16 flows for each connection", {"cluster.flows_per_connection": 16})
    if cluster.oversubscription > 1:
        uplinks_gbit_s = cluster.network_bytes_per_s * 8 / 1e9 * run.facility.nodes * (1 - 1 / cluster.oversubscription)
        more = Purchase("network_usd_per_gbit_s", lambda _: uplinks_gbit_s)
        yield Trial("Make the fabric non-blocking", {"cluster.oversubscription": 1}, tempting=True, purchase=more)


def count_trials(run: Run, sized_by: SizedBy) -> Iterator[Trial]:
    tables, doubled = run.workload.tables, 2 * run.cluster.accelerators
    deadline_s = tables.requirements.deadline
    unowned = {"cost.already_owned": False} if tables.cost.already_owned else {}
    if deadline_s and sized_by == "file" and (run.wall_s or 0.0) > deadline_s:
        yield Trial("Use {accelerators} accelerators", {"cluster.accelerators": None} | unowned, pinned=False)
    elif sized_by == "deadline" and run.feasible and deadline_s:
        assert run.job.wall_range_s
        wait_s, slow_s = run.start_s, run.job.wall_range_s[1]
        if slow_s > (left_s := deadline_s - wait_s):
            sooner = f"{(wait_s + left_s * (run.wall_s or 0.0) / slow_s) / HOUR_S:.4g} h"
            change = "Use {accelerators} accelerators, to be in time at the slow end too"
            yield Trial(change, {"requirements.deadline": sooner}, pinned=False)
    elif sized_by != "room" and not tables.cost.already_owned and doubled <= limits.ACCELERATORS:
        yield Trial("Use {accelerators} accelerators", {"cluster.accelerators": doubled}, tempting=True)
