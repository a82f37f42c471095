"""`validate` on runs at a fixed rate, on several replicas and on separate pools."""

import csv

import numpy as np
import pytest

import ridgeline
from ridgeline._cost.constants import default_constants
from ridgeline._fit.open_load import _predicted_rate, rate_at
from ridgeline._fit.runs import read_runs
from ridgeline._fit.serving_traffic import BenchmarkTraffic, RepeatedPrompts

RUN = {"engine": "vllm", "model": "llama-3.1-8b", "accelerator": "h100-sxm", "input_tokens": 1000}
RUN |= {"output_tokens": 100, "requests": 600}


@pytest.fixture
def table(tmp_path):
    def write(*changes):
        rows, path = [RUN | change for change in changes], tmp_path / "runs.csv"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            writer.writeheader()
            writer.writerows(rows)
        return path

    return write


@pytest.fixture
def predict(table):
    return lambda *changes: [row.get("predicted") or row["error"] for row in ridgeline.validate(table(*changes)).rows]


def test_replicas_share_the_rate(predict):
    even = {"arrivals": "even"}
    one, crowded, four = predict(
        even | {"rate_rps": 15}, even | {"rate_rps": 60}, even | {"rate_rps": 60, "replicas": 4, "requests": 2400}
    )
    assert (one["overloaded"], crowded["overloaded"], four["overloaded"]) == ("no", "yes", "no")
    assert four["tpot_ms"] == pytest.approx(one["tpot_ms"], rel=0.01)
    assert four["output_tokens_per_s"] == pytest.approx(4 * one["output_tokens_per_s"], rel=0.01)


def test_a_closed_loop_is_never_called_overloaded(predict):
    assert "overloaded" not in predict({"concurrency": 4, "requests": 8})[0]


def test_repeated_prompts_are_found_in_a_warm_cache_unless_it_is_off(predict):
    plain = {"rate_rps": 1, "requests": 50, "input_tokens": 4000}
    shared = plain | {"prefix_tokens": 3000, "prefix_groups": 5}
    none, prefix, whole, off = predict(
        plain, shared, shared | {"distinct_prompts": 20}, shared | {"prefix_caching": "No"}
    )
    assert whole["ttft_ms"] < prefix["ttft_ms"] < none["ttft_ms"] / 2
    assert off == none


def test_separate_pools_keep_prompts_out_of_the_decoding_batch(predict):
    load = {"concurrency": 64, "requests": 256, "lengths": "uniform"}
    apart = load | {"prefill_replicas": 1, "decode_replicas": 1}
    together, separate, counted, wider = predict(
        load, apart, load | {"prefill_replicas": 1, "replicas": 2}, apart | {"prefill_tp": 4}
    )
    assert separate["tpot_ms"] < together["tpot_ms"] / 1.5
    assert counted == separate
    assert wider["ttft_ms"] < separate["ttft_ms"]


def test_clients_of_separate_pools_are_let_in_one_at_a_time(predict):
    """Prompts this short never queue, so the n-th of one wave waits n turns, and the mean (n + 1) / 2."""
    apart = {"prefill_replicas": 1, "decode_replicas": 1, "input_tokens": 16, "output_tokens": 2}
    few, many = predict(apart | {"concurrency": 10, "requests": 10}, apart | {"concurrency": 110, "requests": 110})
    turn_ms = 1e3 * default_constants().get("serving.connect_s")
    assert many["ttft_ms"] - few["ttft_ms"] == pytest.approx(50 * turn_ms, rel=0.01)


@pytest.mark.parametrize("lengths", ["fixed", "uniform", "varied"])
def test_a_stated_spread_and_even_arrivals_are_what_is_sent(lengths):
    sizes = {"input_tokens": 1000, "input_sd": 300, "output_tokens": 100, "output_sd": 0}
    requests = BenchmarkTraffic(requests=5000, lengths=lengths, rate_per_s=4, even=True, **sizes).draw()
    assert (requests.input_tokens.mean(), requests.input_tokens.std()) == pytest.approx((1000, 300), rel=0.04)
    assert set(requests.output_tokens) == {100}
    assert np.diff(requests.arrival_s) == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_repeats_can_be_drawn(seed):
    dice = np.random.default_rng(seed)
    prefix, groups, distinct, count = (
        int(dice.choice(each)) for each in ([1, 50, 99], [1, 7, 500], [0, 3, 900], [1, 40])
    )
    repeats = RepeatedPrompts(prefix_tokens=prefix, groups=groups, distinct=distinct or None)
    traffic = BenchmarkTraffic(requests=count, input_tokens=99, output_tokens=5, lengths="varied", repeats=repeats)
    requests = traffic.draw()
    assert len(requests) == count + traffic.warm_up
    assert requests.input_tokens.min() >= prefix
    assert np.all(np.diff(requests.arrival_s) >= 0)


def test_the_rate_that_holds_a_target_by_hand():
    assert rate_at([1, 2, 3], [10, 12, 18], 15) == 2.5
    assert rate_at([1, 2, 3], [10, 12, 14], 15) is None
    # A step of 10 ms / (1 - rate / 10) takes 20 ms at 5 a second, past the last run.
    assert _predicted_rate([1, 2, 3], [10 / 0.9, 10 / 0.8, 10 / 0.7], 20) == pytest.approx(5)


def test_an_engine_that_bends_a_fifth_sooner_is_scored_so(table, predict):
    rates = [3, 8, 13, 18, 23]
    faster = predict(*({"rate_rps": 1.2 * rate, "arrivals": "even"} for rate in rates))
    sweep = [
        {"rate_rps": rate, "arrivals": "even", "sweep": "a", "tpot_ms": each["tpot_ms"], "overloaded": "no"}
        for rate, each in zip(rates, faster, strict=True)
    ]
    summary = ridgeline.validate(table(*sweep, {"rate_rps": 99, "tpot_ms": 1, "overloaded": "yes"})).summary
    assert summary["held_rate"]["error"] == pytest.approx(0.2, abs=0.02)
    assert summary["held_rate"]["overload_right"] == 1
    assert summary["tpot_ms"]["sources"][0]["runs"] == 5


def test_the_fits_tangent_has_the_pile_up_of_an_open_load(table):
    suite, (run,), _ = read_runs(table({"rate_rps": 22, "arrivals": "even"}))
    constants, name = default_constants(), "serving.matrix_speed@vllm"
    tangent = suite.linearise(run.setup, constants)
    slower = constants.with_values({name: 0.98 * constants.value(name)})
    moved = np.log(suite.predict([run.setup], slower)["tpot_ms"][0] / tangent.figures["tpot_ms"]) / np.log(0.98)
    assert tangent.leverage["tpot_ms"] > 2
    assert tangent.slopes["tpot_ms"][tangent.names.index(name)] == pytest.approx(moved, rel=0.35)


def test_a_lost_timestamp_is_named_and_not_scored(table):
    result = ridgeline.validate(table({"rate_rps": 1, "ttft_ms": -1e8, "output_tokens_per_s": 0.002, "tpot_ms": 8}))
    assert result.rows[0]["measured"] == {"tpot_ms": 8}
    assert "line 2: ttft_ms is negative" in result.warnings[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"router": "prefix-awar"}, "prefix-aware"),
        ({"arrivals": "bursty"}, "poisson"),
        ({"prefix_caching": "maybe"}, "yes or no"),
        ({"prefix_tokens": 1001}, "more than input_tokens"),
        ({"replicas": 2, "prefill_replicas": 2}, "at least one that decodes"),
        ({"replicas": 9, "prefill_replicas": 2, "decode_replicas": 2}, "plus decode_replicas"),
        ({"replicas": 10**9}, "the limit is 100,000"),
    ],
)
def test_a_bad_row_names_its_cause(predict, change, cause):
    assert cause in predict({"rate_rps": 1, "requests": 5}, {"rate_rps": 1} | change)[1]
