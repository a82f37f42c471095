"""Written commands start a real llama.cpp server."""

import json
import random

import pytest
from llama_server import llama_server, write_gguf
from systems.engines.fleets import written

from ridgeline._serving.launch.server import DRAFT_MODEL

CHOICES = [
    {"max_num_seqs": 1},
    {"max_num_seqs": 8},
    {"max_num_batched_tokens": 128},
    {"kv_precision": "int8"},
    {"prefix_caching": False},
    {"kv_offload": "1GB"},
    {"speculative_tokens": 3, "acceptance": 0.7},
]


@pytest.mark.parametrize("seed", range(len(CHOICES)))
def test_the_server_starts_with_the_slots_and_the_cache_that_were_priced(seed, tmp_path):
    model, dice = write_gguf(tmp_path / "tiny $(model).gguf"), random.Random(seed)
    settings = dice.choice(CHOICES[:4]) | CHOICES[seed]
    fleet = written(model, "xeon", engine="llamacpp", tp=1, **settings)
    (pool,) = fleet.pools
    words = [str(model) if word == DRAFT_MODEL else word for word in fleet.script_words(pool, tmp_path)]
    assert words[:3] == ["llama-server", "--model", str(model)]
    with llama_server(model, *words[3:]) as server:
        slots = json.loads(server.get("/slots"))
        assert len(slots) == pool.batching.max_num_seqs
        assert slots[0]["n_ctx"] >= pool.longest_tokens
        assert slots[0]["speculative"] == bool(pool.replica.speculative_tokens)
        assert "llamacpp:requests_processing 0" in server.get("/metrics")
