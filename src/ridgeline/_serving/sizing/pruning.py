"""What the search need not simulate: fleets that an estimate rules out, and those that another's failure does."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._serving.engine.replica import Batching
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.simulator.priced_replica import PricedReplica, TokenReplica
from ridgeline._serving.simulator.request_work import look_up
from ridgeline._serving.sizing.judge import MARGIN, Judge, Look, Miss
from ridgeline._serving.sizing.layouts import LayoutFamily
from ridgeline._serving.traffic.load import Load, Shape

_HOPE = 1.05  # how much better than its estimate a replica may turn out
_BEYOND_TUNING = 1.15  # a miss by this factor is not cured by a budget of tokens that works against that target
_EFFICIENT_CHUNK = 2048  # tokens, above which a larger chunk only stalls decoding for longer
_MORE_CACHE = 1.05  # less of a gain than this is taken to change nothing
_QUICKER_READING = 1.02  # likewise, of the pace at which a larger budget reads prompts
_MUCH_QUICKER_READING = 1.1  # that can make up for the longer stalls
_FAR_MISS = 3.0  # times a target
_FEW_PREEMPTIONS, _MANY_PREEMPTIONS = (
    0.03,
    0.25,
)  # for each request: sparing fewer cannot cure a near miss, or a far one
_CROWDED = 1.5  # a limit of this many times the requests that the cache holds lets them preempt each other
_MAYBE_CROWDED = 0.6  # likewise where lengths vary, since the long requests stay longest


def _loosest(load: Load, target: str) -> float:
    return max(stream.targets.get(target, math.inf) for stream in load.streams)


@dataclass
class Bounds:
    """Lower bounds on lanes, from the estimate."""

    judge: Judge
    _curves: dict[tuple[PricedReplica, float], Array] = field(default_factory=dict)

    def _curve(self, priced: PricedReplica, margin: float) -> Array:
        """For each limit on sequences from 1 up; infinite where even a lone request is too slow."""
        load = self.judge.load
        estimate = priced.estimate(load.shape)
        speed = _HOPE * (load.noise.speed if load.noise else 1.0)
        trial_speed = speed * (1 + MARGIN) / (1 + margin)
        if load.clients:  # each client has a place in a batch
            for_capacity = for_pace = load.clients * priced.lanes / estimate.in_flight
        else:
            hurry_per_s = (load.offline or 0) * load.percentile / 100 / _loosest(load, "deadline")
            lanes = (load.admitted_per_s or hurry_per_s) * priced.lanes / estimate.requests_per_s
            for_pace = lanes / trial_speed
            for_capacity = lanes / speed / (self.judge.utilization_limit(margin) if load.rate_per_s else 1)
        paced = estimate.tpot_s <= trial_speed * _loosest(load, "tpot")
        return np.maximum(
            np.minimum.accumulate(np.where(paced, for_pace, math.inf)), np.minimum.accumulate(for_capacity)
        )

    def lanes(self, priced: PricedReplica, sequences: int, margin: float) -> float:
        if (priced, margin) not in self._curves:
            self._curves[priced, margin] = self._curve(priced, margin)
        curve = self._curves[priced, margin]
        return float(curve[min(sequences, len(curve)) - 1])


class _Chunk(NamedTuple):
    """What a budget of tokens comes to, in one family of layouts."""

    step_s: float  # of an iteration that fills it
    prompts_per_s: float  # that a lane reads, doing nothing else


class _LateRun(NamedTuple):
    """A pool that missed a target, and the limits that its run came up against."""

    lanes: int
    pp: int
    limits: Batching
    cache_tokens: float
    start_ratio: float  # the worse of the first token and the whole answer, over its target
    pace_ratio: float  # likewise, of each later token
    peak_sequences: int
    peak_tokens: int
    decode_s: float  # of a step with those sequences
    wants_cache: bool
    wants_cap: bool  # fewer sequences could spare enough recomputation to cure it


def _late_run(fleet: Fleet, priced: TokenReplica, look: Look) -> _LateRun:
    tally, costs = look.tallies[0], priced.costs
    preempted = tally.preemptions / look.requests
    # A short run is sure only of the worst target. It may put the other just over by chance.
    worst, ratios = look.ratio(), (look.ratio("ttft", "deadline"), look.ratio("tpot"))
    start_ratio, pace_ratio = (each if each == worst else each * min(look.at_least / worst, 1) for each in ratios)
    return _LateRun(
        lanes=fleet.replicas * priced.lanes,
        pp=priced.replica.pp,
        limits=priced.batching,
        cache_tokens=costs.kv_capacity_tokens,
        start_ratio=start_ratio,
        pace_ratio=pace_ratio,
        peak_sequences=tally.peak_sequences,
        peak_tokens=tally.peak_tokens,
        decode_s=float(look_up(costs.sequences, costs.decode_s, max(tally.peak_sequences, 1))),
        wants_cache=tally.cache_filled or (tally.prefixes_evicted and look.ratio() < _BEYOND_TUNING),
        wants_cap=preempted > (_FEW_PREEMPTIONS if look.ratio() < _FAR_MISS else _MANY_PREEMPTIONS),
    )


def _crowding(priced: PricedReplica, shape: Shape) -> float:
    """Its limit on sequences, over those that its cache holds."""
    slots = priced.cache_slots(shape) if isinstance(priced, TokenReplica) else math.inf
    return priced.batching.max_num_seqs / slots if slots else math.inf


@dataclass
class Failures:
    """The single pools of one family of layouts that have failed under one load, and what else they rule out."""

    family: LayoutFamily
    load: Load
    _late: list[tuple[_LateRun, Miss]] = field(default_factory=list)
    _others: list[tuple[Fleet, Miss]] = field(default_factory=list)
    _chunks: dict[int, _Chunk] = field(default_factory=dict)

    def add(self, fleet: Fleet, miss: Miss) -> None:
        if miss.look and isinstance(fleet.priced, TokenReplica):
            self._late.append((_late_run(fleet, fleet.priced, miss.look), miss))
        else:
            self._others.append((fleet, miss))

    def _chunk(self, limits: Batching) -> _Chunk:
        if (tokens := limits.max_num_batched_tokens) not in self._chunks:
            ideal = cast(TokenReplica, self.family.ideal(limits))
            step_s = float(look_up(ideal.costs.tokens, ideal.costs.mixed_s, tokens))
            self._chunks[tokens] = _Chunk(step_s, ideal.estimate(self.load.shape.in_phase("prefill")).peak_per_s)
        return self._chunks[tokens]

    def _paces_no_better(self, run: _LateRun, new: Batching) -> bool:
        """With another budget of tokens. Smaller chunks give decoding more steps while the same prompts are read."""
        old = run.limits
        if not old.mixes_phases or self.load.phase == "decode":
            return True
        if new.max_num_batched_tokens > old.max_num_batched_tokens:
            quicker = self._chunk(new).prompts_per_s / self._chunk(old).prompts_per_s  # experts gain most
            is_efficient = old.max_num_batched_tokens >= _EFFICIENT_CHUNK and quicker <= _MUCH_QUICKER_READING
            return is_efficient or run.pace_ratio > _BEYOND_TUNING
        old_s, new_s = self._chunk(old).step_s if old.enable_chunked_prefill else math.inf, self._chunk(new).step_s
        gain = run.decode_s * (1 / new_s - 1 / old_s)
        return new_s > _loosest(self.load, "tpot") and run.pace_ratio * (1 - gain) > 1

    def _starts_no_sooner(self, run: _LateRun, new: Batching) -> bool:
        """With another budget of tokens."""
        if run.start_ratio <= _BEYOND_TUNING:
            return False
        if new.max_num_batched_tokens < run.limits.max_num_batched_tokens:
            return not self.load.clients  # smaller chunks space clients out, whose prompts would else come together
        return self._chunk(new).prompts_per_s <= _QUICKER_READING * self._chunk(run.limits).prompts_per_s

    def _fails_likewise(self, run: _LateRun, new: Batching) -> bool:
        old_many, many = run.limits.max_num_seqs, new.max_num_seqs
        old_tokens, tokens = run.limits.max_num_batched_tokens, new.max_num_batched_tokens
        same_batches = many == old_many or run.peak_sequences < min(many, old_many)
        same_chunks = tokens == old_tokens or run.peak_tokens < min(tokens, old_tokens)
        if same_batches and same_chunks:
            return True
        no_smaller_batches = same_batches or many > old_many
        if run.pace_ratio > 1 and no_smaller_batches and (same_chunks or self._paces_no_better(run, new)):
            return True
        # Lower limits make prompts wait longer, unless they spare recomputation or let each be read alone.
        ranks_tenants = len(self.load.streams) > 1  # a prompt that is read alone waits for no lesser one in its batch
        reads_alone = self.load.phase == "prefill" and (ranks_tenants or run.start_ratio <= _BEYOND_TUNING)
        cap_helps = run.wants_cap or reads_alone
        no_larger_batches = same_batches or (many < old_many and not cap_helps)
        return run.start_ratio > 1 and no_larger_batches and (same_chunks or self._starts_no_sooner(run, new))

    def late_like(self, lanes: int, pp: int, limits: Batching, cache_tokens: float) -> Miss | None:
        """The miss of a pool that was no worse than this one."""
        for run, miss in reversed(self._late):
            roomier = run.wants_cache and cache_tokens > _MORE_CACHE * run.cache_tokens
            if lanes <= run.lanes and pp >= run.pp and not roomier and self._fails_likewise(run, limits):
                return miss
        return None

    def like(self, fleet: Fleet, utilization_limit: float) -> Miss | None:
        """A miss that this pool would repeat."""
        priced, shape, lanes = fleet.priced, self.load.shape, fleet.replicas * fleet.priced.lanes
        cache_tokens = priced.costs.kv_capacity_tokens if isinstance(priced, TokenReplica) else 0.0
        if late := self.late_like(lanes, priced.replica.pp, priced.batching, cache_tokens):
            return late
        for failed, miss in reversed(self._others):
            if lanes > failed.replicas * failed.priced.lanes or fleet.replica.pp < failed.replica.pp:
                continue
            if miss.look and failed.priced is priced:
                return miss
            before, after = _crowding(failed.priced, shape), _crowding(priced, shape)
            may_preempt = before > _MAYBE_CROWDED and miss.utilization < _BEYOND_TUNING * utilization_limit
            fewer = priced.batching.max_num_seqs < failed.batching.max_num_seqs
            spares_cache = after <= _CROWDED and (before > _CROWDED or (may_preempt and fewer))
            utilization = miss.utilization * failed.peak_per_s(shape) / fleet.peak_per_s(shape)
            if utilization >= utilization_limit and not spares_cache:
                return miss
        return None
