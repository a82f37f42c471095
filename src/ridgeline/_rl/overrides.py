"""The chosen settings, as overrides to append to a verl or NeMo-RL command."""

import math
from dataclasses import dataclass

from ridgeline._base.rerun import Setting
from ridgeline._rl.learning import on_fsdp
from ridgeline._rl.step import RlStep
from ridgeline._spec.hardware import Cluster
from ridgeline._spec.layout import FULL

RELEASES = {"verl": "verl 0.9.1", "nemo-rl": "NeMo-RL's GRPO recipes"}
_Keys = dict[str, Setting]


@dataclass(frozen=True)
class Overrides:
    framework: str
    release: str
    words: list[str]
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


def _verl_model(step: RlStep, name: str, engines: tuple[str, str], model_key: str) -> _Keys:
    """The keys of the actor, or of the critic."""
    learner = step.learner
    axes, full = learner.layout.describe(), bool(learner.layout.recompute == FULL)
    swapped = learner.rl.job.offload and (step.colocated or learner.rl.critic)
    keys = _under(name, use_dynamic_bsz=True, ppo_max_token_len_per_gpu=math.ceil(learner.pack_tokens / axes["cp"]))
    keys[f"{name}.ppo_mini_batch_size"] = max(learner.rl.train_batch // learner.rl.samples_per_prompt, 1)
    engine = f"{name}.{engines[not on_fsdp(learner.rl.job)]}"
    keys |= _under(engine, param_offload=swapped, optimizer_offload=swapped)
    if on_fsdp(learner.rl.job):
        keys[f"{engine}.ulysses_sequence_parallel_size"] = axes["cp"]
        return keys | {f"{model_key}.enable_gradient_checkpointing": full}
    keys |= _under(
        engine,
        tensor_model_parallel_size=axes["tp"],
        pipeline_model_parallel_size=axes["pp"],
        context_parallel_size=axes["cp"],
        expert_model_parallel_size=axes["ep"],
    )
    if axes["ep"] > 1:
        keys[f"{engine}.expert_tensor_parallel_size"] = int(learner.layout.expert_tp)
    inner: _Keys = {"recompute_granularity": None}
    if full:
        inner = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
    inner |= {key: layers for key, layers in _end_stages(step).items() if layers}
    return keys | _under(f"++{engine}.override_transformer_config", **inner)


def _verl(step: RlStep) -> _Keys:
    rl, replica, rollout = step.learner.rl, step.generation.generator.replica, "actor_rollout_ref.rollout"
    hosts, each = _hosts(step.cluster, step.learner.setup.cluster.accelerators)
    keys: _Keys = {"model_engine": "dp" if on_fsdp(rl.job) else "megatron"}
    keys |= _under("trainer", nnodes=hosts, n_gpus_per_node=each)
    keys |= _under("data", train_batch_size=rl.prompts, max_response_length=rl.lengths.cap)
    keys |= _verl_model(step, "actor_rollout_ref.actor", ("fsdp_config", "megatron"), "actor_rollout_ref.model")
    keys |= _verl_model(step, "critic", ("fsdp", "megatron"), "critic.model") if rl.critic else {}
    keys |= _under(
        rollout,
        name=replica.engine,
        n=rl.samples_per_prompt,
        tensor_model_parallel_size=replica.tp,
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
    keys |= {"policy.train_global_batch_size": rl.train_batch, "policy.generation.max_new_tokens": rl.lengths.cap}
    keys |= {"policy.dtensor_cfg.enabled": fsdp, "policy.megatron_cfg.enabled": not fsdp}
    if fsdp:
        keys |= _under(
            "policy.dtensor_cfg",
            tensor_parallel_size=axes["tp"],
            context_parallel_size=axes["cp"],
            activation_checkpointing=full,
        )
    else:
        keys |= _under(
            "policy.megatron_cfg",
            tensor_model_parallel_size=axes["tp"],
            pipeline_model_parallel_size=axes["pp"],
            context_parallel_size=axes["cp"],
            expert_model_parallel_size=axes["ep"],
            sequence_parallel=axes["sequence_parallel"],
            activation_checkpointing=full,
            **_end_stages(step),
        )
    keys["policy.make_sequence_length_divisible_by"] = axes["tp"] * (2 * axes["cp"] if axes["cp"] > 1 else 1)
    keys |= _under("policy.sequence_packing", enabled=True, train_mb_tokens=int(learner.pack_tokens))
    keys |= _under(
        "policy.generation.vllm_cfg",
        tensor_parallel_size=replica.tp,
        expert_parallel_size=replica.ep,
        gpu_memory_utilization=replica.gpu_memory_utilization,
    )
    if replica.precision.name == "fp8":
        keys["policy.generation.vllm_cfg.precision"] = "fp8"
    keys |= {"policy.generation.colocated.enabled": step.colocated, "grpo.async_grpo.enabled": lag > 0}
    if not step.colocated:
        generating_hosts, each = _hosts(step.cluster, step.generation.accelerators)
        resources = "policy.generation.colocated.resources"
        keys |= _under(resources, num_nodes=generating_hosts if hosts > 1 else None, gpus_per_node=each)
    if lag:
        keys |= {"grpo.async_grpo.max_trajectory_age_steps": lag, "++grpo.async_grpo.in_flight_weight_updates": True}
        keys |= {"policy.generation.vllm_cfg.async_engine": True, "loss_fn.use_importance_sampling_correction": True}
    return keys


def _gaps(step: RlStep) -> list[str]:
    rl, replica, cluster = step.learner.rl, step.generation.generator.replica, step.cluster
    job, verl, host = rl.job, rl.job.framework == "verl", cluster.node.host_accelerators or cluster.node.count
    lacking = {
        f"training in {job.precision}": job.precision != "bf16",
        f"generating in {replica.precision.name}": replica.precision.name not in ("bf16", "fp8"),
        "LoRA": job.lora_rank,
        "the critic": rl.critic and not verl,
        f"the {replica.engine} engine": replica.engine not in (("vllm", "sglang") if verl else ("vllm",)),
        "separate pools with no stale answers": verl and not (step.colocated or step.off_policy_steps),
        "an update that is not of whole prompts": verl and rl.train_batch % rl.samples_per_prompt,
        "a pool of part of a host": not verl and cluster.accelerators > host and step.generation.accelerators % host,
        "keeping the trainer's state in place": not verl and step.colocated and not job.offload,
        "the trainer's sharding": job.sharding not in (None, "zero3" if on_fsdp(job) else "zero1"),
        "selective recompute": job.recompute == "selective",
    }
    return [what for what, lacks in lacking.items() if lacks]


def overrides(step: RlStep) -> Overrides:
    framework = step.learner.rl.job.framework
    keys = _verl(step) if framework == "verl" else _nemo_rl(step)
    spelled = {key: "null" if value is None else str(value).lower() for key, value in keys.items()}
    return Overrides(framework, RELEASES[framework], [f"{key}={value}" for key, value in spelled.items()], _gaps(step))
