"""Turns a job into a load for one model, refusing what that model cannot be asked."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ridgeline._base import limits
from ridgeline._base.errors import InputError, Problem
from ridgeline._serving.traffic import sessions
from ridgeline._serving.traffic.load import TARGETS, TURN_GAP_S, Load, Shape, Stream
from ridgeline._serving.traffic.requests import draw_arrivals
from ridgeline._spec.media import media_tokens
from ridgeline._spec.model import Model
from ridgeline._spec.serving_job import ServingJob, Tenant

if TYPE_CHECKING:
    from ridgeline._serving.traffic.request_log import RequestLog

DEFAULT_SHAPE = Shape(1000, 250)  # near the means of Azure's chat log, 1,155 and 211
DEFAULT_SEQUENCE = 128  # of an encoder such as BERT
_GENERATING_ONLY = (
    *("ttft", "tpot", "output_tokens", "shared_prefix", "kv_precision", "prefill_replicas", "speculative_tokens"),
    *("prefix_hit_rate", "turns", "kv_offload", "images", "audio", "embed", "adapters"),
    *("max_num_batched_tokens", "chunked_prefill", "prefix_caching"),
)


def generates(model: Model) -> bool:
    return model.kind in ("decoder", "encoder-decoder")


def _targets(job: ServingJob, tenant: Tenant | None = None) -> dict[str, float]:
    given = {name: getattr(tenant, name, None) or getattr(job, name) for name in TARGETS}
    return {name: target_s for name, target_s in given.items() if target_s}


def _too_long(model: Model, prompt: float, output: float) -> str:
    tokens = f"a prompt of {prompt:,.0f} tokens" + (f" and an answer of {output:,.0f}" if output else "")
    return f"{tokens} would overrun {model.name}'s context of {model.max_context or limits.CONTEXT_TOKENS:,}."


def _new_tokens(model: Model, turns: int, shared: int, prompt: int, output: int) -> float:
    """What each turn of a session adds to its prompt, if sessions of such means can exist."""
    if (new := sessions.new_tokens(prompt - shared, output, turns)) < 1:
        least = math.ceil(shared + (turns - 1) / 2 * output + (turns + 1) / 2)
        cause = f"is the mean prompt with its history, and {turns} turns with answers of {output:,} tokens"
        raise InputError(f"{cause} make that at least {least:,}, not {prompt:,}.", "input_tokens")
    last = shared + sessions.last_prompt(prompt - shared, output, turns)
    if last + output > (model.max_context or limits.CONTEXT_TOKENS):
        raise InputError(f"in the last of {turns} turns, {_too_long(model, last, output)}", "turns")
    return new


def _shape(job: ServingJob, model: Model, tenant: Tenant | None = None) -> Shape:
    prompt = (tenant and tenant.input_tokens) or job.input_tokens
    output = (tenant and tenant.output_tokens) or job.output_tokens
    context = model.max_context or limits.CONTEXT_TOKENS
    if generates(model):
        prompt = prompt or min(int(DEFAULT_SHAPE.input_tokens), context // 2)
        if (of_media := media_tokens(model, job.media)) >= context:
            cause = f"make {of_media:,} tokens, which overrun {model.name}'s context of {context:,}."
            raise InputError(f"a request's images and audio {cause}", "images" if job.images else "audio")
        prompt += of_media
        output = 1 if job.embed else output or max(0, min(int(DEFAULT_SHAPE.output_tokens), context - prompt))
    else:
        prompt, output = prompt or model.body.fixed_tokens or min(DEFAULT_SEQUENCE, context), 0
    if prompt + max(output, generates(model)) > context:
        own = tenant and (tenant.input_tokens or tenant.output_tokens)
        option = "tenant" if own else "input_tokens" if prompt >= output else "output_tokens"
        raise InputError(_too_long(model, prompt, output), option)
    if job.shared_prefix and job.shared_prefix > prompt:
        raise InputError(f"is longer than the prompt of {prompt:,} tokens, which includes it.", "shared_prefix")
    shared = job.shared_prefix or 0
    cached = max(shared, (job.prefix_hit_rate or 0) * prompt)
    if job.turns and job.turns > 1:
        cached = prompt - _new_tokens(model, job.turns, shared, prompt, output)
    return Shape(prompt, output or 1, cached, shared)


def _logged(job: ServingJob, model: Model, path: Path) -> tuple["RequestLog", tuple[Stream, ...]]:
    from ridgeline._serving.traffic.from_log import logged_shape, split_tenants
    from ridgeline._serving.traffic.request_log import read_log

    log = read_log(path, generates(model) and not job.embed, job.column, bool(job.rate))
    requests, rate = log.requests, job.rate
    requests = replace(requests, input_tokens=requests.input_tokens + media_tokens(model, job.media))
    if job.embed:
        requests = replace(requests, output_tokens=np.ones_like(requests.input_tokens))
    tokens = requests.input_tokens + requests.output_tokens * generates(model)
    if model.max_context and len(over := np.flatnonzero(tokens > model.max_context)):
        row = int(over[log.lines[over].argmin()])
        cause = _too_long(model, requests.input_tokens[row], tokens[row] - requests.input_tokens[row])
        raise log.refusal(row, cause + (f" So would {len(over) - 1:,} later rows." if len(over) > 1 else ""))
    if span_s := float(requests.arrival_s[-1]):
        rate = rate or (len(requests) - 1) / span_s
    elif rate:
        arrival_s = draw_arrivals(len(requests), rate, 1.0, np.random.default_rng(job.seed))
        requests = replace(requests, arrival_s=arrival_s - arrival_s[0])
    shape = logged_shape(requests, job.prefix_hit_rate)
    if not generates(model):
        requests = replace(requests, output_tokens=np.ones_like(tokens))
        shape = Shape(int(tokens.max()), 1) if tokens.max() > 1 else _shape(job, model)  # padded to the longest
    whole = Stream(rate_per_s=rate, shape=shape, targets=_targets(job))
    return split_tenants(job, replace(log, requests=requests), whole, partial(_tenant, job))


def _tenant(job: ServingJob, place: int, tenant: Tenant, shape: Shape) -> Stream:
    return Stream(
        name=tenant.name,
        rate_per_s=tenant.rate,
        limit_per_s=tenant.limit,
        priority=place if tenant.priority is None else tenant.priority,
        shape=shape,
        targets=_targets(job, tenant),
    )


def _refuse_generation(job: ServingJob, model: Model) -> None:
    given = [name for name in _GENERATING_ONLY if getattr(job, name)]
    given += ["tenant"] if any(tenant.ttft or tenant.tpot or tenant.output_tokens for tenant in job.tenant) else []
    given += ["pools"] if job.pools == "separate" else []
    cause = f"does not apply to {model.name}, which generates no tokens. Its target is a deadline, such as 40ms."
    problems = [Problem(cause, name) for name in given]
    if job.input_tokens and model.body.fixed_tokens:
        problems.append(Problem(f"does not apply to {model.name}, whose input has a fixed size.", "input_tokens"))
    if problems:
        raise InputError(problems)


def build_load(job: ServingJob, model: Model, round_trip_s: float = 0.0) -> Load:
    """With a daily curve, the load of the busiest hour."""
    if not generates(model):
        _refuse_generation(job, model)
    log = None
    if job.requests:
        log, streams = _logged(job, model, job.requests)
    elif job.tenant:
        streams = tuple(_tenant(job, place, each, _shape(job, model, each)) for place, each in enumerate(job.tenant))
    else:
        streams = (Stream(rate_per_s=job.rate, shape=_shape(job, model), targets=_targets(job)),)
    offline = len(log.requests) if log and not streams[0].rate_per_s else job.offline
    judges_the_last = offline and {name for stream in streams for name in stream.targets} == {"deadline"}
    return Load(
        streams=streams,
        clients=job.concurrency,
        offline=offline,
        log=log,
        lengths=job.lengths or ("varied" if generates(model) and not (job.concurrency or job.offline) else "fixed"),
        burstiness=job.burstiness,
        shared_prefix=job.shared_prefix or 0,
        hit_rate=job.prefix_hit_rate,
        turns=job.turns or 1,
        turn_gap_s=job.turn_gap or TURN_GAP_S,
        context=(generates(model) and model.max_context) or limits.CONTEXT_TOKENS,
        percentile=100.0 if judges_the_last else job.percentile,
        round_trip_s=round_trip_s,
        seed=job.seed,
    ).scaled(job.daily_peak or 1)
