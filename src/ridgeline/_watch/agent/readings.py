"""Counters of the process, of its node and of its GPU. A figure that this system does not give is left out."""

from __future__ import annotations

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

_SECTOR_BYTES = 512
_INFINIBAND_WORD_BYTES = 4
_NVML_CLOCK_SM, _NVML_TEMPERATURE_GPU = 1, 0
_NVML_FIGURES = {  # the call, its arguments, and the scale
    "power_w": ("PowerUsage", (), 1e-3),
    "power_limit_w": ("EnforcedPowerLimit", (), 1e-3),
    "default_power_limit_w": ("PowerManagementDefaultLimit", (), 1e-3),
    "temperature_c": ("Temperature", (_NVML_TEMPERATURE_GPU,), 1),
    "clock_mhz": ("ClockInfo", (_NVML_CLOCK_SM,), 1),
    "max_clock_mhz": ("MaxClockInfo", (_NVML_CLOCK_SM,), 1),
}


def read_proc(name: str) -> str:
    try:
        descriptor = os.open(f"/proc/{name}", os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 8192), b"")).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def _field(text: str, name: str) -> int | None:
    match = re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else None


def process_reading(thread: int | None) -> dict[str, object]:
    pages, scheduler = read_proc("self/statm").split(), read_proc(f"self/task/{thread}/schedstat").split()
    times = os.times()
    return {
        "resident_bytes": int(pages[1]) * os.sysconf("SC_PAGE_SIZE") if pages else None,
        "cpu_s": round(times.user + times.system, 3),
        "core_wait_s": round(int(scheduler[1]) / 1e9, 3) if scheduler else None,
    }


def written_bytes() -> int:
    return _field(read_proc("self/io"), "wchar") or 0


def _disk_bytes() -> tuple[int, int] | None:
    """Of whole physical disks, since partitions and volumes count the same bytes again."""
    rows = [line.split() for line in read_proc("diskstats").splitlines()]
    disks = [row for row in rows if len(row) > 9 and Path("/sys/block", row[2], "device").exists()]
    if not disks:
        return None
    return sum(int(row[5]) for row in disks) * _SECTOR_BYTES, sum(int(row[9]) for row in disks) * _SECTOR_BYTES


def _network_bytes() -> tuple[int, int] | None:
    rows = [line.replace(":", " ").split() for line in read_proc("net/dev").splitlines()[2:]]
    links = [row for row in rows if row[0] != "lo" and not Path("/sys/class/net", row[0], "master").exists()]
    return (sum(int(row[1]) for row in links), sum(int(row[9]) for row in links)) if links else None


def _rdma_bytes() -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        ports = list(Path("/sys/class/infiniband").glob("*/ports/*/counters"))
        received, sent = (
            sum(int((port / f"port_{way}_data").read_text()) for port in ports) for way in ("rcv", "xmit")
        )
        return (received * _INFINIBAND_WORD_BYTES, sent * _INFINIBAND_WORD_BYTES) if ports else None
    return None


def node_reading() -> dict[str, object]:
    ticks = [int(word) for word in read_proc("stat").partition("\n")[0].split()[1:9]]
    available_kib = _field(read_proc("meminfo"), "MemAvailable")
    return {
        "cpu_ticks": (sum(ticks) - sum(ticks[3:5]), sum(ticks)) if ticks else None,  # busy, and all
        "available_bytes": None if available_kib is None else available_kib * 1024,
        "disk_bytes": _disk_bytes(),
        "network_bytes": _network_bytes(),
        "rdma_bytes": _rdma_bytes(),
    }


class GpuSensors:
    """One GPU, through the driver's own NVML. It only reads. Raises OSError without the driver or the GPU."""

    def __init__(self, uuid: str) -> None:
        self.library, self.handle, self.uuid = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), uuid
        find = self.library.nvmlDeviceGetHandleByUUID
        if self.library.nvmlInit_v2() or find(ctypes.c_char_p(uuid.encode()), ctypes.byref(self.handle)):
            raise OSError(f"NVML does not know {uuid}")
        name = ctypes.create_string_buffer(96)
        self._ask("Name", name, ctypes.c_uint(len(name)))
        self.name = name.value.decode(errors="replace")

    def _ask(self, name: str, *arguments: object) -> bool:
        call = getattr(self.library, f"nvmlDeviceGet{name}", None)
        return call is not None and call(self.handle, *arguments) == 0

    def read(self) -> dict[str, object]:
        figures: dict[str, float] = {}
        value, pair, bits = ctypes.c_uint(), (ctypes.c_uint * 2)(), ctypes.c_ulonglong()
        for key, (name, arguments, scale) in _NVML_FIGURES.items():
            if self._ask(name, *arguments, ctypes.byref(value)):
                figures[key] = round(value.value * scale, 1)
        if self._ask("UtilizationRates", ctypes.byref(pair)):
            figures["utilization_pct"], figures["memory_pct"] = pair
        if any(self._ask(f"CurrentClocks{word}Reasons", ctypes.byref(bits)) for word in ("Event", "Throttle")):
            figures["reasons"] = bits.value
        return {"uuid": self.uuid, "name": self.name, "figures": figures}
