"""The stages of a fleet. Their wall time is that of the mean request."""

from ridgeline._base import show
from ridgeline._base.categories import Category
from ridgeline._cost.footprint import weights_bytes
from ridgeline._cost.ledger import Ledger
from ridgeline._cost.work import Work
from ridgeline._plan.basis import Basis
from ridgeline._plan.chain.housing import network_stage
from ridgeline._plan.chain.service import intake_stages, stages_if_unfit, start_stages
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import Violation
from ridgeline._plan.stage import Stage, StageName
from ridgeline._serving.engine.passes import Runner
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.precision import PRECISIONS
from ridgeline._spec.workload import Workload

_TARGETS = {"ttft": "the first token", "tpot": "each later token", "deadline": "the whole answer"}


def typical_pass(sizing: Sizing, option: FleetOption, basis: Basis) -> Ledger:
    """A decode step, or a forward pass, with the requests that Little's law puts on one replica."""
    shape, lanes = sizing.load.shape, option.fleet.decode_replicas * option.layout.dp * option.layout.pp
    in_flight = option.requests_per_s * (option.latency_s.mean if option.latency_s else 0.0) / lanes
    batch = min(max(round(in_flight), 1), option.max_num_seqs)
    work = Work(phase="prefill", sequences=batch, tokens=sizing.model.body.fixed_tokens or shape.input_tokens, logits=1)
    if option.engine:
        work = Work(phase="decode", sequences=batch, tokens=1, cached=shape.input_tokens + shape.output_tokens / 2)
    return Runner(option.replica, basis.constants).ledger(work)


def fleet_stages(
    workload: Workload,
    cluster: Cluster,
    sizing: Sizing,
    ledger: Ledger,
    spent_s: dict[Category, float],
    defaults: Defaults,
) -> dict[StageName, Stage]:
    option = sizing.options[0]
    offered = sizing.load.admitted_per_s or option.requests_per_s
    prompt_tokens = max(round(sizing.load.shape.input_tokens), 1)
    weights = weights_bytes(workload.model, option.replica.precision)
    host = spent_s["host"] + spent_s["transfer"], option.breakdown.get("host", 0.0)
    most = show.number(option.capacity_requests_per_s)

    def share(category: Category) -> str:
        return show.percent(option.breakdown.get(category, 0.0))

    held = f"{show.gib(option.peak_memory_bytes)} of {show.gib(option.memory_capacity_bytes)}"
    collectives = ledger.where(lambda row: row.group is not None)
    return {
        **start_stages(workload, cluster, weights, option.replicas, defaults),
        **intake_stages(workload, cluster, prompt_tokens, offered, host, defaults),
        "memory": Stage(
            option.peak_memory_bytes,
            option.memory_capacity_bytes,
            "device memory",
            "bytes",
            wall_s=spent_s["memory"],
            note=f"Bandwidth limits {share('memory')} of busy time; weights and cache hold {held}.",
        ),
        "compute": Stage(
            offered,
            option.capacity_requests_per_s,
            "requests a second",
            "requests/s",
            wall_s=spent_s["compute"] + spent_s["bubble"],
            note=f"Arithmetic limits {share('compute')} of busy time; the most it carries is {most} requests/s.",
        ),
        "network": network_stage([(collectives, 1.0)], float(ledger.kernels.seconds), spent_s["communication"]),
    }


def missed_target(sizing: Sizing) -> Violation | None:
    option = sizing.options[0]
    if option.shortfall == "overloaded":
        reason = f"It is overloaded above {show.number(option.capacity_requests_per_s)} requests a second."
    elif option.shortfall == "missed-target":
        target = option.missed_targets[0]
        what = _TARGETS[target.name] + (f" of {target.tenant}" if target.tenant else "")
        reached, wanted = show.duration(target.reached_s), show.duration(target.target_s)
        reason = f"At p{sizing.load.percentile:g} {what} takes {reached}, over the target of {wanted}."
    elif option.shortfall == "no-margin":
        reason = "It meets its targets, but so near to its capacity that a small change would break them."
    else:
        reason = f"It misses its targets with {show.plural(sizing.job.spares, 'replica')} down."
    return Violation(option.shortfall, reason) if option.shortfall else None


def unfit_stages(sizing: Sizing, cluster: Cluster) -> dict[StageName, Stage]:
    precision = PRECISIONS[sizing.job.precision] if sizing.job.precision else sizing.model.precision
    each_bytes = weights_bytes(sizing.model, precision) / cluster.accelerators
    return stages_if_unfit(each_bytes, cluster, "The weights leave no room for a batch.")
