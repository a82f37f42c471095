"""A watched job as a whole: its ranks, who is late, and what it waits on."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mean, median

from ridgeline._diagnose.watched.code import HotSpot, hot_spots
from ridgeline._diagnose.watched.nodes import WatchedNode, nodes_of
from ridgeline._diagnose.watched.ranks import RECURRING, Span, WatchedRank, category_shares, mean_shares, ranks_of
from ridgeline._diagnose.watched.stops import StepsStopped, stops_of
from ridgeline._evidence.watched.recording import RecordedProcess, WatchRecording

_LEAST_LEAD, _NEAR_THE_WORST = 0.15, 0.75  # of the time; of the worst rank's lead
_OWN_STALL = 0.1  # of the time, over its peers'; with such a cause in sight, half that lead is no accident


@dataclass(frozen=True, kw_only=True)
class WatchedPauses:
    """Steps that took over three times the usual, and half a second more. They are those of the rank with most."""

    count: int
    total_s: float
    longest_s: float
    share: float
    code: list[HotSpot]  # with shares of the pauses


@dataclass(frozen=True, kw_only=True)
class LateRank:
    rank: int | None
    wait_share: float  # its own time in communication
    peers_wait_share: float  # the others' median
    for_want_of_a_core: bool  # its wait for a core explains the difference
    of: WatchedRank = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class WatchedJob:
    folder: str
    program: str | None
    exit_status: int | None  # below zero, the signal that ended it; None while it runs, or if its watcher was killed
    world_size: int | None
    median_step_s: float | None
    shares: dict[str, float]  # by category, over all ranks
    ranks: list[WatchedRank]
    late: list[LateRank]
    code: list[HotSpot]
    pauses: WatchedPauses | None
    stops: list[StepsStopped]
    nodes: list[WatchedNode]
    traces: list[str]  # a folder for each window
    recording: WatchRecording = field(repr=False)

    @property
    def on_gpu(self) -> bool:
        return any(one.on_gpu for one in self.ranks)

    @property
    def interrupted(self) -> bool:
        """By Ctrl-C, which is how a user asks for the verdict."""
        first = self.first_exception
        by_signal = self.exit_status in (-signal.SIGINT, 128 + signal.SIGINT)
        return by_signal or bool(first and first.end and first.end.error == "KeyboardInterrupt")

    @property
    def first_exception(self) -> RecordedProcess | None:
        """After an exit status of 0, only in a rank's last life, and if no other process went on to do the work."""
        processes = list(self.recording.processes.values())
        if not self.exit_status:
            last_start = max((one.header.at for one in processes), default=0.0)
            processes = [one.process for one in self.ranks if one.process.last_at >= last_start]
        ended = [(one.end.at, one) for one in processes if one.end and one.end.error]
        return min(ended, key=lambda entry: entry[0])[1] if ended else None

    @property
    def vanished(self) -> list[WatchedRank]:
        """Ranks that recorded no end, though the command reports success."""
        return [one for one in self.ranks if self.exit_status == 0 and not one.ended]

    @property
    def stragglers(self) -> list[WatchedRank]:
        return [one.of for one in self.late if not one.for_want_of_a_core]

    @property
    def step_breakdown_s(self) -> dict[str, float] | None:
        """The mean step, with its part of the pauses."""
        steps_s = [one.judged_s / one.steps for one in self.ranks if one.steps]
        return {name: share * mean(steps_s) for name, share in self.shares.items()} if steps_s and self.shares else None


def code_of(ranks: Sequence[WatchedRank]) -> list[HotSpot]:
    return hot_spots([span for one in ranks for span in one.spans], mean_shares(ranks))


def _pause_spans(rank: WatchedRank) -> list[Span]:
    return [span for span in rank.spans if span[0].phase == "pause"]


def _pauses(ranks: Sequence[WatchedRank]) -> WatchedPauses | None:
    def own_s(rank: WatchedRank) -> float:
        spans = _pause_spans(rank)
        return sum(span.wall_s for span, _ in spans) * (1 - category_shares(spans).get("communication", 0.0))

    rank = max(ranks, key=own_s, default=None)
    if rank is None or not (spans := _pause_spans(rank)):
        return None
    lengths_s = [span.wall_s for span, _ in spans]
    return WatchedPauses(
        count=len(spans),
        total_s=sum(lengths_s),
        longest_s=max(lengths_s),
        share=max(0.0, sum(lengths_s) - len(spans) * (rank.median_step_s or 0.0)) / rank.judged_s,
        code=hot_spots(spans, category_shares(spans)),
    )


def _late_ranks(ranks: Sequence[WatchedRank]) -> list[LateRank]:
    """Ranks move in step, so the last to arrive waits least. A pause or two is no habit, and is left out."""
    recurring = any(len(_pause_spans(one)) >= RECURRING for one in ranks)
    found = []
    for one in ranks:
        shares = category_shares([span for span in one.spans if recurring or span[0].phase != "pause"])
        if shares and one.rank is not None:
            found.append((shares["communication"], shares["data"] + shares["host"], one))
    if len(found) < 2:
        return []
    found.sort(key=lambda entry: entry[0])
    peers_wait, peers_stall = median(wait for wait, _, _ in found[1:]), median(stall for _, stall, _ in found[1:])
    peers_core_wait = median(one.core_wait_share or 0.0 for _, _, one in found[1:])
    late = []
    for wait, stall, one in found:
        lead, more_core_wait = peers_wait - wait, (one.core_wait_share or 0.0) - peers_core_wait
        has_a_cause = stall - peers_stall >= _OWN_STALL and lead >= _OWN_STALL / 2
        if lead >= _NEAR_THE_WORST * (peers_wait - found[0][0]) and (has_a_cause or lead >= _LEAST_LEAD):
            starved = not has_a_cause and lead - more_core_wait < _LEAST_LEAD
            late.append(
                LateRank(
                    rank=one.rank, wait_share=wait, peers_wait_share=peers_wait, for_want_of_a_core=starved, of=one
                )
            )
    return late


def _exit_status(recording: WatchRecording) -> int | None:
    """The first failure, since the other nodes' follow from it."""
    exits = sorted((watcher.exit for watcher in recording.watchers if watcher.exit), key=lambda record: record.at)
    whole = 0 if exits and len(exits) == len(recording.watchers) else None
    return next((record.status for record in exits if record.status), whole)


def watched_job(recording: WatchRecording) -> WatchedJob:
    ranks = ranks_of(recording.processes.values())
    steps_s = [one.median_step_s for one in ranks if one.median_step_s]
    return WatchedJob(
        folder=str(recording.folder),
        program=recording.watchers[0].header.program if recording.watchers else None,
        exit_status=_exit_status(recording),
        world_size=max((one.process.header.world_size or 0 for one in ranks), default=0) or None,
        median_step_s=median(steps_s) if steps_s else None,
        shares=mean_shares(ranks),
        ranks=ranks,
        late=_late_ranks(ranks),
        code=code_of(ranks),
        pauses=_pauses(ranks),
        stops=stops_of(ranks),
        nodes=nodes_of(ranks),
        traces=[str(folder) for folder in recording.traces],
        recording=recording,
    )
