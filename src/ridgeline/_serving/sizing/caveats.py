"""What a sizing took for granted, and what should make its reader wary."""

from collections.abc import Iterator, Sequence

from ridgeline._base import show
from ridgeline._base.quantity import Quantity
from ridgeline._cost.constants import Constants
from ridgeline._serving.engine import confidence
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.judge import unbacked_layouts
from ridgeline._serving.traffic.load import Load
from ridgeline._serving.traffic.requests import UNIFORM_SPREAD, VARIED_LONGEST
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog import weak_figures
from ridgeline._spec.model import Model
from ridgeline._spec.serving_job import ServingJob

_FEW_BEYOND_PERCENTILE = 10
_FREQUENT_PREEMPTION = 0.02
_POISSON = "Requests arrive at random (Poisson) at a steady rate. Bursts need more: set burstiness, or replay a log."
_LAYOUT_SEARCHED = "The layout of a replica was searched. To judge a fleet that you already run, give its tp too."
_LENGTHS = {
    "fixed": "Every request has the same lengths. Real lengths vary, which widens the tails: try varied lengths.",
    "uniform": f"Lengths are uniform within {show.percent(UNIFORM_SPREAD)} of their means.",
    "varied": f"Lengths are log-normal, like a chat log's, up to {VARIED_LONGEST} times their means.",
}
_LENGTH_FIGURES: dict[str, dict[str, float]] = {
    "uniform": {"spread_share": UNIFORM_SPREAD},
    "varied": {"longest_over_mean": VARIED_LONGEST},
}


def _traffic(job: ServingJob, load: Load, generates: bool, fixed_input: bool) -> Iterator[Assumption]:
    if load.hit_rate is not None:
        yield Assumption("Every prompt has the stated hit rate, so the tail has no cold misses; hits save no memory.")
    if load.turns > 1 and load.rate_per_s and not job.turn_gap:
        yield Assumption("Time between a session's requests", Quantity(load.turn_gap_s, "s"), key="serving.turn_gap")
    if load.log:
        if load.log.requests.cached_tokens is not None and load.hit_rate is None:
            yield Assumption("Each request hits the prefix cache as it did on the server that wrote the log.")
        if not load.log.timed:
            yield Assumption("The log has no times, so its requests arrive at random.")
        elif job.rate:
            yield Assumption("The log's rate, once rescaled", Quantity(job.rate, "1/s"), key="serving.rate")
        return
    if load.rate_per_s and job.burstiness == 1:
        yield Assumption(_POISSON, key="serving.burstiness")
    lengths = {"input_tokens": "Prompt length (give your own)"} if generates or not fixed_input else {}
    if generates and not job.embed:
        lengths["output_tokens"] = "Answer length (give your own)"
    for stream, tenant in zip(load.streams, job.tenant or [job], strict=True):
        for name, what in lengths.items():
            if not (getattr(job, name) or getattr(tenant, name)):
                yield Assumption(what, Quantity(getattr(stream.shape, name), "count", "token"), key=f"serving.{name}")
    if generates:
        yield Assumption(_LENGTHS[load.lengths], key="serving.lengths", figures=_LENGTH_FIGURES.get(load.lengths, {}))


def _replicas(job: ServingJob, options: Sequence[FleetOption]) -> Iterator[Assumption]:
    lead = options[0]
    if not job.precision:
        how = (
            "as in the checkpoint"
            if lead.replica.precision == lead.replica.model.precision
            else "as the engine loads them"
        )
        yield Assumption(f"Weights, {how}", lead.precision, key="serving.precision")
    if lead.engine and not job.engine:
        engines = dict.fromkeys(str(each.engine) for each in options)
        yield Assumption("Engine", show.listing(engines, "or"), key="serving.engine")
    if not lead.engine:
        yield Assumption("A dynamic batcher runs all that waits, up to its limit, whenever the model is free.")
    yield from confidence.assumptions(lead.replica)


def _sizing(job: ServingJob, load: Load, options: Sequence[FleetOption]) -> Iterator[Assumption]:
    lead = options[0]
    if load.rate_per_s:
        yield Assumption(
            "Highest utilization", Quantity(lead.utilization_limit, "share"), key="serving.max_utilization"
        )
    if load.has_targets:
        yield Assumption("The targets must hold with everything slower by", Quantity(lead.margin, "share"))
    if lead.engine and job.replicas and not job.states_fleet:
        yield Assumption(_LAYOUT_SEARCHED, key="serving.tp")
    for name, noun in (("max_num_seqs", "request"), ("max_num_batched_tokens", "token")):
        if lead.engine and job.states_fleet and not getattr(job, name):
            limit = Quantity(getattr(lead, name), "count", noun)
            yield Assumption("The engine's own limit on a batch", limit, key=f"serving.{name}")
    nodes = ((each, each.replica.node) for each in options if each.usd_per_hour is not None)
    if any(each.accelerators % node.count and not node.elastic for each, node in nodes):
        yield Assumption("Costs count the accelerators used. Where only whole nodes are sold, round the fleet up.")
    if lead.replicas > 1 and load.rate_per_s:
        yield Assumption("Router", job.router, key="serving.router")
    if load.round_trip_s:
        yield Assumption("Network round trip, counted in the latencies", Quantity(load.round_trip_s, "s"))


def assumptions(job: ServingJob, load: Load, options: Sequence[FleetOption]) -> list[Assumption]:
    if not options:
        return []
    lead = options[0]
    traffic = _traffic(job, load, lead.engine is not None, bool(lead.replica.model.body.fixed_tokens))
    nodes = (note for option in options for note in option.replica.node.assumptions)
    return list(dict.fromkeys([*traffic, *_replicas(job, options), *_sizing(job, load, options), *nodes]))


def _racks(option: FleetOption) -> str:
    rack, spans = option.replica.node.domain, max(priced.replica.accelerators for priced, _ in option.fleet.pools)
    start = (
        f"{option.accelerators:,} x {option.accelerator} outgrow one NVLink rack of {rack}, and take {option.racks:,}"
    )
    if spans > rack:
        return f"{start}. A replica spans racks, so its own traffic crosses the network."
    if option.prefill_replicas:
        return f"{start}. Give each rack both pools, or KV caches cross the network between them."
    return f"{start}. Keep each replica inside one."


def _about(option: FleetOption, constants: Constants) -> Iterator[str]:
    yield from confidence.caveats(option.replica, constants, unbacked_layouts(option.fleet))
    if (option.racks or 0) > 1:
        yield _racks(option)
    if (option.preemptions_per_request or 0) > _FREQUENT_PREEMPTION and not option.overloaded:
        often = show.number(100 * (option.preemptions_per_request or 0))
        yield f"On {option.accelerator} the KV cache runs out: {often} preemptions for each 100 requests."


def _offload(job: ServingJob, load: Load, option: FleetOption) -> Iterator[str]:
    if not job.kv_offload:
        return
    node = option.replica.node
    if node.host_memory_bytes and job.kv_offload * node.count > node.host_memory_bytes:
        asked, most = show.size(job.kv_offload), show.size(node.host_memory_bytes / node.count)
        yield (
            f"The host cannot hold this offload: it is {asked} for each accelerator, and {node.key} has {most} for "
            "each, in all. Ask again with less."
        )
    if not load.hits_depend_on_routing:
        yield "KV offload changes nothing here. It takes sessions, or a log with hash_ids, to show what it buys."


def alerts(job: ServingJob, load: Load, options: Sequence[FleetOption], constants: Constants) -> list[str]:
    """What could change the choice of the first option."""
    about_first = [
        note for option in options[:1] for note in (*_offload(job, load, option), *_about(option, constants))
    ]
    return [*about_first, *(load.log.warnings if load.log else ())]


def warnings(
    job: ServingJob, model: Model, load: Load, options: Sequence[FleetOption], constants: Constants
) -> list[str]:
    notes = list(model.notes)
    for option in options:
        notes += [*_about(option, constants), *weak_figures(option.replica.node)]
    if load.log and job.simulate and job.simulate != len(load.log.requests):
        how = "the first of them are replayed" if job.simulate < len(load.log.requests) else "it is replayed again"
        notes.append(f"The log has {len(load.log.requests):,} requests and {job.simulate:,} are simulated, so {how}.")
    simulated = min((option.requests_simulated for option in options), default=0)
    for stream in load.streams if simulated and not load.offline else ():
        many = round(simulated * (stream.admitted_per_s / load.rate_per_s if stream.name else 1))
        if many * (1 - load.percentile / 100) < _FEW_BEYOND_PERCENTILE:
            whose = show.plural(many, "request") + (f" of {stream.name}" if stream.name else "")
            notes.append(f"{whose} cannot give a steady p{load.percentile:g}. Simulate more.")
    return list(dict.fromkeys(notes))
