"""Reads a row of a table of serving runs: the fleet that ran, and the load that it was under."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ridgeline._base import limits
from ridgeline._base.errors import InputError, choose
from ridgeline._fit.serving_traffic import BenchmarkTraffic, RepeatedPrompts
from ridgeline._fit.suite import Cells, ModelFinder
from ridgeline._serving.engine.profiles import ENGINES, default_batching, engine_key, find_engine, served_precision
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.catalog import find_node
from ridgeline._spec.precision import find_precision

WORDS = (
    *("engine", "engine_version", "model", "accelerator", "precision", "kv_precision"),
    *("load", "arrivals", "lengths", "latency_stat", "router", "prefix_caching", "chunked_prefill", "sweep"),
)
_RANKS = ("tp", "pp", "ep", "attention_dp")
COUNTS = (
    *_RANKS,
    *("requests", "max_batch", "max_batched_tokens", "speculative_tokens"),
    *("replicas", "decode_replicas", "prefill_replicas", *(f"prefill_{name}" for name in _RANKS)),
    *("prefix_tokens", "prefix_groups", "distinct_prompts"),
)
REALS = (  # means need not be whole
    *("concurrency", "rate_rps", "duration_s", "acceptance"),
    *("input_tokens", "output_tokens", "input_sd", "output_sd"),
)

_LOADS = ("closed", "static", "offline", "poisson")
_ROUTERS = ("round-robin", "random", "least-loaded", "prefix-aware")
_SWITCH = {"yes": True, "true": True, "on": True, "1": True, "no": False, "false": False, "off": False, "0": False}
_REQUESTS_PER_CLIENT, _OPEN_REQUESTS = 10, 1000  # where the row does not say
_MOST_REQUESTS = 50_000  # a longer run is in its steady state
_MOST_PROMPT_ITERATIONS = 20_000_000  # each is simulated, in about a microsecond
_MOST = {
    **dict.fromkeys(("input_tokens", "output_tokens", "input_sd", "output_sd"), limits.REQUEST_TOKENS),
    **dict.fromkeys(("replicas", "decode_replicas", "prefill_replicas"), limits.REPLICAS),
    **dict.fromkeys(("prefix_groups", "distinct_prompts"), limits.REQUESTS),
    "concurrency": limits.BATCH_SEQUENCES,
    "max_batch": limits.BATCH_SEQUENCES,
    "max_batched_tokens": limits.BATCH_TOKENS,
    "speculative_tokens": limits.SPECULATIVE_TOKENS,
    "acceptance": 1,
}
_find_node = cache(find_node)


@dataclass(frozen=True, kw_only=True)
class BenchmarkPool:
    replica: Replica
    batching: Batching
    replicas: int


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    pool: BenchmarkPool  # that decodes
    prefill: BenchmarkPool | None
    router: str
    load: str
    clients: int | None  # of a closed loop
    traffic: BenchmarkTraffic
    medians: bool
    sweep: str | None  # names the runs that differ only in their rate, for scoring

    @property
    def replica(self) -> Replica:
        return self.pool.replica


def _required(row: Cells, column: str) -> Any:
    if not row[column]:
        raise InputError(f"{column} is empty or 0, and this run cannot be predicted without it.")
    return row[column]


def _switch(row: Cells, column: str, default: bool) -> bool:
    if not row[column]:
        return default
    if row[column].lower() not in _SWITCH:
        raise InputError(f"{column} is {row[column][:40]!r}, and must be yes or no.")
    return _SWITCH[row[column].lower()]


def _replica(row: Cells, find_model: ModelFinder, load: str) -> Replica:
    model, node = find_model(_required(row, "model")), _find_node(_required(row, "accelerator"), "accelerator")
    if model.kind not in ("decoder", "encoder-decoder"):
        raise InputError(f"{model.name} does not generate tokens.")
    engine = engine_key(row["engine"]) if row["engine"] else find_engine(None, node)
    engine = engine if engine in ENGINES else "generic"
    tp, pp, attention_dp = (row[name] or 1 for name in ("tp", "pp", "attention_dp"))
    if engine == "llamacpp":  # it deals whole layers to its devices
        tp, pp = 1, tp * pp
    if (accelerators := tp * pp * attention_dp) > limits.ACCELERATORS:
        raise InputError(f"its layout has {accelerators:,} accelerators, and the limit is {limits.ACCELERATORS:,}.")
    loaded = served_precision(model, engine, node.accelerator)
    return Replica(
        model=model,
        node=node,
        precision=find_precision(row["precision"], None) if row["precision"] else loaded,
        kv_precision=find_precision(row["kv_precision"], None) if row["kv_precision"] not in (None, "auto") else None,
        engine=engine,
        engine_version=row["engine_version"],
        tp=tp,
        pp=pp,
        ep=min(row["ep"] or 1, tp * attention_dp),
        attention_dp=attention_dp,
        speculative_tokens=row["speculative_tokens"] or 0,
        acceptance=row["acceptance"] or 0.0,
        streams=load in ("closed", "poisson"),
    )


def _batching(row: Cells, replica: Replica, load: str, requests: int) -> Batching:
    usual = default_batching(replica)
    sequences = requests if load == "static" else row["max_batch"] or usual.max_num_seqs
    chunked = _switch(row, "chunked_prefill", usual.enable_chunked_prefill)
    # An old vLLM mixes prompts with decoding only when it is asked to chunk them.
    mixes = usual.mixes_phases or (chunked and not usual.enable_chunked_prefill)
    return replace(
        usual,
        max_num_seqs=sequences,
        max_num_batched_tokens=max(row["max_batched_tokens"] or usual.max_num_batched_tokens, sequences),
        enable_chunked_prefill=chunked,
        enable_prefix_caching=_switch(row, "prefix_caching", usual.enable_prefix_caching),
        mixes_phases=mixes and load != "static",
    )


def _pool(row: Cells, find_model: ModelFinder, load: str, requests: int, replicas: int) -> BenchmarkPool:
    replica = _replica(row, find_model, load)
    batching = _batching(row, replica, load, requests)
    if requests * row["input_tokens"] / batching.max_num_batched_tokens > _MOST_PROMPT_ITERATIONS:
        raise InputError(f"its prompts take more than {_MOST_PROMPT_ITERATIONS:,} iterations, too many to simulate.")
    return BenchmarkPool(replica=replica, batching=batching, replicas=replicas)


def _prefill_row(row: Cells) -> Cells:
    """A prefill pool that states none of its ranks is laid out as the decode pool is."""
    ranks = {name: row[f"prefill_{name}"] for name in _RANKS}
    return row | ranks if any(ranks.values()) else row


def _decode_replicas(row: Cells) -> int:
    """`replicas` counts both pools, as it does in `serve`."""
    prefill = row["prefill_replicas"] or 0
    decode: int = row["decode_replicas"] or (row["replicas"] or prefill + 1) - prefill
    if decode < 1 or (row["replicas"] or prefill + decode) != prefill + decode:
        raise InputError("replicas must be prefill_replicas plus decode_replicas, with at least one that decodes.")
    return decode


def _repeats(row: Cells) -> RepeatedPrompts | None:
    prefix, distinct = row["prefix_tokens"] or 0, row["distinct_prompts"] or None
    if prefix > row["input_tokens"]:
        raise InputError(f"prefix_tokens is {prefix:,}, which is more than input_tokens, the whole prompt.")
    if not (prefix or distinct) or not _switch(row, "prefix_caching", True):
        return None
    return RepeatedPrompts(prefix_tokens=prefix, groups=row["prefix_groups"] or 1, distinct=distinct)


def _traffic(row: Cells, load: str, clients: int) -> BenchmarkTraffic:
    rate_per_s = _required(row, "rate_rps") if load == "poisson" else None
    timed = round(min((rate_per_s or 0) * (row["duration_s"] or 0), _MOST_REQUESTS))
    requests = row["requests"] or timed or _REQUESTS_PER_CLIENT * clients or _OPEN_REQUESTS
    return BenchmarkTraffic(
        requests=clients if load == "static" else min(requests, max(_MOST_REQUESTS, clients)),
        input_tokens=max(round(_required(row, "input_tokens")), 1),
        output_tokens=max(round(_required(row, "output_tokens")), 1),
        lengths=choose(row["lengths"] or "fixed", ("fixed", "uniform", "varied"), "kind of lengths", None),
        input_sd=row["input_sd"],
        output_sd=row["output_sd"],
        rate_per_s=rate_per_s,
        even=choose(row["arrivals"] or "poisson", ("poisson", "even"), "kind of arrivals", None) == "even",
        repeats=_repeats(row),
    )


def read_benchmark(row: Cells, find_model: ModelFinder) -> Benchmark:
    for column, most in _MOST.items():
        if (row[column] or 0) > most:
            raise InputError(f"{column} is {row[column]:,g}, and the limit is {most:,}.")
    implied = "poisson" if row["rate_rps"] else "closed" if row["concurrency"] else "offline"
    load = choose(row["load"] or implied, _LOADS, "load", None)
    clients = max(round(_required(row, "concurrency")), 1) if load in ("closed", "static") else 0
    traffic, prefill = _traffic(row, load, clients), row["prefill_replicas"]
    return Benchmark(
        pool=_pool(row, find_model, load, traffic.requests, _decode_replicas(row)),
        prefill=_pool(_prefill_row(row), find_model, load, traffic.requests, prefill) if prefill else None,
        router=choose(row["router"] or "round-robin", _ROUTERS, "router", None),
        load=load,
        clients=min(clients, traffic.requests) if load == "closed" else None,
        traffic=traffic,
        medians=choose(row["latency_stat"] or "mean", ("mean", "median"), "statistic", None) == "median",
        sweep=row["sweep"],
    )
