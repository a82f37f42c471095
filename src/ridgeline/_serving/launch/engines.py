"""Each engine's flags. docs/deploy.md says how they were checked."""

import json
import math
import shlex
from dataclasses import dataclass, field

from ridgeline._base.files import JsonObject
from ridgeline._base.shell import Flags, command, spelled
from ridgeline._base.units import GIB, MIB
from ridgeline._serving.engine.profiles import default_batching
from ridgeline._serving.engine.replica import Replica
from ridgeline._serving.engine.static_share import graph_sequences
from ridgeline._serving.launch.refusals import Role
from ridgeline._serving.launch.server import DRAFT_MODEL, DTYPES, PoolServers

OPTIONS_FLAG = "--extra_llm_api_options"
_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_GGML_CACHES = {8: "q8_0", 4: "q4_0", 32: "f32"}


@dataclass(frozen=True)
class ServerCommand:
    program: list[str]
    flags: Flags
    options: JsonObject = field(default_factory=dict)  # for the file that OPTIONS_FLAG names

    @property
    def words(self) -> list[str]:
        return [*self.program, *shlex.split(" ".join(spelled(self.flags)))]

    @property
    def options_text(self) -> str:
        import yaml

        return yaml.safe_dump(self.options, sort_keys=False, default_flow_style=None)

    @property
    def _call(self) -> str:
        return command([shlex.join(self.program)], self.flags)

    def script(self, prefix: str = "") -> str:
        """For a shell, with the file of options before it."""
        options = f"cat >{self.flags[OPTIONS_FLAG]} <<'END'\n{self.options_text}END\n" if self.options else ""
        return options + prefix + self._call


def _several(size: int) -> int | None:
    return size if size > 1 else None


def _compact(settings: JsonObject) -> str:
    return json.dumps(settings, separators=(",", ":"))


def _stated(options: JsonObject) -> JsonObject:
    return {key: value for key, value in options.items() if value is not None}


def _media_limits(replica: Replica) -> str | None:
    """The engines set memory aside for the most that a request may have."""
    counts = {"image": replica.media.images or None, "audio": 1 if replica.media.audio_s else None}
    return _compact(_stated(counts)) if any(counts.values()) else None


def _vllm_transfer(role: Role, offload_bytes: float) -> JsonObject:
    """The flag for offload would replace the connector between the pools, so then the two are chained."""
    nixl: JsonObject = {"kv_connector": "NixlConnector", "kv_role": _KV_ROLES[role]}
    if not offload_bytes:
        return nixl
    size = {"cpu_bytes_to_use": round(offload_bytes)}
    host = {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": size}
    return nixl | {"kv_connector": "MultiConnector", "kv_connector_extra_config": {"connectors": [nixl, host]}}


def _vllm(pool: PoolServers) -> ServerCommand:
    replica, batching = pool.replica, pool.batching
    converted = pool.converted if pool.loads_as_priced else None
    drafts = {"model": DRAFT_MODEL, "num_speculative_tokens": replica.speculative_tokens}
    offload_bytes = pool.offload_bytes * replica.tp * replica.pp  # of one data-parallel engine
    flags: Flags = {
        "--tensor-parallel-size": _several(replica.tp),
        "--pipeline-parallel-size": _several(replica.pp),
        "--data-parallel-size": _several(replica.attention_dp),
        "--enable-expert-parallel": replica.ep > 1,
        "--dtype": DTYPES.get(converted or ""),
        "--quantization": converted == "fp8" and "fp8",
        "--kv-cache-dtype": pool.fp8_cache and "fp8",
        "--max-model-len": pool.longest_tokens,
        "--max-num-seqs": pool.sequences * replica.pp,  # over all stages' batches
        "--max-num-batched-tokens": batching.max_num_batched_tokens,
        "--no-enable-chunked-prefill": not batching.enable_chunked_prefill,
        "--no-enable-prefix-caching": not batching.enable_prefix_caching,
        "--gpu-memory-utilization": pool.memory_share,
        "--runner": replica.embeds and "pooling",
        "--limit-mm-per-prompt": _media_limits(replica),
        "--enable-lora": replica.adapters > 0,
        "--max-loras": replica.adapters or None,
        "--max-lora-rank": replica.adapters > 0 and min(rank for rank in _VLLM_RANKS if rank >= replica.lora_rank),
        "--scheduling-policy": pool.prioritized and "priority",
        "--speculative-config": replica.speculative_tokens > 0 and _compact(drafts),
        "--kv-offloading-size": not pool.role and offload_bytes > 0 and f"{offload_bytes / GIB:.12g}",
        "--kv-transfer-config": pool.role and _compact(_vllm_transfer(pool.role, offload_bytes)),
    }
    return ServerCommand(["vllm", "serve", pool.checkpoint], flags)


def _sglang(pool: PoolServers) -> ServerCommand:
    """Its tensor size counts the attention ranks, and it divides both batch limits among them.

    Given a limit of requests, it sets memory aside for a graph of each size up to that, unless graphs have their own.
    """
    replica, batching, ranks = pool.replica, pool.batching, pool.replica.attention_dp
    converted = pool.converted if pool.loads_as_priced else None
    limited = batching.max_num_seqs != default_batching(replica).max_num_seqs or replica.speculative_tokens > 0
    graphs = graph_sequences(replica, batching)
    drafts: Flags = {
        "--speculative-algorithm": "EAGLE",
        "--speculative-draft-model-path": DRAFT_MODEL,
        "--speculative-num-steps": replica.speculative_tokens,
        "--speculative-eagle-topk": 1,
        "--speculative-num-draft-tokens": replica.speculative_tokens + 1,
    }
    flags: Flags = {
        "--model-path": pool.checkpoint,
        "--tp-size": _several(replica.tp * ranks),
        "--pp-size": _several(replica.pp),
        "--attn-dp-size": _several(ranks),
        "--ep-size": _several(replica.ep),
        "--dtype": DTYPES.get(converted or ""),
        "--quantization": converted == "fp8" and "fp8",
        "--kv-cache-dtype": pool.fp8_cache and "fp8_e4m3",
        "--context-length": pool.longest_tokens,
        "--max-running-requests": limited and pool.sequences * ranks * replica.pp,
        "--cuda-graph-max-bs-decode": limited and graphs != pool.sequences * replica.pp and graphs,
        "--chunked-prefill-size": batching.max_num_batched_tokens * ranks if batching.enable_chunked_prefill else -1,
        "--max-prefill-tokens": not batching.enable_chunked_prefill and batching.max_num_batched_tokens,
        "--enable-mixed-chunk": batching.mixes_phases,
        "--disable-radix-cache": not batching.enable_prefix_caching,
        "--mem-fraction-static": replica.gpu_memory_utilization,
        "--is-embedding": replica.embeds,
        "--limit-mm-data-per-request": _media_limits(replica),
        "--enable-lora": replica.adapters > 0,
        "--max-device-loras": replica.adapters > 0 and replica.adapters + 1,  # the base model takes a slot
        "--max-lora-rank": replica.adapters > 0 and replica.lora_rank,
        "--lora-target-modules": replica.adapters > 0 and "all",
        "--enable-hierarchical-cache": pool.offload_bytes > 0,
        "--hicache-size": math.ceil(pool.offload_bytes / 1e9) or None,
        "--enable-priority-scheduling": pool.prioritized,
        "--schedule-low-priority-values-first": pool.prioritized,
        "--disaggregation-mode": pool.role,
        "--enable-metrics": True,
    }
    return ServerCommand(["sglang", "serve"], flags | drafts if replica.speculative_tokens else flags)


def _trtllm(pool: PoolServers) -> ServerCommand:
    """Unless told, it has graphs for up to 128 requests, and above 32 only for batches of exactly 64 and 128."""
    replica, batching = pool.replica, pool.batching
    flags: Flags = {
        "--tp_size": _several(replica.tp * replica.attention_dp),
        "--pp_size": _several(replica.pp),
        "--ep_size": _several(replica.ep),
        "--max_seq_len": pool.longest_tokens,
        "--max_batch_size": pool.sequences,
        "--max_num_tokens": batching.max_num_batched_tokens,
        OPTIONS_FLAG: f"trtllm-{pool.role or 'serve'}-options.yaml",
    }
    cache = {
        "free_gpu_memory_fraction": pool.memory_share,
        "enable_block_reuse": batching.enable_prefix_caching,
        "dtype": "fp8" if pool.fp8_cache else None,
        "host_cache_size": round(pool.offload_bytes) or None,
    }
    drafts = {"decoding_type": "Eagle3", "max_draft_len": replica.speculative_tokens, "speculative_model": DRAFT_MODEL}
    options = {
        "dtype": DTYPES.get(pool.converted or "") if pool.loads_as_priced else None,
        "cuda_graph_config": {"enable_padding": True, "max_batch_size": pool.sequences},
        "kv_cache_config": _stated(cache),
        "enable_attention_dp": replica.attention_dp > 1 or None,
        "enable_chunked_prefill": batching.enable_chunked_prefill or None,
        "speculative_config": drafts if replica.speculative_tokens else None,
        "cache_transceiver_config": pool.role and {"backend": "NIXL"},
    }
    return ServerCommand(["trtllm-serve", pool.checkpoint], flags, _stated(options))


def _llamacpp(pool: PoolServers) -> ServerCommand:
    """Its context size is the whole cache, which the slots share."""
    replica, slots = pool.replica, pool.batching.max_num_seqs
    offloads = replica.node.accelerator.kind != "cpu"  # with no device, a split mode stops it from loading
    cache = _GGML_CACHES.get(int(replica.kv_precision.bits)) if replica.kv_precision else None
    drafts: Flags = {
        "--spec-type": "draft-simple",
        "--spec-draft-model": DRAFT_MODEL,
        "--spec-draft-n-max": replica.speculative_tokens,
    }
    flags: Flags = {
        "--model": pool.checkpoint,
        "--n-gpu-layers": offloads and "all",
        "--split-mode": offloads and ("row" if replica.tp > 1 else "layer" if replica.pp > 1 else "none"),
        "--ctx-size": min(pool.cache_tokens, slots * pool.longest_tokens),
        "--parallel": slots,
        "--kv-unified": slots > 1,
        "--batch-size": pool.batching.max_num_batched_tokens,
        "--ubatch-size": pool.batching.max_num_batched_tokens,  # or it would cut each batch into passes of 512
        "--no-cache-prompt": not pool.batching.enable_prefix_caching,
        "--cache-type-k": cache,
        "--cache-type-v": cache,
        "--embeddings": replica.embeds,
        "--cache-ram": math.ceil(pool.offload_bytes * replica.accelerators / MIB) or None,
        "--metrics": True,
    }
    return ServerCommand(["llama-server"], flags | drafts if replica.speculative_tokens else flags)


COMMANDS = {"vllm": _vllm, "sglang": _sglang, "trtllm": _trtllm, "llamacpp": _llamacpp}


def server_command(pool: PoolServers) -> ServerCommand:
    return COMMANDS[pool.replica.engine](pool)


def node_flags(engine: str, nodes: int, rank: str, leader: str) -> Flags:
    """What each host of one replica adds. Empty where the engine needs a launcher of its own."""
    if engine not in ("vllm", "sglang"):
        return {}
    if engine == "sglang":
        return {"--nnodes": nodes, "--node-rank": rank, "--dist-init-addr": f"{leader}:20000"}
    return {"--nnodes": nodes, "--node-rank": rank, "--master-addr": leader, "--headless": rank != "0"}
