"""NeMo-RL's keys. It has no defaults of its own: a recipe inherits them from the file that it names."""

from ridgeline._rl.configs.reading import MEGATRON_AXES, Reading

_GENERATION = "policy.generation"
_NO_LIMIT_STEPS = 1_000_000  # what its recipes write where the data sets the length


def _batches(read: Reading) -> None:
    read.take("rl.prompts", "grpo.num_prompts_per_step")
    read.take("rl.samples_per_prompt", "grpo.num_generations_per_prompt")
    read.take("rl.train_batch", "policy.train_global_batch_size")
    if read.count("grpo.max_num_steps", _NO_LIMIT_STEPS) < _NO_LIMIT_STEPS:
        read.take("rl.steps", "grpo.max_num_steps")
    longest = read.take("rl.max_total_tokens", "policy.max_total_sequence_length")
    if read.count(key := f"{_GENERATION}.max_new_tokens", longest) < longest:
        read.take("rl.max_response_tokens", key)
    read.put("rl.reference_model", bool(read.value(key := "loss_fn.reference_policy_kl_penalty", 0)), key)
    read.put("rl.rescore", not read.is_on(key := "loss_fn.force_on_policy_ratio"), key)
    read.not_priced("grpo.max_rollout_turns", unless=1)
    read.not_priced("grpo.use_dynamic_sampling")


def _pools(read: Reading) -> None:
    nodes, per_node = read.count("cluster.num_nodes"), read.count("cluster.gpus_per_node")
    read.put("cluster.accelerators", nodes * per_node, "cluster.num_nodes")
    colocated = read.is_on(key := f"{_GENERATION}.colocated.enabled", True)
    read.put("rl.placement", "colocated" if colocated else "separate", key)
    if colocated:
        read.not_priced("grpo.async_grpo.enabled")
        return
    resources = f"{_GENERATION}.colocated.resources"
    generating = read.count(key := f"{resources}.gpus_per_node", per_node if nodes > 1 else None)
    read.put("rl.generation_accelerators", generating * read.count(f"{resources}.num_nodes", 1), key)
    lag = read.count(key := "grpo.async_grpo.max_trajectory_age_steps", 1)
    read.put("rl.off_policy_steps", lag * read.is_on("grpo.async_grpo.enabled"), key)


def _engine(read: Reading) -> None:
    vllm = f"{_GENERATION}.vllm_cfg"
    read.not_priced(f"{_GENERATION}.backend", unless="vllm")
    tp = read.take("rl.generation_tp", f"{vllm}.tensor_parallel_size", 1)
    read.put("rl.generation_ep", min(read.count(key := f"{vllm}.expert_parallel_size", 1), tp), key)
    if read.count(key, 1) > tp:  # attention is then data-parallel
        read.not_priced(key)
    read.put("rl.gpu_memory_utilization", read.value(key := f"{vllm}.gpu_memory_utilization"), key)
    read.put("rl.generation_precision", read.value(key := f"{vllm}.precision"), key)
    read.not_priced(f"{vllm}.pipeline_parallel_size", unless=1)
    read.not_priced(f"{vllm}.kv_cache_dtype", unless="auto")
    read.not_priced(f"{vllm}.enforce_eager", "env.reward_model.resources.gpus_per_node")


def _trainer(read: Reading) -> None:
    megatron = read.is_on(key := "policy.megatron_cfg.enabled")
    engine = "policy.megatron_cfg" if megatron else "policy.dtensor_cfg"
    read.put("rl.stack", "megatron" if megatron else "fsdp", key)
    for axis, name in (MEGATRON_AXES if megatron else {"tp": "tensor", "cp": "context"}).items():
        read.take(f"rl.{axis}", f"{engine}.{name}_parallel_size", 1)
    read.put("rl.recompute", "full" if read.is_on(key := f"{engine}.activation_checkpointing") else "none", key)
    narrow = megatron and read.is_on(f"{engine}.fp8_cfg.enabled")
    read.put("rl.precision", "fp8" if narrow else read.value("policy.precision"), "policy.precision")
    for lora in ("policy.dtensor_cfg.lora_cfg", "policy.megatron_cfg.peft"):
        if lora.startswith(engine) and read.is_on(f"{lora}.enabled"):
            read.take("rl.lora_rank", f"{lora}.dim")
    longest = read.count("policy.max_total_sequence_length")
    tokens = read.count(key := "policy.train_micro_batch_size", 1) * longest
    packings = [
        name for name in ("policy.sequence_packing", "policy.dynamic_batching") if read.is_on(f"{name}.enabled")
    ]
    for packing in packings:
        tokens = read.count(key := f"{packing}.train_mb_tokens", tokens)
    if not packings:
        read.warnings.append("Without sequence packing or dynamic batching answers are padded, which is not priced.")
    read.put("rl.micro_batch_tokens", tokens, key)
    key = f"{engine}.optimizer.optimizer_cpu_offload" if megatron else f"{engine}.cpu_offload"
    read.put("rl.cpu_optimizer", read.is_on(key), key)


def read_nemo_rl(read: Reading) -> None:
    read.model("policy.model_name")
    for part in (_batches, _pools, _engine, _trainer):
        part(read)
