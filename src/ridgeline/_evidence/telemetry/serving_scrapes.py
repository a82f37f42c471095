"""A serving engine's scrapes, under one set of names, and how far its counters grew between them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby

from ridgeline._evidence.telemetry.prometheus import Sample
from ridgeline._evidence.telemetry.serving_histogram import LatencyHistogram
from ridgeline._evidence.telemetry.values import amount, ratio, total

ENGINE_PREFIX = r"(?:ray_)?(vllm|sglang|llamacpp)[:_]"
STARTED = "process_start_time_seconds"
_NAME = re.compile(rf"{ENGINE_PREFIX}(\w+)")

# Each field's names, by preference. A server may export an old name beside the new: one is read.
GAUGES = {
    "running": ("num_requests_running", "num_running_reqs", "requests_processing"),
    "waiting": ("num_requests_waiting", "num_queue_reqs", "requests_deferred"),
    "cache": ("kv_cache_usage_perc", "gpu_cache_usage_perc", "token_usage", "kv_cache_usage_ratio"),
    "hit_rate": ("gpu_prefix_cache_hit_rate", "cache_hit_rate"),
    "retracted": ("num_retracted_reqs",),
}
_HISTOGRAMS = {
    "ttft": ("time_to_first_token_seconds",),
    "gap": ("inter_token_latency_seconds", "time_per_output_token_seconds"),  # one count for each token
    "tpot": ("request_time_per_output_token_seconds",),  # one for each request
}
_MEANS = {
    "queue": ("request_queue_time_seconds", "time_in_queue_requests", "queue_time_seconds"),
    "input": ("request_prompt_tokens",),
    "output": ("request_generation_tokens",),
}
_COUNTERS = {
    "preemptions": ("num_preemptions_total", "num_retracted_requests_total"),
    "finished": ("request_success_total", "num_requests_total"),
    "aborted": ("num_aborted_requests_total",),
    "hits": ("prefix_cache_hits_total", "gpu_prefix_cache_hits_total"),
    "queries": ("prefix_cache_queries_total", "gpu_prefix_cache_queries_total"),
    "prompt_tokens": ("prompt_tokens_total",),
    "cached_tokens": ("cached_tokens_total",),
    "output_tokens": ("generation_tokens_total", "tokens_predicted_total"),
    "output_seconds": ("tokens_predicted_seconds_total",),
    "progress": ("n_decode_total", "iteration_tokens_total_count", "realtime_tokens_total"),  # grows at each iteration
} | {
    f"{name}_{part}": tuple(f"{metric}_{part}" for metric in metrics)
    for name, metrics in (_HISTOGRAMS | _MEANS).items()
    for part in (("sum", "count", "bucket") if name in _HISTOGRAMS else ("sum", "count"))
}
METRICS = sorted({metric for metrics in (GAUGES | _COUNTERS).values() for metric in metrics})
COUNTED = {metric for metrics in _COUNTERS.values() for metric in metrics}
SHARD_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")  # the shards of one engine repeat its figures
PROCESS_LABELS = ("job", "instance", "pod")  # what tells servers apart on a page that gathers several
_STRETCHES = 24  # at most; a longer window has longer ones


@lru_cache(maxsize=2**12)
def wanted(metric: str) -> str | None:
    """A metric's name without its engine's prefix, if it is one that is read."""
    match = _NAME.fullmatch(metric)
    return match[2] if match and match[2] in METRICS else STARTED if metric == STARTED else None


def engine_of(sample: Sample) -> str | None:
    return match[1] if (match := _NAME.match(sample.series)) else None


def in_scrapes(found: Iterable[Sample], stamped: bool) -> Iterator[list[Sample]]:
    """A scrape ends where a series comes again or, if each is `stamped` with one time, where that changes."""
    if stamped:
        yield from (list(scrape) for _, scrape in groupby(found, lambda sample: sample.time_s))
        return
    scrape: dict[str, Sample] = {}
    for sample in found:
        if sample.series in scrape:
            yield list(scrape.values())
            scrape = {}
        scrape[sample.series] = sample
    if scrape:
        yield list(scrape.values())


@lru_cache(maxsize=2**16)
def _unsharded(name: str, labels: tuple[tuple[str, str], ...]) -> str:
    return repr([name, *sorted(pair for pair in labels if pair[0] not in SHARD_LABELS)])


def distinct(scrape: Iterable[Sample]) -> dict[str, Sample]:
    """Without what repeats another series: an engine's shards, and the parts of a total by priority."""
    measured = [sample for sample in scrape if sample.value >= 0]  # -1 stands for "not measured"
    totalled = {sample.name for sample in measured if not sample.labels.get("priority")}
    found: dict[str, Sample] = {}
    for sample in measured:
        if not (sample.labels.get("priority") and sample.name in totalled):
            found.setdefault(_unsharded(sample.name, tuple(sample.labels.items())), sample)
    return found


@dataclass
class CounterGrowth:
    """What all the engines counted in some time, by metric and by bucket or reason for finishing."""

    duration_s: float | None = 0.0
    intervals: int = 0
    counts: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))

    def add(self, sample: Sample, grown: float) -> None:
        self.counts[sample.name, sample.labels.get("le") or sample.labels.get("finished_reason", "")] += grown

    def _parts(self, name: str) -> dict[str, float]:
        present = {metric for metric, _ in self.counts}
        chosen = next((metric for metric in _COUNTERS[name] if metric in present), None)
        return {part: count for (metric, part), count in self.counts.items() if metric == chosen}

    def counter(self, name: str, reason: str | None = None) -> float | None:
        return total(count for part, count in self._parts(name).items() if reason in (None, part))

    def average(self, name: str) -> float | None:
        return ratio(self.counter(f"{name}_sum"), self.counter(f"{name}_count"))

    def rate(self, name: str) -> float | None:
        return ratio(self.counter(name), self.duration_s)

    def histogram(self, name: str) -> LatencyHistogram | None:
        buckets: dict[float, float] = defaultdict(float)
        for bound, count in self._parts(f"{name}_bucket").items():
            buckets[math.inf if (bound_s := amount(bound)) is None else bound_s] += count
        if not (count := buckets.pop(math.inf, 0.0) or self.counter(f"{name}_count") or 0):
            return None
        within, most = [], 0.0
        for bound_s in sorted(buckets):  # a scrape can fall between the updates of two buckets
            most = min(max(most, buckets[bound_s]), count)
            within.append((bound_s, most))
        return LatencyHistogram(count, self.counter(f"{name}_sum"), tuple(within))


def joined(parts: Iterable[CounterGrowth]) -> CounterGrowth:
    whole = CounterGrowth()
    for part in parts:
        known = whole.duration_s is not None and part.duration_s is not None
        whole.duration_s = (whole.duration_s or 0) + (part.duration_s or 0) if known else None
        whole.intervals += part.intervals
        for key, count in part.counts.items():
            whole.counts[key] += count
    return whole


def _process(sample: Sample) -> tuple[str | None, ...]:
    return tuple(map(sample.labels.get, PROCESS_LABELS))


def _is_reset(before: Sample, now: Sample) -> bool:
    # A start time is worked out from the machine's boot time, and wavers by a second.
    return abs(now.value - before.value) > 1.5 if now.name == STARTED else now.value < before.value


class Stalls:
    """For how long an engine holds requests and counts nothing. Data-parallel engines stall one by one."""

    def __init__(self) -> None:
        self.longest_s = 0.0
        self._since: dict[str | None, tuple[list[float], float]] = {}  # of each that holds some: its counts, and when
        self._now_s = 0.0

    @property
    def at_the_end_s(self) -> float:
        return max((self._now_s - since_s for _, since_s in self._since.values()), default=0.0)

    def add(self, scrape: dict[str, Sample]) -> None:
        engines = defaultdict(list)
        for sample in scrape.values():
            engines[sample.labels.get("engine")].append(sample)
        self._now_s = max((sample.time_s or 0.0 for sample in scrape.values()), default=0.0)
        before, self._since = self._since, {}
        for engine, own in engines.items():
            if any(one.value for one in own if one.name in GAUGES["running"] + GAUGES["waiting"]):
                counts = [one.value for one in own if one.name in COUNTED]
                is_still = counts and engine in before and before[engine][0] == counts
                self._since[engine] = before[engine] if is_still else (counts, self._now_s)
        self.longest_s = max(self.longest_s, self.at_the_end_s)


class CounterHistory:
    """Takes scrapes in order. `whole` says that none lacks a part, so that a new series has counted from zero."""

    def __init__(self, whole: bool) -> None:
        self.stretches: list[CounterGrowth] = []
        self.restarts = 0
        self._whole, self._stride = whole, 1
        self._last: dict[str, Sample] | None = None
        self._last_s: float | None = None

    def add(self, scrape: dict[str, Sample]) -> None:
        counters = {key: one for key, one in scrape.items() if one.name in COUNTED or one.name == STARTED}
        now_s = max((sample.time_s for sample in scrape.values() if sample.time_s), default=None)
        if self._last is None:
            self._last = {}
        else:
            duration_s = now_s - self._last_s if now_s and self._last_s and now_s >= self._last_s else None
            growth = self._grown(self._last, counters, CounterGrowth(duration_s, 1))
            self._keep(growth)
        self._last |= counters
        self._last_s = now_s

    def _grown(self, last: dict[str, Sample], counters: dict[str, Sample], growth: CounterGrowth) -> CounterGrowth:
        """A counter that falls shows a restart. Those that have already passed their old value count from zero too.

        Where a file may have lost its first lines, a scrape's start is in doubt, so that holds only within a metric.
        """
        fallen = [now for key, now in counters.items() if key in last and _is_reset(last[key], now)]
        restarted, metrics = set(map(_process, fallen)), {now.name for now in fallen}
        self.restarts += len(restarted)
        for key, before in last.items() if fallen else ():
            if _process(before) in restarted and (self._whole or before.name in metrics):
                last[key] = replace(before, value=0.0)
        for key, now in counters.items():
            if now.name != STARTED and (key in last or self._whole):
                growth.add(now, now.value - (last[key].value if key in last else 0))
        return growth

    def _keep(self, growth: CounterGrowth) -> None:
        if self.stretches and self.stretches[-1].intervals < self._stride:
            growth = joined([self.stretches.pop(), growth])
        elif len(self.stretches) == _STRETCHES:
            self.stretches = [joined(self.stretches[start : start + 2]) for start in range(0, _STRETCHES, 2)]
            self._stride *= 2
        self.stretches.append(growth)

    def since_start(self) -> CounterGrowth:
        """All that one scrape can say."""
        growth = CounterGrowth(None)
        for sample in (self._last or {}).values():
            growth.add(sample, sample.value)
        return growth
