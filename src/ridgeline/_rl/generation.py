"""A step's answers on the serving simulator. The step waits for the slowest replica, so that one is simulated."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._cost.constants import Constants
from ridgeline._cost.overlap import largest_of
from ridgeline._rl.setup import RlSetup
from ridgeline._serving.engine import capacity
from ridgeline._serving.engine.costs import IterationCosts, Usage
from ridgeline._serving.engine.iteration import replica_costs, replica_usage
from ridgeline._serving.engine.profiles import default_batching
from ridgeline._serving.engine.replica import Batching, Replica
from ridgeline._serving.simulator import request_work
from ridgeline._serving.simulator.benchmark import Outcome, run_replica
from ridgeline._serving.traffic.prefixes import PrefixTree
from ridgeline._serving.traffic.requests import Requests

_GOLDEN = (math.sqrt(5) - 1) / 2
_WORTH_SHARING = 0.1  # of the mean answer: a shorter prompt changes too little to pay for simulating its cache
_BOUNDLESS_TOKENS = 1e12
_MOST_SIMULATED = 4096  # answers on one replica; beyond that, more of them only lengthen its full batches


@dataclass(frozen=True, eq=False)
class Generator:
    """One replica of the engine."""

    setup: RlSetup
    replica: Replica
    constants: Constants

    @cached_property
    def batching(self) -> Batching:
        usual = default_batching(self.replica)
        return replace(usual, max_num_seqs=self.setup.job.max_num_seqs or usual.max_num_seqs)

    @cached_property
    def room_bytes(self) -> float:
        """For the KV cache, on one accelerator."""
        return capacity.cache_room_bytes(self.replica, self.batching, self.constants)

    @cached_property
    def costs(self) -> IterationCosts:
        context = (self.setup.prompt_tokens + self.setup.attended_tokens) / 2
        return replica_costs(self.replica, self.batching, self.constants, context)

    @cached_property
    def longest_bytes(self) -> float:
        """The cache of a prompt and an answer at the cap, on one accelerator."""
        setup, costs = self.setup, self.costs
        tokens = request_work.last_held_tokens(costs, self.batching, setup.prompt_tokens, setup.lengths.cap)
        return float(tokens) * costs.kv_bytes_per_token / self.replica.accelerators

    @property
    def holds_the_longest(self) -> bool:
        return self.room_bytes > 0 and self.room_bytes >= self.longest_bytes

    def run(self, answers: Array) -> Outcome:
        """These lengths, all sent at once and in this order."""
        count = len(answers)
        prompts = np.full(count, self.setup.prompt_tokens)
        groups = np.arange(count) // self.setup.samples_per_prompt
        shares = self.setup.samples_per_prompt > 1 and self.setup.prompt_tokens > _WORTH_SHARING * answers.mean()
        requests = Requests(
            arrival_s=np.zeros(count),
            input_tokens=prompts,
            prefixes=PrefixTree.of_levels([(groups, prompts)]) if shares else None,
            output_tokens=np.maximum(np.rint(answers), 1).astype(np.int64),
        )
        # An engine that does not fit is timed as if it did, so that the rest of its plan can be shown.
        costs = self.costs if self.holds_the_longest else replace(self.costs, kv_capacity_tokens=_BOUNDLESS_TOKENS)
        return run_replica(requests, costs, self.batching)


def _mixed(ascending: Array) -> Array:
    """Long and short evenly mixed, with the longest halfway along, where it stands on average."""
    return ascending[np.argsort((0.5 + _GOLDEN * np.arange(len(ascending))[::-1]) % 1)]


@dataclass(frozen=True, eq=False)
class Generation:
    """`batches` steps' answers are in flight together, which spreads one wait for the longest over them all."""

    generator: Generator
    replicas: int
    batches: int = 1

    @property
    def accelerators(self) -> int:
        return self.replicas * self.generator.replica.accelerators

    @property
    def _each(self) -> int:
        return math.ceil(self.batches * self.generator.setup.answers / self.replicas)

    @cached_property
    def _typical(self) -> Array:
        return self.generator.setup.lengths.spread(min(self._each, _MOST_SIMULATED))

    def _scaled_up_s(self, outcome: Outcome) -> float:
        """The answers that were left out would each have taken their turn before the last one started."""
        left_out = self._each / len(self._typical) - 1
        return outcome.elapsed_s + left_out * float(outcome.first_token_s.max())

    @cached_property
    def _slowest(self) -> Outcome:
        """The replica that drew the longest answer, or the one that drew the most tokens."""
        lengths, typical = self.generator.setup.lengths, self._typical
        working = min(self.replicas, self.batches * self.generator.setup.answers)
        unlucky = np.append(typical[:-1], lengths.longest(self._each * working))
        extra = float(largest_of(working)) * lengths.deviation / math.sqrt(self._each)
        heaviest = np.minimum(typical * (1 + extra / lengths.mean), unlucky[-1])
        heaviest[-1] = max(heaviest[-1], typical[-1])
        drawn = [heaviest] if heaviest[-1] >= 0.99 * unlucky[-1] else [unlucky, heaviest]
        return max((self.generator.run(_mixed(answers)) for answers in drawn), key=lambda run: run.elapsed_s)

    @cached_property
    def seconds(self) -> float:
        """For one step's answers."""
        return self._scaled_up_s(self._slowest) / self.batches

    @cached_property
    def even_s(self) -> float:
        """What they would take if every answer had the mean length."""
        answers = np.full(len(self._typical), self.generator.setup.lengths.mean)
        return min(self._scaled_up_s(self.generator.run(answers)) / self.batches, self.seconds)

    @cached_property
    def usage(self) -> Usage:
        """Of a typical replica, from the start to the end of the slowest."""
        work = self.generator.run(_mixed(self._typical)).work
        work = replace(work, lane_s=max(work.lane_s, self._slowest.work.lane_s))
        return replica_usage(self.generator.replica, work, self.generator.constants)
