"""A service that makes images or clips: the fleet that `serve` would size, and what it asks of the chain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from ridgeline._base import show
from ridgeline._base.categories import Category
from ridgeline._base.rerun import Settings
from ridgeline._diffusion.answer import changes_to_try
from ridgeline._diffusion.fleet import DiffusionFleet, FleetSizer
from ridgeline._diffusion.splits import AXES
from ridgeline._diffusion.xdit import xdit_flags
from ridgeline._plan.basis import Basis
from ridgeline._plan.chain.follow import follow_chain
from ridgeline._plan.chain.housing import network_stage, workload_cluster
from ridgeline._plan.chain.service import intake_stages, stages_if_unfit, start_stages
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import AcceleratorPool, Demand, Job, Run, SizedBy, Violation
from ridgeline._plan.roofline import Roofline, kernel_points, roofline_of
from ridgeline._plan.stage import Stage, StageName
from ridgeline._plan.sweep import LatencyCurve, LoadSweep
from ridgeline._plan.trial import Trial
from ridgeline._serving.sizing.load_curve import SHARES_OF_CAPACITY
from ridgeline._site.slowdown import Slowdown, slowdown
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.workload import Workload

_CHANGES = {"compile": "compile the transformer", "precision": "compute in {}", "offload": "offload {} to the host"}
_OFFLOADED = {"model": "each idle part", "layers": "its layers"}


def _missed(fleet: DiffusionFleet, job: DiffusionJob) -> Violation | None:
    reached, deadline = show.duration(fleet.latency_s.at_percentile), show.duration(job.deadline)
    if fleet.meets_targets:
        return None
    if fleet.shortfall == "out-of-reach":
        alone = f"{show.duration(fleet.request_s)} on {show.plural(fleet.layout.accelerators, 'accelerator')}"
        return Violation("missed-target", f"One alone takes {alone}, over the deadline of {deadline}.")
    if fleet.shortfall == "overloaded":
        return Violation("overloaded", f"It is overloaded above {show.number(fleet.capacity_requests_per_s)} a second.")
    if fleet.shortfall == "no-margin":
        return Violation("no-margin", f"It would run at more than {show.percent(job.max_utilization)} of its capacity.")
    taken = "The job takes" if job.offline else f"At p{job.percentile:g} one takes"
    return Violation("missed-target", f"{taken} {reached}, over the deadline of {deadline}.")


def _held(fleet: DiffusionFleet) -> Settings:
    split = {axis: getattr(fleet.layout, axis) for axis in AXES}
    return split | {"replicas": fleet.replicas, "max_num_seqs": fleet.max_num_seqs}


@dataclass(frozen=True, kw_only=True)
class Diffusion(Job):
    sizer: FleetSizer
    fleet: DiffusionFleet | None  # None if the model does not fit

    @staticmethod
    def sized_by(workload: Workload) -> SizedBy:
        return "file" if workload.tables.cluster.accelerators or cast(DiffusionJob, workload.job).replicas else "load"

    @staticmethod
    def size(workload: Workload, basis: Basis) -> Run:
        asked, given = cast(DiffusionJob, workload.job), workload.tables.cluster
        slowed = slowdown(workload.nodes[0].accelerator, workload.tables.site)
        node = slowed.slowed(workload.nodes[0])

        def sized() -> tuple[FleetSizer, DiffusionFleet | None]:
            sizer = FleetSizer(asked, workload.model, node, basis.constants, given.network)
            return sizer, sizer.fleet(basis.prices.usd_per_hour(node.accelerator.key), given.accelerators)

        sizer, fleet = basis.once((asked, node, given.network, given.accelerators), sized)
        nearest = fleet.pipeline.batches[0] if fleet else sizer.choices.smallest(given.accelerators)
        cluster = workload_cluster(workload, fleet.accelerators if fleet else nearest.split.accelerators)
        job = Diffusion(
            workload=workload,
            basis=basis,
            demand=Demand(cluster=cluster, unit="clips" if sizer.sampling.model.makes_video else "images"),
            stages={}
            if fleet
            else stages_if_unfit(nearest.peak_bytes, cluster, str(sizer.refusal(given.accelerators))),
            assumptions=(*cluster.node.assumptions, *slowed.assumptions),
            warnings=tuple(sizer.caveats()),
            alerts=tuple(sizer.caveats()),
            sizer=sizer,
            fleet=fleet,
        )
        return follow_chain(job._running(fleet, slowed) if fleet else job)

    def _stages(
        self, fleet: DiffusionFleet, spent_s: dict[Category, float], defaults: Defaults
    ) -> dict[StageName, Stage]:
        single, cluster, shares = fleet.pipeline.batches[0], self.demand.cluster, fleet.breakdown
        offered, tokens = self.sizer.job.rate or fleet.requests_per_s, single.sampling.model.canvas.text_tokens
        host = spent_s["host"] + spent_s["transfer"], shares["host"]
        held = f"{show.gib(fleet.peak_memory_bytes)} of {show.gib(fleet.memory_capacity_bytes)}"
        attention = f"attention is {show.percent(fleet.attention_share)} of the FLOPs"
        exchanges = single.step_ledger.where(lambda row: row.group is not None)
        return {
            **start_stages(self.workload, cluster, single.all_weights_bytes, fleet.replicas, defaults),
            **intake_stages(self.workload, cluster, tokens, offered, host, defaults),
            "memory": Stage(
                fleet.peak_memory_bytes,
                fleet.memory_capacity_bytes,
                "device memory",
                "bytes",
                wall_s=spent_s["memory"],
                note=f"Bandwidth limits {show.percent(shares['memory'])} of busy time; the pipeline holds {held}.",
            ),
            "compute": Stage(
                offered,
                fleet.capacity_requests_per_s,
                "requests a second",
                "requests/s",
                wall_s=spent_s["compute"],
                note=f"Arithmetic limits {show.percent(shares['compute'])} of busy time; {attention}.",
            ),
            "network": network_stage(
                [(exchanges, 1.0)], float(single.step_ledger.kernels.seconds), spent_s["communication"]
            ),
        }

    def _running(self, fleet: DiffusionFleet, slowed: Slowdown) -> "Diffusion":
        """Waiting in the queue is shared among the stages as their busy time is."""
        asked, defaults = self.sizer.job, Defaults(self.basis.constants)
        wall_s = fleet.offline_s or fleet.latency_s.mean
        spent_s = {name: wall_s * share * slowed.speeds.get(name, 1.0) for name, share in fleet.breakdown.items()}
        stages = self._stages(fleet, spent_s, defaults)
        low, high = (wall_s * end_s / fleet.request_s for end_s in fleet.request_range_s)
        demand = replace(
            self.demand,
            run_s=fleet.offline_s,
            units_per_s=fleet.requests_per_s,
            accelerator_w=fleet.accelerator_power_w,
            slowed_s=slowed.added_s(spent_s),
        )
        return replace(
            self,
            demand=demand,
            pools=[AcceleratorPool("diffusion", fleet.accelerators, fleet.replicas)],
            stages=stages,
            layout=vars(fleet.layout) | {"replicas": fleet.replicas},
            wall_s=wall_s,
            wall_range_s=(low, high) if fleet.offline_s else None,
            memory_bytes=fleet.memory_bytes,
            breakdown=fleet.breakdown,
            missed=_missed(fleet, asked),
            overloaded=fleet.overloaded,
            spare_latency_s=asked.deadline - fleet.latency_s.at_percentile if asked.deadline and asked.rate else None,
            assumptions=(*self.assumptions, *defaults.used),
        )

    @cached_property
    def fleet_with_range(self) -> DiffusionFleet | None:
        searched = not self.workload.tables.cluster.accelerators
        return self.sizer.with_range(self.fleet) if self.fleet and searched else self.fleet

    def pins(self) -> Settings:
        return {f"diffusion.{name}": value for name, value in _held(self.fleet).items()} if self.fleet else {}

    def load_sweep(self) -> LoadSweep | None:
        fleet, asked = self.fleet, self.sizer.job
        if not (fleet and asked.rate):
            return None
        fleets = {asked.rate: fleet}
        for rate in (float(f"{share * fleet.capacity_requests_per_s:.3g}") for share in SHARES_OF_CAPACITY):
            again = self.size(self.workload.changed({**self.pins(), "diffusion.rate": rate}), self.basis)
            fleets.setdefault(rate, cast(Diffusion, again.job).fleet or fleet)
        times_s = {rate: None if each.overloaded else each.latency_s.at_percentile for rate, each in fleets.items()}
        settings = {rate: {**_held(fleet), "rate": f"{rate:.10g}"} for rate in fleets}
        curve = LatencyCurve("deadline", None, asked.deadline, times_s)
        return LoadSweep([curve], settings, asked.rate, fleet.capacity_requests_per_s, asked.percentile)

    def _changes(self) -> Iterator[Trial]:
        for settings in changes_to_try(self.sizer.job, self.sizer.node, self.fleet):
            words = (_CHANGES[name].format(_OFFLOADED.get(str(value), value)) for name, value in settings.items())
            keys = {f"diffusion.{name}": value for name, value in settings.items()}
            caveat = "check the quality" if "precision" in settings else None
            yield Trial(show.opening(show.listing(words)), keys, caveat, pinned=False)

    def trials(self, run: Run, sized_by: SizedBy) -> Iterator[Trial]:
        yield from self._changes()
        if sized_by == "file" and self.missed:
            freed = {"cluster.accelerators": None, "diffusion.replicas": None}
            yield Trial("Use {accelerators} accelerators", freed, pinned=False)

    def trials_to_fit(self, run: Run) -> Iterator[Trial]:
        yield from self._changes()
        if self.workload.tables.cluster.accelerators:
            yield Trial("Use {accelerators} accelerators", {"cluster.accelerators": None}, pinned=False)

    def roofline(self) -> Roofline | None:
        if self.fleet is None:
            return None
        points = kernel_points(self.fleet.pipeline.batches[0].step_ledger)
        return roofline_of(self.demand.cluster.accelerator, self.sizer.sampling.precision.arithmetic, points)

    def figures(self, run: Run) -> dict[str, object]:
        flags = xdit_flags(self.fleet, self.sizer.sampling) if self.fleet else None
        return {"diffusion": self.fleet_with_range, "xdit_flags": flags}


JOB = Diffusion
