"""Who keeps whom waiting. Logs and flight-recorder dumps both come to this."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.telemetry.logged.ranks import name_ranks
from ridgeline._evidence.telemetry.job_log.waits import DEFAULT_GROUP, InputSize, Position, Wait

_OF_EQUAL_INPUTS = ("allreduce", "broadcast", "reduce", "allgatherbase", "reducescatterbase")
_PAIRWISE = ("send", "recv", "coalesced")
_ABSENT = (
    "Look at what {} was doing: work of its own, such as evaluation or a checkpoint, a stalled loader, or a crash. "
    "py-spy dump --pid PID shows it while the job hangs. Raise init_process_group's timeout only if that work is meant."
)
_OUT_OF_STEP = (
    "Every rank must call the same collectives, in the same order and with the same sizes. Look for a branch on rank "
    "or on data: loaders of unequal length, a skipped batch, unused parameters, or a metric that one rank reduces. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL stops at the first call that differs."
)
_ALL_INSIDE = (
    "Suspect the network or a GPU: check dmesg for XIDs on each node, and run nccl-tests on pairs of them. If it "
    "hangs at the first collective on one node, NCCL_P2P_DISABLE=1 tells whether ACS or the IOMMU is at fault."
)
_UNKNOWN = "Give the logs of every node together, or the flight recorder's dumps, to find the rank that is absent."


@dataclass(frozen=True, kw_only=True)
class Stalemate:
    waits: Sequence[Wait]  # one for each rank that waits
    positions: Sequence[Position] = ()
    ranks: Collection[int] | None = None  # all of the job's, where they are known
    named_absent: Collection[int] = ()
    silence_counts: bool = True  # a rank that waited would have said so


def _plain(operation: str | None) -> str:
    return (operation or "").lower().replace("_", "")


def _size(size: InputSize) -> str:
    if size.elements is not None:
        return f"{size.elements:,} {'element' if size.elements == 1 else 'elements'}"
    return " ".join(filter(None, [" x ".join(map(str, size.shape)), size.dtype]))


def _call(wait: Wait, sized: bool = False) -> str:
    number = "" if wait.sequence is None else f" {wait.sequence}"
    size = f" on {_size(wait.size)}" if sized and wait.size else ""
    return f"{wait.operation}{number}{size}" if wait.operation else "a collective"


def _split(waits: Sequence[Wait], key: Callable[[Wait], Hashable]) -> list[list[Wait]]:
    """The largest party first."""
    parties = defaultdict(list)
    for wait in waits:
        parties[key(wait)].append(wait)
    return sorted(parties.values(), key=lambda party: (-len(party), party[0].rank or 0))


def _who(party: Sequence[Wait]) -> str:
    return name_ranks(wait.rank for wait in party)


def _signature(wait: Wait) -> Hashable:
    operation = _plain(wait.operation)
    return wait.sequence, operation, wait.size if operation in _OF_EQUAL_INPUTS else None


def _out_of_step(waits: Sequence[Wait]) -> str | None:
    shared = [wait for wait in waits if wait.operation and not _plain(wait.operation).startswith(_PAIRWISE)]
    for group in _split(shared, lambda wait: wait.group):
        most, *others = _split(group, _signature)
        if others and (group[0].group is not None or len(others) == 1):
            odd, sized = others[-1], others[-1][0].operation == most[0].operation
            blamed = f"{_who(odd)} out of step" if len(odd) < len(most) else "its ranks out of step"
            return (
                f"The job hung with {blamed}: {_who(odd)} called {_call(odd[0], sized)}, and {_who(most)} "
                f"{_call(most[0], sized)}."
            )
    return None


def _behind(stalemate: Stalemate) -> list[Position]:
    """Those who wait nowhere, and had not reached a collective that others wait in."""
    waiting = {wait.rank for wait in stalemate.waits}
    awaited = {wait.group: wait.sequence or 0 for wait in stalemate.waits}
    return [one for one in stalemate.positions if one.rank not in waiting and one.enqueued < awaited.get(one.group, 0)]


def _silent(stalemate: Stalemate) -> set[int]:
    """Those of whom nothing shows that they wait."""
    waiting = {wait.rank for wait in stalemate.waits if wait.rank is not None}
    waiting |= {one.rank for one in stalemate.positions if one.enqueued > max(one.completed, 0)}
    return set(stalemate.ranks or range(max(waiting, default=0))) - waiting


def _where(waits: Sequence[Wait]) -> list[str]:
    sentences = []
    for party in _split(waits, lambda wait: (wait.group, _signature(wait)))[:3]:
        first = party[0]
        group = "" if first.group in (None, DEFAULT_GROUP) else f" in group {first.group}"
        called = f", from {first.caller}" if first.caller else ""
        sentences.append(f"{show.opening(_who(party))}: {_call(first, sized=True)}{group}{called}.")
    return sentences


def _explained(stalemate: Stalemate) -> tuple[str, str, str]:
    """The message, the grounds for it, and the advice."""
    waits = stalemate.waits
    most = _split(waits, lambda wait: (wait.group, wait.sequence, wait.operation))[0] if waits else []
    waiting = f"{_who(most)} waited in {_call(most[0])}" if most else "the others waited"
    behind, silent = _behind(stalemate), _silent(stalemate)
    if absent := [*stalemate.named_absent, *(one.rank for one in behind)]:
        grounds = ""
        if behind:
            called = f", from {behind[0].caller}" if behind[0].caller else ""
            grounds = f"The last that rank {behind[0].rank} called is number {behind[0].enqueued}{called}."
        named = name_ranks(absent)
        return f"The job hung: {waiting}, which {named} never joined.", grounds, _ABSENT.format(named)
    if mismatch := _out_of_step(waits):
        unsure = all(wait.group is None for wait in waits)
        grounds = "The log names no process groups; if these differ, look further." if unsure else ""
        return mismatch, grounds, _OUT_OF_STEP
    ranked = all(wait.rank is not None for wait in waits)
    if ranked and stalemate.silence_counts and 0 < len(silent) <= len(waits):
        named = name_ranks(silent)
        grounds = f"Nothing shows {named} waiting. That points to the cause, unless a node's files are missing here."
        if len(silent) > 1:  # a launcher kills the ranks that have yet to time out
            message = (
                f"The job hung: {waiting}. No timeout is logged by {named}, so suspect one of them or a missing log."
            )
        elif len(_split(waits, lambda wait: (wait.group, wait.operation))) > 1:
            message = f"The job hung: {_who(waits)} waited in several collectives, and {named} seemingly never joined."
        else:
            message = f"The job hung: {waiting}, which {named} seemingly never joined."
        return message, grounds, _ABSENT.format(named)
    if ranked and stalemate.ranks and not silent:
        if len(_split(waits, lambda wait: wait.group)) > 1:
            return "The job hung with its ranks waiting for each other in different groups.", "", _OUT_OF_STEP
        return f"The job hung inside {_call(most[0])}, which every rank had joined.", "", _ALL_INSIDE
    unknown = f"where the rest of its {len(stalemate.ranks):,} were" if stalemate.ranks else "how many ranks it has"
    return f"The job hung: {waiting}.", f"Nothing here says {unknown}.", _UNKNOWN


def hang_finding(stalemate: Stalemate, source: str) -> Finding:
    message, grounds, advice = _explained(stalemate)
    evidence = " ".join(filter(None, [source, *_where(stalemate.waits), grounds]))
    return Finding(code="hang", message=message, evidence=evidence, advice=advice, severity="critical")
