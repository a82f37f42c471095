"""The report that nccl-tests writes with -J."""

import re

from ridgeline._base.files import JsonObject
from ridgeline._evidence.telemetry.nccl_tests import CollectiveLog, CollectiveRow, LoggedCollectives, named_operation
from ridgeline._evidence.telemetry.source import Format, Role, Source, member, objects
from ridgeline._evidence.telemetry.values import amount, ratio, whole


def _row(result: JsonObject) -> CollectiveRow | None:
    timing = member(result, "out_of_place") or member(result, "in_place")
    size_bytes, bus_bytes_per_s = whole(result.get("size")), amount(timing.get("bus_bw"), 1e9)
    # With -C the report has only the CPU's time to launch.
    time_s = amount(timing.get("time"), 1e-6) or ratio(size_bytes, amount(timing.get("alg_bw"), 1e9))
    if not (size_bytes and time_s) or bus_bytes_per_s is None:
        return None
    return CollectiveRow(size_bytes, time_s, bus_bytes_per_s)


def _run(report: JsonObject) -> LoggedCollectives:
    config = member(report, "config")
    devices = [device for device in objects(config.get("devices")) if not device.get("group")]
    # The report lists one device for each process, which may drive several.
    per_process = (whole(config.get("nthreads")) or 1) * (whole(config.get("ngpus")) or 1)
    return LoggedCollectives(
        operation=named_operation(str(report.get("args"))),
        ranks=len(devices) * per_process or None,
        nodes=len({str(device.get("hostname")) for device in devices}) or None,
        device=str(devices[0].get("device_info"))[:100] if devices else None,
        rows=tuple(filter(None, map(_row, objects(report.get("results"))))),
        wrong_values=whole(member(report, "out_of_bounds").get("count")) or 0,
        hosts=frozenset(str(device["hostname"])[:64] for device in devices if device.get("hostname")),
    )


def _read(source: Source) -> CollectiveLog:
    runs = tuple(run for run in map(_run, source.documents()) if run.rows)
    if not runs:
        raise source.error("is from nccl-tests, but holds no results.")
    return CollectiveLog(runs, over_sockets=False)


FORMAT = Format("nccl-tests", Role.BENCHMARK, re.compile(r'"aggregated_iterations" *:'), _read)
