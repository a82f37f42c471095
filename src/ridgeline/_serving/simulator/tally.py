"""What a pool's lanes did, and the limits that they came up against."""

from dataclasses import dataclass


@dataclass
class Tally:
    """Summed over a pool's lanes, or the largest among them."""

    busy_s: float = 0.0
    mixed_s: float = 0.0
    mixed_iterations: int = 0
    mixed_sequences: int = 0
    decode_iterations: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    preemptions: int = 0
    peak_held_tokens: float = 0.0
    longest_iteration_s: float = 0.0
    peak_sequences: int = 0
    peak_tokens: int = 0  # in one iteration
    cache_filled: bool = False  # a larger cache would have changed the run
    prefixes_evicted: bool = False

    def add(self, lane: "Tally") -> None:
        self.busy_s += lane.busy_s
        self.mixed_s += lane.mixed_s
        self.mixed_iterations += lane.mixed_iterations
        self.mixed_sequences += lane.mixed_sequences
        self.decode_iterations += lane.decode_iterations
        self.prompt_tokens += lane.prompt_tokens
        self.hit_tokens += lane.hit_tokens
        self.preemptions += lane.preemptions
        self.peak_held_tokens = max(self.peak_held_tokens, lane.peak_held_tokens)
        self.longest_iteration_s = max(self.longest_iteration_s, lane.longest_iteration_s)
        self.peak_sequences = max(self.peak_sequences, lane.peak_sequences)
        self.peak_tokens = max(self.peak_tokens, lane.peak_tokens)
        self.cache_filled |= lane.cache_filled
        self.prefixes_evicted |= lane.prefixes_evicted
