"""Layouts that can be priced, and that an engine will not start."""

from dataclasses import replace
from typing import Literal

from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.model import Recurrent

Role = Literal["prefill", "decode"]


def start_refusal(replica: Replica, role: Role | None = None) -> str | None:
    if replica.pp == 1:
        return None
    if replica.engine == "vllm" and role == "decode":
        return "vLLM's NIXL connector takes pipeline stages only in the prefill pool."
    if replica.engine == "vllm" and role and any(isinstance(layer, Recurrent) for layer in replica.model.sublayers):
        return "vLLM's NIXL connector takes no pipeline stages for a model with recurrent layers."
    if replica.engine == "sglang" and replica.speculative_tokens and role != "prefill":
        return "SGLang does not speculate across pipeline stages."
    return None


def with_room_for(replica: Replica, batching: Batching, longest_tokens: int) -> Batching:
    """Without chunking, these engines refuse a request that is longer than the budget of tokens."""
    if batching.enable_chunked_prefill or replica.engine not in ("vllm", "trtllm"):
        return batching
    return replace(batching, max_num_batched_tokens=max(batching.max_num_batched_tokens, longest_tokens))


def most_sequences(replica: Replica, batching: Batching) -> int:
    """In one lane. vLLM wants a token of its budget for each request of every stage, and with adapters each draft."""
    if replica.engine != "vllm":
        return batching.max_num_seqs
    tokens_each = replica.pp * (1 + replica.speculative_tokens if replica.adapters else 1)
    return max(min(batching.max_num_seqs, batching.max_num_batched_tokens // tokens_each), 1)
