import pytest

from ridgeline import serve
from ridgeline._base.errors import InputError
from ridgeline._cost.footprint import cache_parts, weights_bytes
from ridgeline._spec.models import catalog_configs, load_model, model_from_config

SEARCHED = {"model_type": "nemotron-nas", "hidden_size": 384, "num_hidden_layers": 2, "num_attention_heads": 8}
SEARCHED |= {"vocab_size": 100, "intermediate_size": None, "num_key_value_heads": None}
WHOLE = {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 2.5}}


@pytest.mark.parametrize(
    ("name", "published", "active"),
    [
        ("deepseek-v4-flash", 284e9, 13e9),
        ("deepseek-v4-pro", 1.6e12, 49e9),
        ("minimax-m3", 428e9, 23e9),
        ("nemotron-3-super", 120e9, 12e9),
        ("nemotron-3-ultra", 550e9, 55e9),
        ("kimi-k3", 2.8e12, 104e9),
        ("qwen3-coder-480b", 480e9, 35e9),
        ("qwen3.5-122b", 122e9, 10e9),
        ("qwen3.5-397b", 397e9, 17e9),
    ],
)
def test_published_counts(name, published, active):
    model = load_model(name)
    assert model.parameters == pytest.approx(published, rel=0.02)
    # Makers differ on whether the embedding and the head are active.
    least = model.active_parameters - model.embedding_parameters - model.head_parameters
    assert 0.97 * least < active < model.active_parameters


def test_compressed_cache_by_hand():
    tokens = 2**20
    cache = cache_parts(load_model("deepseek-v4-flash"), tokens, kv_bytes_per_value=1, tp=8)
    assert cache.full_bytes == (448 + 2 * 64 + 8) * (21 * tokens / 4 + 20 * tokens / 128)
    assert (cache.window_bytes, cache.indexer_bytes) == (43 * 128 * 584, 21 * 132 * tokens / 4)


def test_fp4_experts_in_an_fp8_checkpoint():
    mixed = load_model("deepseek-v4-flash")
    plain = model_from_config(catalog_configs()["deepseek-v4-flash"] | {"expert_dtype": None}, "fp8")
    experts = 43 * 256 * 3 * 4096 * 2048
    saved = weights_bytes(plain, plain.precision) - weights_bytes(mixed, mixed.precision)
    assert saved == pytest.approx(experts * (1 - 4.25 / 8), rel=1e-3)


@pytest.mark.parametrize("name", ["deepseek-v4-flash", "minimax-m3"])
def test_they_can_be_served(name):
    assert name in str(serve(name, on="b300", rate=1, simulate=200))


def test_searched_layers_by_hand():
    blocks = [WHOLE, {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1}}]
    model = model_from_config(SEARCHED | {"block_configs": blocks}, "searched")
    attention = 2 * 384 * 384 + 2 * 384 * 96
    assert model.parameters == 2 * 100 * 384 + attention + 3 * 384 * (768 + 256) + 4 * 384
    assert cache_parts(model, 1).total_bytes == 2 * 96 * 2


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([WHOLE], "block_configs must be a list with an entry for each layer"),
        ([WHOLE, 3], r"block_configs\[1\].attention.n_heads_in_group is missing"),
        ([WHOLE, {"ffn": {"replace_with_linear": True}}], "cannot be read"),
    ],
)
def test_bad_tables(blocks, message):
    with pytest.raises(InputError, match=message):
        model_from_config(SEARCHED | {"block_configs": blocks}, "searched")
