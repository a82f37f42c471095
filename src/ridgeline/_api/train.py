"""`ridgeline.train`: the best layout for a training job, and the cheapest hardware for it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ridgeline._api.assumed import assumed_values, sentences
from ridgeline._api.train_config import config_read
from ridgeline._api.train_result import (
    ChangeThatFits,
    ConfigEdit,
    ScalingOption,
    TrainResult,
    hardware_option,
    training_option,
)
from ridgeline._base.errors import InputError
from ridgeline._base.option_table import ColumnMap
from ridgeline._base.options import check
from ridgeline._base.outputs import check_folder, write_folder
from ridgeline._cost.calibration import load_constants
from ridgeline._report.train import train_document
from ridgeline._report.train.caveats import alerts_of, assumptions_of, lesser_warnings_of
from ridgeline._report.train.config import config_alerts, config_assumptions
from ridgeline._report.train.launch import no_launch_text
from ridgeline._spec.catalog import build_cluster, find_nodes, on_network
from ridgeline._spec.commands import TrainFlags
from ridgeline._spec.hardware import Node
from ridgeline._spec.models import load_model
from ridgeline._spec.prices import choose_prices, share_choices
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training import advice
from ridgeline._training.answer import TrainingAnswer, training_answer
from ridgeline._training.comparison import compare
from ridgeline._training.configs import read_config
from ridgeline._training.launch.scripts import launch_folder
from ridgeline._training.memory import host_room_bytes
from ridgeline._training.search import Search, search

__all__ = ["TrainResult", "train"]


def train(
    model: str | Path | None = None,
    *,
    config: str | Path | Sequence[str | Path] | None = None,
    on: str | Path | Sequence[str | Path] | None = None,
    accelerators: int | str | None = None,
    size: str | tuple[int, int] | None = None,
    frames: int | str | None = None,
    text_tokens: int | str | None = None,
    seq_len: int | str | None = None,
    global_batch: int | str | None = None,
    tokens: float | str | None = None,
    samples: float | str | None = None,
    precision: str | None = None,
    stack: str | None = None,
    attention: str | None = None,
    lora_rank: int | str | None = None,
    lora_targets: str | Sequence[str] | None = None,
    objective: str | None = None,
    loss: str | None = None,
    optimizer: str | None = None,
    master_weights: bool | None = None,
    fp32_base: bool = False,
    optimizer_in_backward: bool = False,
    offload: bool | None = None,
    offload_weights: bool | None = None,
    activation_offload: bool | None = None,
    recompute_layers: int | str | None = None,
    fused_kernels: bool | None = None,
    compile: bool | None = None,
    cuda_graphs: bool = False,
    schedule: str | None = None,
    context_exchange: str | None = None,
    expert_dispatch: str | None = None,
    expert_overlap: bool = False,
    expert_routing: str | None = None,
    network: str | None = None,
    network_kind: str | None = None,
    routing: str | None = None,
    oversubscription: float | str | None = None,
    flows_per_connection: int | str | None = None,
    tp: int | str | None = None,
    pp: int | str | None = None,
    cp: int | str | None = None,
    ep: int | str | None = None,
    virtual_stages: int | str | None = None,
    micro_batch: int | str | None = None,
    sharding: str | None = None,
    recompute: str | None = None,
    sequence_parallel: bool | None = None,
    prices: str | Path | None = None,
    column: ColumnMap = None,
    calibration: str | Path | None = None,
    write: str | Path | None = None,
    full: bool = False,
) -> TrainResult:
    """Searches every layout that the arguments leave open, and returns the fastest that fits.

    Given several kinds of hardware, it answers for the cheapest to rent, and ranks them all in `options`.
    Given a `config`, it judges the job as that writes it, and lists `edits` to it.

    >>> train("llama-3.1-8b", on="h100", accelerators=64, seq_len=8192, global_batch=512, tokens="1T").fits
    True
    """
    typed = locals() | {"model": None if model is None else str(model)}
    asked = check(TrainFlags, typed)
    if asked.write:
        check_folder(asked.write, "write")
    answer = _answer(asked, _given(asked, typed))
    return _result(answer, asked, *(_write(answer, asked.write) if asked.write else ([], [])))


def _write(answer: TrainingAnswer, folder: Path) -> tuple[list[Path], list[str]]:
    """The files written, and warnings."""
    best = answer.best
    if not best.fits:
        return [], [f"Nothing is written to {folder}, since the job does not fit."]
    if answer.launch is None:
        raise InputError(no_launch_text(best.setup), "write")
    files = launch_folder(answer.launch, best)
    warnings = write_folder(folder, files, "a training launch file", "write")
    return [folder / name for name in files], [*warnings, *answer.launch.notes]


def _given(asked: TrainFlags, typed: Mapping[str, object]) -> dict[str, object]:
    """The job's options that were typed, in base units. A switch that can only be turned on says nothing when off."""
    names = (name for name in (*TrainingJob.options, "accelerators") if typed[name] is not None)
    return {name: getattr(asked, name) for name in names if typed[name] or asked.options[name].default is not False}


def _answer(asked: TrainFlags, given: Mapping[str, object]) -> TrainingAnswer:
    nodes = [on_network(node, asked.network_kind) for node in find_nodes(asked.on)]
    constants = load_constants(asked.calibration)
    config = read_config(asked.config, given) if asked.config else None
    shape = config.model if config else load_model(asked.model)
    fabric = asked.network, asked.routing, asked.oversubscription, asked.flows_per_connection

    def ask(node: Node) -> Search:
        if config:
            return config.search(build_cluster(node, config.count_on(node.count), *fabric), constants)
        cluster = build_cluster(node, asked.accelerators or node.count, *fabric)
        return search(TrainingJob.of(given), shape, cluster, constants)

    keys, (chosen, _) = [node.accelerator.key for node in nodes], share_choices(asked.column, asked.prices)
    comparison = compare(ask, nodes, choose_prices(keys, asked.prices, chosen=chosen))
    accelerators = config.accelerators if config else asked.accelerators
    hardware = advice.HardwareRequest(
        comparison.first_node, accelerators, asked.network, network_kind=asked.network_kind
    )
    return training_answer(comparison, hardware, config)


def _result(answer: TrainingAnswer, asked: TrainFlags, written: list[Path], of_writing: list[str]) -> TrainResult:
    found, best, points, comparison = answer.found, answer.best, answer.scaling, answer.comparison
    setup, cluster = best.setup, best.setup.cluster
    config = answer.config
    alerts = [*of_writing, *(config_alerts(config) if config else ()), *alerts_of(answer)]
    assumed = list(assumptions_of(answer, config.accelerators if config else asked.accelerators))
    assumed += config_assumptions(config) if config else ()
    assumptions, option = sentences(assumed), partial(training_option, answer=answer)
    return TrainResult(
        **vars(option(best)),
        model=setup.model.name,
        stack=setup.stack.name,
        parameters=setup.model.parameters,
        precision=setup.precision.name,
        lora_rank=setup.lora_rank,
        lora_targets=list(setup.recipe.lora_targets) if setup.lora_rank else None,
        loss=setup.recipe.loss,
        optimizer=setup.recipe.optimizer,
        offload=setup.offload,
        activation_offload=setup.recipe.activation_offload,
        seq_len=None if setup.model.counts_samples else int(setup.seq_len),
        global_batch=int(setup.global_batch),
        layouts_evaluated=found.layouts_evaluated,
        alternatives=[option(other) for other in answer.runners_up],
        scaling=[
            ScalingOption(**vars(option(point)), efficiency=efficiency)
            for point, efficiency in zip(points, advice.efficiencies(points), strict=True)
        ],
        scaling_limit=advice.stops_paying_at(points) if points else None,
        changes_that_fit=[ChangeThatFits(change=each.flags, option=option(each.estimate)) for each in answer.changes],
        assumptions=assumptions,
        assumed=assumed_values(assumed),
        shortfall=best.shortfall,
        pinned=advice.pins_of(found),
        layouts_that_fit=found.fitting,
        run_range_s=best.run_range_s,
        bottleneck=best.bottleneck,
        breakdown=best.breakdown,
        memory_capacity_bytes=cluster.accelerator.memory_bytes,
        host_memory_bytes=best.host_bytes,
        host_memory_capacity_bytes=host_room_bytes(cluster) if setup.offload or best.host_bytes else None,
        config=config_read(config) if config else None,
        edits=[
            ConfigEdit(keys=list(edit.keys), changes_training=edit.changes_training, option=option(edit.estimate))
            for edit in answer.edits
        ],
        launch=answer.launch,
        written=written,
        steps=best.steps,
        price_basis=comparison.prices.basis,
        options=[hardware_option(each.best, answer) for each in comparison.searches],
        best_backed=backed.setup.cluster.accelerator.key if (backed := comparison.best_backed) else None,
        refused=comparison.refused,
        tables=comparison.prices.tables,
        price_turns=comparison.price_turns,
        feasible=best.fits,
        alerts=alerts,
        warnings=list(dict.fromkeys([*alerts, *lesser_warnings_of(answer)])),
        _answer=answer,
        _describe=partial(train_document, answer, alerts, assumptions, written, full=asked.full),
    )
