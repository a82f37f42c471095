"""Chooses a file's reader by its content. To add a format, put a module with a `Format` in this package."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.units import MIB
from ridgeline._evidence.telemetry.evidence import Detail, Evidence
from ridgeline._evidence.telemetry.gpu.hosts import read_hosts, split_by_host
from ridgeline._evidence.telemetry.job_log.log import KERNEL_MARK, job_marks, looks_like_a_log, read_job_log
from ridgeline._evidence.telemetry.job_log.scan import Scan, scan
from ridgeline._evidence.telemetry.software import SoftwareVersions
from ridgeline._evidence.telemetry.source import Format, Role, Source, load, without_colours
from ridgeline._evidence.telemetry.step_times import read_steps

_START_CHARACTERS = MIB // 4
_LOG_START_BYTES = 32 * MIB  # thousands of ranks can print this much before the first step
_STEP_CHARACTERS = 2 * MIB
_JOB_LOG = "job-log"


@cache
def all_formats() -> list[Format]:
    modules = (import_module(found.name) for found in walk_packages([str(Path(__file__).parent)], f"{__package__}."))
    declared = [value for module in modules for value in vars(module).values() if isinstance(value, Format)]
    return sorted(declared, key=lambda entry: entry.role)


def read_telemetry(path: Path, name: str | None = None) -> Evidence | None:
    """None if the file is in no known format, and no log. InputError if it is in one, and holds nothing usable."""
    source = load(path, name or str(path), _LOG_START_BYTES)
    if source is None or '"traceEvents"' in source.text[:_START_CHARACTERS]:
        return None
    scanned = scan(path, job_marks())
    job = read_job_log(scanned, source.text)
    source = _enough_of(source, path, scanned)
    formats = _recognise(source.text) or _labelled_monitor(source)
    found, errors = _read_each(source, formats)
    if formats and formats[0].kind not in found and not job.faults:
        raise errors[0]
    if all(entry.role is Role.ASIDE for entry in formats) and (steps := read_steps(_ends(source))):
        found = {steps.kind: steps, **found}
        if len(source.text) > 2 * _STEP_CHARACTERS:
            source.warn(f"its step times come from its first and last {show.binary_size(_STEP_CHARACTERS)}.")
    if job.faults and all(isinstance(detail, SoftwareVersions) for detail in found.values()):
        found = {_JOB_LOG: job, **found}
    elif job.says_anything or (not found and looks_like_a_log(source.text)):
        found[_JOB_LOG] = job
    if not found:
        return None
    if scanned.cut:
        source.warn(f"only its first {show.binary_size(limits.LOG_BYTES)} were scanned for faults.")
    (kind, detail), *others = found.items()
    stated = {name: value for name, value in job.facts().items() if job.faults and value is not None}
    warnings = (*source.warnings, *map(str, errors))
    return Evidence(source.name, kind, stated | detail.facts(), warnings, detail, tuple(other for _, other in others))


def _enough_of(source: Source, path: Path, scanned: Scan) -> Source:
    """A long file whole, where its format needs that and it fits. Else its start, its marked lines and its end."""
    if source.whole:
        return source
    formats = [entry for entry in _recognise(source.text) or _labelled_monitor(source) if entry.role is not Role.ASIDE]
    if formats and scanned.size_bytes <= limits.TELEMETRY_FILE_BYTES:
        return load(path, source.name, limits.TELEMETRY_FILE_BYTES) or source
    if formats:
        too_large = f"larger than {limits.TELEMETRY_FILE_BYTES // MIB} MiB once expanded, the limit for telemetry"
        if not all(entry.in_logs for entry in formats):
            raise source.error(f"{too_large}. Use a part of it.")
        source.warn(f"{too_large}. Its figures come from its start and its end, and its faults from all of it.")
    kernel_lines = [line for _, line in scanned.marked if KERNEL_MARK.encode() in line]
    rest = b"\n".join([b"", *kernel_lines, scanned.end]).decode(errors="replace").replace("\r", "\n")
    return replace(source, text=source.text.rpartition("\n")[0] + without_colours(rest))


def _ends(source: Source) -> Source:
    """Enough steps to show any drift or jitter, and few enough to read quickly."""
    if len(source.text) <= 2 * _STEP_CHARACTERS:
        return source
    start, end = source.text[:_STEP_CHARACTERS], source.text[-_STEP_CHARACTERS:]
    return replace(source, text="\n".join([start.rpartition("\n")[0], end.partition("\n")[2]]))


def _read_each(source: Source, formats: list[Format]) -> tuple[dict[str, Detail], list[InputError]]:
    """By kind, with the first format of each."""
    found: dict[str, Detail] = {}
    errors = []
    for kind in dict.fromkeys(entry.kind for entry in formats):
        chosen = next(entry for entry in formats if entry.kind == kind)
        try:
            found[kind] = _read(replace(source, warnings=[]) if found else source, chosen)
        except InputError as error:
            errors.append(error)
    return found, errors


def _recognise(text: str) -> list[Format]:
    start = text[:_START_CHARACTERS]
    found = [entry for entry in all_formats() if entry.signature.search(text if entry.in_logs else start)]
    return [entry for entry in found if not entry.last_resort] or found


def _labelled_monitor(source: Source) -> list[Format]:
    texts = split_by_host(Source(source.name, source.text[:_START_CHARACTERS]))
    return [entry for entry in _recognise("".join(texts.values())) if entry.role is Role.GPU_MONITOR]


def _read(source: Source, chosen: Format) -> Detail:
    if chosen.role is Role.GPU_MONITOR:
        texts = {host: text for host, text in split_by_host(source).items() if chosen.signature.search(text)}
        if texts:
            return read_hosts(source, texts, chosen.read)
    return chosen.read(source)
