"""The status lines that a vLLM or SGLang server logs every few seconds."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from ridgeline._base.units import DAY_S
from ridgeline._evidence.telemetry.serving_metrics import ServerMetrics
from ridgeline._evidence.telemetry.source import Format, Role, Source
from ridgeline._evidence.telemetry.values import amount, mean, median, total

_VLLM = re.compile(
    r"Running: (?P<running>\d+) reqs, (?:Swapped: \d+ reqs, )?(?:Waiting|Pending): (?P<waiting>\d+) reqs, "
    r".{0,100}?GPU KV cache usage: (?P<cache>[\d.]+)%"
)
_SGLANG = re.compile(
    r"Decode batch(?: \[\d+\])?[.,] #running-req: (?P<running>\d+), .{0,100}?token usage: (?P<cache>[\d.]+), "
    r".{0,300}?#queue-req: (?P<waiting>\d+)"
)
_PREEMPTIONS = re.compile(r"reqs, .{0,100}?Preemptions: (\d{1,9})\b")  # since the line before
_ENGINE = re.compile(r"Engine \d+|\bDP\d+")  # each data-parallel engine logs its own figures
_REPLY = re.compile(r'"POST \S+ HTTP/1.1" (\d)\d\d')
_IDLE = "Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s"
_UNANSWERED = re.compile(r"No available shared memory broadcast block found in (\d{1,6}) seconds")
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d)")


def _idle_s(lines: list[re.Match[str]]) -> float:
    """For how long an engine's last lines show requests running, and no tokens."""
    idle = takewhile(lambda line: _IDLE in line.string and amount(line["running"]), reversed(lines))
    clocks = filter(None, (_CLOCK.search(line.string) for line in idle))
    times_s = [(int(clock[1]) * 60 + int(clock[2])) * 60 + int(clock[3]) for clock in clocks]
    return (times_s[0] - times_s[-1]) % DAY_S if times_s else 0.0


def _unanswered_s(text: str, last: re.Match[str]) -> float:
    """vLLM's engine says so each minute that its workers are silent, as they also are during a start."""
    after = text[text.rfind(last.string) :]
    after = after[max((reply.end() for reply in _REPLY.finditer(after) if reply[1] == "2"), default=0) :]
    return 0.0 if "Initializing a" in after else sum(map(float, _UNANSWERED.findall(after)))


def _read(source: Source, *, engine: str, status: re.Pattern[str], cache_scale: float) -> ServerMetrics:
    engines: dict[str, list[re.Match[str]]] = defaultdict(list)
    statuses = list(filter(None, map(status.search, source.lines())))
    for match in statuses:
        engines[name[0] if (name := _ENGINE.search(match.string)) else ""].append(match)
    if not engines:
        raise source.error("is a server's log, but holds no whole status line.")
    working = [[line for line in lines if amount(line["running"])] or lines for lines in engines.values()]

    def over_engines(join: Callable[[list[float | None]], float | None], name: str, scale: float = 1) -> float | None:
        return join([median(amount(line[name], scale) for line in lines) for lines in working])

    replies = _REPLY.findall(source.text)
    return ServerMetrics(
        engine=engine,
        scrapes=max(map(len, engines.values())),
        requests_running=over_engines(total, "running"),
        requests_waiting=over_engines(total, "waiting"),
        kv_cache_usage=over_engines(mean, "cache", cache_scale),
        preemptions=total(map(int, _PREEMPTIONS.findall(source.text))),
        stalled_s=max(_unanswered_s(source.text, statuses[-1]), *map(_idle_s, engines.values())) or None,
        finished=len(replies) or None,
        failed=replies.count("5") if replies else None,
    ).with_queues(*([amount(line[name]) for line in statuses] for name in ("waiting", "running")))


VLLM, SGLANG = (
    Format(
        "serving-log",
        Role.MONITOR,
        status,
        partial(_read, engine=engine, status=status, cache_scale=scale),
        in_logs=True,
    )
    for engine, status, scale in (("vllm", _VLLM, 0.01), ("sglang", _SGLANG, 1))
)
