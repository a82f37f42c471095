"""The chosen settings, as overrides to append to a verl or NeMo-RL command."""

import math
from dataclasses import dataclass

from ridgeline._base.rerun import Setting
from ridgeline._rl.learning import on_fsdp
from ridgeline._rl.step import RlStep
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import FULL

RELEASES = {"verl": "verl 0.9.1", "nemo-rl": "NeMo-RL's GRPO recipes"}
_NEMO_CHECKS_TP = 4  # from here NeMo-RL refuses unequal batches for training and log-probabilities, even when packing
_Keys = dict[str, Setting]


@dataclass(frozen=True)
class Overrides:
    framework: str
    release: str
    words: list[str]
    longest_tokens: int  # of a prompt and its answer, that they hold
    gaps: list[str]  # what was priced, and has no setting there


def _hosts(cluster: Cluster, accelerators: int) -> tuple[int, int]:
    """Hosts, and the accelerators that each gives."""
    size = cluster.node.host_accelerators or cluster.node.count
    each = math.gcd(accelerators, size) if accelerators > size else accelerators
    return accelerators // each, each


def _under(prefix: str, **values: Setting) -> _Keys:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def _end_stages(step: RlStep) -> _Keys:
    """Megatron wants the stages between the ends to be alike."""
    layers, stages = step.learner.rl.model.body.layers, int(step.learner.layout.pp)
    ends = layers - math.ceil(layers / stages) * (stages - 2)
    if ends < 2:
        ends = layers - layers // stages * (stages - 2)
    first, last = (ends - ends // 2, ends // 2) if layers % stages else (None, None)
    return {"num_layers_in_first_pipeline_stage": first, "num_layers_in_last_pipeline_stage": last}


def _verl_axes(step: RlStep, engine: str) -> _Keys:
    layout = step.learner.layout
    axes = layout.describe()
    if on_fsdp(step.learner.rl.job):
        return _under(engine, ulysses_sequence_parallel_size=axes["cp"])
    return _under(
        engine,
        tensor_model_parallel_size=axes["tp"],
        pipeline_model_parallel_size=axes["pp"],
        virtual_pipeline_model_parallel_size=None,
        context_parallel_size=axes["cp"],
        expert_model_parallel_size=axes["ep"],
        expert_tensor_parallel_size=int(layout.expert_tp) if axes["ep"] > 1 else None,
    )


def _tokens_per_rank(step: RlStep) -> int:
    return math.ceil(step.learner.pack_tokens / step.learner.layout.cp)


def _verl_trained(step: RlStep, name: str, fsdp_key: str, model_key: str) -> _Keys:
    """The keys of the actor, or of the critic."""
    rl, full = step.learner.rl, bool(step.learner.layout.recompute == FULL)
    swapped = rl.job.offload and (step.colocated or rl.critic)
    keys = _under(name, use_dynamic_bsz=True, ppo_max_token_len_per_gpu=_tokens_per_rank(step))
    keys[f"{name}.ppo_mini_batch_size"] = max(rl.train_batch // rl.samples_per_prompt, 1)
    engine = f"{name}.{fsdp_key if on_fsdp(rl.job) else 'megatron'}"
    keys |= _under(engine, param_offload=swapped, optimizer_offload=swapped) | _verl_axes(step, engine)
    if on_fsdp(rl.job):  # the older spelling of the Ulysses size wins where a script has it
        return keys | _verl_axes(step, name) | {f"{model_key}.enable_gradient_checkpointing": full}
    inner: _Keys = {"recompute_granularity": None, "recompute_method": None, "recompute_num_layers": None}
    if full:
        inner = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
    return keys | _under(f"++{engine}.override_transformer_config", **inner, **_end_stages(step))


def _verl_scoring(step: RlStep) -> _Keys:
    """The forward passes follow the actor by default, but scripts usually give them values of their own."""
    rl, ref = step.learner.rl, "actor_rollout_ref.ref"
    packs = {"log_prob_use_dynamic_bsz": True, "log_prob_max_token_len_per_gpu": _tokens_per_rank(step)}
    keys = _under("actor_rollout_ref.rollout", **packs)
    if rl.reference:
        engine = f"{ref}.{'fsdp_config' if on_fsdp(rl.job) else 'megatron'}"
        keys |= _under(ref, **packs) | _verl_axes(step, engine) | {f"{engine}.param_offload": True}
        keys |= _verl_axes(step, ref) if on_fsdp(rl.job) else {}
    return keys


def _verl(step: RlStep) -> _Keys:
    rl, replica, rollout = step.learner.rl, step.generation.generator.replica, "actor_rollout_ref.rollout"
    hosts, each = _hosts(step.cluster, step.learner.setup.cluster.accelerators)
    keys: _Keys = {"model_engine": "dp" if on_fsdp(rl.job) else "megatron"}
    keys |= _under("trainer", nnodes=hosts, n_gpus_per_node=each)
    keys |= _under("data", train_batch_size=rl.prompts, max_response_length=rl.lengths.cap)
    if rl.job.epochs > 1:
        keys["actor_rollout_ref.actor.ppo_epochs"] = rl.job.epochs
    if rl.job.loss == "fused":
        keys["actor_rollout_ref.model.use_fused_kernels"] = True
    if rl.job.max_prompt_tokens:
        keys["data.max_prompt_length"] = rl.job.max_prompt_tokens
    keys |= _verl_trained(step, "actor_rollout_ref.actor", "fsdp_config", "actor_rollout_ref.model")
    if rl.critic:
        keys |= _verl_trained(step, "critic", "fsdp", "critic.model")
        keys["++critic.ppo_infer_max_token_len_per_gpu"] = _tokens_per_rank(step)
    keys |= _verl_scoring(step)
    keys |= _under(
        rollout,
        name=replica.engine,
        n=rl.samples_per_prompt,
        tensor_model_parallel_size=replica.tp,
        data_parallel_size=1,
        expert_parallel_size=replica.ep,
        gpu_memory_utilization=replica.gpu_memory_utilization,
        max_num_seqs=step.generation.generator.batching.max_num_seqs,
    )
    if replica.precision.name == "fp8":
        keys[f"{rollout}.quantization"] = "fp8"
    if step.colocated:
        return keys | {"trainer.v1.trainer_mode": "sync", "actor_rollout_ref.hybrid_engine": True}
    hosts, each = _hosts(step.cluster, step.generation.accelerators)
    keys |= {"trainer.v1.trainer_mode": "separate_async", "actor_rollout_ref.hybrid_engine": False}
    keys |= _under(rollout, nnodes=hosts, n_gpus_per_node=each) | {f"{rollout}.checkpoint_engine.backend": "nccl"}
    # By default verl lets a slow answer span eight versions of the weights, and then drops it.
    versions = step.off_policy_steps + 1
    keys |= _under("trainer.v1.sampler", max_off_policy_threshold=versions, max_off_policy_strategy="wait")
    updates = max(rl.answers // rl.train_batch, 1)
    return keys | _under(
        "trainer.v1.separate_async", parameter_sync_step=updates, num_warmup_batches=step.off_policy_steps
    )


def _nemo_rl(step: RlStep) -> _Keys:
    learner, replica, lag = step.learner, step.generation.generator.replica, step.off_policy_steps
    rl, axes, fsdp = learner.rl, learner.layout.describe(), on_fsdp(learner.rl.job)
    (hosts, each), full = _hosts(step.cluster, step.cluster.accelerators), bool(learner.layout.recompute == FULL)
    keys = _under("cluster", num_nodes=hosts, gpus_per_node=each)
    keys |= _under("grpo", num_prompts_per_step=rl.prompts, num_generations_per_prompt=rl.samples_per_prompt)
    keys |= _under("policy", train_global_batch_size=rl.train_batch, max_total_sequence_length=rl.longest_tokens)
    if rl.job.max_response_tokens or not rl.job.max_total_tokens:  # else an answer has whatever its prompt leaves
        keys["policy.generation.max_new_tokens"] = rl.job.max_response_tokens or rl.lengths.cap
    keys |= {"policy.dtensor_cfg.enabled": fsdp, "policy.megatron_cfg.enabled": not fsdp}
    if fsdp:
        keys |= _under(
            "policy.dtensor_cfg",
            tensor_parallel_size=axes["tp"],
            context_parallel_size=axes["cp"],
            sequence_parallel=axes["sequence_parallel"],
            activation_checkpointing=full,
        )
    else:
        keys |= _under(
            "policy.megatron_cfg",
            tensor_model_parallel_size=axes["tp"],
            pipeline_model_parallel_size=axes["pp"],
            context_parallel_size=axes["cp"],
            expert_model_parallel_size=axes["ep"],
            expert_tensor_parallel_size=int(learner.layout.expert_tp) if axes["ep"] > 1 else axes["tp"],
            sequence_parallel=axes["sequence_parallel"],
            activation_checkpointing=full,
            **_end_stages(step),
        )
    keys["policy.make_sequence_length_divisible_by"] = axes["tp"] * (2 * axes["cp"] if axes["cp"] > 1 else 1)
    if axes["tp"] >= _NEMO_CHECKS_TP:
        keys |= _under("policy", train_micro_batch_size=1, logprob_batch_size=1)
    used, unused = "policy.sequence_packing", "policy.dynamic_batching"
    if fsdp and axes["cp"] > 1:  # its FSDP worker refuses to pack across context ranks
        used, unused = unused, used
    tokens = int(learner.pack_tokens)
    keys |= _under(used, enabled=True, train_mb_tokens=tokens, logprob_mb_tokens=tokens) | _under(unused, enabled=False)
    keys |= _under(
        "policy.generation.vllm_cfg",
        tensor_parallel_size=replica.tp,
        expert_parallel_size=replica.ep,
        gpu_memory_utilization=replica.gpu_memory_utilization,
    )
    if replica.precision.name == "fp8":
        keys["policy.generation.vllm_cfg.precision"] = "fp8"
    if lag or replica.precision.name == "fp8":  # it refuses either without
        keys["loss_fn.use_importance_sampling_correction"] = True
    keys |= {"policy.generation.colocated.enabled": step.colocated, "grpo.async_grpo.enabled": lag > 0}
    if not step.colocated:
        generating_hosts, each = _hosts(step.cluster, step.generation.accelerators)
        resources = "policy.generation.colocated.resources"
        keys |= _under(resources, num_nodes=generating_hosts if hosts > 1 else None, gpus_per_node=each)
    if lag:
        keys |= {"grpo.async_grpo.max_trajectory_age_steps": lag, "++grpo.async_grpo.in_flight_weight_updates": True}
        keys["policy.generation.vllm_cfg.async_engine"] = True
    return keys


def _beyond_fsdp(step: RlStep) -> bool:
    layout = step.learner.layout
    return bool(layout.pp > 1 or layout.ep > 1 or (layout.tp > 1 and step.learner.rl.job.framework == "verl"))


def _gaps(step: RlStep) -> list[str]:
    rl, replica, cluster = step.learner.rl, step.generation.generator.replica, step.cluster
    job, verl, host = rl.job, rl.job.framework == "verl", cluster.node.host_accelerators or cluster.node.count
    lacking = {
        f"training in {job.precision}": job.precision != "bf16",
        f"generating in {replica.precision.name}": replica.precision.name not in ("bf16", "fp8"),
        f"training with {job.stack}": not on_fsdp(job) and step.learner.setup.stack.name != "megatron",
        f"running on {cluster.accelerator.key}": cluster.accelerator.software not in ("cuda", "rocm"),
        "LoRA": job.lora_rank,
        "the critic": rl.critic and not verl,
        f"the {replica.engine} engine": replica.engine not in (("vllm", "sglang") if verl else ("vllm",)),
        "separate pools with no stale answers": verl and not (step.colocated or step.off_policy_steps),
        "an update that is not of whole prompts": verl and rl.train_batch % rl.samples_per_prompt,
        "updates that do not divide a step": rl.answers % rl.train_batch,
        "tensor, pipeline or expert ranks under FSDP": on_fsdp(job) and _beyond_fsdp(step),
        "several passes over a step's answers": not verl and job.epochs > 1,
        "the engine's batch": not verl and job.max_num_seqs,
        "a pool of part of a host": not verl and cluster.accelerators > host and step.generation.accelerators % host,
        "keeping the trainer's state in place": not verl and step.colocated and not job.offload,
        "the trainer's sharding": job.sharding not in (None, "zero3" if on_fsdp(job) else "zero1"),
        "micro-batches that are counted in answers": job.micro_batch,
        f"the {job.loss} loss": job.loss and not (verl and job.loss in ("fused", "inplace")),
        "the optimizer on the host": job.cpu_optimizer,
        "selective recompute": job.recompute == "selective",
    }
    return [what for what, lacks in lacking.items() if lacks]


def overrides(step: RlStep) -> Overrides:
    framework = step.learner.rl.job.framework
    keys = _verl(step) if framework == "verl" else _nemo_rl(step)
    spelled = {key: "null" if value is None else str(value).lower() for key, value in keys.items()}
    words = [f"{key}={value}" for key, value in spelled.items()]
    return Overrides(framework, RELEASES[framework], words, step.learner.rl.longest_tokens, _gaps(step))
