"""`serve`: the cheapest fleet that carries a load within its latency targets."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ridgeline._api.assumed import assumed_values, sentences
from ridgeline._api.serve_config import serving_question
from ridgeline._api.serve_deployment import deployment_of
from ridgeline._api.serve_result import ModelSize, Unfit, sized_load
from ridgeline._api.serve_result import ServeResult as ServeResult
from ridgeline._base import units
from ridgeline._base.option_table import ColumnMap
from ridgeline._cost.calibration import calibration_notes, load_constants
from ridgeline._report.serve.alerts import alerts
from ridgeline._report.serve.refusals import cause_text, refusal_text, remedy_texts
from ridgeline._report.serve.summary import serve_document
from ridgeline._report.tables import columns_read
from ridgeline._serving.sizing.answer import serving_answer
from ridgeline._serving.sizing.cheapest import ranked, size_fleets
from ridgeline._spec.diffusion_job import refuse_sampling
from ridgeline._spec.prices import choose_prices, share_choices

Quantity = float | str | None
Count = int | str | None


def serve(
    model: str | Path | Sequence[str | Path] | None = None,
    *,
    on: str | Path | Sequence[str | Path] | None = None,
    config: str | Path | Sequence[str | Path] | None = None,
    like: str | Path | None = None,
    write: str | Path | None = None,
    cold_start: str | None = None,
    engine: str | None = None,
    engine_version: str | None = None,
    precision: str | None = None,
    kv_precision: str | None = None,
    rate: Quantity = None,
    concurrency: Count = None,
    offline: Count = None,
    requests: str | Path | None = None,
    column: ColumnMap = None,
    tenant: Sequence[str | Mapping[str, object]] = (),
    input_tokens: Count = None,
    output_tokens: Count = None,
    lengths: str | None = None,
    shared_prefix: Count = None,
    prefix_hit_rate: Quantity = None,
    turns: Count = None,
    turn_gap: str | None = None,
    images: Count = None,
    image_size: Count = None,
    audio: str | None = None,
    embed: bool | None = None,
    burstiness: Quantity = None,
    daily_peak: Quantity = None,
    ttft: str | None = None,
    tpot: str | None = None,
    deadline: str | None = None,
    percentile: Quantity = None,
    tp: Count = None,
    pp: Count = None,
    ep: Count = None,
    attention_dp: Count = None,
    replicas: Count = None,
    pools: str | None = None,
    prefill_replicas: Count = None,
    prefill_tp: Count = None,
    prefill_pp: Count = None,
    prefill_ep: Count = None,
    prefill_attention_dp: Count = None,
    prefill_max_num_seqs: Count = None,
    prefill_max_num_batched_tokens: Count = None,
    spares: Count = None,
    max_utilization: Quantity = None,
    router: str | None = None,
    max_num_seqs: Count = None,
    max_num_batched_tokens: Count = None,
    chunked_prefill: bool | None = None,
    prefix_caching: bool | None = None,
    kv_offload: Quantity = None,
    gpu_memory_utilization: Quantity = None,
    speculative_tokens: Count = None,
    acceptance: Quantity = None,
    adapters: Count = None,
    lora_rank: Count = None,
    flood: Quantity = None,
    noisy_loss: Quantity = None,
    noisy_time: Quantity = None,
    size: str | tuple[int, int] | None = None,
    frames: Count = None,
    text_tokens: Count = None,
    steps: Count = None,
    guidance: Quantity = None,
    compile: bool = False,
    offload: str | None = None,
    ulysses: Count = None,
    ring: Count = None,
    cfg_parallel: Count = None,
    network: str | None = None,
    prices: str | Path | None = None,
    calibration: str | Path | None = None,
    simulate: Count = None,
    seed: Count = None,
    full: bool = False,
) -> ServeResult:
    """Simulates a load on each kind of hardware, and finds the cheapest fleet that meets the targets.

    The arguments are the flags of `ridgeline serve`, with quantities as people type them. Give one load: `rate`,
    `concurrency`, `offline`, `requests` or `tenant`. The layout, the batch limits and the replicas are searched unless
    given. Bad input raises InputError; a question with no answer returns a result that is not `feasible`.
    Given a `config`, it judges that fleet; `like` takes the load from a recording. Without either, `on` is h100-sxm.
    With `full`, the text has everything. `size` to `cfg_parallel` are for a diffusion model.

    >>> serve("llama-3.1-70b", on="h100,b200", rate=50, ttft="500ms", tpot="40ms").options[0].meets_targets
    True
    """
    arguments = dict(locals())
    question = serving_question(model, on, arguments)
    jobs, models, nodes = question.jobs, question.models, question.nodes
    network_bytes_per_s = None if network is None else units.parse(network, units.BANDWIDTH, "network")
    of_prices, of_log = share_choices(jobs[0].column, prices, jobs[0].requests)
    jobs = [job.model_copy(update={"column": of_log}) for job in jobs]
    basis = choose_prices([node.accelerator.key for node in nodes], prices, chosen=of_prices)
    constants = load_constants(calibration)
    if any(each.kind == "diffusion" for each in models):
        from ridgeline._api.serve_diffusion import serve_diffusion

        return serve_diffusion(arguments, question, basis, constants, network_bytes_per_s, full=full)
    refuse_sampling(arguments, models[0])
    with question.naming_keys():
        sizings = [
            size_fleets(job, each, nodes, prices=basis, constants=constants, network_bytes_per_s=network_bytes_per_s)
            for job, each in zip(jobs, models, strict=True)
        ]
    answer = serving_answer(sizings, basis)
    sizing, load = answer.sizing, answer.sizing.load
    calibrated = calibration_notes(constants)
    assumed = [*sizing.assumptions, *basis.assumptions, *calibrated, *map(columns_read, basis.tables)]
    assumptions, deployment = sentences(assumed), deployment_of(question, sizing, full=full)
    if day := deployment.autoscaling and deployment.autoscaling.day:
        answer = answer.autoscaled(day.saving_share)
    urgent = [*deployment.alerts, *alerts(answer), *map(str, calibrated)]
    warnings = [*deployment.alerts, *deployment.warnings, *(note for each in sizings for note in each.warnings)]
    return ServeResult(
        warnings=list(dict.fromkeys([*warnings, *basis.warnings])),
        feasible=sizing.meets_targets,
        model=sizing.model.name,
        percentile=load.percentile,
        price_basis=basis.basis,
        options=ranked(option for each in sizings for option in each.options),
        unfit=[
            Unfit(each.model.name, key, refusal_text(refusal), cause_text(refusal), remedy_texts(refusal), refusal)
            for each in sizings
            for key, refusal in each.refusals.items()
        ],
        what_if=list(answer.scenarios),
        day=list(answer.day),
        frontier=list(answer.frontier),
        assumptions=assumptions,
        assumed=assumed_values(assumed),
        load=sized_load(sizing),
        tables=basis.tables,
        models=[ModelSize(each.model.name, each.model.parameters) for each in sizings],
        nearest_miss=sizing.nearest_miss,
        size_range=answer.size_range,
        day_mean_replicas=answer.day_mean_replicas,
        advice=list(answer.advice),
        alerts=urgent,
        best_backed=sizing.best_backed,
        prices=list(answer.prices),
        price_turn=answer.turn,
        cheapest_per_request=answer.cheapest_per_request.accelerator if answer.cheapest_per_request else None,
        unpriced_rivals=answer.unpriced_rivals,
        token_costs=answer.token_costs,
        api=answer.api,
        request_log=load.log.summary if load.log else None,
        config=deployment.config,
        like=question.like,
        autoscaling=deployment.autoscaling,
        written=deployment.written,
        _answer=answer,
        _describe=deployment.around(partial(serve_document, answer, urgent, assumptions, full=full)),
    )
