"""`ridgeline.serve` for a model that makes images or clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ridgeline._api.assumed import assumed_values, sentences
from ridgeline._api.serve_config import ServingQuestion
from ridgeline._api.serve_result import ModelSize, ServeResult, SizedLoad
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.options import check
from ridgeline._cost.calibration import calibration_notes
from ridgeline._cost.constants import Constants
from ridgeline._diffusion.answer import SamplingChange, diffusion_answer
from ridgeline._diffusion.fleet import DiffusionFleet
from ridgeline._diffusion.refusal import PipelineRefusal
from ridgeline._diffusion.xdit import xdit_flags
from ridgeline._report.diffusion import diffusion_alerts, diffusion_assumptions, diffusion_document
from ridgeline._report.tables import columns_read
from ridgeline._spec.diffusion_job import DiffusionJob
from ridgeline._spec.model import Model
from ridgeline._spec.prices import Prices

_OF_THE_COMMAND = ("on", "network", "prices", "column", "calibration", "full")


@dataclass(frozen=True)
class UnfitPipeline:
    model: str
    accelerator: str
    reason: str
    refusal: PipelineRefusal  # the same, as a code and figures


@dataclass(frozen=True, kw_only=True, repr=False)
class DiffusionResult(ServeResult):
    """A request is one image or clip. The fields that only text has are empty."""

    options: list[DiffusionFleet]  # type: ignore[assignment]
    unfit: list[UnfitPipeline]  # type: ignore[assignment]
    advice: list[SamplingChange]  # type: ignore[assignment]
    xdit_flags: list[str] | None  # of one replica of the first option


def _job(arguments: Mapping[str, object], models: Sequence[Model]) -> DiffusionJob:
    if len(models) > 1:
        raise InputError("names several, and a diffusion model is sized alone. Name one.", "model")
    given = {name: value for name, value in arguments.items() if value not in (None, (), [])}
    if foreign := [name for name in given if name not in (*DiffusionJob.options, *_OF_THE_COMMAND)]:
        cause = f"is not for a diffusion model such as {models[0].name}. Leave it out."
        raise InputError(Problem(cause, name) for name in foreign)
    own = {name: value for name, value in given.items() if name in DiffusionJob.options}
    return check(DiffusionJob, own | {"model": models[0].name})


def serve_diffusion(
    arguments: Mapping[str, object],
    question: ServingQuestion,
    basis: Prices,
    constants: Constants,
    network_bytes_per_s: float | None,
    *,
    full: bool,
) -> DiffusionResult:
    """From the arguments of `serve`."""
    job, model, nodes = _job(arguments, question.models), question.models[0], question.nodes
    answer = diffusion_answer(job, model, nodes, basis, constants, network_bytes_per_s)
    best, notes = next(iter(answer.options), None), calibration_notes(constants)
    assumed = [*diffusion_assumptions(answer), *(each for node in nodes for each in node.assumptions)]
    assumed += [*basis.assumptions, *notes, *map(columns_read, basis.tables)]
    assumptions, alerts = sentences(assumed), [*diffusion_alerts(answer), *map(str, notes)]
    return DiffusionResult(
        warnings=list(dict.fromkeys([*answer.caveats, *basis.warnings])),
        feasible=bool(best and best.meets_targets),
        model=model.name,
        percentile=job.percentile,
        price_basis=basis.basis,
        options=answer.options,
        unfit=[UnfitPipeline(model.name, key, str(why), why) for key, why in answer.unfit.items()],
        advice=answer.changes,
        xdit_flags=xdit_flags(best, answer.sampling) if best else None,
        assumptions=assumptions,
        assumed=assumed_values(assumed),
        alerts=alerts,
        load=SizedLoad(job.rate, None, job.offline, None),
        tables=basis.tables,
        models=[ModelSize(model.name, model.parameters)],
        prices=answer.prices,
        price_turn=answer.turn,
        unpriced_rivals=answer.unpriced_rivals,
        _describe=partial(diffusion_document, answer, alerts, assumptions, full=full),
    )
