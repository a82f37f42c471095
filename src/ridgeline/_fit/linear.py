"""Stands in for runs that are slow to predict with their tangents, so that a fit needs few real predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ridgeline._cost.constants import Constants
from ridgeline._fit.suite import Linear, MeasuredRun, Predicted, Suite


def _predict(tangents: Sequence[Linear], constants: Constants) -> Predicted:
    names = tangents[0].names
    values = np.hstack(np.broadcast_arrays(*(np.atleast_2d(constants.get(name)) for name in names)))
    moves = np.log(values / tangents[0].values)
    return {
        column: np.array([tangent.figures.get(column, np.nan) for tangent in tangents])
        * np.exp(moves @ np.array([tangent.slopes[column] for tangent in tangents]).T)
        for column in tangents[0].slopes
    }


def _unmagnified(run: MeasuredRun, tangent: Linear) -> MeasuredRun:
    """With each error and its slopes divided by the leverage, which leaves the best constants where they are."""
    measured, slopes = dict(run.measured), dict(tangent.slopes)
    for column, leverage in tangent.leverage.items():
        slopes[column] = slopes[column] / leverage
        if column in measured and (figure := tangent.figures.get(column)):
            measured[column] = figure * (float(measured[column]) / figure) ** (1 / leverage)
    return replace(run, measured=measured, setup=replace(tangent, slopes=slopes))


def stand_in(suite: Suite, runs: Sequence[MeasuredRun], constants: Constants) -> tuple[Suite, Sequence[MeasuredRun]]:
    """A suite and runs to fit on, which are exact at `constants`. A suite that is quick to predict is its own."""
    if suite.linearise is None:
        return suite, runs
    tangents = [_unmagnified(run, suite.linearise(run.setup, constants)) for run in runs if run.setup is not None]
    return replace(suite, predict=_predict, group=lambda each: each.names, linearise=None), tangents
