"""Reads a workload file: one job, and the cluster, data, site and prices around it."""

import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem, choose
from ridgeline._base.files import DATA, JsonObject, read_versioned_toml
from ridgeline._base.options import check, with_key
from ridgeline._spec.catalog import find_node, find_nodes, on_network
from ridgeline._spec.catalog_entries import find_key
from ridgeline._spec.config_facts import ImportedConfig
from ridgeline._spec.hardware import Node
from ridgeline._spec.model import Model
from ridgeline._spec.models import load_model
from ridgeline._spec.models.diffusion import at_size
from ridgeline._spec.shared_options import DEFAULT_ACCELERATOR as DEFAULT_ACCELERATOR
from ridgeline._spec.shared_options import DEFAULT_EXAMPLE as DEFAULT_EXAMPLE
from ridgeline._spec.shared_options import FabricOptions, JobTable, comma_list
from ridgeline._spec.workload_tables import JOBS, Tables

FORMAT = 1
_YARDSTICK = {"model": "llama-3.1-8b", "tokens": "1T"}  # trained in a room whose file names no job
_UNNAMED = Path("workload")  # stands for the file of tables that a program passes
_EXAMPLES = DATA / "examples"
# Flags of a job's command that have a table of their own. They may stand in either place.
_MOVED = {name: f"cluster.{name}" for name in ("accelerators", *FabricOptions.options, "calibration")}
_MOVED |= {"on": "cluster.accelerator", "prices": "cost.prices"}


@dataclass(frozen=True, kw_only=True)
class Workload:
    path: Path
    tables: Tables
    model: Model
    nodes: tuple[Node, ...]  # one for each accelerator that the file lists
    names: tuple[str, ...]  # of those nodes, as `cluster.accelerator` spells them
    job_table: str  # one of JOBS
    names_no_job: bool = False
    overridden: tuple[str, ...] = ()  # keys that --set gave
    config: ImportedConfig | None = None  # another tool's, with those of its settings that stand

    @property
    def job(self) -> JobTable:
        """The options in the job's own table."""
        return getattr(self.tables, self.job_table)

    @property
    def sized_model(self) -> Model:
        """At the job's own size, where it makes or learns from images."""
        return at_size(self.model, *self.job.canvas)

    def changed(self, settings: Mapping[str, object]) -> "Workload":
        """As though the file had these keys, such as {"data.loader_cores": 32}. None takes a key out."""
        tables = self.tables
        for key, value in settings.items():
            tables = with_key(tables, key, value)
        if "cluster.accelerator" not in settings:
            return replace(self, tables=tables)
        names = tables.cluster.accelerator or ()
        known = dict(zip(self.names, self.nodes, strict=True))
        nodes = tuple(known.get(name) or on_network(find_node(name), tables.cluster.network_kind) for name in names)
        return replace(self, tables=tables, names=names, nodes=nodes)

    def locate(self, error: InputError) -> InputError:
        """`error` with each flag that it names turned into this file and its key."""
        keys = {name: f"{self.job_table}.{name}" for name in self.job.options} | _MOVED
        problems = [Problem(p.cause, keys.get(p.option or "", p.option)) for p in error.problems]
        return _in_file(self.path, problems, self.overridden, self.config)


def _in_file(
    path: Path, problems: list[Problem], overridden: Collection[str], config: ImportedConfig | None = None
) -> InputError:
    sources = {setting.option: setting.source for setting in config.settings} if config else {}

    def placed(problem: Problem) -> Problem:
        if any(f"{key}.".startswith(f"{problem.option}.") for key in overridden):
            return Problem(problem.describe(), "set")
        if source := sources.get(problem.option or ""):
            return Problem(f"{source.file}: {f'{source.key}, as ' if source.key else ''}{problem.describe()}")
        return Problem(f"{path}: {problem.describe()}", of_key=problem)

    return InputError(map(placed, problems))


def _table(content: JsonObject, name: str) -> JsonObject:
    """An empty one in place of a table that is missing or is no table, which `check` reports."""
    return table if isinstance(table := content.get(name), dict) else {}


def _move_flags(content: JsonObject) -> list[Problem]:
    problems = []
    for job in JOBS:
        for flag in [flag for flag in _table(content, job) if flag in _MOVED]:
            name, key = _MOVED[flag].split(".")
            value = content[job].pop(flag)
            if key in _table(content, name):
                problems.append(Problem(f"is also given as {name}.{key}. Keep one.", f"{job}.{flag}"))
            else:
                content.setdefault(name, {})
                _table(content, name)[key] = value
    return problems


def _beside(folder: Path, name: object, suffixes: tuple[str, ...]) -> object:
    """A name is a path if it is spelled like one, or if such a file lies beside the workload."""
    if not isinstance(name, str) or not name.strip():
        return name
    spelled = name.startswith((".", "~")) or name.lower().endswith(suffixes)
    try:
        path = folder / Path(name).expanduser()
        return str(path) if spelled or path.is_file() or (path / "config.json").is_file() else name
    except (OSError, ValueError, RuntimeError):
        return name


def _resolve_paths(content: JsonObject, folder: Path) -> None:
    for name, declaration in Tables.subtables().items():
        table = _table(content, name)
        for key in table.keys() & declaration.options.keys():
            suffixes = declaration.options[key].takes.suffixes
            if key == "accelerator" and isinstance(names := comma_list(table[key]), list):
                table[key] = [each if find_key(str(each)) else _beside(folder, each, suffixes) for each in names]
            elif suffixes:
                table[key] = _beside(folder, table[key], suffixes)


def _job_problems(content: JsonObject) -> list[Problem]:
    jobs = [job for job in JOBS if job in content]
    if not jobs:
        tables = show.listing((f"[{job}]" for job in JOBS), "or")
        return [Problem(f"names no job. Add {tables}; `ridgeline init` writes a start.")]
    if len(jobs) > 1:
        return [Problem(f"has both [{jobs[0]}] and [{jobs[1]}]. Give each its own file.")]
    given = {*content, *(f"{name}.{key}" for name in content for key in _table(content, name))}
    return [Problem(cause, key) for key, cause in JOBS[jobs[0]].foreign_keys.items() if key in given]


def _asks_about_a_room(content: JsonObject) -> bool:
    limited = {"power_limit", "cooling_limit", "racks"} & set(_table(content, "site"))
    return bool(limited) and set(content) <= set(Tables.options) - set(JOBS)


def _typed(value: object) -> object:
    """Text is read as a flag's is, but for TOML's own lists, tables and quoted strings. Nothing takes the key out."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not text.startswith(("[", "{", '"', "'")):
        return None if text in ("", "null") else text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{text!r} is not a TOML value: {error}.", "set") from None


def read_settings(given: Mapping[str, object] | Iterable[str] | str) -> dict[str, object]:
    """From TABLE.KEY=VALUE, or from a mapping such as a remedy's `settings`."""
    settings = {}
    for entry in [given] if isinstance(given, str) else given:
        key, equals, text = str(entry).partition("=")
        if "." not in key.strip(". ") or not (equals or isinstance(given, Mapping)):
            raise InputError(f"{entry!r} is not TABLE.KEY=VALUE. Write cluster.accelerators=256.", "set")
        table, name = key.strip().replace("-", "_").split(".", 1)
        place = _MOVED[name] if table in JOBS and name in _MOVED else f"{table}.{name}"
        settings[place] = given[entry] if isinstance(given, Mapping) else _typed(text)
    return settings


def _plain(value: object) -> Any:
    """A copy of a caller's tables, as a file would hold them."""
    if isinstance(value, Mapping):
        return {str(key): _plain(member) for key, member in value.items() if member is not None}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    return str(value) if isinstance(value, Path) else value.item() if hasattr(value, "item") else value


def _override(content: JsonObject, settings: Mapping[str, object]) -> None:
    """A path among the settings is relative to the working folder."""
    for place, value in settings.items():
        *names, key = place.split(".")
        table = content
        for name in names:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise InputError(f"{place}: {name} is not a table.", "set")
        table.pop(key, None)
        if value is not None:
            resolved = {names[-1]: {key: _plain(value)}}
            _resolve_paths(resolved, Path.cwd())
            table |= resolved[names[-1]]


def _beneath(content: JsonObject, config: ImportedConfig, settings: Collection[str]) -> ImportedConfig:
    """A config fills the keys that the file and the settings leave out."""

    def is_open(option: str) -> bool:
        table, key = option.split(".")
        return option not in settings and key not in _table(content, table)

    kept = tuple(setting for setting in config.settings if is_open(setting.option))
    _override(content, {setting.option: setting.value for setting in kept})
    return replace(config, settings=kept)


def read_workload(
    source: Path | Mapping[str, object],
    on: str | Path | list[str] | None = None,
    settings: Mapping[str, object] | None = None,
    config: ImportedConfig | None = None,
) -> Workload:
    """A file or its tables, with `on` in place of its accelerators, then `settings`. One error lists every mistake."""
    path, settings = source if isinstance(source, Path) else _UNNAMED, settings or {}
    content = read_versioned_toml(source, FORMAT) if isinstance(source, Path) else _plain(source)
    if content.pop("format", FORMAT) != FORMAT:
        raise InputError(f"{path}: format: this release reads format {FORMAT}.")
    problems = _move_flags(content)
    _resolve_paths(content, path.parent)
    config = config and _beneath(content, config, settings)
    _override(content, settings)
    on = None if "cluster.accelerator" in settings else on
    if names_no_job := _asks_about_a_room(content):
        content["training"] = dict(_YARDSTICK)
    problems = _job_problems(content) + problems

    def attempt(read: Callable[..., Any], *arguments: Any, key: str | None = None) -> Any:
        try:
            return read(*arguments)
        except InputError as error:
            problems.extend(Problem(problem.cause, key or problem.option) for problem in error.problems)
            return None

    tables, model = attempt(check, Tables, content), None
    for job in JOBS:
        if isinstance(name := _table(content, job).get("model"), str):
            model = attempt(load_model, name, key=f"{job}.model")
    if on is not None:
        find_nodes(on)  # a mistake here is the flag's, not the file's
    listed = _table(content, "cluster").get("accelerator", [DEFAULT_ACCELERATOR]) if on is None else comma_list(on)
    if isinstance(listed, Path):
        listed = [listed]
    names = [str(name) for name in listed] if isinstance(listed, list | tuple) else []
    if listed == []:
        problems.append(Problem('names no hardware. Write "h100", or ["h100", "b200"].', "cluster.accelerator"))
    nodes = {attempt(find_node, name, key="cluster.accelerator"): name for name in names}
    if problems:
        raise _in_file(path, problems, settings, config)
    if on is not None:
        tables = with_key(tables, "cluster.accelerator", names)
    return Workload(
        path=path,
        tables=tables,
        model=model,  # type: ignore[arg-type]
        nodes=tuple(on_network(node, tables.cluster.network_kind) for node in nodes),
        names=tuple(nodes.values()),
        job_table=next(job for job in JOBS if job in content),
        names_no_job=names_no_job,
        overridden=tuple(settings),
        config=config,
    )


def examples() -> list[str]:
    return sorted(path.stem for path in _EXAMPLES.glob("*.toml"))


def example_path(name: str) -> Path:
    return _EXAMPLES / f"{choose(name, examples(), 'example', 'example')}.toml"
