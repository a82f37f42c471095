"""Finds a prefill pool and a decode pool, each with its own layout, limits and size.

Each is searched alone, so the work is the sum of two searches and not their product. The best of each are then tried
together. If they miss, the pool at fault is asked for a quicker one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline._serving.simulator.fleet import Fleet, phases
from ridgeline._serving.sizing.judge import Judge, Miss, PoolJudge
from ridgeline._serving.sizing.pool_search import Layout, PoolSearch, least_passing
from ridgeline._serving.traffic.load import Load, Phase

_MOST_PAIRS = 16  # that are tried together
_LEAST_STEP, _MOST_STEP = 1.005, 1.1  # by which a pool must be quicker than one that missed
_SMOOTHED = 1.03  # a decode pool alone gets burstier arrivals than a prefill pool would pass on


def joined(prefill: Fleet, decode: Fleet) -> Fleet:
    own = None if prefill.priced is decode.priced else prefill.priced
    return replace(decode, replicas=prefill.replicas + decode.replicas, prefill_replicas=prefill.replicas, prefill=own)  # type: ignore[arg-type]


@dataclass(frozen=True)
class PoolChoices:
    layouts: Sequence[Layout]
    replicas: int | None = None  # given, with the spares
    guess: int | None = None  # without them


@dataclass(kw_only=True)
class TwoPools:
    """Its fleets are what is left when each pool's spares are lost."""

    judge: Judge
    prefill: PoolChoices
    decode: PoolChoices
    margin: float
    router: str
    spares: int
    tunes: bool
    short_of: Phase | None = None  # the pool for which nothing was found, after a search that failed

    def _alone(self, phase: Phase, load: Load, choices: PoolChoices) -> tuple[PoolSearch, PoolJudge]:
        whole = self.judge
        judge = PoolJudge(
            load,
            max_utilization=whole.max_utilization,
            kept=whole.kept,
            whole=whole,
            phase=phase,
            slower_by=self.margin,
        )
        judge.ceiling = _SMOOTHED if phase == "decode" else 1.0
        search = PoolSearch(
            judge=judge,
            phase=phase,
            margin=self.margin,
            router=self.router,
            spares=self.spares,
            tunes=self.tunes,
            **vars(choices),
        )
        return search, judge

    @cached_property
    def _decoding(self) -> tuple[PoolSearch, PoolJudge]:
        return self._alone("decode", self.judge.load.answers_only(), self.decode)

    @cached_property
    def _reading(self) -> tuple[PoolSearch, PoolJudge]:
        """Clients send prompts as fast as the decode pool answers them, so for a closed loop that is found first."""
        load = self.judge.load
        if load.clients and (decode := self._decoding[0].fewest()):
            estimate = decode.priced.estimate(phases(load.shape)[1])
            batch = min(
                int(estimate.in_flight.searchsorted(load.clients / decode.replicas)), len(estimate.in_flight) - 1
            )
            rate_per_s = load.clients * float(estimate.requests_per_s[batch] / estimate.in_flight[batch])
            load = replace(load, clients=None, streams=(replace(load.streams[0], rate_per_s=rate_per_s),))
        return self._alone("prefill", load.prompts_only(), self.prefill)

    def _blame(self, miss: Miss, prefill: Fleet, decode: Fleet) -> None:
        pools = ((miss.prefill_short, self._reading, prefill), (miss.decode_short, self._decoding, decode))
        for is_short, (_, judge), pool in pools:
            if is_short:
                judge.strike(pool)
            if is_short and miss.look:
                own = ("ttft", "deadline") if pool is prefill else ("tpot",) if miss.prefill_short else ()
                judge.lower_ceiling(pool, min(max(miss.look.ratio(*own), _LEAST_STEP), _MOST_STEP))

    def _trimmed(self, fleet: Fleet, was_blamed: bool) -> Fleet:
        """Blame may overshoot. And clients that wait for one pool spare the other, which neither shows alone."""
        load = self.judge.load
        waits = load.clients and any({"ttft", "deadline"} & set(stream.targets) for stream in load.streams)
        if not waits and not was_blamed:
            return fleet

        def passes(prefill: int, decode: int) -> bool:
            return not self.judge.miss(replace(fleet, replicas=prefill + decode, prefill_replicas=prefill))

        prefill, decode = fleet.prefill_replicas, fleet.decode_replicas
        if not self.prefill.replicas:
            prefill = least_passing(lambda many: passes(many, decode), 1, prefill, prefill) or prefill
        if not self.decode.replicas:
            decode = least_passing(lambda many: passes(prefill, many), 1, decode, decode) or decode
        return replace(fleet, replicas=prefill + decode, prefill_replicas=prefill)

    def _one_at_a_time(self, prefill: Fleet) -> Fleet:
        """Or the same pool, if its limits are given."""
        family = next(family for family, replica in self.prefill.layouts if replica == prefill.replica)
        tokens = prefill.batching.max_num_batched_tokens
        for limits in family.limits if self.tunes else ():
            if (limits.max_num_seqs, limits.max_num_batched_tokens) == (1, tokens):
                return replace(prefill, priced=family.priced(prefill.replica, limits))
        return prefill

    def _for_clients(self, prefill: Fleet, decode: Fleet, allowed: float) -> Fleet | None:
        """Clients whose prompts are read together come back together, which the pool's trial alone does not show.

        Reading one prompt at a time parts them. Failing that, there must be readers for all that come at once.
        """
        if not (clients := self.judge.load.clients):
            return None
        singly, least = self._one_at_a_time(prefill), prefill.replicas
        room = (allowed - self._decoding[0].size(decode)) / prefill.replica.accelerators - self.spares
        most = least if self.prefill.replicas else int(min(room, clients))

        def passes(readers: int) -> bool:
            return not self.judge.miss(joined(replace(singly, replicas=readers), decode))

        readers = least_passing(passes, least, most, least)
        return joined(replace(singly, replicas=readers), decode) if readers else None

    def roughly(self, allowed: float = math.inf) -> Fleet | None:
        """By glances at each pool alone."""
        decode = self._decoding[0].roughly(allowed)
        prefill = decode and self._reading[0].roughly(allowed - self._decoding[0].size(decode))
        return joined(prefill, decode) if prefill and decode else None

    def fewest(self, allowed: float = math.inf) -> Fleet | None:
        """None if no pair passes within that many accelerators, spares included."""
        decoding, reading = self._decoding[0], self._reading[0]
        least_prefill = reading.hope(allowed) if allowed < math.inf else 0
        best = None
        for missed in range(_MOST_PAIRS):
            self.short_of = "decode"
            if not (decode := decoding.fewest(allowed - least_prefill)):
                return best
            self.short_of = "prefill"
            if not (prefill := reading.fewest(allowed - decoding.size(decode))):
                return best
            if not (miss := self.judge.miss(fleet := joined(prefill, decode))):
                return self._trimmed(fleet, was_blamed=missed > 0)
            if miss.prefill_short and (grown := self._for_clients(prefill, decode, allowed)):
                best = self._trimmed(grown, was_blamed=True)
                allowed = (best.in_each_pool(self.spares) or best).accelerators - 1
            self._blame(miss, prefill, decode)
            least_prefill = reading.size(prefill)
        return best
