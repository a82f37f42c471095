"""`ridgeline watch`: record a running job or service, and say what it waits on."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline._api.result import Result
from ridgeline._base.errors import InputError
from ridgeline._base.files import JsonObject
from ridgeline._base.options import check
from ridgeline._base.outputs import DIAGNOSIS, check_writable
from ridgeline._base.quantity import Quantity
from ridgeline._report.render.document import Code, Document, Section
from ridgeline._spec.watch import WatchFlags

if TYPE_CHECKING:
    from ridgeline._api.diagnose import DiagnoseResult
    from ridgeline._watch.monitor import JobMonitor

Place = str | PathLike[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class WatchResult(Result):
    """How a watched job ended, and what it waited on. The main table is its diagnosis's."""

    recording: str | None  # the folder
    exit_status: int | None  # the job's; below zero, the signal that ended it. None for a service
    diagnosis: "DiagnoseResult | None"  # None if nothing could be read, or if another node's watcher gives it

    def to_records(self) -> list[JsonObject]:
        return self.diagnosis.to_records() if self.diagnosis else []


def _describe(diagnosis: "DiagnoseResult | None", folder: Path | None) -> Document:
    if folder is None:
        return Document("The job was not recorded.")
    document = diagnosis._document() if diagnosis else Document(f"The job is recorded in {folder}.")
    again = Code(f"ridgeline diagnose {shlex.quote(str(folder))} --report diagnosis.html")
    return replace(document, sections=[*document.sections, Section("To see this again, with charts", [again])])


def _result(
    folder: Path | None, status: int | None, diagnosis: "DiagnoseResult | None", warnings: Sequence[str] = ()
) -> WatchResult:
    return WatchResult(
        recording=None if folder is None else str(folder),
        exit_status=status,
        diagnosis=diagnosis,
        warnings=[*warnings, *(diagnosis.warnings if diagnosis else [])],
        _describe=partial(_describe, diagnosis, folder),
    )


def _default_folder() -> Path:
    """The tasks of one Slurm step find the same name, and so share it."""
    job, step = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID")
    if job and step and os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return Path(f"watch-{job}.{step}")
    name = time.strftime("watch-%Y%m%d-%H%M%S")
    return Path(f"{name}-{os.getpid()}" if Path(name).exists() else name)


@contextmanager
def _serving_metrics(address: tuple[str, int] | None) -> Iterator[Callable[["JobMonitor"], None]]:
    """Yields a function that renews the figures."""
    if address is None:
        yield lambda _: None
        return
    from ridgeline._report.watch.metrics import job_metrics
    from ridgeline._watch.endpoint import MetricsEndpoint

    with MetricsEndpoint(*address) as endpoint:
        yield lambda monitor: endpoint.publish(job_metrics(monitor.job, monitor.stop))


def _watch_job(question: WatchFlags, folder: Path) -> WatchResult:
    from ridgeline._api.diagnose import diagnose
    from ridgeline._report.watch.live import live_lines
    from ridgeline._watch.agent.folder import WatchSettings
    from ridgeline._watch.job import check_program, program_name
    from ridgeline._watch.session import WatchSession
    from ridgeline._watch.supervise import Supervisor, run_unwatched, say

    command = question.target
    check_program(command)
    settings = WatchSettings(question.hang_after, question.max_size, question.trace_every)
    with _serving_metrics(question.metrics) as publish:

        def observe(monitor: "JobMonitor") -> list[str]:
            publish(monitor)
            return live_lines(monitor.job, monitor.stop)

        try:
            session = WatchSession(folder, settings, program_name(command))
        except OSError as error:  # a full disk
            return _result(None, run_unwatched(command, error), None)
        if session.leads:
            say(f"recording in {folder}. For a trace now: kill -URG {os.getpid()}")
        status = Supervisor(session, observe, live=question.live, for_s=question.for_).run(command)
    if not session.leads:
        return _result(folder, status, None)
    try:
        session.wait_for_the_others()
        return _result(folder, status, diagnose(folder, report=question.report))
    except (Exception, KeyboardInterrupt) as error:  # whatever happens now, the job's exit status must come through
        return _result(folder, status, None, [f"No verdict: {str(error) or type(error).__name__}"])


def _watch_services(question: WatchFlags, folder: Path) -> WatchResult:
    from ridgeline._api.diagnose import diagnose
    from ridgeline._evidence.services.record import record_services
    from ridgeline._report.diagnose.services import status_line
    from ridgeline._report.watch.live import redrawn_lines
    from ridgeline._watch.session import claim_folder
    from ridgeline._watch.signals import ending_as_interrupt

    existed = folder.exists()
    try:
        claim_folder(folder, shared=False)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.", "out") from None
    try:
        with ending_as_interrupt(), redrawn_lines(sys.stderr if question.live else None) as draw:
            heading = f"Recording in {folder}. Ctrl-C gives the verdict."
            warnings = record_services(
                question.target,
                folder,
                for_s=question.for_,
                on_round=lambda statuses: draw([heading, *map(status_line, statuses)]),
            )
    except InputError:
        with suppress(OSError):
            if not existed:
                folder.rmdir()
        raise
    ttft, tpot = (target_s and Quantity(target_s, "s").setting() for target_s in (question.ttft, question.tpot))
    diagnosis = diagnose(folder, report=question.report, ttft=ttft, tpot=tpot, percentile=question.percentile)
    return _result(folder, None, diagnosis, warnings)


def watch(
    target: Place | Sequence[Place],
    *,
    out: Place | None = None,
    for_: float | str | None = None,
    hang_after: float | str | None = None,
    trace_every: float | str | None = None,
    max_size: float | str | None = None,
    metrics: int | str | None = None,
    live: bool = True,
    ttft: float | str | None = None,
    tpot: float | str | None = None,
    percentile: float | str | None = None,
    report: Place | None = None,
) -> WatchResult:
    """Runs a command, given as its words, and records it in `out`; or scrapes the services at one or more addresses.

    It returns when the job ends, or after `for_` for services, with the diagnosis of the recording. The job shares this
    process's input and output. A job that fails raises nothing: see `exit_status`.
    """
    question = check(WatchFlags, locals())
    folder = question.out or _default_folder()
    if question.report is not None and question.report.parent != folder:
        check_writable(question.report, DIAGNOSIS, "report")
    if question.of_services:
        return _watch_services(question, folder)
    return _watch_job(question, folder)
