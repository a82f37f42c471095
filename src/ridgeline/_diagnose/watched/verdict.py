"""What a watched job waits on, and how that joins what traces and logs say."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.job import speedup_bound
from ridgeline._diagnose.record_next import RecordingRecipe
from ridgeline._diagnose.telemetry.logged.failures import stated_cause
from ridgeline._diagnose.telemetry.logged.meanings import MEANINGS, Blame
from ridgeline._diagnose.watched.code import HotSpot
from ridgeline._diagnose.watched.findings import job_findings, stall_findings
from ridgeline._diagnose.watched.job import WatchedJob, code_of, watched_job
from ridgeline._diagnose.watched.ranks import WatchedRank, mean_shares, rank_names
from ridgeline._evidence.telemetry.evidence import Evidence, details
from ridgeline._evidence.telemetry.job_log.faults import LoggedFault
from ridgeline._evidence.telemetry.job_log.log import JobLog
from ridgeline._evidence.watched.recording import WatchRecording
from ridgeline._spec.assumption import Assumption

_SURVIVABLE = ("exception", "traceback", "last-words", "stopped")
_ENOUGH_S = 2.0  # some eighty samples
_UNTRACED = {
    "other-profiler": "the job ran a profiler of its own",
    "no-room": "the temporary folder had under 1 GiB free",
    "over-cap": "it was larger than its share of --max-size",
    "too-long": "its steps took over a minute",
    "fork": "the job forked during it",
    "failed": "PyTorch's profiler failed",
}


@dataclass(frozen=True, kw_only=True)
class WatchVerdict:
    job: WatchedJob
    judged: list[WatchedRank]  # the stragglers, where they have a stall of their own
    category: str | None  # None if too little was recorded, or if only a trace can tell
    share: float | None
    max_speedup: float | None
    findings: list[Finding]
    code: list[HotSpot]  # of the judged ranks
    stated: LoggedFault | None  # the failure in which the job's output ends
    output_dies: bool  # in more than an exception, which may have been caught


def _stall_of(ranks: Sequence[WatchedRank], deciding: Mapping[str, float]) -> str | None:
    shares = mean_shares(ranks)
    stalls = [name for name in shares if name in deciding and shares[name] >= min(deciding[name], shares["compute"])]
    return max(stalls, key=lambda name: shares[name], default=None)


def judge_watched(evidence: Sequence[Evidence], deciding: Mapping[str, float]) -> WatchVerdict | None:
    """`deciding` is the share at which each stall becomes the verdict."""
    recording = next((recording for _, recording in details(evidence, WatchRecording)), None)
    if recording is None:
        return None
    job = watched_job(recording)
    own_stall = _stall_of(job.stragglers, deciding) in ("data", "host")
    judged = job.stragglers if own_stall else job.ranks
    stall, findings = _stall_of(judged, deciding), job_findings(job)
    stalls = stall_findings(judged, with_communication=not job.late)
    bound = speedup_bound(mean_shares(judged)[stall]) if stall else None
    if own_stall:  # without its stall, a straggler is still no faster than its peers
        most = speedup_bound(job.late[0].peers_wait_share)
        on = f"On {rank_names(one.label for one in judged)}. "
        stalls = [
            replace(one, evidence=on + one.evidence, max_speedup=min(one.max_speedup or 1, most)) for one in stalls
        ]
        bound = min(bound or most, most)
    elif stall == "communication" and job.late:
        bound = speedup_bound(job.late[0].peers_wait_share)
    # A GPU that shows no stall may still idle between short kernels.
    category = stall or ("compute" if job.shares and not job.on_gpu else None)
    return WatchVerdict(
        job=job,
        judged=judged,
        category=category,
        share=mean_shares(judged)[category] if category else None,
        max_speedup=bound,
        findings=findings + stalls,
        code=code_of(judged),
        stated=stated_cause(evidence),
        output_dies=any(
            not fault.survived and fault.kind not in _SURVIVABLE
            for _, log in details(evidence, JobLog)
            for fault in log.faults
        ),
    )


def _output_knows_more(watched: WatchVerdict) -> bool:
    """A rank that is killed records nothing, and its peers' exceptions would get the blame."""
    stated = watched.stated
    if stated is None or MEANINGS[stated.kind].blame >= Blame.VAGUE:
        return False
    return stated.kind != "exception" or watched.job.first_exception is None


def joined_findings(others: Sequence[Finding], watched: WatchVerdict, traced: str | None) -> list[Finding]:
    """`traced` is the verdict of a GPU's trace, which alone shows whether the GPU idled while host code ran."""
    own = {finding.code: finding for finding in watched.findings}
    job, pauses = watched.job, watched.job.pauses
    if traced not in (None, "host", "unknown") and (host := own.get("host-code")) and not (pauses and pauses.count > 2):
        evidence = f"{host.evidence} The trace shows that it had."
        own["host-code"] = replace(host, severity="note", max_speedup=None, evidence=evidence)
    joined = []
    for finding in others:
        failed, twin = finding.code == "job-failed", own.pop(finding.code, None)
        if failed and not twin and (job.interrupted or not (job.exit_status is None or watched.output_dies)):
            continue
        if twin and failed and finding.severity == "critical" and _output_knows_more(watched):
            finding = replace(finding, evidence=f"{finding.evidence} {twin.message}")
        elif twin and finding.severity != "note" and twin.severity != "critical":
            finding = replace(finding, evidence=f"{finding.evidence} Over the whole recording: {twin.evidence}")
        elif twin:
            finding = replace(twin, evidence=f"{twin.evidence} Also: {finding.message} {finding.evidence}")
        joined.append(finding)
    return [*own.values(), *joined]


def next_steps(watched: WatchVerdict, *, traced: bool) -> Iterator[RecordingRecipe]:
    job = watched.job
    if job.traces and not traced and watched.category == "compute":
        command = f"ridgeline diagnose {shlex.quote(job.traces[-1])}"
        yield RecordingRecipe("Its trace shows which operators take the time:", command)
    elif job.on_gpu and not traced and job.shares:
        why = "Only a trace shows whether the GPU idles between kernels. While the job is watched, ask for one:"
        yield RecordingRecipe(why, "kill -URG WATCHER_PID")


def recording_doubts(job: WatchedJob) -> Iterator[str]:
    if not job.ranks:
        yield (
            "No PyTorch model was seen to run. The job must use PyTorch 2 on Python 3.8 or later, without -I, -E or "
            "-S; keep the PYTHONPATH that it is given; and be able to write to the recording's folder."
        )
        return
    if job.exit_status is None:
        yield "The recording has no end: the job still runs, or its watcher was killed."
    if job.world_size and len(job.ranks) < job.world_size:
        yield f"Only {len(job.ranks):,} of {job.world_size:,} ranks were recorded. Nodes must share the folder."
    if job.shares and (judged_s := max(one.judged_s for one in job.ranks)) < _ENOUGH_S:
        yield f"Only {show.duration(judged_s)} of steps could be judged, so the shares are rough."
    lives = sum(process.header.rank is not None for process in job.recording.processes.values())
    if lives > len(job.ranks):
        yield "Ranks were started more than once. Only the last process of each is judged."
    causes = {_UNTRACED[why] for one in job.ranks for why in one.process.untraced if why in _UNTRACED}
    if causes and not job.traces:
        yield f"No trace was kept, since {show.listing(sorted(causes))}."


def recording_assumptions(job: WatchedJob) -> Iterator[Assumption]:
    if job.shares:
        yield Assumption(
            "Warm-up, the traced steps, and the time before the first step and after the last are not judged."
        )
    if job.shares and job.on_gpu:
        yield Assumption(
            "On a GPU, the recording's compute is the time in PyTorch or waiting for the GPU, busy or not."
        )
