"""What a replica's iterations cost, as the tables that the scheduler reads, and what some work asks of the hardware."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ridgeline._base.arrays import Array, Values
from ridgeline._cost.constants import Constants
from ridgeline._cost.power import idle_draw
from ridgeline._serving.engine import capacity
from ridgeline._serving.engine.costs import ForwardCosts, IterationCosts, LaneTotals, Usage
from ridgeline._serving.engine.passes import IterationTime, Runner
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._spec.media import encodings
from ridgeline._spec.model import Model

_TYPICAL_CONTEXT, _TYPICAL_PROMPT = 1024.0, 512.0
_PROBES = np.array([0.25, 0.5, 4.0, 8.0])  # contexts, in windows, between which attention's slopes are read off
_PROBE_SEQUENCES, _PROBE_TOKENS = 32.0, 2048.0
_RIDING_SEQUENCES = 512.0  # where a sequence's own cost is read off: it matters only in large batches
_KNOTS_PER_DOUBLING = 3


class _Table(NamedTuple):
    knots: Array
    seconds: Array  # without attention to earlier tokens
    key_s: float  # for each of those
    window_key_s: float  # and the extra for each one inside the window
    sequence_s: float = 0.0  # what a decoding sequence adds to an iteration with prompts, beyond its row and its reads


def _knots(largest: float, *corners: float) -> Array:
    spaced = np.rint(np.geomspace(1, largest, 2 + int(_KNOTS_PER_DOUBLING * np.log2(largest))))
    return np.array(sorted({*spaced.tolist(), *(corner for corner in corners if 1 < corner < largest)}))


def _slopes(spent: IterationTime, queries: float, contexts: Array, window: int) -> tuple[float, float]:
    probed_s = np.broadcast_to(spent.attention_s, np.shape(spent.seconds))[-len(_PROBES) :] / queries
    near, _, far = np.diff(probed_s) / np.diff(contexts)
    return float(far), max(float(near - far), 0.0) if window else 0.0


def _decode_table(runner: Runner, most_sequences: int, window: int, context: float) -> _Table:
    sequences, probes = _knots(max(most_sequences, 2)), _PROBES * (window or context)
    spent = runner.decode(
        np.append(sequences, np.full_like(probes, _PROBE_SEQUENCES)),
        np.append(np.full_like(sequences, context), probes),
    )
    key_s, window_key_s = _slopes(spent, _PROBE_SEQUENCES, probes, window)
    reads_s = sequences * (context * key_s + min(context, window) * window_key_s)
    tokens_out_s = np.broadcast_to(spent.tokens_out_s, np.shape(spent.seconds))[: len(sequences)]
    riding = min(sequences[-1], _RIDING_SEQUENCES)
    sequence_s = max(float(np.interp(riding, sequences, tokens_out_s) - tokens_out_s[0]) / (riding - 1), 0.0)
    return _Table(sequences, np.asarray(spent.seconds)[: len(sequences)] - reads_s, key_s, window_key_s, sequence_s)


def _mixed_table(runner: Runner, most_tokens: int, window: int) -> _Table:
    replayed = runner.engine.graph_tokens
    tokens = _knots(max(most_tokens, _PROBE_TOKENS), replayed, replayed + 1)
    # An encoder runs once for each prompt, so there an iteration is taken to hold one.
    each = tokens if runner.replica.model.encoder else np.minimum(tokens, _TYPICAL_PROMPT)
    chunk, probes = min(_PROBE_TOKENS, window / 4 or np.inf), _PROBES * (window or _PROBE_TOKENS)
    spent = runner.prefill(
        np.append(tokens / each, np.full_like(probes, _PROBE_TOKENS / chunk)),
        np.append(each, np.full_like(probes, chunk)),
        np.append(np.zeros_like(tokens), probes),
    )
    key_s, window_key_s = _slopes(spent, _PROBE_TOKENS, probes, window)
    inside = np.minimum(each, window)
    pairs_s = tokens / each * (each**2 / 2 * key_s + inside * (each - inside / 2) * window_key_s)
    return _Table(tokens, np.asarray(spent.seconds)[: len(tokens)] - pairs_s, key_s, window_key_s)


def _encoders_s(replica: Replica, constants: Constants) -> float:
    """For a request's images and audio. Towers stay in 16 bits, and their sizes vary too much for a captured graph."""
    spent_s = 0.0
    for each in encodings(replica.model, replica.media):
        body = replace(each.tower, fixed_tokens=each.positions)
        model = Model(name=replica.model.name, architecture="", kind="encoder", body=body)
        tower = Replica(model=model, node=replica.node, precision=model.precision, engine=replica.engine, tp=replica.tp)
        spent_s += float(Runner(tower, constants).single_pass(each.samples, each.positions, replayed=False).seconds)
    return spent_s


def accepted_per_step(replica: Replica) -> float:
    """The model's own token, and each drafted one up to the first that is rejected."""
    return sum(replica.acceptance**kept for kept in range(replica.speculative_tokens + 1))


def lane_count(replica: Replica) -> int:
    return replica.attention_dp * (replica.pp if ENGINES[replica.engine].pipelines else 1)


def lane_cache_bytes(replica: Replica, batching: Batching, constants: Constants) -> float:
    """On each tensor rank, summed over the stages when the fullest has no more room."""
    batches = lane_count(replica) // replica.attention_dp
    return capacity.cache_room_bytes(replica, batching, constants) / capacity.layers_share(replica) / batches


def starts_with(replica: Replica, batching: Batching, costs: IterationCosts, context_tokens: float) -> bool:
    """Whether the cache has room for one such request while its prompt is read, in a model with windows."""
    if not costs.window_cache_share:
        return True
    cache_bytes = costs.kv_capacity_tokens * costs.kv_bytes_per_token / replica.tp
    batches = lane_count(replica) // replica.attention_dp
    needed_bytes = capacity.request_bytes(replica, batching, context_tokens, capacity.open_batches(replica))
    return needed_bytes <= batches * cache_bytes


def logged_cache_tokens(replica: Replica, batching: Batching, constants: Constants, context_tokens: float) -> float:
    """A lane's cache as vLLM logs it: the requests of this length that fit, each with a chunk, times the length."""
    request_bytes = capacity.request_bytes(replica, batching, context_tokens, 1)
    return lane_cache_bytes(replica, batching, constants) / request_bytes * context_tokens


def replica_costs(
    replica: Replica, batching: Batching, constants: Constants, context_tokens: float = _TYPICAL_CONTEXT
) -> IterationCosts:
    """Decoding is exact at a mean context of `context_tokens`. Elsewhere the host's hidden share is a little off."""
    runner, window = Runner(replica, constants), capacity.attention_window(replica.model)
    decode = _decode_table(runner, batching.max_num_seqs, window, context_tokens)
    mixed = _mixed_table(runner, batching.max_num_batched_tokens, window)
    shape = capacity.cache_shape(replica)
    front_end_s, token_s = map(float, runner.front_end_s(decode.seconds[0]))
    return IterationCosts(
        sequences=decode.knots,
        decode_s=decode.seconds,
        tokens=mixed.knots,
        mixed_s=mixed.seconds,
        sequence_s=decode.sequence_s,
        request_s=float(runner.request_s()),
        encoders_s=_encoders_s(replica, constants),
        cached_token_s=decode.key_s,
        pair_s=mixed.key_s,
        window=window,
        window_token_s=decode.window_key_s,
        window_pair_s=mixed.window_key_s,
        tokens_per_sequence=1 + replica.speculative_tokens,
        accepted_per_step=accepted_per_step(replica),
        front_end_s=front_end_s,
        front_end_token_s=token_s,
        handover_s=float(runner.of_engine("handover_s")),
        lanes=lane_count(replica),
        kv_capacity_tokens=lane_cache_bytes(replica, batching, constants) / shape.token_bytes,
        window_cache_share=shape.window_share,
        state_tokens=shape.state_bytes / shape.token_bytes,
        kv_bytes_per_token=shape.token_bytes * replica.tp,
    )


def mean_iterations(runner: Runner, work: LaneTotals) -> tuple[IterationTime, IterationTime]:
    """The mean iteration that only decodes, and the mean one with prompts."""
    iterations = max(work.mixed_iterations, 1)
    riding = work.mixed_sequences / iterations
    decoding = max(work.decode_sequences / work.decode_iterations if work.decode_iterations else riding, 1)
    decode = runner.decode(decoding, work.decode_context)
    tokens = max(work.prompt_tokens / iterations + riding, 1)
    each = min(tokens, max(2 * work.prompt_position, 1))
    prompts = runner.prefill(tokens / each, each, max(work.prompt_position - each / 2, 0))
    return decode, prompts.carrying(decode, riding / decoding)


def mean_draw(runner: Runner, work: LaneTotals, decode: IterationTime, mixed: IterationTime) -> Values:
    """Of the TDP, over busy and idle time."""
    busy_s = work.decode_s + work.mixed_s
    drawn_s = work.decode_s * runner.draw(decode) + work.mixed_s * runner.draw(mixed)
    idle = idle_draw(runner.constants)
    stages_in_use = 1 if runner.engine.pipelines else 1 / runner.replica.pp
    return idle + (drawn_s - busy_s * idle) * stages_in_use / (max(work.lane_s, busy_s) or 1)


def replica_usage(replica: Replica, work: LaneTotals, constants: Constants) -> Usage:
    runner = Runner(replica, constants)
    decode, mixed = mean_iterations(runner, work)
    decoding = work.decode_s / (work.decode_s + work.mixed_s or 1)
    shares = {
        name: float(decoding * decode_s / decode.seconds + (1 - decoding) * mixed.by_category[name] / mixed.seconds)
        for name, decode_s in decode.by_category.items()
    }
    tdp_w = runner.accelerator.tdp_w
    return Usage(power_w=tdp_w and tdp_w * float(mean_draw(runner, work, decode, mixed)), shares=shares)


def forward_costs(replica: Replica, seq_len: int | None, largest_batch: int, constants: Constants) -> ForwardCosts:
    replica = replace(replica, engine="generic")  # the engines' profiles are of language models
    runner, tokens = Runner(replica, constants), replica.model.body.fixed_tokens or seq_len or 1
    batches = np.arange(1.0, min(largest_batch, capacity.most_samples(replica, tokens, constants)) + 1)
    spent, tdp_w = runner.single_pass(batches, tokens), runner.accelerator.tdp_w
    names = list(spent.by_category)
    largest = np.argmax([np.broadcast_to(spent.by_category[name], batches.shape) for name in names], axis=0)
    return ForwardCosts(
        batch_s=np.asarray(spent.seconds),
        batch_j=np.asarray(tdp_w * runner.draw(spent) * spent.seconds) if tdp_w else None,
        idle_w=tdp_w and tdp_w * idle_draw(runner.constants),
        limits=tuple(names[index] for index in largest),
    )
