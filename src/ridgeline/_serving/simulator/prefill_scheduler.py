"""The scheduler's rules where every request ends at its first token, as in a prefill pool.

Nothing decodes there, so nothing is preempted, and a lane needs half the work. Its times are those of `Scheduler`.
"""

from collections import deque
from heapq import heappop, heappush
from math import inf

from ridgeline._serving.simulator.lanes import Lane, OnFinish, cells
from ridgeline._serving.simulator.request_work import pairs_s
from ridgeline._serving.simulator.scheduler import NO_REQUEST, Scheduler
from ridgeline._serving.simulator.tally import Tally


class PrefillScheduler(Scheduler):
    def lane(self, inbox: deque[int], on_finish: OnFinish | None) -> Lane:
        costs, batching, count, cache = self.costs, self.batching, len(self.requests), self._lane_cache()
        ready_s, first_token_s, last_token_s = cells(self.ready_s), cells(self.first_token_s), cells(self.last_token_s)
        prompt, rank, last_held = self._prompt, cells(self.rank), cells(self._last_held)
        stated_hits, hits, host_hits = cells(self._stated_hits), cells(self.hit_tokens), cells(self.host_hit_tokens)
        max_seqs, budget = batching.max_num_seqs, batching.max_num_batched_tokens
        capacity, chunked, request_s = float(costs.kv_capacity_tokens), batching.enable_chunked_prefill, self._request_s
        mixed_table_s, half_pair_s, windowed = self._mixed_s, float(costs.pair_s) / 2, bool(costs.window_pair_s)
        host_token_s, states_hits = self.host.token_s if self.host else 0.0, self._states_hits
        full_chunk_s = mixed_table_s[budget]

        waiting: list[int] = []  # a heap of ranks
        reading, position, end, room = NO_REQUEST, 0, 0, 0.0  # the prompt being read, how far, and its cache
        upcoming, due_s = NO_REQUEST, 0.0  # the next request, and when it is ready
        now_s = horizon_s = held = busy_s = longest_s = peak_held = 0.0
        iterations = prompt_tokens = hit_tokens = peak_batch = peak_tokens = 0
        cache_filled = False

        while True:
            while due_s <= now_s:
                if upcoming >= 0:
                    heappush(waiting, rank[upcoming])
                if inbox:
                    upcoming = inbox.popleft()
                    due_s = ready_s[upcoming]
                elif horizon_s > now_s:
                    upcoming, due_s = NO_REQUEST, horizon_s
                else:
                    upcoming = NO_REQUEST
                    horizon_s = yield now_s if waiting or reading >= 0 else inf
            if not waiting and reading < 0:
                if due_s == inf:
                    break
                now_s, held = due_s, 0.0  # sheds rounding errors
                continue

            tokens, spent_s = 0, 0.0
            finished: list[tuple[int, float]] = []
            while tokens < budget:
                if reading < 0:
                    if not waiting or len(finished) >= max_seqs:
                        break
                    request = waiting[0] % count
                    end, room = prompt[request], last_held[request]
                    need = room if cache is None else room - cache.shared_room(request)
                    if held + need > capacity and finished:
                        cache_filled = True
                        break
                    position, loaded = stated_hits[request] if states_hits else 0, 0
                    if cache is not None:
                        position, loaded = cache.find(request, position, capacity - held)
                    if not chunked and tokens and tokens + end - position > budget:
                        break
                    heappop(waiting)
                    reading = request
                    held += need
                    if cache is not None:
                        cache.start(request)
                    if position:
                        hits[request] = position
                        hit_tokens += position
                        if loaded:
                            host_hits[request] = loaded
                            spent_s += host_token_s * loaded
                stop = position + budget - tokens
                if stop >= end or not chunked:
                    stop = end
                    finished.append((reading, room))
                    spent_s += request_s
                    reading = NO_REQUEST
                if windowed:
                    spent_s += pairs_s(costs, stop) - pairs_s(costs, position)
                else:
                    spent_s += half_pair_s * (stop * stop - position * position)
                tokens += stop - position
                position = stop

            spent_s += mixed_table_s[tokens]
            now_s += spent_s
            busy_s += spent_s
            iterations += 1
            prompt_tokens += tokens
            if tokens > peak_tokens:
                peak_tokens = tokens
            if spent_s > longest_s:
                longest_s = spent_s
            if finished:
                if len(finished) > peak_batch:
                    peak_batch = len(finished)
                if held > peak_held:
                    peak_held = held
                for request, own_room in finished:
                    first_token_s[request] = last_token_s[request] = now_s
                    held -= own_room if cache is None else cache.finish(request, own_room, capacity - held)
                    if on_finish is not None:
                        on_finish(request, now_s)
                        if upcoming < 0 and inbox:
                            due_s = 0.0
            if reading >= 0 and end - position > budget:
                # Pass over the whole chunks of a long prompt, of which the last takes longest.
                chunks = (end - position - 1) // budget
                stop = position + chunks * budget
                if windowed:
                    spent_s = pairs_s(costs, stop) - pairs_s(costs, position)
                    last_s = pairs_s(costs, stop) - pairs_s(costs, stop - budget)
                else:
                    spent_s = half_pair_s * (stop * stop - position * position)
                    last_s = half_pair_s * (budget * (2 * stop - budget))
                spent_s += chunks * full_chunk_s
                if last_s + full_chunk_s > longest_s:
                    longest_s = last_s + full_chunk_s
                now_s += spent_s
                busy_s += spent_s
                iterations += chunks
                prompt_tokens += stop - position
                position = stop

        self.tally.add(
            Tally(
                busy_s=busy_s,
                mixed_s=busy_s,
                mixed_iterations=iterations,
                prompt_tokens=prompt_tokens,
                hit_tokens=hit_tokens,
                peak_held_tokens=peak_held,
                longest_iteration_s=longest_s,
                peak_sequences=peak_batch,
                peak_tokens=peak_tokens,
                cache_filled=cache_filled,
                prefixes_evicted=cache is not None and cache.evicted,
            )
        )
