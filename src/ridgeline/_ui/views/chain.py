"""The chain from storage to cooling. For `train` and `serve` it is that of a plan with the same job, held as found."""

from dataclasses import replace
from pathlib import Path

from ridgeline._api.result import Result
from ridgeline._api.serve import ServeResult
from ridgeline._api.serve_diffusion import DiffusionResult
from ridgeline._api.train import TrainResult
from ridgeline._base import show
from ridgeline._cost.calibration import load_constants
from ridgeline._cost.constants import Constants
from ridgeline._plan.basis import Basis
from ridgeline._plan.job import Run
from ridgeline._plan.jobs import job_kind
from ridgeline._plan.stage import STAGES, StageName
from ridgeline._report.plan.evidence import stage_figure
from ridgeline._serving.sizing.cheapest import Sizing, pinned
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.prices import choose_prices
from ridgeline._spec.shared_options import JobTable
from ridgeline._spec.workload import Workload, read_workload
from ridgeline._spec.workload_tables import ClusterTable, Tables
from ridgeline._training import search
from ridgeline._training.answer import TrainingAnswer
from ridgeline._ui.question import PageQuestion
from ridgeline._ui.views.parts import ChainLink, Topics

AROUND_THE_JOB: Topics = ("storage", "data", "checkpoint", "other", "site")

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


def _followed(workload: Workload, constants: Constants) -> Run:
    """No link depends on a price."""
    prices = choose_prices([workload.nodes[0].accelerator.key], None)
    return job_kind(workload).size(workload, Basis(constants, prices))


def _workload(table: str, job: JobTable, model: Model, node: Node, **cluster: object) -> Workload:
    tables = Tables.of({table: job, "cluster": ClusterTable.of(cluster)})
    return Workload(path=Path(table), tables=tables, model=model, nodes=(node,), names=(node.key,), job_table=table)


def _training_run(answer: TrainingAnswer) -> Run:
    best, cluster = answer.best, answer.best.setup.cluster
    fabric = {name: getattr(cluster, name) for name in ("accelerators", "routing", "oversubscription")}
    fabric |= {"network": cluster.network_bytes_per_s, "flows_per_connection": cluster.flows_per_connection}
    workload = _workload("training", search.pinned(best), best.setup.model, cluster.node, **fabric)
    return _followed(workload, answer.found.constants)


def _serving_run(sizing: Sizing) -> Run:
    fleet = sizing.options[0]
    job, node, network = pinned(sizing.job, fleet), fleet.replica.node, fleet.replica.network_bytes_per_s
    return _followed(_workload("serving", job, sizing.model, node, network=network), sizing.constants)


def _planned_run(question: PageQuestion, job: str, accelerator: str) -> Run | None:
    """From the question's own words, where the result has no typed job."""
    if not (fields := replace(question, fields=question.fields | question.choosing(accelerator)).as_plan(job)):
        return None
    workload = read_workload(PageQuestion("plan", fields, question.files).arguments()["file"])
    return _followed(workload, load_constants(workload.tables.cluster.calibration))


def run_behind(result: Result, question: PageQuestion) -> Run | None:
    if isinstance(result, TrainResult):
        return _training_run(result._answer)
    if not isinstance(result, ServeResult):
        return None
    if result._answer and result._answer.sizing.options:
        return _serving_run(result._answer.sizing)
    first = (result.options or result.unfit)[0].accelerator
    return _planned_run(question, "diffusion" if isinstance(result, DiffusionResult) else "serving", first)
