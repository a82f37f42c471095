"""Each operator's FLOP/s and bytes a second, from its recorded shapes, against the device's roofline."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._diagnose.nesting import NOWHERE, outermost, running
from ridgeline._evidence.telemetry.values import ratio, total
from ridgeline._evidence.traces.operator_inputs import OperatorFamily, OperatorInputs, family_of
from ridgeline._evidence.traces.recording import Indices, Mask, Timeline

if TYPE_CHECKING:
    from ridgeline._cost.operators import Kernel
    from ridgeline._spec.hardware import Accelerator

Limit = Literal["compute", "memory"]

_KEPT = 60
_LOWEST_RIDGE = {"fp32": 8}  # FLOPs a byte: below this, memory is the limit on any accelerator
_LOWEST_NARROW_RIDGE = 64


@dataclass(frozen=True, kw_only=True)
class TracedOperator:
    """The calls of one operator with one set of shapes. Times are those of its kernels."""

    name: str
    family: OperatorFamily
    shapes: tuple[tuple[int, ...], ...]
    arithmetic: str
    calls: int
    time_s: float
    flops: float  # this and the next are of all the calls
    moved_bytes: float  # each input read once, and the result written once
    limit: Limit | None  # this and the next two need a device that the catalog has
    roofline_s: float | None  # at the data sheet's peak
    predicted_s: float | None  # by the cost model, for a well-tuned kernel
    flops_per_s: float = 0.0
    bytes_per_s: float = 0.0
    roofline_share: float | None = None


def _added(group: list[TracedOperator]) -> TracedOperator:
    time_s, roofline_s = sum(one.time_s for one in group), total(one.roofline_s for one in group)
    flops, moved_bytes = sum(one.flops for one in group), sum(one.moved_bytes for one in group)
    return replace(
        group[0],
        calls=sum(one.calls for one in group),
        time_s=time_s,
        flops=flops,
        moved_bytes=moved_bytes,
        roofline_s=roofline_s,
        predicted_s=total(one.predicted_s for one in group),
        flops_per_s=flops / time_s,
        bytes_per_s=moved_bytes / time_s,
        roofline_share=ratio(roofline_s, time_s),
    )


def add_operators(operators: Iterable[TracedOperator]) -> list[TracedOperator]:
    """The longest first."""
    groups: dict[object, list[TracedOperator]] = defaultdict(list)
    for one in operators:
        groups[one.name, one.shapes, one.arithmetic, one.roofline_s is None].append(one)
    return sorted(map(_added, groups.values()), key=lambda one: -one.time_s)


def _against(accelerator: "Accelerator", kernel: "Kernel") -> tuple[Limit, float, float]:
    from ridgeline._cost.constants import default_constants
    from ridgeline._cost.kernels import KernelCurves, native_format
    from ridgeline._cost.software import Software

    arithmetic_s = float(kernel.flops) / accelerator.flops_per_s[native_format(accelerator, kernel.arithmetic)]
    memory_s = float(kernel.moved_bytes) / accelerator.memory_bytes_per_s
    predicted_s, _ = KernelCurves(accelerator, default_constants(), Software()).time_s(kernel)
    return "memory" if memory_s > arithmetic_s else "compute", max(arithmetic_s, memory_s), float(predicted_s)


def _operator(
    inputs: OperatorInputs, kernel: "Kernel", accelerator: "Accelerator | None", calls: int, time_s: float
) -> TracedOperator:
    ridge = _LOWEST_RIDGE.get(kernel.arithmetic, _LOWEST_NARROW_RIDGE)
    limit: Limit | None = "memory" if kernel.flops < ridge * kernel.moved_bytes else None
    roofline_s = predicted_s = None
    if accelerator:
        limit, each_s, each_predicted_s = _against(accelerator, kernel)
        roofline_s, predicted_s = calls * each_s, calls * each_predicted_s
    return TracedOperator(
        name=inputs.name[:200],
        family=family_of(inputs.name) or "fused",
        shapes=tuple(tensor.shape for tensor in inputs.tensors if tensor)[:4],
        arithmetic=kernel.arithmetic,
        calls=calls,
        time_s=time_s,
        flops=calls * float(kernel.flops),
        moved_bytes=calls * float(kernel.moved_bytes),
        limit=limit,
        roofline_s=roofline_s,
        predicted_s=predicted_s,
    )


@dataclass(frozen=True)
class Rooflines:
    operators: list[TracedOperator]
    of_event: Indices  # the place of each device event's operator, or NOWHERE

    def events_where(self, chosen: Iterable[bool]) -> Mask:
        return np.array([*chosen, False])[self.of_event]

    def longest(self) -> list[TracedOperator]:
        return add_operators(self.operators)[:_KEPT]


def find_rooflines(
    timeline: Timeline, launched_s: Array, threads: Indices, is_kernel: Mask, on_tensor_cores: Mask
) -> Rooflines:
    """A kernel belongs to the outermost countable operator in which it was launched."""
    host, of_event = timeline.host, np.full(len(launched_s), NOWHERE)
    if not len(host.shaped.names):
        return Rooflines([], of_event)
    from ridgeline._diagnose.operator_work import counted
    from ridgeline._spec.catalog_entries import in_catalog

    kernels = [inputs and counted(inputs) for inputs in host.inputs]
    shaped = host.shaped.where(np.array([kernel is not None for kernel in kernels])[host.shaped.names])
    call = running(outermost, shaped, launched_s, np.where(is_kernel, threads, NOWHERE))
    (events,) = np.nonzero(call != NOWHERE)
    numbers, of_event[events] = np.unique(shaped.names[call[events]], return_inverse=True)
    times_s = np.bincount(of_event[events], (timeline.events.end_s - timeline.events.start_s)[events]).clip(min=1e-9)
    calls = np.bincount(numbers.searchsorted(shaped.names[np.unique(call[events])]))
    uses_tensor_cores = np.bincount(of_event[events], on_tensor_cores[events]) > 0
    accelerator, operators = in_catalog(timeline.name), []
    for place, number in enumerate(numbers.tolist()):
        inputs, kernel = host.inputs[number], kernels[number]
        assert inputs and kernel
        if kernel.arithmetic == "fp32" and uses_tensor_cores[place]:
            kernel = replace(kernel, arithmetic="tf32")
        operators.append(_operator(inputs, kernel, accelerator, int(calls[place]), float(times_s[place])))
    return Rooflines(operators, of_event)
