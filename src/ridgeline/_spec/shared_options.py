"""The options and types of value that several commands and tables share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ridgeline._base import limits
from ridgeline._base.option_table import (
    BANDWIDTH,
    COLUMN_CHOICES,
    FILE,
    SWITCH,
    WHOLE,
    OptionTable,
    ValueType,
    one_of,
    option,
)
from ridgeline._spec.choices import ROUTINGS, parse_oversubscription
from ridgeline._spec.hardware import NETWORK_KINDS
from ridgeline._spec.precision import PRECISIONS, find_precision


def as_list(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


DEFAULT_ACCELERATOR = "h100-sxm"
DEFAULT_EXAMPLE = "llm-pretraining"

HARDWARE = ValueType("HARDWARE", suffixes=(".toml",))
MODEL = ValueType("MODEL", suffixes=(".json",))
PRECISION = ValueType("FORMAT", lambda name: find_precision(str(name), None).name, choices=tuple(PRECISIONS))
ACCELERATORS = WHOLE.within(1, limits.ACCELERATORS)
PATHS = ValueType("PATH...", many=True)
CONFIGS = FILE._replace(parse=as_list, many=True)
_KIND = one_of(NETWORK_KINDS, "kind of network")
_RATIO = ValueType("RATIO", parse_oversubscription)
_FLOWS = WHOLE.within(1, limits.FLOWS_PER_CONNECTION)

NETWORK = option(BANDWIDTH, "Bandwidth of one node, such as 3200Gb/s.", unset="the node's", example="3200 Gb/s")
PRICES = option(ValueType("BASIS", suffixes=(".csv",)), "A basis from `ridgeline catalog prices`, or your own CSV.")
COLUMN = option(COLUMN_CHOICES, "Read a table's column HEADING as NAME. Repeat it for more.", ())
REPORT = option(ValueType("FILE.html"), "Also write a self-contained page.")
CALIBRATION = option(FILE, "Use the constants that `ridgeline calibrate` wrote.")


def comma_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


class FabricOptions(OptionTable):
    network: float | None = NETWORK
    network_kind: str | None = option(_KIND, "What joins the nodes.", unset="the node's", example="roce")
    routing: str | None = option(one_of(ROUTINGS, "routing"), "How flows spread.", unset="adaptive", example="ecmp")
    oversubscription: float | None = option(_RATIO, "Bandwidth into a leaf over that up from it.", unset="1", example=2)
    flows_per_connection: int | None = option(_FLOWS, "Flows that ECMP spreads for each pair of NICs.", unset="1")


class JobTable(OptionTable):
    """The table of a workload file that says what is run."""

    foreign_keys: ClassVar[Mapping[str, str]]  # tables and keys that mean nothing to this job, each with its refusal
    own_table: ClassVar[str] = "requests"  # the key that names a table of the user's, if the job has it
    has_configs: ClassVar[bool] = False  # `plan --config` fills its keys

    model: str = option(
        MODEL, "A catalog name, a config.json, its folder or a Hugging Face id.", required=True, positional=True
    )

    @property
    def canvas(self) -> tuple[tuple[int, int] | None, int | None, int | None]:
        """The size, frames and text tokens, where the job makes or learns from images."""
        return None, None, None


FULL = option(SWITCH, "Print everything, and not only what fits one screen.", False)
