"""Where a config would not start, or would not serve the load as it was priced."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ridgeline._serving.configs import ServiceConfig
from ridgeline._serving.configs.call import engine_flags
from ridgeline._serving.configs.reading import PoolReading, shown
from ridgeline._serving.launch.refusals import start_refusal
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.traffic.load import Load, Shape
from ridgeline._spec.config_facts import ConfigKey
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
        "small-cache",
    ]
    key: ConfigKey | None = None
    limit: float | None = None  # the accelerators or the tokens that there are
    needed: float | None = None
    refused_share: float | None = None  # of the requests
    detail: str | None = None  # what the engine takes instead, or why it refuses


def _length_faults(pool: PoolReading, priced: TokenReplica, load: Load) -> Iterator[ConfigFault]:
    key, cache_tokens = pool.longest, priced.costs.kv_capacity_tokens
    longest = int(str(key.value)) if key else priced.replica.model.max_context
    if longest and pool.call.engine == "vllm" and not priced.holds(Shape(longest - 1, 1)):
        yield ConfigFault("length-over-cache", key, limit=cache_tokens, needed=longest)
    context = priced.replica.model.max_context
    if longest and context and longest > context and pool.call.engine == "vllm":
        yield ConfigFault("length-over-context", key, limit=context, needed=longest)
    most = load.longest.input_tokens + load.longest.output_tokens
    if key and longest and most > longest:
        drawn = load.log.requests if load.log else load.draw(_SAMPLE_REQUESTS)
        if share := float((drawn.input_tokens + drawn.output_tokens > longest).mean()):
            yield ConfigFault("requests-too-long", key, limit=longest, needed=most, refused_share=share)
    if pool.cache_limit and (limit := int(str(pool.cache_limit.value))):
        needed = min(priced.batching.max_num_seqs * (load.shape.input_tokens + load.shape.output_tokens), cache_tokens)
        if limit < int(needed):
            yield ConfigFault("small-cache", pool.cache_limit, limit=limit, needed=needed)


def _pool_faults(config: ServiceConfig, pool: PoolReading, priced: TokenReplica, load: Load) -> Iterator[ConfigFault]:
    place, replica = pool.call.place, priced.replica
    if place.part:
        yield ConfigFault("part-of-accelerator", place.part)
    removed = {} if replica.engine_version else engine_flags()[pool.call.engine].get("removed", {})
    for name in removed.keys() & pool.call.keys.keys():
        yield ConfigFault("removed-flag", shown(pool.call.keys[name]), detail=removed[name])
    if refusal := start_refusal(replica, pool.role):
        yield ConfigFault("layout", detail=refusal)
    as_written = not any(prefix + name in config.flags for name in LAYOUT_OPTIONS for prefix in ("", "prefill_"))
    if as_written and place.accelerators and str(place.accelerators.value).isdecimal():
        nodes = pool.call.keys.get("nnodes")
        hosts = int(str(nodes.value)) if nodes and str(nodes.value).isdecimal() else place.hosts
        given, needed = int(str(place.accelerators.value)) * hosts, replica.accelerators * pool.copies
        if given != needed:
            yield ConfigFault("accelerators", place.accelerators, limit=given, needed=needed)
    yield from _length_faults(pool, priced, load)


def config_faults(config: ServiceConfig, fleet: Fleet, load: Load) -> list[ConfigFault]:
    """None for an engine other than the file's."""
    if fleet.replica.engine != config.engine:
        return []
    faults: list[ConfigFault] = []
    for pool, (priced, _) in zip(reversed(config.pools), reversed(fleet.pools), strict=False):
        found = _pool_faults(config, pool, priced, load) if isinstance(priced, TokenReplica) else ()
        faults += [fault for fault in found if fault not in faults]
    return faults
