"""One fleet that a user could buy, with all that is known of it."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ridgeline._base.categories import CATEGORIES, Category
from ridgeline._base.rerun import Settings
from ridgeline._base.units import HOUR_S
from ridgeline._cost.constants import Constants
from ridgeline._serving.engine.capacity import held_weights_bytes
from ridgeline._serving.engine.confidence import Figure, gap_words, range_factor, unbacked_part
from ridgeline._serving.engine.costs import Usage
from ridgeline._serving.engine.iteration import logged_cache_tokens
from ridgeline._serving.engine.profiles import default_batching
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.launch import launch_command
from ridgeline._serving.simulator.experiment import Simulation
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.simulator.request_work import first_read_s
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.sizing.judge import Judge, Target, unbacked_layouts
from ridgeline._serving.sizing.search import Found
from ridgeline._serving.sizing.service_level import ServiceLevel, observe
from ridgeline._spec.catalog import LARGEST_SERVER
from ridgeline._spec.serving_job import LIMIT_OPTIONS, ServingJob

# Why a fleet falls short. With "spares-down" it meets its targets, but only while every replica is up.
# With "no-margin" it meets them in this run, but is too near its capacity or would miss if a little slower.
Shortfall = Literal["overloaded", "missed-target", "spares-down", "no-margin"]


@dataclass(frozen=True)
class ReplicaLayout:
    tp: int
    pp: int
    cp: int
    ep: int
    dp: int  # data-parallel attention ranks inside one replica


def layout_of(replica: Replica) -> ReplicaLayout:
    return ReplicaLayout(replica.tp, replica.pp, 1, replica.ep, replica.attention_dp)


@dataclass(frozen=True, kw_only=True)
class PoolOption:
    """One of two separate pools."""

    role: Literal["prefill", "decode"]
    replicas: int
    accelerators: int
    layout: ReplicaLayout
    max_num_seqs: int
    max_num_batched_tokens: int
    utilization: float  # the share of its capacity that the load takes


@dataclass(frozen=True, kw_only=True)
class FleetOption(ServiceLevel):
    model: str
    accelerator: str
    accelerators: int
    replicas: int
    prefill_replicas: int  # of `replicas`; 0 where each does both phases
    pools: list[PoolOption]  # prefill, then decode; empty for a single pool
    layout: ReplicaLayout  # of the decode pool if there are two, as are the batch limits and the KV cache
    racks: int | None  # that hold its replicas, where an NVLink domain is a rack
    engine: str | None
    precision: str
    max_num_seqs: int
    max_num_batched_tokens: int | None
    usd_per_hour: float | None
    ttft_range_s: tuple[float, float] | None  # of the mean; meant to hold the real figure 80% of the time
    tpot_range_s: tuple[float, float] | None
    capacity_range_requests_per_s: tuple[float, float]
    out_of_reach: list[Target]  # targets that no number of replicas meets, each with the best that can be had
    usd_per_million_tokens: float | None  # of output
    usd_per_million_requests: float | None
    accelerator_power_w: float | None  # of one, on average
    energy_per_token_j: float | None  # of the accelerators alone
    energy_per_request_j: float | None
    bottleneck: Category
    breakdown: dict[Category, float]  # shares of busy time
    peak_memory_bytes: float  # weights and the most cache in use, on one accelerator
    memory_capacity_bytes: float
    kv_capacity_tokens: float | None  # of one replica
    kv_capacity_requests: float | None
    kv_needed_tokens: float | None  # the most that one replica held
    preemptions_per_request: float | None
    prefix_hit_share: float | None  # of prompt tokens
    host_hit_share: float | None  # the part of that which is loaded from the host, with KV offload
    best_hit_share: float | None  # if no prefix were evicted or sent to another replica
    launch: str | None
    shortfall: Shortfall | None
    margin: float  # the targets must hold with everything slower by this share
    utilization_limit: float  # the job's, or less with a wider margin
    slower_misses: list[Target]  # with "no-margin": what it reaches with everything slower by the margin
    unbacked: list[str]  # what no measured run has, of its part and its layout
    input_tokens_per_s: float | None
    prefill_share: float | None  # of the accelerators' time that is not idle, or of the accelerators in separate pools
    spares: int  # of `replicas`, in each pool
    offline_s: float | None  # the whole of an offline job
    offline_usd: float | None
    # How the search came to it: the size of a single pool that two beat, and the batch limits that it changed.
    single_pool_accelerators: int | None = field(compare=False)
    settings: Settings = field(compare=False)
    fleet: Fleet = field(repr=False, compare=False)  # not in the JSON

    @property
    def replica(self) -> Replica:
        return self.fleet.replica

    @property
    def cost_usd(self) -> float | None:
        """What fleets are ranked by: an hour, or the whole of an offline job."""
        return self.usd_per_hour if self.offline_s is None else self.offline_usd

    @property
    def accelerator_hours(self) -> float:
        """That `cost_usd` pays for."""
        return self.accelerators * (self.offline_s or HOUR_S) / HOUR_S


def changed_limits(job: ServingJob, old: Batching, new: Batching) -> Settings:
    """The arguments that turn one into the other, without those that the user gave."""
    names = [name for name in LIMIT_OPTIONS if not getattr(job, name)]
    changed = {name: getattr(new, name) for name in names if getattr(old, name) != getattr(new, name)}
    if new.enable_chunked_prefill and not old.enable_chunked_prefill and not job.chunked_prefill:
        changed["chunked_prefill"] = True
    return changed


def tuned_limits(job: ServingJob, fleet: Fleet, old: Fleet | None = None) -> Settings:
    """The arguments that give the fleet its limits, in place of the engine's own or of `old`'s."""
    decode, prefill = fleet.priced, fleet.prefill_priced
    changed = dict(changed_limits(job, old.batching if old else default_batching(decode.replica), decode.batching))
    if not fleet.prefill_replicas:
        return changed
    before = old.prefill_priced.batching if old else default_batching(prefill.replica)
    for name in LIMIT_OPTIONS:  # without its own, the prefill pool takes the decode pool's
        wanted = getattr(prefill.batching, name)
        if not getattr(job.of_prefill_pool, name) and wanted != changed.get(name, getattr(before, name)):
            changed[f"prefill_{name}"] = wanted
    return changed


def _racks(fleet: Fleet) -> int | None:
    """The largest replicas are placed first, and none straddles two racks unless it must."""
    if (rack := fleet.replica.node.domain) <= LARGEST_SERVER:
        return None
    free: list[int] = []  # in each rack
    for size, replicas in sorted(((priced.replica.accelerators, many) for priced, many in fleet.pools), reverse=True):
        for place, room in enumerate(free):
            placed = min(room // size, replicas)
            free[place], replicas = room - placed * size, replicas - placed
        if size > rack:
            free += [0] * (replicas * math.ceil(size / rack))
        else:
            full, rest = divmod(replicas, rack // size)
            free += [rack % size] * full + ([rack - rest * size] if rest else [])
    return len(free)


def _pool_options(fleet: Fleet, judge: Judge, requests_per_s: float) -> list[PoolOption]:
    def pool(role: Literal["prefill", "decode"], priced: PricedReplica, replicas: int) -> PoolOption:
        return PoolOption(
            role=role,
            replicas=replicas,
            accelerators=replicas * priced.replica.accelerators,
            layout=layout_of(priced.replica),
            max_num_seqs=priced.batching.max_num_seqs,
            max_num_batched_tokens=priced.batching.max_num_batched_tokens,
            utilization=(judge.load.admitted_per_s or requests_per_s) / judge.pool_capacity_per_s(fleet, role),
        )

    return [pool("prefill", *fleet.pools[0]), pool("decode", *fleet.pools[1])] if fleet.prefill_replicas else []


def usd_per_million(usd_per_hour: float | None, units_per_s: float | None) -> float | None:
    return usd_per_hour / (units_per_s * HOUR_S) * 1e6 if usd_per_hour is not None and units_per_s else None


def mean_usage(fleet: Fleet, run: Simulation) -> Usage:
    """Over the pools, by their accelerators."""
    weights = [priced.replica.accelerators * replicas / fleet.accelerators for priced, replicas in fleet.pools]
    parts = [
        (priced.usage(pool, run.timings.elapsed_s * lanes), weight)
        for (priced, lanes), (pool, _), weight in zip(run.part.pools, run.served.pools, weights, strict=True)
    ]
    powers = [usage.power_w * weight for usage, weight in parts if usage.power_w is not None]
    names = [name for name in CATEGORIES if any(name in usage.shares for usage, _ in parts)]
    shares = {name: float(sum(usage.shares.get(name, 0.0) * weight for usage, weight in parts)) for name in names}
    return Usage(power_w=sum(powers) if powers else None, shares=shares)


class _Cache(NamedTuple):
    capacity_tokens: float | None = None
    capacity_requests: float | None = None
    needed_tokens: float | None = None
    needed_bytes: float = 0.0
    preemptions_per_request: float | None = None
    hit_share: float | None = None
    host_hit_share: float | None = None


def _cache(fleet: Fleet, run: Simulation) -> _Cache:
    priced, requests = fleet.priced, run.timings.requests
    if not isinstance(priced, TokenReplica):
        return _Cache()
    tallies = [pool.tally for pool, _ in run.served.pools if isinstance(pool, Scheduler)]
    needed_tokens = priced.lanes * tallies[-1].peak_held_tokens
    length = run.load.shape.input_tokens + run.load.shape.output_tokens
    logged_tokens = logged_cache_tokens(priced.replica, priced.batching, priced.constants, length)
    return _Cache(
        capacity_tokens=priced.lanes * logged_tokens,
        capacity_requests=priced.lanes * priced.cache_slots(run.load.shape),
        needed_tokens=needed_tokens * logged_tokens / priced.costs.kv_capacity_tokens,
        needed_bytes=needed_tokens * float(priced.costs.kv_bytes_per_token),
        preemptions_per_request=sum(tally.preemptions for tally in tallies) / len(requests),
        hit_share=run.hit_shares[0],
        host_hit_share=run.hit_shares[1] if priced.offload_bytes else None,
    )


def _shortfall(level: ServiceLevel, fleet: Fleet, spares: int, judge: Judge) -> Shortfall | None:
    if not level.meets_targets:
        return "overloaded" if level.overloaded else "missed-target"
    left = fleet.in_each_pool(-spares)
    if left and judge.confirms(left):
        return None
    return "no-margin" if judge.miss(fleet) or not spares else "spares-down"


def _slower_misses(fleet: Fleet, judge: Judge) -> list[Target]:
    miss = judge.miss(fleet)
    return [each for each in miss.look.targets if each.reached_s > each.target_s] if miss and miss.look else []


def _prefill_share(fleet: Fleet, run: Simulation) -> float | None:
    """An iteration that does both is shared by its tokens, after what the decoding sequences alone cause."""
    pool = run.served.pools[0][0]
    if not isinstance(pool, Scheduler):
        return None
    if fleet.prefill_replicas:
        return fleet.prefill_replicas * fleet.prefill_priced.replica.accelerators / fleet.accelerators
    work, costs = pool.work(run.timings.elapsed_s), pool.costs
    if not work.decode_iterations and not work.mixed_sequences:
        return 1.0  # exactly, where the sum below may round
    riding_s = work.mixed_sequences * (costs.sequence_s + float(first_read_s(costs, work.decode_context, 0)))
    tokens = work.prompt_tokens + work.mixed_sequences * costs.tokens_per_sequence
    return max(work.mixed_s - riding_s, 0) * work.prompt_tokens / tokens / (work.mixed_s + work.decode_s)


def fleet_option(
    job: ServingJob, judge: Judge, found: Found, accelerator_usd_per_hour: float | None, constants: Constants
) -> FleetOption:
    fleet, priced = found.fleet, found.fleet.priced
    run, replica = judge.full_run(fleet), priced.replica
    level = observe(fleet, judge, run)
    shortfall = _shortfall(level, fleet, job.spares, judge)
    level = replace(level, meets_targets=shortfall is None)
    usage, cache, generates = mean_usage(fleet, run), _cache(fleet, run), isinstance(priced, TokenReplica)
    usd_per_hour = None if accelerator_usd_per_hour is None else accelerator_usd_per_hour * fleet.accelerators
    usd_at_peak = usd_per_hour and usd_per_hour * (job.daily_peak or 1)  # the quiet hours are paid for too
    tokens_per_s = level.output_tokens_per_s
    offline_s = judge.load.offline / level.requests_per_s if judge.load.offline else None
    fleet_w = usage.power_w and usage.power_w * fleet.accelerators

    def around(value: float, figure: Figure) -> tuple[float, float]:
        factor = range_factor(replica, figure, constants)
        return value / factor, value * factor

    return FleetOption(
        **vars(level),
        model=replica.model.name,
        accelerator=replica.node.accelerator.key,
        accelerators=fleet.accelerators,
        replicas=fleet.replicas,
        prefill_replicas=fleet.prefill_replicas,
        pools=_pool_options(fleet, judge, level.requests_per_s),
        layout=layout_of(replica),
        racks=_racks(fleet),
        engine=replica.engine if generates else None,
        precision=replica.precision.name,
        max_num_seqs=priced.batching.max_num_seqs,
        max_num_batched_tokens=priced.batching.max_num_batched_tokens if generates else None,
        usd_per_hour=usd_per_hour,
        ttft_range_s=around(level.ttft_s.mean, "ttft") if level.ttft_s and not level.overloaded else None,
        tpot_range_s=around(level.tpot_s.mean, "tpot") if level.tpot_s else None,
        capacity_range_requests_per_s=around(level.capacity_requests_per_s, "throughput"),
        out_of_reach=[] if level.meets_targets else list(found.out_of_reach),
        usd_per_million_tokens=usd_per_million(usd_at_peak, tokens_per_s),
        usd_per_million_requests=usd_per_million(usd_at_peak, level.requests_per_s),
        accelerator_power_w=usage.power_w,
        energy_per_token_j=fleet_w / tokens_per_s if fleet_w and tokens_per_s else None,
        energy_per_request_j=fleet_w and fleet_w / level.requests_per_s,
        bottleneck=max(usage.shares, key=usage.shares.__getitem__),
        breakdown=usage.shares,
        peak_memory_bytes=held_weights_bytes(replica) + cache.needed_bytes / replica.accelerators,
        memory_capacity_bytes=replica.node.accelerator.memory_bytes,
        kv_capacity_tokens=cache.capacity_tokens,
        kv_capacity_requests=cache.capacity_requests,
        kv_needed_tokens=cache.needed_tokens,
        preemptions_per_request=cache.preemptions_per_request,
        prefix_hit_share=cache.hit_share,
        host_hit_share=cache.host_hit_share,
        best_hit_share=run.load.shape.cached_tokens / run.load.shape.input_tokens if generates else None,
        launch=launch_command(job, fleet, run.load),
        shortfall=shortfall,
        slower_misses=_slower_misses(fleet, judge) if shortfall == "no-margin" else [],
        margin=judge.margin(fleet),
        utilization_limit=judge.utilization_limit(judge.margin(fleet)),
        unbacked=gap_words(replica, [*unbacked_part(replica, constants), *unbacked_layouts(fleet)]),
        input_tokens_per_s=level.requests_per_s * run.load.shape.input_tokens if generates else None,
        prefill_share=_prefill_share(fleet, run),
        spares=job.spares,
        single_pool_accelerators=found.single_pool_accelerators,
        settings=tuned_limits(job, fleet) if generates else {},
        offline_s=offline_s,
        offline_usd=None if usd_per_hour is None or offline_s is None else usd_per_hour * offline_s / HOUR_S,
        fleet=fleet,
    )
