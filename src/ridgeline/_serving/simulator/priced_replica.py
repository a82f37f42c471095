"""A replica with its batch limits and costs: how to simulate it, and an estimate that tells a search where to look."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._cost.constants import Constants
from ridgeline._cost.network.collectives import collective_s
from ridgeline._serving.engine.costs import ForwardCosts, IterationCosts, Usage
from ridgeline._serving.engine.iteration import lane_count, replica_usage, starts_with
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.simulator import request_work
from ridgeline._serving.simulator.batcher import Batcher
from ridgeline._serving.simulator.lanes import Pool
from ridgeline._serving.simulator.prefill_scheduler import PrefillScheduler
from ridgeline._serving.simulator.prefix_cache import HostTier
from ridgeline._serving.simulator.scheduler import Scheduler
from ridgeline._serving.traffic.load import Shape
from ridgeline._serving.traffic.requests import Requests
from ridgeline._site.loader import copy_bytes_per_s
from ridgeline._spec.catalog import build_cluster

_NEAR_PEAK = 0.97  # the last few percent take batches many times as large


@dataclass(frozen=True)
class ReplicaEstimate:
    """A replica in a steady state with no randomness and perfectly packed iterations, so on the hopeful side.

    The columns are for more and more requests in flight, up to the most that the replica holds.
    """

    in_flight: Array
    requests_per_s: Array
    tpot_s: Array

    @cached_property
    def peak_per_s(self) -> float:
        return float(self.requests_per_s.max())

    @property
    def alone_s(self) -> float:
        """The time of a request that has a lane to itself."""
        return float(self.in_flight[0] / self.requests_per_s[0])

    def in_flight_at(self, rate_per_s: float) -> float:
        return float(self.in_flight[np.argmax(self.requests_per_s >= min(rate_per_s, _NEAR_PEAK * self.peak_per_s))])


@dataclass(frozen=True, eq=False)
class TokenReplica:
    replica: Replica
    batching: Batching
    costs: IterationCosts
    constants: Constants
    offload_bytes: float = 0.0  # of host memory for each accelerator, to keep prefixes in

    @property
    def lanes(self) -> int:
        return self.costs.lanes

    @cached_property
    def one_lane(self) -> "TokenReplica":
        return replace(self, costs=replace(self.costs, lanes=1)) if self.lanes > 1 else self

    def pool(self, requests: Requests) -> Pool:
        scheduler = Scheduler if requests.output_tokens.max(initial=1) > 1 else PrefillScheduler
        return scheduler(requests, self.costs, self.batching, host=self.host_tier)

    def decode_pool(self, requests: Requests) -> Pool:
        """As with vLLM's connectors, it runs the prompt's last token again and sends the first token."""
        return Scheduler(requests, self.costs, replace(self.batching, mixes_phases=True), prefilled=True)

    @property
    def _token_bytes_a_rank(self) -> float:
        return self.costs.kv_bytes_per_token * self.replica.attention_dp / self.replica.accelerators

    @cached_property
    def host_tier(self) -> HostTier | None:
        """Each rank loads its own part over its own link, and a pipeline's stages do so in turn."""
        replica = self.replica
        if not self.offload_bytes:
            return None
        capacity_tokens = self.offload_bytes / self._token_bytes_a_rank * replica.attention_dp / lane_count(replica)
        loaded_bytes = self._token_bytes_a_rank * replica.pp * (1 - self.costs.window_cache_share)
        return HostTier(capacity_tokens, loaded_bytes / copy_bytes_per_s(replica.node.accelerator, self.constants))

    def holds(self, shape: Shape) -> bool:
        needed = request_work.last_held_tokens(self.costs, self.batching, shape.input_tokens, shape.output_tokens)
        tokens = shape.input_tokens + shape.output_tokens
        return bool(needed <= self.costs.kv_capacity_tokens) and starts_with(
            self.replica, self.batching, self.costs, tokens
        )

    def cache_slots(self, shape: Shape) -> float:
        """How many such requests one lane's cache holds, halfway through their answers."""
        held = request_work.held_tokens(
            self.costs, self.batching, shape.input_tokens, shape.output_tokens, progress=0.5
        )
        shared = shape.shared_tokens * (1 - self.costs.window_cache_share) * self.batching.enable_prefix_caching
        return float(max(self.costs.kv_capacity_tokens - shared, 0) / (held - shared))

    @cached_property
    def _estimates(self) -> dict[Shape, ReplicaEstimate]:
        return {}

    def estimate(self, shape: Shape) -> ReplicaEstimate:
        if shape not in self._estimates:
            self._estimates[shape] = self._estimate(shape)
        return self._estimates[shape]

    def _estimate(self, shape: Shape) -> ReplicaEstimate:
        costs, batching = self.costs, self.batching
        batch = np.arange(1.0, max(1, min(batching.max_num_seqs, int(self.cache_slots(shape)))) + 1)
        is_prefilled = shape.cached_tokens == shape.input_tokens > shape.shared_tokens
        cached = min(shape.cached_tokens, shape.input_tokens - 1) * (batching.enable_prefix_caching or is_prefilled)
        prompt, steps = shape.input_tokens - cached, float(request_work.decode_steps(costs, shape.output_tokens))
        read_s = request_work.first_read_s(costs, shape.input_tokens, shape.output_tokens)
        own_s = steps * (read_s + steps / 2 * request_work.read_growth_s(costs))
        pairs_s = request_work.pairs_s(costs, shape.input_tokens) - request_work.pairs_s(costs, cached)

        riding = (batch - 1) * batching.mixes_phases  # the sequences that take a step while a prompt is read
        room = np.maximum(batching.max_num_batched_tokens - riding * costs.tokens_per_sequence, 1)
        chunk = np.minimum(room, prompt * batch)
        chunk_s = request_work.look_up(costs.tokens, costs.mixed_s, chunk + riding * costs.tokens_per_sequence)
        reading_s = prompt / chunk * (chunk_s + riding * costs.sequence_s) + pairs_s + costs.request_s
        reading_s += costs.encoders_s * (shape.cached_tokens < shape.input_tokens)
        stepping = np.maximum(steps - prompt / chunk * riding, 0) / batch
        request_s = reading_s + own_s + stepping * request_work.look_up(costs.sequences, costs.decode_s, batch)
        tpot_s = (batch * request_s - np.minimum(batch, chunk / prompt + 1) * reading_s) / max(
            shape.output_tokens - 1, 1
        )
        return ReplicaEstimate(batch * self.lanes, self.lanes / request_s, tpot_s)

    def usage(self, pool: Pool, lane_s: float) -> Usage:
        assert isinstance(pool, Scheduler)
        return replica_usage(self.replica, pool.work(lane_s), self.constants)

    @cached_property
    def transfer_s(self) -> tuple[float, float]:
        """Seconds to send a prompt's cache to another replica over the network: once, and for each token."""
        node, tokens = self.replica.node, 2**16
        cluster = build_cluster(node, 2 * node.domain, self.replica.network_bytes_per_s)
        # A lane's ranks each send their own part, over their own share of the node's network.
        one_s, many_s = (
            float(collective_s("send", size * self._token_bytes_a_rank, 2, node.domain, cluster, self.constants))
            for size in (1, tokens)
        )
        return one_s, (many_s - one_s) / (tokens - 1)


@dataclass(frozen=True, eq=False)
class BatchReplica:
    """A model that does not generate. Of `batching`, only `max_num_seqs` counts."""

    replica: Replica
    batching: Batching
    costs: ForwardCosts
    lanes = 1

    @property
    def one_lane(self) -> "BatchReplica":
        return self

    @property
    def _batch_s(self) -> Array:
        return self.costs.batch_s[: self.batching.max_num_seqs]

    def pool(self, requests: Requests) -> Pool:
        return Batcher(requests, self._batch_s)

    def estimate(self, shape: Shape) -> ReplicaEstimate:
        batch = np.arange(1.0, len(self._batch_s) + 1)
        return ReplicaEstimate(batch, batch / self._batch_s, np.zeros(len(batch)))

    def usage(self, pool: Pool, lane_s: float) -> Usage:
        assert isinstance(pool, Batcher)
        costs, spent_s = self.costs, pool.batches * self._batch_s
        limits, busy_s = np.array(costs.limits[: len(spent_s)]), float(spent_s.sum())
        shares = {limit: float(spent_s[limits == limit].sum()) / busy_s for limit in dict.fromkeys(costs.limits)}
        if costs.batch_j is None or costs.idle_w is None:
            return Usage(power_w=None, shares=shares)
        energy_j = float(np.dot(pool.batches, costs.batch_j[: len(spent_s)])) + costs.idle_w * max(lane_s - busy_s, 0)
        return Usage(power_w=energy_j / lane_s, shares=shares)


PricedReplica: TypeAlias = TokenReplica | BatchReplica
