"""What one pool's servers must be told, whatever the engine."""

import math
from dataclasses import dataclass
from pathlib import PurePath

from ridgeline._serving.engine.profiles import engine_of
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.launch.refusals import Role
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import TokenReplica
from ridgeline._serving.traffic.load import Load, Shape
from ridgeline._spec.serving_job import ServingJob

DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
CHECKPOINT, GGUF_FILE, DRAFT_MODEL = "CHECKPOINT", "CHECKPOINT.gguf", "DRAFT_MODEL"  # for the user to fill in
_LENGTH_STEP = 4096


@dataclass(frozen=True, kw_only=True)
class PoolServers:
    priced: TokenReplica
    replicas: int
    role: Role | None
    asked: str | None  # the Hugging Face id, folder or file that the user named
    longest_tokens: int
    context_tokens: int
    prioritized: bool

    @property
    def replica(self) -> Replica:
        return self.priced.replica

    @property
    def batching(self) -> Batching:
        return self.priced.batching

    @property
    def cache_tokens(self) -> int:
        return int(self.priced.costs.kv_capacity_tokens)

    @property
    def offload_bytes(self) -> float:
        """Of host memory, for each accelerator. A decode pool keeps no prefixes."""
        return 0.0 if self.role == "decode" else self.priced.offload_bytes

    @property
    def memory_share(self) -> float:
        return self.replica.gpu_memory_utilization or engine_of(self.replica).memory_utilization

    @property
    def sequences(self) -> int:
        """In one lane. Engines set a recurrent state aside for each, and refuse more than the cache has room for."""
        states = self.cache_tokens // self.priced.costs.state_tokens if self.priced.costs.state_tokens else math.inf
        return int(max(min(self.batching.max_num_seqs, states), 1))

    @property
    def nodes(self) -> int:
        """Hosts that one replica spans."""
        node = self.replica.node
        return math.ceil(self.replica.accelerators / (node.host_accelerators or node.count))

    @property
    def fp8_cache(self) -> bool:
        return self.replica.kv_precision is not None and self.replica.kv_precision.bits == 8

    @property
    def converted(self) -> str | None:
        """The precision to serve in, if it is not the checkpoint's."""
        return self.replica.precision.name if self.replica.precision != self.replica.model.precision else None

    @property
    def loads_as_priced(self) -> bool:
        """Whether the engine makes the weights that were priced out of those that were named."""
        engine, stored = self.replica.engine, self.replica.model.precision
        if engine == "llamacpp":
            return not self.converted and (self.asked or "").lower().endswith(".gguf")
        made = (*DTYPES, "fp8") if engine in ("vllm", "sglang") else DTYPES
        return not self.converted or (self.converted in made and not stored.quantized)

    @property
    def checkpoint(self) -> str:
        if self.asked and self.loads_as_priced:
            return self.asked
        return GGUF_FILE if self.replica.engine == "llamacpp" else CHECKPOINT


def _asked(job: ServingJob, replica: Replica) -> str | None:
    path = PurePath(job.model)
    if path.name == "config.json" or path.suffix.lower() == ".gguf":
        place = str(path.parent if path.name == "config.json" else path)
        return replica.model.checkpoint or (f"./{place}" if place.startswith("-") else place)
    return replica.model.checkpoint


def pool_servers(job: ServingJob, fleet: Fleet, load: Load, allowed_tokens: int = 0) -> list[PoolServers]:
    """The prefill pool first. Empty for a model that does not generate. `allowed_tokens` is a length to keep."""
    pools = [(priced, replicas) for priced, replicas in fleet.pools if isinstance(priced, TokenReplica)]
    if not pools:
        return []
    longest = int(load.longest.input_tokens + load.longest.output_tokens)
    roomy = min(allowed_tokens or math.ceil(2 * longest / _LENGTH_STEP) * _LENGTH_STEP, load.context)
    while roomy > longest and not all(priced.holds(Shape(roomy - 1, 1)) for priced, _ in pools):
        roomy = roomy * 7 // 8
    whole = [priced.batching for priced, _ in pools if not priced.batching.enable_chunked_prefill]
    roomy = min([roomy, *(each.max_num_batched_tokens for each in whole)])  # more would need a larger budget
    roles: tuple[Role | None, ...] = ("prefill", "decode") if fleet.prefill_replicas else (None,)
    return [
        PoolServers(
            priced=priced,
            replicas=replicas,
            role=role,
            asked=_asked(job, priced.replica),
            longest_tokens=max(longest, roomy),
            context_tokens=load.context,
            prioritized=len({stream.priority for stream in load.streams}) > 1,
        )
        for (priced, replicas), role in zip(pools, roles, strict=True)
    ]
