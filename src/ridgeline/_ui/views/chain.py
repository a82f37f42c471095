"""The chain from storage to cooling. For `train` and `serve` it is that of a plan with the same job, held as found."""

from dataclasses import replace
from pathlib import Path

from ridgeline._base import show
from ridgeline._base.progress import listening
from ridgeline._cost.calibration import load_constants
from ridgeline._cost.constants import Constants
from ridgeline._plan.basis import Basis
from ridgeline._plan.job import Run
from ridgeline._plan.jobs import job_kind
from ridgeline._plan.stage import STAGES, StageName
from ridgeline._report.plan.evidence import stage_figure
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.prices import choose_prices
from ridgeline._spec.shared_options import JobTable
from ridgeline._spec.workload import Workload, read_workload
from ridgeline._spec.workload_tables import ClusterTable, Tables
from ridgeline._ui.question import Fields, PageQuestion
from ridgeline._ui.views.parts import ChainLink, Topics
from ridgeline._ui.views.premises import run_premises
from ridgeline._ui.views.viewer import LaterParts

_AROUND_THE_JOB: Topics = ("storage", "data", "checkpoint", "other", "site")

_BEHIND: dict[StageName, Topics] = {
    "storage": ("storage", "data", "other"),
    "loader": ("data",),
    "host": ("data", "other", "job"),
    "memory": ("job",),
    "compute": ("job",),
    "network": ("network", "job"),
    "checkpoint": ("checkpoint", "storage", "other"),
    "power": ("site",),
    "cooling": ("site",),
}
_WORTH_SAYING = 0.005  # of the time


def _link(run: Run, name: StageName) -> ChainLink:
    """Its bar is its share of the time, by which the limiting link is chosen."""
    stage = run.stages[name]
    share = run.share(name) if run.fits_memory else 0.0
    load = stage.demand / stage.capacity if stage.demand and stage.capacity else 0.0
    if share >= _WORTH_SAYING and not stage.exceeded:
        text = f"{show.percent(share)} of time"
    elif load > 1 + _WORTH_SAYING:
        text = f"needs {show.number(load)}x"
    elif name == "power":
        text = f"{show.percent(load)} of limit" if load else stage_figure(stage.demand, stage.unit)
    elif name == "cooling":
        text = run.facility.method.replace("-", " ")
    else:
        text = "keeps up" if run.fits_memory else "-"
    state = "exceeded" if stage.exceeded else "limit" if name == run.bottleneck else ""
    return ChainLink(name, state, 1.0 if stage.exceeded else share, text, stage.note, _BEHIND[name])


def links(run: Run) -> list[ChainLink]:
    return [_link(run, name) for name in STAGES]


def followed(workload: Workload, constants: Constants) -> Run:
    """No link depends on a price."""
    prices = choose_prices([workload.nodes[0].accelerator.key], None)
    with listening(None):
        return job_kind(workload).size(workload, Basis(constants, prices))


def workload_of(table: str, job: JobTable, model: Model, node: Node, **cluster: object) -> Workload:
    tables = Tables.of({table: job, "cluster": ClusterTable.of(cluster)})
    return Workload(path=Path(table), tables=tables, model=model, nodes=(node,), names=(node.key,), job_table=table)


def planned(question: PageQuestion, table: str, changes: Fields) -> Run | None:
    """From the question's own words, where the result has no typed job."""
    if not (fields := replace(question, fields=question.fields | changes).as_plan(table)):
        return None
    workload = read_workload(PageQuestion("plan", fields, question.files).arguments()["file"])
    return followed(workload, load_constants(workload.tables.cluster.calibration))


def parts_around(run: Run) -> LaterParts:
    """The chain of an answer that is no plan, with what that assumes."""
    yield "assumptions", [each for each in run_premises(run) if each.topic in _AROUND_THE_JOB]
    yield "chain", links(run)
