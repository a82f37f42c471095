"""How a log ends: whether work follows a fault, the last words, and a loss that is no longer a number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ridgeline._evidence.telemetry.job_log.lines import LogLine, log_lines
from ridgeline._evidence.telemetry.job_log.scan import Scan

_ROW_BYTES = 4000
_LAST_LINES, _SEARCHED_LINES = 3, 2000
_FINISHED = re.compile(
    r"train_runtime|`Trainer.fit` stopped|Application startup complete|The server is fired up|Avg bus bandwidth"
    r"|exits successfully"
)
_SAYS_DONE = re.compile(r"(?i)training (?:is )?(?:completed?|finished|done)|finished training")
_PROGRESS = re.compile(  # a dead engine still answers GET /health
    r"(?P<bar>[1-9]\d*/\d+) \[\d+:\d\d|(?i:\b(?:step|iter(?:ation)?|epoch)[ :=]+\[?\d+\b.{0,200}(?:loss|\d ?ms\b))"
    r"|'loss': |SamplesPerSec=|\"POST \S+ HTTP/1.1\" [24]\d\d|Avg generation throughput: [1-9]|Decode batch[.,]"
)
_NOT_FOUND = re.compile(r"\S+: command not found\s*$")
_VALUE = r"['\"]?[:= ]+(?:tensor\(|')?(-?(?:nan|inf)\b|-?\d[\d.]*)"
_LOSS = re.compile(rf"(?<![a-z_/])(?<!val )(?:(?:reduced_)?train[_/]|total_)?loss{_VALUE}", re.IGNORECASE)
_NORM = re.compile(rf"grad[_ ]norm{_VALUE}", re.IGNORECASE)
_SKIPPED = re.compile(r"Skipping step. Attempted loss scale: 1(?:\.0)?,")
_LASTING_LOSSES, _LASTING_NORMS = 3, 20  # fp16 overflows now and then, and skips that step


@dataclass(frozen=True)
class WorkSeen:
    """The last line of each sort, or 0."""

    surely: int = 0  # of two steps, since a dying job may redraw its bar; or a tool's own word that it got through
    perhaps: int = 0  # of one step, or a word that the shell's script may print whatever happened


def from_the_end(scanned: Scan, most: int) -> Iterator[LogLine]:
    rows = reversed(scanned.end.rsplit(b"\n", most)[-most:])
    for number, row in zip(range(scanned.line_ends + 1, 0, -1), rows, strict=False):
        yield from reversed(list(log_lines([(number, row[-_ROW_BYTES:])])))


def work_after(scanned: Scan, first_fault: int) -> WorkSeen:
    steps, perhaps = set[str](), 0
    for line in from_the_end(scanned, scanned.line_ends + 2 - first_fault):
        if line.number <= first_fault:
            break
        found = list(_PROGRESS.finditer(line.text))
        steps.update(match["bar"] or line.text for match in found)
        if len(steps) > 1 or _FINISHED.search(line.text):
            return WorkSeen(line.number, perhaps or line.number)
        if not perhaps and (any(not match["bar"] for match in found) or _SAYS_DONE.search(line.text)):
            perhaps = line.number
    return WorkSeen(0, perhaps)


def last_error(scanned: Scan) -> LogLine | None:
    """For an error in words that no sign knows, with no work after it."""
    for line in islice((line for line in from_the_end(scanned, 20) if line.text.strip()), _LAST_LINES):
        if any(pattern.search(line.text) for pattern in (_PROGRESS, _FINISHED, _SAYS_DONE)):
            break
        if line.is_grave or _NOT_FOUND.search(line.text):
            return line
    return None


def raised_under(scanned: Scan, header: LogLine, start: int) -> LogLine | None:
    """The last line of the traceback that `header` opens at `start`: the first after it that is not indented."""
    if (after := scanned.line_ends + 1 - header.number) > _SEARCHED_LINES:
        return None
    lines = reversed(list(from_the_end(scanned, after)))
    line = next((line for line in lines if line.text[start : start + 1].strip()), None)
    return line if line and re.fullmatch(r"[\w.]+(?::.*)?", line.text[start:].strip()) else None


def _is_finite(value: str) -> bool:
    return value.lstrip("-")[0].isdigit()


def not_finite(scanned: Scan) -> list[tuple[LogLine, int]]:
    """The steps at the log's end that learn nothing, the earliest first, each with where its figures start."""
    end = scanned.end.lower()
    if not any(word in end for word in (b"nan", b"inf", b"skipping step")):  # spares most files the walk
        return []
    found, losses = list[tuple[LogLine, int]](), 0
    for line in from_the_end(scanned, _SEARCHED_LINES):
        text = line.text.lower()
        if "loss" not in text and "norm" not in text:
            continue
        loss, norm = (next(reversed(list(each.finditer(line.text))), None) for each in (_LOSS, _NORM))
        if not (stated := loss or norm or _SKIPPED.search(line.text)) or line.is_echoed(stated.start()):
            continue
        bad_norm = bool(norm and not _is_finite(norm[1]))
        # The Hugging Face Trainer logs a loss of 0 in place of NaN.
        bad_loss = bool(loss and (not _is_finite(loss[1]) or (bad_norm and not loss[1].strip("0."))))
        if (loss or norm) and not (bad_loss or bad_norm):
            break
        found.append((line, stated.start()))
        losses += bad_loss
    return found[::-1] if losses >= _LASTING_LOSSES or len(found) >= _LASTING_NORMS else []
