"""verl's keys, with the defaults of its release 0.9.1."""

import math
import re

from ridgeline._rl.configs.reading import MEGATRON_AXES, Reading

_ACTOR, _ROLLOUT, _MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "model"))
_RUNS_ON = "lets slow answers run on into later steps, which is not priced. Steps may be shorter, and answers staler."


def _batches(read: Reading) -> None:
    prompts = read.take("rl.prompts", "data.train_batch_size", 1024)
    samples = read.take("rl.samples_per_prompt", f"{_ROLLOUT}.n", 1)
    mini = read.count(key := f"{_ACTOR}.ppo_mini_batch_size", 256)
    if "fully_async" in read.keys.program:  # prompts stream in, and a step ends when weights are sent
        prompts = mini * read.count("async_training.require_batches", 1)
        prompts *= read.count(sync := "async_training.trigger_parameter_sync_step", 4)
        read.put("rl.prompts", prompts, sync)
    read.put("rl.train_batch", min(mini, prompts) * samples, key)
    read.take("rl.epochs", f"{_ACTOR}.ppo_epochs", 1)
    read.put("rl.steps", read.value(key := "trainer.total_training_steps"), key)
    read.take("rl.max_response_tokens", "data.max_response_length", 512)
    read.take("rl.max_prompt_tokens", "data.max_prompt_length", 512)


def _algorithm(read: Reading) -> None:
    estimates_values = read.value(key := "algorithm.adv_estimator", "gae") == "gae"
    read.put("rl.algorithm", "ppo" if estimates_values else "grpo", key)
    read.put("rl.critic", read.is_on("critic.enable", estimates_values), "critic.enable")
    if read.settings["rl.critic"].value and read.value("critic.model.path") != read.value(f"{_MODEL}.path"):
        read.not_priced("critic.model.path")
    penalized = read.is_on(key := f"{_ACTOR}.use_kl_loss") or read.is_on("algorithm.use_kl_in_reward")
    read.put("rl.reference_model", penalized, key)
    experimental = any(name in read.keys.program for name in ("one_step_off", "fully_async"))
    read.put("rl.rescore", not read.is_on(key := "algorithm.rollout_correction.bypass_mode", experimental), key)
    for key in (f"{_MODEL}.lora_rank", f"{_MODEL}.lora.rank"):
        read.put("rl.lora_rank", read.count(key, 0) or None, key)


def _pools(read: Reading) -> None:
    per_node = read.count("trainer.n_gpus_per_node", 8)
    trainers, generating, lag = read.count("trainer.nnodes", 1) * per_node, 0, 0
    if "one_step_off" in read.keys.program or "fully_async" in read.keys.program:
        generating = read.count("rollout.nnodes", 1) * read.count("rollout.n_gpus_per_node", 8)
        staleness = read.value("async_training.staleness_threshold", 1)
        lag = math.ceil(staleness) if isinstance(staleness, int | float) else 1
        if "fully_async" in read.keys.program and lag and read.is_on(key := "async_training.partial_rollout", True):
            read.warnings.append(f"{key} {_RUNS_ON}")
    elif read.value("trainer.v1.trainer_mode") == "separate_async":
        generating = read.count(f"{_ROLLOUT}.nnodes") * read.count(f"{_ROLLOUT}.n_gpus_per_node", per_node)
        ahead = read.value("trainer.v1.separate_async.num_warmup_batches", 1)
        lag = math.ceil(ahead) if isinstance(ahead, int | float) else 1
        if read.count(key := "trainer.v1.sampler.max_off_policy_threshold", 8) > lag + 1:
            read.warnings.append(f"{key} {_RUNS_ON}")
    else:
        read.not_priced("trainer.v1.trainer_mode", unless="sync")
    read.put("cluster.accelerators", trainers + generating, "trainer.nnodes")
    read.put("rl.placement", "separate" if generating else "colocated", None)
    if generating:
        read.put("rl.generation_accelerators", generating, None)
        read.put("rl.off_policy_steps", lag, None)


def _engine(read: Reading) -> None:
    read.put("rl.engine", read.value(key := f"{_ROLLOUT}.name"), key)
    tp = read.take("rl.generation_tp", f"{_ROLLOUT}.tensor_model_parallel_size", 2)
    read.put("rl.generation_ep", min(read.count(key := f"{_ROLLOUT}.expert_parallel_size", 1), tp), key)
    read.put("rl.gpu_memory_utilization", read.value(key := f"{_ROLLOUT}.gpu_memory_utilization", 0.5), key)
    read.put("rl.generation_precision", read.value(key := f"{_ROLLOUT}.quantization"), key)
    read.take("rl.max_num_seqs", f"{_ROLLOUT}.max_num_seqs", 256)
    read.not_priced(f"{_ROLLOUT}.data_parallel_size", f"{_ROLLOUT}.pipeline_model_parallel_size", unless=1)
    read.not_priced(f"{_ROLLOUT}.free_cache_engine", unless=True)
    read.not_priced(f"{_ROLLOUT}.enforce_eager", f"{_ROLLOUT}.multi_turn.enable", f"{_ROLLOUT}.disaggregation.enabled")


def _trainer(read: Reading) -> None:
    chosen = f"{read.keys.program} {read.value('model_engine')} {read.value(f'{_ACTOR}.strategy')}"
    megatron = "megatron" in chosen
    if other := re.search("veomni|torchtitan|automodel|mindspeed", chosen):
        read.warnings.append(
            f"It trains with {other[0]}, whose own keys are not read. It is priced as FSDP or Megatron."
        )
    engine = f"{_ACTOR}.{'megatron' if megatron else 'fsdp_config'}"
    read.put("rl.stack", "megatron" if megatron else "fsdp", None)
    if megatron:
        for axis, name in MEGATRON_AXES.items():
            read.take(f"rl.{axis}", f"{engine}.{name}_parallel_size", 1)
        granularity = read.value(key := f"{engine}.override_transformer_config.recompute_granularity", "none")
        read.put("rl.recompute", granularity, key)
        read.not_priced(f"{engine}.virtual_pipeline_model_parallel_size", unless=1)
    else:
        older = read.count(f"{_ACTOR}.ulysses_sequence_parallel_size", 1)
        read.put("rl.cp", max(older, read.count(key := f"{engine}.ulysses_sequence_parallel_size", 1)), key)
        key = f"{_MODEL}.enable_gradient_checkpointing"
        read.put("rl.recompute", "full" if read.is_on(key, True) else "none", key)
        read.not_priced(f"{engine}.fsdp_size", unless=-1)
    read.put("rl.offload", read.is_on(key := f"{engine}.optimizer_offload"), key)
    longest = read.count("data.max_prompt_length", 512) + read.count("data.max_response_length", 512)
    if read.is_on(f"{_ACTOR}.use_dynamic_bsz"):
        each = read.count(key := f"{_ACTOR}.ppo_max_token_len_per_gpu", 16384)
        read.put("rl.micro_batch_tokens", each * int(str(read.settings["rl.cp"].value)), key)
    elif sequences := read.count(key := f"{_ACTOR}.ppo_micro_batch_size_per_gpu", 0):
        if read.is_on(f"{_MODEL}.use_remove_padding", True):
            read.put("rl.micro_batch", sequences, key)
        else:
            read.put("rl.micro_batch_tokens", sequences * longest, key)
    read.put("rl.loss", "fused" if read.is_on(key := f"{_MODEL}.use_fused_kernels") else None, key)
    read.not_priced(f"{_ACTOR}.ppo_micro_batch_size")
    key = f"{_ACTOR}.optim.override_optimizer_config.optimizer_cpu_offload" if megatron else f"{engine}.offload_policy"
    read.put("rl.cpu_optimizer", read.is_on(key), key)
    read.not_priced(f"{_ACTOR}.optim.override_optimizer_config.optimizer_offload_fraction", unless=1)
    read.not_priced(f"{_MODEL}.enable_activation_offload", "algorithm.filter_groups.enable")
    read.not_priced("reward_model.enable", "reward.reward_model.enable")
    read.not_priced(f"{_MODEL}.use_remove_padding", unless=True)


def read_verl(read: Reading) -> None:
    read.model(f"{_MODEL}.path")
    for part in (_batches, _algorithm, _pools, _engine, _trainer):
        part(read)
