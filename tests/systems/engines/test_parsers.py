"""Written commands, through vLLM's and SGLang's own parsers and checks."""

import fnmatch
from dataclasses import dataclass

import pytest
from systems.engines.fleets import any_fleet, ask, model_folder

from ridgeline._serving.configs.call import engine_flags
from ridgeline._serving.engine.static_share import static_share
from ridgeline._serving.launch.server import DRAFT_MODEL, PoolServers

SEEDS = range(32)
H100_BYTES = 85e9
# What earlier commands had, to show that these checks can fail.
REFUSED = {
    "vllm": ["-pp", "2", "--kv-transfer-config", '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'],
    "sglang": ["--tp-size", "2", "--dp-size", "2", "--enable-dp-attention"],
}


@dataclass
class Asked:
    pools: list[tuple[int, PoolServers, dict]]  # an answer for each script and each pod, with its fleet's seed
    refused: dict
    flags: list[str]

    def of(self, seed):
        found = [(pool, answer) for number, pool, answer in self.pools if number == seed]
        assert len(found) >= 2
        for _, answer in found:
            assert "refusal" not in answer, answer["refusal"]
        return found


def asked(engine, folder):
    pools, questions = [], []
    for seed in SEEDS:
        fleet = any_fleet(seed, engine, folder)
        for pool in fleet.pools:
            scripts = [fleet.script_words(pool, folder)] if pool.nodes == 1 else []
            for words in [*scripts, *fleet.pod_words(pool)]:
                pools.append((seed, pool))
                filled = [word.replace(DRAFT_MODEL, pool.checkpoint) for word in words]
                questions.append((filled, pool.replica.node.accelerator.memory_bytes))
    checkpoint = str(model_folder("qwen3-30b-a3b", folder))
    model = ["--model-path", checkpoint] if engine == "sglang" else [checkpoint]
    answers, flags = ask(engine, [*questions, ([engine, "serve", *model, *REFUSED[engine]], H100_BYTES)], folder)
    return Asked([(*pool, answer) for pool, answer in zip(pools, answers, strict=False)], answers[-1], flags)


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    return asked("vllm", tmp_path_factory.mktemp("vllm"))


@pytest.fixture(scope="module")
def sglang(tmp_path_factory):
    return asked("sglang", tmp_path_factory.mktemp("sglang"))


@pytest.mark.parametrize("seed", SEEDS)
def test_vllm_takes_what_was_priced(vllm, seed):
    for pool, theirs in vllm.of(seed):
        replica, batching = pool.replica, pool.batching
        assert theirs["layout"] == [replica.tp, replica.pp, replica.attention_dp]
        assert theirs["expert_parallel"] == (replica.ep > 1)
        assert theirs["max_num_seqs"] == batching.max_num_seqs * replica.pp
        assert theirs["max_num_batched_tokens"] == batching.max_num_batched_tokens
        assert theirs["chunked"] == batching.enable_chunked_prefill
        assert theirs["prefix_caching"] == batching.enable_prefix_caching
        assert theirs["memory_share"] == pool.memory_share
        assert (theirs["quantization"] or "").startswith("fp8") == (replica.precision.name == "fp8")
        assert theirs["cache_dtype"].startswith("fp8") == bool(replica.kv_precision)
        assert (theirs["adapters"], theirs["drafts"]) == (replica.adapters, replica.speculative_tokens)
        if not pool.role:
            assert (theirs["host_bytes"] or 0) == pytest.approx(pool.offload_bytes * replica.tp * replica.pp)


@pytest.mark.parametrize("seed", SEEDS)
def test_sglang_takes_what_was_priced(sglang, seed):
    for pool, theirs in sglang.of(seed):
        replica, batching, ranks = pool.replica, pool.batching, pool.replica.attention_dp
        layout = [theirs[name] for name in ("tp_size", "pp_size", "attn_dp_size", "ep_size", "dp_size")]
        assert layout == [replica.tp * ranks, replica.pp, ranks, replica.ep, 1]
        assert theirs["max_running_requests"] in (None, batching.max_num_seqs * ranks * replica.pp)
        chunk = batching.max_num_batched_tokens if batching.enable_chunked_prefill else -1
        assert theirs["chunked_prefill_size"] == chunk
        assert theirs["disable_radix_cache"] == (not batching.enable_prefix_caching or pool.role == "decode")
        assert (theirs["disaggregation_mode"], theirs["enable_metrics"]) == (pool.role or "null", True)
        assert theirs["hicache_size"] * 1e9 == pool.offload_bytes
        assert (theirs["speculative_num_steps"] or 0) == replica.speculative_tokens


@pytest.mark.parametrize("seed", SEEDS)
def test_sglangs_own_arithmetic_leaves_the_cache_that_was_priced(sglang, seed):
    """It reserves less where a pool has one phase, or where it turns the graphs of prompts off."""
    for pool, theirs in sglang.of(seed):
        priced = pool.replica.gpu_memory_utilization or static_share(pool.replica, pool.batching)
        assert theirs["mem_fraction_static"] >= priced - 0.001
        assert theirs["mem_fraction_static"] <= priced + 0.035 or pool.role


def test_the_engines_refuse_what_earlier_commands_had(vllm, sglang):
    assert "only for kv_producer" in vllm.refused["refusal"]
    assert "SystemExit" in sglang.refused["refusal"]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_every_flag_that_is_listed_is_the_engines(engine, request):
    theirs, ours = [flag.lstrip("-") for flag in request.getfixturevalue(engine).flags], engine_flags()[engine]
    assert set(ours["aliases"].values()) <= set(theirs)
    # SGLang keeps a removed flag in its parser, to refuse it by name. vLLM drops it, and would take a prefix.
    listed = [flag for flag in ours["removed"] if fnmatch.filter(theirs, f"{flag}*")]
    assert listed == (list(ours["removed"]) if engine == "sglang" else [])
    assert [alias for alias in ours["aliases"] if not fnmatch.filter(theirs, f"{alias}*")] == []
    assert [pattern for pattern in ours["harmless"] if not fnmatch.filter(theirs, pattern)] == []
