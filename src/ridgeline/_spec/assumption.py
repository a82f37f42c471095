"""Something that an answer rests on, and that the user did not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ridgeline._base.quantity import Quantity


@dataclass(frozen=True)
class Citation:
    text: str  # with its confidence
    unsourced: bool = False

    def __str__(self) -> str:
        return f"assumption: {self.text}" if self.unsourced else self.text


DEFAULT = Citation("default")
CATALOG = Citation("the catalog")
PRICE_LIST = Citation("the price list")
YOUR_RUNS = Citation("your own runs")
YOUR_FILE = Citation("your file")


def guess(why: str) -> Citation:
    """For a figure or a choice for which no source was found."""
    return Citation(why, unsourced=True)


@dataclass(frozen=True)
class Assumption:
    what: str  # with no value, a whole sentence
    value: Quantity | str = ""  # a figure, or the name of a choice
    source: Citation = DEFAULT
    key: str | None = None  # the workload key that overrides it: "site.pue"
    # What a whole sentence states, by name and in base units.
    figures: Mapping[str, object] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"{self.what}: {self.value}." if self.value else self.what
