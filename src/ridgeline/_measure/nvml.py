"""An NVIDIA GPU's clock, power, temperature and reasons for slowing. It only reads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ridgeline._base import host

# NVML's nvmlClocksEventReason bits, under the codes that `diagnose` gives them.
_REASONS = {"power-cap": 0x04, "thermal-throttle": 0x20 | 0x40, "power-brake": 0x80}
_HARDWARE_SLOWDOWN, _ITS_CAUSES = 0x08, 0x40 | 0x80


@dataclass(frozen=True)
class SensorReading:
    """None where the board does not report the figure."""

    clock_hz: float | None
    power_w: float | None
    temperature_c: float | None
    throttling: tuple[str, ...] | None


def throttle_codes(bits: int) -> tuple[str, ...]:
    codes = tuple(code for code, mask in _REASONS.items() if bits & mask)
    return (*codes, "hardware-slowdown") if bits & _HARDWARE_SLOWDOWN and not bits & _ITS_CAUSES else codes


class Sensors:
    def __init__(self, library: Any, handle: object) -> None:
        self.library, self.handle = library, handle

    def _ask(self, names: str, *arguments: object, scale: float = 1) -> Any:
        """The answer of the first call that this library and this driver both have."""
        for name in names.split():
            with suppress(AttributeError, self.library.NVMLError):
                return getattr(self.library, f"nvmlDeviceGet{name}")(self.handle, *arguments) * scale
        return None

    def read(self) -> SensorReading:
        bits = self._ask("CurrentClocksEventReasons CurrentClocksThrottleReasons")
        return SensorReading(
            clock_hz=self._ask("ClockInfo", self.library.NVML_CLOCK_SM, scale=1e6),
            power_w=self._ask("PowerUsage", scale=1e-3),
            temperature_c=self._ask("TemperatureV Temperature", self.library.NVML_TEMPERATURE_GPU),
            throttling=None if bits is None else throttle_codes(bits),
        )

    def power_limit_w(self) -> float | None:
        return self._ask("EnforcedPowerLimit", scale=1e-3)


@contextmanager
def _started() -> Iterator[Any]:
    """The library, or None without it or without a driver."""
    if not host.installed("pynvml"):
        yield None
        return
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        yield pynvml
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _tried(library: Any, call: Callable[[], Any]) -> Any:
    try:
        return call() if library else None
    except library.NVMLError:
        return None


@contextmanager
def open_sensors(uuid: str | None) -> Iterator[Sensors | None]:
    """By UUID: NVML numbers every GPU, and CUDA only the visible ones, in another order."""
    if uuid is None:
        yield None
        return
    with _started() as library:
        handle = _tried(library, lambda: library.nvmlDeviceGetHandleByUUID(uuid))
        yield None if handle is None else Sensors(library, handle)


def driver_version() -> str | None:
    with _started() as library:
        return _tried(library, lambda: library.nvmlSystemGetDriverVersion())
