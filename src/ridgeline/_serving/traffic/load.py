"""The traffic that a fleet must carry, and the targets that it must hold."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from ridgeline._base.arrays import Array
from ridgeline._serving.traffic import sessions
from ridgeline._serving.traffic.prefixes import Counts, PrefixTree
from ridgeline._serving.traffic.requests import Requests, draw_arrivals, longest_length, spread_lengths

if TYPE_CHECKING:
    from ridgeline._serving.traffic.request_log import RequestLog

Phase = Literal["both", "prefill", "decode"]

TARGETS = ("ttft", "tpot", "deadline")
LONG_PROMPT_SHARE = 0.01
TURN_GAP_S = 30.0
_ROUNDS_TO_MEET = 3  # times the lanes: by then 95% of sessions have visited a given lane
_MOST_KEPT = 200_000  # drawn requests, for the next run that asks for the same
_LEAST_BURST, _MOST_BURST = 10, 100  # requests that admission control lets in at once: a second's worth, within these


@dataclass(frozen=True)
class Shape:
    """The mean request."""

    input_tokens: float
    output_tokens: float
    cached_tokens: float = 0.0  # of the prompt, if no prefix were ever evicted
    shared_tokens: float = 0.0  # of those, what running requests have in common and is held once

    def in_phase(self, phase: Phase) -> "Shape":
        """As a prefill pool sees it, or a decode pool."""
        if phase == "prefill":
            return replace(self, output_tokens=1)
        return replace(self, cached_tokens=self.input_tokens) if phase == "decode" else self


@dataclass(frozen=True)
class Noise:
    """Everything takes `slowdown` times as long during this `share` of each minute."""

    slowdown: float
    share: float
    bandwidth_loss: float | None = None  # the cause, where that is a neighbour
    always: float = field(default=1.0, repr=False)  # a further slowdown, all the time

    @property
    def speed(self) -> float:
        return (1 - self.share + self.share / self.slowdown) / self.always

    def clocks(self, period_s: float) -> tuple[Array, Array]:
        """The start, the turn and the end of one period, on the wall and in work done."""
        quiet_s = period_s * (1 - self.share)
        return np.array([0, quiet_s, period_s]), np.array([0, quiet_s / self.always, period_s * self.speed])


@dataclass(frozen=True, kw_only=True)
class Stream:
    """One tenant's requests, or everyone's."""

    name: str | None = None
    rate_per_s: float | None = None  # None in a closed loop, and offline
    limit_per_s: float | None = None
    priority: int = 0
    shape: Shape
    targets: dict[str, float]  # seconds, by the names in TARGETS
    pooled: bool = False  # its targets are judged over all such streams together

    @property
    def admitted_per_s(self) -> float:
        return min(self.rate_per_s or 0.0, self.limit_per_s or np.inf)


@dataclass(frozen=True, kw_only=True, eq=False)
class Load:
    streams: tuple[Stream, ...]
    clients: int | None = None
    offline: int | None = None
    log: "RequestLog | None" = None  # replayed at the rate of the one stream
    lengths: str = "fixed"
    burstiness: float = 1.0
    shared_prefix: int = 0
    hit_rate: float | None = None  # stated: this share of every prompt is found in the cache
    turns: int = 1  # of each session
    turn_gap_s: float = TURN_GAP_S
    long_prompt: int = 0  # LONG_PROMPT_SHARE of prompts are this long, and the rest shorter to keep the mean
    noise: Noise | None = None
    context: int  # drawn requests are cut to this
    percentile: float = 95.0
    round_trip_s: float = 0.0
    seed: int = 0
    phase: Phase = "both"  # for one of separate pools, run alone

    @property
    def rate_per_s(self) -> float:
        """0 in a closed loop, and offline."""
        return sum(stream.rate_per_s or 0.0 for stream in self.streams)

    @property
    def admitted_per_s(self) -> float:
        return sum(stream.admitted_per_s for stream in self.streams)

    @property
    def has_targets(self) -> bool:
        return any(stream.targets for stream in self.streams)

    @property
    def hits_depend_on_routing(self) -> bool:
        """Whether it matters to the prefix caches how many replicas there are, and which gets a request."""
        return self.turns > 1 or bool(self.log and self.log.requests.prefixes and self.hit_rate is None)

    @cached_property
    def shape(self) -> Shape:
        shapes = [list(vars(each.shape).values()) for each in self.streams]
        weights = [each.admitted_per_s or 1 for each in self.streams]
        return Shape(*np.average(shapes, axis=0, weights=weights).tolist()).in_phase(self.phase)

    def _longest_own(self, prompt: float, output: float) -> int:
        """The longest prompt without the shared prefix, from the mean without it. A mean answer still fits."""
        room = self.context - self.shared_prefix - output
        if self.turns > 1:
            return sessions.longest_prompt(prompt, output, self.turns, self.lengths, room)
        return longest_length(prompt, self.lengths, room)

    @cached_property
    def longest(self) -> Shape:
        """The request that needs the most cache."""
        if self.log:
            prompts, outputs = self.log.requests.input_tokens, self.log.requests.output_tokens
            row = int((prompts + outputs).argmax())
            return Shape(int(prompts[row]), int(outputs[row]))
        shape = max((stream.shape for stream in self.streams), key=lambda each: each.input_tokens + each.output_tokens)
        prompt = self.shared_prefix + self._longest_own(shape.input_tokens - self.shared_prefix, shape.output_tokens)
        return Shape(prompt, longest_length(shape.output_tokens, self.lengths, self.context - prompt))

    def scaled(self, times: float, *, limits_too: bool = False) -> "Load":
        """That many times the traffic, under the same admission limits unless they grow with it."""
        streams = tuple(replace(each, rate_per_s=each.rate_per_s and each.rate_per_s * times) for each in self.streams)
        if limits_too:
            streams = tuple(
                replace(each, limit_per_s=each.limit_per_s and each.limit_per_s * times) for each in streams
            )
        clients, offline = (max(1, round(many * times)) if many else None for many in (self.clients, self.offline))
        return replace(self, streams=streams, clients=clients, offline=offline)

    def slowed(self, times: float) -> "Load":
        """Everything takes that many times as long."""
        return replace(self, noise=replace(self.noise or Noise(1.0, 1.0), always=times))

    def prompts_only(self) -> "Load":
        """What a prefill pool sees: each request ends at its first token."""
        streams = tuple(
            replace(each, targets={name: seconds for name, seconds in each.targets.items() if name != "tpot"})
            for each in self.streams
        )
        return replace(self, streams=streams, phase="prefill")

    def answers_only(self) -> "Load":
        """What a decode pool sees: each request comes with its prompt's cache."""
        return replace(self, phase="decode")

    def steady_clients(self, clients: int) -> "Load":
        """A closed loop of the mean request, with the best hit rate that this load could have.

        Lengths that differ a little keep the clients out of step, as real ones are.
        """
        shape = self.shape
        return Load(
            streams=(Stream(shape=shape, targets={}),),
            clients=clients,
            lengths="uniform",
            shared_prefix=int(shape.shared_tokens),
            hit_rate=shape.cached_tokens / shape.input_tokens if shape.cached_tokens > shape.shared_tokens else None,
            context=self.context,
            percentile=self.percentile,
            seed=self.seed,
        )

    def _warm_up_rounds(self, lanes: int, sticky: bool) -> int:
        """The turns that each session takes before the caches hold what they would in a long run."""
        return max(2, min(self.turns, _ROUNDS_TO_MEET * lanes)) if lanes > 1 and not sticky else 2

    def warm_up_requests(self, lanes: int, sticky: bool) -> float:
        """Over a whole fleet of so many lanes. With `sticky`, a session keeps to one."""
        live = self.clients or self.rate_per_s * self.turn_gap_s
        return live * self._warm_up_rounds(lanes, sticky) if self.turns > 1 else 0.0

    @cached_property
    def _drawn(self) -> dict[tuple[int, int, int, bool], Requests]:
        return {}

    def draw(self, count: int, replicas: int = 1, of: int = 1, sticky: bool = False) -> Requests:
        """`count` requests, of those that a router deals to `replicas` in a fleet `of` so many.

        One replica in n is sent every n-th request, so its gaps are gamma with n times the shape. With `sticky`, the
        replicas are sent whole sessions.
        """
        key = count, replicas, of, sticky
        if key in self._drawn:
            return self._drawn[key]
        drawn = self._replay(self.log.requests, *key[:3]) if self.log else self._random(*key)
        if drawn.tenant is not None and len(levels := sorted({stream.priority for stream in self.streams})) > 1:
            drawn = replace(
                drawn, priority=np.array([levels.index(each.priority) for each in self.streams])[drawn.tenant]
            )
        if self.hit_rate is not None:
            drawn = replace(drawn, cached_tokens=np.rint(self.hit_rate * drawn.input_tokens).astype(np.int64))
        if self.phase == "prefill":
            drawn = drawn.unanswered()
        if sum(map(len, self._drawn.values())) + count > _MOST_KEPT:
            self._drawn.clear()
        self._drawn[key] = drawn
        return drawn

    def _order_turns(
        self, stream: Stream, count: int, share: float, sticky: bool, random: np.random.Generator
    ) -> sessions.Turns:
        if self.clients:
            return sessions.order_turns(count, self.turns, math.ceil(self.clients * share), 1.0, None)
        live = (stream.rate_per_s or 0.0) * self.turn_gap_s * (share if sticky else 1)
        return sessions.order_turns(count, self.turns, max(round(live), 1), 1.0 if sticky else share, random)

    def _own_tokens(self, shape: Shape) -> float:
        """Of the mean prompt: without the shared prefix, and leaving room in the mean for any long prompts."""
        long_share = LONG_PROMPT_SHARE if self.long_prompt else 0.0
        return max((shape.input_tokens - long_share * self.long_prompt) / (1 - long_share) - self.shared_prefix, 0)

    def _random(self, count: int, replicas: int, of: int, sticky: bool) -> Requests:
        """Each column has its own random numbers, so that a change to one leaves the others as they were."""
        for_prompts, for_outputs, for_gaps, random = np.random.default_rng(self.seed).spawn(4)
        share, weights = replicas / of, np.cumsum([0, *(stream.rate_per_s or 1 for stream in self.streams)])
        counts = np.diff(np.rint(weights / weights[-1] * count)).astype(np.int64)
        tenants = random.permutation(np.repeat(np.arange(len(counts)), counts)) if self.streams[0].name else None
        prompts, outputs, earlier = (np.empty(count, dtype=np.int64) for _ in range(3))
        for tenant in np.flatnonzero(counts).tolist():
            stream, rows = (
                self.streams[tenant],
                np.arange(count) if tenants is None else np.flatnonzero(tenants == tenant),
            )
            own, output = self._own_tokens(stream.shape), stream.shape.output_tokens
            longest = self._longest_own(own, output)
            if self.turns > 1:
                order = self._order_turns(stream, len(rows), share, sticky, random)
                drawn, outputs[rows] = sessions.draw_turns(order, self.turns, own, output, self.lengths, for_prompts)
                prompts[rows] = np.minimum(drawn, longest)
                earlier[rows] = np.where(order.earlier == sessions.FIRST, sessions.FIRST, rows[order.earlier])
            else:
                prompts[rows] = spread_lengths(len(rows), own, self.lengths, for_prompts, longest)
                room = self.context - stream.shape.input_tokens
                outputs[rows] = spread_lengths(len(rows), output, self.lengths, for_outputs, room)
        prompts = np.clip(prompts + self.shared_prefix, 1, max(self.context - 1, 1))
        prefixes = PrefixTree.common(count, self.shared_prefix) if self.shared_prefix else None
        warms_up = None
        if self.turns > 1:
            prefixes = sessions.session_tree(earlier, prompts, self._fitting(outputs, prompts), self.shared_prefix)
            warms_up = np.arange(count) < min(self.warm_up_requests(of, sticky) * share, count // 2)
        if self.long_prompt:
            rows = random.choice(count, round(count * LONG_PROMPT_SHARE), replace=False)
            prompts[rows] = np.maximum(prompts[rows], min(self.long_prompt, self.context - 1))
        rate = self.rate_per_s * share
        return Requests(
            arrival_s=draw_arrivals(count, rate, self.burstiness / share, for_gaps) if rate else np.zeros(count),
            input_tokens=prompts,
            output_tokens=self._fitting(outputs, prompts),
            tenant=tenants,
            prefixes=prefixes,
            warms_up=warms_up,
        )

    def _fitting(self, outputs: Counts, prompts: Counts) -> Counts:
        return np.clip(self.context - prompts, 1, outputs)

    def _replay(self, logged: Requests, count: int, replicas: int, of: int) -> Requests:
        """A log that is too short starts again, with prompts that the cache has not seen."""
        span_s = float(logged.arrival_s[-1])
        lap_s = len(logged) / self.rate_per_s if self.rate_per_s else 0.0
        stretch = lap_s * (1 - 1 / len(logged)) / span_s if span_s else 0.0
        turns = np.arange(count)
        laps, rows = np.divmod(turns // replicas * of + turns % replicas, len(logged))
        requests = logged.take(rows)
        prefixes = requests.prefixes if self.hit_rate is None else None
        if prefixes and laps[-1]:
            prefixes = prefixes.unshared_between(np.unique(laps, return_inverse=True)[1])
        if prefixes and replicas < of:
            prefixes = prefixes.pruned()
        return replace(requests, arrival_s=requests.arrival_s * stretch + laps * lap_s, prefixes=prefixes)

    def admit(self, requests: Requests, share: float = 1.0) -> Requests:
        """What a token bucket for each tenant lets in, of a `share` of the traffic."""
        if requests.tenant is None or not any(stream.limit_per_s for stream in self.streams):
            return requests
        admitted = np.ones(len(requests), dtype=bool)
        for tenant, stream in enumerate(self.streams):
            if not stream.limit_per_s:
                continue
            rows = np.flatnonzero(requests.tenant == tenant)
            gap_s = 1 / (stream.limit_per_s * share)
            slack_s = (min(max(stream.limit_per_s, _LEAST_BURST), _MOST_BURST) - 1) * gap_s
            full_at_s = 0.0
            for row, at_s in zip(rows.tolist(), requests.arrival_s[rows].tolist(), strict=True):
                if full_at_s - at_s > slack_s:
                    admitted[row] = False
                else:
                    full_at_s = max(full_at_s, at_s) + gap_s
        return requests.take(np.flatnonzero(admitted))
