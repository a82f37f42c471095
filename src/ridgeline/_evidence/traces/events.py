"""Decodes Chrome trace JSON in batches of events, mending what the profiler is known to write wrongly.

A batch is the text up to a place that looks like the end of an event. If it does not decode, it is mended; if it
still does not, its events are taken one at a time. A wrong guess at the place costs time, and no event.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import ClassVar

import msgspec

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._evidence.traces.chunks import Chunks

ABSENT = msgspec.Raw(b"null")


class Arguments(msgspec.Struct, gc=False):
    """Any event may use these keys in its own way, so their types are checked where they are used."""

    correlation: object = None
    device: object = None
    bytes: object = None
    collective: object = msgspec.field(default=None, name="Collective name")
    elements_in: object = msgspec.field(default=None, name="In msg nelems")
    elements_out: object = msgspec.field(default=None, name="Out msg nelems")
    ranks: object = msgspec.field(default=None, name="Group size")
    group_name: object = msgspec.field(default=None, name="Process Group Name")
    group_description: object = msgspec.field(default=None, name="Process Group Description")
    dtype: object = None
    input_shapes: msgspec.Raw = msgspec.field(default=ABSENT, name="Input Dims")
    input_types: msgspec.Raw = msgspec.field(default=ABSENT, name="Input type")
    input_values: msgspec.Raw = msgspec.field(default=ABSENT, name="Concrete Inputs")


class Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: str = ""
    pid: object = None
    tid: object = None
    ts: float | None = None
    dur: float | None = None
    args: Arguments | None = None


class _Complete(Event, tag_field="ph", tag="X", gc=False):
    pass


class _Untimed(msgspec.Struct, tag_field="ph", gc=False):
    """Flows, marks and metadata: two events in five, and none of their fields is needed."""

    dur: ClassVar[None] = None


_UNTIMED = [msgspec.defstruct("Untimed", [], bases=(_Untimed,), tag=phase) for phase in "stfiICM"]
_BY_PHASE = msgspec.json.Decoder(list[reduce(or_, _UNTIMED, _Complete)], strict=False)  # type: ignore[misc]
_ANY_PHASE = msgspec.json.Decoder(list[Event], strict=False)
_LENIENT = json.JSONDecoder(strict=False)
_OBJECT = re.compile(rb"\s*\{")
_BARE_ARRAY = re.compile(rb'\s*\[(?=\s*\{.{0,4096}?"ph"\s*:)', re.DOTALL)
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[')
_BOUNDARY = re.compile(rb'\}[\s,]*+(?=\{\s*+["}])')
_LAST_EVENT_END = re.compile(rb"\}\s*+\]")
_BETWEEN = re.compile(rb"[\s,]*")
_CHAKRA = re.compile(rb'"schema"\s*:.{0,4096}"nodes"\s*:\s*\[', re.DOTALL)
_ESCAPE = re.compile(rb'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_NOT_A_NUMBER = re.compile(rb'": ?(?:-?(?:inf|nan|Infinity|NaN)|(?<= ))(?=[,}\s])(?=\s{0,80}[,}])')
_CONTROL = bytes(set(range(32)) - set(b"\t\n\r"))
_WITHOUT_CONTROL = bytes.maketrans(_CONTROL + b"\t\n\r", b"?" * len(_CONTROL) + b"   ")
_LOOKAHEAD_BYTES = 16_384
_BAD_BYTES, _BAD_ESCAPES, _BAD_NUMBERS = "control or non-UTF-8 byte", "bad escape", "malformed number"


def mend(text: bytes) -> tuple[bytes, Counter[str]]:
    """Text of the same length without the faults that leave an event's structure whole, and their counts."""
    faults = Counter({_BAD_BYTES: len(text) - len(text.translate(None, _CONTROL))})
    valid = text.decode(errors="surrogateescape").encode(errors="replace")
    faults[_BAD_BYTES] += valid.count(b"?") - text.count(b"?")
    escaped = _ESCAPE.sub(lambda match: match[1] or b"/", valid.translate(_WITHOUT_CONTROL))
    faults[_BAD_ESCAPES] = valid.count(b"\\") - escaped.count(b"\\")
    mended, faults[_BAD_NUMBERS] = _NOT_A_NUMBER.subn(lambda match: b'":0'.ljust(len(match[0])), escaped)
    return mended, +faults


def _decoded(text: bytes | memoryview) -> list[Event]:
    listed = b"".join((b"[", text, b"]"))
    with suppress(msgspec.ValidationError):
        return _BY_PHASE.decode(listed)
    return _ANY_PHASE.decode(listed)


class EventStream:
    """Call `open`, then iterate once. Afterwards `metadata` holds the file's text outside its events."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self._pieces, self._buffer = chunks, iter(chunks), b""
        self._closed = self._bare = False
        self._mended: Counter[str] = Counter()
        self._read = self._lost = 0
        self.metadata = b""

    def open(self) -> bool:
        """Moves to the first event. False if the content is not a trace."""
        for piece in self._pieces:
            searched = max(0, len(self._buffer) - 64)
            self._buffer += piece
            bare = _BARE_ARRAY.match(self._buffer)
            if not bare and not _OBJECT.match(self._buffer):
                return False
            if start := bare or _EVENTS.search(self._buffer, searched):
                self._bare = bool(bare)
                self.metadata, self._buffer = self._buffer[: start.end()], self._buffer[start.end() :]
                return True
            if _CHAKRA.search(self._buffer, 0, _LOOKAHEAD_BYTES):
                raise InputError(
                    f"{self._chunks.name}: a Chakra execution trace, which lists operators and has no timeline. "
                    "Give the trace that torch.profiler's export_chrome_trace writes."
                )
            if len(self._buffer) > limits.TRACE_EVENT_BYTES:
                break
        return False

    def __iter__(self) -> Iterator[list[Event]]:
        for piece in self._pieces:
            self._buffer += piece
            if not self._closed:
                yield self._batch()
            if len(self._buffer) > limits.TRACE_EVENT_BYTES:
                if self._closed:
                    break
                limit = show.size(limits.TRACE_EVENT_BYTES)
                raise InputError(f"{self._chunks.name}: one event is larger than {limit}, the limit.")
        if not self._closed:
            yield self._last_batch()
            yield self._one_at_a_time(final=True)
        self.metadata += self._buffer

    @property
    def partial(self) -> bool:
        return bool(self._ending())

    def warnings(self) -> list[str]:
        found = []
        if self._mended:
            faults = show.listing(show.plural(count, fault) for fault, count in self._mended.items())
            found.append(f"replaced {faults}; the events still count.")
        if self._lost:
            found.append(f"skipped {show.plural(self._lost, 'malformed event')} and read {self._read:,}.")
        if ending := self._ending():
            found.append(f"partial: {ending}. The {self._read:,} events before that count; what follows is lost.")
        return found

    def _ending(self) -> str | None:
        if self._chunks.damage:
            return self._chunks.damage
        if not self._closed:
            return "the file is cut off among its events"
        if _EVENTS.search(self._buffer):
            return "a second trace follows the first, as when ranks write to one file"
        if not self._bare and not self._buffer.rstrip().endswith(b"}"):
            return "the file is cut off in the metadata after its events"
        return None

    def _decode(self, text: bytes | memoryview) -> list[Event] | None:
        """The events that have a time and a length."""
        for mending in (False, True):
            text, faults = mend(bytes(text)) if mending else (text, Counter())
            try:
                events = _decoded(text)
            except (ValueError, msgspec.DecodeError):
                continue
            except RecursionError:
                raise self._too_deep() from None
            if mending:
                self._mended += faults or Counter({_BAD_BYTES: 1})  # a tab or a line end inside a name
            self._read += len(events)
            return [event for event in events if event.dur is not None and event.ts is not None]
        return None

    def _too_deep(self) -> InputError:
        return InputError(f"{self._chunks.name}: nested too deeply to be a trace.")

    def _batch(self) -> list[Event]:
        boundary = _BOUNDARY.search(self._buffer, max(0, len(self._buffer) - _LOOKAHEAD_BYTES))
        if boundary and (events := self._decode(memoryview(self._buffer)[: boundary.start() + 1])) is not None:
            self._buffer = self._buffer[boundary.end() :]
            return events
        return self._one_at_a_time(final=False)

    def _last_batch(self) -> list[Event]:
        """Up to what looks like the end of the list. In a small file that is nearly all of it."""
        last = _LAST_EVENT_END.search(self._buffer)
        if last and (events := self._decode(self._buffer[: last.start() + 1])) is not None:
            self._buffer = self._buffer[last.start() + 1 :]
            return events
        return self._batch()

    def _one_at_a_time(self, final: bool) -> list[Event]:
        text, at, events = self._buffer, 0, []
        while not self._closed and (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            boundary = _BOUNDARY.search(text, at)
            end = boundary.start() + 1 if boundary else len(text)
            if text[at] == ord("]") and b'"ph"' not in text[at : at + _LOOKAHEAD_BYTES].partition(b"traceEvents")[0]:
                self._closed = True
            elif final or end + _LOOKAHEAD_BYTES <= len(text):
                decoded, at = self._one(text, at, end)
                events += decoded
            else:
                break
        self._buffer = text[at:]
        return events

    def _one(self, text: bytes, at: int, end: int) -> tuple[list[Event], int]:
        """The event at `at`, which probably stops at `end`, and where to go on."""
        decoded = self._decode(text[at:end])
        if decoded is None and text[at] == ord("{"):
            if length := self._length(text[at : end + _LOOKAHEAD_BYTES], end - at):
                end = at + length
                decoded = self._decode(text[at:end])
            elif last := _LAST_EVENT_END.search(text, at, end):
                end = last.start() + 1  # the malformed event may be the last, with metadata after it
        self._lost += decoded is None
        if self._lost > max(limits.TRACE_MALFORMED_EVENTS, self._read):
            raise InputError(f"{self._chunks.name}: most of its events are malformed ({self._lost:,} so far).")
        return decoded or [], end

    def _length(self, text: bytes, guess: int) -> int | None:
        """The true length of the value that `text` starts with, where the guess was wrong."""
        for window in (text[:guess], text):
            try:
                return _LENIENT.raw_decode(mend(window)[0].decode("latin-1"))[1]
            except json.JSONDecodeError as error:
                if error.pos < guess - 1 and not error.msg.startswith("Unterminated"):
                    break
            except ValueError:  # a number of thousands of digits
                break
            except RecursionError:
                raise self._too_deep() from None
        return None


def metadata_value(metadata: bytes, key: str) -> object:
    """One top-level value, wherever it stands and whatever is broken around it. None if it is absent or broken."""
    if found := re.search(rb'"%b"\s*:\s*' % key.encode(), metadata):
        try:
            return _LENIENT.raw_decode(mend(metadata[found.end() :])[0].decode())[0]
        except (ValueError, RecursionError):
            return None
    return None
