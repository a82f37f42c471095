"""The ways to run one replica on a kind of node. They depend on the model and the pins, and never on the targets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, takewhile

from ridgeline._base.errors import InputError
from ridgeline._cost.constants import Constants
from ridgeline._cost.footprint import weights_bytes
from ridgeline._serving.engine.capacity import cache_shape
from ridgeline._serving.engine.confidence import unbacked_layout
from ridgeline._serving.engine.costs import ForwardCosts, IterationCosts
from ridgeline._serving.engine.iteration import forward_costs, lane_cache_bytes, lane_count, replica_costs
from ridgeline._serving.engine.profiles import ENGINES, default_batching
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.launch.refusals import most_sequences, with_room_for
from ridgeline._serving.simulator.priced_replica import BatchReplica, PricedReplica, TokenReplica
from ridgeline._serving.traffic.load import Load, Phase
from ridgeline._spec.model import Attention, Model
from ridgeline._spec.serving_job import LIMIT_OPTIONS, PREFILL_OPTIONS, ServingJob

_MOST_TP, _MOST_ATTENTION_DP = 16, 64
_FULL = 0.8  # of memory: weights beyond it leave little for the cache
_DEPTHS = (1, 2, 3, 4, 6, 8, 16)
_TOKEN_BUDGETS = (2048, 1024, 4096, 512, 8192, 256, 16384)  # from the middle, where a miss rules out most
_SEQUENCES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_LEAST_DECODE_BUDGET = 2048  # a preempted request is read again there
_MOST_LOCAL_SEQUENCES = 64
_MOST_FORWARD_BATCH = 256


@dataclass(eq=False)
class LayoutFamily:
    """One split of tensors and experts, at each depth of pipeline and with each pair of batch limits."""

    replicas: Sequence[Replica]  # from the shallowest pipeline on
    limits: Sequence[Batching]  # the engine's own first
    constants: Constants

    def priced(self, replica: Replica, batching: Batching) -> PricedReplica:
        raise NotImplementedError

    def sketch(self, replica: Replica, batching: Batching) -> PricedReplica | None:
        """With its own memory and the first replica's speed, which no deeper pipeline beats. None if too small."""
        return self.priced(replica, batching)

    def most_cache_tokens(self, replica: Replica) -> float:
        """Of one lane, under any of the limits."""
        return 0.0

    def ideal(self, batching: Batching) -> PricedReplica:
        """The first replica with this budget of tokens, the most sequences and an endless cache."""
        return self.priced(self.replicas[0], self.limits[0])

    def backed(self, replica: Replica, separate_pools: bool) -> bool:
        return not unbacked_layout(replica, self.constants, separate_pools=separate_pools)

    def limits_for(self, phase: Phase) -> Sequence[Batching]:
        """A prefill pool reads as many prompts as it can, or else one at a time so that none waits for a later one.

        A decode pool gains nothing by a larger budget, which takes memory.
        """
        own, *others = self.limits
        if phase == "both":
            return self.limits
        if phase == "prefill":
            most = own.max_num_seqs
            return [own, *(each for each in others if each.max_num_seqs in (1, min(most, each.max_num_batched_tokens)))]
        # From the least budget that is still a whole step, with drafts, of the sequences allowed.
        step = 1 + self.replicas[0].speculative_tokens
        roomy = [
            each
            for each in others
            if each.max_num_batched_tokens >= max(step * each.max_num_seqs, _LEAST_DECODE_BUDGET)
        ]
        by_budget = sorted(roomy or others, key=lambda each: -each.max_num_batched_tokens)
        leanest = {each.max_num_seqs: each for each in by_budget}
        return [own, *(leanest[many] for many in sorted(leanest))]

    @cached_property
    def first_fit(self) -> PricedReplica | None:
        """The shallowest replica that holds the longest request, with the engine's own limits."""
        replica = next((each for each in self.replicas if self.sketch(each, self.limits[0])), None)
        return self.priced(replica, self.limits[0]) if replica else None


@dataclass(eq=False)
class OneLayout(LayoutFamily):
    """A replica that is already chosen, of which only the number is open."""

    chosen: PricedReplica

    def priced(self, replica: Replica, batching: Batching) -> PricedReplica:
        return self.chosen


def only(priced: PricedReplica, constants: Constants) -> list[LayoutFamily]:
    return [OneLayout([priced.replica], [priced.batching], constants, priced)]


@dataclass(eq=False)
class BatchFamily(LayoutFamily):
    costs: ForwardCosts
    _priced: dict[Batching, BatchReplica] = field(default_factory=dict, init=False)

    def priced(self, replica: Replica, batching: Batching) -> BatchReplica:
        return self._priced.setdefault(batching, BatchReplica(replica, batching, self.costs))


@dataclass(eq=False)
class TokenFamily(LayoutFamily):
    """Tables of costs are worked out once for each depth, and only when it is to be simulated."""

    load: Load
    offload_bytes: float = field(default=0.0, kw_only=True)
    _tables: dict[int, IterationCosts] = field(default_factory=dict, init=False)
    _sized: dict[tuple[int, int, Batching], TokenReplica] = field(default_factory=dict, init=False)
    _ideals: dict[int, TokenReplica] = field(default_factory=dict, init=False)

    def table(self, replica: Replica) -> IterationCosts:
        """To the ends of the ladders whatever the limits are, so that a pinned fleet is priced as a searched one is."""
        own, shape = self.limits[0], self.load.shape
        sequences = max(own.max_num_seqs, default_batching(replica).max_num_seqs, max(_SEQUENCES))
        widest = Batching(
            max_num_seqs=sequences, max_num_batched_tokens=max(own.max_num_batched_tokens, *_TOKEN_BUDGETS)
        )
        return replica_costs(replica, widest, self.constants, shape.input_tokens + shape.output_tokens / 2)

    @cached_property
    def _token_bytes(self) -> float:
        return cache_shape(self.replicas[0]).token_bytes

    def cache_tokens(self, replica: Replica, batching: Batching) -> float:
        return lane_cache_bytes(replica, batching, self.constants) / self._token_bytes

    def most_cache_tokens(self, replica: Replica) -> float:
        return self.cache_tokens(replica, self._least_limits)

    @cached_property
    def _least_limits(self) -> Batching:
        sequences, tokens = (min(getattr(each, name) for each in self.limits) for name in LIMIT_OPTIONS)
        return replace(self.limits[0], max_num_seqs=sequences, max_num_batched_tokens=tokens)

    def _with_table(self, of: Replica, replica: Replica, batching: Batching) -> TokenReplica:
        if of.pp not in self._tables:
            self._tables[of.pp] = self.table(of)
        if (key := (of.pp, replica.pp, batching)) not in self._sized:
            batching = replace(batching, max_num_seqs=most_sequences(replica, batching))
            cache_tokens = self.cache_tokens(replica, batching)
            costs = replace(self._tables[of.pp], kv_capacity_tokens=cache_tokens, lanes=lane_count(replica))
            self._sized[key] = TokenReplica(replica, batching, costs, self.constants, offload_bytes=self.offload_bytes)
        return self._sized[key]

    def priced(self, replica: Replica, batching: Batching) -> TokenReplica:
        return self._with_table(replica, replica, batching)

    def sketch(self, replica: Replica, batching: Batching) -> TokenReplica | None:
        sketch = self._with_table(self.replicas[0], replica, batching)
        return sketch if sketch.holds(self.load.longest) else None

    def ideal(self, batching: Batching) -> TokenReplica:
        if (tokens := batching.max_num_batched_tokens) not in self._ideals:
            first = self.priced(self.replicas[0], self.limits[0])
            most = max(each.max_num_seqs for each in self.limits if each.max_num_batched_tokens == tokens)
            endless = replace(first.costs, kv_capacity_tokens=math.ldexp(1, 62), lanes=1)
            self._ideals[tokens] = replace(first, batching=replace(batching, max_num_seqs=most), costs=endless)
        return self._ideals[tokens]


def _powers_of_two(most: float) -> list[int]:
    return list(takewhile(lambda size: size <= most, (2**power for power in count())))


def _heads(model: Model) -> list[int]:
    return [block.sublayer.heads for block in model.body.blocks if isinstance(block.sublayer, Attention)]


def _check_pins(job: ServingJob, model: Model) -> None:
    heads, experts = _heads(model), model.experts
    if job.tp and any(many % job.tp for many in heads):
        valid = [size for size in range(1, min(heads) + 1) if not any(many % size for many in heads)]
        nearest = min(valid, key=lambda size: abs(size - (job.tp or 1)))
        raise InputError(f"{job.tp} does not divide {model.name}'s {heads[0]} heads. The nearest is {nearest}.", "tp")
    if job.pp and job.pp > model.body.layers:
        raise InputError(f"{job.pp} is more than {model.name}'s {model.body.layers} layers.", "pp")
    for name in ("ep", "attention_dp"):
        if (size := getattr(job, name) or 1) > max(experts, 1):
            has = f"{experts} experts" if experts else "no experts to spread"
            raise InputError(f"cannot be {size}: {model.name} has {has}.", name)
    if job.ep and job.ep > 1 and job.tp:
        ranks = job.tp * (job.attention_dp or max(job.ep // job.tp, 1))
        if job.ep != ranks:
            raise InputError(f"experts are spread over all tensor and attention ranks: give 1 or {ranks}.", "ep")


def _stage_shapes(job: ServingJob, base: Replica) -> Iterator[tuple[int, int, int]]:
    """The tp, attention_dp and ep of one pipeline stage."""
    node, experts, domain = base.node, base.model.experts, base.node.domain
    splits_tensors = not ENGINES[base.engine].local
    sizes = sorted({*_powers_of_two(min(domain, _MOST_TP)), min(node.count, _MOST_TP)}) if splits_tensors else [1]
    overflows = weights_bytes(base.model, base.precision) > _FULL * domain * node.accelerator.memory_bytes
    if splits_tensors and overflows and 1 < domain <= _MOST_TP // 2:
        sizes.append(2 * domain)  # across the network: dearer than a pipeline, but it can be quicker
    tps = [job.tp] if job.tp else [tp for tp in sizes if not any(heads % tp for heads in _heads(base.model))]
    if job.ep and job.ep > 1:
        for tp in tps:
            if job.ep % tp == 0 and job.attention_dp in (None, job.ep // tp):
                yield tp, job.ep // tp, job.ep
        return
    for tp in tps:
        ranks = tp * (job.attention_dp or 1)
        if job.ep or not job.attention_dp or job.attention_dp == 1:
            yield tp, job.attention_dp or 1, 1
        if not job.ep and 1 < ranks <= experts:
            yield tp, job.attention_dp or 1, ranks
    if splits_tensors and not (job.tp or job.ep or job.attention_dp):
        yield from ((1, ranks, ranks) for ranks in _powers_of_two(min(experts, 4 * domain, _MOST_ATTENTION_DP))[1:])


def _batching(job: ServingJob, replica: Replica) -> Batching:
    given = {
        "max_num_seqs": job.max_num_seqs,
        "max_num_batched_tokens": job.max_num_batched_tokens,
        "enable_chunked_prefill": job.chunked_prefill,
        "enable_prefix_caching": job.prefix_caching,
    }
    batching = replace(default_batching(replica), **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
    sequences, tokens = batching.max_num_seqs, batching.max_num_batched_tokens
    if tokens >= sequences:  # as vLLM requires
        return batching
    if job.max_num_seqs and job.max_num_batched_tokens:
        raise InputError(f"must be at least the {sequences} sequences of a batch.", "max_num_batched_tokens")
    both = job.max_num_seqs or tokens
    return replace(batching, max_num_seqs=both, max_num_batched_tokens=both)


def _limits(job: ServingJob, replica: Replica, load: Load) -> list[Batching]:
    """The engine's own, then each step of the ladders that the user left open."""
    longest_tokens, engine = int(load.longest.input_tokens + load.longest.output_tokens), ENGINES[replica.engine]
    own = with_room_for(replica, _batching(job, replica), longest_tokens)
    sequences, budgets = [own.max_num_seqs], [own.max_num_batched_tokens]
    if engine.schedules and not job.max_num_seqs:
        sequences += [many for many in _SEQUENCES if many <= _MOST_LOCAL_SEQUENCES or not engine.local]
    if engine.schedules and not job.max_num_batched_tokens:
        budgets += [tokens for tokens in _TOKEN_BUDGETS if tokens >= (job.max_num_seqs or 1)]
    # Fewer sequences make prompts wait, so there a miss with the largest budget rules out the most.
    capped = [(tokens, many) for many in sequences[1:] for tokens in sorted(budgets, reverse=True) if many <= tokens]
    pairs = dict.fromkeys([*((tokens, min(sequences[0], tokens)) for tokens in budgets), *capped])
    may_chunk = job.chunked_prefill is not False
    limits = [
        replace(
            own,
            max_num_seqs=many,
            max_num_batched_tokens=tokens,
            enable_chunked_prefill=own.enable_chunked_prefill or (may_chunk and tokens != own.max_num_batched_tokens),
        )
        for tokens, many in pairs
    ]
    fits_one = (job.max_num_seqs or 1) <= longest_tokens < own.max_num_batched_tokens
    if load.clients and budgets[1:] and fits_one and not own.enable_chunked_prefill:
        # One whole prompt at a time spaces the clients out.
        limits.append(
            replace(own, max_num_seqs=min(sequences[0], longest_tokens), max_num_batched_tokens=longest_tokens)
        )
    return list(dict.fromkeys(with_room_for(replica, each, longest_tokens) for each in limits))


def token_families(job: ServingJob, base: Replica, load: Load, constants: Constants) -> list[TokenFamily]:
    """Those that are too small included."""
    _check_pins(job, base.model)
    shapes = list(_stage_shapes(job, base))
    if not shapes:
        raise InputError(f"{job.ep} is not a multiple of the {job.attention_dp} attention ranks.", "ep")
    families = []
    for tp, attention_dp, ep in shapes:
        deepens = attention_dp == 1 and not (job.tp and job.replicas)
        depths = [job.pp] if job.pp else [pp for pp in _DEPTHS if pp <= (base.model.body.layers if deepens else 1)]
        replicas = [replace(base, tp=tp, pp=pp, ep=ep, attention_dp=attention_dp) for pp in depths]
        limits = _limits(job, replicas[0], load)
        families.append(TokenFamily(replicas, limits, constants, load, offload_bytes=job.kv_offload or 0.0))
    return families


def batch_family(job: ServingJob, base: Replica, load: Load, constants: Constants) -> BatchFamily | None:
    """One accelerator for each replica, with each batch limit that fits, the largest first."""
    for name in ("tp", "pp", "ep", "attention_dp"):
        if (getattr(job, name) or 1) > 1:
            raise InputError(f"must be 1: each replica of {base.model.name} runs on one accelerator.", name)
    tokens = None if base.model.body.fixed_tokens else round(load.longest.input_tokens)
    costs = forward_costs(base, tokens, job.max_num_seqs or _MOST_FORWARD_BATCH, constants)
    if not (most := len(costs.batch_s)):
        return None
    sizes = [most] if job.max_num_seqs else [most, *(size for size in reversed(_SEQUENCES) if size < most)]
    return BatchFamily([base], [Batching(max_num_seqs=size) for size in sizes], constants, costs)


def first_fits(families: Sequence[LayoutFamily]) -> list[PricedReplica]:
    return [family.first_fit for family in families if family.first_fit]


def prefill_families(job: ServingJob, families: Sequence[LayoutFamily]) -> Sequence[LayoutFamily]:
    """The layouts of a prefill pool: the same, unless the job gives that pool its own."""
    own, first = job.of_prefill_pool, families[0]
    if own == job or not isinstance(first, TokenFamily):
        return families
    try:
        found = token_families(own, first.replicas[0], first.load, first.constants)
    except InputError as error:
        raise InputError(replace(each, option=f"prefill_{each.option}") for each in error.problems) from None
    if not first_fits(found):
        cause = f"leaves no room for the longest prompt beside {first.replicas[0].model.name}'s weights. Raise it."
        raise InputError(cause, job.given(PREFILL_OPTIONS[1:])[0])
    return found
