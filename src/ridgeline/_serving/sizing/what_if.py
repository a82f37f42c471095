"""The chosen fleet on a bad day. Each scenario changes one thing and simulates again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._base.rerun import reruns
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._serving.simulator.experiment import LIFETIMES, PROBE_REQUESTS, simulate
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.sizing.cheapest import Sizing, search_for
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.judge import GLANCE_LIFETIMES, Judge
from ridgeline._serving.sizing.service_level import ServiceLevel, observe
from ridgeline._serving.traffic.load import LONG_PROMPT_SHARE, Load, Noise, Shape, Stream
from ridgeline._spec.serving_job import ServingJob

LONG_PROMPT_TIMES = 16
SMALL_CHUNK_TOKENS = 512
_FLOOD_REQUESTS = 4 * PROBE_REQUESTS


ScenarioName = Literal[
    "twice-the-traffic", "replica-lost", "slower", "noisy-neighbour",
    "flood", "flood-priority", "flood-admission",
    "long-prompts-whole", "long-prompts-chunked", "long-prompts-least-loaded",
]  # fmt: skip


@dataclass(frozen=True)
class Flood:
    tenant: str | None
    times: float  # its usual rate
    best_tenant: str | None  # the first of those with the best priority


@dataclass(frozen=True)
class LongPrompts:
    tokens: int | None = None  # None where they are a log's own
    share: float | None = None


class _Trial(NamedTuple):
    name: ScenarioName
    fleet: Fleet
    judge: Judge
    resize: bool = False  # if it misses, search for the replicas that would not
    flood: Flood | None = None
    long_prompts: LongPrompts | None = None


@dataclass(frozen=True, kw_only=True)
class Scenario(ServiceLevel):
    name: ScenarioName
    replicas: int
    max_num_batched_tokens: int | None  # None without chunking
    replicas_needed: int | None  # to meet the targets again, where that was searched and can be done
    prefill_replicas_needed: int | None  # of those
    accelerators_needed: int | None
    needs_more_speed: bool  # it was searched, and no number of replicas will do
    longest_iteration_s: float | None  # the longest that a decoding request may stall
    noise: Noise | None
    flood: Flood | None
    long_prompts: LongPrompts | None
    needed: Fleet | None = field(repr=False, compare=False)  # not in the JSON


@dataclass(frozen=True)
class SizeRange:
    """What would meet the targets at the quick end of the prediction's 80% range, and at the slow end if any would."""

    replicas: tuple[int, int | None]
    accelerators: tuple[int, int | None]


@dataclass(frozen=True)
class Hour:
    hours_from_peak: int
    requests_per_s: float
    replicas_needed: int | None


def fleet_needed(sizing: Sizing, option: FleetOption, load: Load, *, roughly: bool = False) -> Fleet | None:
    """Of the option's kind, by the test that the search and a pinned fleet get; or `roughly`, by glances."""
    job = sizing.job.model_copy(update={"replicas": None})
    old, new = (each.rate_per_s or each.clients or each.offline or 1 for each in (sizing.load, load))
    growth = new / old / (load.noise.speed if load.noise else 1)
    search = search_for(job, option.replica, sizing.judge(load), sizing.constants)
    return search.replicas_for(option.fleet, growth, roughly=roughly)


def _slow_end(option: FleetOption) -> float:
    """How many times as long everything may take, within the prediction's range."""
    return option.capacity_requests_per_s / option.capacity_range_requests_per_s[0]


def size_range(sizing: Sizing, option: FleetOption, found: Sequence[Scenario]) -> SizeRange | None:
    """None unless the search chose the number of replicas, and they meet the targets."""
    slower = next((each for each in found if each.name == "slower"), None)
    if not slower or sizing.job.replicas or not option.meets_targets:
        return None
    fewest = option.fleet
    if option.replicas > len(option.fleet.pools) * (1 + option.spares):
        quicker = replace(sizing.load, noise=Noise(1 / _slow_end(option), 1.0))
        needed = fleet_needed(sizing, option, quicker, roughly=True) or fewest
        fewest = min(fewest, needed, key=lambda fleet: fleet.accelerators)
    if slower.needs_more_speed:
        return SizeRange((fewest.replicas, None), (fewest.accelerators, None))
    most = max(slower.replicas_needed or 0, option.replicas), max(slower.accelerators_needed or 0, option.accelerators)
    return SizeRange((fewest.replicas, most[0]), (fewest.accelerators, most[1]))


def _scenario(sizing: Sizing, option: FleetOption, trial: _Trial) -> Scenario:
    fleet, load = trial.fleet, trial.judge.load
    # Overload never settles, and a router that compares lanes has many of them to show the tail.
    is_short = trial.judge.utilization(fleet) >= 1 or trial.name == "long-prompts-least-loaded"
    lifetimes = GLANCE_LIFETIMES if is_short else LIFETIMES
    run = simulate(fleet, load, _FLOOD_REQUESTS if trial.flood else PROBE_REQUESTS, lifetimes=lifetimes)
    level, decode = observe(fleet, trial.judge, run), run.served.pools[-1][0]
    chunked = isinstance(decode, Scheduler) and fleet.batching.enable_chunked_prefill
    searched = trial.resize and not level.meets_targets
    needed = fleet_needed(sizing, option, load) if searched else None
    return Scenario(
        **vars(level),
        name=trial.name,
        replicas=fleet.replicas,
        max_num_batched_tokens=fleet.batching.max_num_batched_tokens if chunked else None,
        replicas_needed=needed.replicas if needed else None,
        prefill_replicas_needed=needed.prefill_replicas if needed else None,
        accelerators_needed=needed.accelerators if needed else None,
        needs_more_speed=searched and not needed,
        longest_iteration_s=decode.tally.longest_iteration_s if isinstance(decode, Scheduler) else None,
        noise=load.noise,
        flood=trial.flood,
        long_prompts=trial.long_prompts,
        needed=needed,
    )


def flooding_tenant(load: Load) -> Stream:
    """The last of those with the worst priority."""
    return max(reversed(load.streams), key=lambda stream: stream.priority)


def _floods(fleet: Fleet, load: Load, times: float) -> Iterator[_Trial]:
    """Admission control holds the flooding tenant to its limit, or else to the rate that the fleet was sized for."""
    flooding, best = flooding_tenant(load), min(load.streams, key=lambda stream: stream.priority)
    flood = replace(flooding, rate_per_s=(flooding.rate_per_s or 0) * times, limit_per_s=None)
    limited = replace(flood, limit_per_s=flooding.limit_per_s or flooding.rate_per_s)
    ranked, guarded = (tuple(new if each is flooding else each for each in load.streams) for new in (flood, limited))
    unranked = tuple(replace(stream, priority=0) for stream in ranked)
    trial = partial(_Trial, flood=Flood(flooding.name, times, best.name))
    yield trial("flood", fleet, Judge(replace(load, streams=unranked)))
    yield trial("flood-priority", fleet, Judge(replace(load, streams=ranked)))
    yield trial("flood-admission", fleet, Judge(replace(load, streams=guarded)))


def _long_prompt_tokens(load: Load, fleet: Fleet) -> int:
    """As long as the context and the cache allow; 0 if that is hardly longer than usual, or a log has its own."""
    tokens = round(min(LONG_PROMPT_TIMES * load.shape.input_tokens, load.context - load.longest.output_tokens))
    pools = [priced for priced, _ in fleet.pools if isinstance(priced, TokenReplica)]
    while tokens and not all(priced.holds(Shape(tokens, load.longest.output_tokens)) for priced in pools):
        tokens //= 2
    return tokens if tokens >= 4 * load.shape.input_tokens and not load.log else 0


def _long_prompts(sizing: Sizing, fleet: Fleet) -> Iterator[_Trial]:
    """Head-of-line blocking, with prompts read whole, in chunks, and behind a router that steers around them."""
    priced, load = fleet.priced, sizing.load
    if not isinstance(priced, TokenReplica) or not load.rate_per_s or load.shape.output_tokens <= 1:
        return
    if not ENGINES[priced.replica.engine].schedules:
        return
    load = replace(load, long_prompt=_long_prompt_tokens(load, fleet))
    if max(load.long_prompt, load.longest.input_tokens if load.log else 0) <= 2 * SMALL_CHUNK_TOKENS:
        return
    long = LongPrompts(load.long_prompt, LONG_PROMPT_SHARE) if load.long_prompt else LongPrompts()
    judge = sizing.judge(load) if load.log else Judge(load)
    own, trial = priced.batching, partial(_Trial, long_prompts=long)
    budgets = sorted({own.max_num_batched_tokens, max(SMALL_CHUNK_TOKENS, 2 * own.max_num_seqs)}, reverse=True)
    budgets = [tokens for tokens in budgets if tokens <= own.max_num_batched_tokens]
    chunked = [replace(own, enable_chunked_prefill=True, max_num_batched_tokens=tokens) for tokens in budgets]
    # In a pool of their own, prompts stall no decoding however they are read.
    for batching in [own] if fleet.prefill_replicas else [replace(own, enable_chunked_prefill=False), *chunked]:
        name: ScenarioName = "long-prompts-chunked" if batching.enable_chunked_prefill else "long-prompts-whole"
        yield trial(
            name, fleet if batching == own else replace(fleet, priced=replace(priced, batching=batching)), judge
        )
    if fleet.router == "round-robin" and fleet.replicas > 1 and load.has_targets:
        yield trial("long-prompts-least-loaded", replace(fleet, router="least-loaded"), judge)


def _trials(sizing: Sizing, option: FleetOption) -> Iterator[_Trial]:
    job, load, fleet = sizing.job, sizing.load, option.fleet
    yield _Trial("twice-the-traffic", fleet, sizing.judge(load.scaled(2)), resize=True)
    if fleet.in_each_pool(-1):  # without a pool's only replica, all service stops
        yield _Trial("replica-lost", fleet.resized(decode=-1), sizing.judge(load))
        if fleet.prefill_replicas:
            yield _Trial("replica-lost", fleet.resized(prefill=-1), sizing.judge(load))
    yield _Trial("slower", fleet, sizing.judge(replace(load, noise=Noise(_slow_end(option), 1.0))), resize=True)
    if job.noisy_loss:
        moving = option.breakdown.get("memory", 0.0) + option.breakdown.get("communication", 0.0)
        noise = Noise(1 + moving * job.noisy_loss / (1 - job.noisy_loss), job.noisy_time, job.noisy_loss)
        yield _Trial("noisy-neighbour", fleet, sizing.judge(replace(load, noise=noise)), resize=True)
    if len(load.streams) > 1 and not load.log:
        yield from _floods(fleet, load, job.flood)
    yield from _long_prompts(sizing, fleet)


def scenarios(sizing: Sizing, option: FleetOption) -> list[Scenario]:
    """None if the fleet is already overloaded or its targets are out of reach. An offline job only takes longer."""
    if option.overloaded or option.out_of_reach or sizing.load.offline:
        return []
    found: list[Scenario] = []

    def tells_more(trial: _Trial) -> bool:
        """Another router is dear to simulate, and of no interest if long prompts do no harm."""
        harmless = any(each.long_prompts and each.meets_targets for each in found)
        return trial.name != "long-prompts-least-loaded" or not harmless

    for _, scenario in reruns(partial(_scenario, sizing, option), filter(tells_more, _trials(sizing, option))):
        found.append(scenario)
    lost = [each for each in found if each.name == "replica-lost"]  # kept for the pool where it hurts more
    worst = min(lost, key=lambda each: (each.meets_targets, each.capacity_requests_per_s), default=None)
    return [each for each in found if each.name != "replica-lost" or each is worst]


def daily_curve(peak_over_mean: float) -> list[float]:
    """Each hour's rate over the peak's, from the peak on: exp(k (cos - 1)), with k set to give the mean."""
    waves, sharpness = np.cos(np.arange(24) * np.pi / 12) - 1, np.linspace(0, 6, 6001) ** 2
    peaks = 1 / np.exp(np.outer(sharpness, waves)).mean(axis=1)
    return np.exp(np.interp(peak_over_mean, peaks, sharpness) * waves).tolist()


def shares_up(job: ServingJob, fleet: Fleet) -> Array:
    """Of the fleet's accelerators in each hour, if whole replicas follow the load at once, and the spares stay."""
    curve = np.array(daily_curve(job.daily_peak or 1))
    up = [
        priced.replica.accelerators
        * (np.ceil((replicas - job.spares) * curve - 1e-9).clip(1) + job.spares).clip(max=replicas)
        for priced, replicas in fleet.pools
    ]
    return np.sum(up, axis=0) / fleet.accelerators


def day(sizing: Sizing, option: FleetOption) -> list[Hour]:
    """The replicas that each hour needs, if the fleet could follow the curve."""
    if not sizing.job.daily_peak:
        return []
    shares, load = daily_curve(sizing.job.daily_peak), sizing.load
    fleets = [fleet_needed(sizing, option, load.scaled(max(share, 1e-3))) for share in shares[:13]]
    needed = [fleet.replicas if fleet else None for fleet in fleets]
    if option.meets_targets and not sizing.job.replicas:  # the long run has the last word
        needed = [option.replicas, *(min(each or option.replicas, option.replicas) for each in needed[1:])]
    return [Hour(hour, load.rate_per_s * shares[hour], needed[abs(hour)]) for hour in range(-11, 13)]
