"""How a serving run's figures move with the constants, without a simulation for each.

A run is simulated once. Each figure is then split into the parts spent decoding, reading prompts and in the front end,
and each part scales as the run's mean iteration of that kind does. Under an open load, slower iterations also let more
requests pile up. A second simulation, at a slightly higher rate, measures how much that magnifies a change.
"""

import math
from dataclasses import replace

import numpy as np

from ridgeline._base.arrays import Values
from ridgeline._cost.constants import Constants
from ridgeline._fit.fitting import NUDGE, fittable
from ridgeline._fit.serving_rows import Benchmark
from ridgeline._fit.serving_run import Simulated, cold_start_s, connect_s, simulate
from ridgeline._fit.suite import Linear
from ridgeline._serving.engine.iteration import mean_draw, mean_iterations
from ridgeline._serving.engine.passes import Runner

AREAS = ("serving.", "power.", "software.expert_speed")  # all that the refit or a calibration moves
_FASTER_ARRIVALS = 1.04
_SLOWER_CONNECTS = 1.1
Parts = dict[str, list[float]]  # for each figure, how its logarithm moves with that of each driver


def _connects_waited(benchmark: Benchmark, simulated: Simulated, constants: Constants) -> float:
    """The seconds that a first token loses to a second of `connect_s`: none where prompts queue for longer anyway."""
    if not (each_s := connect_s(benchmark, constants)):
        return 0.0
    slower = simulate(benchmark, constants.with_values({"serving.connect_s": _SLOWER_CONNECTS * each_s}))
    lost_s = (slower.figures["ttft_ms"] - simulated.figures["ttft_ms"]) / 1e3
    return max(lost_s, 0.0) / ((_SLOWER_CONNECTS - 1) * each_s)


def _drivers(benchmark: Benchmark, simulated: Simulated, constants: Constants, connects: float) -> list[Values]:
    """Seconds of decoding, of an iteration with prompts and of the front end, and the draw."""
    runner, work, traffic = Runner(benchmark.replica, constants), simulated.work, benchmark.traffic
    decode, mixed = mean_iterations(runner, work)
    request_s, token_s = runner.front_end_s(decode.seconds)
    tokenized = traffic.input_tokens * (2 if benchmark.router == "prefix-aware" else 1)
    cold = 0.0 if benchmark.medians else (benchmark.clients or 0) / traffic.requests
    front_s = cold * cold_start_s(benchmark, constants) + request_s + token_s * tokenized + 1e-12
    draw = mean_draw(runner, work, decode, mixed)
    if benchmark.prefill and simulated.prefill_work:
        front_s = front_s + runner.of_engine("handover_s") + connects * connect_s(benchmark, constants)
        runner, work = Runner(benchmark.prefill.replica, constants), simulated.prefill_work
        _, mixed = mean_iterations(runner, work)
    admitting_s = runner.request_s() * traffic.requests / max(work.mixed_iterations, 1)
    return [decode.seconds, mixed.seconds + admitting_s, front_s, draw]


def _closed_parts(benchmark: Benchmark, simulated: Simulated, decode_s: float, front_s: float) -> Parts:
    work, figures, requests = simulated.work, simulated.figures, benchmark.traffic.requests
    busy_s, ttft_s = work.decode_s + work.mixed_s, figures["ttft_ms"] / 1e3
    decoding = work.decode_s / busy_s
    stepping = min(decode_s / (figures.get("tpot_ms", np.inf) / 1e3), 1.0)
    # A first token waits for the prompts ahead of it. Any longer wait is for a place in the batch.
    ahead = benchmark.clients or (requests if benchmark.load == "static" else 3)
    front = min(front_s / ttft_s, 1.0)
    queued = max(1 - front - ahead * work.mixed_s / requests / ttft_s, 0.0)
    return {
        "output_tokens_per_s": [-work.decode_s / work.lane_s, -work.mixed_s / work.lane_s, 0, 0],
        "tpot_ms": [stepping, 1 - stepping, 0, 0],
        "ttft_ms": [queued * decoding, 1 - front - queued * decoding, front, 0],
    }


def _separate_parts(benchmark: Benchmark, simulated: Simulated, front_s: float) -> Parts:
    """One pool sets the first token, and the other the rest."""
    ttft_s, tpot_s = (simulated.figures.get(column, 0.0) / 1e3 for column in ("ttft_ms", "tpot_ms"))
    front = min(front_s / ttft_s, 1.0)
    first = ttft_s / (ttft_s + tpot_s * (benchmark.traffic.output_tokens - 1))
    return {
        "output_tokens_per_s": [first - 1, -first * (1 - front), -first * front, 0],
        "tpot_ms": [1, 0, 0, 0],
        "ttft_ms": [0, 1 - front, front, 0],
    }


def _with_pile_up(parts: Parts, benchmark: Benchmark, simulated: Simulated, constants: Constants) -> Parts:
    """To a queue, iterations that are 1% slower are as arrivals that are 1% faster."""
    traffic, work = benchmark.traffic, simulated.work
    faster = replace(traffic, rate_per_s=_FASTER_ARRIVALS * (traffic.rate_per_s or 0))
    busier = simulate(replace(benchmark, traffic=faster), constants).figures
    reading = simulated.prefill_work or work
    decoding = work.decode_s / (work.decode_s + reading.mixed_s)
    if not benchmark.prefill:
        parts = parts | {"tpot_ms": [decoding, 1 - decoding, 0, 0]}
    piled = {}
    for column in parts.keys() & busier.keys():
        growth = max(math.log(busier[column] / simulated.figures[column]) / math.log(_FASTER_ARRIVALS), 0.0)
        own = parts[column]
        if column == "output_tokens_per_s":  # it follows the arrivals until the fleet is full
            own, growth = [0, 0, 0, 0], min(growth - 1, 0.0)
        piled[column] = [own[0] + growth * decoding, own[1] + growth * (1 - decoding), *own[2:]]
    return parts | piled


def _parts(benchmark: Benchmark, simulated: Simulated, constants: Constants, decode_s: float, front_s: float) -> Parts:
    if benchmark.prefill:
        parts = _separate_parts(benchmark, simulated, front_s)
    else:
        parts = _closed_parts(benchmark, simulated, decode_s, front_s)
    if benchmark.traffic.rate_per_s:
        parts = _with_pile_up(parts, benchmark, simulated, constants)
    return parts | {"power_w": [0, 0, 0, 1]}


def linearised(benchmark: Benchmark, constants: Constants) -> Linear:
    reads: set[str] = set()
    simulated = simulate(benchmark, replace(constants, reads=reads))
    names = sorted(fittable(reads, AREAS))
    values = np.array([constants.value(name) for name in names])
    trials = values * np.exp(NUDGE * np.eye(len(names) + 1, len(names), k=-1))
    columns = {name: trials[:, [index]] for index, name in enumerate(names)}
    found = _drivers(
        benchmark, simulated, constants.with_values(columns), _connects_waited(benchmark, simulated, constants)
    )
    drivers = np.hstack([np.broadcast_to(driver, (len(trials), 1)) for driver in found])
    moves = np.log(drivers[1:] / drivers[0]) / NUDGE
    parts = _parts(benchmark, simulated, constants, drivers[0, 0], drivers[0, 2])
    slopes = {column: moves @ part for column, part in parts.items()}
    leverage = {column: max(abs(sum(part)), 1.0) for column, part in parts.items()}
    return Linear(tuple(names), values, simulated.figures, slopes, leverage)
