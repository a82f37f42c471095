"""Tries to beat `serve`'s cheapest fleet by brute force, on seeded questions. Exits 1 if it does.

    python benchmarks/cheapest_fleet.py [FIRST_SEED [QUESTIONS]]

Every layout and pair of limits gets the search's own test, with as many replicas as would still save an accelerator.
Pairs of pools are too many, so those are sampled. A fleet that passes counts once `serve`, given it, agrees.
"""

import random
import sys
from itertools import product

import ridgeline
from ridgeline._serving.launch.refusals import start_refusal
from ridgeline._serving.simulator.fleet import Fleet
from ridgeline._serving.sizing.cheapest import pins
from ridgeline._serving.sizing.two_pools import joined

MODELS = ["llama-3.1-8b", "qwen3-32b", "llama-3.1-70b", "qwen3-30b-a3b", "gpt-oss-120b", "mixtral-8x7b"]
HOPELESS = 1.3  # times the rate that a fleet could serve with no randomness and every iteration full
PAIRS_DRAWN, PAIRS_TRIED = 20_000, 200


def question(seed):
    dice = random.Random(seed)
    prompt, output = dice.choice([300, 1000, 4000]), dice.choice([50, 250, 800])
    asked = {
        "model": MODELS[seed % len(MODELS)],
        "on": dice.choice(["h100", "h100", "a100", "b200", "l40s"]),
        "engine": dice.choice(["vllm", "vllm", "sglang", "trtllm"]),
        "rate": round(dice.choice([10, 100, 400]) * dice.uniform(0.7, 1.4) * (1000 / (prompt + 3 * output)), 1),
        "input_tokens": prompt,
        "output_tokens": output,
        "ttft": f"{round(dice.choice([0.3, 0.6, 3]) * max(prompt / 1000, 1), 1)}s",
        "tpot": f"{dice.choice([20, 30, 50, 120])}ms",
    }
    traffic = [{"shared_prefix": prompt // 2}, {"prefix_hit_rate": 0.6}, {"lengths": "fixed"}, {"burstiness": 0.4}]
    return asked | dice.choice([{}, {}, *traffic])


def rivals(sizing, most, seed):
    """Fleets of at most so many accelerators."""
    load, dice, (families,) = sizing.load, random.Random(seed), sizing.layouts.values()
    kinds = [
        family.priced(replica, limits)
        for family in families
        for replica, limits in product(family.replicas, family.limits)
        if replica.accelerators <= most and family.sketch(replica, limits)
    ]

    def has_hope(fleet):
        roles = ("prefill", "decode") if fleet.prefill_replicas else (None,)
        refused = any(start_refusal(each.replica, role) for (each, _), role in zip(fleet.pools, roles, strict=True))
        return not refused and HOPELESS * fleet.peak_per_s(load.shape) >= load.rate_per_s

    yield from filter(has_hope, (Fleet(each, most // each.replica.accelerators) for each in kinds))
    pairs = []
    for _ in range(PAIRS_DRAWN if kinds else 0):
        prefill, decode = dice.choices(kinds, k=2)
        readers = dice.randint(1, most // prefill.replica.accelerators)
        if decoders := (most - readers * prefill.replica.accelerators) // decode.replica.accelerators:
            pairs.append(joined(Fleet(prefill, readers), Fleet(decode, decoders)))
    pairs = sorted(filter(has_hope, pairs), key=lambda fleet: -fleet.peak_per_s(load.shape))[: 3 * PAIRS_TRIED]
    yield from dice.sample(pairs, min(len(pairs), PAIRS_TRIED))


def cheaper(asked, seed=0):
    """The answer's accelerators, the fleets that were tried, and the arguments of those with fewer that pass."""
    result = ridgeline.serve(**asked)
    if not result.feasible:
        return None, 0, []
    sizing, best = result._answer.sizing, result.options[0]
    judge, tried = sizing.judge(sizing.load), list(rivals(sizing, best.accelerators - 1, seed))
    passing = sorted(filter(judge.confirms, tried), key=lambda fleet: fleet.accelerators)
    return best.accelerators, len(tried), [pins(fleet) for fleet in passing]


def main(first=0, questions=24):
    beaten = 0
    for seed in range(first, first + questions):
        asked = question(seed)
        accelerators, tried, passing = cheaper(asked, seed)
        print(f"{seed:3} {accelerators} accelerators, {tried} rivals: {' '.join(map(str, asked.values()))}", flush=True)
        if passing and (rival := ridgeline.serve(**asked, **passing[0])).feasible:
            beaten += 1
            stated = {name: value for name, value in passing[0].items() if value}
            print(f"    {len(passing)} pass, such as {rival.options[0].accelerators} accelerators with {stated}")
    print(f"{beaten} of {questions} answers were beaten.")
    return int(beaten > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
