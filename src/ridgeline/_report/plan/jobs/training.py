"""A training run in a plan."""

from typing import cast

from ridgeline._base import show
from ridgeline._plan.jobs.training import Training
from ridgeline._report import train
from ridgeline._report.plan.job import Fact, Term
from ridgeline._report.plan.stepped import SteppedReport, finish_text
from ridgeline._report.render.document import Section


class TrainingReport(SteppedReport):
    @property
    def training(self) -> Training:
        return cast(Training, self.plan.run.job)

    def launch_section(self) -> Section | None:
        best = self.training.search.best
        return train.launch_section(best) if best.fits else None

    def terms(self) -> set[Term]:
        terms: set[Term] = {"MFU", "Goodput"}
        return terms | {"tp, pp, cp, dp, ep"} if self.plan.run.cluster.accelerators > 1 else terms

    def facts(self) -> list[Fact]:
        plan, training, best = self.plan, self.training, self.training.search.best
        memory = plan.run.stages["memory"]
        held = f"{show.gib(memory.demand)} of {show.gib(memory.capacity)}"
        facts = [("Layout", f"{train.layout_text(best.layout)}; {held}")]
        if memory.exceeded or not training.wall_range_s:
            return facts
        batch = best.setup.global_batch * (best.setup.seq_len if best.tokens_per_s else 1)
        step = f"{show.duration(best.step_s)} for {show.count(float(batch))} {training.demand.unit}"
        return [
            *facts,
            ("Step", f"{step}, at {show.percent(best.mfu)} MFU{self.delays()}"),
            ("Time", finish_text(plan, training)),
        ]


REPORT = TrainingReport
