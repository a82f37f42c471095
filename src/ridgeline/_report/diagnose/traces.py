"""The evidence from traces, as tables."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from ridgeline._base import show
from ridgeline._diagnose.host_advice import doing, host_sentences
from ridgeline._diagnose.job import TracedJob
from ridgeline._diagnose.kernel_findings import shapes_text
from ridgeline._diagnose.kernels import function_name, kernel_label
from ridgeline._diagnose.profile import Profile, added
from ridgeline._diagnose.verdict import Diagnosis
from ridgeline._report.render.document import Bars, Block, Bullets, Paragraph, Section, Table

_ROWS = 16
_TOP = 6
_WORTH_A_TABLE = 0.1
_PARTS = {
    "compute": "compute",
    "memory": "memory-bound kernels",
    "communication": "exposed communication",
    "transfer": "exposed copies",
    "data": "idle in the DataLoader",
    "launch": "idle behind launches",
    "synchronization": "idle in a synchronization",
    "unrecorded": "kernels not recorded",
    "pause": "idle in one long pause",
    "unexplained": "idle, unexplained",
}
_CPU_PARTS = _PARTS | {
    "compute": "operators",
    "data": "DataLoader",
    "launch": "Python",
    "unexplained": "outside any operator",
}


def _operator_label(name: str) -> str:
    return show.cut(name.rpartition("::")[2].lstrip("_").replace("scaled_dot_product_", ""), 20)


def _names(profiles: Sequence[Profile]) -> list[str]:
    devices = Counter(profile.file for profile in profiles)
    return [
        f"{one.label} dev {one.device}" if one.rank is not None and devices[one.file] > 1 else one.label
        for one in profiles
    ]


def _file_numbers(profiles: Sequence[Profile]) -> dict[int, int]:
    """By `id`, for the profiles that only their files tell apart."""
    names = _names(profiles)
    uses, files = Counter(names), {file: at for at, file in enumerate(dict.fromkeys(one.file for one in profiles), 1)}
    return {id(one): files[one.file] for name, one in zip(names, profiles, strict=True) if uses[name] > 1}


def worth_showing(run: Diagnosis, job: TracedJob, most: int) -> list[tuple[str, Profile]]:
    """The stragglers, and an even sample of the rest."""
    late = {id(straggler.profile) for straggler in run.stragglers[: most // 2]}
    stride = -(-len(job.profiles) // (most - len(late))) if len(job.profiles) > most else 1
    numbers = _file_numbers(job.profiles)
    return [
        (f"{name} [{numbers[id(profile)]}]" if id(profile) in numbers else name, profile)
        for index, (name, profile) in enumerate(zip(_names(job.profiles), job.profiles, strict=True))
        if index % stride == 0 or id(profile) in late
    ]


def _time(job: TracedJob) -> list[Block]:
    names = _CPU_PARTS if job.on_cpu else _PARTS
    bars = [(names[part], share, show.percent(share)) for part, share in job.parts.items() if share >= 0.0005]
    models = sorted({profile.name for profile in job.profiles if profile.name})
    scope = show.plural(len({profile.file for profile in job.profiles}), "trace")
    scope += f" of {show.listing(models)}" if models else ""
    scope += f", {show.duration(job.span_s)} of {'host' if job.on_cpu else 'device'} time in all."
    scope += f" A step takes {show.duration(job.step_s)}." if job.step_s else " No steps are marked."
    return [Bars(bars), Paragraph(scope)]


def _devices(run: Diagnosis, job: TracedJob) -> list[Block]:
    if len(job.profiles) < 2:
        return []
    shown, rows = worth_showing(run, job, _ROWS), []
    for label, profile in shown:
        one = TracedJob([profile])
        shares = (one.busy, one.shares["communication"], one.shares["transfer"], one.idle)
        data = "-" if profile.loader_share is None else show.percent(one.shares["data"])
        rows.append([label, str(profile.steps), show.duration(profile.span_s), *map(show.percent, shares), data])
    blocks: list[Block] = [Table(["", "Steps", "Span", "Compute", "Comm.", "Copies", "Idle", "For data"], rows)]
    numbers = _file_numbers(job.profiles)
    files = {numbers[id(profile)]: PurePath(profile.file) for _, profile in shown if id(profile) in numbers}
    if files:
        blocks.append(Bullets([f"[{number}] {PurePath(*file.parts[-2:])}" for number, file in files.items()]))
    if len(shown) < len(job.profiles):
        blocks.append(Paragraph(f"{len(shown)} of {len(job.profiles):,} are shown; --csv lists them all."))
    return blocks


def _kernels(job: TracedJob) -> list[Block]:
    if not job.kernel_s:
        return []
    top = [total for total in job.totals if total.kind not in ("copy", "collective")][:_TOP]
    rows = [
        [
            show.cut(kernel_label(total.name), 42),
            total.kind,
            show.count(total.calls),
            show.percent(total.time_s / job.kernel_s),
        ]
        for total in top
    ]
    summary = (
        f"Of kernel time, {show.percent(job.kernel_share('tensor-core'))} is on tensor cores and "
        f"{show.percent(job.kernel_share('memory-bound'))} is bound by memory."
    )
    return [Table(["Kernel", "Kind", "Calls", "Share"], rows), Paragraph(summary)]


def _operators(job: TracedJob) -> list[Block]:
    if (job.counted_share or 0) < _WORTH_A_TABLE:
        return []
    rows = [
        [
            show.cut(f"{_operator_label(one.name)} {shapes_text(one)}", 33),
            show.percent(one.time_s / job.kernel_s),
            "-" if one.family in ("elementwise", "copy", "fused") else show.number(one.flops_per_s / 1e12),
            show.count(one.bytes_per_s / 1e9),
            one.limit or "-",
            "-" if one.roofline_share is None else show.percent(one.roofline_share),
        ]
        for one in job.operators[:_TOP]
    ]
    summary = f"Shapes give the work of {show.percent(job.counted_share)} of kernel time. "
    if any(one.roofline_s for one in job.operators):
        summary += "The roofline is the data sheet's peak for the limit named."
    else:
        summary += "The catalog does not have this device, so there is no roofline."
    return [Table(["Operator and shapes", "Share", "TFLOP/s", "GB/s", "Limit", "Roofline"], rows), Paragraph(summary)]


def _host(job: TracedJob) -> list[Block]:
    total_s = sum(cause.time_s for cause in job.host_causes)
    if total_s < _WORTH_A_TABLE * job.span_s or not host_sentences(job):
        return []
    times_s = added(
        {(doing(one), one.source or one.annotation or "-"): one.time_s} for one in job.host_causes if doing(one)
    )
    rows = [
        [show.cut(what, 31), show.cut(where, 36, keep_end=True), show.percent(time_s / total_s)]
        for (what, where), time_s in sorted(times_s.items(), key=lambda pair: -pair[1])[:_TOP]
    ]
    blocks: list[Block] = [Table(["The host is in", "Called from", "Share"], rows)]
    if not any(profile.has_stacks for profile in job.profiles):
        blocks.append(Paragraph("A PyTorch trace with with_stack=True names the function and its line."))
    return blocks


def _groups(job: TracedJob) -> list[Block]:
    if len(job.groups) < 2:
        return []
    rows = [
        [
            show.cut(one.name, 30),
            show.count(one.ranks),
            one.operations[0],
            *map(show.duration, (one.time_s, one.exposed_s)),
        ]
        for one in job.groups[:_ROWS]
    ]
    return [Table(["Process group", "Ranks", "Mostly", "Time", "Exposed"], rows)]


def _collectives(job: TracedJob) -> list[Block]:
    if not job.collectives:
        return []
    rows = [
        [
            entry.operation,
            show.size(entry.size_bytes),
            show.count(entry.calls),
            show.duration(entry.time_s),
            *map(show.bandwidth, (entry.bytes_per_s, entry.peak_bytes_per_s)),
            show.known(entry.peak_bus_bytes_per_s or None, show.bandwidth),
        ]
        for entry in job.collectives[:_TOP]
    ]
    names = list(dict.fromkeys(function_name(total.name) for total in job.totals if total.kind == "collective"))
    matched = show.first_of([show.cut(name, 60) for name in names], _TOP)
    table = Table.sparse(["Operation", "Size", "Calls", "Time", "Mean", "Best", "Best, bus"], rows)
    return [*_groups(job), table, *([Paragraph(f"Counted as collectives: {matched}.")] if names else [])]


def trace_sections(run: Diagnosis, over_time: Sequence[Block] = (), by_device: Sequence[Block] = ()) -> list[Section]:
    job = run.job
    if job is None:
        return []
    return [
        Section("Where the time goes", [*_time(job), *over_time]),
        Section("Device by device", [*_devices(run, job), *by_device]),
        Section("Behind the idle time", _host(run.judged or job)),
        Section("Operators against the roofline", _operators(job)),
        Section("Top kernels", _kernels(job)),
        Section("Collectives", _collectives(job)),
    ]
