"""The one function that prices operators on a cluster."""

from collections.abc import Hashable, Iterable

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import KernelCurves
from ridgeline._cost.ledger import Ledger, Row
from ridgeline._cost.measured import CpuCurves
from ridgeline._cost.network.collectives import collective_and_latency_s, collective_s
from ridgeline._cost.network.direct import direct_all_reduce_s
from ridgeline._cost.operators import Collective, Kernel, Operator
from ridgeline._cost.software import Software
from ridgeline._spec.hardware import Accelerator, Cluster


def _kernel_basis(accelerator: Accelerator, constants: Constants) -> str:
    if accelerator.measured:
        return "measured on this machine"
    return "fitted on kernel timings" if constants.has_profile("kernels", accelerator.family) else "generic curve"


def _curves(accelerator: Accelerator, constants: Constants, software: Software) -> KernelCurves | CpuCurves:
    if accelerator.cpu_kernels:
        return CpuCurves(accelerator, accelerator.cpu_kernels, constants, software)
    return KernelCurves(accelerator, constants, software)


def _kernel_row(kernel: Kernel, curves: KernelCurves | CpuCurves, basis: str) -> Row:
    seconds, memory_bound = curves.time_s(kernel)
    return Row(
        name=kernel.name,
        part=kernel.part,
        seconds=kernel.repeat * seconds,
        basis=basis,
        purpose=kernel.purpose,
        memory_bound=memory_bound,
        flops=kernel.repeat * kernel.flops,
        moved_bytes=kernel.repeat * kernel.moved_bytes,
        launches=kernel.repeat * kernel.launches,
    )


def _call_key(collective: Collective) -> Hashable:
    """Equal for collectives of which one call takes as long."""
    columns = (
        np.asarray(each, dtype=np.float64) for each in (collective.size_bytes, collective.ranks, collective.stride)
    )
    return collective.operation, collective.group, *((each.shape, each.tobytes()) for each in columns)


def _call_s(collective: Collective, cluster: Cluster, constants: Constants, software: Software) -> Values:
    call = collective.operation, collective.size_bytes, collective.ranks, collective.stride, cluster, constants
    crosses = collective.ranks * collective.stride > cluster.domain
    if np.any(crosses):
        seconds, latency_s = collective_and_latency_s(*call)
        in_job_s = seconds * software.network_slowdown + latency_s * software.network_latency
        seconds = np.where(crosses, in_job_s, seconds)
    else:
        seconds = collective_s(*call)
    if software.direct_all_reduce and collective.group == "tensor" and collective.operation == "all_reduce":
        direct_s = direct_all_reduce_s(collective.size_bytes, int(collective.ranks), cluster.accelerator, constants)
        seconds = np.minimum(seconds, direct_s)
    return seconds * software.collective_slowdown + software.rank_wait_s


def _collective_row(collective: Collective, call_s: Values) -> Row:
    calls = collective.repeat * np.greater(collective.ranks, 1)
    return Row(
        name=collective.name,
        part=collective.part,
        seconds=calls * call_s,
        basis="fitted on nccl-tests",
        group=collective.group,
        moved_bytes=calls * collective.size_bytes,
        launches=calls,
    )


def price(operators: Iterable[Operator], cluster: Cluster, constants: Constants, software: Software) -> Ledger:
    """Each operator's time alone. `_cost.overlap` says what is left of it beside the others."""
    curves = _curves(cluster.accelerator, constants, software)
    basis = _kernel_basis(cluster.accelerator, constants)
    rows = []
    calls_s: dict[Hashable, Values] = {}  # most collectives recur, in other layers and in the backward pass
    for operator in operators:
        if isinstance(operator, Kernel):
            rows.append(_kernel_row(operator, curves, basis))
        elif np.any(np.greater(operator.ranks, 1) & np.greater(operator.repeat, 0)):
            if (key := _call_key(operator)) not in calls_s:
                calls_s[key] = _call_s(operator, cluster, constants, software)
            rows.append(_collective_row(operator, calls_s[key]))
    return Ledger(tuple(rows))
