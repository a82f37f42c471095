"""The figures, charts and remedies of `train`."""

from collections.abc import Iterator

from ridgeline._api.train_result import TrainResult
from ridgeline._base import show
from ridgeline._base.errors import InputError
from ridgeline._report.train import summary, words
from ridgeline._report.train.config import edit_text
from ridgeline._training.advice import pins_of
from ridgeline._training.answer import TrainingAnswer
from ridgeline._training.search import Estimate, pinned, settled_job
from ridgeline._training.setup import settle
from ridgeline._ui.question import Fields, PageQuestion
from ridgeline._ui.views import chain, premises
from ridgeline._ui.views.charts import memory_chart, time_against_cost, time_chart
from ridgeline._ui.views.parts import (
    OF_A_STEP,
    AnswerView,
    Headline,
    KeyFigure,
    OfferedChange,
    PlotPoint,
    Premise,
    change,
    spread,
)
from ridgeline._ui.views.viewer import LaterParts, Viewer


def _tiles(answer: TrainingAnswer) -> list[KeyFigure]:
    best, cost = answer.best, answer.cost(answer.best)
    capacity = show.gib(best.setup.cluster.accelerator.memory_bytes)
    note = f"of {capacity}; {spread(best.peak_memory_range_bytes, show.gib)}"
    memory = KeyFigure("Peak memory", show.gib(best.peak_memory_bytes), note, ("job",))
    if not best.fits:
        return [memory]
    step = KeyFigure("Step", show.duration(best.step_s), spread(best.step_range_s, show.duration), stays_in_view=True)
    if not best.run_s:
        rent = KeyFigure("Rent", show.money(cost.usd_per_hour), "an hour", ("cost",))
        return [step, rent, KeyFigure("MFU", show.percent(best.mfu)), memory]
    run = KeyFigure("Time", show.duration(best.run_s), spread(best.run_range_s, show.duration), stays_in_view=True)
    usd = KeyFigure("Cost", show.money(cost.total_usd), spread(cost.total_range_usd, show.money), ("cost", *OF_A_STEP))
    return [run, usd, step, memory]


def train_headline(answer: TrainingAnswer) -> Headline:
    return Headline(verdict=summary.verdict(answer), feasible=answer.best.fits, tiles=_tiles(answer))


def _over_config(answer: TrainingAnswer, wanted: Estimate) -> Fields | None:
    """The flags that make the config give this estimate, or None if no flags do."""
    config, best, cluster = answer.config, answer.best, wanted.setup.cluster
    assert config
    stated = vars(settled_job(wanted)) | wanted.layout.describe() | {"accelerators": cluster.accelerators}
    now = vars(settled_job(best)) | best.layout.describe() | {"accelerators": best.setup.cluster.accelerators}
    stated |= {name: value for name, value in vars(wanted.setup.recipe).items() if stated.get(name, "") is None}
    now |= {name: value for name, value in vars(best.setup.recipe).items() if now.get(name, "") is None}
    moved = {name: value for name, value in stated.items() if value not in (None, now[name]) and name != "dp"}
    held = {name: stated[name] for name in ("global_batch", "tokens", "samples") if stated[name]}
    for flags in (moved, moved | held):
        try:
            again = config.edited((), flags).search(cluster, answer.found.constants).best
        except InputError:
            continue
        if all(getattr(again, name) == getattr(wanted, name) for name in ("step_s", "peak_memory_bytes", "run_s")):
            return change(flags)
    return None


def _resized(answer: TrainingAnswer, point: Estimate) -> Fields | None:
    """The same batch on another count, with its layout left to the search."""
    if answer.config:
        return _over_config(answer, point)
    setup, settings = point.setup, dict.fromkeys(pins_of(answer.found))
    usual = settle(answer.found.job, setup.model, setup.cluster)
    settings |= {"accelerators": setup.cluster.accelerators, "global_batch": int(setup.global_batch)}
    return change(settings | ({"stack": setup.stack.name} if usual.stack != setup.stack else {}))


def _point(answer: TrainingAnswer, estimate: Estimate, label: str, settings: Fields | None) -> Iterator[PlotPoint]:
    cost = answer.cost(estimate)
    time_s, usd = (estimate.run_s, cost.total_usd) if estimate.run_s else (estimate.step_s, cost.usd_per_hour)
    if estimate.fits and usd:
        text = f"{words.hardware_text(estimate)}: {show.duration(time_s)}, {show.money(usd)}"
        chosen = estimate is answer.best
        yield PlotPoint(time_s, usd, text, label, "chosen" if chosen else "", None if chosen else settings)


def _remedies(answer: TrainingAnswer, here: Fields) -> Iterator[OfferedChange]:
    if config := answer.config:
        for edit in answer.edits:
            flags = _over_config(answer, edit.estimate)
            caveat = " It changes what is trained, or how exactly." if edit.changes_training else ""
            yield OfferedChange(f"{edit_text(edit, answer, config, mark='')}.{caveat}", flags and here | flags)
        return
    for each in answer.changes:
        after = f"{show.gib(each.estimate.peak_memory_bytes)}, at {show.duration(each.estimate.step_s)} a step"
        yield OfferedChange(f"{show.opening(words.change_text(each))}: it fits in {after}.", here | change(each.flags))


def _assumptions(result: TrainResult, question: PageQuestion) -> list[Premise]:
    answer, setup = result._answer, result._answer.best.setup
    if answer.config:
        found = premises.config_defaults(answer.config.settings)
    else:
        usual = {"precision": setup.precision.name, "accelerators": setup.cluster.accelerators}
        found = premises.defaults(question, "Ridgeline's default", **usual)
        recipe = {name: getattr(setup.recipe, name) for name in ("optimizer", "loss", "attention")}
        found += premises.defaults(question, f"usual with {setup.stack.name}", **recipe)
    found += premises.sheets(setup.model, [each.setup.cluster.node for each in answer.comparison.searches])
    return premises.of_command(question, result.assumed, found)


class TrainViewer(Viewer[TrainResult]):
    def view(self) -> AnswerView:
        result, question = self.result, self.question
        answer, here = result._answer, question.choosing(result.accelerator)
        sizes, rivals = list[PlotPoint](), list[PlotPoint]()
        for each in answer.scaling:
            settings = None if each is answer.best else _resized(answer, each)
            name = words.hardware_text(each) if each is answer.best else f"{each.setup.cluster.accelerators:,}"
            sizes += _point(answer, each, name, settings and here | settings)
        for each in (found.best for found in answer.comparison.searches[1:]):
            rivals += _point(answer, each, words.hardware_text(each), question.choosing(words.part_of(each)))
        bars = [time_chart("Where a step goes", result.breakdown_s, show.duration)] if result.fits else []
        bars.append(memory_chart(result.memory_bytes, result.peak_memory_bytes, result.memory_capacity_bytes))
        titles = ("Time of the run", "Cost of the run") if result.run_s else ("Time of a step", "Rent an hour")
        return AnswerView(
            tiles=_tiles(answer),
            bars=bars,
            plots=time_against_cost([*sizes, *rivals], *titles, line=sizes),
            remedies=list(_remedies(answer, here)),
            assumptions=_assumptions(result, question),
        )

    def as_plan(self) -> Fields | None:
        fields = self.question.as_plan("training")
        return (
            fields and {"cluster.accelerators": str(self.result.accelerators)} | fields
        )  # `plan` would choose a count

    def has_launch(self) -> bool:
        return self.result.launch is not None

    def later_parts(self) -> LaterParts:
        best, cluster = self.result._answer.best, self.result._answer.best.setup.cluster
        fabric = {name: getattr(cluster, name) for name in ("accelerators", "routing", "oversubscription")}
        fabric |= {"network": cluster.network_bytes_per_s, "flows_per_connection": cluster.flows_per_connection}
        workload = chain.workload_of("training", pinned(best), best.setup.model, cluster.node, **fabric)
        yield from chain.parts_around(chain.followed(workload, self.result._answer.found.constants))
