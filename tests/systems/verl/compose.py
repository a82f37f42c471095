"""Builds verl's own config from commands, with Hydra, and prints what its workers would be given.

Standard input has a JSON list of commands, each a list of overrides. It is a process of its own, because verl's
package is entered without its __init__, which starts Ray.
"""

import json
import sys
import types
from pathlib import Path
from unittest import mock

PLACE = Path(__file__).parents[3] / "build/systems/verl"
sys.path.insert(0, str(PLACE))
for name in ("verl", "verl.utils"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(PLACE / name.replace(".", "/"))]
for name in (
    "ray",
    "transformers",
    "codetiming",
    "orjson",
    "verl.single_controller.base.decorator",
    "verl.utils.model",
    "verl.utils.fs",
):
    sys.modules[name] = mock.MagicMock()
sys.modules["verl.utils"].hf_processor = sys.modules["verl.utils"].hf_tokenizer = mock.MagicMock()

import hydra  # noqa: E402
from verl.utils.config import omega_conf_to_dataclass, validate_config  # noqa: E402


def axes(engine):
    names = ("tensor_model", "pipeline_model", "context", "expert_model", "ulysses_sequence")
    return {name: getattr(engine, f"{name}_parallel_size", 1) for name in names}


def composed(words):
    config = hydra.compose("ppo_trainer", words)
    models, critic = config.actor_rollout_ref, config.algorithm.adv_estimator == "gae"
    validate_config(config, models.actor.use_kl_loss, use_critic=False)
    actor, rollout = omega_conf_to_dataclass(models.actor), omega_conf_to_dataclass(models.rollout)
    passes = {
        "actor": (axes(actor.engine), actor.ppo_max_token_len_per_gpu),
        "log_probabilities": (axes(actor.engine), rollout.log_prob_max_token_len_per_gpu),
    }
    if models.actor.use_kl_loss:
        engine = models.ref.megatron if "megatron" in models.ref else models.ref.fsdp_config
        passes["reference"] = axes(omega_conf_to_dataclass(engine)), models.ref.log_prob_max_token_len_per_gpu
    if critic:
        config.critic.model = None  # would fetch the model
        judge = omega_conf_to_dataclass(config.critic)
        judge.validate(config.trainer.nnodes * config.trainer.n_gpus_per_node, config.data.train_batch_size)
        passes["critic"] = axes(judge.engine), judge.ppo_infer_max_token_len_per_gpu
    return {
        "passes": passes,
        "strategy": actor.strategy,
        "longest_tokens": config.data.max_prompt_length + config.data.max_response_length,
        "prompts": config.data.train_batch_size,
        "update_prompts": actor.ppo_mini_batch_size,
        "sync_updates": config.trainer.v1.separate_async.parameter_sync_step,
        "mode": config.trainer.v1.trainer_mode,
        "trainers": config.trainer.nnodes * config.trainer.n_gpus_per_node,
        "generators": rollout.nnodes * rollout.n_gpus_per_node,
        "engine": {"tp": rollout.tensor_model_parallel_size, "ep": rollout.expert_parallel_size},
        "samples": rollout.n,
        "cap": config.data.max_response_length,
        "max_num_seqs": rollout.max_num_seqs,
        "gpu_memory_utilization": rollout.gpu_memory_utilization,
        "offload": actor.engine.optimizer_offload,
    }


with hydra.initialize_config_dir(str(PLACE / "verl/trainer/config"), version_base=None):
    print(json.dumps([composed(words) for words in json.load(sys.stdin)]))
