"""A diffusion service on each kind of hardware, and the changes to the job that would make it cheaper or fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ridgeline._base.rerun import Settings, reruns
from ridgeline._cost.constants import Constants
from ridgeline._diffusion.batch import Sampling
from ridgeline._diffusion.fleet import DiffusionFleet, FleetSizer
from ridgeline._diffusion.refusal import PipelineRefusal
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.prices import Prices, PriceTurn, PriceUsed, UnpricedRival, unpriced_rivals

_LEAST_GAIN = 1.05


@dataclass(frozen=True)
class SamplingChange:
    settings: Settings
    changes_output: bool
    fleet: DiffusionFleet


@dataclass(frozen=True, kw_only=True)
class DiffusionAnswer:
    job: DiffusionJob
    sampling: Sampling
    options: list[DiffusionFleet]  # those that meet the targets first, then the cheapest
    unfit: dict[str, PipelineRefusal]  # by accelerator
    changes: list[SamplingChange]
    prices: list[PriceUsed]
    turn: PriceTurn | None
    caveats: list[str]

    @property
    def unpriced_rivals(self) -> list[UnpricedRival]:
        return unpriced_rivals(self.options)


def changes_to_try(job: DiffusionJob, node: Node, fleet: DiffusionFleet | None) -> Iterator[Settings]:
    """`fleet` is None if the model does not fit."""
    part, wide, fits = node.accelerator, job.precision in ("bf16", "fp16"), fleet is not None
    compiles = not job.compile and part.software != "xla"
    if fits and compiles:
        yield {"compile": True}
    if wide and ("fp8" in part.flops_per_s or not fits):
        yield {"precision": "fp8"} | ({"compile": True} if fits and compiles else {})
    if part.host_link_bytes_per_s and not (fleet and fleet.layout.weight_shards == 1):  # else it only costs time
        yield from ({"offload": kind} for kind in ("model", "layers") if job.offload not in (kind, "layers"))


def _cost(fleet: DiffusionFleet) -> float:
    whole = fleet.offline_usd or fleet.usd_per_hour
    return fleet.accelerators * (fleet.offline_s or 1.0) if whole is None else whole


def _standing(fleet: DiffusionFleet) -> tuple[float, ...]:
    reached_s = fleet.request_s if fleet.out_of_reach else fleet.latency_s.at_percentile
    missing = 0.0 if fleet.meets_targets else reached_s
    return missing, fleet.usd_per_hour is None, _cost(fleet), fleet.latency_s.mean


def _helps(fleet: DiffusionFleet, best: DiffusionFleet | None) -> bool:
    if best is None or fleet.meets_targets != best.meets_targets:
        return best is None or fleet.meets_targets
    if best.out_of_reach:
        return best.request_s / fleet.request_s >= _LEAST_GAIN
    cheaper, quicker = _cost(best) / _cost(fleet), best.latency_s.at_percentile / fleet.latency_s.at_percentile
    if not best.meets_targets:
        return quicker >= _LEAST_GAIN
    return cheaper >= _LEAST_GAIN or (quicker >= _LEAST_GAIN and math.isclose(cheaper, 1))


def diffusion_answer(
    job: DiffusionJob, model: Model, nodes: Sequence[Node], prices: Prices, constants: Constants, network: float | None
) -> DiffusionAnswer:
    def sized(asked: DiffusionJob, node: Node) -> DiffusionFleet | None:
        return FleetSizer(asked, model, node, constants, network).fleet(prices.usd_per_hour(node.accelerator.key))

    sizers = {node.accelerator.key: FleetSizer(job, model, node, constants, network) for node in nodes}
    found = {key: sizer.fleet(prices.usd_per_hour(key)) for key, sizer in sizers.items()}
    options = sorted(filter(None, found.values()), key=_standing)
    best = next(iter(options), None)
    leader = sizers[best.accelerator] if best else next(iter(sizers.values()))
    tried = reruns(
        lambda settings: sized(job.model_copy(update=settings), leader.node),
        changes_to_try(job, leader.node, best),
    )
    rivals = [each for each in options if each.meets_targets and each.usd_per_hour]
    turn = None
    if len(rivals) > 1:
        turn = prices.turn(rivals[0].accelerator, _cost(rivals[0]), rivals[1].accelerator, _cost(rivals[1]))
    return DiffusionAnswer(
        job=job,
        sampling=leader.sampling,
        options=[leader.with_range(best), *options[1:]] if best else [],
        unfit={key: sizers[key].refusal() for key, fleet in found.items() if fleet is None},
        changes=[
            SamplingChange(settings, "precision" in settings, fleet)
            for settings, fleet in tried
            if fleet and _helps(fleet, best)
        ],
        prices=[used for each in options if (used := prices.used(each.accelerator))],
        turn=turn,
        caveats=leader.caveats(),
    )
