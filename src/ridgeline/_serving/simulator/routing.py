"""Deals requests among a pool's lanes, and runs the lanes to the end."""

from collections import deque
from contextlib import suppress
from math import inf

import numpy as np

from ridgeline._serving.simulator.lanes import Lane, OnFinish, Pool, cells
from ridgeline._serving.traffic.prefixes import ROOT

LANES_COMPARED = 8  # a router that looks at load compares this many lanes for each request, in rotation
SHUFFLED = "shuffled"  # round-robin, with each round in an order of its own
BLIND_ROUTERS = ("round-robin", "random", SHUFFLED)
# The prefix-aware router follows a prefix that covers this share of the prompt, unless that lane is this much busier.
_PREFIX_SHARE = 0.3
_BUSIER_TIMES, _BUSIER_BY = 1.5, 4
_NO_LANE = -1


def _started(lane: Lane) -> Lane:
    next(lane)
    return lane


def _drain(lane: Lane) -> None:
    with suppress(StopIteration):
        lane.send(inf)


def _blind_turns(count: int, lanes: int, router: str) -> np.ndarray:
    """The lane of the first request to come, of the second, and so on."""
    if router == SHUFFLED:
        rounds = np.tile(np.arange(lanes), (-(-count // lanes), 1))
        return np.random.default_rng(0).permuted(rounds, axis=1).ravel()[:count]
    return np.random.default_rng(0).integers(lanes, size=count) if router == "random" else np.arange(count) % lanes


class WatchedLane:
    """A lane whose unfinished requests the router counts. It runs only when that count could have changed."""

    def __init__(self, pool: Pool, number: int, on_finish: OnFinish | None) -> None:
        self.number = number
        self.wake_s = inf
        self._inbox: deque[int] = deque()
        self._unfinished = 0
        self._finishes_s: deque[float] = deque()
        self._on_finish = on_finish
        self._lane = _started(pool.lane(self._inbox, self._finished))

    def _finished(self, request: int, at_s: float) -> None:
        self._finishes_s.append(at_s)
        if self._on_finish is not None:
            self._on_finish(request, at_s)

    def take(self, request: int, now_s: float) -> None:
        self._inbox.append(request)
        self._unfinished += 1
        if now_s < self.wake_s:
            self.wake_s = now_s

    def run_until(self, now_s: float) -> None:
        self.wake_s = self._lane.send(now_s)

    def load_at(self, now_s: float) -> int:
        if self.wake_s < now_s:
            self.run_until(now_s)
        while self._finishes_s and self._finishes_s[0] <= now_s:
            self._finishes_s.popleft()
            self._unfinished -= 1
        return self._unfinished

    def drain(self) -> None:
        _drain(self._lane)


class Router:
    """Deals a pool's requests one at a time, in the order in which they are ready."""

    def __init__(self, pool: Pool, lanes: int, policy: str, on_finish: OnFinish | None = None) -> None:
        self.lanes = [WatchedLane(pool, number, on_finish) for number in range(lanes)]
        self._lane_of, self._prompt = cells(pool.lane_of), cells(pool.requests.input_tokens)
        self._turn = 0
        self._blind = cells(_blind_turns(len(pool.requests), lanes, policy)) if policy in BLIND_ROUTERS else None
        tree = pool.requests.prefixes
        self._follows_prefixes = policy == "prefix-aware" and tree is not None
        if tree is not None:
            self._parent, self._end = cells(tree.parent), cells(tree.end_tokens)
            self._prompt_node = cells(tree.prompt_node)
            self._holder = cells(np.full(len(tree.parent), _NO_LANE))  # the lane that was last sent each node

    def _least_loaded(self, now_s: float) -> WatchedLane:
        lanes = len(self.lanes)
        compared = min(lanes, LANES_COMPARED)
        first = self._turn * (1 if lanes == compared else compared)
        chosen = self.lanes[first % lanes]
        least = chosen.load_at(now_s)
        for place in range(first + 1, first + compared):
            lane = self.lanes[place % lanes]
            load = lane.load_at(now_s)
            if load < least:
                chosen, least = lane, load
        return chosen

    def _by_prefix(self, request: int, now_s: float, chosen: WatchedLane) -> WatchedLane:
        """The lane that was last sent the longest known prefix, if that is long enough to follow."""
        node = self._prompt_node[request]
        while node != ROOT and self._holder[node] == _NO_LANE:
            node = self._parent[node]
        if self._end[node] >= _PREFIX_SHARE * self._prompt[request]:
            holder, least = self.lanes[self._holder[node]], chosen.load_at(now_s)
            if holder.load_at(now_s) <= max(_BUSIER_TIMES * least, least + _BUSIER_BY):
                chosen = holder
        node = self._prompt_node[request]
        while node != ROOT:
            self._holder[node] = chosen.number
            node = self._parent[node]
        return chosen

    def deal(self, request: int, now_s: float) -> WatchedLane:
        chosen = self._least_loaded(now_s) if self._blind is None else self.lanes[self._blind[self._turn]]
        if self._follows_prefixes:
            chosen = self._by_prefix(request, now_s, chosen)
        self._turn += 1
        self._lane_of[request] = chosen.number
        chosen.take(request, now_s)
        return chosen


def run_open(pool: Pool, lanes: int, policy: str = "round-robin") -> None:
    """Requests come when they will, however busy the lanes are."""
    order = np.argsort(pool.ready_s, kind="stable")
    lanes = min(lanes, len(order))
    if lanes == 1:
        _drain(_started(pool.lane(deque(cells(order)), None)))
    elif policy in BLIND_ROUTERS:
        turns = _blind_turns(len(order), lanes, policy)
        pool.lane_of[order] = turns
        by_lane, start = order[np.argsort(turns, kind="stable")], 0
        for stop in np.cumsum(np.bincount(turns)).tolist():
            _drain(_started(pool.lane(deque(by_lane[start:stop].tolist()), None)))
            start = stop
    else:
        router, ready_s = Router(pool, lanes, policy), cells(pool.ready_s)
        for request in cells(order):
            router.deal(request, ready_s[request])
        for lane in router.lanes:
            lane.drain()


def _run_clients(pool: Pool, requests: list[int], clients: int) -> None:
    sent_s, ready_s, front_end_s = cells(pool.sent_s), cells(pool.ready_s), cells(pool.front_end_s)
    inbox, unsent = deque(sorted(requests[:clients], key=ready_s.__getitem__)), deque(requests[clients:])

    def send_next(_: int, now_s: float) -> None:
        if unsent:
            request = unsent.popleft()
            sent_s[request], ready_s[request] = now_s, now_s + front_end_s[request]
            inbox.append(request)

    _drain(_started(pool.lane(inbox, send_next)))


def run_closed(pool: Pool, lanes: int, clients: int) -> None:
    """Each client keeps to one lane, and sends its next request when its last is answered."""
    pool.lane_of[:] = np.arange(len(pool.requests)) % clients % lanes
    for lane in range(min(lanes, clients)):
        _run_clients(pool, np.flatnonzero(pool.lane_of == lane).tolist(), len(range(lane, clients, lanes)))
