"""What `serve` returns."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ridgeline._api.assumed import AssumedValue
from ridgeline._api.result import Result
from ridgeline._api.serve_deployment import ServiceConfigRead, WrittenDeployment
from ridgeline._serving.sizing.advice import Advice
from ridgeline._serving.sizing.answer import ServingAnswer
from ridgeline._serving.sizing.cheapest import NearestMiss, Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption
from ridgeline._serving.sizing.frontier import FrontierPoint
from ridgeline._serving.sizing.refusals import Refusal
from ridgeline._serving.sizing.token_costs import ApiComparison, TokenCosts
from ridgeline._serving.sizing.what_if import Hour, Scenario, SizeRange
from ridgeline._spec.prices import PriceTurn, PriceUsed, UnpricedRival

if TYPE_CHECKING:
    from ridgeline._base.tables import TableReading
    from ridgeline._serving.configs.like import RecordedLoad
    from ridgeline._serving.sizing.autoscaling import Autoscaling
    from ridgeline._serving.traffic.request_log import LogSummary


@dataclass(frozen=True)
class SizedLoad:
    requests_per_s: float | None  # in the busiest hour, if there is a `daily_peak`
    concurrency: int | None
    offline: int | None
    daily_peak: float | None
    input_tokens: float | None = None  # the means, over all the tenants
    output_tokens: float | None = None
    longest_input_tokens: float | None = None  # of the request that needs the most cache
    lengths: str | None = None  # how they vary


def sized_load(sizing: Sizing) -> SizedLoad:
    load = sizing.load
    asked = SizedLoad(load.rate_per_s or None, load.clients, load.offline, sizing.job.daily_peak)
    if sizing.model.counts_samples:
        return asked
    return replace(
        asked,
        input_tokens=load.shape.input_tokens,
        output_tokens=load.shape.output_tokens,
        longest_input_tokens=load.longest.input_tokens,
        lengths=None if load.log else load.lengths,
    )


@dataclass(frozen=True)
class ModelSize:
    model: str
    parameters: float


@dataclass(frozen=True)
class Unfit:
    model: str
    accelerator: str
    reason: str  # the cause, then the remedies
    cause: str
    remedies: list[str]
    refusal: Refusal  # the same, as a code and figures


@dataclass(frozen=True, kw_only=True, repr=False)
class ServeResult(Result):
    """`what_if`, `day`, `frontier`, `advice`, `token_costs` and `api` are about the first of `options` for `model`."""

    _table: str | None = "options"
    _answer: ServingAnswer | None = field(default=None, compare=False)  # None for a diffusion model

    model: str  # of several, the largest that meets the targets
    percentile: float
    price_basis: str
    options: list[FleetOption]
    unfit: list[Unfit]
    what_if: list[Scenario] = field(default_factory=list)
    day: list[Hour] = field(default_factory=list)
    frontier: list[FrontierPoint] = field(default_factory=list)
    assumptions: list[str]
    assumed: list[AssumedValue]  # the same, with their figures and sources
    load: SizedLoad
    tables: "list[TableReading]"  # of a price file
    models: list[ModelSize]
    nearest_miss: NearestMiss | None = None  # if a target is out of reach on all the hardware
    size_range: SizeRange | None = None  # where the replicas were searched
    day_mean_replicas: float | None = None  # of a fleet that follows `day`
    advice: list[Advice]
    alerts: list[str]  # what could change the decision
    best_backed: FleetOption | None = None  # the cheapest that measured runs back, if they do not back the first option
    prices: list[PriceUsed]
    price_turn: PriceTurn | None  # if the ranking would turn within the market's spread
    unpriced_rivals: list[UnpricedRival] = field(default_factory=list)  # that meet the targets
    cheapest_per_request: str | None = None  # under `concurrency`: its accelerator, if that is not the first option's
    token_costs: TokenCosts | None = None
    api: ApiComparison | None = None
    request_log: "LogSummary | None" = None
    config: ServiceConfigRead | None = None
    like: "RecordedLoad | None" = None
    autoscaling: "Autoscaling | None" = None  # with `write` or `daily_peak`
    written: WrittenDeployment | None = None
