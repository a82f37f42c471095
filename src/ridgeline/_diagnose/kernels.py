"""What a kernel is, from its name: a trace holds no hardware counters."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from ridgeline._evidence.traces.recording import EventKind, Mask, Timeline

Kind = Literal["collective", "tensor-core", "matrix", "memory-bound", "other", "copy"]
_WRAPPERS = re.compile(r"elementwise_kernel|multi_tensor_apply_kernel|^Kernel2?$")
_WRAPPED = re.compile(r"\bcutlass_\w+|\b(?!\w*(?:naryFunctor|gpu_kernel|elementwise))\w+(?:Functor|_kernel)\w*")


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()), re.IGNORECASE)


_COLLECTIVE = _any_of(
    r"nccl rccl msccl nvshmem rocshmem deep_ep dpsk::ep:: cross_device_reduce quickreduce multimem_ "
    r"all_?reduce all_?gather reduce_?scatter all_?to_?all (one|two)_?shot userbuffers_"
)
_MATRIX = _any_of(
    r"gemm gemv matmul ^Cijk_ ^bmm_ nvjet xmma scudnn [hs](884|1688|16816) conv(?!ert) [dw]grad_ fprop winograd "
    r"flash fmha attn attention sdpa marlin machete triton_tem fused_moe cutlass"
)
_TENSOR_CORE = _any_of(
    r"_tensorop [hsi](884|1688|8816|16816|16832) [whig]mma xmma mfma _MI\d+x\d+ nvjet ^bmm_ _xdl igemm_\w+_gtcx "
    r"flash fmha attn_(fwd|bwd) sdpa marlin machete triton_tem fused_moe matmul_ogs deep_gemm cutlass::gemm "
    r"cutlass\w*gemm ^Cijk_\w{4}_\w{4}_[BH]"
)
_PLAIN_CORES = _any_of(r"ffma simt")
_MEMORY_BOUND = _any_of(
    r"elementwise reduce_ softmax norm \bbn_ copy transpose nchwToNhwc nhwcToNchw tensorTransform pool embedding "
    r"index gather scatter dropout multi_tensor_apply adam triton_(poi|red|per) gemv paged_attention decode "
    r"rotary rope act_and_mul silu gelu cache fill SubTensorOp quant"
)
_READS_MORE_THAN_IT_MULTIPLIES = _any_of(
    r"gemv paged_attention BatchDecode at::native::\w*elementwise triton_(poi|red|per)"
)

_TILE = re.compile(
    r"matmul_ogs\w*?_(\d+)x\d+x\d+x\d+|^Cijk_\w{4}_\w{4}_[BHF]\w*?_MT(\d+)x(\d+)x|^nvjet_\w+?_(\d+)x(\d+)_"
)
_FEW_ROWS = 32


def has_few_rows(name: str) -> bool:
    """A library picks so thin a tile for a product with few rows, which reads far more than it multiplies."""
    tile = _TILE.search(name[:4096])
    return tile is not None and min(int(side[:9]) for side in tile.groups() if side) <= _FEW_ROWS


@lru_cache(maxsize=16_384)
def kind_of(work: EventKind) -> Kind:
    name = work.name[:4096]
    if not work.is_kernel:
        return "copy"
    # torch.compile names a kernel after the operators around it, collectives among them.
    if _COLLECTIVE.search(function_name(name)) and not name.startswith("triton_"):
        return "collective"
    if _READS_MORE_THAN_IT_MULTIPLIES.search(name):
        return "memory-bound"
    if _TENSOR_CORE.search(name) and not _PLAIN_CORES.search(name):
        return "tensor-core"
    for text in (function_name(name), name):
        if _MATRIX.search(text):
            return "matrix"
        if _MEMORY_BOUND.search(text):
            return "memory-bound"
    return "other"


@lru_cache(maxsize=16_384)
def function_name(name: str) -> str:
    """Without the return type, template arguments and parameters, which may mention anything."""
    text = name[:4096].replace("(anonymous namespace)::", "")
    for _ in range(32):
        text, found = re.subn(r"<[^<>]*>", "", text)
        if not found:
            break
    head = text.partition("(")[0].strip()
    return (head.split()[-1] if "(" in text and head else head.removeprefix("void ")) or name[:4096]


def kernel_label(name: str) -> str:
    """The function, or for a generic wrapper the operation that it was built with."""
    function = function_name(name).rpartition("::")[2]
    inner = _WRAPPED.search(name[:4096].partition("<")[2]) if _WRAPPERS.search(function) else None
    return inner[0] if inner else function


@dataclass(frozen=True)
class KernelTotal:
    """All the runs of one kernel, or all the copies of one direction."""

    name: str
    kind: Kind
    calls: int
    time_s: float
    copied_bytes: float = field(default=0.0, repr=False)  # not in the JSON


def add_totals(totals: list[KernelTotal]) -> list[KernelTotal]:
    """One for each name, the longest first."""
    sums: dict[tuple[str, Kind], KernelTotal] = {}
    for one in totals:
        old = sums.get((one.name, one.kind), KernelTotal(one.name, one.kind, 0, 0.0))
        calls, time_s = old.calls + one.calls, old.time_s + one.time_s
        sums[one.name, one.kind] = KernelTotal(one.name, one.kind, calls, time_s, old.copied_bytes + one.copied_bytes)
    return sorted(sums.values(), key=lambda total: (-total.time_s, total.name))


def work_totals(timeline: Timeline, work: list[EventKind], memory_bound: Mask) -> list[KernelTotal]:
    """`memory_bound` marks the events that are known to be so, whatever their names say."""
    keys = 2 * timeline.work + memory_bound
    calls, copied = np.bincount(keys), np.bincount(keys, timeline.copied_bytes)
    times_s = np.bincount(keys, timeline.events.end_s - timeline.events.start_s)
    totals = []
    for key in np.flatnonzero(calls).tolist():
        entry = work[key // 2]
        kind = "memory-bound" if key % 2 else kind_of(entry)
        totals.append(KernelTotal(entry.name, kind, int(calls[key]), float(times_s[key]), float(copied[key])))
    return add_totals(totals)
