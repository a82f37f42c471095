"""The slow, obvious scheduler: an object for each request, and one iteration at a time. It shares no code with the
fast one, and follows docs/serve.md and docs/traffic.md."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(eq=False)
class Sequence:
    index: int
    priority: int
    prompt: int
    output: int
    prefix: list  # a name for each token of the prompt that another request may share
    answer: list  # likewise
    stated_hit: int
    sent_s: float = 0.0
    ready_s: float = 0.0
    steps: int = 0  # decode steps taken, or that it will have taken once recomputed
    to_read: int = 0
    position: int = 0
    first_token_s: float | None = None
    last_token_s: float | None = None

    @property
    def rank(self):
        return self.priority, self.index


def table(knots, seconds, size):
    if size <= knots[-1]:
        return float(np.interp(size, knots, seconds))
    return seconds[-1] + (size - knots[-1]) * (seconds[-1] - seconds[-2]) / (knots[-1] - knots[-2])


class Leftovers:
    """What finished requests leave behind, oldest first: each shared token, and the rest of each request as a lump."""

    def __init__(self, weight):
        self.weight, self.room = weight, {}

    def add(self, tokens, lump):
        self.room[object()] = max(lump, 0)
        self.remove(tokens)
        self.room |= dict.fromkeys(reversed(tokens), self.weight)

    def remove(self, tokens):
        for token in tokens:
            self.room.pop(token, None)

    def evict(self, free):
        excess = sum(self.room.values()) - free
        for key in list(self.room):
            if excess <= 0:
                return
            gone = self.room[key] if isinstance(key, tuple) else min(self.room[key], excess)
            excess -= gone
            self.room[key] -= gone
            if not self.room[key]:
                del self.room[key]


class Oracle:
    """One lane. `host` is the tokens that the host keeps, and the seconds to load one."""

    def __init__(self, costs, batching, host=None, prefilled=False):
        self.costs, self.batching, self.host, self.prefilled = costs, batching, host, prefilled
        self.coming, self.waiting, self.running, self.dealt = [], [], [], []
        self.weight = 1 - costs.window_cache_share
        self.on_device, self.on_host = Leftovers(self.weight), Leftovers(self.weight)
        self.now_s = self.link_free_s = 0.0

    def steps_needed(self, sequence):
        return math.ceil((sequence.output - 1) / self.costs.accepted_per_step)

    def windowed(self, sequence):
        return min(sequence.prompt + sequence.output / 2, self.costs.window)

    def held(self, sequence, ahead=0):
        """Tokens of cache that the sequence would hold alone, when those that decode have taken `ahead` more steps."""
        steps = sequence.steps + ahead * self.decodes(sequence)
        if self.batching.reserves_output:
            steps = self.steps_needed(sequence)
        context, share = sequence.prompt + steps * self.costs.accepted_per_step, self.costs.window_cache_share
        fixed = self.costs.state_tokens + self.batching.block_size / 2
        return (1 - share) * context + share * self.windowed(sequence) + fixed

    def in_use(self, sequences):
        return {token for sequence in sequences for token in sequence.prefix}

    def free(self, sequences, ahead=0):
        own = sum(self.held(each, ahead) - self.weight * len(each.prefix) for each in sequences)
        return self.costs.kv_capacity_tokens - own - self.weight * len(self.in_use(sequences))

    def decodes(self, sequence):
        return sequence.to_read > 0 and sequence.position == sequence.to_read

    def let_go(self, sequence, tokens):
        self.on_device.evict(self.free(self.running))
        self.running.remove(sequence)
        in_use, lump = self.in_use(self.running), self.held(sequence) - self.weight * len(tokens)
        self.on_device.add([token for token in tokens[: sequence.position] if token not in in_use], lump)
        return lump

    def preempt(self):
        preempted = False
        while any(map(self.decodes, self.running)) and self.free(self.running, ahead=1) < 0:
            victim = max(self.running, key=lambda sequence: sequence.rank)
            self.let_go(victim, victim.prefix)
            victim.steps += self.decodes(victim)  # recomputing it yields its next token
            victim.position = victim.to_read = 0
            self.waiting.append(victim)
            preempted = True
        return preempted

    def hits(self, sequence):
        """Where reading starts, and how many of the tokens before that come from the host."""
        self.on_device.evict(self.free(self.running))
        found = []
        for cached in (self.in_use(self.running) | set(self.on_device.room), self.on_host.room):
            tokens = next((place for place, token in enumerate([*sequence.prefix, None]) if token not in cached))
            found.append(min(tokens, sequence.prompt - 1) // self.batching.block_size * self.batching.block_size)
        stated = sequence.prompt if self.prefilled and not sequence.steps else sequence.stated_hit
        near = max(found[0], min(stated, sequence.prompt - 1))
        return max(near, found[1]), max(found[1] - near, 0)

    def choose_chunks(self, budget, may_start):
        """Each a sequence, the position that it reads up to, and the tokens that it first loads from the host."""
        chunks = []
        queue = [sequence for sequence in self.running if not self.decodes(sequence)]
        queue += sorted(self.waiting, key=lambda sequence: sequence.rank) if may_start else []
        for sequence in queue:
            loaded = 0
            if budget <= 0:
                break
            if sequence not in self.running:
                to_read = sequence.prompt + int(sequence.steps * self.costs.accepted_per_step)
                fits = not self.running or self.free([*self.running, sequence], ahead=1) >= 0
                if len(self.running) == self.batching.max_num_seqs or not fits:
                    break
                hit, loaded = self.hits(sequence)
                if chunks and not self.batching.enable_chunked_prefill and to_read - hit > budget:
                    break
                sequence.to_read, sequence.position = to_read, hit
                self.waiting.remove(sequence)
                self.running.append(sequence)
                self.on_device.remove(sequence.prefix)
            size = sequence.to_read - sequence.position
            size = min(size, budget) if self.batching.enable_chunked_prefill else size
            chunks.append((sequence, sequence.position + size, loaded))
            budget -= size
        return chunks

    def iteration_s(self, decoding, chunks):
        costs, seconds = self.costs, 0.0
        for sequence in decoding:
            seconds += (sequence.prompt + sequence.steps * costs.accepted_per_step) * costs.cached_token_s
            seconds += self.windowed(sequence) * costs.window_token_s
        if not chunks:
            return seconds + table(costs.sequences, costs.decode_s, len(decoding))
        tokens = len(decoding) * costs.tokens_per_sequence
        for sequence, stop, loaded in chunks:
            seconds += loaded and loaded * self.host[1]
            positions = np.arange(sequence.position, stop) + 0.5
            seconds += positions.sum() * costs.pair_s + np.minimum(positions, costs.window).sum() * costs.window_pair_s
            seconds += costs.request_s * (stop == sequence.to_read)
            tokens += len(positions)
        return seconds + len(decoding) * costs.sequence_s + table(costs.tokens, costs.mixed_s, tokens)

    def iterate(self):
        """Runs one iteration, and returns the sequences that ended."""
        self.now_s = self.next_start_s()
        while self.coming and self.coming[0].ready_s <= self.now_s:
            self.waiting.append(self.coming.pop(0))
        preempted = self.preempt()
        decoding = list(filter(self.decodes, self.running))
        taken = len(decoding) * self.costs.tokens_per_sequence if self.batching.mixes_phases else 0
        chunks = self.choose_chunks(self.batching.max_num_batched_tokens - taken, may_start=not preempted)
        if chunks and not self.batching.mixes_phases:
            decoding = []
        if decoding or chunks:
            self.now_s += self.iteration_s(decoding, chunks)
        for sequence in decoding:
            sequence.steps += 1
        for sequence, stop, _ in chunks:
            sequence.position = stop
            if self.decodes(sequence) and sequence.first_token_s is None:
                sequence.first_token_s = self.now_s
        ended = [each for each in self.running if self.decodes(each) and each.steps == self.steps_needed(each)]
        for sequence in ended:
            sequence.last_token_s, sequence.position = self.now_s, sequence.prompt + sequence.output
            lump = self.let_go(sequence, sequence.prefix + sequence.answer)
            if self.host:
                self.on_host.add(sequence.prefix + sequence.answer, lump)
                self.on_host.evict(self.host[0])
        return ended

    def next_start_s(self):
        if self.waiting or self.running:
            return self.now_s
        return max(self.now_s, self.coming[0].ready_s if self.coming else math.inf)

    def ready_s(self, sequence):
        front_end_s = self.costs.front_end_s + self.costs.front_end_token_s * sequence.prompt
        return sequence.sent_s + (self.costs.handover_s if self.prefilled else front_end_s)

    def load(self, at_s):
        return sum(each.last_token_s is None or each.last_token_s > at_s for each in self.dealt)


def tokens_of(tree, node):
    tokens = []
    while node:
        tokens[:0] = [(node, place) for place in range(tree.end_tokens[tree.parent[node]], tree.end_tokens[node])]
        node = int(tree.parent[node])
    return tokens


def sequences_of(requests, batching, answered=True):
    sequences, caches = [], batching.enable_prefix_caching
    for index, (prompt, output) in enumerate(
        zip(requests.input_tokens.tolist(), requests.output_tokens.tolist(), strict=True)
    ):
        prefix, answer, hit = [], [], 0
        if caches and (tree := requests.prefixes):
            prefix = tokens_of(tree, int(tree.prompt_node[index]))
            if answered and tree.answer_node is not None:
                answer = tokens_of(tree, int(tree.answer_node[index]))[len(prefix) :]
        if caches and requests.cached_tokens is not None:
            hit = int(requests.cached_tokens[index])
        if caches and requests.warms_up is not None and requests.warms_up[index]:
            hit = prompt
        priority = 0 if requests.priority is None else requests.priority[index]
        sequences.append(Sequence(index, priority, prompt, output if answered else 1, prefix, answer, hit))
    return sequences


def run_oracle(requests, costs, batching, clients=None, host=None):
    """Each request's times of sending, first token and last token, on one lane."""
    lane, sequences = Oracle(costs, batching, host), sequences_of(requests, batching)

    def send(sequence, at_s):
        sequence.sent_s = at_s
        sequence.ready_s = lane.ready_s(sequence)
        return sequence

    first, unsent = sequences[: clients or len(sequences)], sequences[clients or len(sequences) :]
    lane.coming = sorted((send(each, requests.arrival_s[each.index]) for each in first), key=lambda each: each.ready_s)
    while lane.next_start_s() < math.inf:
        for _ in lane.iterate():
            if unsent:
                lane.coming.append(send(unsent.pop(0), lane.now_s))
    return np.array([(each.sent_s, each.first_token_s, each.last_token_s) for each in sequences]).T


class OraclePool:
    """At most eight lanes, behind a router."""

    def __init__(self, lanes, router, sequences):
        self.lanes, self.router, self.sequences = lanes, router, sequences
        self.unrouted, self.last_sent_to, self.turn = [], {}, 0

    def send(self, index, at_s):
        sequence = self.sequences[index]
        sequence.sent_s = at_s
        sequence.ready_s = self.lanes[0].ready_s(sequence)
        if self.router == "prefix-aware":
            sequence.ready_s += self.lanes[0].costs.front_end_token_s * sequence.prompt
        self.unrouted.append(sequence)
        self.unrouted.sort(key=lambda each: (each.ready_s, each.index))

    def route(self):
        sequence, first = self.unrouted.pop(0), self.turn % len(self.lanes)
        in_turn, at_s = self.lanes[first:] + self.lanes[:first], sequence.ready_s
        lane = in_turn[0] if self.router == "round-robin" else min(in_turn, key=lambda each: each.load(at_s))
        known = [token for token in sequence.prefix if token in self.last_sent_to]
        if self.router == "prefix-aware" and len(known) >= 0.3 * sequence.prompt:
            holder, least = self.last_sent_to[known[-1]], lane.load(at_s)
            lane = holder if holder.load(at_s) <= max(1.5 * least, least + 4) else lane
        self.last_sent_to |= dict.fromkeys(sequence.prefix, lane)
        self.turn += 1
        lane.coming.append(sequence)
        lane.dealt.append(sequence)


def run_oracle_fleet(requests, pools, clients=None, link_s=None):
    """The same through one pool or two. `link_s` is a transfer's latency, and its seconds for each token."""
    count, first, last = len(requests), pools[0], pools[-1]
    unsent = list(range(clients or count, count))
    for index in range(min(clients or count, count)):
        first.send(index, requests.arrival_s[index])
    while True:
        arrival_s, to = min(
            (pool.unrouted[0].ready_s if pool.unrouted else math.inf, n) for n, pool in enumerate(pools)
        )
        pool, lane = min(
            ((pool, lane) for pool in pools for lane in pool.lanes), key=lambda pair: pair[1].next_start_s()
        )
        if arrival_s == lane.next_start_s() == math.inf:
            break
        if arrival_s <= lane.next_start_s():
            pools[to].route()
            continue
        ended = lane.iterate()
        # Prompts that end together take the link in no meaningful order. An open load goes by their numbers.
        for sequence in ended if clients else sorted(ended, key=lambda each: each.index):
            if pool is not last:
                tokens = sequence.prompt + lane.costs.state_tokens
                lane.link_free_s = max(lane.link_free_s, lane.now_s) + link_s[1] * tokens
                last.send(sequence.index, lane.link_free_s + link_s[0])
            elif clients and requests.warms_up is not None:  # a client keeps to its own sessions
                if sequence.index + clients < count:
                    first.send(sequence.index + clients, lane.now_s)
            elif unsent:
                first.send(unsent.pop(0), lane.now_s)
    pairs = zip(first.sequences, last.sequences, strict=True)
    return np.array([(sent.sent_s, done.first_token_s, done.last_token_s) for sent, done in pairs]).T
