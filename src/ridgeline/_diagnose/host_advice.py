"""From where the host was while the device waited, to what to change there."""

import re
from collections.abc import Sequence

from ridgeline._base import show
from ridgeline._diagnose.host_causes import HostCause, HostWork, largest_by
from ridgeline._diagnose.job import TracedJob
from ridgeline._diagnose.profile import added

_NOTICEABLE, _LEADING = 0.1, 0.33  # of the wait
_BATCH_CAN_GROW = 8  # times; memory seldom allows more
_ENGINE = re.compile(r"\b(vllm|sglang)\b")
_BY_WORK: dict[HostWork, str] = {
    "allocation": "Stop the allocator from calling the driver: take empty_cache() out of the step, keep shapes "
    "steady, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "compilation": "Kernels are being compiled or loaded. Record after warm-up; if it goes on, "
    "TORCH_LOGS=recompiles says why.",
    "blocking": "Take reads of device values, such as .item(), .cpu() and nonzero, out of the step.",
    "optimizer": "Use a fused optimizer (fused=True), and zero_grad(set_to_none=True).",
    "gradients": "Give DistributedDataParallel gradient_as_bucket_view=True, which spares a copy of each gradient.",
    "collectives": "Make fewer, larger collectives: each call costs the host more than a kernel's launch.",
}


def _total_s(causes: Sequence[HostCause]) -> float:
    return sum(cause.time_s for cause in causes)


def doing(cause: HostCause) -> str:
    """Empty for the small causes that were added together."""
    return cause.call or cause.operator or ("code between operators" if cause.work == "python" else "")


def host_sentences(job: TracedJob) -> str:
    """Sentences for a finding's evidence, each with a space before it."""
    causes = job.host_causes
    if not any(cause.operator or cause.call or cause.source or cause.annotation for cause in causes):
        return ""
    total_s = _total_s(causes)

    def top(places: list[tuple[str, float]], most: int) -> str:
        shown = [(name, time_s) for name, time_s in places[:most] if time_s >= _NOTICEABLE / 2 * total_s]
        return show.listing(f"{name} ({show.percent(time_s / total_s)})" for name, time_s in shown)

    inside = top(largest_by(causes, doing), 3)
    under = top(largest_by(causes, lambda one: one.source), 2) or top(largest_by(causes, lambda one: one.annotation), 2)
    return (f" Meanwhile the host is in {inside}." if inside else "") + (f" By caller: {under}." if under else "")


def _one_place(causes: Sequence[HostCause]) -> str | None:
    least_s = _LEADING * _total_s(causes)
    in_python = [cause for cause in causes if cause.work == "python"]
    for place, time_s in largest_by(in_python, lambda one: one.source)[:1]:
        if time_s >= least_s:
            return f"Speed up the host code of {place}, run it less often, or move it off this thread."
    in_operators = [cause for cause in causes if cause.work == "operators"]
    for operator, time_s in largest_by(in_operators, lambda one: one.operator)[:1]:
        if time_s >= least_s:
            share = show.percent(time_s / _total_s(causes))
            return f"Look into {operator}, whose work on the host is {share} of the wait."
    return None


def _many_small_gaps(job: TracedJob) -> str:
    names = " ".join(f"{cause.operator} {cause.source}" for cause in job.host_causes)
    if (engine := _ENGINE.search(names)) and not any(profile.graph_launches for profile in job.profiles):
        flag = "--enforce-eager" if engine[1] == "vllm" else "--disable-decode-cuda-graph or --disable-cuda-graph"
        return f"Let the engine replay CUDA graphs: drop {flag}, or capture graphs for batches of this size."
    kernels = sum(profile.kernels for profile in job.profiles)
    if not kernels or not job.busy:
        return "Launch fewer, larger kernels."
    times = (job.busy + job.shares["host"]) / job.busy
    cures = [
        f"raise the batch at least {show.number(times)} times",
        'replay the step as a CUDA graph (torch.cuda.graph, or torch.compile\'s mode="reduce-overhead")',
    ]
    first, second = cures if times <= _BATCH_CAN_GROW else cures[::-1]
    return (
        f"A kernel runs {show.duration(job.kernel_s / kernels)} on average, and the host launches one every "
        f"{show.duration((job.busy + job.shares['host']) * job.span_s / kernels)}. {show.opening(first)}, or {second}."
    )


def _long_gaps(job: TracedJob) -> str:
    if any(profile.has_stacks for profile in job.profiles):
        return "Move the host's work in the long gaps off the thread that launches kernels."
    ranges = largest_by((one for one in job.host_causes if one.work == "python"), lambda one: one.annotation)
    leads = ranges and ranges[0][1] >= _LEADING * _total_s(job.host_causes)
    where = f"under {ranges[0][0]}" if leads else "(input work outside a DataLoader, logging, garbage collection)"
    return (
        f"Find the host code in the long gaps {where}: record with with_stack=True, or wrap it in "
        "torch.profiler.record_function. Then move it off this thread."
    )


def long_gap_share(job: TracedJob) -> float:
    """Of the wait for launches, in gaps longer than LONG_GAP_S."""
    return sum(profile.long_launch_gaps_s for profile in job.profiles) / job.span_s / job.parts["launch"]


def launch_advice(job: TracedJob) -> str:
    """What is particular to this job first. The general cure follows if that leaves most of the wait."""
    causes = job.host_causes
    works_s = sorted(added({cause.work: cause.time_s} for cause in causes).items(), key=lambda pair: -pair[1])
    curable = [
        (work, time_s) for work, time_s in works_s if work in _BY_WORK and time_s >= _NOTICEABLE * _total_s(causes)
    ][:2]
    particular = [
        f"{_BY_WORK[work]} That is {show.percent(time_s / _total_s(causes))} of the wait." for work, time_s in curable
    ]
    place = _one_place(causes)
    if job.on_cpu:
        return place or "Speed up the Python between operators, or give each operator more work with a larger batch."
    if sum(time_s for _, time_s in curable) > _total_s(causes) / 2:
        return " ".join(particular)
    if long_gap_share(job) > 0.5:
        return " ".join([place or _long_gaps(job), *particular])
    return " ".join(filter(None, [_many_small_gaps(job), place, *particular]))
