"""Clients that wait for their answers, through a router and one pool or two.

Each answer decides when another request starts, on any lane, so the lanes must keep in step: the next thing to happen
is always the earliest arrival, or the earliest iteration that could end a request.
"""

from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop, heappush
from math import inf, nextafter
from typing import NamedTuple

from ridgeline._serving.simulator.lanes import Pool, cells
from ridgeline._serving.simulator.routing import SHUFFLED, Router

_ARRIVAL, _WAKE = 0, 1  # at one instant, arrivals go first


class LoopStage(NamedTuple):
    """A pool that every request passes through."""

    pool: Pool
    lanes: int
    router: str
    onward_s: Callable[[int, float], float] | None = None  # when a request that ends here reaches the next stage


def run_clients(stages: Sequence[LoopStage], clients: int, in_sessions: bool = False) -> None:
    """With `in_sessions` each client has every `clients`-th request. Otherwise it takes the next that is unsent."""
    count = len(stages[0].pool.requests)
    columns = [[cells(each) for each in (s.pool.sent_s, s.pool.ready_s, s.pool.front_end_s)] for s in stages]
    events: list[tuple[float, int, int, int]] = []  # a time, a kind, a stage, and a request or a lane
    unsent = iter(range(clients, count))

    def send(stage: int, request: int, at_s: float) -> None:
        sent_s, ready_s, front_end_s = columns[stage]
        sent_s[request], ready_s[request] = at_s, at_s + front_end_s[request]
        heappush(events, (ready_s[request], _ARRIVAL, stage, request))

    def finished(stage: int, request: int, at_s: float) -> None:
        if onward_s := stages[stage].onward_s:
            send(stage + 1, request, onward_s(request, at_s))
        elif (following := request + clients if in_sessions else next(unsent, count)) < count:
            send(0, following, at_s)

    def policy(stage: LoopStage) -> str:
        """Simulated clients can fall in step with a rotation, and always meet their own caches. Real ones drift."""
        has_caches = in_sessions and stage is stages[0]
        return SHUFFLED if has_caches and stage.router == "round-robin" else stage.router

    routers = [
        Router(each.pool, min(each.lanes, count), policy(each), partial(finished, stage))
        for stage, each in enumerate(stages)
    ]
    for request in range(min(clients, count)):
        send(0, request, 0.0)
    while events:
        now_s, kind, stage, number = heappop(events)
        if kind == _ARRIVAL:
            lane = routers[stage].deal(number, now_s)
            if lane.wake_s == now_s:
                heappush(events, (now_s, _WAKE, stage, lane.number))
        elif (lane := routers[stage].lanes[number]).wake_s == now_s:  # otherwise it has run since
            lane.run_until(nextafter(now_s, inf))
            if lane.wake_s < inf:
                heappush(events, (lane.wake_s, _WAKE, stage, number))
    for router in routers:
        for lane in router.lanes:
            lane.drain()
