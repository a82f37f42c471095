"""Takes the user's figure or a default, and remembers each default that an answer used."""

from ridgeline._base.quantity import Quantity, Unit
from ridgeline._cost.constants import Constants, declarations
from ridgeline._spec.assumption import Assumption, Citation, guess


class Defaults:
    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.used: list[Assumption] = []
        self.warnings: list[str] = []

    def note(self, what: str, value: Quantity | str, source: Citation, key: str | None = None) -> None:
        self.used.append(Assumption(what, value, source, key))

    def pick(
        self, given: float | None, default: float, what: str, unit: Unit, source: Citation, key: str | None
    ) -> float:
        if given is None:
            self.note(what, Quantity(default, unit), source, key)
        return default if given is None else given

    def constant(self, given: float | None, name: str, what: str, unit: Unit, key: str | None = None) -> float:
        return self.pick(given, self.constants.get(name), what, unit, source_of(name), key)


def source_of(constant: str) -> Citation:
    declared = declarations()[constant]
    return guess("no source found") if declared.assumed else Citation(declared.meaning)
