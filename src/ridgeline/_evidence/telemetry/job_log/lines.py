"""One line of a log, behind whatever torchrun, srun, mpirun, Ray, Docker or Kubernetes put before it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ridgeline._base.secrets import redacted
from ridgeline._evidence.telemetry.source import without_colours

_QUOTE_CHARACTERS, _LEVEL_CHARACTERS = 200, 100
_MESSAGE_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "exc_info", "exception")
_RANK = re.compile(r"\[rank ?(\d{1,7})\]|\bWorker_TP(\d{1,3}) pid=")
_NCCL_HOST = re.compile(r"([\w.-]{1,64}):\d+:\d+ \[\d+\] ")
_EXCEPTION = re.compile(
    r"(?<![\w.])(?:\w{1,40}\.){0,8}(?:[A-Z]\w{0,60}Error|(?:[A-Z]\w{0,60})?Exception|KeyboardInterrupt)"
    r"(?:\(\w+\))?(?::\s(?!\s*\d+\.\d+\s*$)|:?\s*$)"  # MeanAbsoluteError: 0.3 is a metric
)
_LABEL = re.compile(r"^\w{3} +\d+ [\d:]+ \S+ \S+:|\S+\[\d+\]:|\[[^\[\]]*\]|\([^()]*\)")  # the first two are syslog's
_PROSE = re.compile(r"(?<!\S)(?!stdout|stderr)[A-Za-z][a-z']+[,.]?(?!\S)(?! +\|)")
_MILD = re.compile(r"\b(?:WARN(?:ING)?|INFO|DEBUG|\w*Warning|[WIV]\d{4} \d\d:)")
_GRAVE = re.compile(r"\b(?:ERROR|FATAL|CRITICAL)\b|\[[EF]\d{0,4} ")
_OPEN_QUOTE = re.compile(r"""(?:^|[\s=:(\[,{])(["'`])(?:\\.|(?!\1)[^\\])*$""")
_ECHOED = re.compile(r"\s*\++ |.*\b(?:prompt|completion|response|generated)(?:[ _]text)?['\"]?[:=]", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class LogLine:
    number: int
    text: str

    @property
    def rank(self) -> int | None:
        """In the whole job."""
        match = _RANK.search(self.text)
        return int(match[1] or match[2]) if match else None

    @property
    def host(self) -> str | None:
        match = _NCCL_HOST.search(self.text, 0, 400)
        return match[1] if match else None

    def quote(self, start: int) -> str:
        text = " ".join(redacted(self.text[start:]).split()).rstrip(". ")
        return text if len(text) <= _QUOTE_CHARACTERS else f"{text[:_QUOTE_CHARACTERS].rstrip()}..."

    def raised_at(self) -> int | None:
        """Where an exception's name starts, if this is the last line of a traceback and not a sentence about one."""
        if not (match := _EXCEPTION.search(self.text)):
            return None
        before = self.text[: match.start()]
        labels = _LABEL.sub(" ", before)
        if before.isspace() and len(before) > 1:  # as in a docstring
            return None
        return None if _PROSE.search(labels) or _OPEN_QUOTE.search(labels) else match.start()

    def is_mild(self, place: int) -> bool:
        """Logged as a warning or less, by a program that means to go on."""
        before = self.text[:place]
        return bool(_MILD.search(before)) and not _GRAVE.search(before)

    @property
    def is_grave(self) -> bool:
        """Logged as an error or worse."""
        level = _GRAVE.search(self.text, 0, _LEVEL_CHARACTERS)
        return bool(level and not _MILD.search(self.text, 0, level.start()) and not self.only_mentions(level.start()))

    def is_echoed(self, place: int) -> bool:
        return bool(_ECHOED.match(self.text, 0, place))

    def only_mentions(self, place: int) -> bool:
        """What stands there is inside a string, a prompt or a shell's echo of a command."""
        before = self.text[:place]
        if (raised := self.raised_at()) is not None and raised <= place:
            return False
        return bool(self.is_echoed(place) or (_OPEN_QUOTE.search(before) and not _GRAVE.search(before)))


def _messages(text: str) -> list[str]:
    """A structured log has each message in a JSON object."""
    if not text.startswith('{"'):
        return [text]
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return [text]
    level = str(record.get("level") or record.get("levelname") or "").upper()
    messages = [message for key in _MESSAGE_KEYS if isinstance(message := record.get(key), str)]
    return [f"{level} {line}".lstrip() for message in messages for line in message.splitlines()] or [text]


def log_lines(marked: list[tuple[int, bytes]]) -> Iterator[LogLine]:
    for number, content in marked:
        for message in _messages(content.decode(errors="replace")):
            yield LogLine(number, without_colours(message))
