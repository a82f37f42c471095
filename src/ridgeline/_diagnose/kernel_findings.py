"""What the kernels themselves lose: the wrong cores, trips through memory, and operators far from their roofline."""

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.job import TracedJob, speedup_bound
from ridgeline._diagnose.kernels import Kind, kernel_label
from ridgeline._diagnose.memory_bound import Traffic, holds_scores
from ridgeline._diagnose.roofline import TracedOperator

_KERNEL_SHARE = 0.4
_SPAN_SHARE = 0.15
_WORTH_NAMING = 0.15  # of the memory-bound time
_TENSOR_CORE_GAIN = 32  # at most, in 16 bits over fp32: the catalog's peaks give 16 on an A100 and 31 on a GB200
_TIMES_PREDICTED = 2
_SLOW_SPAN_SHARE = 0.05
_LONG_CALL_S = 50e-6  # a shorter kernel's time is mostly its start, and the profiler's
_TRAFFIC: dict[Traffic, tuple[str, str]] = {
    "weights": (
        "products with few rows, which stream their weights",
        "Get more from each pass over the weights: a larger batch or speculative decoding. Or quantize them.",
    ),
    "cache": ("attention that reads the KV cache", "Store the KV cache in fp8, or shorten the contexts."),
    "scores": (
        "attention that writes out its scores",
        "Use torch.nn.functional.scaled_dot_product_attention in half precision (in transformers, "
        'attn_implementation="sdpa").',
    ),
    "layout": (
        "changes of layout around convolutions",
        "Keep the model and its inputs in memory_format=torch.channels_last.",
    ),
    "casts": ("copies and casts", "Keep tensors contiguous and in one type, without round trips through fp32."),
    "optimizer": ("the optimizer", "Give the optimizer fused=True, or take more samples in each of its steps."),
    "embeddings": ("embedding tables", "Store the tables in half precision, or look each distinct row up once."),
    "fused": ("kernels that the compiler has already fused", "Remove graph breaks, so that the compiler fuses more."),
    "elementwise": ("norms and element-wise operators", "Fuse norms and activations with torch.compile."),
}


def shapes_text(operator: TracedOperator) -> str:
    shapes = operator.shapes[-2:] if operator.family == "product" and "add" in operator.name else operator.shapes
    shown = shapes[:2] if operator.family in ("product", "convolution", "experts") else shapes[:1]
    return ", ".join("x".join(map(str, shape)) for shape in shown)


def _share(job: TracedJob, kind: Kind) -> float | None:
    share = job.kernel_share(kind) or 0.0
    return share if share >= _KERNEL_SHARE and share * job.busy >= _SPAN_SHARE else None


def _largest(job: TracedJob, kind: Kind) -> str:
    return next((kernel_label(one.name)[:80] for one in job.totals if one.kind == kind), "not among the top kernels")


def plain_cores(job: TracedJob) -> Finding | None:
    if not (share := _share(job, "matrix")):
        return None
    return Finding(
        code="no-tensor-cores",
        message=f"{show.percent(share)} of kernel time goes to matrix kernels that do not use tensor cores.",
        evidence=f"Judged by the kernels' names; the largest is {_largest(job, 'matrix')}.",
        advice="Run them in half precision with torch.autocast, and convolutions in channels_last.",
        max_speedup=speedup_bound(share * job.busy, _TENSOR_CORE_GAIN),
        severity="note",
    )


def memory_bound(job: TracedJob) -> Finding | None:
    if not (share := _share(job, "memory-bound")):
        return None
    ordered = sorted(job.traffic_s.items(), key=lambda pair: -pair[1])
    named = [pair for pair in ordered[:3] if pair[1] >= _WORTH_NAMING * share * job.kernel_s] or ordered[:1]
    parts = "; ".join(f"{show.percent(time_s / job.kernel_s)} to {_TRAFFIC[kind][0]}" for kind, time_s in named)
    return Finding(
        code="memory-bound-kernels",
        message=f"{show.percent(share)} of kernel time goes to kernels that memory bandwidth limits.",
        evidence=f"Of kernel time, {parts}. The largest is {_largest(job, 'memory-bound')}.",
        advice=" ".join(_TRAFFIC[kind][1] for kind, _ in named),
        # Weights and the cache must be read whatever is done, so their time gives no bound.
        max_speedup=None if named[0][0] in ("weights", "cache") else speedup_bound(share * job.busy),
        severity="note",
    )


def _slow_advice(operator: TracedOperator) -> str:
    sizes = [size for shape in operator.shapes[-2:] for size in shape[-2:]]
    if operator.family == "product" and (odd := [size for size in sizes if size > 8 and size % 8]):
        return f"Pad the dimension of {odd[0]:,} to a multiple of 8: the fastest kernels need aligned rows."
    if holds_scores(operator) and operator.family != "attention":
        return _TRAFFIC["scores"][1]
    if operator.family == "convolution":
        return "Set torch.backends.cudnn.benchmark = True, and use memory_format=torch.channels_last."
    if operator.family == "attention":
        return "Let it take a fused kernel: half precision, and is_causal in place of a mask."
    if operator.family in ("product", "experts"):
        return "Have the library tune this shape (PYTORCH_TUNABLEOP_ENABLED=1), and check the GPU's clocks."
    return "Make its inputs contiguous and of one type, or fuse it with its neighbours."


def slow_operators(job: TracedJob) -> Finding | None:
    slow = [
        (one.time_s - one.predicted_s, one)
        for one in job.operators
        if one.predicted_s and one.time_s >= max(_TIMES_PREDICTED * one.predicted_s, _LONG_CALL_S * one.calls)
    ]
    if not slow or sum(lost_s for lost_s, _ in slow) < _SLOW_SPAN_SHARE * job.span_s:
        return None
    _, worst = max(slow, key=lambda pair: pair[0])
    rate = show.flops(worst.flops_per_s) if worst.limit == "compute" else show.bandwidth(worst.bytes_per_s)
    above_s = sum(one.time_s - (one.roofline_s or 0) for _, one in slow)
    return Finding(
        code="slow-operator",
        message=f"{worst.name} reaches {show.percent(worst.roofline_share)} of its roofline.",
        evidence=f"On {shapes_text(worst)} it runs at {rate}, and a call takes "
        f"{show.duration(worst.time_s / worst.calls)} where the cost model expects "
        f"{show.duration((worst.predicted_s or 0) / worst.calls)}. Operators that take "
        f"twice what it expects fill {show.percent(sum(one.time_s for _, one in slow) / job.kernel_s)} of kernel time.",
        advice=_slow_advice(worst),
        max_speedup=speedup_bound(min(above_s / job.span_s, job.busy)),
        severity="note",
    )
