"""The best layout alone, from a small part of the space, for a plan that tries many cluster sizes.

Layouts that split the accelerators alike form a group. A few of each group, chosen for speed whether they fit or not,
show how fast it could be, and a group is priced whole only while that could still beat the best.
"""

import numpy as np

from ridgeline._cost.constants import Constants
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import HYBRID, ZERO1, Layout
from ridgeline._spec.model import Model
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.search import LayoutScores, Search, scores
from ridgeline._training.setup import settle
from ridgeline._training.space import valid_layouts

_ROUND = 2_000  # layouts, whose pricing takes about as long as the fixed cost of a prediction
_UNSAMPLED_GAIN = 1.04  # that a layout may have on the fastest sample of its group
_UNSAMPLED_MEMORY = 1.3  # and on the smallest


def _least(groups: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """For each group, the position of its least member, by the first key and then the next."""
    combined = np.zeros(groups.size)
    for key in keys:
        lowest = key.min()
        combined *= key.max() - lowest + 1
        combined += key - lowest
    least = np.full(groups.max() + 1, np.inf)
    np.minimum.at(least, groups, combined)
    return np.flatnonzero(combined == least[groups])


def _groups(*columns: np.ndarray) -> np.ndarray:
    """Numbers each run of equal rows."""
    return np.cumsum(np.r_[False, np.any([np.diff(column) != 0 for column in columns], axis=0)])


def _samples(layouts: Layout, groups: np.ndarray) -> np.ndarray:
    """For each micro-batch, the layouts that do the least extra work; and the one that holds the least."""
    chunks, size, sharding, recompute = map(
        np.asarray, (layouts.virtual_stages, layouts.micro_batch, layouts.sharding, layouts.recompute)
    )
    sized, near_zero1 = _groups(groups, size), np.abs(sharding - ZERO1)
    quick = [_least(sized, recompute, near_zero1, order, sharding) for order in (chunks, -chunks)]
    frugal = _least(groups, size, -recompute, np.where(sharding == HYBRID, 1, -sharding), chunks)
    return np.flatnonzero(np.bincount(np.concatenate([*quick, frugal])))


def pruned_search(job: TrainingJob, model: Model, cluster: Cluster, constants: Constants) -> Search:
    """Its ranking holds only the layouts that were priced."""
    setup = settle(job, model, cluster)
    layouts = valid_layouts(job, setup)
    groups = _groups(*map(np.asarray, (layouts.tp, layouts.pp, layouts.cp, layouts.ep)))
    chosen = np.arange(groups.size) if groups.size <= _ROUND else _samples(layouts, groups)
    found = scores(setup, layouts.take(chosen), constants)
    hope_s, least_share = np.full((2, groups.max() + 1), np.inf)
    np.minimum.at(hope_s, groups[chosen], found.step_s / _UNSAMPLED_GAIN)
    np.minimum.at(least_share, groups[chosen], np.where(found.fits, 0, found.score))
    roomy = least_share <= max(_UNSAMPLED_MEMORY, least_share.min())
    is_waiting = roomy[groups]
    is_waiting[chosen] = False
    waiting = np.flatnonzero(is_waiting)
    waiting = waiting[np.argsort(hope_s[groups[waiting]], kind="stable")]
    while (waiting := waiting[hope_s[groups[waiting]] < found.score[found.fits].min(initial=np.inf)]).size:
        taken, waiting = np.split(waiting, [max(_ROUND, chosen.size // 2)])
        chosen = np.concatenate([chosen, taken])
        found = LayoutScores(
            *map(np.concatenate, zip(found, scores(setup, layouts.take(taken), constants), strict=True))
        )
    simplest_first = np.argsort(chosen)
    found = LayoutScores(*(column[simplest_first] for column in found))
    return Search(job, setup, constants, *found.ranking(layouts.take(chosen[simplest_first])))
