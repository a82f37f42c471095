"""Reads and writes the calibration file.

It holds the runs as well as what was fitted on them. Constants may be renamed and defaults refitted, but runs stay
true, so any later release can fit them again.
"""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_versioned_toml
from ridgeline._base.options import check
from ridgeline._base.outputs import CALIBRATION, write_output
from ridgeline._base.schemas import Options, Whole
from ridgeline._cost.traits import migrated_trait

FORMAT = 1
_HEADING = "# From `ridgeline calibrate`. Use it with --calibration, or pass it to `calibrate` again with more runs.\n"
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class ResidualSpread(Options):
    """How far the runs lay from predictions that had not seen them."""

    width: Annotated[float, Field(ge=0, le=10)]  # holds 80% of them, as a logarithm
    weight: Annotated[float, Field(ge=0, le=1)]  # against the default range, which has the rest


class Backing(Options):
    """What the runs of one kind vouch for."""

    runs: Whole
    covers: list[Annotated[str, AfterValidator(migrated_trait)]]  # accelerators, stacks, engines and features
    most_accelerators: Whole
    spread: dict[str, ResidualSpread] = Field(default_factory=dict)  # by measured column


class RunTable(Options):
    file: str
    text: str  # in `validate`'s shape
    models: dict[str, str] = Field(default_factory=dict)  # config.json, for each model that the catalog lacks
    column: dict[str, str] = Field(default_factory=dict)  # the headings that were mapped by hand


class Calibration(Options):
    version: str  # of the Ridgeline that fitted it
    defaults: str  # a digest of that Ridgeline's constants
    constants: dict[str, _Positive] = Field(default_factory=dict)
    backing: dict[str, Backing] = Field(default_factory=dict)  # by kind of run
    table: list[RunTable] = Field(default_factory=list)


def read_calibration(path: Path) -> Calibration:
    content = read_versioned_toml(path, FORMAT)
    if not {"defaults", "constants", "backing", "table"} & set(content):
        raise InputError(f"{path}: not a calibration file. `ridgeline calibrate RUNS --out FILE.toml` writes one.")
    return check(Calibration, content, path)


def write_calibration(path: Path, calibration: Calibration, option: str | None = None) -> None:
    import tomli_w

    content = {"format": FORMAT} | calibration.model_dump(exclude_defaults=True)
    text = _HEADING + tomli_w.dumps(content, multiline_strings=True)
    if len(text.encode(errors="replace")) >= limits.SETTINGS_FILE_BYTES - len(_HEADING) * 2:
        raise InputError(f"{path}: would be larger than {show.size(limits.SETTINGS_FILE_BYTES)}, the limit.", option)
    write_output(path, text, CALIBRATION, option)
