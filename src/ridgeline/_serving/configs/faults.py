"""Where a config would not start, or would not serve the load as it was priced."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ridgeline._serving.configs import ServiceConfig
from ridgeline._serving.configs.call import engine_flags
from ridgeline._serving.configs.reading import PoolReading, shown, whole_number
from ridgeline._serving.launch.refusals import start_refusal
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.traffic.load import Load, Shape
from ridgeline._serving.traffic.requests import Requests
from ridgeline._spec.config_facts import ConfigKey
from ridgeline._spec.models import catalog_configs
from ridgeline._spec.serving_job import LAYOUT_OPTIONS

_SAMPLE_REQUESTS = 4000


@dataclass(frozen=True)
class ConfigFault:
    """The fleet is priced all the same."""

    code: Literal[
        "removed-flag",
        "layout",
        "accelerators",
        "part-of-accelerator",
        "length-over-cache",
        "length-over-context",
        "requests-too-long",
        "prompts-too-long",
        "length-over-budget",
        "not-quantized",
        "small-cache",
    ]
    key: ConfigKey | None = None
    limit: float | None = None  # the accelerators or the tokens that there are
    needed: float | None = None
    refused_share: float | None = None  # of the requests
    detail: str | None = None  # what the engine takes instead, why it refuses, or the checkpoint

    @property
    def stops_start(self) -> bool:
        if self.code == "accelerators":
            return (self.limit or 0) < (self.needed or 0)
        return self.code in ("removed-flag", "layout", "length-over-cache", "length-over-budget", "not-quantized")


def _sample(load: Load) -> Requests:
    return load.log.requests if load.log else load.draw(_SAMPLE_REQUESTS)


def _unchunked_faults(config: ServiceConfig, pool: PoolReading, load: Load) -> Iterator[ConfigFault]:
    """A prompt that is read whole must fit the file's own budget of tokens. vLLM raises that, unless it is told."""
    budget = config.settings.get(
        "prefill_max_num_batched_tokens" if pool.role == "prefill" else "max_num_batched_tokens"
    )
    if budget is None:
        return
    tokens, longest = int(str(budget.value)), whole_number(pool.longest) or config.named.model.max_context or 0
    if (
        pool.call.engine == "vllm"
        and budget.origin == "file"
        and "chunked_prefill" in pool.settings
        and tokens < longest
    ):
        yield ConfigFault("length-over-budget", budget.source, limit=tokens, needed=longest)
    if pool.call.engine == "trtllm" and pool.role != "decode":
        prompts = _sample(load).input_tokens
        if share := float((prompts > tokens).mean()):
            yield ConfigFault("prompts-too-long", limit=tokens, needed=int(prompts.max()), refused_share=share)


def _length_faults(pool: PoolReading, priced: TokenReplica, load: Load) -> Iterator[ConfigFault]:
    key, cache_tokens = pool.longest, priced.costs.kv_capacity_tokens
    longest = whole_number(key) if key else priced.replica.model.max_context
    if longest and pool.call.engine == "vllm" and not priced.holds(Shape(longest - 1, 1)):
        yield ConfigFault("length-over-cache", key, limit=cache_tokens, needed=longest)
    context = priced.replica.model.max_context
    if longest and context and longest > context and pool.call.engine == "vllm":
        yield ConfigFault("length-over-context", key, limit=context, needed=longest)
    most = load.longest.input_tokens + load.longest.output_tokens
    if key and longest and most > longest:
        drawn = _sample(load)
        if share := float((drawn.input_tokens + drawn.output_tokens > longest).mean()):
            yield ConfigFault("requests-too-long", key, limit=longest, needed=most, refused_share=share)
    if limit := whole_number(pool.cache_limit):
        needed = min(priced.batching.max_num_seqs * (load.shape.input_tokens + load.shape.output_tokens), cache_tokens)
        if limit < int(needed):
            yield ConfigFault("small-cache", pool.cache_limit, limit=limit, needed=needed)


def _pool_faults(config: ServiceConfig, pool: PoolReading, priced: TokenReplica, load: Load) -> Iterator[ConfigFault]:
    place, keys, replica = pool.call.place, pool.call.keys, priced.replica
    if place.part:
        yield ConfigFault("part-of-accelerator", place.part)
    removed = {} if replica.engine_version else engine_flags()[pool.call.engine].get("removed", {})
    for name in (name for name in keys if name.partition(".")[0] in removed):
        yield ConfigFault("removed-flag", shown(keys[name]), detail=removed[name.partition(".")[0]] or None)
    method, stored = keys.get("quantization"), config.named.model
    is_published = stored.checkpoint == catalog_configs().get(stored.name, {}).get("hub") and stored.checkpoint
    if method and is_published and not stored.precision.quantized and re.search("awq|gptq", str(method.value)):
        yield ConfigFault("not-quantized", shown(method), detail=stored.checkpoint)
    if refusal := start_refusal(replica, pool.role):
        yield ConfigFault("layout", detail=refusal)
    as_written = not any(prefix + name in config.flags for name in LAYOUT_OPTIONS for prefix in ("", "prefill_"))
    if as_written and (on_host := whole_number(place.accelerators)) is not None:
        hosts = whole_number(keys.get("nnodes")) or place.hosts
        given, needed = on_host * hosts, replica.accelerators * pool.copies
        backends = [
            keys[name].value for name in ("distributed-executor-backend", "data-parallel-backend") if name in keys
        ]
        has_other_hosts = hosts == 1 and ("ray" in backends or "data-parallel-size-local" in keys)
        if given > needed or (given < needed and not has_other_hosts):
            yield ConfigFault("accelerators", place.accelerators, limit=given, needed=needed)
    yield from _length_faults(pool, priced, load)
    if not priced.batching.enable_chunked_prefill:
        yield from _unchunked_faults(config, pool, load)


def gravest(faults: Sequence[ConfigFault], percentile: float) -> ConfigFault | None:
    """One that voids the verdict: nothing starts, or more is refused than the targets let go."""
    grave = (fault for fault in faults if fault.stops_start or (fault.refused_share or 0) > 1 - percentile / 100)
    return max(grave, key=lambda fault: (fault.stops_start, fault.refused_share or 0), default=None)


def config_faults(config: ServiceConfig, fleet: Fleet, load: Load) -> list[ConfigFault]:
    """None for an engine other than the file's."""
    if fleet.replica.engine != config.engine:
        return []
    faults: list[ConfigFault] = []
    for pool, (priced, _) in zip(reversed(config.pools), reversed(fleet.pools), strict=False):
        found = _pool_faults(config, pool, priced, load) if isinstance(priced, TokenReplica) else ()
        faults += [fault for fault in found if fault not in faults]
    return faults
