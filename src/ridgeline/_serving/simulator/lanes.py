"""A lane is one queue with one batch in flight. This is how a router talks to lanes, whatever they run."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.arrays import Array
from ridgeline._serving.traffic.requests import Requests

# A lane is sent a time, with the promise that every request ready before then is in its inbox. It runs up to that
# time, and answers with a time before which it will start no iteration that ends a request, unless another comes.
# Sent infinity, it serves all that it has, and ends.
Lane: TypeAlias = Generator[float, float, None]
OnFinish: TypeAlias = Callable[[int, float], None]  # called with a request and the time of its last token
_LONGEST_LIST = 2**16


def cells(column: NDArray[Any]) -> Any:
    """Indexes nearly as fast as a list, without an object for each request."""
    return memoryview(np.ascontiguousarray(column))  # type: ignore[arg-type]


def listed(column: NDArray[Any]) -> Any:
    """For a column that is only read: a list, which is quicker than `cells`, unless that would take much memory."""
    return column.tolist() if len(column) <= _LONGEST_LIST else cells(column)


class Pool:
    """Lanes of one kind, and the times that they record for the requests dealt among them."""

    def __init__(self, requests: Requests, front_end_s: Array) -> None:
        count = len(requests)
        self.requests = requests
        self.front_end_s = front_end_s
        self.sent_s = requests.arrival_s.astype(np.float64)  # a closed loop rewrites these two as it goes
        self.ready_s = self.sent_s + front_end_s
        self.first_token_s = np.full(count, np.nan)
        self.last_token_s = np.full(count, np.nan)
        self.lane_of = np.zeros(count, dtype=np.int32)
        # The order of service, as one integer whose remainder by `count` is the request.
        self.rank = np.arange(count)
        if requests.priority is not None:
            self.rank += requests.priority * count

    def lane(self, inbox: deque[int], on_finish: OnFinish | None) -> Lane:
        raise NotImplementedError
