"""A telemetry file's text, and what every reader needs of it."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject, decode
from ridgeline._base.units import MIB
from ridgeline._evidence.gunzip import ExpandedFile
from ridgeline._evidence.telemetry.evidence import Detail

_COLOUR = re.compile(r"(?:\x1b|\^\[|#033)\[[0-9;?]{0,30}[A-Za-z]")
_LINE = re.compile(r"[^\n]+")
_JSON_START = re.compile(r"^[ \t]*(\{\s*\"|\[\s*\{)", re.MULTILINE)
_LINE_CHARACTERS = 8192  # no format has longer lines, and a cap keeps every pattern's cost bounded


@dataclass
class Source:
    name: str
    text: str = field(repr=False)
    whole: bool = True
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings.append(f"{self.name}: {message}")

    def warn_lost(self, many: int, what: str) -> None:
        if many:
            self.warn(f"left out {show.plural(many, what)} that could not be read.")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.name}: {cause}")

    def lines(self) -> Iterator[str]:
        """Those that are not empty."""
        return (match[0][:_LINE_CHARACTERS] for match in _LINE.finditer(self.text))

    def check_document_size(self) -> None:
        if len(self.text) > limits.TELEMETRY_DOCUMENT_BYTES:
            raise self.error(f"larger than {limits.TELEMETRY_DOCUMENT_BYTES // MIB} MiB, the limit for JSON and XML.")

    def documents(self) -> list[JsonObject]:
        """Each JSON object in the file, whatever a tool printed before it or between them."""
        self.check_document_size()
        found: list[object] = []
        place = 0
        while start := _JSON_START.search(self.text, place):
            try:
                document, place = json.JSONDecoder(strict=False).raw_decode(self.text, start.start(1))
            except RecursionError:
                raise self.error("is nested too deeply to be a tool's output.") from None
            except ValueError as error:
                if not found:
                    raise self.error(f"is cut off or not valid JSON: {error}.") from None
                self.warn(f"read as far as its JSON is valid: {error}.")
                break
            found += document if isinstance(document, list) else [document]
        return objects(found)


class Role(IntEnum):
    """Where one file holds several formats, the lowest gives it its kind and facts."""

    RUN = 1  # the job's own output
    BENCHMARK = 2
    MONITOR = 3
    GPU_MONITOR = 4  # may be run on many nodes into one file, with a label on each line
    ASIDE = 5  # lines that turn up inside other logs


@dataclass(frozen=True)
class Format:
    """`formats` finds every one that a module of this package names."""

    kind: str
    role: Role
    signature: re.Pattern[str]
    read: Callable[[Source], Detail]
    in_logs: bool = False  # may start deep in a job's log; such a signature starts with a literal, to search fast
    last_resort: bool = False  # a weak signature, which counts only if no other matches


def objects(value: object) -> list[JsonObject]:
    """The objects in what should be a JSON list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def member(value: object, key: str) -> JsonObject:
    """What should be an object inside an object, or an empty one."""
    inner = value.get(key) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else {}


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text).replace("\u00a0", " ")


def load(path: Path, name: str, limit_bytes: int) -> Source | None:
    """The start of a file, plain or gzipped, without colours. None if it is not text."""
    with path.open("rb") as file:
        content = (pieces := ExpandedFile(file, MIB)).up_to(limit_bytes)
    if b"\0" in content[:4] and len(content) % 2:  # UTF-16 that is cut off inside a character
        content = content[:-1]
    if b"\0" in content[:4096] and decode(content[:4096]).count("\0") > 16:
        return None
    text = without_colours(decode(content))
    source = Source(name, text, whole=len(content) <= limit_bytes)
    if source.whole and pieces.damage:
        source.text = text[: text.rfind("\n") + 1]
        source.warn(f"the gzip data is cut off or damaged. Read the first {show.size(len(content))}.")
    return source
