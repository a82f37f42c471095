"""A torchtitan recipe, which is a Python function. Only numbers and this module's own words go into it."""

from dataclasses import dataclass

from ridgeline._spec.model import Attention, Model
from ridgeline._training.launch.job import (
    JSONL_INPUT,
    LEARNING_RATE,
    TOKENIZER_INPUT,
    TRIAL_STEPS,
    Keys,
    Launch,
    LaunchedJob,
    LaunchFile,
    applying,
)

RELEASE = "torchtitan 0.4.0"


@dataclass(frozen=True)
class Flavor:
    package: str
    name: str
    max_context: int


# torchtitan builds only the shapes that it lists. By architecture, width, layers, experts and vocabulary:
FLAVORS = {
    ("llama", 2048, 16, 0, 128256): Flavor("llama3", "1B", 131072),
    ("llama", 3072, 28, 0, 128256): Flavor("llama3", "3B", 131072),
    ("llama", 4096, 32, 0, 128256): Flavor("llama3", "8B", 131072),
    ("llama", 8192, 80, 0, 128256): Flavor("llama3", "70B", 131072),
    ("llama", 16384, 126, 0, 128256): Flavor("llama3", "405B", 131072),
    ("qwen3", 1024, 28, 0, 151936): Flavor("qwen3", "0.6B", 40960),
    ("qwen3", 2048, 28, 0, 151936): Flavor("qwen3", "1.7B", 40960),
    ("qwen3", 2560, 36, 0, 151936): Flavor("qwen3", "4B", 40960),
    ("qwen3", 4096, 36, 0, 151936): Flavor("qwen3", "8B", 40960),
    ("qwen3", 5120, 40, 0, 151936): Flavor("qwen3", "14B", 40960),
    ("qwen3", 5120, 64, 0, 151936): Flavor("qwen3", "32B", 40960),
    ("qwen3_moe", 2048, 48, 128, 151936): Flavor("qwen3", "30B-A3B", 40960),
    ("qwen3_moe", 4096, 94, 128, 151936): Flavor("qwen3", "235B-A22B", 40960),
    ("deepseek_v2", 2048, 27, 64, 102400): Flavor("deepseek_v3", "16B", 16384),
    ("deepseek_v2", 5120, 60, 160, 102400): Flavor("deepseek_v3", "236B", 16384),
    ("deepseek_v3", 7168, 61, 256, 129280): Flavor("deepseek_v3", "671B", 16384),
    ("gpt_oss", 2880, 24, 32, 201088): Flavor("gpt_oss", "20b", 131072),
    ("gpt_oss", 2880, 36, 128, 201088): Flavor("gpt_oss", "120b", 131072),
}
_REMATERIALIZATIONS = {
    "none": "None",
    "selective": "activation_remat.DefaultActivationRematConfig()",
    "full": "activation_remat.FullActivationRematConfig()",
}
_CONVERTERS = {"mxfp8": "MXFP8LinearConverter", "fp4": "NVFP4LinearConverter"}
FUSED_PROJECTIONS = {"wqkv": {"q", "k", "v"}, "wo": {"o"}, "w13": {"gate", "up"}, "w2": {"down"}}
_TOKENS_A_DOCUMENT = 512  # as torchtitan's own recipes reckon, to bound the documents in a micro-batch
_IMPORTS = """\
import os

from torchtitan.components import data, loss, optim
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data.text_datasets import TextProcessor
from torchtitan.config import DebugConfig, TrainingConfig, transform
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import activation_remat, context_parallel
from torchtitan.models.common import attention
from torchtitan.models.common.attention import cp_attention, cp_mla, mla
from torchtitan.trainer import Trainer"""


def flavor_of(model: Model) -> Flavor | None:
    return FLAVORS.get((model.architecture, model.body.hidden, model.body.layers, model.experts, model.vocabulary))


def _call(function: str, arguments: Keys, indent: int = 1) -> str:
    """Each value is Python source, or a number."""
    margin = "    " * indent
    return (
        f"{function}(\n" + "".join(f"{margin}    {name}={value},\n" for name, value in arguments.items()) + f"{margin})"
    )


def _schedule(job: LaunchedJob) -> str:
    if job.virtual_stages == 1:
        return "1F1B"
    return "InterleavedZeroBubble" if job.setup.recipe.schedule == "zero-bubble" else "Interleaved1F1B"


def _pipeline(job: LaunchedJob) -> Keys:
    """torchtitan counts the embedding and the head as a layer each, unless told otherwise."""
    layers, stages = job.setup.model.body.layers, job.pp * job.virtual_stages
    settings: Keys = {"pipeline_parallel_degree": job.pp}
    if (spare := -layers % stages) <= 2:
        settings["pipeline_parallel_first_stage_less_layers"] = int(spare == 2)
        settings["pipeline_parallel_last_stage_less_layers"] = int(spare >= 1)
    settings["pipeline_parallel_schedule"] = f'"{_schedule(job)}"'
    settings["num_pp_microbatches"] = job.micro_batches
    if job.virtual_stages > 1:
        settings["pipeline_parallel_layers_per_stage"] = (layers + spare) // stages
    return settings


def _parallelism(job: LaunchedJob) -> Keys:
    """Context ranks always shard the states, so the shard degree counts data ranks alone."""
    shards = 1 if job.sharding == "none" else max(job.shard_ranks // job.cp, 1)
    degrees = {
        "data_parallel_replicate_degree": job.dp // shards,
        "tensor_parallel_degree": job.tp,
        "context_parallel_degree": job.cp,
        "expert_parallel_degree": job.ep,
    }
    settings: Keys = {"data_parallel_shard_degree": shards}
    settings |= {name: degree for name, degree in degrees.items() if degree > 1}
    if job.sharding in ("zero1", "zero2"):
        settings["fsdp_reshard_after_forward"] = '"never"'
    if job.tp > 1 and not job.sequence_parallel:
        settings["enable_sequence_parallel"] = False
    if job.cp > 1 and job.setup.recipe.context_exchange == "ring":
        settings["context_parallel_load_balancer"] = "context_parallel.HeadTailCPLoadBalancer.Config()"
    return settings | (_pipeline(job) if job.pp > 1 else {})


def _graphed(job: LaunchedJob) -> bool:
    """The usual token dispatcher waits on the host, which a CUDA graph cannot."""
    return job.setup.recipe.cuda_graphs and job.ep == 1 and not job.setup.offload


def _training(job: LaunchedJob) -> Keys:
    settings: Keys = {
        "max_context_length": job.seq_len,
        "num_tokens_per_microbatch_per_dp_rank": job.micro_batch * job.seq_len,
        "num_tokens_per_train_step": job.global_batch * job.seq_len,
        "steps": job.steps or TRIAL_STEPS,
        "disable_cuda_graphs": not _graphed(job),
    }
    if job.setup.precision.bits == 32:
        settings["mixed_precision_param"] = '"float32"'
    elif job.setup.recipe.master_weights is False:
        settings["dtype"] = '"bfloat16"'
    return settings | ({"enable_cpu_offload": True} if job.setup.offload else {})


def _model(job: LaunchedJob, flavor: Flavor | None) -> str:
    if flavor is None:
        return "your_model_config(parallelism)  # torchtitan lists no model of this shape: write this function"
    settings: Keys = {"flavor": f'"{flavor.name}"', "parallelism": "parallelism", "seq_len": job.seq_len}
    if job.cp > 1:  # the kernels that gather keys and values are built on FlexAttention
        settings["attn_backend"] = '"flex"'
    if converter := _CONVERTERS.get(job.narrow or ""):
        settings["converters"] = f'[transform.{converter}.Config(fqns=["attention", "feed_forward", "shared_experts"])]'
    if layers := job.setup.model.prediction_layers:
        settings["num_mtp_layers"] = layers
    return _call("build_model_config", settings)


def _adapted(job: LaunchedJob) -> list[str]:
    return [name for name, parts in FUSED_PROJECTIONS.items() if parts & set(job.setup.recipe.lora_targets)]


def _context_kernels(job: LaunchedJob) -> str:
    """Each attention kernel of the model, with its form for context parallelism."""
    layers = [layer for layer in job.setup.model.sublayers if isinstance(layer, Attention)]
    ulysses = job.setup.recipe.context_exchange == "ulysses"
    if any(layer.latent_dim for layer in layers):
        return f"mla.MLAAttention: cp_mla.{'UlyssesMLAAttention' if ulysses else 'AllGatherKVMLAFlexAttention'}"
    kernels = ["FlexInnerAttention"]
    if any(layer.window for layer in layers):
        kernels.append("SlidingWindowFlexInnerAttention")
    return ", ".join(
        f"attention.{name}: cp_attention.{'Ulysses' if ulysses else 'AllGatherKV'}{name}" for name in kernels
    )


def _transforms(job: LaunchedJob) -> list[str]:
    setup, found = job.setup, []
    if job.cp > 1:
        found.append(f"transform.ContextParallelTransform(inner_attention_map={{{_context_kernels(job)}}})")
    if setup.lora_rank:
        found.append(f"transform.LoRATransform(rank={setup.lora_rank}, target_modules={_adapted(job)})")
    return found


def _trainer(job: LaunchedJob) -> Keys:
    recipe, model = job.setup.recipe, job.setup.model
    criterion = f"{'MTPLoss' if model.prediction_layers else 'loss.CrossEntropyLoss'}"
    criterion += f".Config(global_vocab_size={model.vocabulary})"
    moments = ', moment_dtype="bfloat16"' if recipe.optimizer == "adamw-bf16" else ""
    adam = f'optim.AdamW.Config(pattern=".*", lr={LEARNING_RATE}{moments})'
    loader: Keys = {
        "dataset": "data.ConcatThenSplitPackingConfig(dataset=documents)",
        "max_num_documents": max(job.micro_batch * job.seq_len // _TOKENS_A_DOCUMENT, 16),
    }
    if model.prediction_layers:
        loader["num_mtp_layers"] = model.prediction_layers
    settings: Keys = {
        "model": "model",
        "parallelism": "parallelism",
        "training": "training",
        "activation_remat": _REMATERIALIZATIONS[job.recompute],
        "loss": f"loss.ChunkedLossWrapper.Config(loss_fn={criterion})"
        if recipe.loss in ("chunked", "fused")
        else criterion,
        "optim": f"optim.Optim.Config(optimizer=optim.OptimizersContainer.Config(optimizers=[{adam}]))",
        "hf_assets_path": 'os.environ["TOKENIZER_PATH"]',
        "dataloader": _call("data.GrainDataLoader.Config", loader, indent=2),
        "checkpointer": "CheckpointManager.Config()",
    }
    if job.setup.offload:  # or every shard starts from the same random numbers
        settings["debug"] = 'DebugConfig(distinct_seed_mesh_axes=["pp", "dp_shard"])'
    return settings


def _recipe(job: LaunchedJob) -> str:
    flavor, transforms = flavor_of(job.setup.model), _transforms(job)
    imports = [f"from torchtitan.models.{flavor.package} import build_model_config"] if flavor else []
    if job.setup.model.prediction_layers:
        imports.append("from torchtitan.models.deepseek_v3.mtp import MTPLoss")
    documents: Keys = {
        "source": 'data.IndexedJsonlSource.Config(patterns=(os.environ["DATA_PATH"],))',
        "processor": "TextProcessor.Config()",
        "post_filters": "(lambda sample: sample is not None,)",
    }
    config, parallelism = _call("Trainer.Config", _trainer(job)), _parallelism(job)
    # A model is valid under context parallelism only once it is transformed, so the degree is set in between.
    later = {name: parallelism.pop(name) for name in list(parallelism) if name.startswith("context_parallel")}
    body = [
        f"parallelism = {_call('ParallelismConfig', parallelism)}",
        f"training = {_call('TrainingConfig', _training(job))}",
        f"model = {_model(job, flavor)}",
        f"documents = {_call('data.SingleDatasetConfig', documents)}",
        f"config = {config}",
        *(f"config.parallelism.{name} = {value}" for name, value in later.items()),
        *(["transforms = [", *(f"    {each}," for each in transforms), "]"] if transforms else []),
        "return transform.apply_transforms(config, transforms)" if transforms else "return config",
    ]
    return "\n".join([_IMPORTS, *imports, "", "", "def priced() -> Trainer.Config:", *(f"    {line}" for line in body)])


def _notes(job: LaunchedJob) -> list[str]:
    setup, recipe, name, flavor = job.setup, job.setup.recipe, job.setup.precision.name, flavor_of(job.setup.model)
    shards = (1 if job.sharding == "none" else max(job.shard_ranks // job.cp, 1)) * job.cp * job.tp
    gaps = {
        "torchtitan lists no model of this shape, so the recipe starts only once you give it one.": not flavor,
        "torchtitan refuses sequences this long for this model.": flavor and job.seq_len > flavor.max_context,
        f"torchtitan has no {job.sharding}. The nearest is FSDP that keeps its gathered weights, as set here.": (
            job.sharding in ("zero1", "zero2")
        ),
        "torchtitan shards the states over all context ranks, which was not priced.": (
            job.cp > 1 and (job.sharding == "none" or job.shard_ranks % job.cp)
        ),
        "torchtitan refuses pipeline stages with tied embeddings.": job.pp > 1 and setup.model.tied,
        "torchtitan refuses pipeline stages with multi-token prediction.": job.pp > 1 and setup.model.prediction_layers,
        "torchtitan refuses tensor or Ulysses ranks that do not divide the KV heads.": job.splits_kv_heads,
        "torchtitan refuses fewer micro-batches than pipeline stages.": job.micro_batches < job.pp,
        f"torchtitan needs ep of at least tp ({job.tp}).": job.has_experts and job.ep < job.tp,
        f"torchtitan refuses an ep that does not divide the {shards} ranks that shard one copy.": shards % job.ep,
        "torchtitan offloads weights and gradients with the optimizer.": (
            setup.offload and job.sharding not in ("zero3", "hybrid")
        ),
        f"torchtitan has no {name} recipe for this hardware, and trains in bf16.": (
            job.half == "fp16" or (setup.precision.quantized and job.narrow not in _CONVERTERS)
        ),
        f"The recipe leaves the routed experts in bf16, not {name}.": job.has_experts and job.narrow in _CONVERTERS,
    }
    adapted = {part for fused in _adapted(job) for part in FUSED_PROJECTIONS[fused]}
    expressed = {
        "attention": recipe.attention in ("flash", "fa2"),
        "lora_targets": adapted == set(recipe.lora_targets) and not (setup.lora_rank and job.has_experts),
        "loss": recipe.loss in ("plain", "chunked"),
        "optimizer": recipe.optimizer in ("adamw", "adamw-fp32", "adamw-bf16"),
        "cuda_graphs": recipe.cuda_graphs == _graphed(job),
        "schedule": job.pp == 1 or recipe.schedule == "1f1b" or _schedule(job) == "InterleavedZeroBubble",
        **dict.fromkeys(("master_weights", "fused_kernels", "context_exchange"), True),
    }
    return [*applying(gaps), *job.unexpressed("The torchtitan recipe", expressed)]


def torchtitan(job: LaunchedJob) -> Launch:
    recipe = LaunchFile("recipe.py", "recipe.py trains from scratch, at a stand-in learning rate", _recipe(job))
    command = job.torchrun("-m torchtitan.train", {"--module": "recipe", "--config": "priced"})
    inputs = {"DATA_PATH": JSONL_INPUT, "TOKENIZER_PATH": TOKENIZER_INPUT}
    return Launch("torchtitan", "On each host, in its folder", command, [recipe], _notes(job), RELEASE, inputs)
