import numpy as np
import pytest

from ridgeline._cost.constants import default_constants
from ridgeline._rl.generation import Generation
from ridgeline._rl.search import Planner
from ridgeline._rl.setup import settle_rl
from ridgeline._spec.catalog import build_cluster, find_node
from ridgeline._spec.models import load_model
from ridgeline._spec.rl_job import RlJob

JOB = {"model": "llama-3.1-8b", "prompts": 64, "samples_per_prompt": 8, "response_tokens": 1000, "prompt_tokens": 50}


def planner(**keys):
    job = RlJob(**JOB | keys)
    return Planner(settle_rl(job, load_model(job.model), default_constants()), default_constants())


def cluster(count):
    return build_cluster(find_node("h100"), count)


@pytest.mark.parametrize(
    ("keys", "replicas"),
    [
        ({"max_response_tokens": 32768}, 16),  # the longest answer is far from the cap
        ({"max_response_tokens": 4096}, 16),  # many reach it
        ({"max_response_tokens": 8192, "prompts": 128, "max_num_seqs": 32}, 4),  # answers queue
        ({"max_response_tokens": 8192, "prompts": 2, "samples_per_prompt": 4}, 16),  # some replicas have none
    ],
)
def test_the_wait_for_the_longest_answer_is_that_of_a_plain_simulation(keys, replicas):
    """Random lengths are dealt to every replica, each is run, and the step ends with the last."""
    found = planner(**keys)
    generator, setup, random = found.generator(cluster(replicas), 1, 1, 0.6), found.setup, np.random.default_rng(1)
    steps = []
    for _ in range(40):
        lengths = setup.lengths.at(random.random(setup.answers))
        steps.append(max(generator.run(dealt).elapsed_s for dealt in np.array_split(lengths, replicas) if dealt.size))
    assert Generation(generator, replicas).seconds == pytest.approx(np.mean(steps), rel=0.1)


def test_answers_of_the_mean_length_would_take_far_less():
    generation = planner(max_response_tokens=8192).search(cluster(16)).best.generation
    assert generation.even_s < generation.seconds / 2


def test_a_colocated_step_is_the_sum_of_its_phases_and_training_is_as_counted_by_hand():
    step = planner(placement="colocated", recompute="none", reward_time="7 s", tool_time="3 s").search(cluster(16)).best
    phases = step.phases_s
    assert step.step_s == pytest.approx(sum(phases.values()))
    assert sum(step.breakdown_s.values()) == pytest.approx(step.step_s)
    assert phases["scoring"] == 7
    mfu = 6 * 7.5e9 * 512 * 1050 / (phases["training"] * 16 * 989e12)
    assert 0.25 < mfu < 0.5
    assert phases["reference"] == phases["log_probabilities"] == pytest.approx(phases["training"] / 3, rel=0.15)


def test_a_critic_is_scored_and_trained_like_the_policy():
    phases = planner(algorithm="ppo").search(cluster(16)).best.phases_s
    assert phases["critic"] == pytest.approx(phases["training"] + phases["log_probabilities"])
    assert planner(algorithm="dapo").search(cluster(16)).best.phases_s["reference"] == 0


def test_a_trainer_that_stays_leaves_the_engine_less_cache():
    def cache_bytes(**keys):
        pins = {"placement": "colocated", "generation_tp": 1, "tp": 1, "pp": 1, "gpu_memory_utilization": 0.9}
        step = planner(**pins, **keys).search(cluster(8)).best
        return step.generation.generator.room_bytes, step.learner.state_bytes

    (offloaded, _), (beside, state_bytes) = cache_bytes(), cache_bytes(offload=False)
    assert state_bytes == pytest.approx(8.03e9 * (2 + 4 + 12 / 8), rel=0.02)  # weights, fp32 gradients, a share of Adam
    assert offloaded - beside == pytest.approx(state_bytes - 0.1 * 80 * 2**30, rel=0.08)


def test_no_split_given_by_hand_beats_the_search():
    keys = {"off_policy_steps": 1, "max_response_tokens": 4096, "prompts": 192}
    best = planner(**keys).search(cluster(32)).best
    by_hand = [planner(**keys, generation_accelerators=count).search(cluster(32)).best.step_s for count in (8, 16, 24)]
    assert best.step_s == pytest.approx(min(by_hand))


def test_staler_answers_are_never_slower_and_the_search_keeps_to_its_limit():
    found = planner(max_off_policy_steps=4, max_response_tokens=16384).search(cluster(32))
    steps = {step.off_policy_steps: step.step_s for step in found.alternatives}
    assert sorted(steps) == [0, 1, 2, 4]
    assert steps[4] < steps[2] < steps[1]
    assert planner(max_off_policy_steps=0).search(cluster(32)).best.colocated


def test_no_replica_given_by_hand_beats_the_search():
    keys = {"placement": "colocated", "prompts": 2, "max_response_tokens": 16384}  # few and long, which favours width
    best = planner(**keys).search(cluster(32)).best
    by_hand = [planner(**keys, generation_tp=tp).search(cluster(32)).best.step_s for tp in (2, 4, 8, 16, 32)]
    assert best.step_s == pytest.approx(min(by_hand))


def test_an_optimizer_on_the_host_moves_adams_state_there_and_costs_time():
    pins = {"placement": "colocated", "tp": 1, "pp": 1, "cp": 1, "recompute": "full", "micro_batch_tokens": 8192}
    on_device, on_host = (planner(**pins, cpu_optimizer=on).search(cluster(8)).best for on in (False, True))
    assert on_device.learner.state_bytes - on_host.learner.state_bytes == pytest.approx(8.03e9 * 12 / 8, rel=0.02)
    assert on_host.learner.host_bytes(False) - on_device.learner.host_bytes(False) >= 8.03e9 * 12
    assert on_host.phases_s["training"] > on_device.phases_s["training"]
