"""The ways in which some accelerators can share one image or clip."""

import math
from collections.abc import Mapping

from ridgeline._base.errors import InputError
from ridgeline._diffusion.batch import Sampling, Split
from ridgeline._spec.diffusion_model import StreamAttention
from ridgeline._training.space import divisors

AXES = ("ulysses", "ring", "cfg_parallel")


def _heads(sampling: Sampling) -> int:
    return math.gcd(*(layer.heads for layer in sampling.model.sublayers if isinstance(layer, StreamAttention)))


def check_pins(sampling: Sampling, pins: Mapping[str, int | None]) -> None:
    name, heads = sampling.model.name, _heads(sampling)
    if (ulysses := pins["ulysses"]) and heads % ulysses:
        nearest = min(divisors(heads), key=lambda other: abs(math.log(other / ulysses)))
        cause = f"{ulysses} does not divide the {heads} attention heads of {name}"
        raise InputError(f"{cause}. The nearest valid value is {nearest}; --ring takes any number.", "ulysses")
    if sampling.passes % (pins["cfg_parallel"] or 1):
        cause = f"each step takes {'one pass' if sampling.passes == 1 else 'two passes'}, with this model and guidance"
        raise InputError(f"{cause}. The nearest valid value is {sampling.passes}.", "cfg_parallel")


def is_even(sampling: Sampling, split: Split) -> bool:
    """Its ranks divide the tokens, or xDiT pads them."""
    return (sampling.model.even_units or 0) % split.sequence_ranks == 0


def splits(sampling: Sampling, accelerators: int, pins: Mapping[str, int | None]) -> list[Split]:
    found = [
        Split(cfg_parallel=guiding, ulysses=ulysses, ring=accelerators // guiding // ulysses)
        for guiding in divisors(math.gcd(accelerators, sampling.passes))
        for ulysses in divisors(math.gcd(accelerators // guiding, _heads(sampling)))
    ]
    return [split for split in found if all(pins[axis] in (None, getattr(split, axis)) for axis in AXES)]
