"""The prefixes that a lane holds: once for all running requests that share one, and then while there is room."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf

from ridgeline._serving.simulator.lanes import listed
from ridgeline._serving.traffic.prefixes import ROOT, PrefixTree


@dataclass(frozen=True)
class HostTier:
    """Host memory that keeps a copy of each finished request's cache, for one lane."""

    capacity_tokens: float
    token_s: float  # to load one back


class ListedTree:
    """A tree's columns in the form that is quickest to read. The lanes of a pool share one."""

    def __init__(self, tree: PrefixTree) -> None:
        self.parent, self.end, self.prompt_node = map(listed, (tree.parent, tree.end_tokens, tree.prompt_node))
        self.answer_node = None if tree.answer_node is None else listed(tree.answer_node)


class PrefixCache:
    """Evicts what was released longest ago, and the end of a prompt before its beginning, as vLLM does.

    A token of a prefix takes `weight` of a token's room. The rest is in windowed layers, and is each request's own.
    """

    def __init__(self, tree: ListedTree, weight: float) -> None:
        self._parent, self._end = tree.parent, tree.end
        self._weight = weight
        self._users = {ROOT: 1}  # of each node in use: the requests that end there, and its children in use
        # Oldest first: the tokens left of each node not in use, and under negative keys the room that requests'
        # own tokens still take. No one will ask for those, but the engine does not know that.
        self._idle: OrderedDict[int, float] = OrderedDict()
        self._newest_own = 0.0  # such room that follows all of `_idle`
        self._idle_room = 0.0
        self._overwritten = 0.0  # of that room, from the oldest on. It is struck out only when someone looks.
        self._last_key = 0
        self._evicted = False

    @property
    def evicted(self) -> bool:
        self._strike_out()
        return self._evicted

    def found_tokens(self, node: int) -> int:
        while node not in self._users:
            if node in self._idle:
                if not self._overwritten:
                    return self._end[self._parent[node]] + int(self._idle[node])
                self._strike_out()
            else:
                node = self._parent[node]
        return self._end[node]

    def acquire(self, node: int) -> None:
        users, idle = self._users, self._idle
        while node not in users:
            if node in idle:
                if self._overwritten:
                    self._strike_out()
                self._idle_room -= self._weight * idle.pop(node, 0.0)
            users[node] = 1
            node = self._parent[node]
        users[node] += 1

    def release(self, node: int, room: float, computed_tokens: float = inf) -> float:
        """Lets go of a request that took `room` in all. Returns the part that no other request holds."""
        users, idle, weight, end = self._users, self._idle, self._weight, self._end[node]
        own = room - weight * end
        if idle and own > 0.0:
            self._newest_own += own
            self._idle_room += own
        while users[node] == 1:
            del users[node]
            parent = self._parent[node]
            start = self._end[parent]
            tokens = (end if end < computed_tokens else computed_tokens) - start
            if tokens > 0:
                if self._newest_own:
                    self._last_key -= 1
                    idle[self._last_key], self._newest_own = self._newest_own, 0.0
                idle[node] = tokens
                self._idle_room += weight * tokens
            node, end = parent, start
        users[node] -= 1
        return room - weight * end

    def keep(self, node: int, room: float) -> None:
        """Stores a finished request as the newest."""
        self.acquire(node)
        self.release(node, room)

    def shrink(self, room: float) -> None:
        """Evicts until what is not in use fits in `room`."""
        excess = self._idle_room - room if room > 0.0 else self._idle_room
        if excess > self._overwritten:
            self._overwritten = excess

    def _strike_out(self) -> None:
        idle, excess, self._overwritten = self._idle, self._overwritten, 0.0
        self._idle_room -= excess
        while excess > 0.0 and idle:
            key, left = idle.popitem(False)
            weight = 1.0
            if key >= 0:
                weight, self._evicted = self._weight, True
            if weight * left > excess:
                gone = excess if key < 0 else ceil(excess / weight)  # of a prefix, whole tokens
                self._idle_room -= weight * gone - excess
                if gone < left:
                    idle[key] = left - gone
                    idle.move_to_end(key, False)
                break
            excess -= weight * left
        if not idle:
            self._idle_room = self._newest_own = 0.0


class LaneCache(PrefixCache):
    """A lane's prefixes by request, with those on the host behind them. `free` is the room that no request holds."""

    def __init__(
        self, tree: ListedTree, prompt: Sequence[int], page: int, weight: float, host: HostTier | None
    ) -> None:
        super().__init__(tree, weight)
        self._prompt, self._page, self._prompt_node = prompt, page, tree.prompt_node
        self._answer_node = tree.answer_node
        self._host = PrefixCache(tree, weight) if host else None
        self._host_room = host.capacity_tokens if host else 0.0

    def shared_room(self, request: int) -> float:
        """How much of its prompt running requests hold already."""
        node = self._prompt_node[request]
        while node not in self._users:
            node = self._parent[node]
        return self._weight * self._end[node]

    def find(self, request: int, position: int, free: float) -> tuple[int, int]:
        """Where reading starts, if not before `position`, and the tokens up to there that come from the host."""
        node = self._prompt_node[request]
        if node in self._users:
            found = self._end[node]
        else:
            self.shrink(free)
            found = self.found_tokens(node)
        # Whole pages only, and never the last token, whose logits are needed.
        last, page = self._prompt[request] - 1, self._page
        found = (found if found < last else last) // page * page
        if found > position:
            position = found
        if self._host is None:
            return position, 0
        loaded = max(min(self._host.found_tokens(node), last) // page * page - position, 0)
        return position + loaded, loaded

    def start(self, request: int) -> None:
        node = self._prompt_node[request]
        if node in self._users:
            self._users[node] += 1
        else:
            self.acquire(node)

    def take_over(self, request: int, free: float) -> float:
        """Starts a request whose prompt was read elsewhere. Returns its `shared_room`."""
        node = self._prompt_node[request]
        if node in self._users:
            self._users[node] += 1
            return self._weight * self._end[node]
        shared = self.shared_room(request)
        self.shrink(free)
        self.acquire(node)
        return shared

    def preempt(self, request: int, room: float, computed_tokens: int, free: float) -> float:
        """Returns the room that comes free, as `finish` does."""
        self.shrink(free)
        return self.release(self._prompt_node[request], room, computed_tokens)

    def finish(self, request: int, room: float, free: float) -> float:
        node = self._prompt_node[request]
        last = node if self._answer_node is None else self._answer_node[request]
        if self._idle and self._idle_room - free > self._overwritten:
            self.shrink(free)
        if self._host is not None:
            self._host.keep(last, room)
            self._host.shrink(self._host_room)
        if last == node:
            return self.release(node, room)
        self.keep(last, room)  # the answer joins the prompt, for the session's next turn
        return room + self.release(node, 0.0)
