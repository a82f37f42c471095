"""What `ridgeline.train` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline._api.assumed import AssumedValue
from ridgeline._api.result import Result, records
from ridgeline._api.train_config import ConfigRead
from ridgeline._base.categories import Category
from ridgeline._base.files import JsonObject
from ridgeline._base.rerun import Settings
from ridgeline._spec.config_facts import ConfigKey
from ridgeline._spec.layout import LayoutAxes
from ridgeline._spec.prices import PriceTurn
from ridgeline._training.answer import TrainingAnswer
from ridgeline._training.comparison import RefusedHardware, RunCost
from ridgeline._training.launch.job import Launch
from ridgeline._training.search import Estimate

if TYPE_CHECKING:
    from ridgeline._base.tables import TableReading


@dataclass(frozen=True, kw_only=True)
class TrainingOption(RunCost):
    """One layout on one number of accelerators. Time and cost leave out failures and spares, which `plan` adds."""

    accelerator: str
    accelerators: int
    fits: bool
    layout: LayoutAxes
    step_s: float
    step_range_s: tuple[float, float]
    breakdown_s: dict[str, float]
    peak_memory_bytes: float
    peak_memory_range_bytes: tuple[float, float]
    memory_verdict: str  # fits, tight or does-not-fit
    memory_bytes: dict[str, float]
    mfu: float
    samples_per_s: float
    tokens_per_s: float | None
    run_s: float | None


@dataclass(frozen=True, kw_only=True)
class ScalingOption(TrainingOption):
    efficiency: float  # its MFU over the best of any size


@dataclass(frozen=True, kw_only=True)
class RankedHardware(TrainingOption):
    """The best layout on one of the kinds of hardware asked about."""

    stack: str
    global_batch: int
    memory_capacity_bytes: float


@dataclass(frozen=True, kw_only=True)
class ChangeThatFits:
    """Arguments to change so that the job fits. None means to leave the argument out."""

    change: Settings
    option: TrainingOption


@dataclass(frozen=True, kw_only=True)
class ConfigEdit:
    """Keys to change together, as their tool spells them. `option` may also have more accelerators."""

    keys: list[ConfigKey]
    changes_training: bool
    option: TrainingOption


@dataclass(frozen=True, kw_only=True, repr=False)
class TrainResult(Result, TrainingOption):
    """The best layout on the hardware that ranks first or, if `fits` is false, the one that comes nearest."""

    _answer: TrainingAnswer = field(compare=False)

    model: str
    stack: str
    parameters: int
    precision: str
    lora_rank: int | None
    lora_targets: list[str] | None
    loss: str
    optimizer: str
    offload: bool
    activation_offload: bool
    seq_len: int | None
    global_batch: int
    layouts_evaluated: int
    alternatives: list[TrainingOption]
    scaling: list[ScalingOption]
    scaling_limit: int | None
    changes_that_fit: list[ChangeThatFits]
    assumptions: list[str]
    assumed: list[AssumedValue]  # the same, with their figures and sources
    shortfall: str | None  # accelerator-memory or host-memory, if it does not fit
    pinned: list[str]  # the layout arguments given, which `scaling` keeps only at the size asked for
    layouts_that_fit: int
    run_range_s: tuple[float, float] | None
    bottleneck: str  # the largest of `breakdown_s`
    breakdown: dict[Category, float]  # as shares of the step
    memory_capacity_bytes: float
    host_memory_bytes: float  # offloaded by each node
    host_memory_capacity_bytes: float | None  # what a job that offloads can use of it
    config: ConfigRead | None
    edits: list[ConfigEdit]  # to the config, that make its job fit or run faster
    launch: Launch | None  # None if the job does not fit, or its stack has no launcher
    written: list[Path]  # by `write`
    steps: int | None
    price_basis: str
    options: list[RankedHardware]  # one for each of `on`, ranked
    best_backed: str | None  # the first of them that fits and that measured runs back
    refused: list[RefusedHardware]
    price_turns: list[PriceTurn]
    tables: "list[TableReading]"  # of a price file
    alerts: list[str]  # those of `warnings` that could change the decision

    def to_records(self) -> list[JsonObject]:
        """One row, or one for each kind of hardware if there are several."""
        return records(self.options) if len(self.options) > 1 else super().to_records()


def training_option(estimate: Estimate, answer: TrainingAnswer) -> TrainingOption:
    cluster = estimate.setup.cluster
    return TrainingOption(
        **vars(answer.cost(estimate)),
        accelerator=cluster.accelerator.key,
        accelerators=cluster.accelerators,
        fits=estimate.fits,
        layout=estimate.layout.describe(),
        step_s=estimate.step_s,
        step_range_s=estimate.step_range_s,
        breakdown_s={str(name): seconds for name, seconds in estimate.breakdown_s.items()},
        peak_memory_bytes=estimate.peak_memory_bytes,
        peak_memory_range_bytes=estimate.peak_memory_range_bytes,
        memory_verdict=estimate.memory_verdict,
        memory_bytes=estimate.memory_bytes,
        mfu=estimate.mfu,
        samples_per_s=estimate.samples_per_s,
        tokens_per_s=estimate.tokens_per_s,
        run_s=estimate.run_s,
    )


def hardware_option(estimate: Estimate, answer: TrainingAnswer) -> RankedHardware:
    setup, accelerator = estimate.setup, estimate.setup.cluster.accelerator
    return RankedHardware(
        **vars(training_option(estimate, answer)),
        stack=setup.stack.name,
        global_batch=int(setup.global_batch),
        memory_capacity_bytes=accelerator.memory_bytes,
    )
