"""`ridgeline.memory`."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from ridgeline._api.assumed import AssumedValue, assumed_values, sentences
from ridgeline._api.result import Result
from ridgeline._base import limits, show, units
from ridgeline._base.errors import InputError
from ridgeline._base.options import check
from ridgeline._base.shell import own_flags
from ridgeline._cost.calibration import calibration_notes, load_constants
from ridgeline._plan.diffusion_memory import diffusion_needs
from ridgeline._plan.model_memory import Needs, model_needs, shapeless
from ridgeline._report.memory import BlockCount, FittingChange, MemoryAnswer, ModelOutline, block_name, memory_document
from ridgeline._report.render.document import Document
from ridgeline._spec.assumption import Assumption
from ridgeline._spec.catalog import accelerators, find_node, find_nodes, weak_figures
from ridgeline._spec.commands import MemoryFlags
from ridgeline._spec.diffusion_job import refuse_sampling
from ridgeline._spec.diffusion_model import DiffusionModel
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model
from ridgeline._spec.shared_options import DEFAULT_ACCELERATOR

_COUNT = re.compile(r"[-+]?\.?\d[\d.,_]*(e[-+]?\d+)?\s*[a-z]{0,3}", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, repr=False)
class MemoryResult(Result, MemoryAnswer):
    """`accelerators` has a row for each part that was named, or else for the whole catalog."""

    _table: str | None = "accelerators"

    assumed: list[AssumedValue]  # `assumptions`, with their figures and sources
    _model: Model = field(compare=False)
    _nodes: Sequence[Node] = field(compare=False)  # that were named


def _subject(model: str | Path | float) -> Model:
    text = str(model).strip()
    if isinstance(model, Path) or len(text) > 40 or not _COUNT.fullmatch(text) or Path(text).exists():
        return load_model(text)
    parameters = units.parse_whole(text, "model")
    if parameters > limits.MODEL_PARAMETERS:
        raise InputError(f"{text} is more than the limit of {show.count(limits.MODEL_PARAMETERS)} parameters.", "model")
    return shapeless(show.count(parameters), parameters)


def _warnings(needs: Needs, question: MemoryFlags, nodes: Sequence[Node]) -> list[str]:
    model, found = needs.model, list(needs.model.notes)
    if not needs.shaped and (question.context or question.sequences > 1):
        found.append("A count of parameters does not say how large the cache is, so the context changes nothing.")
    if question.context and model.max_context and question.context > model.max_context:
        found.append(f"The context is longer than the {model.max_context:,} tokens that the model's config declares.")
    return found + [warning for node in nodes for warning in weak_figures(node, ("memory",))]


def _outline(model: Model) -> ModelOutline:
    counts = Counter[str]()
    for block in model.body.blocks:
        counts[block_name(block)] += block.count
    blocks = [BlockCount(kind, count) for kind, count in counts.items()]
    encoder, vision = (tower.parameters if tower else None for tower in (model.encoder, model.vision))
    return ModelOutline(model.body.layers, model.body.hidden, blocks, encoder, vision, model.quantizes_experts_only)


def _next_commands(needs: Needs, typed: str, accelerator: str) -> list[str]:
    if not needs.shaped:
        return ["ridgeline memory llama-3.1-8b --context 32Ki"]
    common = f"{shlex.quote(typed)} {own_flags({'on': accelerator, **needs.shape})}"
    roomy = 2 ** (2 * needs.fewest_to_train - 1).bit_length() if needs.fewest_to_train > 1 else 1
    return [f"ridgeline serve {common} --rate {needs.usual_rate}", f"ridgeline train {common} --accelerators {roomy}"]


def _assumptions(needs: Needs, nodes: Sequence[Node]) -> Iterator[Assumption]:
    if needs.shaped and needs.caches:
        bits = needs.kv_bytes_per_value * 8
        yield Assumption(f"The KV cache has {bits:g} bits a value.", figures={"kv_bits": bits})
    yield Assumption("Training is of one sample at a time, with Adam and nothing sharded or recomputed.")
    yield Assumption(f"{needs.running} Accelerators come in powers of two.")
    yield from (assumption for node in nodes for assumption in node.assumptions)
    yield from calibration_notes(needs.constants)


def memory(
    model: str | Path | float,
    *,
    precision: str | None = None,
    bits: float | str | None = None,
    context: int | str | None = None,
    sequences: int | str | None = None,
    kv_precision: str | None = None,
    on: str | Path | Sequence[str | Path] | None = None,
    calibration: str | Path | None = None,
    size: str | tuple[int, int] | None = None,
    frames: int | str | None = None,
    text_tokens: int | str | None = None,
    guidance: float | str | None = None,
    offload: str | None = None,
) -> MemoryResult:
    """The memory that a model, or a count of parameters such as "7B", needs, and the accelerators that hold it.

    Weights are in the checkpoint's own precision unless `precision` or `bits` says otherwise. With `on`, the result
    is feasible if one node of any of that hardware holds the model and its cache. `size` to `offload` are for a
    diffusion model, whose weights are its transformer's.
    """
    given = dict(locals())
    question = check(MemoryFlags, given)
    subject, nodes = _subject(model), [] if on is None else find_nodes(on)
    if subject.counts_samples and question.context:
        raise InputError(f"{subject.name} works on images, and has no context. Leave it out.", "context")
    reference, constants = nodes[0] if nodes else find_node(DEFAULT_ACCELERATOR), load_constants(calibration)
    if isinstance(subject, DiffusionModel):
        needs: Needs = diffusion_needs(subject, question, reference, constants)
    else:
        refuse_sampling(given, subject)
        needs = model_needs(subject, question, reference, constants)
    hardware = nodes or [find_node(key) for key in accelerators()]
    holders = [needs.holder(node) for node in hardware]
    unstated = needs.shaped and subject.precision.name == "fp32" and not (question.precision or question.bits)
    narrowed = unstated and needs.as_loaded(reference).precision != needs.precision
    beyond = [h.accelerator for node, h in zip(nodes, holders, strict=False) if (h.needed or 0) > node.count]
    changes = needs.fitting_changes(reference) if nodes and needs.shaped and holders[0].needed != 1 else {}
    cache = {name.removesuffix("_bytes"): float(held) for name, held in asdict(needs.cache()).items()}
    assumed = list(_assumptions(needs, nodes))
    to_run, to_train = needs.inference_bytes(reference), needs.training_bytes()
    result = MemoryResult(
        model=needs.model.name,
        architecture=subject.architecture or None,
        parameters=needs.model.parameters,
        active_parameters=needs.model.active_parameters,
        outline=_outline(needs.model) if needs.shaped else None,
        pipeline=needs.pipeline,
        precision=needs.precision.name,
        ideal_weights_bytes=needs.weights.ideal_bytes,
        weights_bytes=needs.weights.total_bytes,
        scales_bytes=needs.weights.metadata_bytes,
        unquantized_bytes=needs.weights.unquantized_bytes,
        kv_bytes_per_token=needs.kv_bytes_per_token,
        context_tokens=needs.context_tokens,
        sequences=needs.sequences,
        sequence_cache_bytes=cache if needs.shaped and not needs.pipeline else None,
        inference_bytes=to_run,
        inference_total_bytes=sum(filter(None, to_run.values())),
        training_precision=needs.training.precision.name,
        training_bytes=to_train,
        training_total_bytes=sum(filter(None, to_train.values())),
        reference_accelerator=reference.accelerator.key,
        fewest_to_train=needs.fewest_to_train,
        precisions=needs.weights_by_precision(),
        accelerators=holders,
        as_loaded=[needs.as_loaded(node).holder(node) for node in hardware] if narrowed else [],
        whole_catalog=not nodes,
        beyond_one_node=beyond,
        changes=[FittingChange(own_flags({key: value}), {key: value}, n) for (key, value), n in changes.items()],
        next_commands=_next_commands(needs, str(model), reference.accelerator.key),
        assumptions=sentences(assumed),
        assumed=assumed_values(assumed),
        feasible=sum(holder.needed is not None for holder in holders) > len(beyond),
        warnings=_warnings(needs, question, nodes),
        _model=needs.model,
        _nodes=nodes,
        _describe=partial(Document, "", []),
    )
    return replace(result, _describe=partial(memory_document, result))
