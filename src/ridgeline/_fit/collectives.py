"""Tables of nccl-tests and rccl-tests results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ridgeline._base.errors import InputError
from ridgeline._base.tables import InputTable
from ridgeline._cost.constants import Constants
from ridgeline._cost.network.collectives import collective_s, range_profile, traits
from ridgeline._fit.ranges import fit_range
from ridgeline._fit.suite import MeasuredRun, ModelFinder, Predicted, Suite
from ridgeline._spec.catalog import build_cluster, find_node, resize_node
from ridgeline._spec.choices import find_operation
from ridgeline._spec.hardware import NETWORK_KINDS, Cluster
from ridgeline._spec.hosts import bridged, on_pcie

_OTHER_NAMES = {"ib": "infiniband", "ethernet": "roce", "tcp": "tcpx", "tcpxo": "tcpx"}
NETWORK_WORDS = {kind: kind for kind in NETWORK_KINDS} | _OTHER_NAMES


@dataclass(frozen=True)
class CollectiveRun:
    operation: str
    size_bytes: float
    cluster: Cluster


@cache
def _cluster(on: str, ranks: int, per_node: int | None, link: str, network_gbps: float | None, network: str) -> Cluster:
    node = find_node(on, "accelerator")
    node = resize_node(node, per_node or node.count)
    if link.startswith("pcie"):
        node = on_pcie(node)
    elif link.startswith("nvlink"):
        node = bridged(node)
    node = replace(node, network_kind=NETWORK_WORDS.get(network, node.network_kind))
    return build_cluster(node, ranks, network_gbps and network_gbps * 1e9 / 8)


def _reader(table: InputTable, _: ModelFinder) -> Callable[[int], CollectiveRun]:
    operations, parts, links, networks = (table.text(c) for c in ("operation", "accelerator", "intra_link", "network"))
    sizes, ranks, per_node = (table.numbers(column, whole=True).tolist() for column in ("bytes", "ranks", "per_node"))
    rates = table.numbers("node_network_gbps").tolist()

    def setup(row: int) -> CollectiveRun:
        for column, value, least in (("bytes", sizes[row], 0), ("ranks", ranks[row], 2)):
            if not value >= least:
                raise InputError(f"needs a number, {least} or more.", column)
        for column, value in (("per_node", per_node[row]), ("node_network_gbps", rates[row])):
            if value < 0:
                raise InputError(f"{value:g} is negative.", column)
        count, gbps = (None if math.isnan(value) else value or None for value in (per_node[row], rates[row]))
        hardware = (parts[row], int(ranks[row]), count and int(count), links[row].lower(), gbps, networks[row].lower())
        return CollectiveRun(find_operation(operations[row]), sizes[row], _cluster(*hardware))

    return setup


def _predict(setups: Sequence[CollectiveRun], constants: Constants) -> Predicted:
    operation, cluster = setups[0].operation, setups[0].cluster
    sizes = np.array([setup.size_bytes for setup in setups])
    return {"time_us": 1e6 * np.asarray(collective_s(operation, sizes, cluster.accelerators, 1, cluster, constants))}


def _on_a_network(setup: CollectiveRun) -> bool:
    return setup.cluster.accelerators > setup.cluster.domain


def _machine(setup: CollectiveRun) -> str:
    cluster = setup.cluster
    network = cluster.network_bytes_per_s if _on_a_network(setup) else None
    return f" {cluster.accelerator.family} {network}"


def _ranges(runs: Sequence[MeasuredRun], held_out: Predicted) -> dict[str, float]:
    local = fit_range(runs, held_out, "time_us", "local", lambda run: range_profile(run.setup.cluster) == "local")
    return local | fit_range(
        runs, held_out, "time_us", "network", lambda run: range_profile(run.setup.cluster) != "local"
    )


SUITE = Suite(
    name="collectives",
    areas=("collectives.",),
    marks=("operation", "bytes"),
    settings=("accelerator", "ranks", "per_node", "intra_link", "node_network_gbps", "network"),
    scatter={"time_us": 0.08},
    reader=_reader,
    predict=_predict,
    group=lambda setup: (setup.operation, id(setup.cluster)),
    machine=_machine,
    on_a_network=_on_a_network,
    iterations=60,
    starts_afresh=True,
    settle=_ranges,
    traits=lambda setup: traits(setup.cluster),
    sweeps=True,
)
