"""What the refit stored, and the rules by which it fits."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from ridgeline._cost.constants import default_constants
from ridgeline._fit.ranges import fit_range
from ridgeline._fit.record import read_record
from ridgeline._fit.refit import fit_area, probes, refit, runs_digest, unfitted
from ridgeline._fit.runs import BUNDLED, SUITES, bundled_runs
from ridgeline._fit.scoring import Score
from ridgeline._fit.suite import MeasuredRun, Suite

STALE = "The stored left-out scores are stale. Run `make refit`, or `make rescore` after a small change in pricing."


def sources_of(table):
    with (BUNDLED / f"{table}.csv").open(encoding="utf-8", newline="") as file:
        return {row["source"] for row in csv.DictReader(file)}


def is_current(record, suite, runs):
    now = probes(suite, runs, record.held_out_values)
    stored = {column: pytest.approx(values, rel=1e-3) for column, values in record.probes.items()}
    return now == stored and record.runs == runs_digest(runs)


@pytest.mark.parametrize("name", SUITES)
def test_the_stored_left_out_scores_are_those_of_todays_code_and_runs(name):
    record, (suite, runs) = read_record(name), bundled_runs(name)
    assert record.held_out and is_current(record, suite, runs), STALE


def test_a_change_in_the_runs_or_of_one_percent_in_pricing_makes_them_stale(monkeypatch):
    record, (suite, runs) = read_record("vision"), bundled_runs("vision")
    assert not is_current(record, suite, runs[:-1])
    monkeypatch.setitem(default_constants().values, "software.part_speed", 0.99)
    assert not is_current(record, suite, runs)


@pytest.mark.parametrize(
    ("name", "column", "most"),
    [
        ("training", "step_s", 0.115),
        ("training", "peak_memory_gib", 0.080),
        ("collectives", "time_us", 0.18),
        ("vision", "samples_per_s", 0.176),
        ("serving", "output_tokens_per_s", 0.124),
        ("serving", "tpot_ms", 0.125),
        ("serving", "ttft_ms", 0.305),
        ("serving", "power_w", 0.264),
    ],
)
def test_left_out_errors_are_within_a_point_of_the_first_release(name, column, most):
    later = {*sources_of("open_load"), *sources_of("pools")}  # that release was not scored on these
    assert Score(column, [row for row in read_record(name).held_out[column] if row.source not in later]).error <= most


def made_up(slowdown_by_source):
    """Each run is a launch, a slowdown across nodes, and a fixed cost too small to see."""

    def predict(setups, constants):
        launches, network_s = np.array(setups).T
        host_s = launches * constants.get("training.launch_s") + 1e-6 * constants.get("training.step_overhead_s")
        return {"step_s": host_s + network_s * constants.get("training.network_slowdown")}

    suite = Suite(name="made up", areas=("training.",), scatter={"step_s": 0.02}, predict=predict, group=lambda _: 0)
    runs = [
        MeasuredRun("", source, {"step_s": launches * 9e-5 + network_s * slowdown}, (launches, network_s))
        for source, slowdown in slowdown_by_source.items()
        for launches in (1e3, 1e4, 1e5)
        for network_s in (0.0, 0.1, 1.0, 10.0)
    ]
    return suite, runs


def test_a_value_that_changes_no_error_is_dropped_and_one_that_does_is_kept():
    record = refit(*made_up({"a": 1.1, "b": 1.1, "c": 1.1}), hold_out=False)
    assert "training.step_overhead_s" in record.dropped and "training.step_overhead_s" not in record.values
    assert record.values["training.launch_s"] == pytest.approx(9e-5, rel=0.01)


def test_one_sources_slow_network_stays_with_that_source():
    record = refit(*made_up({"a": 1.1, "b": 1.1, "faulty": 5.0}), hold_out=True)
    for values in (record.values, *record.held_out_values.values()):
        assert values.get("training.network_slowdown", 1.1) < 1.25
        assert values["training.launch_s"] == pytest.approx(9e-5, rel=0.01)
        assert not [name for name in values if "faulty" in name]


def test_a_cluster_departs_from_its_own_profile_and_one_slow_cluster_moves_that_little():
    def predict(setups, constants):
        return {"time_us": 1e6 * np.ones(len(setups)) * constants.get("collectives.network_call_s", setups[0])}

    suite = Suite(name="made up", areas=("collectives.",), scatter={"time_us": 0.08}, predict=predict, group=str)
    clusters = {"a": ("infiniband", 3), "b": ("roce", 250), "c": ("efa", 25), "d": ("efa", 25), "e": ("roce", 3)}
    runs = [MeasuredRun("", name, {"time_us": us}, kind) for name, (kind, us) in clusters.items() for _ in range(20)]
    constants = unfitted(suite).with_values(fit_area(suite, runs))
    assert constants.get("collectives.network_call_s", "roce") == pytest.approx(3e-6, rel=0.1)
    assert constants.get("collectives.network_call_s", "efa") == pytest.approx(25e-6, rel=0.1)
    assert constants.value("collectives.network_call_s@efa@#c") == pytest.approx(25e-6, rel=0.02)


def test_waiting_widens_a_range_only_for_runs_that_were_slow():
    waiting = np.tile([0.0, 0.25, 0.5, 1.0], 5)
    runs = [MeasuredRun("", "a", {"step_s": np.exp(np.hypot(0.1, 0.6 * share**2))}, setup=1) for share in waiting]
    predicted = {"step_s": np.ones(len(runs)), "waiting_share": waiting}
    found = fit_range(runs, predicted, "step_s", waiting_widths=(0, 0.3, 0.6, 0.9))
    assert found == pytest.approx({"ranges.step_s": 0.1, "ranges.waiting": 0.6})
    fast = [replace(run, measured={"step_s": 1 / run.measured["step_s"]}) for run in runs]
    assert fit_range(fast, predicted, "step_s", waiting_widths=(0, 0.3, 0.6, 0.9))["ranges.waiting"] == 0
