"""A load as it was recorded: a server's metrics, or a benchmark's result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ridgeline._base.errors import InputError
from ridgeline._evidence.services.load import read_load
from ridgeline._evidence.telemetry import read_telemetry
from ridgeline._evidence.telemetry.evidence import details
from ridgeline._evidence.telemetry.serving_benchmark import BenchmarkLog

_KEPT_UP = 0.85  # of the offered rate: a run's duration also counts its last answers
_MOST_HITS = 0.999
_BURSTIEST, _EVENEST = 0.01, 1000  # that the option takes
_OTHER_LOADS = ("rate", "concurrency", "offline", "tenant")
_OTHER_HITS = ("turns", "shared_prefix")


@dataclass(frozen=True, kw_only=True)
class RecordedLoad:
    file: str
    kind: Literal["metrics", "benchmark"]
    engine: str | None
    model: str | None
    requests: int
    requests_per_s: float | None  # None in a closed loop
    concurrency: int | None = None
    burstiness: float | None = None  # None for Poisson arrivals
    failed_requests: int | None = None  # beside `requests`; their lengths are not known
    input_tokens: float
    output_tokens: float
    prefix_hit_rate: float | None = None
    mean_ttft_s: float | None = None
    mean_tpot_s: float | None = None
    servers: int | None = None
    window_s: float | None = None
    peak_requests_per_s: float | None = None
    runs: int = 1  # of a benchmark; the one with the most output is taken
    rate_was_served: bool = False  # and the demand was more, or had no rate
    notes: tuple[str, ...] = ()

    def values(self, given: Mapping[str, object]) -> dict[str, object]:
        """The options that it states, less those that `given` replaces or rules out."""
        values: dict[str, object] = {
            "input_tokens": max(round(self.input_tokens), 1),
            "output_tokens": round(self.output_tokens) or None,
        }
        if not any(name in given for name in _OTHER_LOADS):
            values |= {"rate": self.requests_per_s, "concurrency": self.concurrency}
        if self.requests_per_s and not any(name in given for name in _OTHER_LOADS[1:]):
            values["burstiness"] = self.burstiness and min(max(self.burstiness, _BURSTIEST), _EVENEST)
        if given.get("prefix_caching") is not False and not any(name in given for name in _OTHER_HITS):
            values["prefix_hit_rate"] = min(round(self.prefix_hit_rate or 0, 3), _MOST_HITS) or None
        return {name: value for name, value in values.items() if value is not None and name not in given}


@dataclass(frozen=True)
class SlowerThanPredicted:
    """A recorded mean beyond the slow end of the prediction's range."""

    latency: Literal["ttft", "tpot"]
    recorded_s: float
    slow_end_s: float


def slower_than_predicted(
    like: RecordedLoad, ttft_range_s: tuple[float, float] | None, tpot_range_s: tuple[float, float] | None
) -> list[SlowerThanPredicted]:
    slower = []
    if like.mean_ttft_s and ttft_range_s and like.mean_ttft_s > ttft_range_s[1]:
        slower.append(SlowerThanPredicted("ttft", like.mean_ttft_s, ttft_range_s[1]))
    if like.mean_tpot_s and tpot_range_s and like.mean_tpot_s > tpot_range_s[1]:
        slower.append(SlowerThanPredicted("tpot", like.mean_tpot_s, tpot_range_s[1]))
    return slower


def _of_benchmark(path: Path, log: BenchmarkLog, notes: tuple[str, ...]) -> RecordedLoad:
    run = max(log.runs, key=lambda each: each.output_tokens_per_s or 0)
    if not run.input_tokens or run.output_tokens is None or not (run.requests_per_s or run.offered_per_s):
        raise InputError(f"{path}: its benchmark has no count of tokens, or no request that succeeded.", "like")
    kept_up = run.offered_per_s and (run.requests_per_s or run.offered_per_s) >= _KEPT_UP * run.offered_per_s
    closed = bool(run.concurrency) and not kept_up
    return RecordedLoad(
        file=str(path),
        kind="benchmark",
        engine=None,  # its backend names the API that the client spoke
        model=run.model,
        requests=run.completed,
        requests_per_s=None if closed else run.offered_per_s or run.requests_per_s,
        concurrency=run.concurrency if closed else None,
        burstiness=run.burstiness if run.offered_per_s and run.burstiness != 1 else None,
        failed_requests=run.failed,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        mean_ttft_s=run.ttft.mean_s,
        mean_tpot_s=run.tpot.mean_s,
        runs=len(log.runs),
        rate_was_served=not closed and not run.offered_per_s,
        notes=notes,
    )


def recorded_load(path: Path) -> RecordedLoad:
    try:
        evidence = read_telemetry(path) if path.is_file() else None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.", "like") from None
    for _, log in details([evidence] if evidence else [], BenchmarkLog):
        return _of_benchmark(path, log, evidence.warnings if evidence else ())
    seen = read_load(path)
    return RecordedLoad(
        file=str(path),
        kind="metrics",
        engine=seen.engine,
        model=seen.model,
        requests=seen.requests,
        requests_per_s=seen.requests_per_s,
        input_tokens=seen.input_tokens,
        output_tokens=seen.output_tokens,
        prefix_hit_rate=seen.prefix_hit_rate,
        mean_ttft_s=seen.mean_ttft_s,
        mean_tpot_s=seen.mean_tpot_s,
        servers=seen.servers,
        window_s=seen.window_s,
        peak_requests_per_s=seen.peak_requests_per_s,
        rate_was_served=seen.overloaded,
        notes=seen.warnings,
    )
