import json

import numpy as np
import pytest

import ridgeline
from ridgeline import InputError
from ridgeline._cost.constants import default_constants
from ridgeline._plan.planner import make_plan
from ridgeline._rl.configs import read_rl_config
from ridgeline._rl.setup import settle_rl
from ridgeline._spec.models import load_model
from ridgeline._spec.prices import choose_prices
from ridgeline._spec.rl_job import RlJob
from ridgeline._spec.workload import read_workload

SMALL = {"model": "qwen3-8b", "prompts": 32, "response_tokens": 500, "max_response_tokens": 2048, "steps": 100}
VERL = """#!/bin/bash
cap=$((1024 * 2))
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo \\
    data.train_batch_size=64 data.max_response_length=${cap} data.max_prompt_length=256 \\
    actor_rollout_ref.model.path=Qwen/Qwen3-8B actor_rollout_ref.actor.ppo_mini_batch_size=32 \\
    actor_rollout_ref.actor.use_kl_loss=True actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=4 \\
    +actor_rollout_ref.rollout.enforce_eager=True trainer.nnodes=2 trainer.logger='["console"]' """
NEMO_BASE = """
grpo: {num_prompts_per_step: 32, num_generations_per_prompt: 16, max_num_steps: 1000000, async_grpo: {enabled: false}}
loss_fn: {reference_policy_kl_penalty: 0.01}
policy:
  model_name: meta-llama/Llama-3.1-8B-Instruct
  train_global_batch_size: 512
  train_micro_batch_size: 2
  max_total_sequence_length: 2048
  precision: bfloat16
  megatron_cfg: {enabled: true, pipeline_model_parallel_size: 1}
  sequence_packing:
    enabled: true
    train_mb_tokens: ${mul:${policy.max_total_sequence_length}, ${policy.train_micro_batch_size}}
  generation:
    max_new_tokens: ${policy.max_total_sequence_length}
    vllm_cfg: {precision: "${policy.precision}", gpu_memory_utilization: 0.6}
    colocated: {enabled: true}
cluster: {gpus_per_node: 8, num_nodes: 1}
"""
NEMO = """
defaults: base.yaml
grpo: {async_grpo: {enabled: true, max_trajectory_age_steps: 2}}
policy:
  megatron_cfg: {pipeline_model_parallel_size: 2}
  generation: {colocated: {enabled: false, resources: {num_nodes: 1, gpus_per_node: 8}}}
cluster: {num_nodes: 3}
"""


def planned(accelerators=16, **keys):
    return ridgeline.plan({"rl": SMALL | keys, "cluster": {"accelerators": accelerators}})


def settings(path):
    return {setting.option: setting.value for setting in read_rl_config(path).settings}


def figures(tables, config=None):
    """Of the plan alone, without its remedies."""
    workload = read_workload(tables, config=config and read_rl_config(config))
    run = make_plan(workload, default_constants(), choose_prices(["h100-sxm"]), studied=False).run
    return run.job.figures(run)["rl"]


def test_a_run_goes_along_the_whole_chain(tmp_path):
    result = ridgeline.plan(
        {"rl": SMALL | {"off_policy_steps": 1}, "cluster": {"accelerators": 16}}, report=tmp_path / "rl.html"
    )
    figures, text = json.loads(result.to_json())["rl"], str(result)
    assert result.wall_s == pytest.approx(100 * figures["step_s"] / figures["goodput"])
    assert figures["step_range_s"][0] < figures["step_s"] < figures["step_range_s"][1]
    assert sum(pool.accelerators for pool in result.pools) == 16
    assert "can harm learning" in " ".join(text.split())
    assert len(text.splitlines()) <= 45
    assert "The phases of one step" in (tmp_path / "rl.html").read_text()


@pytest.mark.parametrize(
    ("keys", "accelerators", "message"),
    [
        ({"response_tokens": 3000}, 16, "rl.response_tokens: .*above the cap.*nearest valid value is 2048"),
        ({"generation_accelerators": 16}, 16, "leaves none .* to train. The nearest valid value is 8"),
        # 70.6B parameters at 18 bytes are 148 GiB on each of 8 trainers, and 74 GiB on each of 16, which have 79.6.
        ({"model": "llama-3.1-70b", "generation_accelerators": 56}, 64, "too few accelerators to train.* value is 48"),
        ({"generation_tp": 3}, 16, "rl.generation_tp: .*nearest valid value is 4"),
        ({"train_batch": 1000}, 16, "rl.train_batch: .*nearest valid value is 256"),
        ({"placement": "colocated", "off_policy_steps": 1}, 16, "nearest valid value is 0"),
        ({"micro_batch": 1000}, 16, "rl.micro_batch: .*nearest valid value is 256"),
        ({"stack": "verl"}, 16, "rl.stack: names the trainer.*`framework`"),
        ({"prompt_tokens": 600, "max_prompt_tokens": 512}, 16, "rl.prompt_tokens: .*nearest valid value is 512"),
        (
            {"placement": "colocated"},
            56,
            "256 answers cannot be shared.*cluster.accelerators.*nearest valid value is 48",
        ),
        ({"model": "resnet-50"}, 16, "generates no text"),
    ],
)
def test_bad_input_names_the_nearest_valid_value(keys, accelerators, message):
    with pytest.raises(InputError, match=message):
        planned(accelerators, **keys)


def test_a_job_that_does_not_fit_says_what_would():
    result = planned(8, model="llama-3.1-70b")
    assert not result.feasible
    assert result.rl.chosen is None
    assert any(remedy.feasible for remedy in result.remedies)


def test_a_table_of_lengths_gives_the_mean_and_the_prompts(tmp_path):
    (tmp_path / "lengths.csv").write_text("prompt_tokens;response length\n" + "100;200\n100;200\n100;200\n300;9000\n")
    tables = {
        "rl": {"model": "qwen3-8b", "prompts": 8, "lengths": tmp_path / "lengths.csv", "max_response_tokens": 1000}
    }
    tables["cluster"] = {"accelerators": 8}
    found = figures(tables)
    assert (found.response_tokens, found.capped_share) == pytest.approx((400, 0.25))


def test_an_rl_framework_is_no_training_stack():
    with pytest.raises(InputError, match=r"also generates.*\[rl\]"):
        ridgeline.train("qwen3-8b", on="h100", stack="verl")


def test_a_verl_script_is_read_with_verls_defaults(tmp_path):
    (tmp_path / "run.sh").write_text(VERL)
    expected = {"rl.model": "qwen3-8b", "rl.prompts": 64, "rl.train_batch": 128, "rl.max_response_tokens": 2048}
    expected |= {
        "cluster.accelerators": 16,
        "rl.generation_tp": 2,
        "rl.gpu_memory_utilization": 0.5,
        "rl.stack": "fsdp",
    }
    expected |= {"rl.reference_model": True, "rl.critic": False, "rl.offload": False, "rl.recompute": "full"}
    assert expected.items() <= settings(tmp_path / "run.sh").items()


def test_a_nemo_rl_recipe_inherits_and_interpolates(tmp_path):
    (tmp_path / "base.yaml").write_text(NEMO_BASE)
    (tmp_path / "async.yaml").write_text(NEMO)
    expected = {"cluster.accelerators": 24, "rl.generation_accelerators": 8, "rl.off_policy_steps": 2, "rl.pp": 2}
    expected |= {"rl.micro_batch_tokens": 4096, "rl.generation_precision": "bfloat16", "rl.framework": "nemo-rl"}
    assert expected.items() <= settings(tmp_path / "async.yaml").items()
    (tmp_path / "base.yaml").unlink()
    with pytest.raises(InputError, match=r"takes its other keys from .*base\.yaml"):
        settings(tmp_path / "async.yaml")


@pytest.mark.parametrize("keys", [{}, {"off_policy_steps": 2}, {"stack": "fsdp", "algorithm": "ppo", "offload": True}])
@pytest.mark.parametrize("framework", ["verl", "nemo-rl"])
def test_written_settings_read_back_give_the_same_step(tmp_path, framework, keys):
    (tmp_path / "base.yaml").write_text(NEMO_BASE)
    command = VERL if framework == "verl" else "python examples/run_grpo_math.py --config base.yaml "
    (script := tmp_path / "run.sh").write_text(command)
    kept = {"rl.prompts", "rl.samples_per_prompt", "rl.train_batch", "rl.max_response_tokens", "rl.model"}
    asked = {key.removeprefix("rl."): value for key, value in settings(script).items() if key in kept}
    asked |= {"response_tokens": 500, "prompt_tokens": 128, "framework": framework, "reference_model": True} | keys
    tables = {"rl": asked, "cluster": {"accelerators": 16}}
    chosen = figures(tables).chosen
    script.write_text(command + " ".join(chosen.overrides.words))
    unwritten = {"response_tokens": 500, "prompt_tokens": 128, "critic": "algorithm" in keys}
    again = figures({"rl": unwritten}, script).chosen
    assert (again.step_s, again.training_layout) == (pytest.approx(chosen.step_s), chosen.training_layout)


def test_a_config_is_judged_as_written_and_better_settings_are_saved(tmp_path):
    (tmp_path / "run.sh").write_text(VERL + "actor_rollout_ref.rollout.max_num_seqs=4")
    result = ridgeline.plan(config=tmp_path / "run.sh", set=["rl.response_tokens=500"], write=tmp_path / "out")
    assert result.rl.better.step_s < result.rl.chosen.step_s / 1.05
    assert (tmp_path / "out" / "overrides.txt").read_text().split() == result.rl.better.overrides.words
    assert [key.key for key in result.config.unpriced] == ["actor_rollout_ref.rollout.enforce_eager"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERL + "actor_rollout_ref.rollout.n=$(cat n)", "rollout.n is settled only when the script runs"),
        (VERL + "actor_rollout_ref.rollout.n=many", "rollout.n is 'many', which is no whole number"),
        (
            VERL + "actor_rollout_ref.rollout.tensor_model_parallel_size=3",
            "tensor_model_parallel_size, as rl.generation_tp",
        ),
        ("python train.py", "no command that starts verl or NeMo-RL"),
    ],
)
def test_a_mistake_in_a_config_names_its_key(tmp_path, text, message):
    (tmp_path / "run.sh").write_text(text)
    with pytest.raises(InputError, match=message):
        ridgeline.plan(config=tmp_path / "run.sh")


def test_a_pack_holds_the_longest_prompt_and_not_the_mean_one(tmp_path):
    (tmp_path / "run.sh").write_text(VERL + "data.max_prompt_length=8192 data.max_response_length=16384")
    found = figures({"rl": {"response_tokens": 500, "prompt_tokens": 100}}, tmp_path / "run.sh")
    for each in (found.chosen, found.better):
        assert each.training_layout["micro_batch_tokens"] >= each.overrides.longest_tokens == 8192 + 16384


def test_a_cap_on_the_whole_sequence_leaves_answers_what_the_prompt_does_not_take(tmp_path):
    (tmp_path / "base.yaml").write_text(NEMO_BASE)
    found = figures({"rl": {"prompt_tokens": 1500, "response_tokens": 548}}, tmp_path / "base.yaml")
    assert found.longest_response_tokens == pytest.approx(2048 - 1500)
    with pytest.raises(InputError, match="nearest valid value is 548"):
        figures({"rl": {"prompt_tokens": 1500, "response_tokens": 600}}, tmp_path / "base.yaml")


def test_nemo_rl_is_never_asked_to_pack_across_fsdps_context_ranks():
    asked = SMALL | {"framework": "nemo-rl", "stack": "fsdp", "placement": "colocated", "cp": 2}
    words = figures({"rl": asked, "cluster": {"accelerators": 8}}).chosen.overrides.words
    assert {"policy.sequence_packing.enabled=false", "policy.dynamic_batching.enabled=true"} <= set(words)
    assert f"policy.max_total_sequence_length={2048 + 2 * 256}" in words


def test_a_config_that_lets_answers_run_on_is_told_so(tmp_path):
    pools = "trainer.v1.trainer_mode=separate_async actor_rollout_ref.rollout.nnodes=1 "
    (tmp_path / "run.sh").write_text(VERL + pools)
    assert any("run on into later steps" in each for each in read_rl_config(tmp_path / "run.sh").warnings)
    (tmp_path / "run.sh").write_text(VERL + pools + "trainer.v1.sampler.max_off_policy_threshold=2")
    assert not any("run on" in each for each in read_rl_config(tmp_path / "run.sh").warnings)


@pytest.mark.parametrize(
    ("stack", "gaps"), [("megatron", []), ("fsdp", []), ("deepspeed", ["training with deepspeed"])]
)
def test_a_trainer_that_the_overrides_cannot_start_is_named(stack, gaps):
    asked = SMALL | {"stack": stack, "placement": "colocated"}
    assert figures({"rl": asked, "cluster": {"accelerators": 8}}).chosen.overrides.gaps == gaps


@pytest.mark.parametrize("name", ["run.sh", "verl.yaml", "nemo.yaml"])
def test_train_sends_an_rl_config_to_plan(tmp_path, name):
    texts = {"run.sh": VERL, "verl.yaml": "actor_rollout_ref: {rollout: {n: 4}}", "nemo.yaml": NEMO_BASE}
    (tmp_path / name).write_text(texts[name])
    with pytest.raises(InputError, match="ridgeline plan --config"):
        ridgeline.train(config=tmp_path / name, on="h100")


@pytest.mark.parametrize("count", [1, 8, 32])
def test_the_heaviest_micro_batch_is_near_that_of_a_plain_simulation(count):
    job = RlJob(model="qwen3-8b", response_tokens=1000, max_response_tokens=8192, micro_batch=count)
    setup = settle_rl(job, load_model(job.model), default_constants())
    drawn = setup.prompt_tokens + setup.lengths.at(np.random.default_rng(0).random((50_000, count)))
    assert 0.95 < setup.heaviest_tokens / drawn.sum(axis=1).max() < 1.2


def test_micro_batches_of_short_answers_fit_where_as_many_longest_would_not(tmp_path):
    keys = "data.max_response_length=8192 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8 "
    (tmp_path / "run.sh").write_text(VERL + keys)
    assert figures({"rl": {"response_tokens": 500}}, tmp_path / "run.sh").chosen
    (tmp_path / "run.sh").write_text(VERL + keys + "actor_rollout_ref.model.use_remove_padding=false")
    assert figures({"rl": {"response_tokens": 500}}, tmp_path / "run.sh").chosen is None


def test_nemo_rl_is_given_what_its_checks_ask_for():
    asked = SMALL | {"framework": "nemo-rl", "placement": "colocated", "tp": 4, "generation_precision": "fp8"}
    words = set(figures({"rl": asked, "cluster": {"accelerators": 8}}).chosen.overrides.words)
    assert {"policy.train_micro_batch_size=1", "policy.logprob_batch_size=1"} <= words
    assert "loss_fn.use_importance_sampling_correction=true" in words


def test_a_guessed_prompt_does_not_shorten_a_recipes_answers(tmp_path):
    (tmp_path / "base.yaml").write_text(NEMO_BASE)
    words = figures({"rl": {"response_tokens": 500}}, tmp_path / "base.yaml").chosen.overrides.words
    assert not any("max_new_tokens" in word for word in words)


def test_a_section_that_overrides_drops_what_it_inherits(tmp_path):
    (tmp_path / "base.yaml").write_text(NEMO_BASE)
    (tmp_path / "own.yaml").write_text(
        "defaults: base.yaml\nloss_fn: {_override_: true}\ncluster: {num_nodes: '${max:2, ${sub:4, 1}}'}"
    )
    assert {"rl.reference_model": False, "cluster.accelerators": 24}.items() <= settings(tmp_path / "own.yaml").items()


def test_a_verl_scripts_own_yaml_is_read_or_named(tmp_path):
    (script := tmp_path / "run.sh").write_text(VERL + "--config-path=$PWD/config --config-name='tools'")
    assert any("tools.yaml was not found" in each for each in read_rl_config(script).warnings)
    (tmp_path / "tools.yaml").write_text(
        "defaults: [ppo_trainer]\ndata: {train_batch_size: 8}\ntrainer: {n_gpus_per_node: 4}"
    )
    assert {"rl.prompts": 64, "cluster.accelerators": 8}.items() <= settings(script).items()


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("algorithm.adv_estimator=gae critic.model.path=Qwen/Qwen3-0.6B", "critic.model.path"),
        ("actor_rollout_ref.rollout.free_cache_engine=False", "free_cache_engine"),
        ("model_engine=veomni", "veomni"),
    ],
)
def test_what_a_script_sets_and_the_plan_leaves_out_is_named(tmp_path, words, named):
    (tmp_path / "run.sh").write_text(VERL + words)
    config = read_rl_config(tmp_path / "run.sh")
    assert named in " ".join([*config.warnings, *(each.key for each in config.unpriced)])


def test_fewer_lengths_than_a_step_has_are_said_to_hide_its_longest(tmp_path):
    (tmp_path / "lengths.csv").write_text("output_tokens\n" + "100\n900\n" * 8)

    def warnings(**keys):
        job = RlJob(model="qwen3-8b", lengths=tmp_path / "lengths.csv", **keys)
        return settle_rl(job, load_model(job.model), default_constants()).warnings

    assert "likely longer" in warnings()[0]
    assert not warnings(prompts=2)
    assert not warnings(max_response_tokens=800)


def test_one_small_card_is_told_what_would_fit_on_it():
    asked = SMALL | {"lora_rank": 32, "prompts": 8}
    result = ridgeline.plan({"rl": asked, "cluster": {"accelerators": 1}}, on="rtx-4090")
    assert any(each.feasible and each.settings.get("rl.gpu_memory_utilization") for each in result.remedies)


def test_idle_accelerators_are_offered_back_and_each_remedy_gives_what_it_promised():
    tables = {"rl": SMALL | {"prompts": 8, "max_response_tokens": 16384}, "cluster": {"accelerators": 32}}
    result = ridgeline.plan(tables)
    assert any(each.settings.get("cluster.accelerators") == 16 for each in result.remedies)
    for remedy in result.remedies:
        workload = read_workload(tables).changed(remedy.settings)
        prices = choose_prices([workload.nodes[0].accelerator.key])
        again = make_plan(workload, default_constants(), prices, studied=False).run
        assert again.wall_s == pytest.approx(remedy.wall_s)


def test_stale_answers_are_offered_only_where_the_search_would_use_them():
    asked = SMALL | {"placement": "colocated", "generation_tp": 1, "max_response_tokens": 500, "prompts": 256}
    result = ridgeline.plan({"rl": asked, "cluster": {"accelerators": 2}}, on="b200")
    assert result.remedies
    assert not any("lag" in each.change for each in result.remedies)


def test_train_gives_no_time_in_its_verdict_on_another_tools_rl(tmp_path):
    config = "base_model: Qwen/Qwen3-8B\nrl: grpo\nadapter: lora\nlora_r: 8\nsequence_len: 512\nmicro_batch_size: 1\n"
    (tmp_path / "grpo.yaml").write_text(config)
    verdict = " ".join(str(ridgeline.train(config=tmp_path / "grpo.yaml", on="h100")).split("\n\n")[0].split())
    assert "also generates" in verdict
    assert "$" not in verdict
