"""Which of a job's stated faults is the cause, and which only follow from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding, Severity
from ridgeline._diagnose.telemetry.cases import Location, located
from ridgeline._diagnose.telemetry.logged.meanings import MEANINGS, Blame, Meaning
from ridgeline._diagnose.telemetry.logged.memory import cache_cause, shortage_cause, shortage_figures
from ridgeline._diagnose.telemetry.logged.ranks import name_ranks
from ridgeline._diagnose.telemetry.logged.stalemate import Stalemate, hang_finding
from ridgeline._evidence.telemetry.evidence import Evidence, details
from ridgeline._evidence.telemetry.job_log.faults import LoggedFault
from ridgeline._evidence.telemetry.job_log.log import JobLog
from ridgeline._evidence.telemetry.job_log.shortage import CacheShortage, Shortage
from ridgeline._evidence.telemetry.job_log.waits import Wait
from ridgeline._evidence.telemetry.values import largest

_LASTING_FLUSHES = 3  # one or two come with the first steps
_AILMENTS = ("cache-flushes", "not-finite")  # with which a job runs on


@dataclass(frozen=True)
class _Sighting:
    where: Location
    log: JobLog
    fault: LoggedFault

    @property
    def meaning(self) -> Meaning:
        return MEANINGS[self.fault.kind]

    @property
    def place(self) -> str:
        return f"{self.where}, line {self.fault.line}"


def _blame(fault: LoggedFault) -> Blame:
    return MEANINGS[fault.kind].blame


def _is_incidental(fault: LoggedFault, faults: Sequence[LoggedFault]) -> bool:
    """An exception that a later fault shows to have been caught, or that came with an order to stop."""
    if fault.kind != "exception":
        return False
    ends = [other for other in faults if other.kind in ("exit", "stopped")]
    if ends and ends[0].line < fault.line:
        return ends[0].kind == "stopped"
    later = [one for one in faults if fault.line < one.line and not (ends and ends[0].line < one.line)]
    ranked = (one.rank is not None and _blame(one) < Blame.VAGUE for one in later)
    own = (_blame(one) is Blame.OWN or one.kind == "exception" for one in later)
    return not fault.uncaught and (any(ranked) or any(own))


def _cause(faults: Sequence[LoggedFault]) -> LoggedFault | None:
    """Of one file: the first fault that explains anything, or else the least vague."""
    telling = [fault for fault in faults if not _is_incidental(fault, faults)]
    return next((fault for fault in telling if _blame(fault) < Blame.VAGUE), min(telling, key=_blame, default=None))


def _last_failure(log: JobLog) -> LoggedFault | None:
    """The cause of the failure in which the log ends. Buffered steps of other ranks may be printed after it."""
    faults = [fault for fault in log.faults if fault.kind not in _AILMENTS]
    cause = _cause([fault for fault in faults if not fault.survived])
    if cause and _blame(cause) >= Blame.VAGUE and cause.kind not in ("stopped", "traceback", "last-words"):
        restarted = any(fault.survived and fault.kind == "exit" for fault in faults)
        earlier = [fault for fault in faults if fault.survived and (fault.uncaught or _blame(fault) is Blame.OWN)]
        return earlier[-1] if earlier and not restarted else cause
    return cause


def stated_cause(evidence: Sequence[Evidence]) -> LoggedFault | None:
    return min(filter(None, (_last_failure(log) for _, log in details(evidence, JobLog))), key=_blame, default=None)


def _earlier_failure(log: JobLog) -> LoggedFault | None:
    """The cause of one from which the job was started again."""
    survived = [fault for fault in log.faults if fault.survived and fault.kind not in _AILMENTS]
    died = any(fault.uncaught or fault.kind in ("exit", "killed", "crashed", "engine-start") for fault in survived)
    return _cause(survived) if died else None


def _stalemate(first: JobLog, logs: Sequence[JobLog]) -> Stalemate:
    """Files in which the same rank waits are of different jobs, and then the first stands alone."""
    ranks = [wait.rank for log in logs for wait in log.waits.waits]
    if len(set(ranks)) < len(ranks):
        logs = [first]
    waits = [wait for log in logs for wait in log.waits.waits]
    # On Gloo, the first rank to time out closes its connections, and so ends the others' wait.
    if waits and waits[0].operation is None:
        cut_off = {fault.rank for log in logs for fault in log.faults if fault.kind == "peer-lost"}
        waits += [Wait(rank=rank) for rank in sorted(cut_off - {None, *ranks}, key=str)]
    size = largest(log.waits.ranks for log in logs)
    return Stalemate(
        waits=waits,
        positions=[position for log in logs for position in log.waits.positions],
        ranks=range(size) if size and all((wait.rank or 0) < size for wait in waits) else None,
        named_absent=first.waits.named_absent,
        silence_counts=not any(log.waits.deduplicated for log in logs),
    )


def _who(first: LoggedFault, same: Sequence[_Sighting]) -> str:
    if ranks := {one.fault.rank for one in same} - {None}:
        return show.opening(name_ranks(ranks))
    return "The job" if first.local_rank is None else f"Local rank {first.local_rank}"


def _finding(first: _Sighting, sightings: Sequence[_Sighting], logs: Sequence[JobLog]) -> Finding:
    fault, meaning = first.fault, first.meaning
    same = [one for one in sightings if (one.fault.kind, one.fault.survived) == (fault.kind, fault.survived)]
    same = [one for one in same if fault.kind != "exception" or one.fault.quote == fault.quote]
    if fault.kind == "timeout" and (first.log.waits.waits or first.log.waits.named_absent):
        timeout_s = largest(wait.timeout_s for wait in first.log.waits.waits)
        after = f" after {show.duration(timeout_s)}" if timeout_s else ""
        return hang_finding(_stalemate(first.log, logs), f"{first.place}: a timeout{after}.")
    who = _who(fault, same)
    message, advice, figures = meaning.message.format(who=who, quote=fault.quote), meaning.advice, f'"{fault.quote}"'
    if isinstance(fault.shortage, Shortage):
        cause, advice = shortage_cause(fault.shortage)
        message, figures = f"{who} ran out of GPU memory{cause}.", shortage_figures(fault.shortage)
    elif isinstance(fault.shortage, CacheShortage):
        cause, advice = cache_cause(fault.shortage)
        message = f"The engine could not start: {cause}."
    elif fault.kind == "exception" and any(other.kind == "engine-start" for other in first.log.faults):
        message = f"The engine could not start: {fault.quote}."
    host = f", on {fault.host}" if fault.host else ""
    lines = sum(one.fault.count for one in same)
    repeats = f" {show.count(lines)} such lines." if lines > 1 else ""
    evidence = f"{first.place}{host}: {figures}.{repeats}"
    severity: Severity = "warning" if fault.kind == "last-words" else "critical"
    return Finding(code=meaning.code, message=message, evidence=evidence, advice=advice, severity=severity)


def _added(finding: Finding, sentence: str) -> Finding:
    return replace(finding, message=f"{finding.message} {sentence}", severity="warning")


def _beside(first: _Sighting, finding: Finding, cause: _Sighting | None) -> Finding | None:
    """A fault that is not the cause of the last failure, if it is still worth a finding."""
    fault, blame = first.fault, first.meaning.blame
    if fault.kind == "cache-flushes":
        flushes = sum(other.count for other in first.log.faults if other.kind == fault.kind)
        return replace(finding, severity="warning" if flushes >= _LASTING_FLUSHES else "note")
    if fault.kind == "not-finite":
        return finding
    if fault.kind == "generated-code":
        return None if cause else replace(finding, severity="warning")
    if not fault.survived:
        follows = blame in (Blame.NETWORK, Blame.WAITED) and cause and cause.meaning.blame is not Blame.SCHEDULER
        return (
            _added(finding, "That probably follows from the first fault.")
            if follows
            else replace(finding, severity="warning")
        )
    if fault == _earlier_failure(first.log):
        return _added(finding, "Later lines show it at work again.")
    if fault.kind == "gpu-memory":
        return replace(_added(finding, "The error was caught, and the job went on."), code="memory-pressure")
    if fault.kind == "exception":
        message = "The log holds an exception, after which the job went on."
        return replace(finding, message=message, severity="note")
    lasting = blame < Blame.VAGUE and fault.kind != "rendezvous"  # a client tries again
    return _added(finding, "Later lines show the job at work.") if lasting else None


def _worth_telling(one: _Sighting, causes: Sequence[_Sighting]) -> bool:
    if one.fault.survived or one.fault.kind == "cache-flushes":
        return True
    if one.meaning.blame in (Blame.OWN, Blame.NETWORK, Blame.WAITED):
        return True
    return one.meaning.blame < Blame.VAGUE and any(one.fault is cause.fault for cause in causes)


def findings(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    """One for each code. Only the cause of the last failure is critical."""
    files = located(evidence, JobLog)
    logs = [log for _, log in files]
    sightings = [_Sighting(where, log, fault) for where, log in files for fault in log.faults]
    causes = [_Sighting(where, log, fault) for where, log in files if (fault := _last_failure(log))]
    cause = min(causes, key=lambda one: (one.meaning.blame, one.fault.kind == "last-words"), default=None)
    told = set()
    if cause:
        told.add(cause.meaning.code)
        yield _finding(cause, sightings, logs)
    restarts = [_Sighting(where, log, fault) for where, log in files if (fault := _earlier_failure(log))]
    others: dict[tuple[str, bool], _Sighting] = {}
    for one in sorted([*restarts, *sightings], key=lambda one: one.fault.survived):
        if _worth_telling(one, causes) and not (cause and one.fault.kind == cause.fault.kind):
            others.setdefault((one.fault.kind, one.fault.survived), one)
    for one in sorted(others.values(), key=lambda one: one.fault.kind != "generated-code"):
        finding = _beside(one, _finding(one, sightings, logs), cause)
        if finding and finding.code not in told:
            told.add(finding.code)
            yield finding
