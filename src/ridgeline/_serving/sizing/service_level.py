"""What users get from a fleet under one load: latencies, throughput, and who is turned away."""

from dataclasses import dataclass

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._serving.simulator.experiment import Simulation
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.percentiles import percentiles
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.sizing.judge import Judge, Target, judged_targets, worst_ratio


@dataclass(frozen=True)
class Latency:
    mean: float
    p50: float
    p95: float
    p99: float
    at_percentile: float  # the one that targets are judged at


@dataclass(frozen=True, kw_only=True)
class TenantLevel:
    name: str
    requests_per_s: float  # sent
    refused_share: float
    ttft_s: Latency | None
    tpot_s: Latency | None
    latency_s: Latency | None
    overloaded: bool  # its own queue grows; priority can shield a tenant of an overloaded fleet
    meets_targets: bool
    own_targets: bool  # if not, the fleet is sized for such tenants together, and this one alone may miss


@dataclass(frozen=True, kw_only=True)
class ServiceLevel:
    """Where `overloaded`, the latencies are those of the requests simulated, and would grow with a longer run."""

    meets_targets: bool
    overloaded: bool
    ttft_s: Latency | None  # None for a model that does not generate
    tpot_s: Latency | None
    latency_s: Latency | None  # of the whole answer
    requests_per_s: float  # served
    output_tokens_per_s: float | None
    capacity_requests_per_s: float
    headroom: float | None  # the share by which the rate may grow before overload
    requests_simulated: int  # served, refused or waiting
    requests_served: int
    requests_refused: int
    requests_waiting: int  # under overload: with no first token yet when the last arrived
    targets: list[Target]
    tenants: list[TenantLevel]

    @property
    def missed_targets(self) -> list[Target]:
        return [target for target in self.targets if target.reached_s > target.target_s]


def _latency(times_s: Array, percentile: float) -> Latency | None:
    if not len(times_s):
        return None
    return Latency(float(times_s.mean()), *percentiles(times_s, 50, 95, 99, percentile))


def _latencies(run: Simulation, tenant: int | None = None) -> tuple[Latency | None, ...]:
    ttft, tpot, whole = (
        _latency(run.times_s(target, tenant), run.load.percentile) for target in ("ttft", "tpot", "deadline")
    )
    return ttft if isinstance(run.part.priced, TokenReplica) else None, tpot, whole


def _tenants(run: Simulation, utilization: float) -> list[TenantLevel]:
    offered, admitted, streams = run.offered.tenant, run.timings.requests.tenant, run.load.streams
    if offered is None or admitted is None:
        return []
    work = np.array([each.admitted_per_s / run.part.priced.estimate(each.shape).peak_per_s for each in streams])
    priorities = np.array([stream.priority for stream in streams])
    tenants = []
    for index, stream in enumerate(streams):
        overloaded = bool(utilization * (work[priorities <= stream.priority].sum() / work.sum()) >= 1)
        ttft, tpot, whole = _latencies(run, index)
        reached = {"ttft": ttft, "tpot": tpot, "deadline": whole}
        late = any(times and times.at_percentile > stream.targets.get(name, np.inf) for name, times in reached.items())
        sent, let_in = int((offered == index).sum()), int((admitted == index).sum())
        tenants.append(
            TenantLevel(
                name=stream.name or "",
                requests_per_s=stream.rate_per_s or 0.0,
                refused_share=(sent - let_in) / max(sent, 1),
                ttft_s=ttft,
                tpot_s=tpot,
                latency_s=whole,
                overloaded=overloaded,
                meets_targets=not overloaded and not late,
                own_targets=not stream.pooled,
            )
        )
    return tenants


def _requests_per_s(run: Simulation) -> float:
    load, timings = run.load, run.timings
    if load.clients:  # Little's law, which leaves out the start and the end of the run
        return min(load.clients, len(run.offered) / run.share) / float(timings.latency_s[run.steady].mean())
    if load.rate_per_s:
        return load.rate_per_s * len(timings.requests) / len(run.offered)
    return len(timings.requests) / timings.elapsed_s / run.share


def observe(fleet: Fleet, judge: Judge, run: Simulation) -> ServiceLevel:
    timings, capacity_per_s, utilization = run.timings, judge.capacity_per_s(fleet), judge.utilization(fleet)
    overloaded, targets = utilization >= 1, judged_targets(run)
    rate_per_s = capacity_per_s if overloaded else _requests_per_s(run)
    waiting = int((timings.first_token_s > run.offered.arrival_s[-1]).sum()) if overloaded else 0
    ttft, tpot, whole = _latencies(run)
    return ServiceLevel(
        meets_targets=not overloaded and worst_ratio(targets) <= 1,
        overloaded=overloaded,
        ttft_s=ttft,
        tpot_s=tpot,
        latency_s=whole,
        requests_per_s=rate_per_s,
        output_tokens_per_s=rate_per_s * run.load.shape.output_tokens if ttft and not fleet.replica.embeds else None,
        capacity_requests_per_s=capacity_per_s,
        headroom=1 / utilization - 1 if utilization else None,
        requests_simulated=len(run.offered),
        requests_served=int(np.isfinite(timings.last_token_s).sum()) - waiting,
        requests_refused=len(run.offered) - len(timings.requests),
        requests_waiting=waiting,
        targets=targets,
        tenants=_tenants(run, utilization),
    )
