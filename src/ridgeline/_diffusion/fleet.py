"""The smallest fleet of one accelerator that carries a load of images or clips within its deadline."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np

from ridgeline._base import limits, show
from ridgeline._base.arrays import Array
from ridgeline._base.categories import Category
from ridgeline._base.errors import InputError
from ridgeline._base.units import HOUR_S
from ridgeline._cost.constants import Constants
from ridgeline._cost.kernels import native_format
from ridgeline._cost.ledger import total
from ridgeline._cost.power import idle_draw
from ridgeline._diffusion.batch import Split
from ridgeline._diffusion.pipelines import Pipeline, PipelineChoices, sampling_of
from ridgeline._diffusion.queue import QueueRun, run_queue
from ridgeline._diffusion.refusal import PipelineRefusal
from ridgeline._serving.sizing.service_level import Latency
from ridgeline._serving.traffic.requests import draw_arrivals
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.diffusion_model import Canvas
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model

_SIMULATED, _EACH_SIMULATED, _MOST_SIMULATED = 20_000, 20, 400_000


@dataclass(frozen=True, kw_only=True)
class DiffusionFleet:
    """A request is one image or clip."""

    model: str
    accelerator: str
    accelerators: int
    replicas: int
    spares: int  # of `replicas`
    layout: Split
    canvas: Canvas
    steps: int
    guidance: float | None
    passes: int  # through the transformer in a step
    precision: str
    compiled: bool
    offload: str
    max_num_seqs: int
    offline_requests: int | None
    deadline_s: float | None
    utilization_limit: float
    meets_targets: bool
    overloaded: bool
    out_of_reach: bool  # one request alone takes longer than the deadline
    latency_s: Latency  # with the wait; offline, the time until each is done
    requests_per_s: float
    capacity_requests_per_s: float
    utilization: float
    request_s: float  # of one alone, from prompt to pixels
    request_range_s: tuple[float, float]
    phases_s: dict[str, float]
    attention_share: float  # of the transformer's arithmetic
    # Of the chosen fleet: those needed at each end of `request_range_s`. The slow end is None if out of reach.
    accelerators_range: tuple[int, int | None] | None = field(default=None, compare=False)
    usd_per_hour: float | None
    usd_per_request: float | None  # with idle time and spares
    busy_usd_per_request: float | None  # if the fleet were always busy
    accelerator_power_w: float | None
    energy_per_request_j: float | None  # of the accelerators alone, idle time included
    offline_s: float | None
    offline_usd: float | None
    bottleneck: Category
    breakdown: dict[Category, float]  # shares of busy time
    memory_bytes: dict[str, float]
    peak_memory_bytes: float
    memory_capacity_bytes: float
    shortfall: Literal["out-of-reach", "overloaded", "no-margin", "missed-target"] | None = None
    pipeline: Pipeline = field(repr=False, compare=False)


class FleetSizer:
    def __init__(
        self,
        job: DiffusionJob,
        model: Model,
        node: Node,
        constants: Constants,
        network_bytes_per_s: float | None = None,
    ) -> None:
        self.job, self.node, self.constants = job, node, constants
        self.sampling = sampling_of(job, model, node)
        self.choices = PipelineChoices(job, self.sampling, node, constants, network_bytes_per_s)
        self._arrivals = cache(self._drawn)

    def _drawn(self, count: int) -> Array:
        return draw_arrivals(count, self.job.rate or 1.0, self.job.burstiness, np.random.default_rng(self.job.seed))

    def _served(self, pipeline: Pipeline, replicas: int, scale: float = 1.0) -> QueueRun:
        batch_s, job = [seconds * scale for seconds in pipeline.batch_s], self.job
        if job.offline:  # one replica's share, in rounds
            share = math.ceil(job.offline / replicas)
            full, rest = divmod(share, len(batch_s))
            end_s = full * batch_s[-1] + (batch_s[rest - 1] if rest else 0.0)
            batches = np.bincount([len(batch_s) - 1, max(rest - 1, 0)], [full, rest > 0], len(batch_s))
            done_s = np.linspace(batch_s[min(share, len(batch_s)) - 1], end_s, 101)
            return QueueRun(done_s, batches * job.offline / share)
        busy = (job.rate or 0.0) * batch_s[-1]
        count = min(_SIMULATED * math.ceil(_EACH_SIMULATED * busy / _SIMULATED), _MOST_SIMULATED)
        return run_queue(self._arrivals(count), replicas, batch_s)

    def _reached_s(self, served: QueueRun) -> float:
        return float(np.percentile(served.latency_s, 100 if self.job.offline else self.job.percentile))

    def _load(self, pipeline: Pipeline, scale: float) -> float:
        """In working replicas, whatever the wait."""
        job, most_per_s = self.job, pipeline.most_per_s / scale
        if job.rate:
            return job.rate / (job.max_utilization * most_per_s)
        return (job.offline or 1) / most_per_s / job.deadline if job.deadline else 1.0

    def _fewest(self, pipeline: Pipeline, scale: float = 1.0) -> int:
        return max(math.ceil(self._load(pipeline, scale) - 1e-9), 1)

    def _meets(self, pipeline: Pipeline, working: int, scale: float = 1.0) -> bool:
        deadline_s = self.job.deadline
        if working < self._fewest(pipeline, scale):
            return False
        return not deadline_s or self._reached_s(self._served(pipeline, working, scale)) <= deadline_s

    def _working(self, pipeline: Pipeline, room: int, scale: float) -> int | None:
        """The fewest replicas that meet the targets, if `room` of them do."""
        least, reach = self._fewest(pipeline, scale), 0
        if least > room:
            return None
        while not self._meets(pipeline, least + reach, scale):
            if least + reach == room:
                return None
            reach = min(2 * reach + 1, room - least)
        counts = range(least + reach // 2, least + reach)
        return counts.start + bisect_left(counts, True, key=lambda count: self._meets(pipeline, count, scale))

    def _needed(self, scale: float = 1.0) -> tuple[Pipeline, int] | None:
        """The fewest accelerators that meet the targets, and of those the quickest."""
        best, most, spares = None, (limits.ACCELERATORS, math.inf), self.job.spares
        for width in self.choices.widths:
            if width * (1 + spares) > most[0]:
                break
            single = self.choices.alone(width)
            if not (single and single.fits) or single.seconds * scale > (self.job.deadline or math.inf):
                continue
            pipelines = self.choices.of_width(width)
            room = min(most[0] // width, self.choices.most_replicas(width)) - spares
            for pipeline in pipelines:
                working = self._working(pipeline, room, scale)
                if working and (standing := ((working + spares) * width, pipeline.batch_s[0])) < most:
                    best, most = (pipeline, working + spares), standing
            # Past a power of two, a wider replica makes less with each accelerator, unless it stops gathering weights.
            whole = [each for each in pipelines if each.split.weight_shards == 1 and width.bit_count() == 1]
            if whole and (min(self._load(each, scale) for each in whole) + spares) * width > most[0]:
                break
        return best

    def _among_given(self, replicas: int | None, accelerators: int | None) -> tuple[Pipeline, int] | None:
        """The narrowest that meets the targets, or else the one that comes nearest."""
        counts = {each: replicas or (accelerators or 0) // each.split.accelerators for each in self.choices.all()}
        most = {each: self.choices.most_replicas(each.split.accelerators) for each in counts}
        counts = counts if replicas else {each: min(count, most[each]) for each, count in counts.items()}
        able = [each for each, count in counts.items() if self.job.spares < count <= most[each]]
        able = [each for each in able if counts[each] * each.split.accelerators <= (accelerators or math.inf)]

        def standing(pipeline: Pipeline) -> tuple[float, ...]:
            working = counts[pipeline] - self.job.spares
            reached_s = self._reached_s(self._served(pipeline, working))
            if self._meets(pipeline, working):
                return 0, counts[pipeline] * pipeline.split.accelerators if replicas else 0, reached_s
            overload = max((self.job.rate or 0.0) / (working * pipeline.most_per_s), 1.0)
            return 1, overload, pipeline.batch_s[0] > (self.job.deadline or math.inf), reached_s

        return (best := min(able, key=standing), counts[best]) if able else None

    def fleet(self, usd_per_hour: float | None, accelerators: int | None = None) -> DiffusionFleet | None:
        """At this price of one accelerator, and on at most `accelerators`. None if the model does not fit."""
        job = self.job
        if job.replicas or accelerators:
            given = self._among_given(job.replicas, accelerators)
            return given and self._described(*given, usd_per_hour)
        if found := self._needed():
            return self._described(*found, usd_per_hour)
        quickest = self.choices.quickest()
        if quickest is None:
            return None
        if quickest.batch_s[0] <= (job.deadline or math.inf):
            raise InputError(
                f"takes more than {limits.ACCELERATORS:,} accelerators, the limit.", "rate" if job.rate else "offline"
            )
        least = self._fewest(quickest) if job.rate else 1
        return self._described(quickest, least + job.spares, usd_per_hour)

    def with_range(self, fleet: DiffusionFleet) -> DiffusionFleet:
        """Of a fleet that was searched for. This takes two more searches."""
        if self.job.replicas or not fleet.meets_targets:
            return fleet
        ends = map(self._needed, (1 / self._spread, self._spread))
        fast, slow = (each and each[1] * each[0].split.accelerators for each in ends)
        return replace(fleet, accelerators_range=(fast or 1, slow))

    def _described(self, pipeline: Pipeline, replicas: int, usd_each: float | None) -> DiffusionFleet:
        job, single, each, part = self.job, pipeline.batches[0], pipeline.split.accelerators, self.node.accelerator
        served, count = self._served(pipeline, replicas - job.spares), replicas * each
        capacity, offline_s = (replicas - job.spares) * pipeline.most_per_s, job.offline and self._reached_s(served)
        rate = min(job.rate, capacity) if job.rate else (job.offline or 0) / (offline_s or 1)
        spent_s = served.batches * pipeline.batch_s / (served.batches @ np.arange(1, len(served.batches) + 1))
        busy = min(float(spent_s.sum()) * rate / replicas, 1.0)
        typical, power_w = pipeline.batches[int(spent_s.argmax())], None
        if part.tdp_w:
            power_w = busy * float(typical.power_w or 0.0) + (1 - busy) * part.tdp_w * idle_draw(self.constants)
        shares = {name: float(seconds / typical.seconds) for name, seconds in typical.breakdown_s.items()}
        spread, usd = self._spread, None if usd_each is None else usd_each * count
        p50, p95, p99 = map(float, np.percentile(served.latency_s, (50, 95, 99)))
        fleet = DiffusionFleet(
            model=self.sampling.model.name,
            accelerator=part.key,
            accelerators=count,
            replicas=replicas,
            spares=job.spares,
            offline_requests=job.offline,
            deadline_s=job.deadline,
            utilization_limit=job.max_utilization,
            layout=pipeline.split,
            canvas=self.sampling.model.canvas,
            steps=self.sampling.steps,
            guidance=self.sampling.guidance,
            passes=self.sampling.passes,
            precision=self.sampling.precision.name,
            compiled=self.sampling.compiled,
            offload=self.sampling.offload,
            max_num_seqs=len(pipeline.batches),
            meets_targets=self._meets(pipeline, replicas - job.spares),
            overloaded=(job.rate or 0.0) >= capacity,
            out_of_reach=pipeline.batch_s[0] > (job.deadline or math.inf),
            latency_s=Latency(float(served.latency_s.mean()), p50, p95, p99, self._reached_s(served)),
            requests_per_s=rate,
            capacity_requests_per_s=capacity,
            utilization=busy,
            request_s=pipeline.batch_s[0],
            request_range_s=(pipeline.batch_s[0] / spread, pipeline.batch_s[0] * spread),
            phases_s={name: float(total(times.values())) for name, times in single.phases.items()},
            attention_share=single.attention_share,
            usd_per_hour=usd,
            usd_per_request=usd and usd / HOUR_S / rate,
            busy_usd_per_request=usd_each and usd_each * each / HOUR_S / pipeline.most_per_s,
            accelerator_power_w=power_w,
            energy_per_request_j=power_w and power_w * count / rate,
            offline_s=offline_s or None,
            offline_usd=usd and offline_s and usd * offline_s / HOUR_S,
            bottleneck=max(shares, key=shares.__getitem__),
            breakdown=shares,
            memory_bytes=pipeline.batches[-1].memory_bytes,
            peak_memory_bytes=pipeline.batches[-1].peak_bytes,
            memory_capacity_bytes=part.memory_bytes,
            pipeline=pipeline,
        )
        if fleet.meets_targets:
            return fleet
        if fleet.out_of_reach or fleet.overloaded:
            return replace(fleet, shortfall="out-of-reach" if fleet.out_of_reach else "overloaded")
        in_time = fleet.latency_s.at_percentile <= (job.deadline or math.inf)
        return replace(fleet, shortfall="no-margin" if in_time else "missed-target")

    def refusal(self, accelerators: int | None = None) -> PipelineRefusal:
        nearest, memory_bytes = self.choices.smallest(accelerators), self.node.accelerator.memory_bytes
        if nearest.fits:
            return PipelineRefusal("accelerators", accelerators=accelerators)
        if nearest.peak_bytes <= memory_bytes:
            return PipelineRefusal("host-memory", nearest.host_bytes)
        return PipelineRefusal("accelerator-memory", nearest.peak_bytes, memory_bytes)

    @property
    def _unmeasured(self) -> list[str]:
        part, sampling = self.node.accelerator, self.sampling
        gaps = [] if self.constants.has_profile("diffusion", part.family) else [part.key]
        gaps += [sampling.precision.name] if sampling.precision.bits != 16 else []
        return gaps + (["offload"] if sampling.offload != "none" else [])

    @property
    def _spread(self) -> float:
        return math.exp(self.constants.get("diffusion.unmeasured_range" if self._unmeasured else "diffusion.range"))

    def caveats(self) -> list[str]:
        part, sampling, found = self.node.accelerator, self.sampling, []
        if gaps := self._unmeasured:
            found.append(f"No measured diffusion run generates with {show.listing(gaps, 'or')}, so the range is wider.")
        if (width := self.choices.given_width) and not self.choices.packs(width):
            found.append(
                f"Replicas of {width} do not fill a node of {self.node.count}. What they leave over is not counted."
            )
        wanted = sampling.precision.arithmetic
        if (native := native_format(part, wanted)) != wanted:
            found.append(f"{part.key} has no {wanted} arithmetic, so this is priced at its {native} rate.")
        return found
