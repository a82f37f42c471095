"""The time of one collective: the fastest of the algorithms that the hardware offers, as NCCL chooses.

Each algorithm has a latency, and a wire time on the links inside a scale-up domain and on the network between them.
"""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost import ranges
from ridgeline._cost.constants import Constants
from ridgeline._cost.network.links import Group, Link, local_link, network_link, place, torus_span
from ridgeline._cost.network.routing import fabric_slowdown
from ridgeline._spec.hardware import Cluster, MeasuredCollective

_NOT_OFFERED_S = 1e30  # finite, so that it can be multiplied by a size of zero
_LARGEST_RING_ONLY = 4  # members: up to here, published all-reduces run at a ring's rate even through a switch


class Schedule(NamedTuple):
    """One algorithm's costs. The two wire times overlap."""

    latency_s: Values
    local_s: Values
    network_s: Values
    ramp: Values
    eager_slowdown: Values
    bulk_latencies: Values

    @property
    def time_s(self) -> Values:
        """Chunks are pipelined, and the best chunk size leaves a cost of order sqrt(latency x wire time).

        Of NCCL's protocols, the eager ones (LL, LL128) send flags with the data, and so waste bandwidth. The bulk one
        (Simple) fills the wire but waits for a handshake at each step, which a long transfer hides.
        """
        wire_s = np.maximum(self.local_s, self.network_s)
        bulk_s = np.sqrt((self.bulk_latencies * self.latency_s) ** 2 + wire_s**2)
        moving_s = np.minimum(self.eager_slowdown * wire_s, bulk_s)
        return self.latency_s + moving_s + self.ramp * np.sqrt(self.latency_s * wire_s)


def bus_share(operation: str, ranks: Values) -> Values:
    """Bytes that a rank sends for each byte of the size. nccl-tests' bus bandwidth is size x this / time."""
    return 1.0 if operation == "send" else _passes(operation) * (ranks - 1) / ranks


def _passes(operation: str) -> int:
    return 2 if operation == "all_reduce" else 1


class _Call:
    """One collective on one group, with what its algorithms have in common."""

    def __init__(self, operation: str, size_bytes: Values, group: Group, cluster: Cluster, constants: Constants):
        self.operation, self.size_bytes, self.group = operation, size_bytes, group
        self.cluster, self.constants = cluster, constants
        self.passes = _passes(operation)
        self.topology = cluster.accelerator.scale_up_topology
        self.local = local_link(group, 1.0 if operation == "send" else group.members - 1, cluster, constants)
        self.start_s: Values = constants.get("collectives.call_s", cluster.accelerator.family)
        self.crosses = group.domains > 1
        self.network = Link(0.0, np.inf)
        self.eager_slowdown: Values = constants.get("collectives.eager_slowdown")
        self.bulk_latencies: Values = constants.get("collectives.bulk_latencies")
        self.all_cross = group.uses_network and bool(np.all(self.crosses))
        if group.uses_network:
            kind, link = cluster.node.network_kind, network_link(cluster, constants)
            peers = group.ranks - group.members if operation == "all_to_all" else None
            slowdown = fabric_slowdown(cluster, constants, peers)
            self.network = Link(self._across(link.hop_s, 0.0), self._across(link.bytes_per_s / slowdown, np.inf))
            self.start_s = self._across(self.start_s + constants.get("collectives.network_call_s", kind), self.start_s)
            eager = constants.get("collectives.network_eager_slowdown", kind)
            self.eager_slowdown = self._across(eager, self.eager_slowdown)
            self.bulk_latencies = self._across(constants.get("collectives.network_bulk_latencies"), self.bulk_latencies)

    def _across(self, crossing: Values, within: Values) -> Values:
        """The first for groups that leave their domain, and the second for the rest."""
        return crossing if self.all_cross else np.where(self.crosses, crossing, within)

    def _schedule(self, hops_s: Values, local_s: Values, network_s: Values, shape: str = "ring") -> Schedule:
        ramp = self.constants.get(f"collectives.{shape}_ramp")
        return Schedule(self.start_s + hops_s, local_s, network_s, ramp, self.eager_slowdown, self.bulk_latencies)

    def _between_domains_s(self, share: Values) -> Values:
        """Each member carries its part of what leaves the domain through its own share of the NICs."""
        if not self.group.uses_network:
            return 0.0
        return self.size_bytes * share / (self.group.members * self.network.bytes_per_s)

    def ring(self) -> Schedule:
        group, share = self.group, bus_share(self.operation, self.group.ranks)
        hops_s = (group.ranks - group.domains) * self.local.hop_s + (group.domains - 1) * self.network.hop_s
        local_share = share + self.constants.get("collectives.end_steps") / group.ranks
        if group.uses_network:
            # One hop in `members` leaves by a NIC. On a mesh that frees a link; a switch gains nothing.
            stays = 1 - 1 / group.members if self.topology == "mesh" else group.members > 1
            local_share = self._across(share * stays, local_share)
        local_s = self.size_bytes * local_share / self.local.bytes_per_s
        return self._schedule(self.passes * hops_s, local_s, self._between_domains_s(share))

    @cached_property
    def _tree_between_domains(self) -> tuple[Values, Values]:
        """Two binary trees share the data, so a domain sends it twice; or once, when there are only two."""
        domains = self.group.domains
        share = np.minimum(domains - 1, 2.0) if self.passes == 2 else bus_share(self.operation, domains)
        return self.passes * np.log2(domains) * self.network.hop_s, self._between_domains_s(share)

    def tree(self) -> Schedule:
        """A chain in each domain and a tree between them. NCCL gathers by tree only with one rank in each."""
        members = self.group.members
        hops_s, network_s = self._tree_between_domains
        offered = self.crosses if self.passes == 2 else self.crosses & (members == 1)
        hops_s = np.where(offered, hops_s + 2 * (members - 1) * self.local.hop_s, _NOT_OFFERED_S)
        efficiency = self.constants.get("collectives.tree_efficiency")
        local_s = self.size_bytes * np.minimum(members - 1, 2.0) / self.local.bytes_per_s
        return self._schedule(hops_s, local_s / efficiency, network_s / efficiency, "tree")

    def in_switch(self) -> Schedule:
        """The switch adds and multicasts, so a member sends the data once, however many there are."""
        accelerator, members = self.cluster.accelerator, self.group.members
        hops_s, network_s = self._tree_between_domains if self.group.uses_network else (0.0, 0.0)
        hops_s = hops_s + self.constants.get("collectives.in_switch_s")
        hops_s = np.where(members > _LARGEST_RING_ONLY, hops_s, _NOT_OFFERED_S)
        efficiency: Values = self.constants.get("collectives.in_switch_efficiency", accelerator.family)
        if self.group.uses_network:
            efficiency = efficiency * self._across(self.constants.get("collectives.in_switch_tree_efficiency"), 1.0)
        local_s = self.size_bytes / ((accelerator.scale_up_bytes_per_s or 1.0) * efficiency)
        return self._schedule(hops_s, local_s, network_s, "tree")

    def hierarchical(self) -> Schedule:
        """Rings along the torus's axes, and a ring between domains that carries only each member's shard."""
        group = self.group
        hops_s = torus_span(group.members, self.cluster) * self.local.hop_s + (group.domains - 1) * self.network.hop_s
        local_s = self.size_bytes * bus_share(self.operation, group.members) / self.local.bytes_per_s
        network_s = self._between_domains_s(bus_share(self.operation, group.domains))
        return self._schedule(self.passes * hops_s, local_s, network_s)

    def all_to_all(self) -> Schedule:
        group = self.group
        part_bytes = self.size_bytes / group.ranks
        # On a torus a part is relayed, on average over half the farthest distance.
        relays = np.maximum(torus_span(group.members, self.cluster) / 2, 1.0) if self.topology == "torus" else 1.0
        posting_s = (group.ranks - 1) * self.constants.get("collectives.peer_s")
        return self._schedule(
            relays * self.local.hop_s + self.network.hop_s + posting_s,
            part_bytes
            * (group.members - 1 + self.constants.get("collectives.end_steps"))
            * relays
            / self.local.bytes_per_s,
            part_bytes * (group.ranks - group.members) / self.network.bytes_per_s,
        )

    def send(self) -> Schedule:
        """Each rank sends to the next, and the slowest pair counts."""
        local_s = self.size_bytes * (self.group.members > 1) / self.local.bytes_per_s
        hop_s = np.maximum(self.local.hop_s, self.network.hop_s)
        return self._schedule(hop_s, local_s, self.size_bytes / self.network.bytes_per_s)

    def schedules(self) -> dict[str, Schedule]:
        if self.operation in ("all_to_all", "send"):
            return {"direct": self.send() if self.operation == "send" else self.all_to_all()}
        if self.topology == "torus":
            return {"hierarchical": self.hierarchical()}
        offered = {"ring": self.ring()}
        if self.group.uses_network and (self.passes == 2 or np.equal(self.group.members, 1).any()):
            offered["tree"] = self.tree()
        accelerator = self.cluster.accelerator
        if self.passes == 2 and accelerator.in_switch_reduction and accelerator.scale_up_domain >= self.cluster.domain:
            offered["in-switch"] = self.in_switch()
        return offered


def measurement_for(operation: str, cluster: Cluster) -> MeasuredCollective | None:
    """A reduce-scatter and a send move their bytes as an all-gather does."""
    measured = cluster.node.measurements.collectives
    return measured.get(operation) or (measured.get("all_gather") if operation in ("reduce_scatter", "send") else None)


def _with_measurement(call: _Call, measured: MeasuredCollective, modelled_s: Values) -> Values:
    """The measurement stands in for groups like the one measured; across nodes, one made in a node is a floor."""
    ranks, members = call.group.ranks, call.group.members
    steps = 1.0 if call.operation == "send" else ranks - 1
    latency_s = measured.latency_s * steps / max(1, measured.ranks - 1)
    wire_s = call.size_bytes * bus_share(call.operation, ranks) / measured.bus_bytes_per_s
    if measured.nodes == 1:
        return np.where(call.crosses, np.maximum(modelled_s, wire_s), latency_s + wire_s)
    nics_in_use = members if call.operation != "all_to_all" else measured.ranks / measured.nodes
    fewer_nics = np.maximum(measured.ranks / measured.nodes / (1.0 if call.operation == "send" else nics_in_use), 1.0)
    return np.where(call.crosses, latency_s + wire_s * fewer_nics, modelled_s)


def algorithms(operation: str, size_bytes: float, cluster: Cluster, constants: Constants) -> dict[str, Schedule]:
    """The algorithms on offer to a collective over the whole cluster, fastest first."""
    call = _Call(operation, size_bytes, place(float(cluster.accelerators), 1.0, cluster), cluster, constants)
    offered = {name: schedule for name, schedule in call.schedules().items() if schedule.latency_s < _NOT_OFFERED_S}
    return dict(sorted(offered.items(), key=lambda entry: float(entry[1].time_s)))


def range_profile(cluster: Cluster) -> str:
    """Real times stray further from the prediction once a collective leaves the accelerators' own links."""
    on_own_links = cluster.accelerators <= max(2, cluster.accelerator.scale_up_domain)
    torus = cluster.accelerator.scale_up_topology == "torus"
    local = on_own_links and cluster.accelerators <= cluster.domain and not torus
    return "local" if local else "network"


def traits(cluster: Cluster) -> list[str]:
    """What a user's own runs must have had, to vouch for a collective over the whole cluster."""
    return [cluster.accelerator.key, "across-nodes" if cluster.accelerators > cluster.domain else "within-node"]


def range_factor(cluster: Cluster, constants: Constants) -> float:
    profile, size = range_profile(cluster), cluster.accelerators
    return float(ranges.range_factor("time_us", profile, constants, accelerators=size, traits=traits(cluster)))


def collective_s(
    operation: str, size_bytes: Values, ranks: Values, stride: Values, cluster: Cluster, constants: Constants
) -> Values:
    """The time of `operation` among `ranks` accelerators that lie `stride` apart in rank order.

    `size_bytes` is nccl-tests' size: the whole gathered or unscattered tensor, or all that one rank sends.
    """
    call = _Call(operation, size_bytes, place(ranks, stride, cluster), cluster, constants)
    time_s = reduce(np.minimum, (schedule.time_s for schedule in call.schedules().values()))
    if measured := measurement_for(operation, cluster):
        time_s = _with_measurement(call, measured, time_s)
    return np.multiply(time_s, ranks > 1)


def collective_and_latency_s(
    operation: str, size_bytes: Values, ranks: Values, stride: Values, cluster: Cluster, constants: Constants
) -> tuple[Values, Values]:
    """`collective_s` at this size and at none, for little more than the cost of one."""
    if measurement_for(operation, cluster):
        where = ranks, stride, cluster, constants
        return collective_s(operation, size_bytes, *where), collective_s(operation, 0.0, *where)
    schedules = _Call(operation, size_bytes, place(ranks, stride, cluster), cluster, constants).schedules().values()
    time_s = reduce(np.minimum, (schedule.time_s for schedule in schedules))
    latency_s = reduce(np.minimum, (schedule.latency_s for schedule in schedules))
    return np.multiply(time_s, ranks > 1), np.multiply(latency_s, ranks > 1)
