"""A diagnosis in one sentence."""

from ridgeline._base import show
from ridgeline._diagnose.job import TracedJob
from ridgeline._diagnose.stalls import straggler_names
from ridgeline._diagnose.telemetry.coverage import Check
from ridgeline._diagnose.telemetry.serving import of_a_server
from ridgeline._diagnose.verdict import Diagnosis
from ridgeline._diagnose.watched.ranks import rank_names
from ridgeline._diagnose.watched.verdict import WatchVerdict
from ridgeline._evidence.telemetry.evidence import details
from ridgeline._evidence.telemetry.step_times.log import StepLog
from ridgeline._report.watch.summary import unjudged_sentence, watched_clause

_SUBJECTS = {
    "data": "The job waits for data",
    "host": "The job waits for the host",
    "communication": "The job waits for communication",
    "transfer": "The job waits for copies",
    "compute": "The job is bound by compute",
    "memory": "The job is bound by memory bandwidth",
}
_STALLS = {
    "data": "waits on the DataLoader",
    "host": "sits idle for want of launched work",
    "communication": "runs only collectives",
    "transfer": "runs only copies",
}
_CHECKS: dict[Check, str] = {
    "stated-faults": "known error messages",
    "transport": "NCCL's transport",
    "step-times": "uneven or slowing steps",
    "throttling": "throttling",
    "heat": "heat",
    "memory-errors": "memory errors",
    "links": "links",
    "bandwidth": "collectives' bandwidth",
    "slow-nodes": "slow nodes",
    "storage": "storage",
    "queues": "queues",
    "failed-requests": "failed requests",
    "stuck-collectives": "stuck collectives",
    "fragmentation": "fragmentation",
    "versions": "drivers' versions",
}


def _on_targets(run: Diagnosis) -> str | None:
    """The answer to whoever gave targets, unless something worse leads."""
    alarms = [finding for finding in run.findings if finding.severity != "note"]
    if alarms and alarms[0].code == "missed-target" and len(alarms) > 1:
        return f"{alarms[0].message.removesuffix('.')}, and {show.lowered(alarms[1].message)}"
    if alarms or not run.targets:
        return None
    if any(finding.code == "target-not-judged" for finding in run.findings):
        return "This evidence cannot tell whether every target is met, though it shows none missed."
    return f"Every target is met at p{run.targets[0].percentile:g}."


def _short_of_an_alarm(run: Diagnosis) -> str:
    """What a sick job would also show."""
    sentences = [one.message for one in run.findings if one.code in ("job-failed", "pauses", "idle-gpu")]
    if cut := next((log.cut_short for _, log in details(run.evidence, StepLog) if log.cut_short), None):
        sentences.append(
            f"The log ends at step {cut[0]:,} of {cut[1]:,}: the job still runs, or it stopped without a word."
        )
    return "".join(f" {sentence}" for sentence in sentences)


def _without_a_trace(run: Diagnosis) -> str:
    finding = run.main_finding
    if on_targets := _on_targets(run):
        return on_targets
    if finding and run.verdict != "unknown":
        return f"{_SUBJECTS[run.verdict]}, as far as can be told without a trace: {show.lowered(finding.message)}"
    limit = "limits the server" if of_a_server(run.evidence) else "the job waits on"
    unknown = f"what {limit} is unknown without a trace"
    if finding:
        return f"{finding.message.removesuffix('.')}; beyond that, {unknown}."
    if not run.evidence:
        return f"{unknown.capitalize()} of its device."
    these = "this file" if len(run.evidence) == 1 else "these files"
    if not run.checked:
        return f"Nothing in {these} is enough to judge by, and {unknown}."
    checked = show.listing((_CHECKS[check] for check in run.checked), "or")
    raises = "raises" if len(run.evidence) == 1 else "raise"
    return f"{show.opening(these)} {raises} no alarm on {checked}, but {unknown}.{_short_of_an_alarm(run)}"


def _busy(run: Diagnosis, job: TracedJob) -> str:
    work = "operators" if job.on_cpu else "kernels"
    running = f"{_SUBJECTS[run.verdict]}: {work} run {show.percent(run.share)} of the time"
    if not (finding := run.main_finding):
        return f"{running}, and nothing that was recorded raises an alarm."
    link = " and nothing that was recorded raises an alarm, though" if finding.severity == "note" else ", but"
    return f"{running}{link} {show.lowered(finding.message)}"


def _stalled(run: Diagnosis, job: TracedJob) -> str:
    who = "the process" if job.on_cpu else "the device" if len(job.profiles) == 1 else "on average a device"
    stall = "runs Python outside any operator" if job.on_cpu and run.verdict == "host" else _STALLS[run.verdict]
    if job is run.job and run.stragglers and run.verdict == "communication":
        who = f"the other ranks wait for {straggler_names(run.stragglers)}, {who}"
    elif job is not run.job:
        noun = "process" if job.on_cpu else "device"
        who = f"the other ranks wait for {straggler_names(run.stragglers)}, where the {noun}"
    return (
        f"{_SUBJECTS[run.verdict]}: {who} {stall} {show.percent(run.share)} of the time, "
        f"and a fix buys at most {show.number(run.max_speedup)} times the speed"
    )


def _watched(run: Diagnosis, watched: WatchVerdict) -> str:
    finding = run.main_finding
    if finding and finding.severity == "critical":
        return finding.message
    if watched.category is None:
        return unjudged_sentence(watched, finding)
    sentence = f"{_SUBJECTS[run.verdict]}: {watched_clause(watched)}"
    if vanished := watched.job.vanished:
        names = rank_names(one.label for one in vanished)
        alarm = f" {finding.message}" if finding else ""
        return f"{sentence}.{alarm} But {names} recorded no end, as after a crash, a kill or os._exit."
    if finding is None:
        return f"{sentence}, and nothing raises an alarm." if run.verdict == "compute" else f"{sentence}."
    return f"{sentence}, {'though' if finding.severity == 'note' else 'but'} {show.lowered(finding.message)}"


def headline(run: Diagnosis) -> str:
    if failure := run.failure:
        first = run.findings[0]
        return failure.message + ("" if first is failure else f" A likely cause: {show.lowered(first.message)}")
    if run.judged is None and run.watched:
        return _watched(run, run.watched)
    if (job := run.judged) is None:
        return _without_a_trace(run)
    if run.verdict == "unknown" and job.parts["unrecorded"] >= max(job.parts["pause"], job.parts["unexplained"]):
        lacking = f"the trace lacks the kernels of {show.percent(job.parts['unrecorded'])} of the time"
        sentence = f"What the job waits on is unknown: {lacking}, which is a fault of the recording"
    elif run.verdict == "unknown":
        cause = "is one long pause" if job.parts["pause"] > job.parts["unexplained"] else "has no cause in these traces"
        sentence = f"What the job waits on is unknown: {show.percent(run.share)} of the time {cause}"
    elif run.verdict in _STALLS:
        sentence = _stalled(run, job)
    else:
        return _busy(run, job)
    return f"{sentence}; but {show.lowered(run.main_finding.message)}" if run.main_finding else f"{sentence}."
