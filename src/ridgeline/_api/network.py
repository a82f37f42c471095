"""`ridgeline.network`: one collective on one cluster."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ridgeline._api.assumed import AssumedValue, assumed_values, sentences
from ridgeline._api.result import Result
from ridgeline._base.errors import InputError
from ridgeline._base.options import check
from ridgeline._cost.calibration import calibration_notes, load_constants, own_runs_cover
from ridgeline._cost.constants import Constants
from ridgeline._cost.network.collectives import (
    Schedule,
    algorithms,
    bus_share,
    collective_s,
    measurement_for,
    range_factor,
    traits,
)
from ridgeline._cost.network.fabric import DESIGNS, size_fabric
from ridgeline._cost.network.routing import NO_MEASURED_TABLE, fabric_slowdown
from ridgeline._cost.network.variants import link_variants, network_variants, with_equal_links
from ridgeline._report.network import Algorithm, CollectiveTiming, Interconnect, Variant, network_document
from ridgeline._report.render.document import Document
from ridgeline._spec.catalog import build_cluster, find_node, on_network, weak_figures
from ridgeline._spec.commands import NetworkFlags
from ridgeline._spec.hardware import NETWORK_NAMES, Cluster
from ridgeline._spec.shared_options import FabricOptions

_WORTHWHILE_SPEEDUP = 1.05
_ONE_SOURCE_KINDS = ("slingshot", "tcpx")
_CONGESTED = 1.1  # a slowdown beyond what adaptive routing costs anyway


@dataclass(frozen=True, kw_only=True, repr=False)
class NetworkResult(Result, CollectiveTiming):
    """`algorithms` is fastest first. `comparisons` reruns the collective with one change each, after a row for none."""

    _table: str | None = "comparisons"

    assumed: list[AssumedValue]  # those of `assumptions` that have figures


def _cluster(question: NetworkFlags) -> Cluster:
    node = on_network(find_node(question.on), question.network_kind)
    ranks = question.accelerators or max(2, node.count)
    if ranks < 2:
        raise InputError("a collective needs 2 accelerators or more.", "accelerators")
    fabric = (question.network, question.routing, question.oversubscription, question.flows_per_connection)
    return build_cluster(node, ranks, *fabric)


def _limit(operation: str, schedule: Schedule, cluster: Cluster, constants: Constants) -> str:
    if schedule.latency_s >= max(float(schedule.local_s), float(schedule.network_s)):
        return "latency"
    if schedule.local_s >= schedule.network_s:
        return (
            "scale-up" if min(cluster.accelerators, cluster.domain) <= cluster.accelerator.scale_up_domain else "pcie"
        )
    peers = max(1.0, cluster.accelerators - cluster.domain) if operation == "all_to_all" else None
    return "fabric" if fabric_slowdown(cluster, constants, peers) > _CONGESTED else "network"


def _warnings(question: NetworkFlags, cluster: Cluster, measured: bool) -> list[str]:
    accelerator, crosses = cluster.accelerator, cluster.accelerators > cluster.domain
    warnings = weak_figures(cluster.node, ["links", "network"] if crosses and not question.network else ["links"])
    if crosses:
        warnings.append(NO_MEASURED_TABLE)
    elif any(getattr(question, name) for name in FabricOptions.options):
        warnings.append(f"{cluster.accelerators:,} accelerators need no network here, so its settings change nothing.")
    if crosses and question.flows_per_connection and cluster.routing != "ecmp":
        warnings.append("Flows per connection matter only with --routing ecmp.")
    if measured:
        return warnings
    if crosses and cluster.node.network_kind in _ONE_SOURCE_KINDS:
        kind = NETWORK_NAMES[cluster.node.network_kind]
        warnings.append(
            f"The constants for {kind} rest on one cluster's runs. Run `ridgeline measure network` on yours."
        )
    if accelerator.software not in ("cuda", "rocm") or accelerator.scale_up_topology == "torus":
        warnings.append(f"The model was checked on NVIDIA and AMD GPUs only, and not on {accelerator.key}.")
    elif min(cluster.accelerators, cluster.node.count) > max(2, accelerator.scale_up_domain):
        warnings.append(
            "Hosts differ tenfold in what more than two PCIe cards reach. Run `ridgeline measure network` on yours."
        )
    return warnings


def network(
    operation: str,
    size: str,
    *,
    on: str | Path | None = None,
    accelerators: int | str | None = None,
    network: str | None = None,
    network_kind: str | None = None,
    routing: str | None = None,
    oversubscription: float | str | None = None,
    flows_per_connection: int | str | None = None,
    calibration: str | Path | None = None,
) -> NetworkResult:
    """The time of one collective over all the accelerators, beside other algorithms, links and fabrics.

    >>> network("all_reduce", "1GiB", on="h100", accelerators=64).bottleneck
    'scale-up'
    """
    question = check(NetworkFlags, locals())
    cluster = _cluster(question)
    constants = with_equal_links(cluster, load_constants(calibration))
    ranks = float(cluster.accelerators)
    bus_bytes = question.size * float(bus_share(question.operation, cluster.accelerators))
    times_s = {
        change: float(collective_s(question.operation, question.size, ranks, 1.0, variant, constants))
        for change, variant in ({"none": cluster} | link_variants(cluster) | network_variants(cluster)).items()
    }
    time_s, factor = times_s["none"], range_factor(cluster, constants)
    schedules = algorithms(question.operation, question.size, cluster, constants)
    fastest = next(iter(schedules))
    crosses, found = cluster.accelerators > cluster.domain, measurement_for(question.operation, cluster)
    measured = found is not None and (found.nodes > 1) == crosses
    bottleneck = _limit(question.operation, schedules[fastest], cluster, constants)
    comparisons = [Variant(name, its_s, bus_bytes / its_s, time_s / its_s) for name, its_s in times_s.items()]
    best = max(comparisons, key=lambda variant: variant.speedup)
    assumed = [*cluster.assumptions, *calibration_notes(constants)]
    result = NetworkResult(
        operation=question.operation,
        size_bytes=question.size,
        accelerator=cluster.accelerator.key,
        accelerators=cluster.accelerators,
        time_s=time_s,
        time_range_s=(time_s / factor, time_s * factor),
        bus_bytes_per_s=bus_bytes / time_s,
        algorithm="measured" if measured else fastest,
        bottleneck=bottleneck,
        algorithms=[
            Algorithm(name, *map(float, (s.time_s, s.latency_s, s.local_s, s.network_s)))
            for name, s in schedules.items()
        ],
        comparisons=comparisons,
        best_change=best if best.speedup >= _WORTHWHILE_SPEEDUP else None,
        larger_messages_help=bottleneck == "latency" and not measured,
        interconnect=Interconnect(
            scale_up_link=cluster.accelerator.scale_up_link,
            host_link_bytes_per_s=cluster.accelerator.host_link_bytes_per_s,
            nodes=cluster.nodes,
            network_bytes_per_s=cluster.network_bytes_per_s,
            network_kind=cluster.node.network_kind,
            oversubscription=cluster.oversubscription,
            routing=cluster.routing,
        ),
        fabrics=[size_fabric(cluster, design) for design in DESIGNS] if crosses else [],
        assumptions=sentences(assumed),
        assumed=assumed_values(assumed),
        warnings=_warnings(question, cluster, measured or own_runs_cover(constants, "collectives", *traits(cluster))),
        _describe=partial(Document, "", []),
    )
    return replace(result, _describe=partial(network_document, result))
