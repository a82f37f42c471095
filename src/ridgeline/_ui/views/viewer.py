"""What the page asks about a result. Each kind of result has a subclass, in its command's module."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from ridgeline._api.result import Result
from ridgeline._ui.question import Fields, PageQuestion
from ridgeline._ui.views.parts import AnswerView, ChainLink, Plot, Premise

_Shown = TypeVar("_Shown", bound=Result)
LaterParts = Iterator[
    tuple[Literal["assumptions", "chain", "plots"], Sequence[Premise] | Sequence[ChainLink] | Sequence[Plot]]
]


@dataclass(frozen=True)
class Viewer(Generic[_Shown]):
    result: _Shown
    question: PageQuestion

    def view(self) -> AnswerView:
        """Its figures, charts and remedies."""
        return AnswerView()

    def as_plan(self) -> Fields | None:
        """The fields of a plan for the same job."""
        return None

    def has_launch(self) -> bool:
        return False

    def later_parts(self) -> LaterParts:
        """Those that need reruns of their own, each under its name in the view."""
        yield from ()
