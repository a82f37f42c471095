"""Writes the parts of docs/ that follow from the option tables and the data files. `make docs` runs it.

A page marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from ridgeline._base import limits, show
from ridgeline._base.option_table import SWITCH, TABLE, Option, OptionTable
from ridgeline._base.shell import flag_of
from ridgeline._cost.constants import declarations, default_constants
from ridgeline._fit.record import read_record
from ridgeline._fit.runs import BUNDLED
from ridgeline._fit.scoring import Score
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.facility_figures import facility_data
from ridgeline._spec.machine_schema import MachineFile
from ridgeline._spec.precision import PRECISIONS
from ridgeline._spec.shared_options import PRECISION
from ridgeline._spec.ui import UiFlags
from ridgeline._spec.workload_tables import Tables

DOCS = Path(__file__).parents[1] / "docs"
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MOST_CASES = 6  # of a default that are worth listing; the regions are more


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]])


def _described(entry: Option) -> str:
    """The page lists the formats once."""
    return (
        entry._replace(takes=entry.takes._replace(choices=())).description
        if entry.takes is PRECISION
        else entry.description
    )


def _flag(name: str, entry: Option) -> str:
    if entry.positional:
        return f"`{entry.takes.metavar}`"
    negation = "[no-]" if entry.takes is SWITCH and entry.default is not False else ""
    return f"`{flag_of(negation + name)}`"


def flags() -> str:
    """A flag that an earlier command has described in the same words is only named."""
    sections, described = [], set[tuple[str, str]]()
    for command, declared in (COMMANDS | {"ui": UiFlags}).items():
        lines, again = [], []
        for name, entry in declared.options.items():
            words = name, entry.description
            if words in described:
                again.append(_flag(name, entry))
            else:
                lines.append(f"- {_flag(name, entry)} {_described(entry)}")
            described.add(words)
        if again:
            lines.append(f"- As above: {', '.join(again)}.")
        sections.append(f"### `{command}`\n\n" + "\n".join(lines))
    return "\n\n".join(sections)


def _sourced_default(path: str, key: str, declared: Option) -> str:
    entry = facility_data().get(path.rpartition(".")[2], {}).get(key)
    if entry is None or declared.default_text:
        return ""
    cases = {case: value["value"] if isinstance(value, dict) else value for case, value in entry.get("for", {}).items()}
    others = [f"{case} {value}" for case, value in cases.items() if value != entry["value"]]
    special = f" ({', '.join(others)})" if 0 < len(others) <= _MOST_CASES else ""
    return f" Default: {entry['value']}{special}."


def _key_sections(path: str, declared: type[OptionTable], outer: dict[str, Option]) -> Iterator[str]:
    """Keys that are flags, or that the outer table has too, are only named."""
    inner = declared.subtables()
    known = [entry for command in COMMANDS.values() for entry in command.options.values()] + list(outer.values())
    keys = {key: entry for key, entry in declared.options.items() if key not in inner}
    again = [key for key, entry in keys.items() if any(entry is other for other in known)]
    lines = [
        f"- `{key}` {_described(entry)}{_sourced_default(path, key, entry)}"
        for key, entry in keys.items()
        if key not in again
    ]
    if again:
        lines.append(f"- As above: {', '.join(f'`{key}`' for key in again)}.")
    if path not in ("training", "serving"):  # whose keys are the flags of their commands
        yield f"### `{path}`\n\n" + "\n".join(lines)
    for name, member in inner.items():
        listed = declared.options[name].takes is not TABLE or declared.options[name].default == ()
        yield from _key_sections(f"[[{path}.{name}]]" if listed else f"{path}.{name}", member, keys)


def keys() -> str:
    return "\n\n".join(part for name, member in Tables.subtables().items() for part in _key_sections(name, member, {}))


def _file_keys(model: type[BaseModel]) -> str:
    return ", ".join(f"`{field.alias or name}`" for name, field in model.model_fields.items())


def hardware() -> str:
    lines = [f"- Top level: {_file_keys(MachineFile)}."]
    for name, field in MachineFile.model_fields.items():
        members = get_args(field.annotation) or [field.annotation]
        tables = [member for member in members if isinstance(member, type) and issubclass(member, BaseModel)]
        lines += [f"- `[{name}]`: {_file_keys(member)}." for member in tables]
    return "\n".join(lines)


def constants() -> str:
    values, areas = default_constants().values, dict[str, list[str]]()
    for name, declaration in declarations().items():
        area, _, short = name.partition(".")
        profiles = [value for key, value in values.items() if key.startswith(f"{name}@")]
        low, high = (f"{pick([values[name], *profiles]):.3g}" for pick in (min, max))
        spread = f" ({low} to {high})" if low != high else ""
        mark = "†" if declaration.spread else ""
        areas.setdefault(area, []).append(f"- `{short}` {values[name]:.3g}{mark}{spread}")
    link = "../src/ridgeline/_data/constants"
    return "\n\n".join(f"### [{area}]({link}/{area}.toml)\n\n" + "\n".join(lines) for area, lines in areas.items())


def formats() -> str:
    scaled = (kind for kind in PRECISIONS.values() if kind.metadata_bits)
    return ", ".join(f"`{kind.name}` {kind.bits + kind.metadata_bits:.4g}" for kind in scaled) + "."


def input_limits() -> str:
    stated = {name: value for name, value in vars(limits).items() if name.isupper() and name != "MIB"}
    return "\n".join(
        f"- `{name}` {show.binary_size(value) if name.endswith('BYTES') else f'{value:,}'}"
        for name, value in sorted(stated.items())
    )


def _scores(area: str) -> dict[str, list[Score]]:
    """By measured column: the fitted score, then the left-out one."""
    stored = read_record(area)
    return {
        column: [Score(column, way[column]) for way in (stored.fitted, stored.held_out)] for column in stored.fitted
    }


def _cell(errors: Iterable[float]) -> str:
    return ", ".join(f"{100 * error:.1f}" if error < 0.0995 else f"{100 * error:.0f}" for error in errors) or "-"


def _of_table(scores: dict[str, list[Score]], name: str) -> dict[str, list[Score]]:
    with (BUNDLED / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        own = {row["source"] for row in csv.DictReader(file)}
    return {
        column: [Score(column, [row for row in score.sources if row.source in own]) for score in pair]
        for column, pair in scores.items()
        if any(row.source in own for row in pair[0].sources)
    }


def errors_by_source(area: str, table_name: str | None = None) -> str:
    """`table_name` picks one of the bundled tables that were fitted together."""
    scores = _of_table(_scores(area), table_name) if table_name else _scores(area)
    rows = []
    for source in sorted({row.source for fitted, _ in scores.values() for row in fitted.sources}):
        found = [[row for score in pair for row in score.sources if row.source == source] for pair in scores.values()]
        runs = max(row.runs for pair in found for row in pair)
        rows.append([source, f"{runs:,}", *(_cell(row.median_error for row in pair) for pair in found)])
    rows.append(["**Mean**", "", *(f"**{_cell(score.error for score in pair)}**" for pair in scores.values())])
    return table(["Source", "Runs", *(f"`{column}`" for column in scores)], rows)


def mean_errors(*areas: str) -> str:
    scores = {column: pair for area in areas for column, pair in _scores(area).items()}
    return table(["Timing", "Error"], ([f"`{name}`", _cell(s.error for s in pair)] for name, pair in scores.items()))


PARTS: dict[str, Callable[[], str]] = {
    "flags": flags,
    "precisions": lambda: ", ".join(f"`{name}`" for name in PRECISIONS) + ".",
    "keys": keys,
    "hardware": hardware,
    "constants": constants,
    "diffusion": partial(errors_by_source, "diffusion"),
    "formats": formats,
    "limits": input_limits,
    "kernels": partial(mean_errors, "kernels", "all_reduce"),
    **{area: partial(errors_by_source, area) for area in ("vision", "collectives", "rl")},
    **{name: partial(errors_by_source, "serving", name) for name in ("serving", "open_load", "pools")},
    **{name: partial(errors_by_source, "training", name) for name in ("training", "finetuning")},
}


def refreshed(page: str) -> str:
    return _PART.sub(lambda part: f"{part[1]}{PARTS[part[2]]()}\n{part[3]}", page)


if __name__ == "__main__":
    for path in sorted(DOCS.rglob("*.md")):
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
