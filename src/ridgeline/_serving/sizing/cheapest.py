"""The cheapest fleet on each kind of node: the entry point that `serve` and `plan` share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.progress import progress
from ridgeline._base.rerun import Setting
from ridgeline._cost.constants import Constants
from ridgeline._serving.engine.profiles import ENGINES, find_engine, served_precision
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.sizing.caveats import alerts, assumptions, warnings
from ridgeline._serving.sizing.fleet_option import FleetOption, fleet_option
from ridgeline._serving.sizing.given_replicas import among_layouts
from ridgeline._serving.sizing.judge import Capacities, Judge, KeptRuns, Target, worst_ratio
from ridgeline._serving.sizing.layouts import LayoutFamily
from ridgeline._serving.sizing.refusals import Refusal, bad_input, families_or_refusal
from ridgeline._serving.sizing.search import FleetSearch, Found
from ridgeline._serving.traffic.from_job import build_load, generates
from ridgeline._serving.traffic.load import Load
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.precision import PRECISIONS
from ridgeline._spec.prices import Prices
from ridgeline._spec.serving_job import LAYOUT_OPTIONS, ServingJob

_ASSUMED_LONGEST, _USUAL_LONGEST_TOKENS = 4, 32_768  # times the mean request, or this many tokens if that is more
_CACHE_FOR_ONE = 0.97  # of a cache, that one request may take: blocks are whole


@dataclass(frozen=True)
class NearestMiss:
    accelerator: str
    target: Target


@dataclass(frozen=True, kw_only=True)
class Sizing:
    job: ServingJob
    model: Model
    load: Load
    options: list[FleetOption]  # one for each node that the model fits, in the order of `ranked`
    refusals: dict[str, Refusal]  # why not, for each accelerator that it does not fit
    layouts: dict[str, Sequence[LayoutFamily]]  # by accelerator
    capacities: Capacities
    constants: Constants
    assumptions: list[Assumption]
    alerts: list[str]  # the warnings that could change the decision
    warnings: list[str]
    best_backed: FleetOption | None  # where no measured run backs the first option: the cheapest that one does

    @property
    def meets_targets(self) -> bool:
        return bool(self.options) and self.options[0].meets_targets

    def judge(self, load: Load) -> Judge:
        """Knows the capacities that sizing measured, if the mix of requests is the same."""
        capacities = self.capacities if load.shape == self.load.shape else {}
        return Judge(load, self.job.simulate, capacities, self.job.max_utilization)

    @property
    def nearest_miss(self) -> NearestMiss | None:
        """If a target is out of reach on every kind of node: the worst such target, on the node that comes nearest."""
        if not self.options or not all(option.out_of_reach for option in self.options):
            return None
        nearest = min(self.options, key=lambda option: worst_ratio(option.out_of_reach))
        return NearestMiss(nearest.accelerator, max(nearest.out_of_reach, key=lambda target: worst_ratio([target])))


@dataclass
class Groundwork:
    """What sizings of one job on the same nodes can share, if only the round trip to the users differs."""

    load: Load | None = None
    layouts: dict[str, Sequence[LayoutFamily] | Refusal] = field(default_factory=dict)
    capacities: Capacities = field(default_factory=dict)
    runs: KeptRuns | None = field(default_factory=dict)


def ranked(options: Iterable[FleetOption]) -> list[FleetOption]:
    """Those that meet the targets, cheapest first and unpriced last; then the rest, from the nearest to doing so."""

    def order(option: FleetOption) -> tuple[float, ...]:
        price, latency_s = option.cost_usd, option.latency_s.mean if option.latency_s else 0.0
        miss = -(option.headroom or 0.0) if option.overloaded else worst_ratio(option.out_of_reach or option.targets)
        nearness = (0, 0.0) if option.meets_targets else (1 + option.overloaded, miss)
        return *nearness, price is None, price or option.accelerator_hours, latency_s

    return sorted(options, key=order)


def _pool_pins(priced: PricedReplica) -> dict[str, Setting]:
    replica, batching = priced.replica, priced.batching
    return {name: getattr(replica, name) for name in LAYOUT_OPTIONS} | {
        "max_num_seqs": batching.max_num_seqs,
        "max_num_batched_tokens": batching.max_num_batched_tokens if isinstance(priced, TokenReplica) else None,
    }


def pins(fleet: Fleet) -> dict[str, Setting]:
    """The arguments that leave nothing to search."""
    chunks = [priced.batching.enable_chunked_prefill for priced, _ in fleet.pools if isinstance(priced, TokenReplica)]
    own = _pool_pins(fleet.prefill_priced)
    return {
        **_pool_pins(fleet.priced),
        "replicas": fleet.replicas,
        "pools": "separate" if fleet.prefill_replicas else "shared",
        "prefill_replicas": fleet.prefill_replicas or None,
        **{f"prefill_{name}": value if fleet.prefill_replicas else None for name, value in own.items()},
        "chunked_prefill": chunks[0] if chunks else None,
    }


def pinned(job: ServingJob, option: FleetOption) -> ServingJob:
    return job.model_copy(update=pins(option.fleet))


def _replica(job: ServingJob, model: Model, node: Node, network_bytes_per_s: float | None) -> Replica:
    engine = find_engine(job.engine, node)
    return Replica(
        model=model,
        node=node,
        precision=PRECISIONS[job.precision] if job.precision else served_precision(model, engine, node.accelerator),
        kv_precision=PRECISIONS[job.kv_precision] if job.kv_precision else None,
        engine=engine,
        engine_version=job.engine_version,
        speculative_tokens=job.speculative_tokens,
        acceptance=job.acceptance or 0.0,
        media=job.media,
        adapters=job.adapters,
        lora_rank=job.lora_rank or Replica.lora_rank,
        embeds=bool(job.embed),
        gpu_memory_utilization=job.gpu_memory_utilization,
        network_bytes_per_s=network_bytes_per_s,
    )


def _pools(job: ServingJob, base: Replica) -> ServingJob:
    """Separate pools need a cache, and an engine that can hand it over."""
    if generates(base.model) and not base.embeds and not ENGINES[base.engine].local:
        return job
    if job.asks_separate_pools:
        raise InputError(f"{base.engine} has no separate prefill and decode pools. Choose another engine.", "pools")
    return job.model_copy(update={"pools": "shared"})


def search_for(job: ServingJob, replica: Replica, judge: Judge, constants: Constants) -> FleetSearch:
    return FleetSearch(_pools(job, replica), judge, constants)


def _lay_groundwork(
    job: ServingJob, bases: dict[str, Replica], load: Load, constants: Constants, done: Groundwork
) -> None:
    """A spread of lengths that was only assumed is narrowed, so that its rare giant neither sizes nor bars a fleet."""
    mean = max(stream.shape.input_tokens + stream.shape.output_tokens for stream in load.streams)
    is_assumed = not job.lengths and not load.log and load.lengths == "varied"

    def within(tokens: float) -> Load:
        is_longer = load.longest.input_tokens + load.longest.output_tokens > tokens
        return replace(load, context=int(tokens)) if is_assumed and is_longer else load

    def layouts(load: Load) -> dict[str, Sequence[LayoutFamily] | Refusal]:
        return {key: families_or_refusal(job, base, load, constants) for key, base in bases.items()}

    done.load = within(max(_ASSUMED_LONGEST * mean, _USUAL_LONGEST_TOKENS))
    done.layouts = layouts(done.load)
    caches = (_CACHE_FOR_ONE * (each.cache_tokens or 0) for each in done.layouts.values() if isinstance(each, Refusal))
    if is_assumed and (roomy := [tokens for tokens in caches if tokens >= mean]):
        done.load = within(min(roomy))
        done.layouts = layouts(done.load)


def size_fleets(
    job: ServingJob,
    model: Model,
    nodes: Sequence[Node],
    *,
    prices: Prices,
    constants: Constants,
    round_trip_s: float = 0.0,
    network_bytes_per_s: float | None = None,
    groundwork: Groundwork | None = None,
) -> Sizing:
    """`round_trip_s` is added to each request's first-token time and to its whole time."""
    done = groundwork or Groundwork(runs=None)
    bases = {node.accelerator.key: _replica(job, model, node, network_bytes_per_s) for node in nodes}
    if not done.load:
        _lay_groundwork(job, bases, build_load(job, model), constants, done)
    assert done.load
    load = replace(done.load, round_trip_s=round_trip_s)
    options, refusals, fitting, backed = [], {}, {}, []
    with progress(f"Sizing {model.name}", len(nodes)) as advance:
        for key, base in bases.items():
            families = done.layouts[key]
            if isinstance(families, Refusal):
                refusals[key] = families
            else:
                fitting[key] = families
                judge = Judge(load, job.simulate, done.capacities, job.max_utilization, done.runs)
                search = search_for(job, base, judge, constants)
                found = among_layouts(search, families, job.replicas) if job.replicas else search.cheapest(families)
                priced = partial(fleet_option, job, search.judge, accelerator_usd_per_hour=prices.usd_per_hour(key))
                options.append(priced(found, constants=constants))
                if found.backed:
                    backed.append(priced(Found(found.backed), constants=constants))
            advance()
    for key, refusal in refusals.items():
        if not options and (error := bad_input(refusal, key, load)):
            raise error
    if job.replicas and any(option.accelerators > limits.ACCELERATORS for option in options):
        raise InputError(f"makes a fleet of more than {limits.ACCELERATORS:,} accelerators, the limit.", "replicas")
    options = ranked(options)
    sure = ranked(each for each in (*options, *backed) if each.meets_targets and not each.unbacked)
    urgent = alerts(job, load, options, constants)
    return Sizing(
        job=job,
        model=model,
        load=load,
        options=options,
        refusals=refusals,
        layouts=fitting,
        capacities=done.capacities,
        constants=constants,
        assumptions=assumptions(job, load, options),
        alerts=urgent,
        warnings=list(dict.fromkeys([*urgent, *warnings(job, model, load, options, constants)])),
        best_backed=sure[0] if sure and options[0].unbacked else None,
    )
