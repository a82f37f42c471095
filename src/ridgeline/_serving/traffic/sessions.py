"""Sessions of several turns: each prompt is the one before it, that one's answer, and something new."""

import math
from typing import NamedTuple

import numpy as np

from ridgeline._serving.traffic.prefixes import ROOT, Counts, PrefixTree
from ridgeline._serving.traffic.requests import longest_length, spread_lengths

FIRST = -1  # in place of an earlier request
_JITTER = 0.9  # the time between two turns lies within this share of its mean
_MOST_DRAWN = 2**20  # turns whose lengths are drawn; further sessions have those of earlier ones


class Turns(NamedTuple):
    """Which turn of which session each request is."""

    session: Counts  # numbered from 0
    turn: Counts
    earlier: Counts  # the session's last request among these, or FIRST


def new_tokens(prompt: float, output: float, turns: int) -> float:
    """What each turn must add, besides the answer before it, for prompts of this mean length."""
    return (prompt - (turns - 1) / 2 * output) / ((turns + 1) / 2)


def last_prompt(prompt: float, output: float, turns: int) -> float:
    return turns * new_tokens(prompt, output, turns) + (turns - 1) * output


def longest_prompt(prompt: float, output: float, turns: int, lengths: str, most: float) -> int:
    last = last_prompt(prompt, output, turns)
    return max(longest_length(prompt, lengths, most), longest_length(last, "uniform", most))


def order_turns(count: int, turns: int, live: int, seen: float, random: np.random.Generator | None) -> Turns:
    """`live` sessions take turns, each followed by a new one, and a share `seen` of their requests is kept.

    They are spread evenly over their turns from the start. Without `random` they keep a strict order.
    """
    places = np.arange(count)
    if random is not None:
        places = np.cumsum(random.geometric(seen, count)) - 1
        places = places[np.argsort(places + random.uniform(0, _JITTER * live, count), kind="stable")]
    rounds, seats = np.divmod(places, live)
    stagger = (seats * (math.sqrt(5) - 1) / 2 % 1 * turns).astype(np.int64)
    finished, turn = np.divmod(rounds + stagger, turns)
    session = np.unique(finished * live + seats, return_inverse=True)[1]
    together = np.argsort(session, kind="stable")
    follows = session[together[1:]] == session[together[:-1]]
    earlier = np.full(count, FIRST)
    earlier[together[1:][follows]] = together[:-1][follows]
    return Turns(session, turn, earlier)


def draw_turns(
    order: Turns, turns: int, prompt: float, output: float, lengths: str, random: np.random.Generator
) -> tuple[Counts, Counts]:
    """Each request's prompt and answer, with these means."""
    sessions = min(int(order.session.max()) + 1, max(_MOST_DRAWN // turns, 1))
    cell = order.session % sessions, order.turn
    answers = spread_lengths(sessions * turns, output, lengths, random).reshape(sessions, turns)
    answers = np.maximum(np.rint(answers * (output / answers[cell].mean())), 1).astype(np.int64)
    answered = (np.cumsum(answers, axis=1) - answers)[cell]
    new = max(new_tokens(prompt, output, turns), 1)
    asked = np.cumsum(spread_lengths(sessions * turns, new, lengths, random).reshape(sessions, turns), axis=1)[cell]
    scale = max(prompt - answered.mean(), 0) / asked.mean()
    return answered + np.ceil(asked * scale).astype(np.int64).clip(1), answers[cell]


def session_tree(earlier: Counts, prompts: Counts, outputs: Counts, shared_prefix: int) -> PrefixTree:
    """After the root and the prefix that all share, a node for each prompt and one for its answer."""
    common, prompt_node = ROOT + 1, 2 + 2 * np.arange(len(prompts))
    answered, follows = prompts + outputs, earlier != FIRST
    answered[earlier[follows]] = np.minimum(answered[earlier[follows]], prompts[follows])  # a prompt may have been cut
    parents = np.stack([np.where(follows, prompt_node[earlier] + 1, common), prompt_node], axis=1)
    ends = np.stack([prompts, answered], axis=1)
    return PrefixTree(
        np.append([ROOT, ROOT], parents), np.append([0, shared_prefix], ends), prompt_node, prompt_node + 1
    )
