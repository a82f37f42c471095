"""Turns a request log into the streams of a load: one for everyone, or one for each tenant."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgeline._base import limits
from ridgeline._base.errors import InputError, choose
from ridgeline._base.tables import mapping_flag
from ridgeline._serving.traffic.load import Shape, Stream
from ridgeline._serving.traffic.request_log import RequestLog
from ridgeline._serving.traffic.requests import Requests
from ridgeline._spec.serving_job import ServingJob, Tenant

OTHERS, UNNAMED = "(others)", "(no name)"
_COMMON_SHARE, _COMMON_USERS = 0.02, 8  # a prefix that this many prompts hold is likely in use by another request


def logged_shape(requests: Requests, hit_rate: float | None) -> Shape:
    prompt, output, tree = float(requests.input_tokens.mean()), float(requests.output_tokens.mean()), requests.prefixes
    if hit_rate is not None:
        return Shape(prompt, output, hit_rate * prompt)
    if tree is None:
        return Shape(prompt, output, 0.0 if requests.cached_tokens is None else float(requests.cached_tokens.mean()))
    users, count = tree.users(), len(requests)
    reused = np.maximum(users - 1, 0) * tree.node_tokens / count
    return Shape(
        prompt, output, float(reused.sum()), float(reused[users >= max(_COMMON_SHARE * count, _COMMON_USERS)].sum())
    )


def _named(job: ServingJob, log: RequestLog, rate: float | None) -> dict[int, Tenant]:
    """The job's tenants, by their numbers in the log."""
    if job.tenant and not log.tenants:
        raise InputError(f"{log.source} has no column of tenants. Map one: {mapping_flag('tenant')}.", "tenant")
    if job.tenant and not rate:
        raise InputError(f"the requests of {log.source} all come at once. Give a rate.", "tenant")
    for tenant in job.tenant:
        if tenant.name not in log.tenants:
            choose(tenant.name, [name for name in log.tenants if name], f"tenant of {log.source}", "tenant")
            raise InputError(f"{log.source} has no tenant spelled exactly {tenant.name!r}.", "tenant")
    return {log.tenants.index(tenant.name): tenant for tenant in job.tenant}


def split_tenants(
    job: ServingJob, log: RequestLog, whole: Stream, tier: Callable[[int, Tenant, Shape], Stream]
) -> tuple[RequestLog, tuple[Stream, ...]]:
    """Those that the job names come first, then the busiest. The rest share the last stream."""
    named, requests = _named(job, log, whole.rate_per_s), log.requests
    if requests.tenant is None or not whole.rate_per_s or (len(log.tenants) < 2 and not named):
        return replace(log, requests=replace(requests, tenant=None), tenants=()), (whole,)
    busiest = np.argsort(-np.bincount(requests.tenant), kind="stable").tolist()
    kept = [*named, *(number for number in busiest if number not in named)]
    if len(kept) > limits.TENANTS:
        kept = kept[: max(limits.TENANTS - 1, len(named))]
    places = np.full(len(log.tenants), len(kept))
    places[kept] = np.arange(len(kept))
    names = [log.tenants[number] or UNNAMED for number in kept]
    if len(kept) < len(log.tenants):
        names.append(OTHERS)
    requests = replace(requests, tenant=places[requests.tenant])
    tiers = [tier(place, tenant, whole.shape) for place, tenant in enumerate(named.values())]
    rest = replace(whole, priority=max((each.priority + 1 for each in tiers), default=0), pooled=True)
    streams = []
    for place, name in enumerate(names):
        rows = np.flatnonzero(requests.tenant == place)
        shape = whole.shape
        if shape.output_tokens > 1:  # otherwise every request may be padded to one length
            prompt = float(requests.input_tokens[rows].mean())
            cached, shared = (
                tokens * prompt / shape.input_tokens for tokens in (shape.cached_tokens, shape.shared_tokens)
            )
            shape = Shape(prompt, float(requests.output_tokens[rows].mean()), cached, shared)
        rate = whole.rate_per_s * len(rows) / len(requests)
        streams.append(replace(tiers[place] if place < len(tiers) else rest, name=name, rate_per_s=rate, shape=shape))
    return replace(log, requests=requests, tenants=tuple(names)), tuple(streams)
