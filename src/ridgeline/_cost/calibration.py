"""What a calibration changes: constants, the width of ranges, and what counts as backed by measured runs."""

import hashlib
import json
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ridgeline._base import show
from ridgeline._base.arrays import Values
from ridgeline._base.errors import InputError, Problem
from ridgeline._cost.constants import Constants, declaration_of, declarations, default_constants, generic_name
from ridgeline._cost.migration import migrated_values
from ridgeline._cost.traits import trait_words
from ridgeline._spec.assumption import YOUR_RUNS, Assumption

if TYPE_CHECKING:
    from ridgeline._cost.calibration_file import Calibration

_FARTHEST_FACTOR = 1e6  # from the default: no fit goes this far, so the file is damaged
_TRUSTED_SCALE_UP = 4  # runs vouch for jobs up to this many times as large as the largest of them
_KIND_NAMES = {"collectives": "collective", "vision": "throughput"}


@cache
def defaults_digest() -> str:
    return hashlib.sha256(json.dumps(sorted(default_constants().values.items())).encode()).hexdigest()[:12]


def _is_declared(name: str) -> bool:
    return generic_name(name) in declarations()


def calibrated(calibration: "Calibration", file: str) -> Constants:
    """The defaults, with the calibration's values for those constants that still exist."""
    defaults, values, given = default_constants(), {}, migrated_values(calibration)
    for name in filter(_is_declared, given):
        value, default = given[name], defaults.value(name) or declaration_of(name).fault
        if not default / _FARTHEST_FACTOR < value < default * _FARTHEST_FACTOR:
            raise InputError(f"{file}: {name} is {value:g}, where the default is {default:g}. Calibrate again.")
        values[name] = min(value, declaration_of(name).most)
    return Constants({**defaults.values, **values}, calibration, file)


def load_constants(calibration: str | Path | None) -> Constants:
    if calibration is None:
        return default_constants()
    from ridgeline._cost.calibration_file import read_calibration

    try:
        return calibrated(read_calibration(Path(calibration)), str(calibration))
    except InputError as error:
        raise InputError(Problem(problem.cause, "calibration") for problem in error.problems) from None


def runs_text(kind: str, runs: int) -> str:
    return show.plural(runs, f"{_KIND_NAMES.get(kind, kind)} run")


def calibration_notes(constants: Constants) -> list[Assumption]:
    calibration, file = constants.calibration, constants.calibration_file
    if calibration is None:
        return []
    runs = {kind: its.runs for kind, its in calibration.backing.items()}
    note = partial(Assumption, source=YOUR_RUNS, figures={"calibration": file, "runs": runs})
    if not calibration.backing and not calibration.constants:
        return [note(f"{file} holds too few runs to be calibrated on, so the constants are the defaults.")]
    held = [
        f"{runs_text(kind, its.runs)} ({', '.join(map(trait_words, its.covers))})"
        for kind, its in calibration.backing.items()
    ]
    notes = [f"This is calibrated on your runs, from {file}: {show.listing(held) or 'none is listed'}."]
    gone = [name for name in migrated_values(calibration) if not _is_declared(name)]
    if gone or calibration.defaults != defaults_digest():
        lost = f", and this one has no {show.listing(gone, 'or')}" if gone else ""
        notes.append(
            f"{file} was fitted on the defaults of another Ridgeline ({calibration.version}){lost}, so it narrows no "
            "range. It holds the runs: pass it to `ridgeline calibrate` to fit them again."
        )
    return list(map(note, notes))


def own_runs_cover(constants: Constants, kind: str, *names: str) -> bool:
    """Whether the user's runs of this kind include each of `names`: accelerators, stacks, engines or features."""
    backing = constants.calibration.backing.get(kind) if constants.calibration else None
    return backing is not None and set(names) <= set(backing.covers)


def own_width(constants: Constants, column: str, width: Values, accelerators: int, *names: str) -> Values:
    """`width`, the half-width of an 80% range as a logarithm, moved toward the user's own errors on `column`.

    Those errors narrow it only for a job like the runs, and widen it for a larger job too.
    """
    calibration = constants.calibration
    for kind, backing in calibration.backing.items() if calibration else ():
        if (spread := backing.spread.get(column)) and own_runs_cover(constants, kind, *names):
            blended = np.sqrt(spread.weight * spread.width**2 + (1 - spread.weight) * np.square(width))
            current = calibration is not None and calibration.defaults == defaults_digest()
            alike = current and accelerators <= _TRUSTED_SCALE_UP * backing.most_accelerators
            return blended if alike else np.maximum(blended, width)
    return width
