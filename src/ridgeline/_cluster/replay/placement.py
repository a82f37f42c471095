"""Which accelerators are free, and when the others will be. A set of nodes is an integer, with a bit for each."""

from bisect import bisect_left, insort
from collections.abc import Sequence

from ridgeline._cluster.replay.rules import NEVER


class _ReadyTimes:
    """The nodes in the order in which each will have a number of accelerators free, if jobs run to their limits."""

    def __init__(self, nodes: int) -> None:
        self.key_of = [NEVER * nodes + node for node in range(nodes)]  # the time, then the node
        self.keys = list(self.key_of)
        self.stale = set(range(nodes))
        self.bound, self.below_bound = 0, 0  # a key, and the set of nodes before it


class NodeState:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes, self.largest = sizes, max(sizes)
        self.free = list(sizes)
        self.closed = [True] * len(sizes)
        self.bits = [1 << place for place in reversed(range(len(sizes)))]  # the highest is quickest to find
        self.with_exactly = [0] * (self.largest + 1)  # by free accelerators, from 1: the set of open nodes
        self.with_at_least = [0] * (self.largest + 1)  # by free accelerators: how many open nodes
        self._due_s: list[list[int]] = [[] for _ in sizes]  # by node: when each held accelerator is due back, in order
        self._ready: dict[int, _ReadyTimes] = {}
        self._changed: set[int] = set()
        self._counts_down = tuple(range(self.largest, 0, -1))
        for node in range(len(sizes)):
            self.set_closed(node, False)

    def set_closed(self, node: int, closed: bool) -> None:
        """A closed node keeps its jobs, and takes no more."""
        if closed != self.closed[node]:
            self.closed[node] = closed
            if self.free[node]:
                self.with_exactly[self.free[node]] ^= self.bits[node]
            for count in range(1, self.free[node] + 1):
                self.with_at_least[count] += -1 if closed else 1
            self._changed.add(node)

    def room_outside(self, reserved: int) -> list[int]:
        """`with_at_least`, were the reserved nodes closed."""
        room, exactly, inside = self.with_at_least.copy(), self.with_exactly, 0
        for count in self._counts_down:
            if found := exactly[count]:
                inside += (found & reserved).bit_count()
            room[count] -= inside
        return room

    def take(self, nodes: int, per_node: int, due_s: int, reserved: int = 0) -> list[int]:
        """Best fit: the fullest nodes that have room, and of those the first. The caller knows that enough have."""
        exactly, at_least, bits, taken = self.with_exactly, self.with_at_least, self.bits, []
        free, total, dues = per_node - 1, len(bits), [due_s] * per_node
        free_of, due_of = self.free, self._due_s
        while nodes:
            free += 1
            found = exactly[free]
            if found and reserved:
                found ^= found & reserved
            if not found:
                continue
            left, many = found, 0
            while left and many < nodes:
                node = total - left.bit_length()
                left ^= bits[node]
                many += 1
                taken.append(node)
                free_of[node] = free - per_node
                held = due_of[node]
                place = bisect_left(held, due_s)
                held[place:place] = dues
            moved = found ^ left
            exactly[free] ^= moved
            if free > per_node:
                exactly[free - per_node] |= moved
            for count in range(free - per_node + 1, free + 1):
                at_least[count] -= many
            nodes -= many
        self._changed.update(taken)
        return taken

    def give_back(self, taken: Sequence[int], per_node: int, due_s: int) -> None:
        exactly, at_least, were_full = self.with_exactly, self.with_at_least, 0
        free_of, due_of, closed, bits = self.free, self._due_s, self.closed, self.bits
        for node in taken:
            held, free = due_of[node], free_of[node]
            place = held.index(due_s)
            del held[place : place + per_node]
            free_of[node] = free + per_node
            if closed[node]:
                continue
            exactly[free + per_node] |= bits[node]
            if free:
                exactly[free] ^= bits[node]
                for count in range(free + 1, free + per_node + 1):
                    at_least[count] += 1
            else:
                were_full += 1
        if were_full:
            for count in range(1, per_node + 1):
                at_least[count] += were_full
        self._changed.update(taken)

    def reserve(self, nodes: int, per_node: int) -> tuple[int, int]:
        """When a gang that does not fit will, and the set of nodes kept for it. Whole nodes are kept, as in Slurm.

        Of the nodes that are ready by then it takes the last to be, which leaves the others for long jobs.
        """
        ready, total, bits = self._ready_times(per_node), len(self.sizes), self.bits
        keys = ready.keys
        start_s = keys[nodes - 1] // total
        if start_s == NEVER:
            return NEVER, 0
        bound = (start_s + 1) * total
        end = bisect_left(keys, bound)
        if bound != ready.bound:
            was = bisect_left(keys, ready.bound)
            for key in keys[was:end] or keys[end:was]:
                ready.below_bound ^= bits[key % total]
            ready.bound = bound
        reserved = ready.below_bound
        for key in keys[: end - nodes]:
            reserved ^= bits[key % total]
        return start_s, reserved

    def _ready_times(self, per_node: int) -> _ReadyTimes:
        """Only the nodes that changed since the last call are sorted again."""
        total = len(self.sizes)
        ready = self._ready.get(per_node) or self._ready.setdefault(per_node, _ReadyTimes(total))
        for each in self._ready.values():
            each.stale |= self._changed
        self._changed.clear()
        keys, key_of, bound = ready.keys, ready.key_of, ready.bound
        for node in ready.stale:
            lacking, old = per_node - self.free[node], key_of[node]
            if self.closed[node] or per_node > self.sizes[node]:
                key = NEVER * total + node
            else:
                key = self._due_s[node][lacking - 1] * total + node if lacking > 0 else node
            if key != old:
                del keys[bisect_left(keys, old)]
                insort(keys, key)
                key_of[node] = key
                if (key < bound) != (old < bound):
                    ready.below_bound ^= self.bits[node]
        ready.stale.clear()
        return ready
