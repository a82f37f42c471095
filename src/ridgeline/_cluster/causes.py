"""Why jobs waited: each second of each wait goes to the first cause that held then."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._cluster.demand import QueueDemand, fits
from ridgeline._cluster.inference import held_curve
from ridgeline._cluster.levels import LevelCurve, groups, running_levels
from ridgeline._cluster.pools import NodePool, Placements
from ridgeline._cluster.replay import Caps
from ridgeline._cluster.replay.placement import NodeState
from ridgeline._cluster.replay.rules import Integers
from ridgeline._cluster.scenario import OwnerCaps, Scenery
from ridgeline._evidence.accounting.log import Labels, Mask

WaitCause = Literal["not_eligible", "cap", "other_partition", "no_room", "out_of_service", "fragmentation", "order"]
WAIT_CAUSES: tuple[WaitCause, ...] = get_args(WaitCause)


def _packed(demand: QueueDemand, pool: NodePool) -> tuple[Integers, Integers]:
    """For a log that names no nodes: each job by best fit, at the time when it really started."""
    jobs, state, taken = demand.jobs, NodeState(pool.node_sizes), dict[int, list[int]]()
    rows = np.flatnonzero(fits(jobs, pool.node_sizes) & (jobs.run_s > 0))
    times_s = np.concatenate([(demand.observed_start_s + jobs.run_s)[rows], demand.observed_start_s[rows]])
    for event in np.argsort(times_s, kind="stable").tolist():
        job = int(rows[event % len(rows)])
        nodes, per_node = int(jobs.nodes[job]), int(jobs.per_node[job])
        if event < len(rows):
            state.give_back(taken.get(job, ()), per_node, 0)
        elif state.with_at_least[per_node] >= nodes:
            taken[job] = state.take(nodes, per_node, 0)
    pairs = np.array([(job, node) for job, nodes in taken.items() for node in nodes], np.int64).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


class _PoolHistory:
    """One pool between each of its events and the next."""

    def __init__(
        self, demand: QueueDemand, pool: NodePool, node_list: Labels, sizes: Mapping[str, int], extra_s: Array
    ):
        self.demand, self.pool = demand, pool
        self.start_s, self.end_s = demand.observed_start_s, demand.observed_start_s + demand.jobs.run_s
        self.times_s = np.unique(np.concatenate([demand.jobs.arrival_s, self.start_s, self.end_s, extra_s]))
        self.held = held_curve(demand).at(self.times_s)
        if sizes:
            placed = Placements.of(node_list[demand.row])
            job, node, node_sizes = placed.job, placed.node, np.array([sizes[name] for name in placed.names])
        else:
            (job, node), node_sizes = _packed(demand, pool), np.array(pool.node_sizes)
        amounts = demand.jobs.per_node[job].astype(float)
        nodes, self._when_s, self._change, used = running_levels(node, self.start_s[job], self.end_s[job], amounts)
        self._free = node_sizes[nodes] - used
        self._with_room: dict[int, Array] = {}

    def nodes_with_room(self, per_node: int) -> Array:
        if per_node not in self._with_room:
            gained = (self._free >= per_node).astype(int) - (self._free + self._change >= per_node)
            changes = np.bincount(np.searchsorted(self.times_s, self._when_s), gained, len(self.times_s))
            self._with_room[per_node] = sum(size >= per_node for size in self.pool.node_sizes) + changes.cumsum()
        return self._with_room[per_node]

    def room_under(self, caps: Caps, owner: Integers, one: int) -> Array:
        """The largest job that an owner could start."""
        if not caps or one in caps.exempt:
            return np.full(len(self.times_s), np.inf)
        own = owner == one
        jobs = LevelCurve.of(self.start_s[own], self.end_s[own]).at(self.times_s)
        held = LevelCurve.of(self.start_s[own], self.end_s[own], self.demand.jobs.accelerators[own]).at(self.times_s)
        room = np.where(jobs >= (caps.jobs or np.inf), 0.0, (caps.accelerators or np.inf) - held)
        return np.where(jobs == 0, np.inf, room)

    def waiting_s(self, rows: Integers) -> tuple[slice, Array]:
        """The intervals in which any of these jobs waited, and the job-seconds in each."""
        arrival_s, start_s = self.demand.jobs.arrival_s[rows], self.start_s[rows]
        first, last = np.searchsorted(self.times_s, [arrival_s.min(), start_s.max()])
        waiting = LevelCurve.of(arrival_s, start_s).at(self.times_s[first:last])
        return slice(first, last), waiting * np.diff(self.times_s[first : last + 1])


def _pool_causes_s(history: _PoolHistory, caps: OwnerCaps, in_service: Array, idle_elsewhere: Array) -> Array:
    jobs, totals_s = history.demand.jobs, np.zeros(len(WAIT_CAUSES))
    waited = np.flatnonzero(history.demand.scored & (history.demand.observed_wait_s > 0))
    users = jobs.user if caps.user else np.zeros_like(jobs.user)
    teams = jobs.team if caps.team else np.zeros_like(jobs.team)
    owners = users * (int(jobs.team.max()) + 1) + teams
    for _, some in groups(owners[waited]):
        own = waited[some]
        allowed = np.minimum(
            history.room_under(caps.user, jobs.user, jobs.user[own[0]]),
            history.room_under(caps.team, jobs.team, jobs.team[own[0]]),
        )
        for _, alike in groups((jobs.nodes * (int(jobs.per_node.max()) + 1) + jobs.per_node)[own]):
            nodes, per_node = int(jobs.nodes[own[alike[0]]]), int(jobs.per_node[own[alike[0]]])
            when, waiting_s = history.waiting_s(own[alike])
            size, held = nodes * per_node, history.held[when]
            full = held + size > history.pool.accelerators
            holds: dict[WaitCause, Mask] = {
                "cap": allowed[when] < size,
                "other_partition": full & (idle_elsewhere[when] >= size),
                "no_room": full,
                "fragmentation": history.nodes_with_room(per_node)[when] < nodes,
                "out_of_service": held + size > in_service[when],
            }
            cause = np.select(list(holds.values()), list(map(WAIT_CAUSES.index, holds)), WAIT_CAUSES.index("order"))
            totals_s += np.bincount(cause, waiting_s, len(WAIT_CAUSES))
    return totals_s


def wait_causes_s(
    demand: QueueDemand, scenery: Scenery, node_list: Labels, node_sizes: Mapping[str, int]
) -> dict[WaitCause, float]:
    """Job-seconds by cause. `node_sizes` is empty if the nodes have no names."""
    totals_s = np.zeros(len(WAIT_CAUSES))
    totals_s[WAIT_CAUSES.index("not_eligible")] = demand.held_back_s[demand.scored].sum()
    parts = [demand.take(np.flatnonzero(demand.pool == place)) for place in range(len(scenery.pools))]
    curves = [held_curve(part) for part in parts]
    for place, (part, pool, daily) in enumerate(zip(parts, scenery.pools, scenery.daily, strict=True)):
        if not len(part.jobs):
            continue
        others = [other for alike in scenery.alike if place in alike for other in alike if other != place]
        extra_s = np.concatenate([daily.starts_s if daily else [], *(curves[other].times_s for other in others)])
        history = _PoolHistory(part, pool, node_list, node_sizes, extra_s)
        idle, in_service = np.zeros(len(history.times_s)), np.full(len(history.times_s), float(pool.accelerators))
        for other in others:
            idle = np.maximum(idle, scenery.pools[other].accelerators - curves[other].at(history.times_s))
        if daily:
            in_service = daily.accelerators[np.searchsorted(daily.starts_s, history.times_s, side="right") - 1]
        totals_s += _pool_causes_s(history, scenery.inferred_caps[place], in_service, idle)
    return dict(zip(WAIT_CAUSES, totals_s.tolist(), strict=True))
