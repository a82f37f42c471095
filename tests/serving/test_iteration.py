"""Iteration costs against hand calculations, the graph priced directly, and a Monte Carlo router."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeline._base.errors import InputError
from ridgeline._base.units import GIB
from ridgeline._cost.constants import default_constants
from ridgeline._cost.graph.feed_forward import experts_touched
from ridgeline._cost.network.collectives import collective_s
from ridgeline._cost.network.direct import direct_all_reduce_s, has_direct_all_reduce
from ridgeline._serving.engine import capacity, confidence
from ridgeline._serving.engine.iteration import accepted_per_step, forward_costs, replica_costs, replica_usage
from ridgeline._serving.engine.passes import Runner
from ridgeline._serving.engine.profiles import ENGINES, default_batching, engine_of, find_engine, running_precision
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.simulator import request_work
from ridgeline._serving.simulator.benchmark import run_replica
from ridgeline._serving.traffic.requests import draw_requests
from ridgeline._spec.catalog import accelerators, build_cluster, find_node
from ridgeline._spec.models import catalog_configs, load_model
from ridgeline._spec.precision import PRECISIONS

CONSTANTS = default_constants()
LLAMA_TOKEN_BYTES = 32 * 2 * 8 * 128 * 2  # layers x key and value x heads x head size x bytes
H100_BYTES_PER_S, H100_FLOPS_PER_S = 3.35e12, 989e12


def replica_of(model="llama-3.1-8b", on="h100-sxm", precision="bf16", **settings):
    return Replica(model=load_model(model), node=find_node(on), precision=PRECISIONS[precision], **settings)


def costs_of(*names, **settings):
    replica = replica_of(*names, **settings)
    return replica_costs(replica, default_batching(replica), CONSTANTS)


def step_s(costs, sequences, context):
    reads_s = sequences * request_work.first_read_s(costs, context, 0)
    return float(request_work.look_up(costs.sequences, costs.decode_s, sequences) + reads_s)


def test_one_sequence_decodes_a_little_slower_than_its_weights_can_be_read():
    roofline_s = (8.03e9 - 128256 * 4096) * 2 / H100_BYTES_PER_S
    assert 1.15 < step_s(costs_of(), 1, 128) / roofline_s < 1.7


def test_a_long_prompt_runs_near_the_arithmetic_peak():
    costs, tokens = costs_of(), 8192
    flops = 2 * 6.98e9 * tokens + 32 * 4 * 4096 * tokens**2 / 2
    spent_s = request_work.look_up(costs.tokens, costs.mixed_s, tokens) + request_work.pairs_s(costs, tokens)
    assert 0.5 < flops / spent_s / H100_FLOPS_PER_S < 0.8


def test_a_cached_token_costs_its_bytes():
    costs = costs_of()
    assert costs.kv_bytes_per_token == LLAMA_TOKEN_BYTES
    assert 0.7 < LLAMA_TOKEN_BYTES / costs.cached_token_s / H100_BYTES_PER_S < 1
    assert costs_of(kv_precision=PRECISIONS["fp8"]).cached_token_s == pytest.approx(costs.cached_token_s / 2, rel=0.02)


def test_tensor_ranks_share_grouped_heads_but_each_holds_the_whole_latent():
    assert costs_of(tp=8).cached_token_s == pytest.approx(costs_of().cached_token_s / 8)
    assert capacity.cache_shape(replica_of("deepseek-r1", tp=8)).token_bytes == 61 * 576 * 2


def test_windowed_layers_stop_reading_and_holding_at_their_window():
    costs = costs_of("gpt-oss-120b", precision="mxfp4")  # every other layer sees 128 tokens
    assert (costs.window, costs.window_cache_share) == (128, pytest.approx(0.5))
    assert costs.window_token_s == pytest.approx(costs.cached_token_s, rel=0.05)


@pytest.mark.parametrize(
    ("model", "precision"), [("llama-3.1-70b", "fp8"), ("gpt-oss-120b", "mxfp4"), ("deepseek-r1", "fp8")]
)
def test_the_tables_agree_with_the_graph_priced_directly(model, precision):
    replica = replica_of(model, "h200-sxm", precision, tp=8)
    runner = Runner(replica, CONSTANTS)
    for sequences, context in ((1, 100), (7, 3000), (45, 20_000), (300, 700)):
        costs = replica_costs(replica, default_batching(replica), CONSTANTS, context)
        assert step_s(costs, sequences, context) == pytest.approx(runner.decode(sequences, context).seconds, rel=0.02)
    for tokens in (100, 1500, 8000):
        table_s = request_work.look_up(costs.tokens, costs.mixed_s, tokens) + request_work.pairs_s(costs, tokens)
        assert table_s == pytest.approx(runner.prefill(1, tokens).seconds, rel=0.04)


@pytest.mark.parametrize("spread", [0.0, 0.7])
@pytest.mark.parametrize("tokens", [1, 8, 64])
def test_experts_touched_match_a_simulated_router(tokens, spread):
    random, touched = np.random.default_rng(0), []
    for _ in range(150):
        popularity = random.gamma(1 / spread**2, size=128) if spread else np.ones(128)
        chosen = np.argsort(random.exponential(size=(tokens, 128)) / popularity)[:, :8]
        touched.append(len(np.unique(chosen)))
    assert experts_touched(128, 8, tokens, 1, spread) == pytest.approx(np.mean(touched), rel=0.04)


def test_a_small_batch_reads_few_experts():
    runner = Runner(replica_of("qwen3-30b-a3b"), CONSTANTS)
    assert runner.decode(1, 1).moved_bytes == pytest.approx(2 * 3.04e9, rel=0.03)  # active, less the embedding
    assert runner.decode(2048, 1).moved_bytes > 2 * 29e9


def test_a_format_without_arithmetic_saves_bytes_and_no_products():
    wide, narrow = (costs_of(on="a100-sxm-80gb", precision=name) for name in ("bf16", "fp8"))
    assert running_precision(replica_of(on="a100-sxm-80gb", precision="fp8")).arithmetic == "bf16"
    assert narrow.decode_s[0] < 0.75 * wide.decode_s[0]
    assert narrow.mixed_s[-1] > wide.mixed_s[-1]


def test_cache_room_is_what_weights_and_working_memory_leave():
    replica = replica_of()
    beside_weights_bytes = 0.96 * replica.node.accelerator.memory_bytes - 2 * 8.03e9
    assert 2 * GIB < beside_weights_bytes - costs_of().kv_capacity_tokens * LLAMA_TOKEN_BYTES < 5 * GIB
    assert costs_of(gpu_memory_utilization=0.5).kv_capacity_tokens < costs_of().kv_capacity_tokens / 2
    assert all(costs_of("llama-3.1-70b", engine=engine).kv_capacity_tokens < 0 for engine in ENGINES)


def test_a_pipeline_adds_lanes_and_no_speed():
    whole, staged = costs_of(), costs_of(pp=2)
    assert (whole.lanes, staged.lanes, costs_of(pp=2, engine="llamacpp").lanes) == (1, 2, 1)
    assert whole.decode_s[0] < staged.decode_s[0] < 1.05 * whole.decode_s[0]
    assert staged.kv_capacity_tokens > whole.kv_capacity_tokens


def test_data_parallel_attention_holds_each_latent_once():
    shared, split = (
        costs_of("deepseek-r1", "b200", "fp8", tp=8),
        costs_of("deepseek-r1", "b200", "fp8", attention_dp=8, ep=8),
    )
    assert split.lanes == 8
    assert 5 < split.lanes * split.kv_capacity_tokens / shared.kv_capacity_tokens < 8


def test_speculation_pays_in_a_small_batch_and_not_in_a_large_one():
    plain, drafting = costs_of(), costs_of(speculative_tokens=3, acceptance=0.7)
    assert drafting.accepted_per_step == pytest.approx(1 + 0.7 + 0.49 + 0.343)
    assert accepted_per_step(replica_of(speculative_tokens=3, acceptance=1.0)) == 4
    small, large = (step_s(plain, n, 100) / step_s(drafting, n, 100) * drafting.accepted_per_step for n in (1, 1024))
    assert 1.7 < small < drafting.accepted_per_step
    assert large < 1.4


def test_the_direct_all_reduce_beats_nccl_only_on_small_tensors():
    cluster = build_cluster("h100-sxm", 8)
    sizes_bytes = np.array([2.0**14, 2.0**28])
    direct_s = direct_all_reduce_s(sizes_bytes, 8, cluster.accelerator, CONSTANTS)
    assert list(direct_s < collective_s("all_reduce", sizes_bytes, 8, 1, cluster, CONSTANTS)) == [True, False]
    assert [has_direct_all_reduce(find_node("l40s").accelerator, ranks) for ranks in (2, 4)] == [True, False]
    assert not has_direct_all_reduce(cluster.accelerator, 16)


def test_power_rises_with_load_from_idle_toward_the_limit():
    replica, costs, draws_w = replica_of(), costs_of(), []
    for rate in (0.01, 3, None):
        outcome = run_replica(draw_requests(200, 2000, 50, rate=rate), costs, default_batching(replica))
        usage = replica_usage(replica, outcome.work, CONSTANTS)
        assert sum(usage.shares.values()) == pytest.approx(1)
        draws_w.append(usage.power_w)
    assert 70 < draws_w[0] < 140 < draws_w[1] < 600 < draws_w[2] <= 700


def test_a_vision_model_gains_from_batching_until_memory_runs_out():
    replica = replica_of("resnet-50", "l4", "fp16")
    costs = forward_costs(replica, None, 64, CONSTANTS)
    assert 64 * 8.2e9 / 121e12 < costs.batch_s[-1] < 64 * costs.batch_s[0]
    assert np.all(costs.batch_j <= 72 * costs.batch_s)
    cramped = replace(replica.node, accelerator=replace(replica.node.accelerator, memory_bytes=1e6))
    assert not len(forward_costs(replace(replica, node=cramped), None, 64, CONSTANTS).batch_s)


@pytest.mark.parametrize(
    ("engine", "on", "sequences", "tokens"),
    [
        ("vllm", "h100-sxm", 1024, 8192),
        ("vllm", "a100-sxm-80gb", 256, 2048),
        ("vllm", "l40s", 256, 2048),
        ("sglang", "rtx-4090", 2048, 4096),
        ("sglang", "b200", 2048, 16384),
    ],
)
def test_default_limits_follow_the_accelerator(engine, on, sequences, tokens):
    batching = default_batching(replica_of(on=on, engine=engine))
    assert (batching.max_num_seqs, batching.max_num_batched_tokens) == (sequences, tokens)


def test_an_earlier_release_schedules_as_it_did_then():
    old, recent, unknown = (engine_of(replica_of(engine_version=name)) for name in ("0.6.0", "v0.11.1", "nightly"))
    assert [each.batching.mixes_phases for each in (old, recent, unknown)] == [False, True, True]
    assert [each.overlaps_host for each in (old, recent, unknown)] == [False, False, True]


def test_engines_are_found_however_they_are_spelled():
    node = find_node("h100")
    assert [find_engine(name, node) for name in (None, "TensorRT-LLM", "llama.cpp")] == ["vllm", "trtllm", "llamacpp"]
    assert find_engine(None, find_node("tpu-v5p")) == "generic"
    with pytest.raises(InputError, match="sglang"):
        find_engine("sglnag", node)


def test_what_no_run_backs_is_named_and_widens_the_range():
    known, unknown = replica_of(), replica_of(on="gaudi3", engine="generic", pp=2)
    assert not confidence.caveats(known, CONSTANTS)
    (caveat,) = confidence.caveats(unknown, CONSTANTS)
    assert all(words in caveat for words in ("gaudi3", "generic engine", "pipeline"))
    for figure in confidence.COLUMNS:
        assert (
            1 < confidence.range_factor(known, figure, CONSTANTS) < confidence.range_factor(unknown, figure, CONSTANTS)
        )


@given(
    st.sampled_from(sorted(catalog_configs())).filter(lambda name: "decoder" in load_model(name).kind),
    st.sampled_from(sorted(accelerators())),
    st.sampled_from(sorted(PRECISIONS)),
    st.sampled_from(sorted(ENGINES)),
    st.sampled_from([1, 2]),
    st.sampled_from([0, 2]),
)
def test_any_replica_has_finite_positive_costs(model, on, precision, engine, tp, drafted):
    costs = costs_of(model, on, precision, engine=engine, tp=tp, speculative_tokens=drafted, acceptance=0.5)
    assert all(np.all(np.isfinite(table) & (table > 0)) for table in (costs.decode_s, costs.mixed_s))
    assert min(costs.cached_token_s, costs.pair_s, costs.window_token_s, costs.sequence_s) >= 0
    assert np.isfinite(costs.kv_capacity_tokens)


def test_uneven_stages_are_warned_of():
    def uneven(pp):
        return [note for note in confidence.caveats(replica_of(pp=pp), CONSTANTS) if "do not divide" in note]

    assert replica_of().model.body.layers == 32
    assert not uneven(4) and not uneven(3)  # 11 layers against 10.67
    assert "12% longer" in uneven(6)[0]  # 6 against 5.33
