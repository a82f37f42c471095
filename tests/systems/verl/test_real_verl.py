"""The written overrides and the reader's defaults, against verl's own config classes and checks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ridgeline._cost.constants import default_constants
from ridgeline._plan.jobs.rl import arrangement
from ridgeline._rl.configs import read_rl_config
from ridgeline._rl.search import Planner
from ridgeline._rl.setup import settle_rl
from ridgeline._spec.catalog import build_cluster, find_node
from ridgeline._spec.models import load_model
from ridgeline._spec.rl_job import RlJob

JOB = {"model": "qwen3-8b", "prompts": 64, "samples_per_prompt": 4, "train_batch": 128, "response_tokens": 500}
JOB |= {"max_response_tokens": 16384, "prompt_tokens": 100, "max_prompt_tokens": 2048}
CASES = {
    "megatron": {"placement": "colocated"},
    "stale": {"off_policy_steps": 2, "generation_precision": "fp8"},
    "uneven stages": {"pp": 8, "cp": 2, "placement": "colocated", "recompute": "full", "epochs": 2},
    "experts": {"model": "qwen3-30b-a3b", "generation_tp": 4, "generation_ep": 4, "placement": "colocated"},
    "ulysses": {"stack": "fsdp", "cp": 4, "placement": "colocated"},
    "fsdp critic": {"stack": "fsdp", "cp": 2, "algorithm": "ppo", "placement": "colocated", "engine": "sglang"},
    "megatron critic": {"algorithm": "ppo", "off_policy_steps": 1},
}
# As scripts have them, and at odds with every plan here.
SCRIPT = [
    "actor_rollout_ref.actor.use_kl_loss=true",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1",
    "actor_rollout_ref.ref.log_prob_max_token_len_per_gpu=1024",
    "actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu=1024",
]
BARE = [
    "algorithm.adv_estimator=grpo",
    "actor_rollout_ref.model.path=Qwen/Qwen3-8B",
    "actor_rollout_ref.rollout.name=vllm",
    "actor_rollout_ref.actor.use_dynamic_bsz=true",
]


def chosen(keys):
    job, constants = RlJob(**JOB | keys), default_constants()
    planner = Planner(settle_rl(job, load_model(job.model), constants), constants)
    return arrangement(planner.search(build_cluster(find_node("h100"), 32)).best)


@pytest.fixture(scope="module")
def built():
    """By case: the plan, and what verl makes of its overrides."""
    plans = {name: chosen(keys) for name, keys in CASES.items()}
    commands = [
        [f"algorithm.adv_estimator={'gae' if 'critic' in name else 'grpo'}", *SCRIPT, *plan.overrides.words]
        for name, plan in plans.items()
    ]
    composer = [sys.executable, Path(__file__).with_name("compose.py")]
    done = subprocess.run(composer, input=json.dumps([*commands, BARE]), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    *configs, bare = json.loads(done.stdout.splitlines()[-1])
    return dict(zip(plans, zip(plans.values(), configs, strict=True), strict=True)) | {"bare": bare}


@pytest.mark.parametrize("name", CASES)
def test_verl_is_given_what_was_planned(built, name):
    plan, config = built[name]
    layout, fsdp = plan.training_layout, CASES[name].get("stack") == "fsdp"
    axes = {"tensor_model": layout["tp"], "pipeline_model": layout["pp"], "expert_model": layout["ep"]}
    axes |= {"context": 1 if fsdp else layout["cp"], "ulysses_sequence": layout["cp"] if fsdp else 1}
    assert plan.overrides.gaps == []
    assert config["strategy"] == ("fsdp" if fsdp else "megatron")
    assert ("critic" in config["passes"]) == ("critic" in name)
    for given, tokens_per_rank in config["passes"].values():
        assert given == axes
        assert tokens_per_rank * layout["cp"] == layout["micro_batch_tokens"] >= config["longest_tokens"]
    assert config["engine"].items() <= plan.generation_layout.items()
    assert config["trainers"] == plan.training_accelerators
    if plan.placement == "separate":
        assert (config["mode"], config["generators"]) == ("separate_async", plan.generation_accelerators)
        assert config["prompts"] == config["sync_updates"] * config["update_prompts"]  # which that trainer asserts


def test_the_readers_defaults_are_verls(built, tmp_path):
    (tmp_path / "run.sh").write_text(" ".join(["python3 -m verl.trainer.main_ppo", *BARE]))
    read, config = {each.option: each.value for each in read_rl_config(tmp_path / "run.sh").settings}, built["bare"]
    expected = {
        "rl.prompts": config["prompts"],
        "rl.samples_per_prompt": config["samples"],
        "rl.train_batch": config["update_prompts"] * config["samples"],
        "rl.max_response_tokens": config["cap"],
        "rl.max_prompt_tokens": config["longest_tokens"] - config["cap"],
        "rl.micro_batch_tokens": config["passes"]["actor"][1],
        "rl.generation_tp": config["engine"]["tp"],
        "rl.stack": config["strategy"],
        "cluster.accelerators": config["trainers"],
    }
    expected |= {f"rl.{name}": config[name] for name in ("max_num_seqs", "gpu_memory_utilization", "offload")}
    assert {option: read[option] for option in expected} == expected
