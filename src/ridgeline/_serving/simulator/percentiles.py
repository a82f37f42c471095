"""Percentiles of a run's times."""

import numpy as np

from ridgeline._base.arrays import Array


def percentiles(values: Array, *percents: float) -> list[float]:
    """As `np.percentile` has them. That is slow on a short run, and imports `numpy.ma`."""
    ordered, last, found = np.sort(values), len(values) - 1, []
    for percent in percents:
        below, share = divmod(last * (percent / 100), 1)
        low, high = float(ordered[int(below)]), float(ordered[min(int(below) + 1, last)])
        found.append(low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share))
    return found
