"""A result as the page shows it. The words are those of its `Document`; a module for each command adds the charts."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from ridgeline._api.cluster import ClusterResult
from ridgeline._api.diagnose import DiagnoseResult
from ridgeline._api.memory import MemoryResult
from ridgeline._api.plan import PlanResult
from ridgeline._api.result import Result
from ridgeline._api.serve import ServeResult
from ridgeline._api.train import TrainResult
from ridgeline._report.render.document import Block, Figure, Table
from ridgeline._ui.views.measured import cluster_view, diagnose_view
from ridgeline._ui.views.parts import AnswerView, Premise
from ridgeline._ui.views.plan import plan_view
from ridgeline._ui.views.sizing import memory_view, serve_view, train_view

_VIEWS: dict[type, Callable[[Any], AnswerView]] = {
    MemoryResult: memory_view,
    TrainResult: train_view,
    ServeResult: serve_view,
    PlanResult: plan_view,
    ClusterResult: cluster_view,
    DiagnoseResult: diagnose_view,
}


def _block(block: Block) -> dict[str, Any]:
    numeric = [block.is_numeric(column) for column in range(len(block.columns))] if isinstance(block, Table) else []
    return {"kind": type(block).__name__, "numeric": numeric, **asdict(block)}


def view_of(result: Result) -> AnswerView:
    document = result._document()
    view = _VIEWS[type(result)](result) if type(result) in _VIEWS else AnswerView()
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
