"""Where each rank was when the steps stopped, and which of them held the others up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.watched.code import Whereabouts, whereabouts
from ridgeline._diagnose.watched.ranks import CodePlace, WatchedRank, rank_names
from ridgeline._evidence.watched.recording import RecordedProcess

RankState = Literal["stuck", "working", "waiting", "frozen", "suspended", "ended", "unheard"]
_SAME_STOP_S = 2.0
_HEARD_WITHIN_S = 15.0
_GROUPS_NAMED = 4
_ACTIVITIES = {
    "data": "waits for the DataLoader in",
    "prefetch": "waits for the DataLoader's thread in",
    "checkpoint": "is saving or loading in",
    "compute": "is in an operator, or waits for its GPU, in",
}


@dataclass(frozen=True, kw_only=True)
class RankAtStop:
    rank: int | None
    label: str
    host: str
    step: int
    state: RankState
    where: Whereabouts | None  # of one that writes nothing, where it was last seen
    stack: list[CodePlace]


@dataclass(frozen=True, kw_only=True)
class StepsStopped:
    step: int  # the last that every rank had finished
    stopped_s: float  # at least
    hang: bool  # False if every rank was still working, as in an evaluation
    resumed: bool
    ranks: list[RankAtStop]  # those that hold the others up come first
    marks_steps: bool = field(repr=False)  # some rank has finished a step, before the stop or since


def _periods(ranks: Sequence[WatchedRank]) -> list[tuple[float, float]]:
    """Reports that overlap are of one stop."""
    reports = [(stall.at - stall.stopped_s, stall.at) for one in ranks for stall, _ in one.process.stalls]
    reports += [(silence.at - silence.silent_s, silence.at) for one in ranks for silence in one.process.silences]
    periods: list[tuple[float, float]] = []
    for start, end in sorted(reports):
        if periods and start < periods[-1][1] - min(_SAME_STOP_S, (end - start) / 2):
            periods[-1] = periods[-1][0], max(end, periods[-1][1])
        else:
            periods.append((start, end))
    return periods


def _at_stop(one: WatchedRank, start: float, end: float) -> RankAtStop:
    process = one.process
    stalls = [(stall, site) for stall, site in process.stalls if start < stall.at <= end]
    silences = [silence for silence in process.silences if start < silence.at <= end]
    step = next((reading.step for reading in reversed(process.readings) if reading.at <= end), 0)
    site, stack = process.last_site if process.last_at <= end else None, []
    state: RankState
    if stalls:
        stall, site = max(reversed(stalls), key=lambda entry: not entry[0].working)
        step, stack = stall.step, [CodePlace(*frame) for frame in stall.stack]
        waits = site.activity in ("gradients", "communication")
        state = "working" if stall.working else "waiting" if waits else "stuck"
    elif silences:
        state = "suspended" if silences[-1].state in ("T", "t") else "frozen"
    elif process.end and process.end.at <= end:
        state = "ended"
    else:
        state = "unheard" if process.last_at < end - min(_HEARD_WITHIN_S, (end - start) / 2) else "working"
    where = whereabouts(site) if site else None
    return RankAtStop(rank=one.rank, label=one.label, host=one.host, step=step, state=state, where=where, stack=stack)


def _situation(one: RankAtStop) -> tuple[RankState, CodePlace | None]:
    return one.state, (one.where.place or one.where.library) if one.where else None


def _stop(ranks: Sequence[WatchedRank], start: float, end: float) -> StepsStopped:
    found = [_at_stop(one, start, end) for one in ranks if one.process.header.at < end]
    crowds = Counter(map(_situation, found))
    if not any(one.state == "waiting" for one in found):  # nobody misses a process that has ended
        found = [one for one in found if one.state != "ended"]
    order = ("frozen", "suspended", "unheard", "ended", "stuck", "working", "waiting")
    found.sort(key=lambda one: (order.index(one.state), crowds[_situation(one)], one.step))
    step = min((one.step for one in found), default=0)
    resumed = [_next_step_at(one.process, end) for one in ranks]
    return StepsStopped(
        step=step,
        stopped_s=max([end - start, *(_pause_s(one.process, start, end) for one in ranks)]),
        hang=any(one.state in ("stuck", "waiting", "frozen", "suspended") for one in found),
        resumed=any(resumed),
        ranks=found,
        marks_steps=any(one.last_step or one.marker != "none" for one in ranks),
    )


def _next_step_at(process: RecordedProcess, after: float) -> float | None:
    """Where nothing marks steps, operators that run again stand for one."""
    unmarked_too = not any(site.activity == "compute" for _, site in process.stalls)
    later = (span for span, _ in process.spans if span.at > after)
    return next((span.at for span in later if span.steps or (unmarked_too and "compute" in span.sampled_s)), None)


def _pause_s(process: RecordedProcess, start: float, end: float) -> float:
    """The whole length of the step that held the stop, once it has ended."""
    at = _next_step_at(process, end)
    pauses = (span for span, _ in process.spans if span.at == at and span.phase == "pause")
    return max((span.wall_s for span in pauses if span.at - span.wall_s < end), default=end - start)


def stops_of(ranks: Sequence[WatchedRank]) -> list[StepsStopped]:
    return [_stop(ranks, start, end) for start, end in _periods(ranks)]


def _doing(one: RankAtStop, *, in_full: bool) -> str:
    where = (one.where.in_full if in_full else str(one.where)) if one.where else None
    seen = f", last seen in {where}" if where else ""
    if one.state in ("frozen", "suspended", "unheard", "ended"):
        return {
            "frozen": f"holds the GIL or is stuck in the kernel{seen}",
            "suspended": f"is suspended{seen}",
            "unheard": f"has gone silent, so it may have been killed{seen}",
            "ended": "has exited",
        }[one.state]
    if one.state == "stuck" and one.where:
        return f"{_ACTIVITIES.get(one.where.activity, 'is in')} {where}"
    doing = "waits in a collective" if one.state == "waiting" else "is still working"
    return f"{doing} in {where}" if where else doing


def who_is_where(stop: StepsStopped, *, in_full: bool = False) -> Iterator[str]:
    """A clause for each group of ranks that are in one place."""
    groups: dict[str, list[RankAtStop]] = defaultdict(list)
    for one in stop.ranks:
        groups[_doing(one, in_full=in_full)].append(one)
    for doing, ranks in list(groups.items())[:_GROUPS_NAMED]:
        each = "each of " if len(ranks) > 1 else ""
        hosts = f" on {rank_names(one.host for one in ranks)}" if in_full else ""
        yield f"{each}{rank_names(one.label for one in ranks)}{hosts} {doing}"
    if len(groups) > _GROUPS_NAMED:
        yield f"the others are in {len(groups) - _GROUPS_NAMED:,} more places"


def stop_sentence(stop: StepsStopped) -> str:
    length, places = show.duration(stop.stopped_s), "; ".join(who_is_where(stop))
    if not stop.marks_steps:  # start-up, or a loop with no loader, backward pass or optimizer
        return f"Work stopped for {length}, in a job that has shown no steps: {places}."
    when = f"after step {stop.step:,}" if stop.step else "before the first step"
    return f"Steps stopped for {length} {when}: {places}."


def _advice(stop: StepsStopped) -> str:
    first, waited_for = stop.ranks[0], any(one.state == "waiting" for one in stop.ranks)
    if first.state == "waiting":
        return (
            "Every recorded rank is in a collective. If their lines or steps differ, they call collectives in "
            "different orders. If not, look for a rank that is not recorded, then at the network."
        )
    if first.state in ("ended", "unheard"):
        return f"Find why {first.label} left: fewer batches than its peers, an error in its output, or the OOM killer."
    if first.state in ("frozen", "suspended"):
        return f"It cannot report its own stack. On {first.host}, `ps` gives its state and `py-spy dump` its stack."
    if first.where and first.where.activity in ("data", "prefetch"):
        return "Check the DataLoader's workers and the storage that they read. Its `timeout` makes this an error."
    shared = " Work that one rank does alone holds up all the others: share it out, or move it out of the job."
    return (
        f"Start at {first.where or first.label}.{shared if waited_for else ''} If this is expected, raise --hang-after."
    )


def hang_finding(stops: Sequence[StepsStopped]) -> Finding | None:
    hangs = [stop for stop in stops if stop.hang]
    if not hangs:
        return None
    worst = max(hangs, key=lambda stop: (not stop.resumed, stop.stopped_s))
    subject, noun = ("Steps", "step") if worst.marks_steps else ("Work", "work")
    outcome = "The job went on afterwards." if worst.resumed else f"No {noun} followed."
    others = f" {subject} stopped {len(hangs):,} times in all." if len(hangs) > 1 else ""
    return Finding(
        code="hang",
        message=stop_sentence(worst),
        evidence=f"{show.opening('; '.join(who_is_where(worst, in_full=True)))}. {outcome}{others}",
        advice=_advice(worst),
        severity="critical",
    )
