"""What a monitor saw of each GPU. None means that it did not record the figure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ridgeline._evidence.telemetry.evidence import Facts
from ridgeline._evidence.telemetry.values import largest, mean, names, smallest, total

Reason = Literal["thermal", "power_brake", "power_cap", "hw_slowdown"]


@dataclass(frozen=True)
class Throttle:
    share: float  # of the samples under load, or of all where there was no load; 0 if never flagged
    clock_mhz: float | None = None  # the median while flagged
    under_load: bool = False


@dataclass(frozen=True, kw_only=True)
class Gpu:
    label: str
    vendor: str
    host: str | None
    name: str | None
    driver: str | None
    firmware: str | None
    samples: int
    max_temperature_c: float | None
    max_memory_temperature_c: float | None
    thermal_margin_c: float | None  # the least distance to the point of slowdown
    max_power_w: float | None
    power_limit_w: float | None
    default_power_limit_w: float | None
    max_clock_mhz: float | None  # as rated, else the highest seen
    max_utilization_pct: float | None
    working_utilization_pct: float | None  # the mean from the first sample with work to the last
    working_samples: int
    busy_samples: int
    idle_end_samples: int  # after the last with work
    missed_end_samples: int = 0  # that its host's other GPUs have after its last
    busy_power_w: float | None  # this and the next three are medians over the busy samples
    busy_clock_mhz: float | None
    busy_tensor_share: float | None
    busy_memory_pct: float | None
    final_busy_power_w: float | None  # where the log ends in a long busy stretch, as a hung job's does
    throttles: Mapping[Reason, Throttle]  # only the reasons that were recorded
    throttled_s: Mapping[Reason, float]  # since the driver loaded
    pcie_width: int | None  # the narrowest seen
    pcie_max_width: int | None
    loaded_pcie_generation: int | None  # idle links drop to generation 1 to save power
    pcie_max_generation: int | None
    corrected_errors: int | None
    uncorrected_errors: int | None
    repair_pending: bool
    repair_failed: bool
    xids: tuple[int, ...]
    xid_causes: Mapping[int, int] = field(default_factory=dict)  # of those that name an earlier one as their cause

    @property
    def idle(self) -> bool:
        return self.max_utilization_pct is not None and not self.working_samples

    def throttled(self, reason: Reason) -> bool | None:
        return self.throttles[reason].share > 0 if reason in self.throttles else None


@dataclass(frozen=True)
class GpuLog:
    gpus: tuple[Gpu, ...]
    counted: bool = True  # False where the file does not tell its GPUs apart
    cuda: str | None = None  # the newest version that the driver runs

    def facts(self) -> Facts:
        gpus = self.gpus
        thermal = self._throttled("thermal")
        narrowest = min(gpus, key=lambda gpu: (gpu.pcie_width or 1e9) / (gpu.pcie_max_width or 16))
        return {
            "gpus": len(gpus) if self.counted else None,
            "device": names(gpu.name for gpu in gpus),
            "driver": names(gpu.driver for gpu in gpus),
            "samples": max(gpu.samples for gpu in gpus),
            "max_temperature_c": largest(gpu.max_temperature_c for gpu in gpus),
            "max_power_w": largest(gpu.max_power_w for gpu in gpus),
            "power_limit_w": smallest(gpu.power_limit_w for gpu in gpus),
            "max_utilization_pct": largest(gpu.max_utilization_pct for gpu in gpus),
            "mean_utilization_pct": mean(gpu.working_utilization_pct for gpu in gpus),
            "thermal_throttled": None if thermal is None else thermal > 0,
            "power_brake_gpus": self._throttled("power_brake"),
            "power_capped_gpus": self._throttled("power_cap"),
            "pcie_width": narrowest.pcie_width,
            "pcie_max_width": narrowest.pcie_max_width,
            "uncorrected_errors": total(gpu.uncorrected_errors for gpu in gpus),
            "last_xid": next((gpu.xids[-1] for gpu in gpus if gpu.xids), None),
        }

    def _throttled(self, reason: Reason) -> int | None:
        return total(gpu.throttled(reason) for gpu in self.gpus)
