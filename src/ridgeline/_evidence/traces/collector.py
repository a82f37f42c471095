"""Sorts a PyTorch trace's events into columns, and keeps the few figures of each that a diagnosis needs.

A large trace has millions of events and few names. So a batch is taken a column at a time, and what a name means is
worked out once.
"""

import re
import struct
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._evidence.traces.events import ABSENT, Arguments, Event
from ridgeline._evidence.traces.operator_inputs import element_bytes, family_of
from ridgeline._evidence.traces.recording import EventKind, Indices, call_kind

BACKENDS = ("nccl:", "gloo:", "xccl:", "mpi:", "ucc:")
LOADER_FRAME = re.compile(r"dataloader\.py\(\d+\): __next__$")
_NO_ARGUMENTS = Arguments()
_WHOLE = re.compile(r"([0-9]{1,16})(\.0*)?")
_FRAME = re.compile(r"(?:.*-packages/|.*/lib/python[\d.]+/)?(([\w-]*).*\.py|<ipython.*>)\(\d+\): ")
_RANK_LABEL = re.compile(r"\[(?:TP|DP|PP|EP|rank ?)\d[^\]]{0,40}\]|rank[ _-]?\d+", re.IGNORECASE)  # before a pid
_PLUMBING = {"torch", "triton", "tqdm", *sys.stdlib_module_names}
_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")
_Handler = Callable[[list[Event]], None]


def as_whole(value: object) -> int | None:
    """Tools that rewrite a trace may turn 3 into 3.0 or "3"."""
    if type(value) is not int and value is not None and (digits := _WHOLE.fullmatch(str(value))):
        value = int(digits[1])
    return value if type(value) is int and 0 <= value < 2**53 else None


def _wholes(values: list[Any]) -> list[int]:
    """With -1 for whatever is not one."""
    if set(map(type, values)) == {int} and min(values) >= 0 and max(values) < 2**53:
        return values
    return [-1 if (number := as_whole(value)) is None else number for value in values]


def _kernel_collective(name: str, arguments: Arguments) -> EventKind:
    elements = max(as_whole(arguments.elements_in) or 0, as_whole(arguments.elements_out) or 0)
    size_bytes = float(elements * (element_bytes(arguments.dtype) or 0)) or None
    group = arguments.group_description
    if not isinstance(group, str) or group in ("", "undefined"):  # as new_group leaves it
        group = None if arguments.group_name in (None, "") else f"group {arguments.group_name}"
    return EventKind(name, True, str(arguments.collective), size_bytes, as_whole(arguments.ranks), group and group[:80])


def _is_kept_frame(name: str) -> bool:
    frame = _FRAME.match(name[:1000])
    return bool(frame and (frame[2] not in _PLUMBING or LOADER_FRAME.search(name)))


class _Memo(dict[_Key, _Value]):
    """A function's results, which are looked up with no call into Python."""

    def __init__(self, function: Callable[[_Key], _Value]) -> None:
        self._function = function

    def __missing__(self, key: _Key) -> _Value:
        return self.setdefault(key, self._function(key))


class Numbering(Generic[_Key]):
    """Gives each distinct key the next number."""

    def __init__(self) -> None:
        self.numbers: _Memo[_Key, int] = _Memo(lambda _: len(self.numbers))

    def listed(self) -> list[_Key]:
        return list(self.numbers)


class Vocabulary:
    """What all the processes of one file share."""

    def __init__(self) -> None:
        self.names: Numbering[str] = Numbering()
        self.threads: Numbering[Hashable] = Numbering()
        self.work: Numbering[tuple[str, bool] | EventKind] = Numbering()
        self.inputs: Numbering[tuple[str, bytes, bytes, bytes]] = Numbering()
        self.is_kept_call: _Memo[str, bool] = _Memo(lambda name: call_kind(name) is not None)
        self.is_kept_frame = _Memo(_is_kept_frame)
        self.family: _Memo[str, str | None] = _Memo(
            lambda name: "collective" if name.startswith(BACKENDS) else family_of(name)
        )

    def threads_of(self, events: list[Event]) -> list[int]:
        numbers = self.threads.numbers
        try:
            return [numbers[event.tid] for event in events]
        except TypeError:  # a list or an object
            return [numbers[str(event.tid)] for event in events]


class EventRows:
    """A growing table: `ts`, `dur`, then whole numbers of the given `array` types."""

    def __init__(self, types: str) -> None:
        self._ts, self._dur = array("d"), array("d")
        self._numbers = [array(code) for code in types]

    def __len__(self) -> int:
        return len(self._ts)

    def add(self, events: list[Event], *columns: list[int]) -> None:
        times: list[list[Any]] = [[event.ts for event in events], [event.dur for event in events]]
        arrays: list[array[Any]] = [self._ts, self._dur, *self._numbers]
        for stored, column in zip(arrays, [*times, *columns], strict=True):
            stored.frombytes(struct.pack(f"{len(column)}{stored.typecode}", *column))  # far quicker than `extend`

    def times_us(self) -> tuple[Array, Array]:
        return np.frombuffer(self._ts), np.frombuffer(self._dur)

    def numbers(self) -> list[Indices]:
        return [np.frombuffer(column, column.typecode) for column in self._numbers]


class Collector:
    """One process's events."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._words = vocabulary
        self.device_events = EventRows("qiqq")  # the device, the work, the launch's id and the bytes copied
        self.calls = EventRows("iiq")  # the name, the thread and the id
        self.operators, self.ranges, self.frames = (EventRows("ii") for _ in range(3))  # the name and the thread
        self.shaped, self.collectives = EventRows("ii"), EventRows("ii")  # the inputs and the thread
        self.has_stacks = False
        self.categories: set[str] = set()
        self.launchers: set[int] = set()  # the pids of the processes that launch kernels

    def take(self, events: Sequence[Event]) -> None:
        groups: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            groups[event.cat].append(event)
        for category, group in groups.items():
            self.categories.add(name := (category or "").lower())
            if handler := self._handler(name):
                handler(group)

    def _handler(self, category: str) -> _Handler | None:
        if category in ("gpu_memcpy", "gpu_memset", "memcpy", "memset"):
            return self._copies
        if category.endswith(("runtime", "_driver")):
            return self._calls
        if category in ("cpu_op", "operator", ""):
            return self._operators
        return {"kernel": self._kernels, "user_annotation": self._ranges, "python_function": self._frames}.get(category)

    def _on_device(self, events: list[Event], arguments: list[Arguments], work: list[int], copied: list[int]) -> None:
        devices = _wholes([one.device for one in arguments])
        if -1 in devices:
            devices = [
                device if device >= 0 else as_whole(str(event.pid).rpartition(" ")[2]) or 0
                for device, event in zip(devices, events, strict=True)
            ]
        self.device_events.add(events, devices, work, _wholes([one.correlation for one in arguments]), copied)

    def _kernels(self, events: list[Event]) -> None:
        arguments, numbers = [event.args or _NO_ARGUMENTS for event in events], self._words.work.numbers
        work = [
            numbers[_kernel_collective(event.name, one) if one.collective else (event.name, True)]
            for event, one in zip(events, arguments, strict=True)
        ]
        self._on_device(events, arguments, work, [0] * len(events))

    def _copies(self, events: list[Event]) -> None:
        arguments, numbers = [event.args or _NO_ARGUMENTS for event in events], self._words.work.numbers
        work = [numbers[event.name, False] for event in events]
        self._on_device(events, arguments, work, _wholes([one.bytes or 0 for one in arguments]))

    def _named(self, rows: EventRows, events: list[Event], *more: list[int]) -> None:
        numbers = self._words.names.numbers
        rows.add(events, [numbers[event.name] for event in events], self._words.threads_of(events), *more)

    def _calls(self, events: list[Event]) -> None:
        is_kept = self._words.is_kept_call
        if events := [event for event in events if is_kept[event.name]]:
            self._named(self.calls, events, _wholes([event.args and event.args.correlation for event in events]))
            self.launchers.update([event.pid for event in events if type(event.pid) is int])

    def _with_inputs(self, rows: EventRows, events: list[Event]) -> None:
        numbers, family, inputs = self._words.inputs.numbers, self._words.family, []
        for event in events:
            one = event.args or _NO_ARGUMENTS
            # Other operators' values, such as a learning rate, change from call to call and count for nothing.
            values = one.input_values if family[event.name] in ("convolution", "attention") else ABSENT
            inputs.append(numbers[event.name, bytes(one.input_shapes), bytes(one.input_types), bytes(values)])
        rows.add(events, inputs, self._words.threads_of(events))

    def _ranges(self, events: list[Event]) -> None:
        self._named(self.ranges, events)
        self._with_inputs(self.collectives, [event for event in events if event.name.startswith(BACKENDS)])

    def _operators(self, events: list[Event]) -> None:
        self._named(self.operators, events)
        family = self._words.family
        if not (described := [event for event in events if family[event.name]]):
            return
        self._with_inputs(self.collectives, [event for event in described if family[event.name] == "collective"])
        self._with_inputs(self.shaped, [one for one in described if one.args and one.args.input_shapes is not ABSENT])

    def _frames(self, events: list[Event]) -> None:
        self.has_stacks, is_kept = True, self._words.is_kept_frame
        self._named(self.frames, [event for event in events if " at 0x" not in event.name and is_kept[event.name]])


def _rank_label(pid: object) -> str:
    return label[0] if type(pid) is str and (label := _RANK_LABEL.match(pid)) else ""


def collect(batches: Iterable[list[Event]]) -> tuple[dict[str, Collector], Vocabulary]:
    """One collector, or in a merged trace one for each rank's label."""
    vocabulary = Vocabulary()
    ranks: dict[str, Collector] = defaultdict(lambda: Collector(vocabulary))
    for events in batches:
        if not any(map(_rank_label, {event.pid for event in events if type(event.pid) is str})):
            ranks[""].take(events)
            continue
        groups: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            groups[_rank_label(event.pid)].append(event)
        for label, group in groups.items():
            ranks[label].take(group)
    return {label: found for label, found in ranks.items() if found.categories}, vocabulary
