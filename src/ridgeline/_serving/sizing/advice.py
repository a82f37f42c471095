"""What to do about a fleet: cures if it falls short, and the precautions that its scenarios teach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ridgeline._base.rerun import Settings
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.sizing.cheapest import Sizing, pins, search_for
from ridgeline._serving.sizing.fleet_option import FleetOption, ReplicaLayout, layout_of, tuned_limits
from ridgeline._serving.sizing.layouts import LayoutFamily, prefill_families
from ridgeline._serving.sizing.search import FleetSearch
from ridgeline._serving.sizing.what_if import Scenario, fleet_needed, flooding_tenant
from ridgeline._spec.serving_job import LAYOUT_OPTIONS, ServingJob

# Prompt tokens that are read, over those that would be with every hit.
_WORTH_ROUTING, _WORTH_SEARCHING = 1.1, 2.0

Cure = Literal["retune", "add-replicas", "speed-up"]
Precaution = Literal["plan-for-growth", "cover-error", "add-spare", "limit-tenant", "route-by-load"]
Saving = Literal["route-by-prefix", "drop-replicas"]
Speedup = Literal["hardware", "precision", "tp", "speculation"]


@dataclass(frozen=True)
class Advice:
    action: Cure | Saving | Precaution
    change: Settings = field(default_factory=dict)  # to the arguments of `serve`, on the option's accelerator
    usd_per_hour: float | None = None  # of the fleet, where the replicas change
    accelerators: int | None = None  # likewise
    layout: ReplicaLayout | None = None  # likewise; of the decode pool if there are two
    speedups: Sequence[Speedup] = ()  # worth trying, and not simulated
    tenant: str | None = None
    limit_per_s: float | None = None


def _resized(action: Cure | Saving | Precaution, job: ServingJob, option: FleetOption, fleet: Fleet) -> Advice:
    """The change pins the layout too, since a number of replicas alone would be searched again."""
    change = pins(fleet) | {"router": fleet.router}
    if action == "plan-for-growth" and not (job.tenant and not job.requests):
        rate = job.rate or (option.requests_per_s if job.requests else None)
        change |= {"rate": 2 * rate} if rate else {"concurrency": 2 * (job.concurrency or 0)}
    change = {name: value for name, value in change.items() if value != getattr(job, name) or name == "replicas"}
    usd_per_hour = option.usd_per_hour and option.usd_per_hour * fleet.accelerators / option.accelerators
    return Advice(action, change, usd_per_hour, fleet.accelerators, layout_of(fleet.replica))


def _holds(search: FleetSearch, fleet: Fleet) -> bool:
    """With the spares up too: a further replica can thin out the cache's hits."""
    return all(map(search.judge.confirms, dict.fromkeys([search.without_spares(fleet), fleet])))


def _with_limits_open(families: Sequence[LayoutFamily], replica: Replica) -> list[LayoutFamily]:
    return [replace(each, replicas=[replica]) for each in families if replica in each.replicas]


def _retuned(sizing: Sizing, option: FleetOption) -> Iterator[Advice]:
    """The same accelerators and layouts, with the limits and the pools that the user left open."""
    job, fleet, families = sizing.job, option.fleet, sizing.layouts[option.accelerator]
    readers = _with_limits_open(prefill_families(job, families), fleet.prefill_priced.replica)
    unstated = job.model_copy(update=dict.fromkeys(LAYOUT_OPTIONS))
    search = search_for(unstated, option.replica, sizing.judge(sizing.load), sizing.constants)
    if found := search.search(_with_limits_open(families, option.replica), readers, within=option.accelerators):
        tuned = found.fleet
        pools = (
            {"prefill_replicas": tuned.prefill_replicas}
            if tuned.prefill_replicas != (job.prefill_replicas or 0)
            else {}
        )
        if change := {**tuned_limits(job, tuned, fleet), **pools}:
            yield Advice("retune", change)


def _cures(sizing: Sizing, option: FleetOption) -> Iterator[Advice]:
    if sizing.job.states_fleet:
        yield from _retuned(sizing, option)
    if sizing.job.replicas and (needed := fleet_needed(sizing, option, sizing.load)):
        yield _resized("add-replicas", sizing.job, option, needed)


def _routed_by_prefix(sizing: Sizing, option: FleetOption) -> Iterator[Advice]:
    """If the router loses hits: fewer replicas behind one that follows prefixes. If it loses most, of any layout."""
    job, load, fleet = sizing.job, sizing.load, option.fleet
    if not load.hits_depend_on_routing or fleet.router == "prefix-aware" or not fleet.batching.enable_prefix_caching:
        return
    read, least_read = 1 - (option.prefix_hit_share or 0.0), 1 - load.shape.cached_tokens / load.shape.input_tokens
    if read < _WORTH_ROUTING * least_read or fleet.pools[0][1] * fleet.prefill_priced.lanes == 1:
        return
    routed = job.model_copy(update={"router": "prefix-aware"})
    search = search_for(routed, option.replica, sizing.judge(load), sizing.constants)
    found: Fleet | None
    if job.replicas and not option.meets_targets:
        found = replace(fleet, router=routed.router)
    elif read > _WORTH_SEARCHING * least_read and not job.replicas:
        best = search.search(sizing.layouts[option.accelerator], within=option.accelerators - option.meets_targets)
        found = best.fleet if best else None
    else:
        found = search.replicas_for(fleet, 1.0, within=option.accelerators - option.meets_targets)
    if found and _holds(search, found):
        yield _resized("route-by-prefix", job, option, found)


def _fewer(sizing: Sizing, option: FleetOption) -> Iterator[Advice]:
    """Of a given number of replicas. With no target to keep, fewer would only be slower."""
    job = sizing.job
    if not (job.replicas and option.meets_targets and sizing.load.has_targets) or sizing.load.offline:
        return
    search = search_for(
        job.model_copy(update={"replicas": None}), option.replica, sizing.judge(sizing.load), sizing.constants
    )
    found = search.replicas_for(
        option.fleet, search.judge.utilization(option.fleet) or 1.0, within=option.accelerators - 1
    )
    if found and _holds(search, found):
        yield _resized("drop-replicas", job, option, found)


def _speed_up(sizing: Sizing, option: FleetOption) -> Advice:
    worth_trying: dict[Speedup, bool] = {
        "hardware": True,
        "precision": option.precision in ("bf16", "fp16", "fp32"),
        "tp": sizing.job.tp is not None,
        "speculation": not sizing.job.speculative_tokens and any(each.name == "tpot" for each in option.missed_targets),
    }
    return Advice("speed-up", speedups=[way for way, worth in worth_trying.items() if worth])


def _with_a_spare(job: ServingJob, option: FleetOption) -> Advice:
    """A given number of replicas includes the spares, so it grows by one in each pool."""
    grown = {"replicas": option.replicas + len(option.fleet.pools), "prefill_replicas": option.prefill_replicas + 1}
    return Advice("add-spare", {"spares": 1} | {name: many for name, many in grown.items() if getattr(job, name)})


def _precautions(sizing: Sizing, option: FleetOption, scenarios: Sequence[Scenario]) -> Iterator[Advice]:
    held = {each.name for each in scenarios if each.meets_targets}
    if option.meets_targets and scenarios:
        actions: dict[str, Precaution] = {"twice-the-traffic": "plan-for-growth", "slower": "cover-error"}
        for each in scenarios:
            if each.name in actions and each.needed:
                yield _resized(actions[each.name], sizing.job, option, each.needed)
        is_service = sizing.load.rate_per_s or option.replicas > 1
        if is_service and not sizing.job.spares and "replica-lost" not in held:
            yield _with_a_spare(sizing.job, option)
    if any(each.name == "flood-priority" and each.overloaded for each in scenarios):
        flooding = flooding_tenant(sizing.load)
        yield Advice("limit-tenant", tenant=flooding.name, limit_per_s=flooding.limit_per_s or flooding.rate_per_s)
    if "long-prompts-least-loaded" in held and not held & {"long-prompts-whole", "long-prompts-chunked"}:
        yield Advice("route-by-load", {"router": "least-loaded"})


def advise(sizing: Sizing, option: FleetOption, scenarios: Sequence[Scenario]) -> list[Advice]:
    cures = list(_routed_by_prefix(sizing, option))
    if not option.meets_targets:
        cures = [*cures, *_cures(sizing, option)] or [_speed_up(sizing, option)]
    return [*cures, *_fewer(sizing, option), *_precautions(sizing, option, scenarios)]
