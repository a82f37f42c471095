"""A service: the fleet that `serve` would size, and what it asks of the chain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

from ridgeline._base.categories import CATEGORIES, Category
from ridgeline._base.errors import InputError
from ridgeline._base.rerun import Settings
from ridgeline._base.units import HOUR_S
from ridgeline._cost.footprint import weights_bytes
from ridgeline._cost.ledger import Ledger
from ridgeline._cost.work import Work
from ridgeline._plan.basis import Basis
from ridgeline._plan.chain.follow import follow_chain
from ridgeline._plan.chain.housing import workload_cluster
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import AcceleratorPool, Demand, Job, Run, SizedBy, Violation
from ridgeline._plan.jobs import serving_trials
from ridgeline._plan.jobs.serving_stages import fleet_stages, missed_target, typical_pass, unfit_stages
from ridgeline._plan.jobs.serving_sweep import serving_sweep
from ridgeline._plan.roofline import Roofline, kernel_points, roofline_of, roofline_point
from ridgeline._plan.sweep import LoadSweep
from ridgeline._plan.trial import Trial
from ridgeline._serving.engine.passes import Runner
from ridgeline._serving.sizing.cheapest import Groundwork, Sizing, pinned, size_fleets
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.token_costs import ApiComparison, TokenCosts, api_comparison, token_costs
from ridgeline._serving.sizing.what_if import Scenario, scenarios, shares_up
from ridgeline._site.money import Money
from ridgeline._site.power import installed_accelerators
from ridgeline._site.siting import round_trip_s
from ridgeline._site.slowdown import Slowdown, slowdown
from ridgeline._spec.assumption import guess
from ridgeline._spec.hardware import Node
from ridgeline._spec.serving_job import ServingJob
from ridgeline._spec.workload import Workload


def _size(workload: Workload, basis: Basis, node: Node, trip_s: float) -> Sizing:
    """With a count in [cluster], the fleet has as many of the cheapest replicas as that count holds."""
    job, given = cast(ServingJob, workload.job), workload.tables.cluster

    def sized(job: ServingJob) -> Sizing:
        size = partial(size_fleets, job, workload.model, [node], prices=basis.prices, constants=basis.constants)
        done = basis.once((job, node, given.network), Groundwork)
        placed = partial(size, round_trip_s=trip_s, network_bytes_per_s=given.network, groundwork=done)
        return basis.once((job, node, trip_s, given.network), placed)

    free = sized(job)
    if not given.accelerators or job.replicas or not free.options:
        return free
    option = free.options[0]
    replicas = given.accelerators // option.replica.accelerators
    if replicas:
        layout = {"tp": option.layout.tp, "pp": option.layout.pp, "attention_dp": option.layout.dp}
    else:
        layout = {"tp": 2 ** (given.accelerators.bit_length() - 1), "pp": 1, "attention_dp": 1}
    plain = sized(
        job.model_copy(update=layout | {"replicas": max(replicas, 1), "spares": min(job.spares, max(replicas - 1, 0))})
    )
    if plain.meets_targets or not free.meets_targets or given.accelerators < option.accelerators:
        return plain
    # The search's fleet has tuned limits or two pools, and the count holds it.
    grown = [many * given.accelerators // option.accelerators for _, many in option.fleet.pools]
    sizes = {"replicas": sum(grown), "prefill_replicas": sum(grown[:-1]) or None}
    return sized(pinned(job, option).model_copy(update=sizes))


@dataclass(frozen=True, kw_only=True)
class Serving(Job):
    sizing: Sizing  # its first option is the fleet; it has none if the model does not fit
    ledger: Ledger | None = None  # of a typical step

    @staticmethod
    def sized_by(workload: Workload) -> SizedBy:
        return "file" if workload.tables.cluster.accelerators or cast(ServingJob, workload.job).replicas else "load"

    @staticmethod
    def size(workload: Workload, basis: Basis) -> Run:
        if workload.model.kind == "diffusion":
            raise InputError(f"{workload.model.name} is a diffusion model. Name the table [diffusion].", "model")
        return follow_chain(_service(workload, basis))

    @property
    def option(self) -> FleetOption | None:
        return next(iter(self.sizing.options), None)

    @cached_property
    def scenarios(self) -> list[Scenario]:
        return scenarios(self.sizing, self.option) if self.option else []

    def pins(self) -> Settings:
        asked = cast(ServingJob, self.workload.job)
        found = pinned(asked, self.option) if self.option else asked
        return {f"serving.{name}": value for name, value in vars(found).items() if value != getattr(asked, name)}

    def trials(self, run: Run, sized_by: SizedBy) -> Iterator[Trial]:
        return serving_trials.trials(run, self.sizing, sized_by)

    def trials_to_fit(self, run: Run) -> Iterator[Trial]:
        return serving_trials.to_fit(run)

    def load_sweep(self) -> LoadSweep | None:
        return serving_sweep(self.sizing) if self.option and not self.sizing.load.offline else None

    def token_prices(self, money: Money) -> tuple[TokenCosts | None, ApiComparison | None]:
        """At the plan's own way to pay. Both take a cost for each hour of the day's mean traffic."""
        if not (self.option and money.total_usd):
            return None, None
        full_hours = money.utilization * self.demand.load_fill * money.horizon_s / HOUR_S
        mean_hours = full_hours * (self.sizing.job.daily_peak or 1)
        question = self.sizing, self.option, money.total_usd / mean_hours
        follows_day = bool(self.demand.load) and money.pay in ("on-demand", "spot")
        buys = money.pay == "owned" and not money.already_owned
        lot = installed_accelerators(replace(self.demand.cluster, accelerators=1)) if buys else 1
        compare = partial(api_comparison, *question, follows_day=follows_day, lot=lot)
        compared = self.basis.once(("api", id(self.sizing), question[-1], follows_day, lot), compare)
        return token_costs(*question), compared

    def figures(self, run: Run) -> dict[str, object]:
        log, (costs, api) = self.sizing.load.log, self.token_prices(run.money)
        return {
            "serving": self.option,
            "best_backed": self.sizing.best_backed,
            "what_if": self.scenarios,
            "request_log": log and log.summary,
            "token_costs": costs,
            "api": api,
        }

    def roofline(self) -> Roofline | None:
        """A model that generates has two points, prefill and decode, each with its share of the mean answer."""
        if not ((option := self.option) and self.ledger):
            return None
        replica, points = option.replica, kernel_points(self.ledger)
        if option.ttft_s and option.latency_s:
            prompt = Work(phase="prefill", sequences=1, tokens=self.sizing.load.shape.input_tokens, logits=1)
            prefill = Runner(replica, self.basis.constants).ledger(prompt).kernels
            share = option.ttft_s.mean / option.latency_s.mean
            points = [
                roofline_point("decode", self.ledger.kernels, 1 - share),
                roofline_point("prefill", prefill, share),
            ]
        return roofline_of(replica.node.accelerator, replica.precision.arithmetic, points)


def _pools(option: FleetOption) -> list[AcceleratorPool]:
    apart = [AcceleratorPool(pool.role, pool.accelerators, pool.replicas) for pool in option.pools]
    return apart or [AcceleratorPool("serving", option.accelerators, option.replicas)]


def _with_fleet(job: Serving, option: FleetOption, slowed: Slowdown, defaults: Defaults) -> Serving:
    """Waiting in the queue is shared among the stages as their busy time is."""
    workload, sizing, load = job.workload, job.sizing, job.sizing.load
    mean_s = option.latency_s.mean if option.latency_s else 0.0
    wall_s = option.offline_s or mean_s
    trip_s = 0.0 if load.offline else min(load.round_trip_s, wall_s)
    breakdown: dict[Category, float] = {name: option.breakdown.get(name, 0.0) for name in CATEGORIES}
    spent_s = {name: (wall_s - trip_s) * share * slowed.speeds.get(name, 1.0) for name, share in breakdown.items()}
    spent_s["communication"] += trip_s
    ledger = job.basis.once(("pass", id(sizing)), partial(typical_pass, sizing, option, job.basis))
    stages = fleet_stages(workload, job.demand.cluster, sizing, ledger, spent_s, defaults)
    missed, slowed_s, loading = missed_target(sizing), slowed.added_s(spent_s), stages["loader"]
    if starved := (loading.demand or 0.0) > (loading.capacity or 0.0):  # its queue outgrows every other wait
        stages = {name: replace(stage, wall_s=wall_s if name == "loader" else 0.0) for name, stage in stages.items()}
        missed, slowed_s = Violation("loader", f"The loader falls behind: {loading.note}"), (0.0, 0.0)
    if (given := workload.tables.cluster.accelerators) not in (None, option.accelerators):
        defaults.warnings.append(f"[cluster] has {given:,} accelerators; the replicas take {option.accelerators:,}.")
    weights = weights_bytes(workload.model, option.replica.precision) * option.replicas / option.accelerators
    spare_s = [each.target_s - each.reached_s + load.round_trip_s for each in option.targets if each.name != "tpot"]
    slow_s, fast_s = (wall_s * option.capacity_requests_per_s / end for end in option.capacity_range_requests_per_s)
    return replace(
        job,
        demand=replace(
            job.demand,
            run_s=option.offline_s,
            units_per_s=option.output_tokens_per_s or option.requests_per_s,
            unit="tokens" if option.output_tokens_per_s else "inferences",
            accelerator_w=option.accelerator_power_w,
            slowed_s=slowed_s,
        ),
        pools=_pools(option),
        stages=stages,
        layout=vars(option.layout) | {"replicas": option.replicas},
        wall_s=wall_s,
        wall_range_s=(fast_s, slow_s) if option.offline_s else None,
        memory_bytes={"weights": weights, "kv_cache": max(0.0, option.peak_memory_bytes - weights)},
        breakdown=breakdown,
        missed=missed,
        overloaded=option.overloaded or starved,
        spare_latency_s=min(spare_s, default=None),
        ledger=ledger,
    )


def _service(workload: Workload, basis: Basis) -> Serving:
    tables, defaults, node = workload.tables, Defaults(basis.constants), workload.nodes[0]
    (trip_s, trip_assumptions), slowed = round_trip_s(tables.site), slowdown(node.accelerator, tables.site)
    sizing = _size(workload, basis, slowed.slowed(node), trip_s)
    option, asked = next(iter(sizing.options), None), sizing.job
    tried = (asked.tp or min(node.count, tables.cluster.accelerators or 8)) * (asked.pp or 1)
    cluster = workload_cluster(workload, option.accelerators if option else tried)
    demand = Demand(cluster=cluster, unit="inferences")
    if option and asked.daily_peak and not (tables.cost.load or tables.cost.utilization):
        why = guess("whole replicas are rented as the load asks, with no cold start")
        defaults.note("Use of the fleet", "as the daily curve", why, "cost.load")
        up = shares_up(asked, option.fleet)
        demand = replace(demand, load=tuple(up.tolist()), load_fill=1 / asked.daily_peak / float(up.mean()))
    job = Serving(
        workload=workload,
        basis=basis,
        demand=demand,
        stages={} if option else unfit_stages(sizing, cluster),
        sizing=sizing,
    )
    if option:
        job = _with_fleet(job, option, slowed, defaults)
    assumed = *sizing.assumptions, *cluster.node.assumptions
    return replace(
        job,
        assumptions=(*assumed, *defaults.used, *trip_assumptions, *slowed.assumptions),
        warnings=(*sizing.warnings, *defaults.warnings),
        alerts=(*sizing.alerts, *defaults.warnings),
    )


JOB = Serving
