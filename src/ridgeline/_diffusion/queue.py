"""Replicas behind one queue. Whichever is free takes all that waits, up to its batch limit."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heapreplace

import numpy as np

from ridgeline._base.arrays import Array


@dataclass(frozen=True)
class Served:
    latency_s: Array
    batches: Array  # how many ran, of each size from 1


def run_queue(arrival_s: Array, replicas: int, batch_s: Sequence[float]) -> Served:
    """`batch_s` is the time of a batch of 1, 2, 3... up to the limit."""
    arrivals, free_s, limit = arrival_s.tolist(), [0.0] * replicas, len(batch_s)
    done_s: list[float] = []
    batches, first, count = [0] * limit, 0, len(arrivals)
    while first < count:
        start_s = max(free_s[0], arrivals[first])
        size = 1 if limit == 1 else bisect_right(arrivals, start_s, first, min(first + limit, count)) - first
        end_s = start_s + batch_s[size - 1]
        heapreplace(free_s, end_s)
        done_s += [end_s] * size
        batches[size - 1] += 1
        first += size
    return Served(np.array(done_s) - arrival_s, np.array(batches))
