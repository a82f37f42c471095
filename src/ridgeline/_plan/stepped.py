"""A run that ends, step by step: fed from a store, and saved against failures."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ridgeline._base import show
from ridgeline._base.categories import Category
from ridgeline._base.quantity import Quantity
from ridgeline._base.rerun import Settings
from ridgeline._cost.network.routing import fabric_doubts
from ridgeline._plan import sizing
from ridgeline._plan.basis import Basis
from ridgeline._plan.chain.feed import Feed, feed_run
from ridgeline._plan.chain.recovery import Recovery, checkpoint_stage, on_spot, plan_recovery
from ridgeline._plan.defaults import Defaults
from ridgeline._plan.job import Demand, Job, Run
from ridgeline._plan.stage import Stage, StageName
from ridgeline._site import loader
from ridgeline._site.failures import finish_range_s
from ridgeline._site.slowdown import slowdown
from ridgeline._site.storage import Store
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog import weak_figures
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Pace:
    """One step, as the accelerators would run it with nothing around them."""

    cluster: Cluster
    step_s: float
    step_range_s: tuple[float, float]
    breakdown_s: Mapping[Category, float]
    accelerator_w: float | None
    steps: int
    samples: float  # that a step reads
    sample_tokens: int
    loader_batch: float  # samples that a worker holds
    units: float  # of work in a step
    unit: str
    trained_parameters: float
    host_bytes: float  # offloaded by each node
    stages: dict[StageName, Stage]  # memory, compute and network, without their time


@dataclass(frozen=True, kw_only=True)
class RunFigures:
    step_s: float  # without waits for data
    step_range_s: tuple[float, float]
    breakdown_s: dict[Category, float]  # the step, and under `data` its wait for the input path
    steps: int
    units_per_step: float  # of `cost.unit`
    finish_range_s: tuple[float, float]
    checkpoint_bytes: float
    checkpoint_s: float
    checkpoint_interval_s: float
    mtbf_s: float
    goodput: float
    spare_nodes: int
    failures: float  # expected in the whole run
    restart_s: float
    data_bytes: float
    wanted_read_bytes_per_s: float
    store: Store
    host_offload_bytes: float


def _held_bytes(pace: Pace, fed: Feed, recovery: Recovery, defaults: Defaults) -> float:
    """In one host's memory: offloaded state, the loader's batches, and a checkpoint on its way to the store."""
    host = fed.host
    workers = min(host.cores, max(host.in_use, math.ceil(fed.cores_needed)))
    batches_bytes = loader.loader_memory_bytes(workers, pace.loader_batch * host.decoded_bytes, defaults.constants)
    checkpoint_bytes = recovery.size_bytes / pace.cluster.nodes if recovery.asynchronous else 0.0
    held_bytes = pace.host_bytes + batches_bytes + checkpoint_bytes
    if not pace.stages["memory"].exceeded and held_bytes > (host.memory_bytes or math.inf):
        needs, has = show.size(held_bytes), show.size(host.memory_bytes)
        defaults.warnings.append(f"Each host would hold {needs}, and has {has}. Use fewer loader workers.")
    return held_bytes


@dataclass(frozen=True, kw_only=True)
class SteppedJob(Job):
    pace: Pace
    breakdown_s: dict[Category, float]  # of the mean step, with its wait for data
    feed: Feed
    recovery: Recovery

    sized_by = staticmethod(sizing.sized_by)

    @staticmethod
    @abstractmethod
    def follow(workload: Workload, basis: Basis, accelerators: int, step_scale: float = 1.0) -> Run:
        """`step_scale` asks what follows if the step time is wrong by that factor."""

    @classmethod
    def paced(
        cls, workload: Workload, basis: Basis, pace: Pace, step_scale: float, defaults: Defaults, **own: Any
    ) -> Self:
        """`own` has the subclass's fields, with its pools, layout, memory, assumptions, warnings and alerts."""
        cluster, slowed = pace.cluster, slowdown(pace.cluster.accelerator, workload.tables.site)
        slowed_step_s = pace.step_s + sum(slowed.added_s(pace.breakdown_s))
        step_s, samples = slowed_step_s * step_scale, pace.steps * pace.samples
        fed = feed_run(workload, cluster, samples, pace.sample_tokens, pace.samples / step_s, defaults)
        recovery = plan_recovery(workload, cluster, fed, pace.trained_parameters, defaults)

        # The time in which the accelerators set the pace is shared as a step's is.
        spent_s = {name: seconds * fed.unstalled_s / slowed_step_s for name, seconds in pace.breakdown_s.items()}
        host_share = (pace.breakdown_s["host"] + pace.breakdown_s["transfer"]) / pace.step_s
        stages: dict[StageName, Stage] = {
            **fed.stages(_held_bytes(pace, fed, recovery, defaults), spent_s["host"] + spent_s["transfer"], host_share),
            "memory": replace(pace.stages["memory"], wall_s=spent_s["memory"]),
            "compute": replace(pace.stages["compute"], wall_s=spent_s["compute"] + spent_s["bubble"]),
            "network": replace(pace.stages["network"], wall_s=spent_s["communication"]),
        }
        breakdown_s: dict[Category, float] = {**pace.breakdown_s, "data": fed.stalled_s / pace.steps}
        mean_step_s = sum(breakdown_s.values())
        own["assumptions"] = (*own["assumptions"], *cluster.assumptions, *defaults.used, *slowed.assumptions)
        of_hardware = (*weak_figures(cluster.node), *fabric_doubts(cluster))
        own["warnings"] = (*defaults.warnings, *workload.model.notes, *own["warnings"], *of_hardware)
        own["alerts"] = (*defaults.warnings, *own["alerts"])
        job = cls(
            workload=workload,
            basis=basis,
            demand=Demand(
                cluster=cluster,
                unit=pace.unit,
                accelerator_w=pace.accelerator_w,
                busy_share=1 - fed.stalled_s / fed.work_s,
                step_s=step_s,
                spare_nodes=recovery.spare_nodes,
                slowed_s=slowed.added_s(spent_s),
            ),
            stages=stages,
            breakdown={name: seconds / mean_step_s for name, seconds in breakdown_s.items()},
            step_s=mean_step_s,
            pace=pace,
            breakdown_s=breakdown_s,
            feed=fed,
            recovery=recovery,
            **own,
        )
        return job.recovering(recovery)

    def recovering(self, recovery: Recovery) -> Self:
        """With every figure that follows from its checkpoints and failures."""
        pace, wall_s = self.pace, recovery.run.wall_s
        speed_range = pace.step_range_s[0] / pace.step_s, pace.step_range_s[1] / pace.step_s
        return replace(
            self,
            recovery=recovery,
            demand=replace(self.demand, run_s=wall_s, units_per_s=pace.steps * pace.units / wall_s),
            stages=self.stages | {"checkpoint": checkpoint_stage(recovery)},
            wall_s=wall_s,
            wall_range_s=finish_range_s(recovery.run, recovery.saving, speed_range, self.basis.constants),
        )

    def pins(self) -> Settings:
        given = self.workload.tables.cluster.accelerators
        return {} if given else {"cluster.accelerators": self.demand.cluster.accelerators}

    def at_range_ends(self) -> tuple[Assumption, Run, Run]:
        pace, count = self.pace, self.demand.cluster.accelerators
        fast, slow = (self.follow(self.workload, self.basis, count, end_s / pace.step_s) for end_s in pace.step_range_s)
        return Assumption("Step time", Quantity(pace.step_s, "s")), fast, slow

    def on_spot(self, node_lifetime_s: float) -> Self:
        return self.recovering(on_spot(self.recovery, self.demand.cluster.nodes, node_lifetime_s))

    def run_figures(self) -> RunFigures:
        pace, feed, recovery = self.pace, self.feed, self.recovery
        assert self.wall_range_s
        return RunFigures(
            step_s=pace.step_s,
            step_range_s=pace.step_range_s,
            breakdown_s=self.breakdown_s,
            steps=pace.steps,
            units_per_step=pace.units,
            finish_range_s=self.wall_range_s,
            checkpoint_bytes=recovery.size_bytes,
            checkpoint_s=recovery.write_s,
            checkpoint_interval_s=recovery.run.interval_s,
            mtbf_s=recovery.run.mtbf_s,
            goodput=recovery.run.goodput,
            spare_nodes=recovery.spare_nodes,
            failures=recovery.run.failures,
            restart_s=recovery.saving.restart_s,
            data_bytes=feed.dataset.size_bytes,
            wanted_read_bytes_per_s=feed.wanted_read_bytes_per_s,
            store=feed.store,
            host_offload_bytes=pace.host_bytes,
        )
