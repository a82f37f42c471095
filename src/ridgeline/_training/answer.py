"""All that `train` works out for one question, as typed values."""

from dataclasses import dataclass, field, replace

from ridgeline._base.progress import preview
from ridgeline._training import advice
from ridgeline._training.comparison import Comparison, RunCost, run_cost
from ridgeline._training.configs import JobConfig
from ridgeline._training.configs.edits import Edit, edits
from ridgeline._training.launch import training_launch
from ridgeline._training.launch.job import Launch
from ridgeline._training.search import Estimate, Search

_RUNNERS_UP = 4


@dataclass(frozen=True, kw_only=True)
class TrainingAnswer:
    """But for the comparison, it is about the hardware that ranks first."""

    comparison: Comparison
    config: JobConfig | None
    runners_up: list[Estimate] = field(default_factory=list)
    scaling: list[Estimate] = field(default_factory=list)
    changes: list[advice.JobChange] = field(default_factory=list)  # that make the job fit
    launch: Launch | None = None
    edits: list[Edit] = field(default_factory=list)  # to the config

    @property
    def found(self) -> Search:
        return self.comparison.searches[0]

    @property
    def best(self) -> Estimate:
        return self.found.best

    def cost(self, estimate: Estimate) -> RunCost:
        return run_cost(estimate, self.comparison.prices)


def training_answer(
    comparison: Comparison, hardware: advice.HardwareRequest, config: JobConfig | None = None
) -> TrainingAnswer:
    found, settled = comparison.searches[0], TrainingAnswer(comparison=comparison, config=config)
    preview(lambda: settled)
    fits = found.best.fits
    changes = [] if fits else advice.changes_that_fit(found, hardware)
    return replace(
        settled,
        runners_up=found.runners_up(_RUNNERS_UP),
        scaling=advice.scaling(found, hardware) if fits else [],
        changes=[advice.spelled_out(change, found, hardware) for change in changes],
        launch=training_launch(found.setup, found.best.layout, found.best.steps) if fits else None,
        edits=edits(config, found, hardware) if config else [],
    )
