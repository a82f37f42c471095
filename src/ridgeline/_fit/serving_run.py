"""Simulates one published serving benchmark, and gives the figures that its table has."""

from dataclasses import dataclass, replace

import numpy as np

from ridgeline._cost.constants import Constants
from ridgeline._fit.serving_rows import Benchmark, BenchmarkPool
from ridgeline._serving.engine.costs import IterationCosts, LaneTotals
from ridgeline._serving.engine.iteration import replica_costs, replica_usage
from ridgeline._serving.simulator import request_work as demand
from ridgeline._serving.simulator.benchmark import Timings
from ridgeline._serving.simulator.fleet import Fleet, serve_requests
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.traffic.requests import Requests

_NEARLY_FITS = 1.25
_LAST_SHARE = 0.1  # of the requests: they meet whatever queue has built up
_OVERLOADING_QUEUE_S = 1.0


@dataclass(frozen=True)
class Simulated:
    work: LaneTotals  # of the pool that decodes
    prefill_work: LaneTotals | None
    figures: dict[str, float]  # by the table's columns


def _with_room(benchmark: Benchmark, pool: BenchmarkPool, requests: Requests, costs: IterationCosts) -> IterationCosts:
    """The run did take place, so its longest request fitted. So did a static batch that nearly fits; others queue."""
    held = demand.last_held_tokens(costs, pool.batching, requests.input_tokens, requests.output_tokens)
    needed, whole = held.max(), held.sum() / costs.lanes + held.max()
    if benchmark.load == "static" and whole < _NEARLY_FITS * costs.kv_capacity_tokens:
        needed = whole
    return replace(costs, kv_capacity_tokens=max(costs.kv_capacity_tokens, float(needed) + 1))


def _priced(benchmark: Benchmark, pool: BenchmarkPool, requests: Requests, constants: Constants) -> TokenReplica:
    output = requests.output_tokens
    context = benchmark.traffic.input_tokens + float(np.average(output, weights=output)) / 2
    costs = replica_costs(pool.replica, pool.batching, constants, context)
    return TokenReplica(pool.replica, pool.batching, _with_room(benchmark, pool, requests, costs), constants)


def _fleet(benchmark: Benchmark, requests: Requests, constants: Constants) -> Fleet:
    pool, prefill = benchmark.pool, benchmark.prefill
    fleet = Fleet(_priced(benchmark, pool, requests, constants), pool.replicas, router=benchmark.router)
    if prefill is None:
        return fleet
    return replace(fleet.resized(prefill=prefill.replicas), prefill=_priced(benchmark, prefill, requests, constants))


def cold_start_s(benchmark: Benchmark, constants: Constants) -> float:
    """Connections open, and kernels are compiled or tuned for shapes that are new."""
    is_cold = benchmark.clients and not benchmark.prefill
    return constants.get("serving.cold_start_s", benchmark.replica.engine) if is_cold else 0.0


def connect_s(benchmark: Benchmark, constants: Constants) -> float:
    """Separate pools start otherwise: the wait for a first token grows in step with the number of clients."""
    return constants.get("serving.connect_s") if benchmark.clients and benchmark.prefill else 0.0


def _past_warm_up(timings: Timings, warm_up: int) -> Timings:
    rows = np.arange(warm_up, len(timings.requests))
    times_s = (column[rows] for column in (timings.sent_s, timings.first_token_s, timings.last_token_s))
    return Timings(timings.requests.take(rows), *times_s) if warm_up else timings


def _queue_s(timings: Timings) -> float:
    """How much longer the last requests wait for a first token than the first ones did."""
    count = max(round(_LAST_SHARE * len(timings.requests)), 1)
    return float(timings.ttft_s[-count:].mean() - timings.ttft_s[:count].min())


def _figures(benchmark: Benchmark, timings: Timings, constants: Constants) -> dict[str, float]:
    cold_s, ttft_s = cold_start_s(benchmark, constants), timings.ttft_s
    figures = {"output_tokens_per_s": float(timings.requests.output_tokens.sum()) / (timings.elapsed_s + cold_s)}
    ttft_s[: benchmark.clients or 0] += cold_s
    for name, seconds in (("ttft", ttft_s), ("tpot", timings.tpot_s[timings.requests.output_tokens > 1])):
        if len(seconds):
            median, p99 = 1e3 * np.quantile(seconds, (0.5, 0.99))
            figures |= {f"{name}_ms": median if benchmark.medians else 1e3 * seconds.mean(), f"{name}_p99_ms": p99}
    if benchmark.traffic.rate_per_s:
        figures["overloaded"] = float(_queue_s(timings) >= _OVERLOADING_QUEUE_S)
    return figures


def simulate(benchmark: Benchmark, constants: Constants) -> Simulated:
    requests = benchmark.traffic.draw()
    fleet = _fleet(benchmark, requests, constants)
    served = serve_requests(fleet, requests, benchmark.clients, connect_s=connect_s(benchmark, constants))
    timings = _past_warm_up(served.timings, benchmark.traffic.warm_up)
    figures = _figures(benchmark, timings, constants)
    *prefill, work = (
        pool.work(replicas * pool.costs.lanes * timings.elapsed_s)
        for pool, replicas in served.pools
        if isinstance(pool, Scheduler)
    )
    if power_w := replica_usage(benchmark.replica, work, constants).power_w:
        figures["power_w"] = power_w
    return Simulated(work, prefill[0] if prefill else None, figures)
