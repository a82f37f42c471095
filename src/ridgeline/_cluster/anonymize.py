"""Replaces names with ranks: user1 held the most accelerator-hours."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ridgeline._evidence.accounting.log import AccountingLog, Labels, ListedNode


def _aliases(log: AccountingLog, column: Labels, noun: str, others: Iterable[str] = ()) -> dict[str, str]:
    held_s = np.bincount(column.codes, log.accelerator_s, len(column.names))
    names = dict.fromkeys([*(column.names[code] for code in np.argsort(-held_s, kind="stable")), *others])
    return {"": ""} | {name: f"{noun}{rank}" for rank, name in enumerate(filter(None, names), 1)}


def anonymized(log: AccountingLog, nodes: Mapping[str, ListedNode]) -> tuple[AccountingLog, dict[str, ListedNode]]:
    """Each name keeps its code. No answer holds a node's name or a job's id."""
    listed = sorted({partition for node in nodes.values() for partition in node.partitions})
    partitions = _aliases(log, log.partition, "partition", listed)
    log = replace(
        log,
        user=log.user.renamed(_aliases(log, log.user, "user").__getitem__),
        team=log.team.renamed(_aliases(log, log.team, "team").__getitem__),
        partition=log.partition.renamed(partitions.__getitem__),
    )
    return log, {
        name: replace(node, partitions=frozenset(map(partitions.__getitem__, node.partitions)))
        for name, node in nodes.items()
    }
