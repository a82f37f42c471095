"""What every rerun of one plan shares: the constants, one price basis, and the searches already done."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ridgeline._cost.constants import Constants
from ridgeline._spec.prices import Prices

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Basis:
    constants: Constants = field(repr=False)
    prices: Prices = field(repr=False)
    _answers: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def once(self, question: Hashable, answer: Callable[[], _Answer]) -> _Answer:
        """Most reruns change the store, the site or a price, and so need no new search or simulation."""
        if question not in self._answers:
            self._answers[question] = answer()
        return self._answers[question]
