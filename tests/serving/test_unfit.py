"""Why no fleet serves, as figures and as words."""

import json

import pytest

from ridgeline import serve


def unfit(model, **asked):
    result = serve(model, offline=4, lengths="fixed", **asked)
    (entry,) = json.loads(result.to_json())["unfit"]
    assert entry["reason"] in " ".join(str(result).split())
    return entry["refusal"], entry["reason"]


def test_weights_that_do_not_fit_are_given_in_bytes():
    refusal, reason = unfit("llama-3.1-70b", on="h100", tp=1, pp=1)
    assert (refusal["code"], refusal["accelerators"]) == ("weights", 1)
    assert refusal["weights_bytes"] == pytest.approx(2 * 70.55e9, rel=0.01)
    assert refusal["remedies"] == ["more-ranks", "lower-precision"] and "a larger tp or pp" in reason


def test_a_request_that_one_cache_cannot_hold_is_given_in_tokens():
    refusal, reason = unfit("llama-3.1-8b", on="rtx-4090,h100", tp=1, pp=1, input_tokens=100_000, output_tokens=10)
    assert (refusal["code"], refusal["request_tokens"]) == ("length", 100_010)
    assert 0 < refusal["cache_tokens"] < (24 * 2**30 - 16e9) / 2**17 and "100,010 tokens" in reason


def test_an_engine_for_another_vendor_is_named():
    refusal, _ = unfit("llama-3.1-8b", on="mi300x,h100", engine="trtllm", tp=1, pp=1)
    assert (refusal["code"], refusal["engine"]) == ("engine", "trtllm")


def test_a_target_that_only_routing_by_prefix_reaches_says_so_under_the_verdict():
    sessions = {"rate": 2, "input_tokens": 20_000, "turns": 8, "turn_gap": "20s", "ttft": "2s", "simulate": 1000}
    pinned = {"tp": 2, "pp": 1, "pools": "shared", "max_num_seqs": 256, "max_num_batched_tokens": 8192}
    result = serve("qwen3-32b", on="h200", **sessions, **pinned)
    assert result.nearest_miss and "--router prefix-aware" in result.alerts[0]
    assert "Assumed: answers of 250 tokens" in str(result)
