"""Measured latencies against their targets. What the evidence cannot settle is said to be open."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.telemetry.cases import Case, Location, gather, located
from ridgeline._diagnose.telemetry.serving import benchmark_runs
from ridgeline._evidence.telemetry.evidence import Evidence
from ridgeline._evidence.telemetry.serving_benchmark import ReportedLatency
from ridgeline._evidence.telemetry.serving_histogram import LatencyHistogram
from ridgeline._evidence.telemetry.serving_metrics import ServerMetrics, token_times
from ridgeline._evidence.telemetry.serving_scrapes import CounterGrowth

LatencyName = Literal["ttft", "tpot"]
TargetOutcome = Literal["met", "missed", "missed-for-a-while", "undecided"]
WhyUndecided = Literal["not-measured", "no-requests", "only-a-mean", "between-bounds", "one-scrape"]

_ENOUGH_IN_A_STRETCH = 20
_STRETCH_EXCESS = 3  # times the share allowed: chance alone takes some stretch just past it
_ROUNDING = 1e-9
_SUBJECTS = {"ttft": "the first token", "tpot": "each later token"}
_WHY = {
    "not-measured": "it does not measure the time to {}",
    "no-requests": "no time to {} was counted between its scrapes",
    "only-a-mean": "it gives only a mean for {}",
    "between-bounds": "its figures for {} lie on both sides of the target",
    "one-scrape": "one scrape counts {} since the server started, which says little of now",
}


@dataclass(frozen=True)
class LatencyTargets:
    ttft_s: float | None
    tpot_s: float | None
    percentile: float = 95


@dataclass(frozen=True, kw_only=True)
class TargetCheck:
    """One latency of one server, or of one run of a benchmark."""

    where: str
    latency: LatencyName
    target_s: float
    percentile: float
    outcome: TargetOutcome = "undecided"
    why_undecided: WhyUndecided | None = None
    since_start: bool = False
    by_token: bool = False  # single tokens were counted, whose tail is longer than that of each request's mean
    mean_s: float | None = None
    at_least_s: float | None = None  # the percentile lies between this and the next
    at_most_s: float | None = None
    share_over: float | None = None  # the least that missed the target; of the worst stretch, if only that missed
    stretch_starts_s: float | None = None  # after the first scrape
    stretch_s: float | None = None


def _histogram(counted: CounterGrowth | None, latency: LatencyName) -> tuple[LatencyHistogram | None, bool]:
    if counted is None:
        return None, False
    if latency == "ttft":
        return counted.histogram("ttft"), False
    histogram, by_request = token_times(counted)
    return histogram, not by_request


def _worst_stretch(check: TargetCheck, stretches: Sequence[CounterGrowth]) -> TargetCheck:
    worst, starts_s = check, 0.0
    most = min(_STRETCH_EXCESS * (1 - check.percentile / 100), 0.75)
    for stretch in stretches:
        histogram, _ = _histogram(stretch, check.latency)
        over = histogram.share_over(check.target_s)[0] if histogram and histogram.within else 0
        if histogram and over > most and over * histogram.count >= _ENOUGH_IN_A_STRETCH:
            when_s = starts_s if stretch.duration_s else None
            worst = replace(check, outcome="missed-for-a-while", why_undecided=None, share_over=over)
            worst, most = replace(worst, stretch_starts_s=when_s, stretch_s=stretch.duration_s), over
        starts_s += stretch.duration_s or 0
    return worst


def _by_its_mean(check: TargetCheck) -> TargetCheck:
    if (check.mean_s or 0) > check.target_s:
        return replace(check, outcome="missed", why_undecided=None)
    return replace(check, why_undecided="only-a-mean")


def _of_a_server(check: TargetCheck, server: ServerMetrics) -> TargetCheck:
    histogram, by_token = _histogram(server.counted, check.latency)
    if histogram is None:
        counters = ("ttft_count",) if check.latency == "ttft" else ("gap_count", "tpot_count", "output_seconds")
        measures = server.counted and any(server.counted.counter(name) is not None for name in counters)
        return replace(check, why_undecided="no-requests" if measures else "not-measured")
    check = replace(check, since_start=server.since_start, by_token=by_token, mean_s=histogram.mean_s)
    if not histogram.within:
        return _by_its_mean(check)
    low_s, high_s = histogram.bounds_s(check.percentile / 100)
    least, most = histogram.share_over(check.target_s)
    check = replace(check, at_least_s=low_s, at_most_s=high_s, share_over=least)
    allowed = 1 - check.percentile / 100 + _ROUNDING
    if least > allowed:
        return replace(check, outcome="missed", at_least_s=max(low_s, check.target_s))
    if server.since_start:
        return replace(check, why_undecided="one-scrape")
    check = replace(check, outcome="met") if most <= allowed else replace(check, why_undecided="between-bounds")
    return _worst_stretch(check, server.stretches)


def _of_a_run(check: TargetCheck, reported: ReportedLatency) -> TargetCheck:
    known = ({99.0: reported.p99_s} if reported.p99_s else {}) | dict(reported.percentiles_s)
    check = replace(check, mean_s=reported.mean_s)
    if not known:
        return _by_its_mean(check) if reported.mean_s else replace(check, why_undecided="not-measured")
    low_s = max((time_s for percentile, time_s in known.items() if percentile <= check.percentile), default=0.0)
    high_s = min((time_s for percentile, time_s in known.items() if percentile >= check.percentile), default=None)
    check = replace(check, at_least_s=low_s, at_most_s=high_s)
    if low_s > check.target_s:
        return replace(check, outcome="missed")
    if high_s is not None and high_s <= check.target_s:
        return replace(check, outcome="met")
    return replace(check, why_undecided="between-bounds")


def check_targets(evidence: Sequence[Evidence], targets: LatencyTargets) -> list[TargetCheck]:
    def unjudged(where: Location) -> Iterator[TargetCheck]:
        given: dict[LatencyName, float | None] = {"ttft": targets.ttft_s, "tpot": targets.tpot_s}
        for name, target_s in given.items():
            if target_s is not None:
                yield TargetCheck(where=str(where), latency=name, target_s=target_s, percentile=targets.percentile)

    checks = [
        _of_a_server(check, server) for where, server in located(evidence, ServerMetrics) for check in unjudged(where)
    ]
    for where, run in benchmark_runs(evidence):
        checks += [_of_a_run(check, run.ttft if check.latency == "ttft" else run.tpot) for check in unjudged(where)]
    return checks


def percentile_range(check: TargetCheck) -> str:
    if check.at_least_s is None:
        return "unknown"
    if check.at_most_s is None:
        return f"over {show.duration(check.at_least_s)}"
    if check.at_least_s in (0, check.at_most_s):
        return f"{'' if check.at_least_s else 'up to '}{show.duration(check.at_most_s)}"
    return f"{show.duration(check.at_least_s)} to {show.duration(check.at_most_s)}"


def _missed(check: TargetCheck) -> Case:
    subject, target = _SUBJECTS[check.latency], show.duration(check.target_s)
    counted = "tokens" if check.by_token else "requests"
    over = f"all {counted}" if check.share_over == 1 else f"at least {show.percent(check.share_over)} of {counted}"
    if check.outcome == "missed-for-a-while":
        when = f"for {show.duration(check.stretch_s)}, from {show.duration(check.stretch_starts_s)} into the window"
        when = when if check.stretch_s else "between some of its scrapes"
        return Case(Location(check.where), f"{when}, {over} waited more than {target} for {subject}")
    figures = [f"{show.duration(check.mean_s)} on average"] if check.mean_s else []
    figures += [f"{percentile_range(check)} at p{check.percentile:g}"] if check.at_least_s else []
    text = f"{subject} takes {' and '.join(figures)}, against {target}"
    text += f", which {over} miss" if check.share_over else ""
    text += ", counted since the server started" if check.since_start else ""
    return Case(Location(check.where), text, "warning" if check.since_start else "critical")


def _lead(check: TargetCheck) -> str:
    subject, target = _SUBJECTS[check.latency], show.duration(check.target_s)
    if check.outcome == "missed-for-a-while":
        return f"For a while, {subject} missed its target of {target}."
    taken = f"{percentile_range(check)} at p{check.percentile:g}"
    taken = taken if check.at_least_s else f"{show.duration(check.mean_s)} on average"
    when = " since the server started" if check.since_start else ""
    return (
        f"{show.opening(subject)} {'has taken' if when else 'takes'} {taken}{when}, and misses its target of {target}."
    )


def _advice(missed: Sequence[TargetCheck]) -> str:
    causes = {
        "ttft": "A first token waits for a place in the batch and then for its prompt: add replicas if requests "
        "queue, and otherwise cache prefixes or raise tensor parallelism.",
        "tpot": "Later tokens slow down as the batch grows: cap the running requests and add replicas, or quantize.",
    }
    sizing = "ridgeline serve MODEL --like RECORDING, with these targets, sizes the fleet."
    return " ".join([*dict.fromkeys(causes[check.latency] for check in missed), sizing])


def target_findings(checks: Sequence[TargetCheck]) -> list[Finding]:
    missed = [check for check in checks if check.outcome in ("missed", "missed-for-a-while")]
    missed.sort(
        key=lambda check: (check.outcome != "missed", -(check.at_least_s or check.mean_s or 0) / check.target_s)
    )
    settled = {check.latency for check in checks if check.outcome != "undecided"}
    open_cases = [
        Case(Location(check.where), _WHY[check.why_undecided].format(_SUBJECTS[check.latency]), "note")
        for check in checks
        if check.why_undecided and (check.why_undecided != "not-measured" or check.latency not in settled)
    ]
    return [
        *gather("missed-target", _lead(missed[0]) if missed else "", _advice(missed), map(_missed, missed)),
        *gather(
            "target-not-judged",
            "This evidence cannot tell whether every target is met.",
            "Record the server under load with ridgeline watch URL. Where its own figures are too coarse, measure "
            "from a client, such as vllm bench serve with --metric-percentiles.",
            open_cases,
        ),
    ]
