"""The JSON of sacct, sinfo, scontrol and slurmrestd, from Slurm 21.08 on. Only the fields that are used are kept."""

from collections.abc import Iterator

import msgspec

from ridgeline._base.errors import InputError
from ridgeline._evidence.accounting.sacct_text import Row

HEADINGS = (
    "JobID", "User", "Account", "Partition", "State", "Submit", "Eligible", "Start", "End", "ElapsedRaw",
    "TimelimitRaw", "NodeList", "AllocTRES", "ReqTRES", "TRESUsageInMax",
)  # fmt: skip


class _Settable(msgspec.Struct):
    """How a number is written from 23.02 on."""

    set: bool = True
    infinite: bool = False
    number: float = 0


_Number = float | _Settable | None


class _Resource(msgspec.Struct):
    type: str = ""
    name: str | None = None
    count: float | None = 0


class _JobTimes(msgspec.Struct):
    submission: _Number = None
    eligible: _Number = None
    start: _Number = None
    end: _Number = None
    elapsed: _Number = None
    limit: _Number = None  # minutes


class _JobResources(msgspec.Struct):
    allocated: list[_Resource] | None = None
    requested: list[_Resource] | None = None


class _StepUsage(msgspec.Struct):
    max: list[_Resource] | None = None


class _StepResources(msgspec.Struct):
    requested: _StepUsage | None = None  # so named, though it holds TRESUsageIn


class _JobStep(msgspec.Struct):
    tres: _StepResources | None = None


class _JobStatus(msgspec.Struct):
    current: str | list[str] | None = None


class _SacctJob(msgspec.Struct):
    job_id: int
    time: _JobTimes
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    nodes: str | None = None
    state: _JobStatus = msgspec.field(default_factory=_JobStatus)
    tres: _JobResources = msgspec.field(default_factory=_JobResources)
    steps: list[_JobStep] | None = None


class SlurmReply(msgspec.Struct):
    jobs: list[msgspec.Raw] | None = None
    nodes: list[msgspec.Raw] | None = None
    sinfo: list[msgspec.Raw] | None = None


def parse_reply(text: str, source: str) -> SlurmReply | None:
    """None for JSON of another kind. A login banner may stand before it."""
    head = text[:20_000]
    if not any(f'"{key}"' in head for key in ("jobs", "nodes", "sinfo", "Slurm", "slurm")):
        return None
    start = 0 if head.lstrip().startswith("{") else head.find("\n{") + 1
    try:
        reply = msgspec.json.decode(text[start:], type=SlurmReply)
    except (msgspec.DecodeError, RecursionError) as error:
        if '"meta"' in head or '"allocation_nodes"' in head:
            raise InputError(f"{source}: is not whole JSON from Slurm: {error}.") from None
        return None
    return None if reply == SlurmReply() else reply


def _whole(value: _Number, *, zero: str = "") -> str:
    """Slurm writes 0 for a time that has not come, and 2**32 less 1 or 2 for no limit."""
    if isinstance(value, _Settable):
        value = value.number if value.set and not value.infinite else None
    return "" if value is None or value >= 2**32 - 2 else f"{value:.0f}" if value else zero


def _tres(resources: list[_Resource] | None) -> str:
    kept = (each for each in resources or () if each.type in ("gres", "node") and each.count is not None)
    return ",".join(f"{each.type}{'/' if each.name else ''}{each.name or ''}={each.count:.0f}" for each in kept)


def _usage(job: _SacctJob) -> str:
    usages = (step.tres.requested.max or () for step in job.steps or () if step.tres and step.tres.requested)
    peaks = [each for usage in usages for each in usage if each.name == "gpuutil"]
    return _tres(sorted(peaks, key=lambda each: each.count or 0)[-1:])


def job_rows(jobs: list[msgspec.Raw], source: str) -> Iterator[Row]:
    """As sacct's text would have them, under HEADINGS. Each row's line is its place in the list."""
    decode = msgspec.json.Decoder(_SacctJob).decode
    for number, raw in enumerate(jobs, 1):
        try:
            job = decode(raw)
        except msgspec.DecodeError as error:
            raise InputError(f"{source}: job {number} is not as `sacct --json` writes it: {error}.") from None
        time, state = job.time, job.state.current or ""
        names = (str(job.job_id), job.user or "", job.account or "", job.partition or "")
        instants = map(_whole, (time.submission, time.eligible, time.start, time.end))
        spans = _whole(time.elapsed, zero="0"), _whole(time.limit)
        resources = job.nodes or "", _tres(job.tres.allocated), _tres(job.tres.requested), _usage(job)
        yield number, [*names, state if isinstance(state, str) else state[0], *instants, *spans, *resources]
