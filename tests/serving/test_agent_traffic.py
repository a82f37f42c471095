import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving.made_up import chat_costs, flat_costs, load_of, priced_of
from serving.oracle import tokens_of

import ridgeline
from ridgeline._serving.simulator.experiment import replica_capacity_per_s, simulate
from ridgeline._serving.simulator.fleet import Fleet, serve_requests
from ridgeline._serving.traffic.prefixes import PrefixTree
from ridgeline._serving.traffic.requests import draw_requests

# Prompts of 1,000, 2,100, 3,200 and 4,300 tokens: each turn adds 1,000 to an answer of 100.
SESSIONS = {"turns": 4, "input_tokens": 2650, "output_tokens": 100, "lengths": "fixed"}
BEST_HIT_SHARE = 1 - 1000 / 2650
PINNED = {"on": "h100", "tp": 1, "replicas": 1}


def hit_shares(replicas, router="round-robin", cache=1e9, offload_bytes=0):
    priced = replace(priced_of(chat_costs(kv_capacity_tokens=cache)), offload_bytes=offload_bytes)
    return simulate(Fleet(priced, replicas, router=router), load_of(rate=replicas, **SESSIONS), 3000).hit_shares


def alike(one, other):
    """How many items the two start with."""
    return max(length for length in range(min(len(one), len(other)) + 1) if one[:length] == other[:length])


@given(st.lists(st.lists(st.integers(0, 2), max_size=5), min_size=2, max_size=8))
def test_two_prompts_share_in_the_tree_what_their_blocks_share(blocks):
    tree = PrefixTree.of_blocks(blocks, 4, np.array([4 * len(each) + 1 for each in blocks]))
    for some in (tree, tree.pruned()):
        tokens = [tokens_of(some, int(node)) for node in some.prompt_node]
        for one, other in combinations(range(len(blocks)), 2):
            assert alike(tokens[one], tokens[other]) == 4 * alike(blocks[one], blocks[other])


def test_a_shared_prefix_is_held_once():
    load = load_of(offline=100, input_tokens=1000, output_tokens=1, shared_prefix=908)
    priced = priced_of(flat_costs(kv_capacity_tokens=5908))  # each request has 92 tokens and half a page of its own
    assert priced.cache_slots(load.shape) == 50
    assert serve_requests(Fleet(priced, 1), load.draw(100)).pools[0][0].tally.peak_sequences == 50
    assert priced_of(priced.costs, enable_prefix_caching=False).cache_slots(load.shape) == pytest.approx(5908 / 1008)


def test_a_stated_hit_rate_saves_prefill_and_no_memory():
    load, priced = load_of(rate=1, input_tokens=1000, prefix_hit_rate="70%", lengths="varied"), priced_of(chat_costs())
    assert simulate(Fleet(priced, 1), load, 500).hit_shares == pytest.approx((0.7, 0), abs=1e-3)
    assert priced.cache_slots(load.shape) == priced.cache_slots(load_of(rate=1, input_tokens=1000).shape)


@pytest.mark.parametrize("lengths", ["fixed", "varied"])
@pytest.mark.parametrize("replicas", [1, 50])
def test_sessions_have_the_stated_means(lengths, replicas):
    drawn = load_of(rate=20, **SESSIONS | {"lengths": lengths, "shared_prefix": 500}).draw(4000, 1, replicas)
    assert (drawn.input_tokens.mean(), drawn.output_tokens.mean()) == pytest.approx((2650, 100), rel=0.01)
    assert drawn.input_tokens.min() > 500
    assert (drawn.prefixes.node_tokens >= 0).all()


def test_a_sessions_turns_are_the_stated_gap_apart():
    drawn = load_of(rate=20, turn_gap="10s", **SESSIONS).draw(20_000)
    tree = drawn.prefixes
    follows = np.isin(tree.parent[tree.prompt_node], tree.answer_node)
    earlier = np.searchsorted(tree.answer_node, tree.parent[tree.prompt_node][follows])
    assert follows.mean() == pytest.approx(3 / 4, abs=0.02)
    assert (drawn.arrival_s[follows] - drawn.arrival_s[earlier]).mean() == pytest.approx(10, rel=0.03)
    assert drawn.input_tokens[follows] - drawn.input_tokens[earlier] == pytest.approx(1100, abs=5)


def test_sessions_hit_as_often_as_their_turns_meet_the_same_replica():
    # Turn k finds turn j's 1,100 j tokens if that was the last of them to go to its replica, one of four.
    found = sum(1100 * j * 0.25 * 0.75 ** (k - 1 - j) for k in range(1, 5) for j in range(1, k)) / 4
    assert hit_shares(4)[0] == pytest.approx(found / 2650, abs=0.025)
    assert hit_shares(1)[0] == pytest.approx(BEST_HIT_SHARE, abs=0.01)
    assert hit_shares(4, "prefix-aware")[0] == pytest.approx(BEST_HIT_SHARE, abs=0.02)


def test_the_host_keeps_what_a_small_cache_evicts():
    assert hit_shares(1, cache=20_000)[0] < 0.05  # 30 sessions take about 80,000 tokens
    found, from_host = hit_shares(1, cache=20_000, offload_bytes=200_000 * 327_680)
    assert found == pytest.approx(BEST_HIT_SHARE, abs=0.01)
    assert from_host > found - 0.05


def test_the_capacity_for_sessions_counts_the_sessions_that_it_would_bring():
    fleet = Fleet(priced_of(chat_costs(kv_capacity_tokens=200_000)), 1)  # about 70 sessions, or 2.4 requests a second
    alone = load_of(rate=0.1, input_tokens=2650, output_tokens=100, lengths="fixed")
    without_hits = replica_capacity_per_s(fleet, alone, "both")
    assert replica_capacity_per_s(fleet, load_of(rate=0.1, **SESSIONS), "both") == pytest.approx(without_hits, rel=0.1)
    assert replica_capacity_per_s(fleet, load_of(rate=0.1, turn_gap="2s", **SESSIONS), "both") > 1.4 * without_hits


def test_impossible_sessions_are_refused_with_what_would_do():
    with pytest.raises(ridgeline.InputError, match="at least 1,131"):
        load_of(rate=1, turns=10, input_tokens=1000, output_tokens=250)
    with pytest.raises(ridgeline.InputError, match="in the last of 10 turns"):
        load_of(rate=1, turns=10, input_tokens=100_000)


def test_varied_lengths_keep_their_mean_near_the_context():
    drawn = load_of(rate=1, input_tokens=100_000, output_tokens=1, lengths="varied").draw(2000)
    assert drawn.input_tokens.mean() == pytest.approx(100_000, rel=0.005)
    assert set(drawn.output_tokens) == {1}


def test_a_closed_loop_on_pools_of_their_own_is_paced_by_the_slower():
    decode = priced_of(flat_costs(0.01, 0.01, kv_bytes_per_token=1))
    prefill = priced_of(flat_costs(mixed_s=0.5, kv_bytes_per_token=1), tp=2, max_num_seqs=1)
    fleet = Fleet(decode, 3, 2, prefill=prefill)
    timings = serve_requests(fleet, draw_requests(400, 100, 11), clients=16).timings
    assert fleet.accelerators == 5
    assert 400 / timings.elapsed_s == pytest.approx(2 / 0.5, rel=0.01)
    assert timings.latency_s[16:].mean() == pytest.approx(16 / 4, rel=0.01)


def saved_log(tmp_path, rows):
    path = tmp_path / "log.jsonl"
    path.write_text(
        "".join(json.dumps({"time_s": n / 2, "output_tokens": 20} | row) + "\n" for n, row in enumerate(rows))
    )
    return path


def test_a_logs_cached_tokens_are_not_computed(tmp_path):
    path = saved_log(tmp_path, [{"prompt_tokens": 1000, "cached_tokens": 800 * (n % 2)} for n in range(40)])
    fleet = Fleet(priced_of(chat_costs()), 1)
    assert simulate(fleet, load_of(requests=path), 40, exact=True).hit_shares[0] == pytest.approx(0.4)
    assert simulate(fleet, load_of(requests=path, prefix_hit_rate=0), 40, exact=True).hit_shares[0] == 0


def test_the_size_of_a_hashed_block_is_read_from_the_log(tmp_path):
    path = saved_log(
        tmp_path, [{"input_tokens": 160, "hash_ids": [0, 1, 2, *range(10 * n, 10 * n + 7)]} for n in (1, 2)]
    )
    load = load_of(requests=path)
    assert load.shape.cached_tokens == 48 / 2
    assert "16 tokens" in load.log.warnings[-1]


def test_a_logs_tenants_get_results_and_do_not_change_the_verdict(tmp_path):
    names = ["007", "[bold]=SUM(A1)", "007", ""]
    rows = [{"input_tokens": 100 + 7900 * (n % 40 == 1)} for n in range(200)]
    ask = PINNED | {"ttft": "100ms"}
    plain = ridgeline.serve("llama-3.1-8b", requests=saved_log(tmp_path, rows), **ask).options[0]
    path = saved_log(tmp_path, [row | {"tenant": names[n % 4]} for n, row in enumerate(rows)])
    answer = ridgeline.serve("llama-3.1-8b", requests=path, **ask)
    split = answer.options[0]
    assert f"not for {names[1]} alone" in answer.alerts[0] and "tenants (tenant)" in " ".join(str(answer).split())
    assert (split.meets_targets, split.ttft_s) == (True, plain.ttft_s)
    seen = {each.name: (round(each.requests_per_s, 6), each.meets_targets) for each in split.tenants}
    assert seen == {"007": (1, True), "(no name)": (0.5, True), names[1]: (0.5, False)}
    named = ridgeline.serve("llama-3.1-8b", requests=path, tenant=[{"name": names[1]}], **ask).options[0]
    assert [target.tenant for target in named.missed_targets] == [names[1]]


def test_small_tenants_merge_and_an_unknown_one_is_refused(tmp_path):
    path = saved_log(tmp_path, [{"input_tokens": 10, "customer": f"c{n}" if n % 2 else "acme"} for n in range(100)])
    streams = load_of(requests=path).streams
    assert (len(streams), streams[0].name, streams[-1].name) == (16, "acme", "(others)")
    assert sum(each.rate_per_s for each in streams) == pytest.approx(2)
    with pytest.raises(ridgeline.InputError, match="acme"):
        load_of(requests=path, tenant="acne:ttft=1s")
