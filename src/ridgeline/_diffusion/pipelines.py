"""The replicas that one kind of accelerator can form: each width, with its fastest split and its batch limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._cost.constants import Constants
from ridgeline._diffusion.batch import Batch, Sampling, Split
from ridgeline._diffusion.splits import AXES, check_pins, is_even, splits
from ridgeline._spec.catalog import build_cluster
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models.diffusion import at_size
from ridgeline._spec.precision import find_precision

_EVERY_WIDTH, _WIDEST = 8, 64  # accelerators in a replica
_BATCH_LIMITS = (1, 2, 4, 8)
_AMPLE = 8  # times within the deadline
_WORTH_BATCHING = 1.05


def passes_of(model: DiffusionModel, guidance: float | None) -> int:
    return 1 + (model.classifier_free and (model.usual_guidance if guidance is None else guidance) > 1)


def sampling_of(job: DiffusionJob, model: Model, node: Node) -> Sampling:
    if not isinstance(model, DiffusionModel):
        raise InputError(f"{model.name} is not a diffusion model. Plan it under [serving].", "model")
    sized = at_size(model, job.size, job.frames, job.text_tokens)
    assert isinstance(sized, DiffusionModel)
    return Sampling(
        model=sized,
        steps=job.steps or model.usual_steps,
        guidance=model.usual_guidance if job.guidance is None else job.guidance,
        passes=passes_of(model, job.guidance),
        precision=find_precision(job.precision),
        compiled=job.compile or node.accelerator.software == "xla",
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


class PipelineChoices:
    """A width is priced when it is first asked for."""

    def __init__(
        self, job: DiffusionJob, sampling: Sampling, node: Node, constants: Constants, network: float | None
    ) -> None:
        self.job, self.sampling, self.node, self.constants, self.network = job, sampling, node, constants, network
        self.pins = {axis: getattr(job, axis) for axis in AXES}
        check_pins(sampling, self.pins)
        if job.offload != "none" and not node.accelerator.host_link_bytes_per_s:
            raise InputError(f"{node.accelerator.key} has no separate host memory to offload to.", "offload")
        self.alone, self.of_width = cache(self._alone), cache(self._of_width)

    @property
    def given_width(self) -> int | None:
        return math.prod(filter(None, self.pins.values())) if self.job.ulysses or self.job.ring else None

    @property
    def _host(self) -> int:
        return self.node.host_accelerators or self.node.count

    def packs(self, width: int) -> bool:
        """Any number of such replicas leave no accelerator of a node over."""
        return width % self._host == 0 or self._host % width == 0 or self.node.count % width == 0

    def most_replicas(self, width: int) -> int:
        return limits.ACCELERATORS if self.given_width or self.packs(width) else self.node.count // width

    def _searched_widths(self) -> list[int]:
        if self.node.accelerator.software == "xla":  # as its slices come
            return [2**power for power in range(_WIDEST.bit_length())]
        step = math.lcm(self._host, _EVERY_WIDTH // 2)
        widths = {*range(1, _EVERY_WIDTH + 1), *range(step, _WIDEST + 1, step)}
        return sorted(filter(self.most_replicas, widths))

    @property
    def widths(self) -> Iterator[int]:
        """A given Ulysses or ring sets the width. Past an ample one, a wider replica only costs more."""
        if self.given_width:
            yield self.given_width
            return
        for width in self._searched_widths():
            yield width
            single = self.alone(width)
            whole = single and single.fits and single.split.weight_shards == 1
            if single and whole and self.packs(width) and single.seconds * _AMPLE <= (self.job.deadline or math.inf):
                return

    def _alone(self, width: int) -> Batch | None:
        """The fastest split that fits, with weights divided only where whole ones do not; or else the smallest."""
        cluster = build_cluster(self.node, width, self.network)
        ways = splits(self.sampling, width, self.pins)
        ways = [split for split in ways if self.given_width or is_even(self.sampling, split)]
        tried = [Batch(self.sampling, split, 1, cluster, self.constants) for split in ways]
        if not any(batch.fits for batch in tried):
            tried = [replace(batch, split=replace(batch.split, weight_shards=width)) for batch in tried]
        return min(tried, key=lambda one: (False, one.step_s) if one.fits else (True, one.peak_bytes), default=None)

    def _of_width(self, width: int) -> list[Pipeline]:
        """Those that fit, the most productive first."""
        if (single := self.alone(width)) is None:
            return []
        batches, found = [single], list[Pipeline]()
        for limit in [self.job.max_num_seqs] if self.job.max_num_seqs else _BATCH_LIMITS:
            batches += [single.of_size(size) for size in range(len(batches) + 1, limit + 1)]
            pipeline = Pipeline(tuple(batches))
            if not batches[-1].fits or (found and limit / batches[-1].seconds < _WORTH_BATCHING * found[0].most_per_s):
                break
            found.insert(0, pipeline)
        return found

    def quickest(self) -> Pipeline | None:
        """For one request alone, among those of which there can be any number."""
        unlimited = (width for width in self.widths if self.given_width or self.packs(width))
        singles = [one for one in map(self.alone, unlimited) if one and one.fits]
        widths = (one.split.accelerators for one in sorted(singles, key=lambda one: one.seconds))
        return next((pipeline for width in widths for pipeline in self.of_width(width)), None)

    def all(self) -> list[Pipeline]:
        return [pipeline for width in self.widths for pipeline in self.of_width(width)]

    def smallest(self, accelerators: int | None = None) -> Batch:
        """What comes nearest to fitting."""
        singles = list(filter(None, map(self.alone, self.widths)))
        within = [one for one in singles if one.split.accelerators <= (accelerators or math.inf)] or singles
        return min((one.of_size(self.job.max_num_seqs or 1) for one in within), key=lambda one: one.peak_bytes)
