"""The faults that a log's lines state, and whether the job went on after each."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ridgeline._evidence.telemetry.job_log import ending
from ridgeline._evidence.telemetry.job_log.lines import LogLine
from ridgeline._evidence.telemetry.job_log.scan import Scan
from ridgeline._evidence.telemetry.job_log.shortage import CacheShortage, Shortage, read_cache_shortage, read_shortage
from ridgeline._evidence.telemetry.job_log.signs import SIGNS, FaultKind

_IGNORED = ("Exception ignored ", "--- Logging error ---", "Error in atexit._run", ", in _run_finalizers")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_OUTERMOST = (", in <module>", ", in _run_module_as_main")  # a traceback from there went through the whole program
_ENTRIES = (*_OUTERMOST, ", in spawn_main")  # multiprocessing starts a real process with `python -c`
_FROM_TEXT = 'File "<string>"'
# Code from a string or a temporary file. The methods that dataclasses make come from a string too.
_GENERATED = re.compile(r'File "(?:<string>|<stdin>|.*/tmp\w{8}(?:/[^/"]+)?\.py)", line \d+(?:, in (?!__)\S+)?\s*$')
MARKS = (*(sign.mark for sign in SIGNS), *_IGNORED, *_CHAINED, *_ENTRIES, _FROM_TEXT, "Error", "Exception:")

_KEPT_AT_EACH_END = 256  # of one kind
_TRACEBACK_LINES = 200  # a longer stretch without a fault is a program that runs on
_LOCAL_RANK = re.compile(r"(?:local_rank: |process (?=\d+ terminated with))(\d{1,4})")
_UNCAUGHT = re.compile(r"\[rank\d+\]: $")  # PyTorch's hook for exceptions that end a rank


@dataclass(frozen=True, kw_only=True)
class LoggedFault:
    kind: FaultKind
    line: int
    quote: str  # without credentials
    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    count: int = 1
    uncaught: bool = False
    survived: bool = False  # later lines show the job at work
    shortage: Shortage | CacheShortage | None = None


def _stated(line: LogLine) -> tuple[FaultKind, int] | None:
    """The kind of fault, and where its words start."""
    raised = line.raised_at() if "Error" in line.text or "Exception" in line.text else None
    for sign in SIGNS:
        if sign.mark in line.text and (match := sign.pattern.search(line.text)):
            if line.only_mentions(match.start()) or (sign.kind == "traceback" and line.is_mild(match.start())):
                return None
            return sign.kind, match.start() if raised is None else min(raised, match.start())
    return None if raised is None or line.is_mild(raised) else ("exception", raised)


def _fault(line: LogLine, kind: FaultKind, start: int, survived: bool) -> LoggedFault:
    local_rank = _LOCAL_RANK.search(line.text)
    read = {"gpu-memory": read_shortage, "context-too-long": read_cache_shortage}.get(kind)
    return LoggedFault(
        kind=kind,
        line=line.number,
        quote=line.quote(start),
        rank=line.rank,
        local_rank=int(local_rank[1]) if local_rank else None,
        host=line.host,
        uncaught=bool(_UNCAUGHT.search(line.text, 0, start)),
        survived=survived,
        shortage=read(line.text) if read else None,
    )


def _stating(lines: Iterable[LogLine]) -> list[tuple[LogLine, FaultKind, int]]:
    """Without exceptions that Python ignored, and with only the last of a chain, which is the one that counts."""
    found: list[tuple[LogLine, FaultKind, int]] = []
    ignored_to, last_exception, chained = 0, -1, False
    for line in lines:
        if any(mark in line.text for mark in _IGNORED):
            ignored_to = line.number + _TRACEBACK_LINES
            if found and (found[-1][0].number, found[-1][1]) == (line.number - 1, "traceback"):
                found.pop()
        elif any(mark in line.text for mark in _CHAINED):
            chained = last_exception >= 0 and found[last_exception][0].rank == line.rank
        elif stated := _stated(line):
            kind, start = stated
            if line.number <= ignored_to and kind in ("traceback", "exception"):
                ignored_to = ignored_to if kind == "traceback" else 0
            elif kind == "exception" and chained:
                found[last_exception], chained = (line, kind, start), False
            else:
                found.append((line, kind, start))
                if kind != "traceback":
                    last_exception, chained = len(found) - 1 if kind == "exception" else -1, False
    return found


def _at_both_ends(faults: Iterable[LoggedFault]) -> Iterator[LoggedFault]:
    by_kind = defaultdict(list)
    for fault in faults:
        by_kind[fault.kind, fault.survived].append(fault)
    for same in by_kind.values():
        yield from same[:_KEPT_AT_EACH_END] + same[_KEPT_AT_EACH_END:][-_KEPT_AT_EACH_END:]


def _generated_lines(stating: Sequence[tuple[LogLine, FaultKind, int]], lines: Sequence[LogLine]) -> range:
    """The last exceptions, as far back as each comes from generated code and through no program of the job's."""
    faults = sorted((entry for entry in stating if entry[1] != "traceback"), key=lambda entry: entry[0].number)
    frames = [line for line in lines if _FROM_TEXT in line.text or line.text.rstrip().endswith(_ENTRIES)]
    numbers, end = [frame.number for frame in frames], faults[-1][0].number + 1 if faults else 0
    while faults:
        line, kind, start = faults.pop()
        since = max(faults[-1][0].number if faults else 0, line.number - _TRACEBACK_LINES)
        own = frames[bisect(numbers, since) : bisect(numbers, line.number)]
        generated = own and all(_GENERATED.search(frame.text) for frame in own)
        if kind != "exception" or not generated or _UNCAUGHT.search(line.text, 0, start):
            return range(line.number + 1, end)
    return range(end)


def _stated_faults(lines: Sequence[LogLine], scanned: Scan) -> list[LoggedFault]:
    if not (stating := _stating(lines)):
        return []
    last, kind, start = stating[-1]
    if kind == "traceback" and (raised := ending.raised_under(scanned, last, start)):
        stating.append((raised, "exception", start))
    work, through = ending.work_after(scanned, stating[0][0].number), False
    outermost = {line.number for line in lines if line.text.rstrip().endswith(_OUTERMOST)}
    runs_on = scanned.line_ends - max(line.number for line, _, _ in stating) > _TRACEBACK_LINES
    runs_on = runs_on and all(kind in ("exception", "traceback") for _, kind, _ in stating)
    generated = _generated_lines(stating, lines)
    if generated and not ending.work_after(scanned, 0).surely:  # with no work seen, that code is the job itself
        generated = range(0)
    repeats = defaultdict(list)
    for line, kind, start in stating:
        harmless = kind == "cache-flushes" or (kind == "gpu-memory" and line.is_mild(start))
        through = line.number + 1 in outermost if kind == "traceback" else through
        caught = kind in ("exception", "traceback") and not through and not _UNCAUGHT.search(line.text, 0, start)
        survived = runs_on or harmless or line.number < (work.perhaps if caught else work.surely)
        if not survived and line.number in generated:
            kind, survived = "generated-code" if kind == "exception" else kind, True
        words = line.text[start : start + 80] if kind == "exception" else ""
        repeats[kind, survived, line.rank, line.host, words].append((line, start))
    faults = []
    for (kind, survived, *_), same in repeats.items():
        line, start = same[0]
        if kind == "gpu-memory":  # a message that was wrapped or cut has fewer figures
            line, start = next((entry for entry in same if "Tried to allocate" in entry[0].text), same[0])
        faults.append(replace(_fault(line, kind, start, survived), line=same[0][0].number, count=len(same)))
    return faults


def read_faults(lines: Sequence[LogLine], scanned: Scan, *, is_a_log: bool) -> tuple[LoggedFault, ...]:
    """In the order of the log. A rank's repeats of one fault are counted with the first."""
    faults = _stated_faults(lines, scanned)
    line = ending.last_error(scanned) if is_a_log and all(fault.survived for fault in faults) else None
    if line and all(fault.line != line.number for fault in faults):
        faults.append(_fault(line, "last-words", 0, False))
    if is_a_log and (steps := ending.not_finite(scanned)):
        faults.append(replace(_fault(steps[0][0], "not-finite", steps[0][1], True), count=len(steps)))
    return tuple(sorted(_at_both_ends(faults), key=lambda fault: fault.line))
