"""The /metrics page of vLLM, SGLang or llama.cpp: one scrape, or several in a row."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace

from ridgeline._evidence.telemetry.evidence import Facts
from ridgeline._evidence.telemetry.prometheus import Sample, gaps, is_recording, samples
from ridgeline._evidence.telemetry.serving_histogram import LatencyHistogram
from ridgeline._evidence.telemetry.serving_scrapes import (
    COUNTED,
    ENGINE_PREFIX,
    GAUGES,
    CounterGrowth,
    CounterHistory,
    Stalls,
    distinct,
    engine_of,
    in_scrapes,
    joined,
    wanted,
)
from ridgeline._evidence.telemetry.source import Format, Role, Source
from ridgeline._evidence.telemetry.values import known, largest, mean, median, names, ratio, total, whole

_LONG_QUEUE = 8
_SHORT_QUEUE = 2
_LASTING_SCRAPES = 3
_WAITING_PER_RUNNING = 0.25
_MIXED_RESTARTS = 3
_MIXED_SHARE = 0.15  # of the scrapes; no server restarts that often


def _is_long(waiting: float, running: float) -> bool:
    return waiting >= max(_LONG_QUEUE, _WAITING_PER_RUNNING * running)


@dataclass(frozen=True, kw_only=True)
class ServerMetrics:
    """Gauges are medians over the scrapes. The rest is between the first and the last, unless `since_start`."""

    engine: str
    scrapes: int
    requests_running: float | None
    requests_waiting: float | None
    kv_cache_usage: float | None  # 0 to 1, the mean over engines
    queued_share: float | None = None  # of the scrapes, with a long queue
    ends_queued: bool | None = None  # the last few had one
    most_waiting: float | None = None
    model: str | None = None
    since_start: bool = False  # one scrape holds only the counts of the server's whole life
    window_s: float | None = None  # None too where the scrapes have no timestamps
    restarts: int | None = None
    missed_scrapes: int | None = None
    ends_down: bool | None = None  # the last scrape failed
    stalled_s: float | None = None  # up to the last scrape, an engine held requests and counted nothing
    longest_stall_s: float | None = None
    prefix_hit_rate: float | None = None
    finished: int | None = None
    failed: int | None = None
    aborted: int | None = None
    preemptions: int | None = None
    requests_per_s: float | None = None
    output_tokens_per_s: float | None = None
    input_tokens: float | None = None  # this and the next are means over the requests
    output_tokens: float | None = None
    mean_ttft_s: float | None = None
    p95_ttft_s: float | None = None  # None too where it lies beyond the last bucket
    mean_tpot_s: float | None = None
    mean_queue_s: float | None = None
    models: frozenset[str] = field(default=frozenset(), repr=False)  # those that `model` lists
    counted: CounterGrowth | None = field(default=None, repr=False)
    stretches: tuple[CounterGrowth, ...] = field(default=(), repr=False)  # the window's parts, in order

    @property
    def has_a_queue(self) -> bool:
        """A long one, or one that lasts and is as long as the batch."""
        waiting, running = self.requests_waiting or 0, self.requests_running or 0
        lasts = self.scrapes >= _LASTING_SCRAPES and waiting >= max(running, _SHORT_QUEUE)
        return lasts or _is_long(waiting, running)

    def with_queues(self, waiting: Sequence[float | None], running: Sequence[float | None]) -> "ServerMetrics":
        """From each scrape, since a median hides a queue that stands for less than half of them."""
        long = [_is_long(queue, batch or 0) for queue, batch in zip(waiting, running, strict=True) if queue is not None]
        if len(long) <= _LASTING_SCRAPES:
            return self
        ends = all(long[-_LASTING_SCRAPES:])
        return replace(self, queued_share=sum(long) / len(long), ends_queued=ends, most_waiting=largest(waiting))

    def facts(self) -> Facts:
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}


def token_times(counted: CounterGrowth) -> tuple[LatencyHistogram | None, bool]:
    """The time for each later token, and whether it is each request's mean or each single token's."""
    if by_request := counted.histogram("tpot"):
        return by_request, True
    tokens, spent_s = counted.counter("output_tokens"), counted.counter("output_seconds")
    return counted.histogram("gap") or (LatencyHistogram(tokens, spent_s, ()) if tokens and spent_s else None), False


def _gauge(name: str, scrape: dict[str, Sample]) -> float | None:
    by_metric = ([sample.value for sample in scrape.values() if sample.name == metric] for metric in GAUGES[name])
    engines = next(filter(None, by_metric), [])
    return mean(engines) if name in ("cache", "hit_rate") else total(engines)


def _first(*values: float | None) -> float | None:
    return next(iter(known(values)), None)


def _hit_rate(counted: CounterGrowth, gauge: float | None) -> float | None:
    looked_up = ratio(counted.counter("hits"), counted.counter("queries"))
    return _first(looked_up, ratio(counted.counter("cached_tokens"), counted.counter("prompt_tokens")), gauge)


def _length(counted: CounterGrowth, mean_of: str, tokens: str) -> float | None:
    return _first(counted.average(mean_of), ratio(counted.counter(tokens), counted.counter("finished")))


def _summarize(scrapes: Iterable[list[Sample]], source: Source, all_whole: bool) -> ServerMetrics:
    history, gauges = CounterHistory(all_whole), defaultdict(list)
    engine, models, count, stalls = None, set(), 0, Stalls()
    for scrape in map(distinct, scrapes):
        engine = engine or next(filter(None, map(engine_of, scrape.values())), None)
        models |= {sample.labels.get("model_name") for sample in scrape.values()}
        history.add(scrape)
        stalls.add(scrape)
        for name in GAUGES:
            gauges[name].append(_gauge(name, scrape))
        count += 1
    if engine is None:
        raise source.error("holds no metrics of the queue, the KV cache or latency.")
    counted, stretches = joined(history.stretches) if count > 1 else history.since_start(), history.stretches
    if history.restarts >= max(_MIXED_RESTARTS, _MIXED_SHARE * count):
        source.warn(
            f"its counters fall {history.restarts} times in {count} scrapes, so rates and latencies are left out. "
            "Several servers probably answer at this address: scrape each one at its own."
        )
        counted, stretches, history.restarts = CounterGrowth(counted.duration_s), [], 0
    shows_stalls = counted.duration_s and counted.counter("progress") is not None
    ttft, (tpot, _) = counted.histogram("ttft"), token_times(counted)
    return ServerMetrics(
        engine=engine,
        model=names(models),
        models=frozenset(filter(None, models)),
        scrapes=count,
        since_start=count == 1,
        window_s=counted.duration_s or None,
        restarts=history.restarts if count > 1 else None,
        stalled_s=stalls.at_the_end_s if shows_stalls else None,
        longest_stall_s=stalls.longest_s if shows_stalls else None,
        requests_running=median(gauges["running"]),
        requests_waiting=median(gauges["waiting"]),
        kv_cache_usage=median(gauges["cache"]),
        prefix_hit_rate=_hit_rate(counted, median(gauges["hit_rate"])),
        finished=whole(counted.counter("finished")),
        failed=whole(counted.counter("finished", "error")),
        aborted=whole(total([counted.counter("finished", "abort"), counted.counter("aborted")])),
        preemptions=whole(_first(counted.counter("preemptions"), gauges["retracted"][-1])),
        requests_per_s=counted.rate("finished"),
        output_tokens_per_s=counted.rate("output_tokens"),
        input_tokens=_length(counted, "input", "prompt_tokens"),
        output_tokens=_length(counted, "output", "output_tokens"),
        mean_ttft_s=counted.average("ttft"),
        p95_ttft_s=ttft.percentile_s(0.95) if ttft else None,
        mean_tpot_s=_first(counted.average("gap"), tpot.mean_s if tpot else None),
        mean_queue_s=counted.average("queue"),
        counted=counted,
        stretches=tuple(stretches),
    ).with_queues(gauges["waiting"], gauges["running"])


def _is_cut_off(last: list[Sample], before: list[Sample], source: Source) -> bool:
    """It stops early, or in a last line with no end whose count or timestamp has lost digits."""
    if len(last) < len(before) and all(one.series == other.series for one, other in zip(last, before, strict=False)):
        return True
    end, earlier = last[-1], before[-1]
    if source.text.endswith("\n") or end.series != earlier.series:
        return False
    return (end.time_s or 0) < (earlier.time_s or 0) or (end.name in COUNTED and end.value < earlier.value)


def _read(source: Source) -> ServerMetrics:
    recorded = is_recording(source)

    def complete() -> Iterator[list[Sample]]:
        held: list[list[Sample]] = []
        for scrape in in_scrapes(samples(source, wanted), recorded):
            held.append(scrape)
            if len(held) > 2:
                yield held.pop(0)
        if len(held) == 2 and _is_cut_off(held[1], held[0], source):
            source.warn("left out the last scrape, which is cut off.")
            held.pop()
        yield from held

    missed, ends_down = gaps(source)
    server = _summarize(complete(), source, recorded)
    return replace(server, missed_scrapes=missed, ends_down=ends_down) if recorded else server


FORMAT = Format(
    "serving-metrics",
    Role.MONITOR,
    re.compile(rf"^[ \t]*{ENGINE_PREFIX}\w+(?:\{{\w+=\"| [\d-])", re.MULTILINE),
    _read,
)
