"""One copy of a model on its accelerators, and the limits within which it batches."""

from dataclasses import dataclass, replace

from ridgeline._spec.hardware import Node
from ridgeline._spec.media import Media
from ridgeline._spec.model import Model
from ridgeline._spec.precision import Precision


@dataclass(frozen=True, kw_only=True)
class Replica:
    """One copy of a model on `tp` x `pp` x `attention_dp` accelerators. Experts are spread over the same ones."""

    model: Model
    node: Node
    precision: Precision
    kv_precision: Precision | None = None  # None for the engine's default
    engine: str = "vllm"
    engine_version: str | None = None  # None for a current release
    tp: int = 1
    pp: int = 1
    ep: int = 1
    attention_dp: int = 1
    speculative_tokens: int = 0  # drafted in each step
    acceptance: float = 0.0  # the chance that a drafted token is kept, if those before it were
    media: Media = Media()  # noqa: RUF009  it is frozen
    adapters: int = 0  # LoRA adapters that are loaded, and asked for equally often
    lora_rank: int = 16
    embeds: bool = False  # it pools a prompt's last layer into a vector, and loads no head
    streams: bool = True  # it sends each token to a client as text; False for a batch job inside one process
    gpu_memory_utilization: float | None = None  # None for the engine's default
    network_bytes_per_s: float | None = None  # of one node; None for the node's own

    @property
    def accelerators(self) -> int:
        return self.tp * self.pp * self.attention_dp

    @property
    def loaded_model(self) -> Model:
        return replace(self.model, head=None, tied=False) if self.embeds else self.model


@dataclass(frozen=True, kw_only=True)
class Batching:
    """How one lane's scheduler fills an iteration. The first four have vLLM's names and meanings."""

    max_num_seqs: int = 256
    max_num_batched_tokens: int = 8192
    enable_chunked_prefill: bool = True  # without it, a prompt longer than the budget is the only one in its iteration
    enable_prefix_caching: bool = True
    block_size: int = 16
    mixes_phases: bool = True  # False: decoding pauses while prompts are read, as in SGLang
    reserves_output: bool = False  # True: a request starts only if its whole output fits, as in TensorRT-LLM
