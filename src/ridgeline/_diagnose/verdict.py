"""Joins traces and telemetry into one verdict. Traces say where the time goes; telemetry says why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast, get_args

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding, Severity
from ridgeline._diagnose.gather import FileSummary
from ridgeline._diagnose.job import TracedJob, job_of, speedup_bound
from ridgeline._diagnose.late_start import past_late_starts
from ridgeline._diagnose.profile import Profile
from ridgeline._diagnose.record_next import RecordingRecipe, recipes, recipes_after
from ridgeline._diagnose.recording_faults import late_profilers
from ridgeline._diagnose.stalls import straggler_finding, straggler_names, trace_findings
from ridgeline._diagnose.stragglers import Straggler, find_stragglers
from ridgeline._diagnose.targets import LatencyTargets, TargetCheck, check_targets, target_findings
from ridgeline._diagnose.telemetry import telemetry_findings
from ridgeline._diagnose.telemetry.coverage import Check, checks_made
from ridgeline._diagnose.telemetry.serving import slow_first_token
from ridgeline._diagnose.watched.verdict import WatchVerdict, joined_findings, judge_watched, next_steps
from ridgeline._evidence.telemetry import Evidence

Verdict = Literal["data", "host", "communication", "transfer", "compute", "memory", "unknown"]

# The share of the span at which a stall becomes the verdict. A loader's is lower, since all of it can be removed.
_DECIDING_SHARE = {"data": 0.15, "communication": 0.3, "transfer": 0.3, "host": 0.3, "unexplained": 0.3}
_WORTH_LEADING = 1.5  # a note's bound
_BUSY = ("compute", "memory")
_KERNELS = ("compute", "memory", "communication")  # a slow clock also keeps its peers waiting
_SLOWED_BY: dict[str, tuple[str, ...]] = {  # the time that each fault in the hardware can lengthen
    **dict.fromkeys(("thermal-throttle", "power-brake", "power-cap", "hardware-slowdown", "slow-clock"), _KERNELS),
    **dict.fromkeys(("slow-collective", "socket-transport", "missing-nvlink", "distant-nic"), ("communication",)),
    **dict.fromkeys(("no-gpudirect", "slow-node", "slow-path"), ("communication",)),
    **dict.fromkeys(("storage-saturated", "slow-storage"), ("data",)),
    "degraded-pcie": ("transfer", "communication"),
}
_FAILURES = ("out-of-memory", "rdma-error", "job-failed", "hang")
_CAUSES_FIRST = ("out-of-memory", "xid-error", "ecc-error", "rdma-error", "job-failed", "hang")
_SYMPTOMS = {  # what a monitor sees of each verdict
    "low-utilization": ("data", "host"),
    "busy-waiting": ("communication", "host", "transfer"),
    "slow-batches": ("data",),
}


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    verdict: Verdict
    profiles: list[Profile]
    job: TracedJob | None
    judged: TracedJob | None  # whom the verdict is about: the stragglers, where they have a stall of their own
    stragglers: list[Straggler]
    evidence: list[Evidence]
    checked: list[Check]
    targets: list[TargetCheck]
    findings: list[Finding]  # what to change first, first
    record_next: list[RecordingRecipe]
    watched: WatchVerdict | None = None  # a recording of `watch`; it gives the verdict where `judged` is None

    @property
    def share(self) -> float | None:
        """Of the judged devices' time: the stall, the unexplained time, or else all the kernels."""
        if self.judged is None:
            return self.watched.share if self.watched else None
        if self.verdict in _BUSY:
            return self.judged.busy
        return self.judged.shares["unexplained" if self.verdict == "unknown" else self.verdict]

    @property
    def max_speedup(self) -> float | None:
        """The most that removing the verdict's stall buys."""
        if self.judged is None and self.watched:
            return self.watched.max_speedup
        if self.judged is None or self.verdict in (*_BUSY, "unknown"):
            return None
        fixes = [one.max_speedup for one in self.findings if one.category == self.verdict and one.max_speedup]
        share = self.judged.removable_share(self.verdict)
        whole = speedup_bound(self.judged.saved_share(self.verdict, share))
        return fixes[0] if len(fixes) == 1 else max([whole, *fixes])

    @property
    def failure(self) -> Finding | None:
        """Why the job stopped, which matters more than what it waited on."""
        return _failure(self.findings)

    @property
    def main_finding(self) -> Finding | None:
        """The one that the verdict rests on, or that must be read with it."""
        alarms = [finding for finding in self.findings if finding.severity != "note"]
        if self.failure:
            return alarms[0]
        if self.judged is None and not (self.watched and self.watched.category):
            return next((alarm for alarm in alarms if self.verdict in ("unknown", alarm.category)), None)
        if self.verdict not in _BUSY:
            return next((alarm for alarm in alarms if alarm.severity == "critical"), None)
        if alarms:
            return alarms[0]
        notes = [one for one in self.findings if (self.verdict, one.code) != ("memory", "memory-bound-kernels")]
        return notes[0] if notes and (notes[0].max_speedup or 1) >= _WORTH_LEADING else None


def _failure(findings: Sequence[Finding]) -> Finding | None:
    return next((one for one in findings if one.severity == "critical" and one.code in _FAILURES), None)


def judge(job: TracedJob) -> Verdict:
    shares = job.shares
    largest = max(_DECIDING_SHARE, key=lambda category: shares[category])
    cause = max(("data", "host", "transfer"), key=lambda category: shares[category])
    waits = job.saved_share(cause, shares[cause]) - shares[cause]
    if largest == "communication" and shares[cause] >= _DECIDING_SHARE[cause] and waits > shares[largest] / 2:
        largest = cause  # the collectives mostly wait for a stall on another rank
    if shares[largest] >= min(_DECIDING_SHARE[largest], job.busy):
        return "unknown" if largest == "unexplained" else cast(Verdict, largest)
    return "memory" if shares["memory"] > shares["compute"] else "compute"


def _joined(finding: Finding, job: TracedJob, verdict: Verdict) -> Finding:
    """A symptom defers to its cause in the traces, and a fault costs no more than the time that it can touch."""
    if verdict in _SYMPTOMS.get(finding.code, ()):
        advice = f"Nothing more: this agrees with the traces, which put the wait in {verdict}."
        return replace(finding, advice=advice, max_speedup=None, severity="note")
    categories = _SLOWED_BY.get(finding.code, ())
    if not categories or job.on_cpu or ("data" in categories and job.loader_share is None):
        return finding
    # Ranks move in step, so the fault may be on the device with the most to gain.
    share = max(sum(map(TracedJob([profile]).removable_share, categories)) for profile in job.profiles)
    what = "kernels" if categories == _KERNELS else show.listing(categories)
    return replace(
        finding,
        max_speedup=speedup_bound(share, finding.max_speedup),
        evidence=f"{finding.evidence} In the traces, up to {show.percent(share)} of the time goes to {what}.",
    )


def _urgency(finding: Finding) -> tuple[int, int, float]:
    stops = finding.severity == "critical" and finding.code in _CAUSES_FIRST
    place = _CAUSES_FIRST.index(finding.code) if stops else len(_CAUSES_FIRST)
    spoils_the_rest = (finding.code, finding.severity) == ("lost-kernels", "warning")
    gain = math.inf if spoils_the_rest else finding.max_speedup or 1.0
    return get_args(Severity).index(finding.severity), place, -gain


def diagnose(summaries: Sequence[FileSummary], targets: LatencyTargets | None = None) -> Diagnosis:
    profiles = [profile for summary in summaries for profile in summary.profiles]
    profiles.sort(key=lambda profile: (profile.rank is None, profile.rank or 0))
    evidence = [summary.evidence for summary in summaries if summary.evidence]
    settled = past_late_starts(profiles)
    job = judged = job_of(settled)
    stragglers, findings = find_stragglers(settled), telemetry_findings(evidence)
    checks = check_targets(evidence, targets) if targets else []
    findings = target_findings(checks) + findings
    findings += () if targets and targets.ttft_s else slow_first_token(evidence)
    verdict: Verdict = "unknown"
    watched = judge_watched(evidence, _DECIDING_SHARE)
    if watched and watched.category and job and job.on_cpu:  # the whole run says more than a few steps of it
        judged = None
    if job and judged:
        late = job_of([straggler.profile for straggler in stragglers])
        if late and judge(late) in ("data", "host", "transfer"):
            judged = late
        verdict = judge(judged)
        where = "" if judged is job else f"On {straggler_names(stragglers)}. "
        findings = [_joined(finding, job, verdict) for finding in findings]  # first, so that a cause wins a tie
        findings += [replace(finding, evidence=where + finding.evidence) for finding in trace_findings(judged)]
        findings += [straggler_finding(stragglers)] if stragglers else []
        findings += filter(None, [late_profilers(job)])
    else:
        pointed = (one.category for one in findings if one.severity != "note" and one.category not in (None, "bubble"))
        verdict = cast(Verdict, next(pointed, "unknown"))
    record_next = recipes(verdict, job, profiles, evidence)
    if watched:
        findings = joined_findings(findings, watched, verdict if judged else None)
        verdict = cast(Verdict, watched.category) if watched.category and not judged else verdict
        record_next = record_next if judged else list(next_steps(watched, traced=bool(job)))
    findings.sort(key=_urgency)
    if failure := _failure(findings):
        record_next = recipes_after(failure.code, evidence)
    return Diagnosis(
        verdict=verdict,
        profiles=profiles,
        job=job,
        judged=judged,
        stragglers=stragglers,
        evidence=evidence,
        checked=checks_made(evidence),
        targets=checks,
        findings=findings,
        record_next=record_next,
        watched=watched,
    )
