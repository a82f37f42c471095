"""The smallest fleet of one accelerator that carries a load of images or clips within its deadline."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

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
from ridgeline._diffusion.batch import Batch, Sampling, Split
from ridgeline._diffusion.queue import Served, run_queue
from ridgeline._diffusion.splits import AXES, check_pins, splits
from ridgeline._serving.sizing.service_level import Latency
from ridgeline._serving.traffic.requests import draw_arrivals
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models.diffusion import at_size
from ridgeline._spec.precision import find_precision

_WIDTHS = (1, 2, 4, 8, 16, 32)  # accelerators in a replica
_BATCH_LIMITS = (1, 2, 4, 8)
_AMPLE = 8  # times within the deadline
_WORTH_BATCHING = 1.05
_SIMULATED, _EACH_SIMULATED, _MOST_SIMULATED = 20_000, 20, 400_000


def sampling_of(job: DiffusionJob, model: Model) -> Sampling:
    model = at_size(model, job.size, job.frames, job.text_tokens)
    if not isinstance(model, DiffusionModel):
        raise InputError(f"{model.name} is not a diffusion model. Plan it under [serving].", "model")
    guidance = model.usual_guidance if job.guidance is None else job.guidance
    return Sampling(
        model=model,
        steps=job.steps or model.usual_steps,
        passes=1 + (model.classifier_free and guidance > 1),
        precision=find_precision(job.precision),
        compiled=job.compile,
        offload=job.offload,
    )


@dataclass(frozen=True, eq=False)
class Pipeline:
    """One replica, with its batch of 1, 2, 3... up to its limit."""

    batches: tuple[Batch, ...]

    @property
    def split(self) -> Split:
        return self.batches[0].split

    @cached_property
    def batch_s(self) -> list[float]:
        return [float(batch.seconds) for batch in self.batches]

    @property
    def most_per_s(self) -> float:
        return len(self.batch_s) / self.batch_s[-1]


@dataclass(frozen=True, kw_only=True)
class DiffusionFleet:
    """A request is one image or clip."""

    model: str
    accelerator: str
    accelerators: int
    replicas: int
    spares: int  # of `replicas`
    layout: Split
    precision: str
    max_num_seqs: int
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
    accelerators_range: tuple[int, int | None] | None  # needed at each end of `request_range_s`; None: out of reach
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
        self.job, self.node, self.constants, self.network = job, node, constants, network_bytes_per_s
        self.sampling = sampling_of(job, model)
        self.pins = {axis: getattr(job, axis) for axis in AXES}
        check_pins(self.sampling, self.pins)
        if job.offload != "none" and not node.accelerator.host_link_bytes_per_s:
            raise InputError(f"{node.accelerator.key} has no separate host memory to offload to.", "offload")
        self._arrivals = cache(self._drawn)

    def _batch(self, split: Split) -> Batch:
        cluster = build_cluster(self.node, split.accelerators, self.network)
        return Batch(self.sampling, split, 1, cluster, self.constants)

    def _alone(self, accelerators: int) -> Batch | None:
        """The fastest split that fits, with weights divided only where whole ones do not; or else the smallest."""
        whole = [self._batch(split) for split in splits(self.sampling, accelerators, self.pins)]
        sharded = (self._batch(replace(batch.split, weight_shards=accelerators)) for batch in whole)
        tried = whole if any(batch.fits for batch in whole) else list(sharded)
        return min(tried, key=lambda one: (False, one.seconds) if one.fits else (True, one.peak_bytes), default=None)

    @cached_property
    def singles(self) -> list[Batch]:
        """A batch of one, at each width. Pins set the width, and past an ample one a wider replica only costs more."""
        pinned, found = math.prod(filter(None, self.pins.values())), []
        for batch in filter(None, map(self._alone, [pinned] if self.job.ulysses or self.job.ring else _WIDTHS)):
            found.append(batch)
            if (
                batch.fits
                and batch.split.weight_shards == 1
                and batch.seconds * _AMPLE <= (self.job.deadline or math.inf)
            ):
                break
        return found

    def _pipelines(self) -> Iterator[Pipeline]:
        given = self.job.max_num_seqs
        for single in self.singles:
            batches, rate = [single], 0.0
            for limit in [given] if given else _BATCH_LIMITS:
                batches += [single.of_size(size) for size in range(len(batches) + 1, limit + 1)]
                pipeline = Pipeline(tuple(batches))
                if not batches[-1].fits or pipeline.most_per_s < _WORTH_BATCHING * rate:
                    break
                rate = pipeline.most_per_s
                yield pipeline

    @cached_property
    def pipelines(self) -> list[Pipeline]:
        """Those that fit, the most productive for each accelerator first."""
        return sorted(self._pipelines(), key=lambda each: -each.most_per_s / each.split.accelerators)

    def _drawn(self, count: int) -> Array:
        return draw_arrivals(count, self.job.rate or 1.0, self.job.burstiness, np.random.default_rng(self.job.seed))

    def _served(self, pipeline: Pipeline, replicas: int, scale: float = 1.0) -> Served:
        batch_s, job = [seconds * scale for seconds in pipeline.batch_s], self.job
        if job.offline:  # one replica's share, in rounds
            share = math.ceil(job.offline / replicas)
            full, rest = divmod(share, len(batch_s))
            end_s = full * batch_s[-1] + (batch_s[rest - 1] if rest else 0.0)
            batches = np.bincount([len(batch_s) - 1, max(rest - 1, 0)], [full, rest > 0], len(batch_s))
            return Served(np.linspace(batch_s[min(share, len(batch_s)) - 1], end_s, 101), batches * job.offline / share)
        busy = (job.rate or 0.0) * batch_s[-1]
        count = min(_SIMULATED * math.ceil(_EACH_SIMULATED * busy / _SIMULATED), _MOST_SIMULATED)
        return run_queue(self._arrivals(count), replicas, batch_s)

    def _reached_s(self, served: Served) -> float:
        return float(np.percentile(served.latency_s, 100 if self.job.offline else self.job.percentile))

    def _fewest(self, pipeline: Pipeline, scale: float = 1.0) -> int:
        """Working replicas that carry the load, whatever the wait."""
        job, most_per_s = self.job, pipeline.most_per_s / scale
        if job.rate:
            return math.ceil(job.rate / (job.max_utilization * most_per_s) - 1e-9)
        return math.ceil((job.offline or 1) / most_per_s / job.deadline - 1e-9) if job.deadline else 1

    def _meets(self, pipeline: Pipeline, working: int, scale: float = 1.0) -> bool:
        deadline_s = self.job.deadline
        if working < self._fewest(pipeline, scale):
            return False
        return not deadline_s or self._reached_s(self._served(pipeline, working, scale)) <= deadline_s

    def _needed(self, scale: float = 1.0) -> tuple[Pipeline, int] | None:
        """The fewest accelerators that meet the targets, and of those the quickest."""
        best, most, spares = None, (float(limits.ACCELERATORS), math.inf), self.job.spares
        for pipeline in self.pipelines:
            each, least = pipeline.split.accelerators, self._fewest(pipeline, scale)
            if pipeline.batch_s[0] * scale > (self.job.deadline or math.inf):
                continue
            room, reach = int(most[0]) // each - spares, 0
            while least + reach <= room and not self._meets(pipeline, least + reach, scale):
                if least + reach == room:
                    room = 0
                reach = min(2 * reach + 1, max(room - least, 0))
            if least + reach <= room:
                counts = range(least + reach // 2, least + reach)
                working = counts.start + bisect_left(counts, True, key=lambda n: self._meets(pipeline, n, scale))
                if (standing := ((working + spares) * each, pipeline.batch_s[0])) < most:
                    best, most = (pipeline, working + spares), standing
        return best

    def _among_given(self, replicas: int | None, accelerators: int | None) -> tuple[Pipeline, int] | None:
        """The narrowest that meets the targets, or else the one that comes nearest."""
        counts = {each: replicas or (accelerators or 0) // each.split.accelerators for each in self.pipelines}
        able = [each for each, count in counts.items() if count > self.job.spares]
        able = [each for each in able if counts[each] * each.split.accelerators <= (accelerators or math.inf)]

        def standing(pipeline: Pipeline) -> tuple[float, ...]:
            working = counts[pipeline] - self.job.spares
            reached_s = self._reached_s(self._served(pipeline, working))
            if self._meets(pipeline, working):
                return 0, counts[pipeline] * pipeline.split.accelerators if replicas else 0, reached_s
            return 1, max((self.job.rate or 0.0) / (working * pipeline.most_per_s), self.job.max_utilization), reached_s

        return (best := min(able, key=standing), counts[best]) if able else None

    def fleet(self, usd_per_hour: float | None, accelerators: int | None = None) -> DiffusionFleet | None:
        """At this price of one accelerator, and on at most `accelerators`. None if the model does not fit."""
        job, spread = self.job, math.exp(self.constants.get("diffusion.range"))
        if job.replicas or accelerators:
            given = self._among_given(job.replicas, accelerators)
            return given and self._described(*given, usd_per_hour, None)
        if not self.pipelines:
            return None
        if found := self._needed():
            fast, slow = (
                each and each[1] * each[0].split.accelerators for each in map(self._needed, (1 / spread, spread))
            )
            return self._described(*found, usd_per_hour, (fast or 1, slow))
        quickest = min(self.pipelines, key=lambda each: each.batch_s[0])
        if quickest.batch_s[0] <= (job.deadline or math.inf):
            raise InputError(
                f"takes more than {limits.ACCELERATORS:,} accelerators, the limit.", "rate" if job.rate else "offline"
            )
        least = self._fewest(quickest) if job.rate else 1
        return self._described(quickest, least + job.spares, usd_per_hour, None)

    def _described(
        self, pipeline: Pipeline, replicas: int, usd_each: float | None, ends: tuple[int, int | None] | None
    ) -> DiffusionFleet:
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
        spread, usd = math.exp(self.constants.get("diffusion.range")), None if usd_each is None else usd_each * count
        p50, p95, p99 = map(float, np.percentile(served.latency_s, (50, 95, 99)))
        return DiffusionFleet(
            model=self.sampling.model.name,
            accelerator=part.key,
            accelerators=count,
            replicas=replicas,
            spares=job.spares,
            layout=pipeline.split,
            precision=self.sampling.precision.name,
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
            accelerators_range=ends,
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

    def smallest(self, accelerators: int | None = None) -> Batch:
        """What comes nearest to fitting."""
        within = [one for one in self.singles if one.split.accelerators <= (accelerators or math.inf)] or self.singles
        return min((one.of_size(self.job.max_num_seqs or 1) for one in within), key=lambda one: one.peak_bytes)

    def why_unfit(self, accelerators: int | None = None) -> str:
        nearest = self.smallest(accelerators)
        if nearest.fits:
            return f"Its replicas and spares take more than the {show.plural(accelerators or 0, 'accelerator')} given."
        if nearest.peak_bytes <= self.node.accelerator.memory_bytes:
            return f"Offloading needs {show.gib(nearest.host_bytes)} of host memory each, which its node lacks."
        needs, has = show.gib(nearest.peak_bytes), show.gib(self.node.accelerator.memory_bytes)
        return f"It needs {needs} at least, and each accelerator has {has}."

    def caveats(self) -> list[str]:
        part, sampling = self.node.accelerator, self.sampling
        gaps = [] if self.constants.has_profile("diffusion", part.family) else [part.key]
        gaps += [sampling.precision.name] if sampling.precision.bits != 16 else []
        gaps += ["offload"] if sampling.offload != "none" else []
        found = [f"No measured diffusion run generates with {show.listing(gaps, 'or')}."] if gaps else []
        wanted = sampling.precision.arithmetic
        if (native := native_format(part, wanted)) != wanted:
            found.append(f"{part.key} has no {wanted} arithmetic, so this is priced at its {native} rate.")
        return found
