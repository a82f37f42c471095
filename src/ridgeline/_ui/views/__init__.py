"""A result as the page shows it. The words are those of its `Document`; a module for each command adds the charts."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from ridgeline._api.cluster import ClusterResult
from ridgeline._api.diagnose import DiagnoseResult
from ridgeline._api.memory import MemoryResult
from ridgeline._api.plan import PlanResult
from ridgeline._api.result import Result
from ridgeline._api.serve import ServeResult
from ridgeline._api.serve_diffusion import DiffusionResult
from ridgeline._api.train import TrainResult
from ridgeline._report.render.document import Block, Figure, Table
from ridgeline._ui.question import PageQuestion
from ridgeline._ui.views import measured, memory, plan, serve, train
from ridgeline._ui.views.parts import AnswerView, Headline, PageSection, Premise
from ridgeline._ui.views.viewer import Viewer

_VIEWERS: dict[type[Result], type[Viewer[Any]]] = {
    MemoryResult: memory.MemoryViewer,
    TrainResult: train.TrainViewer,
    ServeResult: serve.ServeViewer,
    DiffusionResult: serve.DiffusionViewer,
    PlanResult: plan.PlanViewer,
    ClusterResult: measured.ClusterViewer,
    DiagnoseResult: measured.DiagnoseViewer,
}
_HEADLINES: dict[str, Callable[[Any], Headline]] = {
    "train": train.train_headline,
    "serve": serve.serve_headline,
    "plan": plan.plan_headline,
}


def headline_of(command: str, settled: object) -> Headline | None:
    """From what the command offers as its preview."""
    return _HEADLINES[command](settled) if command in _HEADLINES else None


def viewer_of(result: Result, question: PageQuestion) -> Viewer[Result]:
    return _VIEWERS.get(type(result), Viewer)(result, question)


def _block(block: Block) -> Mapping[str, object]:
    numeric = [block.is_numeric(column) for column in range(len(block.columns))] if isinstance(block, Table) else []
    return {"kind": type(block).__name__, "numeric": numeric, **asdict(block)}


def view_of(viewer: Viewer[Result]) -> AnswerView:
    result, view = viewer.result, viewer.view()
    document = result._document()
    sections = [
        PageSection(section.title, [_block(each) for each in section.blocks if not isinstance(each, Figure)])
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
