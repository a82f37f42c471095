"""Continuous batching, as vLLM's V1 scheduler does it.

In each iteration every decoding sequence takes a step, and the token budget that is left goes to prompts, in order
of rank. A prompt starts only if all of it fits in the KV cache. When the cache runs out, the running request of the
worst rank is preempted and later recomputed, and nothing new starts in that iteration.

The decoding sequences are kept as sums, and between two events their iterations are an arithmetic series. So are
the chunks of a long prompt. Time thus goes with the number of requests and not of tokens. tests/serving/oracle.py
does the same one iteration at a time.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from heapq import heappop, heappush
from math import inf, nextafter, sqrt

import numpy as np

from ridgeline._serving.engine.costs import IterationCosts, LaneTotals
from ridgeline._serving.engine.replica import Batching
from ridgeline._serving.simulator import request_work
from ridgeline._serving.simulator.lanes import Lane, OnFinish, Pool, cells
from ridgeline._serving.simulator.prefix_cache import HostTier, LaneCache, ListedTree
from ridgeline._serving.simulator.request_work import pairs_s
from ridgeline._serving.simulator.tally import Tally
from ridgeline._serving.traffic.requests import Requests

NO_REQUEST = -1


class Scheduler(Pool):
    """With `prefilled`, each prompt's cache was computed elsewhere, and only its last token is run again."""

    def __init__(
        self,
        requests: Requests,
        costs: IterationCosts,
        batching: Batching,
        prefilled: bool = False,
        host: HostTier | None = None,
    ) -> None:
        prompt, output = requests.input_tokens, requests.output_tokens
        front_end_s = costs.front_end_s + costs.front_end_token_s * prompt
        super().__init__(requests, np.full(len(requests), costs.handover_s) if prefilled else front_end_s)
        self.costs, self.batching, self.prefilled, self.host = costs, batching, prefilled, host
        self.tally = Tally()
        self._tree = ListedTree(requests.prefixes) if requests.prefixes and batching.enable_prefix_caching else None
        self._prompt = cells(prompt.astype(np.int64))
        self.hit_tokens = np.zeros(len(requests), dtype=np.int64)  # of each prompt
        self.host_hit_tokens = np.zeros(len(requests), dtype=np.int64)  # of those
        self._stated_hits = request_work.stated_hits(requests, batching)
        self._states_hits = bool(self._stated_hits.any())
        self._steps = request_work.decode_steps(costs, output)
        self._first_read_s = request_work.first_read_s(costs, prompt, output)
        self._last_held = request_work.last_held_tokens(costs, batching, prompt, output)
        self._request_s = float(costs.request_s + costs.encoders_s * (not prefilled))
        self._unqueued_s = self._request_s + request_work.chunk_pairs_s(costs, (prompt - 1) * prefilled, prompt)
        sequences = min(batching.max_num_seqs, len(requests))
        self._by_batch = request_work.batch_table(costs, batching, sequences)
        tokens = batching.max_num_batched_tokens
        if not batching.enable_chunked_prefill:
            longest = int((prompt + self._steps * costs.accepted_per_step).max(initial=0)) + 1
            tokens = max(tokens, longest + sequences * costs.tokens_per_sequence)
        self._mixed_s = cells(request_work.token_table(costs, tokens))

    def work(self, lane_s: float) -> LaneTotals:
        tally, steps, prompt = self.tally, self._steps, self.requests.input_tokens.astype(np.float64)
        all_steps = float(steps.sum())
        return LaneTotals(
            lane_s=lane_s,
            decode_s=max(0.0, tally.busy_s - tally.mixed_s) if tally.decode_iterations else 0.0,
            decode_iterations=tally.decode_iterations,
            decode_sequences=max(all_steps - tally.mixed_sequences - tally.preemptions, tally.decode_iterations),
            mixed_s=tally.mixed_s,
            mixed_iterations=tally.mixed_iterations,
            mixed_sequences=tally.mixed_sequences,
            prompt_tokens=tally.prompt_tokens,
            decode_context=float((steps * (prompt + self.requests.output_tokens / 2)).sum()) / max(all_steps, 1),
            prompt_position=float((prompt * prompt).sum() / max(prompt.sum(), 1)) / 2,
        )

    def _lane_cache(self) -> LaneCache | None:
        weight = 1 - self.costs.window_cache_share
        return LaneCache(self._tree, self._prompt, self.batching.block_size, weight, self.host) if self._tree else None

    def lane(self, inbox: deque[int], on_finish: OnFinish | None) -> Lane:
        # One long loop over local names: a call or an attribute for each step here would halve the speed.
        # Steps are counted in floats, since Python is quickest when both sides of a sum or a product are.
        # tools/compile_simulator.py has the names' C types. Unlike a // b, a / b // 1.0 rounds alike in C.
        # What a list or a call gives goes to such a name first, or the sum that uses it is done in Python's numbers.
        costs, batching, count = self.costs, self.batching, len(self.requests)
        ready_s, first_token_s, last_token_s = cells(self.ready_s), cells(self.first_token_s), cells(self.last_token_s)
        prompt, steps, rank = self._prompt, cells(self._steps), cells(self.rank)
        first_read_s, last_held = cells(self._first_read_s), cells(self._last_held)
        by_batch, mixed_table_s, sequence_s = self._by_batch, self._mixed_s, costs.sequence_s
        read_growth_s, held_growth = request_work.read_growth_s(costs), request_work.held_growth_tokens(costs, batching)
        max_seqs, max_tokens = batching.max_num_seqs, batching.max_num_batched_tokens
        chunked, mixes = batching.enable_chunked_prefill, batching.mixes_phases
        capacity, request_s = float(costs.kv_capacity_tokens), self._request_s
        fed = costs.tokens_per_sequence * mixes  # by each decoding sequence, in an iteration with prompts
        half_pair_s, windowed, prefilled = float(costs.pair_s) / 2, bool(costs.window_pair_s), self.prefilled
        stated_hits, hits, host_hits = cells(self._stated_hits), cells(self.hit_tokens), cells(self.host_hit_tokens)
        cache = self._lane_cache()
        host_token_s = self.host.token_s if self.host else 0.0
        skips = bool(cache or prefilled or self._states_hits)  # some prompts are not read from their start
        start_is_known = prefilled or not skips
        may_pass_queue, unqueued_s = mixes and start_is_known, cells(self._unqueued_s)

        waiting: list[int] = []  # a heap of ranks
        last_steps = [inf]  # of the decoding sequences, in order
        decoding: list[tuple[int, float, float]] = []  # beside those: a request, and its reads and its cache by then
        victims: list[tuple[int, float]] = []  # their ranks and last steps, in order; kept while preemptions go on
        head_start: dict[int, float] = {}  # the steps that a preempted request will have taken once it is recomputed
        step, batch = 0.0, 0  # decode steps so far; sequences decoding
        step_s = slope_s = growth = 0.0  # by_batch[batch]
        read_s = held = 0.0  # what the next step spends reading caches; tokens of cache in use
        reading, position, end = NO_REQUEST, 0, 0  # the prompt being read, and how far
        to_go = final_held = 0.0  # the steps that it will have left, and its cache after them
        now_s = due_s = horizon_s = 0.0
        upcoming = NO_REQUEST  # the request that is ready at `due_s`
        until_s = 0.0  # sequences only decode until then; 0 if the next iteration may have more to do
        idle_s = mixed_s = longest_s = peak_held = 0.0
        mixed_iterations = mixed_sequences = prompt_tokens = hit_tokens = preemptions = peak_batch = peak_tokens = 0
        cache_filled = preempted = False

        while True:
            while True:
                last_step = last_steps[0]
                stretch = last_step - step
                if stretch == 0.0:  # a sequence ends
                    if held > peak_held:
                        peak_held = held
                    del last_steps[0]
                    request, own_read_s, room = decoding.pop(0)
                    last_token_s[request] = now_s
                    read_s -= own_read_s
                    if cache is not None:
                        room = cache.finish(request, room, capacity - held)
                    held -= room
                    batch -= 1
                    step_s, slope_s, growth = by_batch[batch]
                    if waiting or reading >= 0 or not batch:
                        until_s = 0.0
                    if on_finish is not None:
                        on_finish(request, now_s)
                        if upcoming < 0 and inbox:
                            due_s = until_s = 0.0
                    continue
                if now_s >= until_s:
                    # Most prompts arrive alone and are read whole in one iteration. They need not join the queue.
                    if waiting or reading >= 0 or due_s > now_s or upcoming < 0 or victims:
                        break
                    if not may_pass_queue or not inbox or batch >= max_seqs:
                        break
                    following = inbox[0]
                    tokens, next_due_s = 1 if prefilled else prompt[upcoming], ready_s[following]
                    filled = tokens + batch * fed
                    if next_due_s <= now_s or filled > max_tokens:
                        break
                    left, room = steps[upcoming], last_held[upcoming]
                    need = room - held_growth * left
                    if held + growth + need > capacity:  # even if it shares nothing
                        break
                    if cache is not None:
                        shared = cache.take_over(upcoming, capacity - held)
                        need -= shared
                    spent_s = unqueued_s[upcoming] + mixed_table_s[filled] + (sequence_s * batch + read_s)
                    now_s += spent_s
                    first_token_s[upcoming] = now_s
                    own_read_s = first_read_s[upcoming]
                    read_s = read_s + slope_s + own_read_s
                    held = held + need + growth
                    step += 1.0
                    last_step = step + left
                    place = bisect_right(last_steps, last_step)
                    last_steps.insert(place, last_step)
                    decoding.insert(place, (upcoming, own_read_s + read_growth_s * left, room))
                    mixed_s += spent_s
                    mixed_iterations += 1
                    mixed_sequences += batch
                    prompt_tokens += tokens
                    batch += 1
                    step_s, slope_s, growth = by_batch[batch]
                    if batch > peak_batch:
                        peak_batch = batch
                    if filled > peak_tokens:
                        peak_tokens = filled
                    if spent_s > longest_s:
                        longest_s = spent_s
                    upcoming, preempted = inbox.popleft(), False
                    due_s = until_s = next_due_s
                    continue
                # Decode until a sequence ends, the cache fills or a request arrives.
                if held + growth * stretch > capacity:
                    stretch = (capacity - held) / growth // 1.0 if growth else 0.0
                    if stretch <= 0.0:
                        break
                half_slope_s = 0.5 * slope_s
                base_s = step_s + read_s - half_slope_s
                end_s = now_s + (base_s + half_slope_s * stretch) * stretch
                if end_s > until_s:
                    gap_s = 2.0 * (until_s - now_s)
                    root_s = sqrt(base_s * base_s + slope_s * gap_s)
                    until_due = gap_s / (base_s + root_s) // 1.0 + 1.0
                    if until_due < stretch:
                        stretch = until_due
                        end_s = now_s + (base_s + half_slope_s * stretch) * stretch
                now_s = end_s
                step += stretch
                read_s += slope_s * stretch
                held += growth * stretch

            while due_s <= now_s:
                if upcoming >= 0:
                    heappush(waiting, rank[upcoming])
                    until_s = 0.0
                if inbox:
                    upcoming = inbox.popleft()
                    due_s = ready_s[upcoming]
                elif horizon_s > now_s:
                    upcoming, due_s = NO_REQUEST, horizon_s
                else:
                    upcoming, wake_s = NO_REQUEST, now_s
                    if reading < 0 and not batch and not waiting:
                        wake_s = inf
                    elif reading < 0 and not preempted and (until_s or not waiting):  # nothing can start
                        stretch = last_steps[0] - step
                        if held + growth * stretch > capacity:
                            stretch = (capacity - held) / growth // 1.0 if growth else 0.0
                        if stretch > 1.0:
                            wake_s += (step_s + read_s + 0.5 * slope_s * (stretch - 2.0)) * (stretch - 1.0)
                    horizon_s = yield wake_s

            preempted = False
            while held + growth > capacity and batch:
                preempted = True
                preemptions += 1
                peak_held = max(peak_held, held)
                if not victims:
                    victims = sorted([(rank[decoding[place][0]], last_steps[place]) for place in range(batch)])
                while victims[-1][1] <= step:  # it has ended since
                    victims.pop()
                if reading >= 0 and rank[reading] > victims[-1][0]:
                    request, reading = reading, NO_REQUEST
                    room, computed = final_held - held_growth * to_go, position
                else:
                    request, last_step = victims[-1][0] % count, victims.pop()[1]
                    place = bisect_left(last_steps, last_step)
                    while decoding[place][0] != request:
                        place += 1
                    (_, own_read_s, room), left = decoding.pop(place), last_steps.pop(place) - step
                    head_start[request] = steps[request] - left + 1.0
                    room, computed = room - held_growth * left, prompt[request]
                    read_s -= own_read_s - read_growth_s * left
                    batch -= 1
                    step_s, slope_s, growth = by_batch[batch]
                held -= room if cache is None else cache.preempt(request, room, computed, capacity - held)
                heappush(waiting, rank[request])

            budget = max_tokens - batch * fed  # for prompts, in this iteration
            if reading >= 0 and end - position > 2 * budget > 0:
                # Pass over the chunks in the middle of a long prompt, until a sequence ends or the cache fills.
                chunks = (end - position - 1) // budget - 1
                if mixes and batch:
                    if chunks > last_steps[0] - step:
                        chunks = int(last_steps[0] - step)
                    if held + (chunks + 1) * growth > capacity:
                        chunks = int((capacity - held) / growth) - 1
                if chunks > 0:
                    stop = position + chunks * budget
                    spent_s = chunks * mixed_table_s[max_tokens]
                    if windowed:
                        spent_s += pairs_s(costs, stop) - pairs_s(costs, position)
                    else:
                        spent_s += half_pair_s * (stop * stop - position * position)
                    if mixes:
                        spent_s += chunks * (sequence_s * batch + read_s + (chunks - 1) * slope_s / 2)
                        read_s += slope_s * chunks
                        held += growth * chunks
                        step += chunks
                        mixed_sequences += chunks * batch
                    now_s += spent_s
                    mixed_s += spent_s
                    mixed_iterations += chunks
                    prompt_tokens += stop - position
                    position = stop
                    continue

            tokens, running, spent_s = 0, batch, 0.0
            finished_prompts = []
            while tokens < budget:
                if reading < 0:
                    if not waiting or preempted or running >= max_seqs:
                        break
                    best_rank = waiting[0]
                    request = best_rank % count
                    end, position, to_go, final_held = prompt[request], 0, steps[request], last_held[request]
                    if head_start and request in head_start:
                        to_go -= head_start[request]
                        end += int(head_start[request] * costs.accepted_per_step)
                    need = final_held - held_growth * to_go
                    if cache is not None:
                        shared = cache.shared_room(request)
                        need -= shared
                    if held + growth + need > capacity and running:
                        cache_filled = True
                        break
                    if skips:
                        is_new, loaded = request not in head_start, 0
                        position = end - 1 if prefilled and is_new else stated_hits[request]
                        if cache is not None:
                            position, loaded = cache.find(request, position, capacity - held)
                    if not chunked and tokens and tokens + end - position > budget:
                        break
                    heappop(waiting)
                    reading = request
                    held += need
                    if skips:
                        if cache is not None:
                            cache.start(request)
                            spent_s += host_token_s * loaded
                        if is_new and not prefilled:
                            hits[request] = position
                            if loaded:
                                host_hits[request] = loaded
                            hit_tokens += position
                stop = position + budget - tokens
                if stop >= end or not chunked:
                    stop = end
                    finished_prompts.append((reading, to_go, final_held))
                    spent_s += request_s
                    running += 1
                    reading = NO_REQUEST
                if windowed:
                    spent_s += pairs_s(costs, stop) - pairs_s(costs, position)
                else:
                    spent_s += half_pair_s * (stop * stop - position * position)
                tokens += stop - position
                position = stop

            if tokens:
                filled = tokens + max_tokens - budget
                spent_s += mixed_table_s[filled]
                if filled > peak_tokens:
                    peak_tokens = filled
                if mixes:
                    spent_s += sequence_s * batch + read_s
                    read_s += slope_s
                    held += growth
                    step += 1.0
                    mixed_sequences += batch
                now_s += spent_s
                mixed_s += spent_s
                mixed_iterations += 1
                prompt_tokens += tokens
                if spent_s > longest_s:
                    longest_s = spent_s
                for request, left, room in finished_prompts:
                    own_read_s = first_read_s[request]
                    if head_start and request in head_start:
                        own_read_s += read_growth_s * head_start.pop(request)
                    else:
                        first_token_s[request] = now_s
                    read_s += own_read_s
                    last_step = step + left
                    place = bisect_right(last_steps, last_step)
                    last_steps.insert(place, last_step)
                    decoding.insert(place, (request, own_read_s + read_growth_s * left, room))
                    if victims:
                        insort(victims, (rank[request], last_step))
                        if len(victims) > 2 * max_seqs:
                            victims.clear()
                batch = running
                step_s, slope_s, growth = by_batch[batch]
                if batch > peak_batch:
                    peak_batch = batch
                until_s = 0.0 if waiting or reading >= 0 else due_s
            elif batch:
                until_s = nextafter(now_s, inf) if preempted else due_s  # after a preemption, for one step
            elif waiting or reading >= 0:
                until_s = 0.0  # the only sequence was preempted, and starts again
            elif due_s < inf:
                idle_s += due_s - now_s
                now_s = due_s
                read_s = held = 0.0  # sheds rounding errors
            else:
                break

        self.tally.add(
            Tally(
                busy_s=now_s - idle_s,
                mixed_s=mixed_s,
                mixed_iterations=mixed_iterations,
                mixed_sequences=mixed_sequences,
                decode_iterations=int(step) - mixed_iterations * mixes,
                prompt_tokens=prompt_tokens,
                hit_tokens=hit_tokens,
                preemptions=preemptions,
                peak_held_tokens=peak_held,
                longest_iteration_s=longest_s,
                peak_sequences=peak_batch,
                peak_tokens=peak_tokens,
                cache_filled=cache_filled or preemptions > 0,
                prefixes_evicted=cache is not None and cache.evicted,
            )
        )
