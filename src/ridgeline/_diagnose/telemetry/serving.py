"""Queues, KV cache pressure and failed requests, from a server's metrics or a benchmark's results."""

from collections.abc import Iterator, Sequence

from ridgeline._base import show
from ridgeline._diagnose.finding import Finding
from ridgeline._diagnose.telemetry.cases import Case, Location, gather, located, place
from ridgeline._evidence.telemetry.evidence import Evidence, details
from ridgeline._evidence.telemetry.serving_benchmark import BenchmarkLog, BenchmarkRun
from ridgeline._evidence.telemetry.serving_metrics import ServerMetrics
from ridgeline._evidence.telemetry.values import ratio

_STALLED_S = 60.0
_LONG_WAIT_S = 5.0
_LONG_PROMPT_TOKENS = 16_000
_FULL_CACHE = 0.9
_NOTICEABLE = 0.01  # of requests
_OFTEN_MISSED = 0.1  # of scrapes
_OFTEN_QUEUED = 0.1  # of scrapes
_KEEPS_UP = 0.8
_ENOUGH_REQUESTS = 100


def of_a_server(evidence: Sequence[Evidence]) -> bool:
    return any(details(evidence, ServerMetrics)) or any(details(evidence, BenchmarkLog))


def benchmark_runs(evidence: Sequence[Evidence]) -> list[tuple[Location, BenchmarkRun]]:
    return [
        (place(file, evidence, f"run {number}" if len(log.runs) > 1 else ""), run)
        for file, log in details(evidence, BenchmarkLog)
        for number, run in enumerate(log.runs, 1)
    ]


def _when(server: ServerMetrics) -> str:
    return " since the server started" if server.since_start else ""


def _stalled(where: Location, server: ServerMetrics) -> Case | None:
    held = "an engine held requests, and ended no iteration"
    if (server.stalled_s or 0) >= _STALLED_S:
        return Case(where, f"{held} in the last {show.duration(server.stalled_s)}", "critical")
    if (server.longest_stall_s or 0) >= _STALLED_S:
        return Case(where, f"{held} for {show.duration(server.longest_stall_s)}; it then went on")
    return None


def _interrupted(where: Location, server: ServerMetrics) -> Case | None:
    figures = [f"its counters show {show.plural(server.restarts, 'restart')}"] if server.restarts else []
    if server.missed_scrapes:
        tried = server.missed_scrapes + server.scrapes
        figures.append(f"{show.count(server.missed_scrapes)} of {show.count(tried)} scrapes failed")
        figures += ["the last among them"] if server.ends_down else []
    severe = server.restarts or server.ends_down or (server.missed_scrapes or 0) > _OFTEN_MISSED * server.scrapes
    return Case(where, ", ".join(figures), "warning" if severe else "note") if figures else None


def _queue(where: Location, server: ServerMetrics) -> Case | None:
    if server.has_a_queue:
        figures = f"{show.count(server.requests_waiting)} requests wait and {show.count(server.requests_running)} run"
        if server.kv_cache_usage is not None and server.kv_cache_usage < _FULL_CACHE:
            figures += f"; the KV cache is {show.percent(server.kv_cache_usage)} full, so memory is not the limit"
        if server.mean_ttft_s:
            figures += f"; the first token takes {show.duration(server.mean_ttft_s)} on average{_when(server)}"
        return Case(where, figures)
    if server.ends_queued or (server.queued_share or 0) >= _OFTEN_QUEUED:
        figures = f"a queue of up to {show.count(server.most_waiting)} requests stood for "
        figures += f"{show.percent(server.queued_share)} of the time"
        figures += ", and at the end" if server.ends_queued else ""
        lasting = server.ends_queued or (server.queued_share or 0) >= 2 * _OFTEN_QUEUED
        if lasting or server.since_start or (server.mean_queue_s or 0) < _LONG_WAIT_S:
            return Case(where, figures, "warning" if lasting else "note")
    if (server.mean_queue_s or 0) >= _LONG_WAIT_S:
        wait = f"the mean wait has been {show.duration(server.mean_queue_s)}{_when(server)}"
        return Case(where, f"no long queue stands, but {wait}", "note" if server.since_start else "warning")
    return None


def slow_first_token(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    """For want of a target. A queue has a finding of its own, and a long prompt takes its time."""
    cases = (
        Case(where, f"it takes {show.duration(server.mean_ttft_s)} on average")
        for where, server in located(evidence, ServerMetrics)
        if (server.mean_ttft_s or 0) >= _LONG_WAIT_S and (server.input_tokens or 0) < _LONG_PROMPT_TOKENS
        if not server.since_start and not _queue(where, server)
    )
    advice = "Give --ttft to judge it against your own target. If it is too slow, add replicas or cache prefixes."
    return gather("slow-first-token", "Requests wait long for their first token.", advice, cases)


def _falls_behind(where: Location, run: BenchmarkRun) -> Case | None:
    """A client that caps its concurrency, or sends everything at once, makes a queue on purpose."""
    kept_up = ratio(run.requests_per_s, run.offered_per_s)
    if kept_up is None or run.concurrency or run.completed < _ENOUGH_REQUESTS:
        return None
    if kept_up >= _KEEPS_UP or (run.ttft.mean_s or 0) < _LONG_WAIT_S:
        return None
    rates = f"served {show.number(run.requests_per_s)} of {show.number(run.offered_per_s)} requests a second"
    return Case(where, f"{rates}; the first token took {show.duration(run.ttft.mean_s)} on average")


def _cache(where: Location, server: ServerMetrics) -> Case | None:
    full = (server.kv_cache_usage or 0) >= _FULL_CACHE
    preempting = (server.preemptions or 0) > _NOTICEABLE * (server.finished or 0)
    if not full and not preempting:
        return None
    figures = [f"the cache is {show.percent(server.kv_cache_usage)} full"] if server.kv_cache_usage is not None else []
    if server.preemptions:
        figures.append(f"{show.plural(server.preemptions, 'preemption')}{_when(server)}")
    if full and (preempting or server.requests_waiting):
        return Case(where, ", ".join(figures), category="memory")
    return Case(where, ", ".join(figures), "note")


def _failures(where: Location, failed: int | None, sent: int, more: str = "") -> Case | None:
    if not failed:
        return None
    share = failed / max(sent, failed)
    figures = f"{show.count(failed)} of {show.count(sent)} failed ({show.percent(share)}){more}"
    return Case(where, figures, "critical" if share >= _NOTICEABLE else "note")


def findings(evidence: Sequence[Evidence]) -> Iterator[Finding]:
    servers, runs = located(evidence, ServerMetrics), benchmark_runs(evidence)
    caveat = ", and the latencies count only the rest"
    yield from gather(
        "hang",
        "The server holds requests and makes no progress."
        if any((server.stalled_s or 0) >= _STALLED_S for _, server in servers)
        else "For a while, the server held requests and made no progress.",
        "Dump the stacks of its workers (py-spy dump --pid PID) and read the end of its log, then restart it.",
        (_stalled(where, server) for where, server in servers),
    )
    yield from gather(
        "server-interrupted",
        "The server restarted or stopped answering.",
        "Give its log to ridgeline diagnose for the cause. Requests that it lost or turned away are in no figure here.",
        (_interrupted(where, server) for where, server in servers),
    )
    yield from gather(
        "failed-requests",
        "Requests are failing.",
        "Read the server's log for the cause: prompts over its maximum length, client timeouts and out-of-memory "
        "restarts are the usual ones.",
        [
            *(_failures(where, run.failed, run.completed + (run.failed or 0), caveat) for where, run in runs),
            *(_failures(where, server.failed, server.finished or 0) for where, server in servers),
        ],
    )
    yield from gather(
        "queue-overload",
        "Requests arrive faster than the server can finish them.",
        "Add replicas or admit less; ridgeline serve sizes the fleet. If the KV cache has room, first raise the cap on "
        "running requests (vLLM's --max-num-seqs, SGLang's --max-running-requests, llama.cpp's --parallel).",
        [*(_queue(where, server) for where, server in servers), *(_falls_behind(where, run) for where, run in runs)],
    )
    yield from gather(
        "kv-pressure",
        "The KV cache limits how many requests run at once.",
        "Give it more room: an fp8 cache (--kv-cache-dtype), quantized weights, a larger share of memory or more "
        "tensor parallelism.",
        (_cache(where, server) for where, server in servers),
    )
