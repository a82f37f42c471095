"""The results of `vllm bench serve` and `sglang.bench_serving`: console blocks, JSON or JSON lines."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ridgeline._evidence.telemetry.evidence import Facts
from ridgeline._evidence.telemetry.source import Format, Role, Source, member
from ridgeline._evidence.telemetry.values import amount, ratio, total, whole

_TITLE = "Serving Benchmark Result"
_LABELS = {
    "backend": "backend",
    "successful requests": "completed",
    "failed requests": "failed",
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "max reqeuest concurrency": "max_concurrency",  # as SGLang spelled it for a while
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "request throughput (req/s)": "request_throughput",
    "output token throughput (tok/s)": "output_throughput",
    "acceptance length": "accept_length",
    "accept length": "accept_length",
}
_ENTRY = re.compile(r"([A-Za-z][\w ()/.]{0,60}): +(\S+)[^:]{0,40}$")
_LATENCY = re.compile(r"(mean|median|p[\d.]+) (ttft|tpot|itl|e2el|e2e latency) \(ms\)")
_ARGUMENT = re.compile(r"\b(model|num_prompts|backend|request_rate|max_concurrency)='?([^,')]+)")


@dataclass(frozen=True)
class ReportedLatency:
    mean_s: float | None
    p99_s: float | None
    percentiles_s: Mapping[float, float] = field(default_factory=dict)  # by percentile, from 0 to 100


@dataclass(frozen=True, kw_only=True)
class BenchmarkRun:
    backend: str | None
    model: str | None
    tp: int | None
    offered_per_s: float | None  # None: all at once, or not stated
    concurrency: int | None  # the client's cap
    completed: int
    failed: int | None
    input_tokens: float | None  # this and the next are means over the completed requests
    output_tokens: float | None
    requests_per_s: float | None
    output_tokens_per_s: float | None
    ttft: ReportedLatency
    tpot: ReportedLatency
    end_to_end: ReportedLatency
    speculative: bool
    burstiness: float | None = None  # of its arrivals, where 1 is Poisson


@dataclass(frozen=True)
class BenchmarkLog:
    runs: tuple[BenchmarkRun, ...]

    def facts(self) -> Facts:
        """Counts are over all runs. Rates and latencies are those of the run with the most throughput."""
        best = max(self.runs, key=lambda run: run.output_tokens_per_s or 0)
        return {
            "runs": len(self.runs),
            "model": best.model,
            "completed": sum(run.completed for run in self.runs),
            "failed": total(run.failed for run in self.runs),
            "requests_per_s": best.requests_per_s,
            "output_tokens_per_s": best.output_tokens_per_s,
            "mean_ttft_s": best.ttft.mean_s,
            "p99_ttft_s": best.ttft.p99_s,
            "mean_tpot_s": best.tpot.mean_s,
            "p99_tpot_s": best.tpot.p99_s,
        }


def _latency(result: Mapping[str, object], *names: str) -> ReportedLatency:
    name = next((name for name in names if f"mean_{name}_ms" in result), names[0])
    percentiles_s = {
        float(match[1] or 50): value_s
        for key, value in result.items()
        if (match := re.fullmatch(rf"(?:median|p(\d\d?(?:\.\d+)?))_{name}_ms", key))
        and (value_s := amount(value, 1e-3))
    }
    return ReportedLatency(amount(result.get(f"mean_{name}_ms"), 1e-3) or None, percentiles_s.get(99), percentiles_s)


def _text(*values: object) -> str | None:
    return next((value[:200] for value in values if isinstance(value, str) and value != "None"), None)


def _failed(result: Mapping[str, object], completed: int) -> int | None:
    """Older versions print only the successes."""
    if (failed := whole(result.get("failed"))) is not None:
        return failed
    if isinstance(errors := result.get("errors"), list):
        return sum(map(bool, errors))
    sent = whole(result.get("num_prompts"))
    return max(sent - completed, 0) if sent else None


def _run(result: Mapping[str, object]) -> BenchmarkRun | None:
    if (completed := whole(result.get("completed"))) is None:
        return None
    server = member(result, "server_info")
    duration_s = amount(result.get("duration"))
    return BenchmarkRun(
        backend=_text(result.get("backend"), result.get("endpoint_type")),
        model=_text(result.get("model_id"), result.get("model"), server.get("model_path")),
        tp=whole(server.get("tp_size") or result.get("tensor_parallel_size") or result.get("tp")),
        offered_per_s=amount(result.get("request_rate")) or None,
        burstiness=amount(result.get("burstiness")) or None,
        concurrency=whole(result.get("max_concurrency")) or None,
        completed=completed,
        failed=_failed(result, completed),
        input_tokens=ratio(amount(result.get("total_input_tokens")), completed),
        output_tokens=ratio(amount(result.get("total_output_tokens")), completed),
        requests_per_s=ratio(completed, duration_s) or amount(result.get("request_throughput")),
        output_tokens_per_s=amount(result.get("output_throughput")),
        ttft=_latency(result, "ttft"),
        tpot=_latency(result, "tpot"),
        end_to_end=_latency(result, "e2el", "e2e_latency"),
        speculative=bool(amount(result.get("accept_length") or result.get("spec_decode_acceptance_length"))),
    )


def _finish(source: Source, results: list[dict[str, object]]) -> BenchmarkLog:
    runs = tuple(filter(None, map(_run, results)))
    if not runs:
        raise source.error("is from a serving benchmark, but holds no count of successful requests.")
    source.warn_lost(len(results) - len(runs), "run")
    return BenchmarkLog(runs)


def _read_console(source: Source) -> BenchmarkLog:
    results: list[dict[str, object]] = []
    current: dict[str, object] = {}  # the client prints its settings before the block of results
    for line in source.lines():
        if _TITLE in line:
            current = {} if results and current is results[-1] else current
            results.append(current)
        elif "Namespace(" in line:
            current = dict(_ARGUMENT.findall(line))
        elif "=" * 30 in line and results and current is results[-1]:
            current = {}
        elif entry := _ENTRY.search(line[-200:]):
            label = entry[1].lower()
            if latency := _LATENCY.search(label):
                current[f"{latency[1]}_{latency[2].replace(' ', '_')}_ms"] = entry[2]
            elif "peak" not in label:
                current.update((key, entry[2]) for ending, key in _LABELS.items() if label.endswith(ending))
    return _finish(source, results)


CONSOLE = Format("serving-benchmark", Role.BENCHMARK, re.compile(f"{_TITLE} =="), _read_console, in_logs=True)
JSON = Format(
    "serving-benchmark",
    Role.BENCHMARK,
    re.compile(r'"(?:total_output_tokens|output_throughput)" *: *"?\d'),
    lambda source: _finish(source, source.documents()),
)
