"""Turns a monitor's samples into one summary for each GPU."""

import math
import re
import sys
from array import array
from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline._base.arrays import Array
from ridgeline._base.tables import InputTable, parse_table
from ridgeline._evidence.telemetry.gpu.log import Gpu, GpuLog, Reason, Throttle
from ridgeline._evidence.telemetry.source import Format, Role, Source
from ridgeline._evidence.telemetry.values import figure, largest, smallest, total, whole

Names = Mapping[str, Sequence[str]]  # for each field, a tool's names for it, best first
Records = Callable[[Source], Iterable[Mapping[str, str]]]
Mask = NDArray[np.bool_]

IDENTITY = ("host", "index", "bus", "uuid")
TEXTS = (*IDENTITY, "name", "driver", "firmware", "cuda")
BUSY_PCT = 90
_LOADED_PCT = 50
_WORKING_PCT = 5
_FINAL_SAMPLES = 30
_UNITS = {"w": "W", "pct": "%", "mhz": "MHz", "us": "us", "c": "C"}  # by the last word of a field
_UNKNOWN = ("", "n/a", "[n/a]", "unknown", "[not supported]", "[unknown error]")
# Each reason's bits in NVML's mask, its flags, and its counters of time.
_REASONS: dict[Reason, tuple[int, tuple[str, ...], tuple[str, ...]]] = {
    "thermal": (0x60, ("sw_thermal", "hw_thermal", "memory_thermal"), ("sw_thermal_us", "hw_thermal_us")),
    "power_brake": (0x80, ("power_brake",), ("power_brake_us",)),
    "power_cap": (0x04, ("power_cap",), ("power_cap_us",)),
    "hw_slowdown": (0x08, ("hw_slowdown",), ()),
}


def from_records(source: Source, vendor: str, records: Iterable[Mapping[str, str]], names: Names) -> GpuLog:
    """A record is one sample of one GPU, under the tool's own names."""
    texts: dict[str, list[str]] = {field: [] for field in names if field in TEXTS}
    figures = {field: array("d") for field in names if field not in TEXTS}
    for record in records:
        for field, cells in texts.items():
            cells.append(sys.intern(next((record[name] for name in names[field] if name in record), "")))
        for field, values in figures.items():
            for name in names[field]:
                if name in record and (value := figure(record[name])) is not None:
                    values.append(value)
                    break
            else:
                values.append(math.nan)
    return summarise(source, vendor, texts, {field: np.array(values) for field, values in figures.items()})


def monitor(kind: str, vendor: str, names: Names, signature: str | re.Pattern[str], records: Records) -> Format:
    def read(source: Source) -> GpuLog:
        return from_records(source, vendor, records(source), names)

    return Format(kind, Role.GPU_MONITOR, re.compile(signature), read)


def csv_monitor(kind: str, vendor: str, names: Names, header: str) -> Format:
    def read(source: Source) -> GpuLog:
        table = parse_table(source.text, source.name, list(chain(*names.values())), recorded=True)
        source.warnings += table.warnings
        return summarise(source, vendor, *table_columns(table, names))

    return Format(kind, Role.GPU_MONITOR, re.compile(header, re.MULTILINE), read)


def table_columns(table: InputTable, names: Names) -> tuple[dict[str, list[str]], dict[str, Array]]:
    """The texts and figures of a table that was read with a column for each of the tool's names."""
    texts: dict[str, list[str]] = {}
    figures: dict[str, Array] = {}
    for field, spellings in names.items():
        unit = _UNITS.get(field.rpartition("_")[2])
        for name in filter(table.__contains__, reversed(spellings)):
            if field in TEXTS:
                texts[field] = list(map(sys.intern, table.text(name)))
                continue
            if unit:
                values = table.numbers(name, unit=unit, lenient=True)
            else:
                values = np.array(list(map(figure, table.text(name))), np.float64)
            figures[field] = np.where(np.isnan(values), figures.get(field, math.nan), values)
    return texts, figures


def summarise(source: Source, vendor: str, texts: Mapping[str, list[str]], figures: Mapping[str, Array]) -> GpuLog:
    count = max([0, *map(len, texts.values()), *map(len, figures.values())])
    figures = {field: values for field, values in figures.items() if not np.isnan(values).all()}
    if not count or not (figures or any(any(texts.get(field, ())) for field in ("name", "driver", "firmware"))):
        raise source.error("holds no readings of any GPU.")
    rows_of: dict[tuple[str, ...], list[int]] = {}
    identities = zip(*(texts.get(field) or [""] * count for field in IDENTITY), strict=True)
    for row, identity in enumerate(identities):
        rows_of.setdefault(identity, []).append(row)
    nameless = ("",) * len(IDENTITY)
    if len(rows_of) > 1 and nameless in rows_of:  # a row of units, or one that lost its start
        source.warn_lost(len(rows_of.pop(nameless)), "row")
    gpus = []
    last_of_host = {identity[0]: rows for identity, rows in sorted(rows_of.items(), key=lambda entry: entry[1][-1])}
    for place, (identity, rows) in enumerate(rows_of.items()):
        described = {field: _last_text(cells, rows) for field, cells in texts.items()}
        chosen = np.array(rows)
        series = _Series({field: values[chosen] for field, values in figures.items()}, len(rows))
        gpus.append(_gpu(vendor, place, described, series, _missed_at_the_end(rows, last_of_host[identity[0]])))
    if "power_w" not in figures and "utilization_pct" in figures:
        source.warn("has no power reading, so real work cannot be told from waiting.")
    return GpuLog(tuple(gpus), cuda=_last_text(texts["cuda"], range(count)) if "cuda" in texts else None)


def _missed_at_the_end(rows: list[int], peers_rows: list[int]) -> int:
    """Only where the two took turns. A file that lists one GPU after another says nothing of when each ended."""
    before, follows_in_a_turn = bisect(peers_rows, rows[-1]), peers_rows[0] > rows[0]
    return len(peers_rows) - before - follows_in_a_turn if before > 1 and len(rows) > 1 else 0


def _last_text(cells: list[str], rows: Sequence[int]) -> str | None:
    return next((cells[row][:100] for row in reversed(rows) if cells[row].lower() not in _UNKNOWN), None)


class _Series:
    """One GPU's figures. NaN is a missing sample."""

    def __init__(self, figures: dict[str, Array], count: int) -> None:
        self.figures, self.count = figures, count

    def __getitem__(self, field: str) -> Array:
        return self.figures[field] if field in self.figures else np.full(self.count, math.nan)

    def reduce(self, how: Callable[[Array], Any], field: str, where: Mask | slice = slice(None)) -> float | None:
        if field not in self.figures:
            return None
        values = self[field][where]
        values = values[~np.isnan(values)]
        return float(how(values)) if len(values) else None

    def max(self, field: str) -> float | None:
        return self.reduce(np.ndarray.max, field) if field in self.figures else None

    def summed(self, *fields: str) -> int | None:
        return whole(total(map(self.max, fields)))


def _throttle(series: _Series, reason: Reason, loaded: Mask) -> Throttle | None:
    bits, flags, counters = _REASONS[reason]
    if series.figures.keys().isdisjoint(("reasons", *flags, *counters)):
        return None
    mask = series["reasons"]
    signs = [np.where(np.isnan(mask), math.nan, np.nan_to_num(mask).astype(np.int64) & bits)]
    signs += [series[flag] for flag in flags]
    if np.isnan(signs).all():  # a counter that grows says the same as a flag
        signs += [np.diff(series[counter], prepend=math.nan) for counter in counters]
    if np.isnan(signs).all():
        return None
    flagged: Mask = np.logical_or.reduce(np.array(signs) > 0)
    under_load = bool((flagged & loaded).any())
    among = loaded if under_load else np.ones(series.count, bool)
    return Throttle(float(flagged[among].mean()), series.reduce(np.median, "clock_mhz", flagged & among), under_load)


def _working(utilization_pct: Array) -> slice:
    (rows,) = np.nonzero(utilization_pct > _WORKING_PCT)
    return slice(rows[0], rows[-1] + 1) if len(rows) else slice(None)


def _gpu(vendor: str, place: int, described: Mapping[str, str | None], series: _Series, missed: int) -> Gpu:
    utilization_pct = series["utilization_pct"]
    busy, working = utilization_pct >= BUSY_PCT, _working(utilization_pct)
    limit_w = series.reduce(np.min, "power_limit_w") or None
    drawing = series["power_w"] >= 0.5 * (limit_w or math.inf)  # with MIG on, power is the only sign of load
    loaded = np.where(np.isnan(utilization_pct), drawing, utilization_pct >= _LOADED_PCT)
    ends_busy = series.count >= 2 * _FINAL_SAMPLES and busy[-_FINAL_SAMPLES:].all()
    hottest_c, slowdown_c = series.max("temperature_c"), series.max("slowdown_c")
    below_slowdown_c = slowdown_c - hottest_c if hottest_c and slowdown_c else None
    throttles = {reason: _throttle(series, reason, loaded) for reason in _REASONS}
    counters_us = {reason: largest(map(series.max, counters)) for reason, (_, _, counters) in _REASONS.items()}
    xids = series["xid"]
    return Gpu(
        label=described.get("index") or described.get("bus") or str(place),
        vendor=vendor,
        host=described.get("host"),
        name=described.get("name"),
        driver=described.get("driver"),
        firmware=described.get("firmware"),
        samples=series.count,
        max_temperature_c=hottest_c,
        max_memory_temperature_c=series.max("memory_temperature_c") or None,
        thermal_margin_c=smallest([series.reduce(np.min, "margin_c"), below_slowdown_c]),
        max_power_w=series.max("power_w"),
        power_limit_w=limit_w,
        default_power_limit_w=series.max("default_power_limit_w"),
        max_clock_mhz=largest([series.max("max_clock_mhz"), series.max("clock_mhz") if series.count > 1 else None]),
        max_utilization_pct=series.max("utilization_pct"),
        working_utilization_pct=series.reduce(np.mean, "utilization_pct", working),
        working_samples=int((utilization_pct[working] > _WORKING_PCT).sum()),
        busy_samples=int(busy.sum()),
        busy_power_w=series.reduce(np.median, "power_w", busy),
        idle_end_samples=int(series.count - (working.stop or series.count)),
        missed_end_samples=missed,
        busy_clock_mhz=series.reduce(np.median, "clock_mhz", busy),
        busy_tensor_share=series.reduce(np.median, "tensor_share", busy),
        busy_memory_pct=series.reduce(np.median, "memory_pct", busy),
        final_busy_power_w=series.reduce(np.max, "power_w", slice(-_FINAL_SAMPLES, None)) if ends_busy else None,
        throttles={reason: throttle for reason, throttle in throttles.items() if throttle},
        throttled_s={reason: time_us / 1e6 for reason, time_us in counters_us.items() if time_us},
        pcie_width=whole(series.reduce(np.min, "pcie_width", series["pcie_width"] > 0)),
        pcie_max_width=whole(series.max("pcie_max_width")),
        loaded_pcie_generation=whole(series.reduce(np.median, "pcie_generation", loaded)),
        pcie_max_generation=whole(series.max("pcie_max_generation")),
        corrected_errors=series.summed("corrected", "sram_corrected"),
        uncorrected_errors=series.summed("uncorrected", "sram_uncorrected", "sram_parity"),
        repair_pending=bool(series.summed("remap_pending", "retirement_pending")),
        repair_failed=bool(series.max("remap_failed")),
        xids=tuple(reversed(dict.fromkeys(int(code) for code in xids[xids > 0][::-1]))),
    )
