"""From latency mode to throughput mode: what speed for each user costs, on one kind of node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline._serving.simulator.experiment import simulate
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.sizing.cheapest import Sizing
from ridgeline._serving.sizing.fleet_option import FleetOption, ReplicaLayout, layout_of, usd_per_million
from ridgeline._serving.sizing.layouts import first_fits
from ridgeline._serving.traffic.load import Load

_POINTS = 6
_WORTHWHILE = 1.05  # a slower point must serve this much more
_REQUESTS_A_CLIENT = 5


@dataclass(frozen=True, kw_only=True)
class FrontierPoint:
    """One replica that is kept at a number of requests in flight. Times are means."""

    layout: ReplicaLayout
    concurrency: int
    tpot_s: float | None
    latency_s: float
    requests_per_accelerator_s: float
    output_tokens_per_accelerator_s: float | None
    usd_per_million_tokens: float | None
    usd_per_million_requests: float | None


def _estimated(candidates: Sequence[PricedReplica], load: Load) -> Iterator[tuple[float, float, int, PricedReplica]]:
    """Latency, requests a second for each accelerator, requests in flight, and the layout."""
    for priced in candidates:
        estimate = priced.estimate(load.shape)
        most = len(estimate.in_flight)
        for batch in sorted({most, *(2**power for power in range(most.bit_length()))}):
            in_flight, rate_per_s = estimate.in_flight[batch - 1], estimate.requests_per_s[batch - 1]
            yield in_flight / rate_per_s, rate_per_s / priced.replica.accelerators, int(in_flight), priced


def _simulated(
    priced: PricedReplica, clients: int, load: Load, accelerator_usd_per_hour: float | None
) -> FrontierPoint:
    steady = load.steady_clients(clients)
    run = simulate(Fleet(priced, 1), steady, max(_REQUESTS_A_CLIENT * clients, 40), exact=True)
    latency_s, tpots_s = float(run.times_s("deadline").mean()), run.times_s("tpot")
    rate_per_s = clients / latency_s / priced.replica.accelerators
    writes = isinstance(priced, TokenReplica) and not priced.replica.embeds
    tokens_per_s = rate_per_s * load.shape.output_tokens if writes else None
    return FrontierPoint(
        layout=layout_of(priced.replica),
        concurrency=clients,
        tpot_s=float(tpots_s.mean()) if len(tpots_s) else None,
        latency_s=latency_s,
        requests_per_accelerator_s=rate_per_s,
        output_tokens_per_accelerator_s=tokens_per_s,
        usd_per_million_tokens=usd_per_million(accelerator_usd_per_hour, tokens_per_s),
        usd_per_million_requests=usd_per_million(accelerator_usd_per_hour, rate_per_s),
    )


def frontier(sizing: Sizing, option: FleetOption) -> list[FrontierPoint]:
    """The estimate picks points across the layouts, and a closed loop measures each."""
    best: list[tuple[float, int, PricedReplica]] = []
    estimated = _estimated([*first_fits(sizing.layouts[option.accelerator]), option.fleet.priced], sizing.load)
    for _, rate_per_s, clients, priced in sorted(estimated, key=lambda point: point[0]):
        if not best or rate_per_s > _WORTHWHILE * best[-1][0]:
            best.append((rate_per_s, clients, priced))
    price = None if option.usd_per_hour is None else option.usd_per_hour / option.accelerators
    picks = dict.fromkeys(np.linspace(0, len(best) - 1, _POINTS).round().astype(int).tolist())
    points: list[FrontierPoint] = []
    simulated = (_simulated(best[pick][2], best[pick][1], sizing.load, price) for pick in picks)
    for point in sorted(simulated, key=lambda point: point.latency_s):
        if not points or point.requests_per_accelerator_s > points[-1].requests_per_accelerator_s:
            points.append(point)
    return points
