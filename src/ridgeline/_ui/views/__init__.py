"""A result as the page shows it. The words are those of its `Document`; a module for each command adds the charts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from ridgeline._api.plan import PlanResult
from ridgeline._api.result import Result
from ridgeline._api.serve import ServeResult
from ridgeline._api.serve_diffusion import DiffusionResult
from ridgeline._api.train import TrainResult
from ridgeline._base.errors import InputError
from ridgeline._base.progress import listening
from ridgeline._report.plan.job import job_report
from ridgeline._report.render.document import Block, Figure, Table
from ridgeline._serving.launch.engines import COMMANDS
from ridgeline._ui.question import Fields, PageQuestion
from ridgeline._ui.views import chain, measured, memory, plan, serve, train
from ridgeline._ui.views.load_curve import load_curves
from ridgeline._ui.views.parts import AnswerView, Headline, Premise
from ridgeline._ui.views.premises import run_premises

_VIEWS: dict[str, Callable[[Any, PageQuestion], AnswerView]] = {
    "memory": memory.memory_view,
    "train": train.train_view,
    "serve": serve.serve_view,
    "plan": plan.plan_view,
    "cluster": measured.cluster_view,
    "diagnose": measured.diagnose_view,
}
_HEADLINES: dict[str, Callable[[Any], Headline]] = {
    "train": train.train_headline,
    "serve": serve.serve_headline,
    "plan": plan.plan_headline,
}


def headline_of(command: str, settled: object) -> Headline | None:
    """From what the command offers as its preview."""
    return _HEADLINES[command](settled) if command in _HEADLINES else None


def _block(block: Block) -> dict[str, Any]:
    numeric = [block.is_numeric(column) for column in range(len(block.columns))] if isinstance(block, Table) else []
    return {"kind": type(block).__name__, "numeric": numeric, **asdict(block)}


def view_of(result: Result, question: PageQuestion) -> AnswerView:
    document = result._document()
    view = _VIEWS[question.command](result, question) if question.command in _VIEWS else AnswerView()
    sections = [
        {"title": section.title, "blocks": [_block(each) for each in section.blocks if not isinstance(each, Figure)]}
        for section in document.sections
        if section.blocks
    ]
    return replace(
        view,
        verdict=document.verdict,
        feasible=result.feasible,
        alerts=document.alerts,
        warnings=document.lesser_warnings,
        assumptions=view.assumptions or [Premise(str(each)) for each in getattr(result, "assumptions", ())],
        bars=[chart for chart in view.bars if chart.rows],
        sections=sections,
    )


def as_plan(result: Result, question: PageQuestion) -> Fields | None:
    """The fields of a plan for the same job."""
    if isinstance(result, TrainResult):
        fields = question.as_plan("training")
        return fields and {"cluster.accelerators": str(result.accelerators)} | fields  # `plan` would choose a count
    if isinstance(result, ServeResult) and len(result.models) == 1:
        return question.as_plan("diffusion" if isinstance(result, DiffusionResult) else "serving")
    return None


def has_launch(result: Result) -> bool:
    if isinstance(result, PlanResult):
        return bool(job_report(result._plan).files())
    if isinstance(result, ServeResult):
        return bool(result._answer and result.feasible and result.options[0].engine in COMMANDS)
    return isinstance(result, TrainResult) and result.launch is not None


def later_parts(result: Result, question: PageQuestion) -> Iterator[tuple[str, Sequence[Any]]]:
    """The chain of an answer that is no plan, with what that assumes; and latency against load."""
    run = result._plan.run if isinstance(result, PlanResult) else None
    with suppress(InputError):  # a job that `plan` would refuse still has its answer
        if run is None:
            with listening(None):
                run = chain.run_behind(result, question)
            if run:
                yield "assumptions", [each for each in run_premises(run) if each.topic in chain.AROUND_THE_JOB]
                yield "chain", chain.links(run)
        if run:
            yield "plots", load_curves(run, result, question)
