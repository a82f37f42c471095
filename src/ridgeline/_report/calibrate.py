"""The answer of `ridgeline calibrate`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ridgeline._base import show
from ridgeline._cost.calibration import runs_text
from ridgeline._fit.calibration.summary import errors, refitted
from ridgeline._fit.calibration.trial import CalibrationTrial
from ridgeline._report.render.document import Block, Bullets, Code, Document, Paragraph, Section, Table
from ridgeline._report.validate import COLUMN_NAMES

_MOST_RUNS_LISTED, _MOST_CONSTANTS_LISTED = 12, 10
_COMMANDS = {
    "collectives": "network",
    "training": "train",
    "vision": "train",
    "serving": "serve",
    "rl": "plan",
    "diffusion": "serve",
}


def _outcome(trial: CalibrationTrial) -> str:
    scored = errors(trial).items()
    column, found = min(scored, key=lambda entry: (entry[1].error_after or 0) >= entry[1].error_before)
    runs, name = runs_text(trial.suite.name, len(trial.runs)), COLUMN_NAMES[column]
    before, after = show.percent(found.error_before), show.percent(found.error_after)
    if trial.contradictions:
        runs += ", some of which contradict each other,"
    if trial.status == "too few runs":
        verb = "is" if len(trial.runs) == 1 else "are"
        return f"{runs} {verb} too few to calibrate on (the error on {name} is {before})"
    if trial.status == "no gain":
        return f"refitting on {runs} does not improve on the defaults ({after} error on {name}), so they stay"
    if (found.error_after or 0) >= found.error_before:
        return f"calibrating on {runs} moves the error on {name} by no more than chance, from {before} to {after}"
    return f"calibrating on {runs} takes the error on {name} from {before} to {after}"


def _verdict(trials: Sequence[CalibrationTrial]) -> str:
    sentence = "; ".join(map(_outcome, trials))
    checked = ", on runs left out of the fit" if trials[-1].status == "refitted" else ""
    return f"{show.opening(sentence)}{checked}."


def _errors_section(trials: Sequence[CalibrationTrial]) -> Section:
    rows = [
        (
            COLUMN_NAMES[column],
            f"{found.runs:,}",
            show.percent(found.error_before),
            "-" if found.error_after is None else show.percent(found.error_after),
            f"{found.range_factor:.2f}x" if found.range_factor else "-",
        )
        for trial in trials
        for column, found in errors(trial).items()
    ]
    return Section("Median error", [Table(("Figure", "Runs", "Before", "After", "80% within"), rows)])


def _runs_section(trial: CalibrationTrial) -> Section:
    column = next(iter(errors(trial)))
    timed = [index for index, run in enumerate(trial.runs) if column in run.measured]

    def miss(index: int) -> float:
        ratio = trial.after[column][index] / float(trial.runs[index].measured[column])
        return max(ratio, 1 / ratio)

    cut = len(timed) > _MOST_RUNS_LISTED
    listed = sorted(timed, key=miss, reverse=True)[: _MOST_RUNS_LISTED // 2] if cut else timed
    rows = [
        (
            trial.runs[index].id,
            show.number(float(trial.runs[index].measured[column])),
            show.number(trial.before[column][index]),
            show.number(trial.after[column][index]) if trial.backing else "-",
        )
        for index in listed
    ]
    title = f"{'The worst predicted runs' if cut else 'Each run'}: {column}"
    return Section(title, [Table(("Run", "Measured", "Before", "After"), rows)])


def _constants_section(trials: Sequence[CalibrationTrial]) -> Section:
    entries = sorted((entry for trial in trials for entry in refitted(trial)), key=lambda entry: -entry.determined)
    rows = [
        (entry.name, show.number(entry.default), show.number(entry.value), show.percent(entry.determined))
        for entry in entries[:_MOST_CONSTANTS_LISTED]
    ]
    blocks: list[Block] = [Table(("Constant", "Default", "Yours", "Determined"), rows)] if rows else []
    if len(entries) > len(rows):
        blocks.append(Paragraph(f"--json lists all {len(entries)}."))
    return Section("Refitted", blocks)


def _next_section(trials: Sequence[CalibrationTrial], out: Path | None) -> Section:
    blocks: list[Block] = []
    if out is None:
        blocks.append(Paragraph("Nothing was written. To keep the runs and the fit, give --out a new file."))
        return Section("What to do", blocks)
    file = shlex.quote(str(out))
    if usable := [trial for trial in trials if trial.backing]:
        command = _COMMANDS[usable[-1].suite.name]
        blocks += [Paragraph("Predict with it:"), Code(f"ridgeline {command} ... --calibration {file}")]
    more = f"ridgeline calibrate {file} MORE... --out {file}"
    return Section("What to do", [*blocks, Paragraph("The file holds the runs. Add to them:"), Code(more)])


def calibrate_document(trials: Sequence[CalibrationTrial], out: Path | None, assumptions: Sequence[str]) -> Document:
    method = "After is each run as predicted by a fit that never saw it. Only constants that the runs determine move."
    return Document(
        _verdict(trials),
        [
            _errors_section(trials),
            *map(_runs_section, trials),
            _constants_section(trials),
            _next_section(trials, out),
            Section("Assumptions", [Bullets([*assumptions, method])]),
        ],
    )
