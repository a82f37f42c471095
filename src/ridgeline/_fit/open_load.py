"""Scores that only runs at a fixed rate have: the highest rate that holds a target, and whether a run is overloaded."""

from collections.abc import Sequence

import numpy as np

from ridgeline._fit.suite import MeasuredRun, Predicted

HELD_RATE = "held_rate"
TARGET_FACTOR = 1.5  # times the measured time per token under a sweep's lightest load
_SHORTEST_SWEEP = 5


def kept_up(run: MeasuredRun) -> bool:
    """Once a queue builds, latencies tell how long the run was, and little else."""
    return run.measured.get("overloaded", "no") == "no"


def rate_at(rates: Sequence[float], times: Sequence[float], target: float) -> float | None:
    """Where the time per token first passes the target, between two runs."""
    over = next((index for index, time in enumerate(times) if time > target), 0)
    return float(np.interp(target, times[over - 1 : over + 1], rates[over - 1 : over + 1])) if over else None


def _predicted_rate(rates: Sequence[float], times: Sequence[float], target: float) -> float:
    """Past the last run, a sequence's speed goes on falling in a line, as the engine's idle time does."""
    if max(times) > target:
        return rate_at(rates, times, target) or 0.0
    fall = (1 / times[0] - 1 / times[-1]) / (rates[-1] - rates[0])
    return rates[-1] + (1 / times[-1] - 1 / target) / fall if fall > 0 else 0.0


def held_rate_errors(runs: Sequence[MeasuredRun], predicted: Predicted) -> dict[str, list[float]]:
    """By source, predicted / measured - 1 for each sweep that passes the target."""
    sweeps: dict[tuple[str, str], dict[float, tuple[float, float]]] = {}
    for run, ours in zip(runs, predicted["tpot_ms"], strict=True):
        if run.setup and run.setup.sweep and run.setup.traffic.rate_per_s and "tpot_ms" in run.measured and ours > 0:
            sweep = sweeps.setdefault((run.source, run.setup.sweep), {})
            sweep[run.setup.traffic.rate_per_s] = float(run.measured["tpot_ms"]), float(ours)
    errors: dict[str, list[float]] = {}
    for (source, _), sweep in sweeps.items():
        rates = sorted(sweep)
        real, ours = zip(*(sweep[rate] for rate in rates), strict=True)
        target = TARGET_FACTOR * real[0]
        if len(rates) >= _SHORTEST_SWEEP and (real_rate := rate_at(rates, real, target)):
            errors.setdefault(source, []).append(_predicted_rate(rates, ours, target) / real_rate - 1)
    return errors


def overload_right(runs: Sequence[MeasuredRun], predicted: Predicted) -> float | None:
    """The share of the runs labelled yes or no that are predicted so."""
    labels = [run.measured.get("overloaded") for run in runs]
    pairs = zip(labels, predicted.get("overloaded", [np.nan] * len(runs)), strict=True)
    right = [ours == (label == "yes") for label, ours in pairs if label in ("yes", "no")]
    return float(np.mean(right)) if right else None
