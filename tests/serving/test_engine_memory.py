"""What an engine loads and reserves, against hand calculations and figures that engines have logged."""

from dataclasses import replace

import pytest

from ridgeline import memory
from ridgeline._base.units import GIB
from ridgeline._cost.constants import default_constants
from ridgeline._cost.footprint import cache_parts, weights_bytes
from ridgeline._serving.engine import capacity
from ridgeline._serving.engine.iteration import lane_cache_bytes, logged_cache_tokens, replica_costs, starts_with
from ridgeline._serving.engine.profiles import default_batching, engine_of, kv_precision, served_precision
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.catalog import find_node
from ridgeline._spec.models import load_model
from ridgeline._spec.precision import PRECISIONS

CHUNKS = Batching(max_num_batched_tokens=8192)


def replica_of(name, on="h100", **changes):
    model = load_model(name)
    return Replica(model=model, node=find_node(on), precision=model.precision, **changes)


@pytest.mark.parametrize(
    ("engine", "bits"), [("vllm", 16), ("sglang", 16), ("trtllm", 16), ("llamacpp", 32), ("transformers", 32)]
)
def test_engines_for_gpus_load_an_fp32_checkpoint_in_16_bits(engine, bits):
    assert served_precision(load_model("gemma-2-9b"), engine).bits == bits
    assert served_precision(load_model("gpt-oss-20b"), engine).name == "mxfp4"


@pytest.mark.parametrize(
    ("on", "version", "share", "tokens", "block"),
    [
        ("h100", None, 0.96, 8192, 64),
        ("b200", None, 0.97, 16384, 64),
        ("a100-sxm-80gb", None, 0.97, 2048, 64),
        ("a800-sxm-80gb", None, 0.96, 8192, 64),  # vLLM looks for "a100" in the name
        ("dgx-spark", None, 0.92, 2048, 64),
        ("b200", "0.32.0", 0.92, 16384, 16),
        ("b200", "0.27.1", 0.92, 8192, 16),
        ("b200", "0.19.1", 0.90, 8192, 16),
    ],
)
def test_vllms_defaults_follow_its_release_and_the_part(on, version, share, tokens, block):
    engine = engine_of(replica_of("llama-3.1-8b", on, engine_version=version))
    assert engine.memory_utilization == pytest.approx(share, abs=0.0101 if version is None else 0)
    assert (engine.batching.max_num_batched_tokens, engine.batching.block_size) == (tokens, block)


def test_mxfp4_experts_are_padded_as_they_load():
    """llm-d-planner's notes have vLLM logging 64.38 GiB on an H100."""
    replica = replica_of("gpt-oss-120b")
    assert weights_bytes(replica.model, replica.precision) / GIB == pytest.approx(60.8, abs=0.1)
    assert capacity.held_weights_bytes(replica) / GIB == pytest.approx(64.38, rel=0.02)
    experts_bytes = 36 * 128 * 3 * 2880**2 * 4.25 / 8
    for changes, padded in (({}, 2944 * 2944), ({"tp": 8}, 2944 * 8 * 384), ({"tp": 8, "ep": 8}, 2944 * 2944)):
        split = replace(replica, **changes)
        assert split.tp * capacity.padding_bytes(split) == pytest.approx(experts_bytes * (padded / 2880**2 - 1))
    assert capacity.padding_bytes(replace(replica, engine="llamacpp")) == 0
    assert capacity.padding_bytes(replica_of("mixtral-8x7b")) == 0


def test_a_model_without_windows_logs_its_cache_whatever_the_length():
    replica, constants = replica_of("llama-3.1-8b"), default_constants()
    tokens = lane_cache_bytes(replica, CHUNKS, constants) / (32 * 8 * 128 * 2 * 2)
    assert [logged_cache_tokens(replica, CHUNKS, constants, n) for n in (10, 100_000)] == pytest.approx([tokens] * 2)


def test_a_window_holds_a_chunk_more_while_a_long_prompt_is_read():
    replica, layer_bytes = replica_of("gpt-oss-120b"), 8 * 64 * 2 * 2
    held = [capacity.request_bytes(replica, CHUNKS, tokens, 1) / (18 * layer_bytes) for tokens in (100, 5000, 100_000)]
    assert held == pytest.approx([2 * 100, 2 * 5000, 100_000 + 128 + 8192])


def test_an_engine_does_not_start_without_room_for_two_chunks():
    replica = replica_of("gpt-oss-120b")
    costs = replica_costs(replica, CHUNKS, default_constants())
    needed = (100_000 + 128 + 2 * 8192) / 2  # half of its layers have the window
    assert starts_with(replica, CHUNKS, replace(costs, kv_capacity_tokens=needed + 1), 100_000)
    assert not starts_with(replica, CHUNKS, replace(costs, kv_capacity_tokens=needed - 1), 100_000)


def test_compressed_attention_keeps_wider_entries_and_the_tokens_that_wait_to_be_pooled():
    """On eight B200s vLLM 0.25 logged room for 20.43 requests of 2**20 tokens: vllm-project/recipes, issue 762."""
    replica = replica_of("deepseek-v4-flash", "b200", tp=8, ep=8, gpu_memory_utilization=0.95)
    assert kv_precision(replica).name == "fp8"
    parts = cache_parts(replica.model, 2**20, 1)
    assert parts.full_bytes == (21 / 4 + 20 / 128) * 2**20 * 584
    assert parts.state_bytes == 4 * (21 * 8 * 4 * (512 + 128) + 20 * 128 * 2 * 512)
    limits = replace(CHUNKS, max_num_seqs=256)
    assert logged_cache_tokens(replica, limits, default_constants(), 2**20) / 2**20 == pytest.approx(20.43, rel=0.2)


def test_each_adapter_takes_its_two_matrices_in_every_projection():
    plain = replica_of("llama-3.1-8b")
    lora = replace(plain, adapters=10, lora_rank=16)
    peft_parameters = 41_943_040  # 16 x 32 layers x (2 x 8,192 + 2 x 5,120 + 3 x 18,432)
    assert capacity.held_weights_bytes(lora) - capacity.held_weights_bytes(plain) == 10 * 2 * peft_parameters
    halves = [capacity.held_weights_bytes(replace(each, tp=2)) for each in (lora, plain)]
    assert 0.5 < (halves[0] - halves[1]) / (10 * 2 * peft_parameters) < 1


def test_a_batch_reads_the_adapters_that_its_sequences_ask_for():
    plain, constants = replica_of("llama-3.1-8b"), default_constants()
    one, many = (
        replica_costs(replace(plain, adapters=count), default_batching(plain), constants).decode_s for count in (1, 64)
    )
    assert many[0] == pytest.approx(one[0])
    assert many[-1] - one[-1] == pytest.approx(63 * 2 * 41_943_040 / 3.35e12, rel=0.6)
    assert one[0] > replica_costs(plain, default_batching(plain), constants).decode_s[0]


def test_a_decoder_that_embeds_loads_and_runs_no_head():
    plain, constants = replica_of("llama-3.1-8b"), default_constants()
    pooled = replace(plain, embeds=True)
    assert capacity.held_weights_bytes(plain) - capacity.held_weights_bytes(pooled) == 2 * 4096 * 128_256
    plain_s, pooled_s = (replica_costs(each, CHUNKS, constants).mixed_s[0] for each in (plain, pooled))
    assert plain_s - pooled_s == pytest.approx(2 * 4096 * 128_256 / 3.35e12, rel=0.3)


@pytest.mark.parametrize(
    ("model", "stored", "on", "served"),
    [
        ("llama-3.1-8b", "fp32", "t4", "fp16"),
        ("llama-3.1-8b", "fp32", "l4", "bf16"),
        ("gemma-2-9b", "fp32", "v100-sxm-32gb", "fp32"),
        ("gemma-3-27b", "bf16", "v100-sxm-32gb", "fp32"),
        ("gemma-3-27b", "bf16", "h100", "bf16"),
    ],
)
def test_a_part_without_bf16_gets_the_format_that_vllm_falls_back_to(model, stored, on, served):
    checkpoint = replace(load_model(model), precision=PRECISIONS[stored])
    assert served_precision(checkpoint, "vllm", replica_of(model, on).node.accelerator).name == served


@pytest.mark.parametrize(
    ("name", "pp"), [("deepseek-v3", 4), ("deepseek-v3", 8), ("llama-3.1-70b", 3), ("qwen3-8b", 8)]
)
def test_the_last_stage_of_a_pipeline_holds_whole_layers_and_the_head(name, pp):
    """SGLang's split, counted layer by layer: the last stages take the spare layers, and dense layers come first."""
    model = load_model(name)
    replica = Replica(model=model, node=find_node("h200"), precision=PRECISIONS["bf16"], pp=pp)
    layers = -(-model.body.layers // pp)
    in_last = [block.sublayer for block in model.body.blocks if 2 * block.count > model.body.layers]
    by_hand = 2 * (layers * sum(layer.parameters for layer in in_last) + model.head.parameters)
    assert capacity.held_weights_bytes(replica) == pytest.approx(by_hand, rel=0.005)
    assert by_hand > 1.02 * 2 * model.parameters / pp


def test_a_model_that_fits_only_if_layers_could_be_cut_does_not_fit():
    (holder,) = memory("deepseek-v3", on="mi300x", context=64_000, sequences=16).accelerators
    assert holder.needed == 8  # on 4, one stage's 16 layers of experts take 171 GiB, and their cache 18
