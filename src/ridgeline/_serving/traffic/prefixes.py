"""What prompts have in common, as a tree of runs of tokens."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Counts: TypeAlias = NDArray[np.int64]

ROOT = 0  # the empty prefix


@dataclass(frozen=True)
class PrefixTree:
    """A node is a run of tokens that follows its parent's. What a prompt has past its own node, no other has."""

    parent: Counts  # of each node, which it precedes
    end_tokens: Counts  # of each node: the length of the prefix that it completes
    prompt_node: Counts  # of each request: the last that its prompt holds
    answer_node: Counts | None = None  # of each request: the child of that one which its answer fills

    def take(self, rows: NDArray[Any]) -> "PrefixTree":
        answer_node = None if self.answer_node is None else self.answer_node[rows]
        return replace(self, prompt_node=self.prompt_node[rows], answer_node=answer_node)

    def unshared_between(self, copies: Counts) -> "PrefixTree":
        """Each request moves to its own numbered copy of a tree of prompts."""
        size, many = len(self.parent), int(copies.max()) + 1
        parent = np.where(self.parent == ROOT, ROOT, self.parent + size * np.arange(many)[:, None])
        prompt_node = np.where(self.prompt_node == ROOT, ROOT, self.prompt_node + size * copies)
        return PrefixTree(parent.ravel(), np.tile(self.end_tokens, many), prompt_node)

    def pruned(self) -> "PrefixTree":
        """Of prompts: without the nodes that only one of them holds, which cost a cache time and save nothing."""
        is_alone, nodes = self.users() < 2, self.prompt_node.copy()
        is_alone[ROOT] = False
        rows = np.arange(len(nodes))
        while len(rows := rows[is_alone[nodes[rows]]]):
            nodes[rows] = self.parent[nodes[rows]]
        return replace(self, prompt_node=nodes)

    def users(self) -> Counts:
        """How many prompts hold each node."""
        users, parent = np.bincount(self.prompt_node, minlength=len(self.parent)).tolist(), self.parent.tolist()
        for node in range(len(users) - 1, ROOT, -1):
            users[parent[node]] += users[node]
        return np.array(users)

    @property
    def node_tokens(self) -> Counts:
        return self.end_tokens - self.end_tokens[self.parent]

    @classmethod
    def common(cls, count: int, tokens: int) -> "PrefixTree":
        """Every prompt starts with the same tokens."""
        return cls(np.array([ROOT, ROOT]), np.array([0, tokens]), np.ones(count, dtype=np.int64))

    @classmethod
    def of_levels(cls, levels: Sequence[tuple[Counts, int | Counts]]) -> "PrefixTree":
        """For each level, an id for each request and the token at which that part of its prompt ends."""
        ids = np.stack([np.unique(each, return_inverse=True)[1] for each, _ in levels], axis=1)
        end_tokens = np.stack([np.broadcast_to(end, len(ids)) for _, end in levels], axis=1)
        return _merged(ids.ravel(), end_tokens.ravel(), np.full(len(ids), len(levels)))

    @classmethod
    def of_blocks(cls, blocks: Sequence[Sequence[Hashable]], block_tokens: int, prompts: Counts) -> "PrefixTree":
        """From an id for each block of each prompt. A prompt's last block may be short."""
        depths = np.fromiter(map(len, blocks), np.int64, len(blocks))
        listed = list(chain.from_iterable(blocks))
        numbers = {block: number for number, block in enumerate(dict.fromkeys(listed))}
        ids = np.fromiter(map(numbers.__getitem__, listed), np.int64, len(listed))
        places = np.arange(1, len(ids) + 1) - np.repeat(np.cumsum(depths) - depths, depths)
        return _merged(ids, np.minimum(places * block_tokens, np.repeat(prompts, depths)), depths)


def _merged(ids: Counts, end_tokens: Counts, depths: Counts) -> PrefixTree:
    """From each prompt's blocks, end to end. A node runs on for as long as the same prompts, two or more, share it."""
    starts, kinds, most = np.cumsum(depths) - depths, int(ids.max(initial=0)) + 1, 2 * len(depths) + 1
    parent, ends, users = (np.zeros(most, dtype=np.int64) for _ in range(3))
    prompt_node, rows, nodes = np.full(len(depths), ROOT), np.arange(len(depths)), 1
    for depth in range(int(depths.max(initial=0))):
        rows = rows[depths[rows] > depth]
        if not len(rows):
            break
        here = starts[rows] + depth
        keys, group, sharing = np.unique(prompt_node[rows] * kinds + ids[here], return_inverse=True, return_counts=True)
        node, shared = keys // kinds, sharing > 1
        new = shared & (sharing != users[node])
        added = np.arange(nodes, nodes + new.sum())
        parent[added], users[added] = node[new], sharing[new]
        node[new], nodes = added, nodes + len(added)
        shortest = np.full(len(keys), np.iinfo(np.int64).max)
        np.minimum.at(shortest, group, end_tokens[here])
        ends[node[shared]] = shortest[shared]
        prompt_node[rows] = node[group]
        rows = rows[shared[group]]
    return PrefixTree(parent[:nodes].copy(), ends[:nodes].copy(), prompt_node)
