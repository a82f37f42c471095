"""Replicas behind one queue. Whichever is free takes all that waits, up to its batch limit."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heapreplace

import numpy as np

from ridgeline._base.arrays import Array


@dataclass(frozen=True)
class QueueRun:
    latency_s: Array
    batches: Array  # how many ran, of each size from 1


def _one_at_a_time(arrival_s: Array, replicas: int, each_s: float) -> QueueRun:
    """With equal times the replicas take turns, so each one's queue follows Lindley's recursion."""
    count = len(arrival_s)
    columns = min(replicas, count)
    turns = np.pad(arrival_s, (0, -count % columns), "edge").reshape(-1, columns)
    slack_s = turns - each_s * np.arange(len(turns))[:, None]
    wait_s = np.maximum.accumulate(slack_s) - slack_s
    return QueueRun(wait_s.ravel()[:count] + each_s, np.array([count]))


def run_queue(arrival_s: Array, replicas: int, batch_s: Sequence[float]) -> QueueRun:
    """`batch_s` is the time of a batch of 1, 2, 3... up to the limit."""
    if len(batch_s) == 1:
        return _one_at_a_time(arrival_s, replicas, batch_s[0])
    arrivals, free_s, limit = arrival_s.tolist(), [0.0] * replicas, len(batch_s)
    done_s: list[float] = []
    batches, first, count = [0] * limit, 0, len(arrivals)
    while first < count:
        start_s = max(free_s[0], arrivals[first])
        size = bisect_right(arrivals, start_s, first, min(first + limit, count)) - first
        end_s = start_s + batch_s[size - 1]
        heapreplace(free_s, end_s)
        done_s += [end_s] * size
        batches[size - 1] += 1
        first += size
    return QueueRun(np.array(done_s) - arrival_s, np.array(batches))
