import sys
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from serving.made_up import chat_costs, flat_costs, load_of, priced_of
from serving.oracle import Oracle, OraclePool, run_oracle, run_oracle_fleet, sequences_of

from ridgeline._serving.engine.replica import Batching
from ridgeline._serving.simulator.batcher import Batcher
from ridgeline._serving.simulator.benchmark import run_replica
from ridgeline._serving.simulator.compiled import SOURCES
from ridgeline._serving.simulator.fleet import Fleet, serve_requests
from ridgeline._serving.simulator.percentiles import percentiles
from ridgeline._serving.simulator.prefill_scheduler import PrefillScheduler
from ridgeline._serving.simulator.prefix_cache import HostTier
from ridgeline._serving.simulator.routing import run_closed, run_open
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.traffic.prefixes import PrefixTree
from ridgeline._serving.traffic.requests import Requests, draw_requests


def requests_of(*rows, **more):
    arrival_s, prompt, output = zip(*rows, strict=True)
    columns = {"input_tokens": np.array(prompt), "output_tokens": np.array(output)}
    return Requests(arrival_s=np.array(arrival_s, dtype=float), **columns, **more)


BATCHINGS = st.builds(
    Batching,
    max_num_seqs=st.sampled_from([1, 3, 64]),
    max_num_batched_tokens=st.sampled_from([8, 100, 2048]),
    enable_chunked_prefill=st.booleans(),
    enable_prefix_caching=st.booleans(),
    mixes_phases=st.booleans(),
    reserves_output=st.booleans(),
)
COSTS = st.builds(
    lambda capacity, *parts: chat_costs(kv_capacity_tokens=capacity, **{k: v for p in parts for k, v in p.items()}),
    st.sampled_from([300, 700, 1200, 1e6]),
    st.sampled_from([{}, {"window": 64, "window_token_s": 3e-6, "window_pair_s": 1e-7, "window_cache_share": 0.5}]),
    st.sampled_from([{}, {"tokens_per_sequence": 4, "accepted_per_step": 2.25}]),
    st.sampled_from(
        [{}, {"state_tokens": 40, "front_end_token_s": 1.7e-4, "cached_token_s": 1.3e-5, "request_s": 2e-3}]
    ),
)


def chats_of(requests, chats, block_tokens):
    """Requests of one chat start alike, and all share their first block."""
    pairs = zip(chats.tolist(), requests.input_tokens.tolist(), strict=True)
    blocks = [[(chat if depth else 0, depth) for depth in range(prompt // block_tokens)] for chat, prompt in pairs]
    return replace(requests, prefixes=PrefixTree.of_blocks(blocks, block_tokens, requests.input_tokens))


def traffic_of(kind, rate, clients, seed):
    random, load = np.random.default_rng(seed), {"concurrency": clients} if clients else {"rate": rate or 1000}
    requests = draw_requests(30, 80, 40, "varied", None if clients else rate, seed)
    if kind == "chats":
        requests = chats_of(requests, random.integers(0, 4, 30), 24)
    elif kind == "stated":
        requests = replace(requests, cached_tokens=random.integers(0, 100, 30))
    elif kind == "sessions":
        lengths = {"input_tokens": 110, "output_tokens": 20, "lengths": "varied", "shared_prefix": 20 + seed % 9}
        gap = {} if clients else {"turn_gap": f"{4 / load['rate']}s"}
        requests = load_of(turns=4, seed=seed, **lengths, **load, **gap).draw(30)
    return replace(requests, priority=random.integers(0, 3, 30)) if seed % 2 else requests


KINDS = st.sampled_from(["plain", "stated", "chats", "sessions"])
RATES, CLIENTS, SEEDS = st.sampled_from([None, 2, 30]), st.sampled_from([None, 7]), st.integers(0, 10_000)


@settings(max_examples=200)
@given(COSTS, BATCHINGS, KINDS, RATES, CLIENTS, st.sampled_from([None, (400, 3e-5), (5000, 3e-5)]), SEEDS)
def test_the_fast_scheduler_agrees_with_the_oracle(costs, batching, kind, rate, clients, host, seed):
    requests = traffic_of(kind, rate, clients, seed)
    fast = Scheduler(requests, costs, batching, host=host and HostTier(*host))
    run_closed(fast, 1, clients) if clients else run_open(fast, 1)
    slow = run_oracle(requests, costs, batching, clients, host)
    np.testing.assert_allclose([fast.sent_s, fast.first_token_s, fast.last_token_s], slow, rtol=1e-9)


@settings(max_examples=80)
@given(COSTS, BATCHINGS, KINDS, RATES, CLIENTS, st.sampled_from([None, (400, 3e-5)]), SEEDS)
def test_a_pool_that_only_reads_prompts_agrees_with_the_whole_scheduler(
    costs, batching, kind, rate, clients, host, seed
):
    requests = traffic_of(kind, rate, clients, seed).unanswered()
    lean, whole = (
        each(requests, costs, batching, host=host and HostTier(*host)) for each in (PrefillScheduler, Scheduler)
    )
    for pool in (lean, whole):
        run_closed(pool, 1, clients) if clients else run_open(pool, 1)
    for column in ("sent_s", "first_token_s", "last_token_s", "hit_tokens", "host_hit_tokens"):
        np.testing.assert_allclose(getattr(lean, column), getattr(whole, column), rtol=1e-9)
    assert vars(lean.tally) == pytest.approx(vars(whole.tally))


@settings(max_examples=80)
@given(
    st.tuples(COSTS, BATCHINGS, st.integers(1, 3)),
    st.one_of(st.none(), st.tuples(COSTS, BATCHINGS, st.integers(1, 2))),
    st.sampled_from(["round-robin", "least-loaded", "prefix-aware"]),
    *(KINDS, RATES, CLIENTS, SEEDS),
)
def test_routers_and_separate_pools_agree_with_the_oracle(decode, prefill, router, kind, rate, clients, seed):
    assume(prefill or not clients or kind == "sessions")  # otherwise each client keeps to a lane
    requests, (costs, batching, lanes) = traffic_of(kind, rate, clients, seed), decode
    assume(router != "prefix-aware" or (prefill or decode)[1].enable_prefix_caching)
    fleet, link_s = Fleet(priced_of(costs, **vars(batching)), lanes, router=router), None
    pools = [OraclePool([Oracle(costs, batching) for _ in range(lanes)], router, sequences_of(requests, batching))]
    if prefill:
        # Other speeds, so that the two pools never act at the very same instant.
        own_costs, own_limits, readers = replace(prefill[0], mixed_s=prefill[0].mixed_s * 0.937), *prefill[1:]
        fleet = Fleet(fleet.priced, lanes + readers, readers, router, priced_of(own_costs, tp=2, **vars(own_limits)))
        link_s = fleet.prefill.transfer_s[0], fleet.priced.transfer_s[1]  # one accelerator takes what two send
        read = sequences_of(requests, own_limits, answered=False)
        decoders = [Oracle(costs, replace(batching, mixes_phases=True), prefilled=True) for _ in range(lanes)]
        pools = [
            OraclePool([Oracle(own_costs, own_limits) for _ in range(readers)], router, read),
            OraclePool(decoders, router.replace("prefix-aware", "least-loaded"), pools[0].sequences),
        ]
    fast = serve_requests(fleet, requests, clients).timings
    slow = run_oracle_fleet(requests, pools, clients, link_s)
    np.testing.assert_allclose([fast.sent_s, fast.first_token_s, fast.last_token_s], slow, rtol=1e-9)


@pytest.fixture(scope="module")
def plain():
    """The schedulers as Python runs them, by name."""
    if sys.modules[Scheduler.__module__].__file__.endswith(".py"):
        pytest.skip("the schedulers are not compiled")
    with pytest.MonkeyPatch.context() as patch:
        for source in SOURCES:
            spec = spec_from_file_location(f"ridgeline._serving.simulator.{source.stem}", source)
            patch.setitem(sys.modules, spec.name, module := module_from_spec(spec))
            spec.loader.exec_module(module)
    return vars(module)


@settings(max_examples=400)
@given(
    st.sampled_from(["both", "prefill", "decode"]),
    st.sampled_from([(1, "round-robin"), (3, "least-loaded"), (2, "prefix-aware")]),
    *(COSTS, BATCHINGS, KINDS, RATES, CLIENTS, st.sampled_from([None, (400.5, 3e-5)]), SEEDS),
)
def test_compiled_schedulers_agree_with_their_source_to_the_bit(
    plain, phase, routing, costs, batching, kind, rate, clients, host, seed
):
    requests, compiled = traffic_of(kind, rate, clients, seed), Scheduler
    costs = replace(costs, kv_capacity_tokens=costs.kv_capacity_tokens + seed / 9973)
    if phase == "prefill":
        requests, compiled = requests.unanswered(), PrefillScheduler
    pools = [
        each(requests, costs, batching, phase == "decode", host and HostTier(*host))
        for each in (compiled, plain[compiled.__name__])
    ]
    for pool in pools:
        run_closed(pool, routing[0], clients) if clients else run_open(pool, *routing)
    for column in ("sent_s", "first_token_s", "last_token_s", "hit_tokens", "host_hit_tokens", "lane_of"):
        np.testing.assert_array_equal(*(getattr(pool, column) for pool in pools))
    assert pools[0].tally == pools[1].tally


@pytest.mark.parametrize("count", [1, 2, 7, 601])
def test_percentiles_are_numpys(count):
    values, percents = np.random.default_rng(count).exponential(size=count), (0, 50, 95, 99.9, 100)
    assert percentiles(values, *percents) == pytest.approx(np.percentile(values, percents), rel=1e-12)


def test_a_prompt_is_read_in_chunks_while_another_request_decodes():
    outcome = run_replica(requests_of((0, 10, 50), (0.105, 250, 1)), flat_costs(), Batching(max_num_batched_tokens=101))
    # The second waits for the step that ends at 0.11 s, and then takes chunks of 100, 100 and 50.
    assert outcome.first_token_s == pytest.approx([0.1, 0.41])
    assert outcome.last_token_s[0] == pytest.approx(0.1 + 3 * 0.1 + 46 * 0.01)
    assert (outcome.work.mixed_iterations, outcome.work.decode_iterations) == (4, 46)
    assert (outcome.work.prompt_tokens, outcome.work.decode_sequences) == (260, 46)


def test_the_later_request_is_preempted_and_recomputed():
    pool = Scheduler(requests_of((0, 92, 61), (0, 92, 61)), flat_costs(kv_capacity_tokens=260), Batching())
    run_open(pool, 1)
    # Each starts with 100 tokens, so the cache is full after 30 steps.
    assert pool.last_token_s == pytest.approx([0.1 + 0.6, 0.7 + 0.1 + 0.29])
    assert (pool.tally.preemptions, pool.tally.prompt_tokens) == (1, 92 + 92 + 92 + 31)
    assert pool.tally.peak_held_tokens == 260


def test_a_cached_prefix_is_not_computed_again():
    requests = requests_of((0, 1024, 1), (1, 1100, 1), prefixes=PrefixTree.common(2, 1024))
    assert run_replica(requests, flat_costs(), Batching()).work.prompt_tokens == 1024 + 76
    assert run_replica(requests, flat_costs(), Batching(enable_prefix_caching=False)).work.prompt_tokens == 2124


@pytest.mark.parametrize("lengths", ["fixed", "varied"])
def test_one_sequence_at_a_time_waits_as_pollaczek_and_khinchine_say(lengths):
    requests = draw_requests(40_000, 100, 41, lengths, rate=1.2)
    service_s = 0.1 + 0.01 * (requests.output_tokens - 1)
    wait_s = 1.2 * (service_s**2).mean() / (2 * (1 - 1.2 * service_s.mean()))
    outcome = run_replica(requests, flat_costs(), Batching(max_num_seqs=1))
    assert outcome.ttft_s.mean() - 0.1 == pytest.approx(wait_s, rel=0.06)


def test_four_slots_with_exponential_answers_wait_as_erlang_says():
    output = np.random.default_rng(1).geometric(1 / 10_000, 40_000)
    requests = replace(draw_requests(40_000, 1, 1, rate=2.4), output_tokens=output)
    outcome = run_replica(requests, flat_costs(1e-4, 1e-4), Batching(max_num_seqs=4))
    queueing = 2.4**4 / 24 / (1 - 0.6)
    chance = queueing / (1 + 2.4 + 2.4**2 / 2 + 2.4**3 / 6 + queueing)
    assert outcome.ttft_s.mean() == pytest.approx(chance / (4 - 2.4), rel=0.08)
    assert np.percentile(outcome.ttft_s, 95) == pytest.approx(np.log(chance / 0.05) / (4 - 2.4), rel=0.08)


@pytest.mark.parametrize("lanes", [1, 3])
def test_a_closed_loop_obeys_littles_law(lanes):
    outcome = run_replica(draw_requests(4000, 500, 100, "uniform"), chat_costs(lanes=lanes), Batching(), clients=12)
    assert 4000 / outcome.elapsed_s * outcome.latency_s.mean() == pytest.approx(12, rel=0.01)


def test_a_batcher_of_one_is_an_m_d_1_queue():
    pool = Batcher(draw_requests(40_000, 1, 1, rate=60), np.array([0.01]))
    run_open(pool, 1)
    assert (pool.last_token_s - pool.sent_s).mean() == pytest.approx(0.01 + 0.6 * 0.01 / (2 * 0.4), rel=0.03)


def test_a_batcher_takes_all_that_waits_up_to_its_limit():
    pool = Batcher(requests_of((0, 1, 1), (0.1, 1, 1), (0.2, 1, 1), (0.3, 1, 1)), np.array([1.0, 1.5]))
    run_open(pool, 1)
    assert pool.last_token_s == pytest.approx([1, 2.5, 2.5, 3.5])
    closed = Batcher(draw_requests(6, 1, 1), np.array([1.0, 1.5]))
    run_closed(closed, 1, clients=2)
    assert closed.last_token_s == pytest.approx([1.5, 1.5, 3, 3, 4.5, 4.5])


def routed(requests, lanes, router, costs=None, batching=None):
    pool = Scheduler(requests, costs or chat_costs(), batching or Batching())
    run_open(pool, lanes, router)
    return pool


def test_the_least_loaded_router_avoids_the_busy_lane():
    requests = requests_of((0, 10, 1000), (1, 10, 2), (2, 10, 2), (3, 10, 2))
    arguments = flat_costs(), Batching(max_num_seqs=1)
    assert routed(requests, 2, "round-robin", *arguments).first_token_s == pytest.approx([0.1, 1.1, 10.19, 3.1])
    assert routed(requests, 2, "least-loaded", *arguments).first_token_s == pytest.approx([0.1, 1.1, 2.1, 3.1])


def test_a_lane_that_is_watched_runs_as_it_would_alone():
    requests = draw_requests(300, 500, 100, "varied", rate=20)
    dealt = []

    class Recording(Scheduler):
        def lane(self, inbox, on_finish):
            mine = []
            dealt.append(mine)
            return super().lane(inbox, lambda request, at_s: (mine.append(request), on_finish(request, at_s)))

    pool = Recording(requests, chat_costs(), Batching())
    run_open(pool, 11, "least-loaded")
    assert sorted(request for mine in dealt for request in mine) == list(range(300))
    for mine in map(np.sort, dealt):
        alone = run_replica(requests.take(mine), chat_costs(), Batching())
        assert pool.last_token_s[mine] == pytest.approx(alone.last_token_s)


def test_the_prefix_aware_router_finds_what_the_others_evict():
    chats = np.random.default_rng(0).integers(0, 40, 2000)
    requests = replace(draw_requests(2000, 2100, 20, rate=10), prefixes=PrefixTree.of_levels([(chats, 2048)]))
    costs = chat_costs(kv_capacity_tokens=30_000)  # 14 of the 40 chats
    hits = {router: routed(requests, 4, router, costs).hit_tokens.sum() for router in ("round-robin", "prefix-aware")}
    assert hits["round-robin"] / (2000 * 2048) == pytest.approx(14 / 40, abs=0.04)
    assert hits["prefix-aware"] / (2000 * 2048) > 0.9
