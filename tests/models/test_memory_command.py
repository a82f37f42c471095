import csv
import io
import json

import pytest

from ridgeline._api.memory import memory
from ridgeline._api.serve import serve
from ridgeline._cost.constants import default_constants
from ridgeline._serving.engine.capacity import cache_room_bytes
from ridgeline._serving.engine.profiles import default_batching
from ridgeline._serving.engine.replica import Replica
from ridgeline._spec.catalog import build_cluster, find_node
from ridgeline._spec.models import catalog_configs, load_model
from ridgeline._spec.precision import PRECISIONS
from ridgeline._spec.training_job import TrainingJob
from ridgeline._training.search import search


def test_7b_at_16_bits(cli):
    run = cli("memory 7B --bits 16")
    assert run.text.startswith("7B at 16 bits is 14 GB (13.04 GiB)")
    assert "Fewer bits say nothing about answer quality" in run.text


def test_a_count_leaves_unknown_what_needs_a_shape(cli):
    answer = cli("memory 7B --precision int4 --json").json
    assert (answer["ideal_weights_bytes"], answer["weights_bytes"]) == (3.5e9, 7e9 * (4 + 20 / 128) / 8)
    assert answer["kv_bytes_per_token"] is answer["inference_bytes"]["cache"] is None
    assert (answer["training_bytes"]["optimizer"], answer["training_bytes"]["activations"]) == (84e9, None)


def test_bits_apply_to_every_parameter():
    assert memory("llama-3.1-8b", bits=4.5).weights_bytes == 8030261248 * 4.5 / 8


def test_windows_are_reported_apart_and_count_toward_fit():
    result = memory("mistral-7b", context=32768, sequences=40, on="rtx-4090")
    assert result.kv_bytes_per_token == 0
    assert result.sequence_cache_bytes["window"] == 4096 * 131072
    assert result.inference_bytes["cache"] == (40 * 4096 + 2 * 2048) * 131072  # with two chunks of a prompt in flight
    assert result.accelerators[0].needed == 2


def test_a_narrower_cache():
    assert memory("llama-3.1-8b", kv_precision="fp8").kv_bytes_per_token == 65536


@pytest.mark.parametrize(
    ("choice", "on", "native", "computes_in"),
    [
        ({"precision": "fp8"}, "h100", True, "fp8"),
        ({"precision": "fp8"}, "a100-sxm-80gb", False, "bf16"),
        ({"precision": "int4"}, "b200", False, "bf16"),
        ({"precision": "bf16"}, "t4", False, "fp16"),
        ({"bits": 16}, "t4", True, "fp16"),
    ],
)
def test_native_formats(choice, on, native, computes_in):
    (holder,) = memory("7B", on=on, **choice).accelerators
    assert (holder.native, holder.computes_in) == (native, computes_in)


def test_more_than_a_node_is_an_answer_with_a_remedy(cli):
    run = cli("memory llama-3.1-405b --on h100")
    assert run.code == 1
    assert "16 h100-sxm (more than one node)" in run.text
    assert "--precision fp8 brings it to 8 h100-sxm" in run.text


def test_training_memory_is_what_train_predicts():
    job = TrainingJob(model="", seq_len=2048, global_batch=1, sharding="none", recompute="none", stack="deepspeed")
    best = search(job, load_model("llama-3.1-8b"), build_cluster("b200", 1), default_constants()).best
    assert memory("llama-3.1-8b", context=2048, on="b200").training_bytes == pytest.approx(best.memory_bytes)


def test_every_kind_of_model_has_an_answer_in_80_columns():
    for name in {config["model_type"]: name for name, config in catalog_configs().items()}.values():
        result = memory(name, on="b300")
        assert result.inference_bytes["activations"] > 0
        assert max(map(len, str(result).splitlines())) <= 80


def test_csv_has_a_row_for_each_accelerator(cli):
    rows = list(csv.DictReader(io.StringIO(cli("memory llama-3.1-70b --on h100,mi300x --csv").stdout)))
    assert [(row["accelerator"], row["needed"]) for row in rows] == [("h100-sxm", "2"), ("mi300x", "1")]


def test_it_fits_until_the_cache_that_serve_would_have_is_full():
    replica = Replica(model=load_model("llama-3.1-8b"), node=find_node("h100"), precision=PRECISIONS["bf16"])
    most = int(cache_room_bytes(replica, default_batching(replica), default_constants()) / (4096 * 131072))
    needed = [memory("llama-3.1-8b", on="h100", sequences=many).accelerators[0].needed for many in (most, most + 1)]
    assert needed == [1, 2]


def test_a_context_beyond_the_models_own_is_flagged():
    assert "1,024 tokens" in memory("gpt2", context="4k").warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("0", "MODEL: '0' must be more than zero"),
        ("7GB", "wrong unit"),
        ("1e20", "limit"),
        ("7B --bits 100", "--bits: 100 is not between 1 and 64"),
        ("7B --bits 4 --precision fp8", "--bits"),
        ("7B --precision fp7", "--precision: unknown precision"),
        ("gpt2 --kv-precision nf4", "--kv-precision: unknown"),
        ("gpt2 --context 0", "--context"),
        ("resnet-50 --context 8", "--context"),
        ("gpt2 --on h1000", "--on"),
    ],
)
def test_bad_input(cli, arguments, message):
    run = cli(f"memory {arguments}")
    assert run.code == 2
    assert message in run.stderr


def test_the_json_holds_the_advice_and_the_assumptions_of_the_text():
    result = memory("llama-3.1-70b", on="l4", sequences=8, context="32k")
    content, text = result.to_dict(), " ".join(str(result).split())
    assert content["beyond_one_node"] == ["l4"]
    assert not content["feasible"]
    blocks = [(block["kind"], block["count"]) for block in content["outline"]["blocks"]]
    assert blocks == [("grouped attention (64 heads, 8 for KV)", 80), ("gated MLP (width 28,672)", 80)]
    assert [said for said in (*content["next_commands"], *content["assumptions"]) if said not in text] == []
    int4 = next(change for change in content["changes"] if change["flag"] == "--precision int4")
    again = memory("llama-3.1-70b", on="l4", sequences=8, context="32k", precision="int4")
    assert again.accelerators[0].needed == int4["needed"]


def test_an_fp32_checkpoint_is_also_counted_as_an_engine_loads_it(tmp_path):
    """8.03 billion parameters are 32 GB in fp32, and 16 GB in 16 bits. An L4 has 24."""
    (tmp_path / "config.json").write_text(json.dumps(catalog_configs()["llama-3.1-8b"] | {"torch_dtype": "float32"}))
    answer = memory(tmp_path, on="l4")
    assert (answer.accelerators[0].needed, answer.as_loaded[0].needed) == (2, 1)
    assert "An engine loads it in 16 bits, and then it takes 1 l4." in " ".join(str(answer).split())
    assert serve(tmp_path, on="l4", concurrency=1, simulate=20).options[0].accelerators == 1
    assert not memory(tmp_path, on="l4", precision="fp32").as_loaded


@pytest.mark.parametrize(
    ("model", "on", "context", "sequences", "layout"),
    [
        ("deepseek-v3", "h200", 64_000, 16, {"tp": 1, "attention_dp": 8}),
        ("qwen3-235b-a22b", "h100", 8_000, 64, {"tp": 4, "pp": 2}),
        ("qwen3-235b-a22b", "h200", 32_000, 64, {"tp": 1, "attention_dp": 8}),
    ],
)
def test_a_cache_that_tensor_ranks_would_copy_is_divided_as_serve_divides_it(model, on, context, sequences, layout):
    (holder,) = memory(model, on=on, context=context, sequences=sequences).accelerators
    load = {"concurrency": 1, "input_tokens": context - 8, "output_tokens": 8, "lengths": "fixed", "simulate": 20}
    (fleet,) = serve(model, on=on, replicas=1, **layout, **load).options
    assert holder.needed == fleet.accelerators == 8 and fleet.kv_capacity_requests >= sequences
    assert holder.divides_cache_by == ("attention-dp" if "attention_dp" in layout else "pipeline")
