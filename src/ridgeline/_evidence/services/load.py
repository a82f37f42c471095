"""The load that servers carried while they were recorded."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._evidence.read import find_files
from ridgeline._evidence.telemetry import read_telemetry
from ridgeline._evidence.telemetry.evidence import details
from ridgeline._evidence.telemetry.serving_metrics import ServerMetrics
from ridgeline._evidence.telemetry.values import known, largest, names, ratio

_ENOUGH_REQUESTS = 100  # for a rate to be known within a tenth
_RECORD = "Record it under load: ridgeline watch URL --for 10min --out DIR"


@dataclass(frozen=True, kw_only=True)
class ObservedLoad:
    engine: str
    model: str | None
    servers: int
    window_s: float
    requests: int
    requests_per_s: float  # of all the servers together
    peak_requests_per_s: float | None  # each server's busiest stretch, if those hold enough requests to tell
    input_tokens: float  # this and the next are means over the requests
    output_tokens: float
    prefix_hit_rate: float | None  # of the prompt tokens
    mean_ttft_s: float | None
    mean_tpot_s: float | None
    overloaded: bool  # a queue stood, so the demand was more than was served
    warnings: tuple[str, ...]


def _servers(path: Path, option: str) -> tuple[dict[str, ServerMetrics], list[str]]:
    files, warnings = find_files([path], option)
    try:
        evidence = list(filter(None, (read_telemetry(file) for file in files if file.is_file())))
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.", option) from None
    servers = {file: server for file, server in details(evidence, ServerMetrics) if server.counted}
    return servers, warnings + [warning for entry in evidence if entry.file in servers for warning in entry.warnings]


def _lack(server: ServerMetrics) -> str | None:
    if server.engine == "llamacpp":
        return "llama.cpp counts tokens but not requests, so its metrics give no rate or lengths. State them instead."
    if server.since_start:
        return f"holds one scrape, and a rate needs two. {_RECORD}"
    if server.window_s is None:
        return f"its scrapes have no timestamps, so they give no rate. {_RECORD}"
    if server.finished is None or (server.finished and None in (server.input_tokens, server.output_tokens)):
        return f"holds no usable counts of requests and their tokens. {_RECORD}"
    return None


def _peak_per_s(server: ServerMetrics) -> float | None:
    full = (part for part in server.stretches if (part.counter("finished") or 0) >= _ENOUGH_REQUESTS)
    return largest(part.rate("finished") for part in full)


def _weighted(means: Iterable[tuple[float | None, float | None]]) -> float | None:
    """Each server's mean follows its count of requests, or of their tokens."""
    pairs = [(count, mean) for count, mean in means if count and mean is not None]
    return ratio(sum(count * mean for count, mean in pairs), sum(count for count, _ in pairs))


def read_load(path: Path, option: str = "like") -> ObservedLoad:
    """From a folder that `watch` wrote, or a file of scrapes. The servers are taken as replicas, recorded together."""
    found, warnings = _servers(path, option)
    if not found:
        raise InputError(f"{path}: holds no metrics of vLLM or SGLang. {_RECORD}", option)
    for file, server in found.items():
        if lack := _lack(server):
            raise InputError(" ".join([f"{file}: {lack}", *warnings]), option)
    servers = [server for server in found.values() if server.finished]
    if not servers:
        raise InputError(f"{path}: no request finished between its first scrape and its last. {_RECORD}", option)
    models = {model for server in servers for model in server.models}
    if len(models) > 1:
        raise InputError(f"{path}: holds the load of {show.listing(sorted(models))}. Name one model's file.", option)
    requests = sum(server.finished or 0 for server in servers)
    if requests < _ENOUGH_REQUESTS:
        warnings.append(f"{path}: only {show.plural(requests, 'request')} finished, so the rate and lengths are rough.")
    if any(server.restarts for server in servers):
        warnings.append(f"{path}: a server restarted, and the requests that it turned away are not in the rate.")
    prompts = [(server.finished or 0) * (server.input_tokens or 0) for server in servers]
    peaks = known(map(_peak_per_s, servers))
    return ObservedLoad(
        engine=servers[0].engine,
        model=names(models),
        servers=len(found),
        window_s=max(server.window_s or 0 for server in servers),
        requests=requests,
        requests_per_s=sum(server.requests_per_s or 0 for server in servers),
        peak_requests_per_s=sum(peaks) if len(peaks) == len(servers) else None,
        input_tokens=sum(prompts) / requests,
        output_tokens=sum((server.finished or 0) * (server.output_tokens or 0) for server in servers) / requests,
        prefix_hit_rate=_weighted(zip(prompts, (server.prefix_hit_rate for server in servers), strict=True)),
        mean_ttft_s=_weighted((server.finished, server.mean_ttft_s) for server in servers),
        mean_tpot_s=_weighted((server.finished, server.mean_tpot_s) for server in servers),
        overloaded=any(server.has_a_queue for server in servers),
        warnings=tuple(warnings),
    )
