"""`ridgeline diagnose`: what a real run waited on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline._api.assumed import AssumedValue, assumed_values, sentences
from ridgeline._api.result import Result
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.options import check
from ridgeline._base.outputs import DIAGNOSIS, check_writable
from ridgeline._base.units import HOUR_S
from ridgeline._diagnose import verdict as verdicts
from ridgeline._diagnose.collectives import TracedCollective, TracedGroup
from ridgeline._diagnose.compare import Change, Gap, compare_runs, compare_with_plan
from ridgeline._diagnose.doubts import assumptions, differences_from_plan, doubts
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.gather import FileSummary, summarize_all, summarize_pipes
from ridgeline._diagnose.host_causes import HostCause
from ridgeline._diagnose.job import TracedJob
from ridgeline._diagnose.kernels import KernelTotal
from ridgeline._diagnose.profile import Profile
from ridgeline._diagnose.record_next import RecordingRecipe
from ridgeline._diagnose.roofline import TracedOperator
from ridgeline._diagnose.steps import TracedStep
from ridgeline._diagnose.targets import LatencyTargets, TargetCheck
from ridgeline._diagnose.watched.job import WatchedJob
from ridgeline._diagnose.watched.verdict import recording_assumptions, recording_doubts
from ridgeline._evidence.pipes import is_piped
from ridgeline._evidence.read import find_files
from ridgeline._evidence.telemetry import Evidence
from ridgeline._evidence.watched.folders import sort_out_recording
from ridgeline._report.diagnose import describe
from ridgeline._spec.diagnose import DiagnoseFlags

if TYPE_CHECKING:
    from ridgeline._api.plan import PlanResult

Place = str | PathLike[str]
_TOP_KERNELS = 20
_UNREADABLE_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class DeviceTimes:
    """One device in one file, over the whole recording. A file without device work has None for its times."""

    file: str
    rank: int | None
    device: int | None
    name: str | None
    steps: int
    step_s: float | None
    span_s: float | None
    compute_s: float | None
    exposed_communication_s: float | None
    transfer_s: float | None
    idle_s: float | None
    data_wait_s: float | None
    launch_wait_s: float | None
    sync_wait_s: float | None
    breakdown_s: dict[str, float] | None  # by category; for a job on the CPU, the host's time
    partial: bool
    by_step: list[TracedStep]


@dataclass(frozen=True)
class TracedTime:
    """All the devices together."""

    span_s: float
    step_s: float | None
    kernel_s: float  # the sum over kernels that are neither copies nor collectives
    shares: dict[str, float]  # of the span: the categories, with the host's and the unexplained time split by cause


@dataclass(frozen=True, kw_only=True, repr=False)
class DiagnoseResult(Result):
    """What a run waited on. The main table is `devices`, or `evidence` where there is no trace."""

    verdict: verdicts.Verdict
    verdict_share: float | None  # of the time; the stragglers' time, where their own stall is the verdict
    max_speedup: float | None  # from removing the verdict's stall
    main_finding: str | None  # the code of the finding to read with the verdict
    findings: list[Finding]
    record_next: list[RecordingRecipe]
    stragglers: list[int]
    traced: TracedTime | None
    devices: list[DeviceTimes]
    kernels: list[KernelTotal]
    tensor_core_share: float | None
    memory_bound_share: float | None
    operators: list[TracedOperator]  # against the roofline, where shapes were recorded
    counted_share: float | None  # of kernel time, whose work the shapes give
    host_causes: list[HostCause]  # where the host was while the judged devices waited for it
    collectives: list[TracedCollective]
    process_groups: list[TracedGroup]
    evidence: list[Evidence]
    checked: list[str]  # what the files other than traces could have shown to be wrong
    targets: list[TargetCheck]
    watched: WatchedJob | None  # a recording of `watch`, over its whole length
    before: Change | None
    workload: Gap | None
    assumptions: list[str]
    assumed: list[AssumedValue]


def _device(profile: Profile) -> DeviceTimes:
    def total_s(*parts: str, known: bool = True) -> float | None:
        return sum(profile.parts_s[part] for part in parts) if known and profile.device is not None else None

    return DeviceTimes(
        file=profile.file,
        rank=profile.rank,
        device=profile.device,
        name=profile.name,
        steps=profile.steps,
        step_s=profile.step_s,
        span_s=total_s(*profile.parts_s),
        compute_s=total_s("compute", "memory"),
        exposed_communication_s=total_s("communication"),
        transfer_s=total_s("transfer"),
        idle_s=total_s("data", "launch", "synchronization", "unrecorded", "pause", "unexplained"),
        data_wait_s=total_s("data", known=profile.loader_share is not None),
        launch_wait_s=total_s("launch", known=profile.saw_launches),
        sync_wait_s=total_s("synchronization", known=profile.saw_launches),
        breakdown_s=profile.breakdown_s or None,
        partial=profile.partial,
        by_step=profile.by_step,
    )


def _places(paths: Place | Sequence[Place] | None) -> list[Place]:
    return [paths] if isinstance(paths, str | PathLike) else list(paths or ())


def _read(paths: Sequence[Place], option: str, question: DiagnoseFlags) -> tuple[list[FileSummary], list[str]]:
    if not all(map(str, paths)) or not (paths or (question.prometheus and option == "paths")):
        raise InputError("name a file or a folder, or - for standard input.", option)
    places = [Path(place) for place in paths]
    pipes, stored = [place for place in places if is_piped(place)], [place for place in places if not is_piped(place)]
    files, warnings = find_files(stored, option, leave_out=question.report) if stored else ([], [])
    watched = sort_out_recording(files, stored)
    files = [*watched.outputs, *watched.others]
    summaries = summarize_all(files, question.scheduler) if files else []
    summaries = [one for place, one in enumerate(summaries) if one.evidence or place >= len(watched.outputs)]
    summaries += [FileSummary(watched.evidence.warnings, evidence=watched.evidence)] if watched.evidence else []
    return summaries + (summarize_pipes(pipes) if pipes else []), warnings


def _queried(question: DiagnoseFlags) -> list[FileSummary]:
    if question.prometheus is None:
        return []
    from ridgeline._evidence.services.query import query_window

    found = query_window(question.prometheus, question.since or HOUR_S, question.match)
    return [FileSummary(entry.warnings, evidence=entry) for entry in found]


def _examine(paths: Sequence[Place], option: str, question: DiagnoseFlags) -> tuple[verdicts.Diagnosis, list[str]]:
    summaries, warnings = _read(paths, option, question)
    summaries += _queried(question) if option == "paths" else []
    warnings += [warning for summary in summaries for warning in summary.warnings]
    if not any(summary.profiles or summary.evidence for summary in summaries):
        more = len(warnings) - _UNREADABLE_NAMED
        causes = [*warnings[:_UNREADABLE_NAMED], *([f"and {more:,} more unreadable files."] if more > 0 else [])]
        raise InputError(Problem(cause, None if option == "paths" else option) for cause in causes)
    targets = LatencyTargets(question.ttft, question.tpot, question.percentile)
    run = verdicts.diagnose(summaries, targets)
    if (question.ttft or question.tpot) and not run.targets and option == "paths":
        warnings.append("No target was judged, since nothing here holds a server's latencies.")
    return run, warnings + doubts(run) + list(recording_doubts(run.watched.job) if run.watched else ())


def _plan(workload: Place | None, calibration: Place | None) -> "PlanResult | None":
    if workload is None:
        if calibration is not None:
            raise InputError("changes only a plan, so it needs a workload file too.", "calibration")
        return None
    from ridgeline._api.plan import plan

    return plan(Path(workload), calibration=None if calibration is None else Path(calibration))


def _beside_the_plan(job: TracedJob | None, planned: "PlanResult") -> tuple[Gap | None, list[str]]:
    if job is None:
        return None, ["No trace has a timeline, so nothing can be laid beside the plan."]
    warnings = [f"The plan is not feasible: {refusal}" for refusal in planned.refusals]
    warnings += differences_from_plan(job, planned.accelerator, planned.accelerators)
    return compare_with_plan(job, planned.breakdown, planned.step_s) if planned.breakdown else None, warnings


def diagnose(
    paths: Place | Sequence[Place] = (),
    *,
    before: Place | Sequence[Place] | None = None,
    workload: Place | None = None,
    calibration: Place | None = None,
    ttft: float | str | None = None,
    tpot: float | str | None = None,
    percentile: float | str | None = None,
    prometheus: str | None = None,
    since: float | str | None = None,
    match: str | None = None,
    scheduler: str | None = None,
    report: Place | None = None,
) -> DiagnoseResult:
    """Says what a run waited on, from its traces, logs and monitors' output: files, or folders of them.

    A path may be a pipe, and "-" is standard input. `ttft` and `tpot` are a server's targets, at `percentile`.
    `prometheus` is the address of one to ask for the last `since`, of the series whose labels `match`.
    `before` is an earlier run to compare with, and `workload` a workload file whose plan to compare with.
    `scheduler` is the address of a Dask cluster that reads the files. `report` is a page to write.
    """
    question = check(DiagnoseFlags, locals())
    if report is not None:
        check_writable(Path(report), DIAGNOSIS, "report", [*_places(paths), *_places(before), workload, calibration])
    planned = _plan(workload, calibration)  # first, so that a mistake in it shows before the long work
    run, warnings = _examine(_places(paths), "paths", question)
    change, gap = None, None
    if before is not None:
        earlier, earlier_warnings = _examine(_places(before), "before", question)
        change, warnings = compare_runs(earlier, run), warnings + earlier_warnings
    job = run.job
    if planned is not None:
        gap, plan_warnings = _beside_the_plan(job, planned)
        warnings += plan_warnings
    kernels = [total for total in job.totals if total.kind != "copy"] if job else []
    assumed = [*assumptions(run, gap), *(recording_assumptions(run.watched.job) if run.watched else ())]
    if calibration is not None:
        from ridgeline._cost.calibration import calibration_notes, load_constants

        assumed += calibration_notes(load_constants(Path(calibration)))
    stated = sentences(assumed)
    late = [one.profile.rank for one in run.stragglers]
    late += [one.rank for one in run.watched.job.stragglers] if run.watched else []
    if report is not None:
        from ridgeline._report.render.page import write_page

        page = replace(describe(run, change, gap, stated, page=True), warnings=warnings)
        write_page(Path(report), "Diagnosis", page, DIAGNOSIS)
    return DiagnoseResult(
        verdict=run.verdict,
        verdict_share=run.share,
        max_speedup=run.max_speedup,
        main_finding=run.main_finding.code if run.main_finding else None,
        findings=run.findings,
        record_next=run.record_next,
        stragglers=[rank for rank in dict.fromkeys(late) if rank is not None],
        traced=TracedTime(job.span_s, job.step_s, job.kernel_s, job.parts) if job else None,
        devices=[_device(profile) for profile in run.profiles],
        kernels=[total for index, total in enumerate(kernels) if index < _TOP_KERNELS or total.kind == "collective"],
        tensor_core_share=job.kernel_share("tensor-core") if job else None,
        memory_bound_share=job.kernel_share("memory-bound") if job else None,
        operators=job.operators[:_TOP_KERNELS] if job else [],
        counted_share=job.counted_share if job else None,
        host_causes=run.judged.host_causes if run.judged else [],
        collectives=job.collectives if job else [],
        process_groups=job.groups if job else [],
        evidence=run.evidence,
        checked=list(run.checked),
        targets=run.targets,
        watched=run.watched.job if run.watched else None,
        before=change,
        workload=gap,
        assumptions=stated,
        assumed=assumed_values(assumed),
        warnings=warnings,
        _table="devices" if run.profiles else "evidence",
        _describe=functools.partial(describe, run, change, gap, stated),
    )
