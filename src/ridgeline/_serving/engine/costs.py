"""What the simulator is told about a replica, and what it reports back for pricing. It knows no hardware itself."""

from dataclasses import dataclass
from typing import NamedTuple

from ridgeline._base.arrays import Array
from ridgeline._base.categories import Category


@dataclass(frozen=True, kw_only=True, eq=False)
class IterationCosts:
    """The seconds of one iteration in one lane. Tables are linear between their knots, and past the last two.

    decode only:   decode_s(sequences) + reads
    with prompts:  mixed_s(tokens) + sequence_s x decoding sequences + reads + pairs + request_s x prompts that end
    reads:         for each decoding sequence, context x cached_token_s + min(context, window) x window_token_s
    pairs:         for each prompt token, position x pair_s + min(position, window) x window_pair_s
    """

    sequences: Array  # knots, ascending from 1
    decode_s: Array  # with drafting and verification, where there is speculation
    tokens: Array  # knots, ascending from 1; a decoding sequence counts as `tokens_per_sequence`
    mixed_s: Array
    sequence_s: float = 0.0
    request_s: float = 0.0  # the lane's own time to take a request in and let it go
    encoders_s: float = 0.0  # likewise for its images and audio, but only where its prompt is read
    cached_token_s: float = 0.0
    pair_s: float = 0.0
    window: int = 0  # of windowed or sparse layers; 0 if there are none
    window_token_s: float = 0.0
    window_pair_s: float = 0.0

    tokens_per_sequence: int = 1  # fed to the model in a decode step: 1 + drafted
    accepted_per_step: float = 1.0  # tokens that a decode step yields, on average
    front_end_s: float = 0.0  # before a request reaches the scheduler; it delays that request alone
    front_end_token_s: float = 0.0  # likewise, for each prompt token
    handover_s: float = 0.0  # in their place, in a pool that only decodes

    # Schedulers side by side, among which requests are dealt: data-parallel attention ranks times the batches in
    # flight in a pipeline. An iteration's cost is its latency through all stages, with every lane as busy as this one.
    lanes: int = 1

    # A sequence holds (1 - share) x context + share x min(context, window) + state_tokens of a lane's capacity.
    kv_capacity_tokens: float  # of one lane; 0 or less if the weights do not fit
    window_cache_share: float = 0.0
    state_tokens: float = 0.0
    kv_bytes_per_token: float = 0.0  # over all accelerators, for the transfer between a prefill and a decode pool


@dataclass(frozen=True, kw_only=True)
class LaneTotals:
    """What lanes did, summed over them. Divide by the iterations for the mean iteration of each kind."""

    lane_s: float  # elapsed, busy or idle
    decode_s: float  # in iterations that only decode
    decode_iterations: float
    decode_sequences: float  # summed over those iterations
    mixed_s: float  # in iterations with prompt tokens
    mixed_iterations: float
    mixed_sequences: float  # decoding in those iterations
    prompt_tokens: float  # computed: with recomputation, without hits in the prefix cache
    decode_context: float  # of a decoding sequence, averaged over its steps
    prompt_position: float  # of a prompt token, averaged


class Usage(NamedTuple):
    """What some work asks of the hardware."""

    power_w: float | None  # of one accelerator, averaged over busy and idle time
    shares: dict[Category, float]  # of busy time; they sum to 1


class ForwardCosts(NamedTuple):
    """One forward pass of a model that does not generate, for batches of 1, 2, 3... up to the largest that fits."""

    batch_s: Array  # empty if not even one sample fits
    batch_j: Array | None  # of one accelerator
    idle_w: float | None
    limits: tuple[Category, ...]  # what takes most of each batch's time
