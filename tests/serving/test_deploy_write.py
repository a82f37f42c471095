"""`serve --write`, the commands in it, and the autoscaler's rule."""

import json
import os
import shlex
import subprocess

import pytest
import yaml

from ridgeline import InputError, serve
from ridgeline._serving.configs import read_config
from ridgeline._spec.models import catalog_configs, load_model

QUICK = {"on": "h100", "offline": 40, "replicas": 2}  # a job with no scenarios and no autoscaler
OPEN = {"offline": None, "rate": 8, "simulate": 600}
DRAFTS = {"speculative_tokens": 3, "acceptance": 0.7}
NOT_IN_LLAMACPP = {"gpu_memory_utilization": 0.8, "chunked_prefill": False}  # so they are noted
WIDE = {"tp": 2, "attention_dp": 4, "ep": 8}
FLEETS = {
    "plain": ("llama-3.3-70b", {"tp": 4, "precision": "fp8", "kv_precision": "fp8", "router": "least-loaded", **OPEN}),
    "two hosts": ("llama-3.1-70b", {"tp": 8, "pp": 2, "max_num_seqs": 64, "on": "a100"}),
    "drafts and adapters": ("qwen3-8b", {"tp": 1, "adapters": 4, "lora_rank": 32, "kv_offload": "32GB", **DRAFTS}),
    "another checkpoint": ("qwen3-32b", {"tp": 2, "precision": "int4", "prefix_caching": False, "spares": 1}),
    "two pools": ("qwen3-8b", {"tp": 2, "prefill_replicas": 1, "prefill_tp": 1, "kv_offload": "16GB"}),
    "sglang": ("qwen3-30b-a3b", {"engine": "sglang", "max_num_seqs": 96, "kv_offload": "32GB", **WIDE}),
    "sglang's own limits": ("qwen3-8b", {"engine": "sglang", "tp": 1, "adapters": 4, "prefill_replicas": 1}),
    "trtllm": ("qwen3-30b-a3b", {"engine": "trtllm", "tp": 1, "attention_dp": 4, "ep": 4, **DRAFTS}),
    "trtllm's pools": ("qwen3-8b", {"engine": "trtllm", "tp": 1, "prefill_replicas": 1, "precision": "fp8"}),
    "trtllm's long prompts": ("gemma-3-27b", {"engine": "trtllm", "tp": 2, "input_tokens": 6000}),
    "whole prompts": ("qwen3-8b", {"tp": 1, "chunked_prefill": False, "max_num_batched_tokens": 2048}),
    "llamacpp with no image": ("qwen3-8b", {"engine": "llamacpp", "tp": 1, "on": "mi300x", **NOT_IN_LLAMACPP}),
    "llamacpp": ("qwen3-8b", {"engine": "llamacpp", "tp": 1, "pp": 2, "precision": "int4"}),
}


def resources(folder, name="deployment.yaml"):
    return list(yaml.safe_load_all((folder / name).read_text()))


def launched(model="llama-3.1-70b", **settings):
    text = serve(model, **QUICK | settings).options[0].launch
    return " ".join(shlex.split(text.replace("\\\n", ""), comments=True)), text


def prediction(result):
    return {key: value for key, value in result.to_dict()["options"][0].items() if key not in ("launch", "settings")}


@pytest.mark.parametrize("name", FLEETS)
def test_a_written_deployment_read_back_gives_the_same_prediction(name, tmp_path):
    model, settings = FLEETS[name]
    first = serve(model, **QUICK | settings, write=tmp_path)
    again = serve(config=tmp_path, **{name: (QUICK | settings).get(name) for name in [*OPEN, "input_tokens"]})
    assert (again.config.unpriced, again.config.faults) == ([], [])
    assert prediction(again) == prediction(first)
    assert read_config(sorted(tmp_path.glob("*.sh")), {}).values == read_config([tmp_path], {}).values


@pytest.mark.parametrize(
    ("typed", "checkpoint"),
    [
        ("llama-3.3-70b", "meta-llama/Llama-3.3-70B-Instruct"),
        ("meta-llama/Llama-3.3-70B", "meta-llama/Llama-3.3-70B-Instruct"),
        ("Llama_3.1_8B-Instruct", "meta-llama/Llama-3.1-8B-Instruct"),
        ("meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.1-8B-Instruct"),
        ("llama-3.1-8b", "meta-llama/Llama-3.1-8B"),
        ("llama-2-7b-chat-hf", "meta-llama/Llama-2-7b-chat-hf"),
        ("mistral-7b", "mistralai/Mistral-7B-v0.1"),
        ("mistral-7b-instruct", "mistralai/Mistral-7B-Instruct-v0.1"),
        ("gemma-3-27b-it", "google/gemma-3-27b-it"),
        ("qwen3-next-80b-a3b-instruct", "Qwen/Qwen3-Next-80B-A3B-Instruct"),
        ("mpt-7b-chat", None),
    ],
)
def test_a_name_gives_its_own_checkpoint_or_none(typed, checkpoint):
    assert load_model(typed).checkpoint == checkpoint


def test_every_catalog_name_gives_its_own_id():
    with_ids = {name: config["hub"] for name, config in catalog_configs().items() if "hub" in config}
    assert {name: load_model(name).checkpoint for name in with_ids} == with_ids


@pytest.mark.parametrize(("typed", "said"), [("llama-3.3-70b", "Llama-3.3-70B-Instruct"), ("llama-3.1-70b",) * 2])
def test_the_verdict_names_the_weights_that_were_asked_for(typed, said):
    result = serve(typed, tp=4, **QUICK)
    assert str(result).startswith(f"{said} answers") and result.model == "llama-3.1-70b"


def test_a_command_never_starts_other_weights_than_were_priced():
    assert "Llama-3.1" not in launched("llama-3.3-70b", tp=4)[1]
    words, text = launched("llama-3.3-70b", tp=4, precision="int4")
    assert words.startswith("vllm serve CHECKPOINT ") and "of meta-llama/Llama-3.3-70B-Instruct in int4" in text
    words, text = launched("qwen3-32b-fp8", tp=2, precision="bf16")
    assert words.startswith("vllm serve CHECKPOINT ") and "--dtype" not in words
    assert "For chat: meta-llama/Llama-3.1-70B-Instruct" in launched(tp=4)[1]


def test_each_engine_gets_its_own_spelling_of_a_layout():
    asked = {"max_num_seqs": 128, "max_num_batched_tokens": 2048, **WIDE}
    vllm = launched("qwen3-30b-a3b", **asked)[0]
    assert "--tensor-parallel-size 2 --data-parallel-size 4 --enable-expert-parallel" in vllm
    sglang = launched("qwen3-30b-a3b", engine="sglang", **asked)[0]
    assert "--tp-size 8 --attn-dp-size 4 --ep-size 8" in sglang and sglang.endswith("--enable-metrics")
    assert "--max-running-requests 512 --chunked-prefill-size 8192" in sglang
    assert "--max-running-requests" not in launched("qwen3-8b", engine="sglang", tp=1)[0]
    trtllm = launched("qwen3-30b-a3b", engine="trtllm", **asked)[1]
    options = yaml.safe_load(trtllm.partition("<<'END'\n")[2].partition("END")[0])
    assert options["cuda_graph_config"] == {"enable_padding": True, "max_batch_size": 128}


def test_two_pools_get_their_own_roles_and_layouts():
    prefill, decode = launched("qwen3-8b", tp=1, prefill_replicas=1, prefill_tp=2, prefill_pp=2)[0].split(" vllm serve")
    assert "--pipeline-parallel-size 2" in prefill and '"kv_role":"kv_producer"' in prefill
    assert "parallel-size" not in decode and '"kv_role":"kv_consumer"' in decode


@pytest.mark.parametrize("name", ["my $(touch pwned); `id` 'x\"", "$$ $(HOME) no: #\ntouch pwned", "1e3"])
def test_a_models_name_stays_text_in_the_script_and_the_manifest(name, tmp_path):
    model, out = tmp_path / name, tmp_path / "out"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(dict(load_model("qwen3-0.6b").config)))
    first = serve(model, **QUICK, tp=1, write=out)
    (tmp_path / "vllm").write_text('#!/bin/sh\nprintf %s "$2"\n')
    (tmp_path / "vllm").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(out / "serve.sh", env=path, cwd=tmp_path, text=True) == str(model)
    assert not list(tmp_path.rglob("pwned"))
    (deployment,) = resources(out)
    assert deployment["spec"]["template"]["spec"]["containers"][0]["args"][1] == str(model).replace("$", "$$")
    assert deployment["metadata"]["name"].replace("-", "").isalnum() and deployment["metadata"]["name"][0].isalpha()
    assert prediction(serve(config=out, offline=40)) == prediction(first)


def test_an_edited_file_is_kept_and_a_fleet_that_falls_short_writes_nothing(tmp_path):
    short = serve("qwen3-8b", **QUICK, tp=1, tpot="1ms", write=tmp_path / "none")
    assert not (tmp_path / "none").exists() and "Nothing is written" in short.alerts[0]
    (tmp_path / "service.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"service.yaml: exists"):
        serve("qwen3-8b", **QUICK, tp=1, write=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["service.yaml"]
    with pytest.raises(InputError, match=r"write: .*resnet-50 needs another kind of server"):
        serve("resnet-50", rate=10, write=tmp_path / "vision")


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    folder = tmp_path_factory.mktemp("day")
    asked = {"on": "h100", "tp": 1, "pools": "shared", "ttft": "500ms", "tpot": "25ms", "lengths": "fixed"}
    asked |= {"simulate": 2000, "max_num_batched_tokens": 2048, "output_tokens": 60}
    return serve("qwen3-8b", rate=100, daily_peak=2, write=folder, **asked), folder, asked


def test_the_autoscaler_has_the_rule_that_was_reported(day):
    result, folder, _ = day
    rule, (scaler,), (deployment,) = result.autoscaling.rule, resources(folder, "autoscaler.yaml"), resources(folder)
    spec = scaler["spec"]
    assert spec["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert resources(folder, "service.yaml")[0]["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]
    assert (spec["minReplicas"], spec["maxReplicas"]) == (rule.min_replicas, deployment["spec"]["replicas"])
    assert spec["metrics"][0]["pods"]["target"]["averageValue"] == f"{rule.threshold_requests:g}"


def test_autoscaling_saves_less_than_a_fleet_that_knew_the_curve(day):
    result, _, _ = day
    scaled, best = result.autoscaling.day, result.options[0]
    assert result.day_mean_replicas * 0.95 < scaled.mean_replicas < 0.85 * best.replicas
    assert scaled.saving_usd_per_day == pytest.approx(
        24 * best.usd_per_hour * (1 - scaled.mean_replicas / best.replicas)
    )


def test_the_hardest_moment_of_the_day_holds_when_asked_as_a_fixed_fleet(day):
    result, _, asked = day
    scaled = result.autoscaling.day
    fixed = serve("qwen3-8b", rate=scaled.hardest_requests_per_s, replicas=scaled.hardest_replicas, **asked)
    assert not fixed.options[0].missed_targets


def test_a_longer_cold_start_lengthens_the_queue_in_proportion():
    """Under overload, the wait at the end of a cold start is the excess over capacity times its length."""
    asked = {"on": "h100", "tp": 1, "replicas": 1, "simulate": 2000, "lengths": "fixed", "output_tokens": 30}
    capacity = serve("qwen3-8b", rate=1, **asked).options[0].capacity_requests_per_s
    for wait_s in (120, 480):
        surge = serve(
            "qwen3-8b", rate=0.75 * capacity, cold_start=f"{wait_s}s", daily_peak=1, **asked
        ).autoscaling.surge
        assert surge.overloaded and surge.ttft_s == pytest.approx((1.5 * 0.75 - 1) * 0.95 * wait_s, rel=0.35)


def test_a_mac_gets_a_script_and_no_manifest(tmp_path):
    serve("qwen3-8b", on="m4-max", concurrency=1, simulate=20, write=tmp_path / "mac")
    assert [each.name for each in (tmp_path / "mac").glob("[!.]*")] == ["serve.sh"]
