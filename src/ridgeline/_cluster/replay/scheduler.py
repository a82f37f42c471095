"""The event loop. At each instant jobs end, nodes open or close, jobs arrive, a pass starts what it can, and jobs
that have waited too long are rented for. tests/cluster/slow_replay.py states the same rules plainly.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from operator import attrgetter

import numpy as np

from ridgeline._cluster.replay.lanes import Lane, make_lanes
from ridgeline._cluster.replay.owners import Holdings, RecentUse
from ridgeline._cluster.replay.placement import NodeState
from ridgeline._cluster.replay.rules import NEVER, Arrivals, JobSchedule, Rules, Stint

_RANKS_PER_ACCELERATOR = 1e6  # teams whose recent use differs by less than one rank are tied
_LAST_TURN = 2**100


def replay(jobs: Arrivals, rules: Rules, *, keep_stints: bool = False) -> JobSchedule:
    """Every job must fit on the pool's own nodes."""
    if not len(jobs):
        return JobSchedule(jobs.arrival_s, jobs.arrival_s, np.zeros(0, bool), 0, [])
    return _Scheduler(jobs, rules, keep_stints).run()


class _Scheduler:
    def __init__(self, jobs: Arrivals, rules: Rules, keep_stints: bool) -> None:
        self.rules, self.count, self.now_s = rules, len(jobs), 0
        self.arrival_s: list[int] = [*jobs.arrival_s.tolist(), NEVER]
        self.left_s: list[int] = jobs.run_s.tolist()
        self.limit_s: list[int] = jobs.limit_s.tolist()
        self.lane_of = make_lanes(jobs, rules)
        self.waiting: dict[Lane, None] = {}  # the lanes that hold a job
        # For the job at the head: its start, and its nodes. It stands while backfill is all that happens.
        self.reserved_for, self.reservation = -1, (NEVER, 0)
        self.untried: dict[Lane, None] = {}  # lanes with a job that has not been tried against that reservation
        self.nodes = NodeState(rules.node_sizes)
        self.own_nodes = len(rules.node_sizes) - rules.service_nodes
        for node in range(self.own_nodes, len(rules.node_sizes)):
            self.nodes.set_closed(node, True)
        self.running: dict[int, tuple[int, list[int]]] = {}  # by job, in order of starting: since when, and where
        self.ends: list[int] = []  # a heap, of the time and then the job
        self.start_s, self.end_s = [-1] * self.count, [-1] * self.count
        self.rented = np.zeros(self.count, bool)
        self.preemptions = 0
        self.stints: list[Stint] | None = [] if keep_stints else None
        self.capped = bool(rules.user_caps or rules.team_caps)
        self.counts_owners = self.capped or rules.order != "arrival"
        self.head_is_steady = not self.counts_owners  # no cap or rank can change it between ends
        self.users = Holdings(int(jobs.user.max()) + 1, rules.user_caps)
        self.teams = Holdings(int(jobs.team.max()) + 1, rules.team_caps)
        self.recent_use = RecentUse(self.teams)
        self.ranks: dict[int, int] = {}  # by team, at this instant
        turns: dict[str, Callable[[Lane], int]] = {
            "arrival": attrgetter("first"),
            "fair-share": self._fair_turn,
            "quota": self._quota_turn,
        }
        self.turn = turns[rules.order]  # of a lane's first job; the lowest goes first

    def run(self) -> JobSchedule:
        rules, count, ends, arrival_s = self.rules, self.count, self.ends, self.arrival_s
        changes = [(time_s, False, nodes) for time_s, nodes in rules.outages]
        changes += [(time_s, True, nodes) for time_s, nodes in rules.loans]
        changes = sorted([*changes, (NEVER, False, 0)], reverse=True)
        patience_s = NEVER if rules.rent_after_s is None else rules.rent_after_s
        arrived = oldest = 0
        while arrived < count or self.running or self.waiting:
            now_s = ends[0] // count if ends else NEVER
            if arrival_s[arrived] < now_s:
                now_s = arrival_s[arrived]
            if changes[-1][0] < now_s:
                now_s = changes[-1][0]
            if patience_s != NEVER:
                while oldest < arrived and self.start_s[oldest] >= 0:
                    oldest += 1
                now_s = min(now_s, arrival_s[oldest] + patience_s)
            assert now_s < NEVER, "a job does not fit on the pool"
            self.now_s, later = now_s, (now_s + 1) * count
            while ends and ends[0] < later:
                self._stop(heappop(ends) % count)
            while changes[-1][0] == now_s:
                _, is_loan, nodes = changes.pop()
                self.reserved_for = -1
                (self._lend if is_loan else self._take_out)(nodes)
            while arrival_s[arrived] == now_s:
                self._enqueue(arrived)
                arrived += 1
            if self.waiting:
                self._schedule()
            while arrival_s[oldest] + patience_s <= now_s:
                if self.start_s[oldest] < 0:
                    self._rent(oldest)
                oldest += 1
        return JobSchedule(
            np.array(self.start_s), np.array(self.end_s), self.rented, self.preemptions, self.stints or []
        )

    def _fair_turn(self, lane: Lane) -> int:
        rank = self.ranks.get(lane.team)
        if rank is None:
            rank = self.ranks[lane.team] = round(self.recent_use.at(lane.team, self.now_s) * _RANKS_PER_ACCELERATOR)
        return rank * self.count + lane.first

    def _quota_turn(self, lane: Lane) -> int:
        return lane.first if self._within_quota(lane) else self.count + lane.first

    def _within_quota(self, lane: Lane) -> bool:
        return self.teams.accelerators[lane.team] + lane.accelerators <= self.rules.quotas[lane.team]

    def _uncapped(self, lanes: "dict[Lane, None] | list[Lane]") -> list[Lane]:
        users, teams = self.users.room, self.teams.room
        return [lane for lane in lanes if users[lane.user] >= lane.accelerators <= teams[lane.team]]

    def _schedule(self) -> None:
        room, preempt = self.nodes.with_at_least, self.rules.preempt
        if self.ranks:
            self.ranks.clear()
        if self.head_is_steady and self.reserved_for >= 0:  # only what has just arrived can start
            if fitting := [lane for lane in self.untried if lane.nodes <= room[lane.per_node]]:
                self._backfill(fitting)
            self.untried.clear()
            return
        while room[1] or preempt:
            lanes = self._uncapped(self.waiting) if self.capped else self.waiting
            fitting = [lane for lane in lanes if lane.nodes <= room[lane.per_node]]
            if not (fitting or (preempt and lanes)):
                return
            head = min(lanes, key=self.turn)
            if head.nodes <= room[head.per_node]:
                self.reserved_for = -1
                self._start(head.first)
            elif not (preempt and self._reclaim_for(head)):
                if fitting and self.rules.backfill:
                    if self.reserved_for != head.first:
                        self.reserved_for, self.reservation = head.first, self._reserve(head)
                    self._backfill(fitting)
                    self.untried.clear()
                return

    def _reserve(self, head: Lane) -> tuple[int, int]:
        if self.rules.reserves == "nothing":
            return NEVER, 0
        start_s, nodes = self.nodes.reserve(head.nodes, head.per_node)
        return start_s, (1 << len(self.rules.node_sizes)) - 1 if self.rules.reserves == "all-nodes" else nodes

    def _backfill(self, lanes: list[Lane]) -> None:
        """EASY: a job may pass the head if it ends before the head can start, or keeps off the head's nodes."""
        start_s, reserved = self.reservation
        gap_s = NEVER - 1 if start_s == NEVER else start_s - self.now_s
        room, turn = self.nodes.with_at_least, self.turn
        while lanes:
            outside = self.nodes.room_outside(reserved)
            best_turn, best = _LAST_TURN, -1
            for lane in lanes:
                if lane.nodes <= outside[lane.per_node]:
                    if (its_turn := turn(lane)) < best_turn:
                        best_turn, best = its_turn, lane.first
                elif lane.shortest_s[1] <= gap_s and (its_turn := turn(lane)) < best_turn:
                    job = lane.first_within(gap_s)
                    if (its_turn := its_turn + job - lane.first) < best_turn:
                        best_turn, best = its_turn, job
            if best < 0:
                return
            self._start(best, 0 if self.limit_s[best] <= gap_s else reserved)
            lanes = [lane for lane in lanes if lane.nodes <= room[lane.per_node] and lane.first != NEVER]
            if self.capped:
                lanes = self._uncapped(lanes)

    def _enqueue(self, job: int) -> None:
        lane = self.lane_of[job]
        lane.add(job, self.limit_s[job])
        self.waiting[lane] = self.untried[lane] = None

    def _dequeue(self, job: int) -> Lane:
        lane = self.lane_of[job]
        lane.remove(job)
        if lane.first == NEVER:
            del self.waiting[lane]
        if self.start_s[job] < 0:
            self.start_s[job] = self.now_s
        self.end_s[job] = self.now_s + self.left_s[job]
        return lane

    def _start(self, job: int, reserved: int = 0) -> None:
        lane, now_s = self._dequeue(job), self.now_s
        self.running[job] = now_s, self.nodes.take(lane.nodes, lane.per_node, now_s + self.limit_s[job], reserved)
        heappush(self.ends, self.end_s[job] * self.count + job)
        if self.counts_owners:
            self._hold(lane, 1)

    def _stop(self, job: int) -> None:
        lane, (since_s, taken) = self.lane_of[job], self.running.pop(job)
        self.reserved_for = -1
        self.nodes.give_back(taken, lane.per_node, since_s + self.limit_s[job])
        if self.counts_owners:
            self._hold(lane, -1)
        if self.stints is not None:
            self.stints.append(Stint(job, since_s, self.now_s, tuple(sorted(taken))))

    def _hold(self, lane: Lane, sign: int) -> None:
        if self.rules.order == "fair-share":
            self.recent_use.settle(lane.team, self.now_s)
        self.users.change(lane.user, sign, sign * lane.accelerators)
        self.teams.change(lane.team, sign, sign * lane.accelerators)

    def _rent(self, job: int) -> None:
        self.reserved_for = -1
        self._dequeue(job)
        self.rented[job] = True

    def _evict(self, job: int) -> None:
        """It keeps its work and its place in the queue, and has a checkpoint's time more to do."""
        change_s = self.rules.checkpoint_s - (self.now_s - self.running[job][0])
        self.ends.remove(self.end_s[job] * self.count + job)
        self.ends.sort()
        self._stop(job)
        self.left_s[job] += change_s
        self.limit_s[job] += change_s
        self.preemptions += 1
        self._enqueue(job)

    def _reclaim_for(self, head: Lane) -> bool:
        """Starts the head in place of the newest jobs of teams over their quotas, if that makes room for it.

        A job is safe until it has run for longer than a checkpoint, so that every job gains ground.
        """
        if not self._within_quota(head):
            return False
        held, quotas, closed = list(self.teams.accelerators), self.rules.quotas, self.nodes.closed
        free, lacking = list(self.nodes.free), head.nodes - self.nodes.with_at_least[head.per_node]
        safe_from_s, borrowers, cleared = self.now_s - self.rules.checkpoint_s, [], set()
        for job, (since_s, taken) in reversed(self.running.items()):
            lane = self.lane_of[job]
            if held[lane.team] <= quotas[lane.team] or since_s >= safe_from_s:
                continue
            held[lane.team] -= lane.accelerators
            borrowers.append(job)
            for node in taken:
                if free[node] < head.per_node <= free[node] + lane.per_node and not closed[node]:
                    cleared.add(node)
                free[node] += lane.per_node
            if len(cleared) >= lacking:
                first = head.first
                for victim in [each for each in borrowers if not cleared.isdisjoint(self.running[each][1])]:
                    self._evict(victim)
                self._start(first)
                return True
        return False

    def _take_out(self, count: int) -> None:
        """Closes the nodes that will be empty soonest."""
        empty_s = [0] * len(self.rules.node_sizes)
        for job, (_, taken) in self.running.items():
            for node in taken:
                empty_s[node] = max(empty_s[node], self.end_s[job])
        for place, node in enumerate(sorted(range(self.own_nodes), key=empty_s.__getitem__)):
            self.nodes.set_closed(node, place < count)

    def _lend(self, count: int) -> None:
        """The service takes back its emptiest nodes, and preempts what runs on them."""
        lendable = range(self.own_nodes, len(self.rules.node_sizes))
        by_use = sorted(lendable, key=self.nodes.free.__getitem__)
        for place, node in enumerate(by_use):
            self.nodes.set_closed(node, place >= count)
        taken_back = set(by_use[count:])
        for job in [job for job, (_, taken) in self.running.items() if not taken_back.isdisjoint(taken)]:
            self._evict(job)
