"""Heat, a power brake and a power cap all lower the clock. Each has its own cure."""

from collections.abc import Iterator, Sequence
from functools import partial

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding, Severity
from ridgeline._diagnose.telemetry.cases import Case, Location, gather, gpu_place, gpus
from ridgeline._evidence.telemetry.evidence import Evidence, details
from ridgeline._evidence.telemetry.gpu.log import Gpu, GpuLog, Reason
from ridgeline._evidence.telemetry.values import median, ratio

_FULL_CLOCK = 0.98
_DEEP_CAP_CLOCK = 0.6  # matrix work at the stock limit commonly runs at 70 to 90% of the top clock
_AT_LIMIT = 0.98
_FAR_BELOW_LIMIT = 0.75
_SLOWED_CLOCK = 0.85
_ODD_CLOCK, _LASTING_SAMPLES = 0.65, 10
_PAST_THROTTLING_S = 60
_CLOSE_MARGIN_C = 3
_HOT_C = {"nvidia": 87, "amd": 100}  # AMD reports the hottest spot of the die
_HOT_MEMORY_C = 95
_COOLING = "Check the inlet temperature, fans and airflow. If one GPU is hotter than the rest, suspect its heat sink."


def _clock_share(gpu: Gpu, reason: Reason) -> float | None:
    return ratio(gpu.throttles[reason].clock_mhz, gpu.max_clock_mhz)


def _flagged(where: Location, gpu: Gpu, reason: Reason, severity: Severity, *more: str) -> Case:
    throttle, clock = gpu.throttles[reason], _clock_share(gpu, reason)
    figures = ["flagged" if gpu.samples == 1 else f"flagged in {show.percent(throttle.share)} of samples"]
    if throttle.clock_mhz:
        top = f" of {show.number(gpu.max_clock_mhz)}" if clock else ""
        figures.append(f"clock {show.number(throttle.clock_mhz)}{top} MHz")
    if clock and clock >= _FULL_CLOCK and gpu.samples == 1:
        severity, more = "note", (*more, "so not slowed when sampled")
    # At most, all work scales with the clock.
    speedup = 1 / (1 - throttle.share + throttle.share * clock) if clock and clock > 0 and throttle.under_load else None
    return Case(where, ", ".join(filter(None, [*figures, *more])), severity, speedup)


def _temperature(gpu: Gpu) -> str:
    return "" if gpu.max_temperature_c is None else f"up to {show.number(gpu.max_temperature_c)} C"


def _now_or_earlier(reason: Reason, severity: Severity, where: Location, gpu: Gpu) -> Case | None:
    if gpu.throttled(reason):
        return _flagged(where, gpu, reason, severity, _temperature(gpu))
    if (time_s := gpu.throttled_s.get(reason, 0)) < _PAST_THROTTLING_S:
        return None
    return Case(where, f"not now, but for {show.duration(time_s)} since the driver loaded", "note")


def _unexplained(where: Location, gpu: Gpu) -> Case | None:
    if gpu.throttled("hw_slowdown") and not gpu.throttled("thermal") and not gpu.throttled("power_brake"):
        return _flagged(where, gpu, "hw_slowdown", "warning", _temperature(gpu))
    return None


def _cap_below_limit(where: Location, gpu: Gpu) -> Case | None:
    """The driver's own cap holds the power at the limit. One that acts far below it comes from elsewhere."""
    if not (gpu.throttled("power_cap") and gpu.throttles["power_cap"].under_load):
        return None
    drawn = ratio(gpu.busy_power_w or gpu.max_power_w, gpu.power_limit_w) or 1
    mostly = gpu.throttles["power_cap"].share > 0.5 and (_clock_share(gpu, "power_cap") or 1) < _SLOWED_CLOCK
    if drawn >= _FAR_BELOW_LIMIT or not mostly:
        return None
    power = f"drawing {show.power(gpu.busy_power_w or gpu.max_power_w)} of {show.power(gpu.power_limit_w)}"
    return _flagged(where, gpu, "power_cap", "warning", power)


def _cap(where: Location, gpu: Gpu) -> Case | None:
    if _cap_below_limit(where, gpu):
        return None
    lowered = (ratio(gpu.power_limit_w, gpu.default_power_limit_w) or 1) < _AT_LIMIT
    limit = f"limit {show.power(gpu.power_limit_w)}" if gpu.power_limit_w else ""
    limit += f" (stock {show.power(gpu.default_power_limit_w)})" if lowered else ""
    if gpu.throttled("power_cap"):
        deep = (_clock_share(gpu, "power_cap") or 1) < _DEEP_CAP_CLOCK
        alarm = gpu.throttles["power_cap"].under_load and (lowered or deep)
        drawn = f"up to {show.power(gpu.max_power_w)}" if gpu.max_power_w else ""
        return _flagged(where, gpu, "power_cap", "warning" if alarm else "note", drawn, limit)
    if gpu.throttled("power_cap") is None and (ratio(gpu.busy_power_w, gpu.power_limit_w) or 0) >= _AT_LIMIT:
        return Case(where, f"{show.power(gpu.busy_power_w)} while busy, {limit}", "warning" if lowered else "note")
    return None


def _hot(where: Location, gpu: Gpu) -> Case | None:
    if gpu.throttled("thermal"):
        return None
    if (gpu.max_memory_temperature_c or 0) >= _HOT_MEMORY_C:
        return Case(where, f"memory at up to {show.number(gpu.max_memory_temperature_c)} C")
    if gpu.thermal_margin_c is None:
        return Case(where, _temperature(gpu)) if (gpu.max_temperature_c or 0) >= _HOT_C[gpu.vendor] else None
    if gpu.thermal_margin_c <= _CLOSE_MARGIN_C:
        margin = f"{show.number(gpu.thermal_margin_c)} C from its limit"
        return Case(where, ", ".join(filter(None, [_temperature(gpu), margin])))
    return None


_thermal = partial(_now_or_earlier, "thermal", "warning")
_brake = partial(_now_or_earlier, "power_brake", "critical")
_CHECKS = (
    (
        _brake,
        "power-brake",
        "The server's power brake has been applied to {count}.",
        "This is the power supply, not heat. Look in the BMC's event log for a failed or unplugged supply, "
        "and drain the node until the brake clears.",
    ),
    (_thermal, "thermal-throttle", "Thermal throttling was flagged on {count}.", _COOLING),
    (
        _unexplained,
        "hardware-slowdown",
        "A hardware slowdown holds back {count}, and the file does not say whether for heat or for power.",
        "To tell which, record: nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER",
    ),
    (
        _cap_below_limit,
        "power-cap",
        "A power cap slows {count} far below the power limit, which is not normal.",
        "Look for a cap that the server sets: its BMC's power policy, a supply or cable that it does not trust, or "
        "old firmware. nvidia-smi -q -d POWER shows the limit in force.",
    ),
    (
        _cap,
        "power-cap",
        "The power limit caps the clock of {count}.",
        "At the stock limit this is normal for heavy work. If the limit was lowered, and supply and cooling allow, "
        "raise it with nvidia-smi -pl WATTS or amd-smi set --power-cap WATTS.",
    ),
    (_hot, "hot-gpu", "Heat is close to slowing {count}.", _COOLING),
)


def _behind_their_peers(evidence: Sequence[Evidence]) -> Iterator[Case]:
    """With no reason flagged. A GPU that only waits for the others runs at its top clock, so the gap must be wide."""
    for file, log in details(evidence, GpuLog):
        busy = [gpu for gpu in log.gpus if gpu.busy_samples >= _LASTING_SAMPLES]
        usual_mhz = {
            name: median(gpu.busy_clock_mhz for gpu in busy if gpu.name == name) for name in {gpu.name for gpu in busy}
        }
        for gpu in busy:
            share = ratio(gpu.busy_clock_mhz, usual_mhz[gpu.name]) or 1
            if share < _ODD_CLOCK and not any(map(gpu.throttled, gpu.throttles)):
                figures = (
                    f"{show.number(gpu.busy_clock_mhz)} MHz while busy, against {show.number(usual_mhz[gpu.name])}"
                )
                yield Case(gpu_place(file, gpu, evidence), figures, max_speedup=1 / share)


def findings(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    seen = gpus(evidence)
    yield from gather(
        "slow-clock",
        "The clock of {count} is far below the others'.",
        "nvidia-smi -q -d PERFORMANCE,CLOCK gives the reason; nvidia-smi -rgc frees a clock that was locked.",
        _behind_their_peers(evidence),
    )
    for check, code, message, advice in _CHECKS:
        yield from gather(code, message, advice, (check(where, gpu) for where, gpu in seen))
