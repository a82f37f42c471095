"""One large product over and over, to see what heat and power limits do to its rate."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ridgeline._measure import nvml
from ridgeline._measure.device import Device
from ridgeline._measure.timing import Repeats, Step, calls_to_fill, time_calls

_WINDOW_S = 0.2
_LEAST_WINDOWS = 8


@dataclass(frozen=True)
class Sustained:
    precision: str
    duration_s: float
    flops_per_s: Repeats
    slowdown: float  # the share of the first quarter's rate that the last quarter has lost
    jitter: float  # how much longer than the median the 95th-percentile window takes
    clock_hz: Repeats | None
    power_w: Repeats | None
    power_limit_w: float | None
    temperature_c: Repeats | None
    throttled: dict[str, float] | None  # the share of readings, by reason; None without NVML


def sustained_steps(duration_s: float | None) -> int:
    return max(_LEAST_WINDOWS, round(duration_s / _WINDOW_S)) if duration_s else 0


def _known(values: Iterable[float | None]) -> Repeats | None:
    known = [value for value in values if value is not None]
    return Repeats.of(known) if known else None


def summarize(
    precision: str,
    window_flops: float,
    times_s: Sequence[float],
    readings: Sequence[nvml.SensorReading],
    limit_w: float | None,
) -> Sustained:
    quarter = max(1, len(times_s) // 4)
    reasons = [reading.throttling for reading in readings if reading.throttling is not None]
    counts = Counter(code for codes in reasons for code in codes)
    return Sustained(
        precision=precision,
        duration_s=sum(times_s),
        flops_per_s=Repeats.of(times_s).rate(window_flops),
        slowdown=float(1 - np.median(times_s[:quarter]) / np.median(times_s[-quarter:])),
        jitter=float(np.percentile(times_s, 95) / np.median(times_s) - 1),
        clock_hz=_known(reading.clock_hz for reading in readings),
        power_w=_known(reading.power_w for reading in readings),
        power_limit_w=limit_w,
        temperature_c=_known(reading.temperature_c for reading in readings),
        throttled={code: count / len(reasons) for code, count in counts.items()} if reasons else None,
    )


def sustain(
    device: Device, precision: str, rows: int, width: int, duration_s: float, step: Step, warnings: list[str]
) -> Sustained:
    times_s: list[float] = []
    readings = []
    with nvml.open_sensors(device.uuid) as sensors, device.products(precision, width, 2) as layer:
        if sensors is None and device.backend == "cuda":
            warnings.append(
                "NVML gave no clocks, power or temperature. It needs the driver and: pip install nvidia-ml-py"
            )
        work = layer(rows)
        work()
        calls = calls_to_fill(duration_s / sustained_steps(duration_s), time_calls(work, 3, device.wait))
        end_s = perf_counter() + duration_s
        while perf_counter() < end_s or len(times_s) < _LEAST_WINDOWS:
            start_s = perf_counter()
            for _ in range(calls):
                work()
            if sensors:  # before the wait, while the GPU is still working through its queue
                readings.append(sensors.read())
            device.wait()
            times_s.append(perf_counter() - start_s)
            step()
        limit_w = sensors.power_limit_w() if sensors else None
    return summarize(precision, 2.0 * rows * width * width * calls, times_s, readings, limit_w)
