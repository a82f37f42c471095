"""What five runs of your own are worth. Exits 1 unless the error falls on average in each table.

python benchmarks/calibration.py [TABLE...] [--draws N] [--runs N]

For each source with 30 rows or more: the constants are fitted without it, calibrated on five of its runs, and scored
on the rest. Where its runs cross several networks, as `calibrate` warns against, the five and the rest are of one of
them. Each figure is the mean, over random draws of the five, of the median absolute error on the rest.
"""

import argparse
import sys
from collections import Counter
from itertools import cycle, islice

import numpy as np

from ridgeline._fit.calibration.screen import fitted_columns
from ridgeline._fit.calibration.trial import try_calibration
from ridgeline._fit.refit import fit_area, unfitted
from ridgeline._fit.runs import bundled_runs
from ridgeline._fit.scoring import FEWEST_RUNS, score
from ridgeline._fit.suite import predict_runs

TABLES = ("training", "serving", "collectives")
LEAST_ROWS = 30
HARM = 0.01  # a rise in the error, in points


def draw_errors(suite, runs, constants, before, chosen):
    """For each column, the error on the other runs before and after calibrating on the chosen ones."""
    values = try_calibration(suite, [runs[index] for index in chosen], constants).values
    others = np.setdiff1d(np.arange(len(runs)), chosen)
    rest = [runs[index] for index in others]
    was = {column: cells[others] for column, cells in before.items()}
    now = predict_runs(suite, rest, constants.with_values(values)) if values else was
    return {
        column: (found.error, score(rest, now, column).error)
        for column in filter(suite.scatter.get, suite.scatter)
        if (found := score(rest, was, column)) and found.sources[0].runs >= FEWEST_RUNS
    }


def clusters(suite, runs, fewest):
    networks = {suite.machine(run.setup) for run in runs if suite.on_a_network(run.setup)}
    apart = [[run for run in runs if suite.machine(run.setup) == each] for each in sorted(networks)]
    return [each for each in apart if len(each) >= fewest] if len(networks) > 1 else [runs]


def source_errors(suite, runs, source, options):
    others = [run for run in runs if run.source != source]
    constants = unfitted(suite).with_values(fit_area(suite, others))
    own = [run for run in runs if run.source == source and run.setup and fitted_columns(suite, run)]
    random, draws = np.random.default_rng(options.seed), []
    for cluster in islice(cycle(clusters(suite, own, options.runs + FEWEST_RUNS)), options.draws):
        chosen = random.choice(len(cluster), options.runs, replace=False)
        draws.append(draw_errors(suite, cluster, constants, predict_runs(suite, cluster, constants), chosen))
    return {column: np.array([draw[column] for draw in draws if column in draw]) for column in next(iter(draws), ())}


def print_row(label, pairs):
    (before, after), worse = pairs.mean(axis=0), np.sum(pairs[:, 1] > pairs[:, 0] + HARM)
    print(f"{label:60}{before:>7.1%}{after:>7.1%}{after / before:>7.2f}{f'{worse}/{len(pairs)}':>8}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES, metavar="TABLE")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options, falls = parser.parse_args(), True
    for table in options.tables:
        suite, runs = bundled_runs(table)
        print(f"\n{table:60}{'before':>7}{'after':>7}{'ratio':>7}{'worse':>8}")
        by_column = {}
        for source, rows in sorted(Counter(run.source for run in runs).items()):
            for column, pairs in source_errors(suite, runs, source, options).items() if rows >= LEAST_ROWS else ():
                print_row(f"{source} {column}", pairs)
                by_column.setdefault(column, []).append(pairs)
        for column, found in by_column.items():
            print_row(f"mean {column}", np.vstack(found))
        before, after = np.mean([np.vstack(found).mean(axis=0) for found in by_column.values()], axis=0)
        falls &= after < before
    sys.exit(0 if falls else 1)


if __name__ == "__main__":
    main()
