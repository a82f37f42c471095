"""Utilization says only that a kernel was running. Power and tensor activity say whether it was working."""

from collections.abc import Iterator, Sequence

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.telemetry.cases import Case, Location, gather, gpu_place, gpus, the_device
from ridgeline._evidence.telemetry.evidence import Evidence, details
from ridgeline._evidence.telemetry.gpu.log import Gpu, GpuLog
from ridgeline._evidence.telemetry.values import ratio
from ridgeline._spec.catalog_entries import in_catalog

_LOW_POWER = 0.3
_QUIET_MEMORY_PCT = 20
_QUIET_TENSOR_SHARE = 0.05
_LOW_UTILIZATION_PCT = 70
_ENOUGH_SAMPLES = 10
_IDLE_END_SHARE = 0.1


def _waiting(gpu: Gpu, device: str | None) -> str | None:
    """The figures that show a busy GPU to be doing little."""
    if not gpu.busy_samples or any(gpu.throttled(reason) for reason in ("thermal", "power_brake", "hw_slowdown")):
        return None
    accelerator = in_catalog(gpu.name or device)
    limit_w = gpu.power_limit_w or (accelerator.tdp_w if accelerator else None)
    if (ratio(gpu.final_busy_power_w, limit_w) or 1) < _LOW_POWER <= (ratio(gpu.max_power_w, limit_w) or 0) / 2:
        fall = f"from {show.power(gpu.max_power_w)} to {show.power(gpu.final_busy_power_w)}"
        return f"still busy at the end of the log, but power fell {fall}"
    moving_data = (gpu.busy_memory_pct or 0) >= _QUIET_MEMORY_PCT
    if gpu.busy_samples < gpu.working_samples / 2 or moving_data or (gpu.busy_tensor_share or 0) >= _QUIET_TENSOR_SHARE:
        return None
    if (power := ratio(gpu.busy_power_w, limit_w)) is not None:
        return f"busy at {show.power(gpu.busy_power_w)} of {show.power(limit_w)}" if 0 < power < _LOW_POWER else None
    if gpu.busy_tensor_share is not None and gpu.busy_memory_pct is not None:
        return f"busy with tensor cores {show.percent(gpu.busy_tensor_share)} active and memory nearly idle"
    return None


def _waiting_cases(evidence: Sequence[Evidence]) -> Iterator[Case]:
    device = the_device(evidence)
    for file, log in details(evidence, GpuLog):
        waiting = [(gpu, figures) for gpu in log.gpus if (figures := _waiting(gpu, device))]
        flagged = {id(gpu) for gpu, _ in waiting}
        others = [gpu for gpu in log.gpus if id(gpu) not in flagged]
        for number, (gpu, figures) in enumerate(waiting):
            if number == 0 and len(waiting) > 1 and len(others) == 1:
                figures += f"; GPU {others[0].label} alone differs, and is the likely one that the rest wait for"
            yield Case(gpu_place(file, gpu, evidence), figures, category="communication" if len(waiting) > 1 else None)


def starved(gpu: Gpu) -> bool:
    return gpu.working_samples >= _ENOUGH_SAMPLES and 0 < (gpu.working_utilization_pct or 0) < _LOW_UTILIZATION_PCT


def _starved_case(where: Location, gpu: Gpu) -> Case:
    share = (gpu.working_utilization_pct or 0) / 100
    return Case(where, f"a kernel ran {show.percent(share)} of the time that the job did", "note", 1 / share)


def _idle_cases(evidence: Sequence[Evidence]) -> Iterator[Case]:
    for file, log in details(evidence, GpuLog):
        if any(gpu.working_samples >= _ENOUGH_SAMPLES and not gpu.idle_end_samples for gpu in log.gpus):
            for gpu in log.gpus:
                if gpu.idle or gpu.idle_end_samples >= max(_ENOUGH_SAMPLES, _IDLE_END_SHARE * gpu.samples):
                    last = "throughout" if gpu.idle else f"for its last {show.plural(gpu.idle_end_samples, 'sample')}"
                    yield Case(gpu_place(file, gpu, evidence), f"idle {last}", "note")


def findings(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    yield from gather(
        "busy-waiting",
        "High utilization at low power suggests waiting, not work, on {count}.",
        "A GPU that waits in a collective reads 100% busy; tiny kernels do too. If the job has hung, run py-spy dump "
        "on the rank that differs. If it is only slow, record a profiler trace of every rank.",
        _waiting_cases(evidence),
    )
    yield from gather(
        "low-utilization",
        "Work reaches {count} only part of the time.",
        "In a training job, the usual cause is the data loader or the host; a profiler trace tells which. In a server, "
        "it may be light traffic.",
        (_starved_case(where, gpu) for where, gpu in gpus(evidence) if starved(gpu)),
    )
    yield from gather(
        "idle-gpu",
        "While others work on, there is no work on {count}.",
        "If the job should be using them, see whether its ranks are alive, and whether it was started on every GPU.",
        _idle_cases(evidence),
    )
