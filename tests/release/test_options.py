"""Flags, Python arguments and workload keys all follow their tables."""

import inspect
import subprocess
import sys
from itertools import product

import pytest
import typer
from typer.core import TyperCommand

import ridgeline
from ridgeline._base.errors import InputError
from ridgeline._base.options import _plainly_read, check
from ridgeline._base.schemas import validated
from ridgeline._cli.app import app
from ridgeline._serving.engine.profiles import ENGINES
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.facility_figures import facility_data
from ridgeline._spec.site import Cost, Site, Supply
from ridgeline._spec.workload import _MOVED, examples
from ridgeline._spec.workload_tables import Tables


def tables_within(table):
    yield table
    for inner in table.subtables().values():
        yield from tables_within(inner)


def test_every_function_has_a_table():
    assert set(COMMANDS) == {name for name in ridgeline.__all__ if name.islower()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_function_and_its_command_follow_the_table(name):
    options, parameters = COMMANDS[name].options, inspect.signature(getattr(ridgeline, name)).parameters
    flags = {entry.name for entry in typer.main.get_command(app).commands[name].params} - {"json", "csv"}
    assert set(parameters) == set(options) == flags
    positional = [key for key, parameter in parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY]
    assert positional == [key for key, entry in options.items() if entry.positional]
    for key, entry in options.items():
        default = parameters[key].default
        if entry.required and entry.positional:
            assert default is inspect.Parameter.empty, key
        elif default is not None:  # None stands for the table's default
            assert default in (entry.default, entry.default_text), key


_OF_THE_COMMAND = ("full", "write", "config", "column")  # a file maps the columns of prices with cost.column


@pytest.mark.parametrize(("command", "jobs"), [("train", ["training"]), ("serve", ["serving", "diffusion"])])
def test_a_workload_file_takes_each_flag_of_its_job(command, jobs):
    keys = {key for job in jobs for key in Tables.subtables()[job].options}
    assert set(COMMANDS[command].options) - keys <= {*_MOVED, *_OF_THE_COMMAND, "like", "cold_start"}


@pytest.mark.parametrize("table", [*COMMANDS.values(), *tables_within(Tables)], ids=lambda table: table.__name__)
def test_every_option_has_help_and_takes_its_own_choices_and_example(table):
    for key, entry in table.options.items():
        assert entry.help.endswith("."), key
        for value in (*entry.takes.choices, entry.example):
            if value is not None:
                assert entry.takes.read(value) is not None, key


def test_names_that_help_repeats_from_data_are_whole():
    assert sorted(COMMANDS["init"].options["example"].takes.choices) == examples()
    assert [name for name in ENGINES if name not in COMMANDS["serve"].options["engine"].help] == []
    for name, table in {"site": Site, "supply": Supply, "cost": Cost}.items():
        assert set(facility_data()[name]) <= set(table.options)


@pytest.mark.parametrize(
    ("command", "key", "typed", "read"),
    [
        ("calibrate", "sharding", "FSDP", "zero3"),
        ("memory", "kv_precision", "float16", "fp16"),
    ],
)
def test_an_option_has_the_same_spellings_in_every_command(command, key, typed, read):
    assert COMMANDS[command].options[key].takes.read(typed) == read


def test_train_takes_the_fabric_that_a_workload_file_does():
    job = {"on": "h100", "accelerators": 512, "routing": "ecmp", "tp": 8, "pp": 1, "sharding": "zero3"}
    one, many = (ridgeline.train("llama-3.1-8b", **job, flows_per_connection=flows) for flows in (1, 64))
    assert many.step_s < one.step_s


def test_a_table_is_frozen_and_names_a_mistake_within_a_list():
    site = check(Site, {"power_limit": "2 MW"})
    assert site == Site(power_limit="2000 kW") != Site()
    with pytest.raises(AttributeError):
        site.pue = 1.2
    with pytest.raises(InputError, match=r"candidates\.2\.name: is required"):
        check(Site, {"candidates": [{"name": "north"}, {}]})


def test_help_imports_nothing_heavy():
    script = "import sys, ridgeline._cli.app; print({'pydantic', 'numpy', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_a_plain_question_imports_neither_pydantic_nor_yaml():
    script = """if True:
        import sys
        from ridgeline._cli.app import main
        try: main()
        except SystemExit as end: print(end.code, {"pydantic", "yaml"} & set(sys.modules), file=sys.stderr)"""
    words = [sys.executable, "-c", script, "serve", "llama-3.1-8b", "--rate", "1", "--tp", "1", "--replicas", "1"]
    assert subprocess.run(words, capture_output=True, text=True).stderr == "0 set()\n"


VALUES = ["h100", "8", 8, 0, 0.5, "50%", "2s", "1 GB", True, False, "a/b.toml", "", "\udcff", (), [], ["a=b"], {}, -1.0]


@pytest.mark.parametrize(
    "table", dict.fromkeys([*COMMANDS.values(), *tables_within(Tables)]), ids=lambda table: table.__name__
)
def test_what_is_read_without_pydantic_is_read_as_pydantic_does(table):
    sound = {name: "8" for name, entry in table.options.items() if entry.required or name == "rate"}
    for name, value in product(table.options, VALUES):
        if plain := _plainly_read(table, sound | {name: value}):
            assert repr(vars(plain)) == repr(vars(validated(table, sound | {name: value})))


def as_lists(flags):
    """Releases of typer differ in this."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in flags.items()}


@pytest.mark.parametrize(
    "line",
    [
        "serve",
        "serve m --rate 1 --rate=2 --tenant a --tenant b --no-prefix-caching --full --json",
        "train m --on h100",
        "diagnose a b",
        "plan",
        "plan a b --set x=1",
        "watch -- python train.py --json",
        "network all_reduce 1GB",
    ],
)
def test_flags_are_parsed_as_typer_does(line):
    name, *words = line.split()
    command = typer.main.get_command(app).commands[name]
    ours, theirs = command.make_context(name, list(words)), command.context_class(command)
    TyperCommand.parse_args(command, theirs, words)
    assert as_lists(ours.params) == as_lists(theirs.params)
