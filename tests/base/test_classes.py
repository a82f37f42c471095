"""The quick `dataclass` beside the standard one."""

import copy
import dataclasses
import inspect
from dataclasses import field
from functools import cached_property
from itertools import product

import pytest

from ridgeline._base.classes import dataclass


def family(parents, childs, **options):
    @parents(**options)
    class Parent:
        size: int
        note: str = field(default="", compare=False)

    @childs(**options)
    class Child(Parent):
        tags: tuple = field(default_factory=tuple, hash=False)
        secret: int = field(default=3, repr=False, kw_only=True)
        memo: dict = field(default_factory=dict, init=False, compare=False)

        @cached_property
        def twice(self):
            return 2 * self.size

    return Parent, Child


def outcome(action):
    try:
        return action()
    except (TypeError, ValueError, AttributeError) as error:
        return type(error)


def behaviour(parent, child):
    one = child(size=1, tags=(2,))
    actions = [
        lambda: (repr(one), repr(parent(size=1)), list(vars(one).items()), one.twice),
        lambda: [(each.name, each.kind) for each in inspect.signature(child).parameters.values()],
        lambda: repr(child(1, "a", (3,))),
        lambda: child(1, "a", (3,), 4),
        lambda: child(),
        lambda: child(size=1, memo={}),
        lambda: one.memo is child(size=1).memo,
        lambda: [one == other for other in (child(size=1, tags=(2,), note="b"), child(size=1), parent(size=1), 1)],
        lambda: (hash(one) == hash(child(size=1)), len({parent(size=1), parent(size=1), parent(size=2)})),
        lambda: (repr(dataclasses.replace(one, size=5)), repr(copy.deepcopy(one)), dataclasses.asdict(one)),
        lambda: setattr(one, "size", 2),
        lambda: delattr(one, "tags"),
    ]
    return [outcome(action) for action in actions]


@pytest.mark.parametrize("switches", list(product((False, True), repeat=3)))
@pytest.mark.parametrize(
    "kinds", [(dataclass, dataclass), (dataclass, dataclasses.dataclass), (dataclasses.dataclass, dataclass)]
)
def test_it_behaves_as_the_standard_one_does(kinds, switches):
    options = dict(zip(("frozen", "eq", "kw_only"), switches, strict=True))
    standard = family(dataclasses.dataclass, dataclasses.dataclass, **options)
    assert behaviour(*family(*kinds, **options)) == behaviour(*standard)


def test_a_class_keeps_its_own_methods():
    @dataclass(frozen=True)
    class Checked:
        size: int

        def __post_init__(self):
            assert self.size > 0

        def __repr__(self):
            return "own"

    assert repr(Checked(1)) == "own"
    with pytest.raises(AssertionError):
        Checked(0)
