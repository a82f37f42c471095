"""Makes a command from its table. A flag passes its text on, so that flags, arguments and files read alike."""

from collections.abc import Iterable
from inspect import Parameter, Signature
from typing import TypedDict

import typer

from ridgeline._base.option_table import SWITCH, Option, ValueType, option
from ridgeline._base.shell import flag_of
from ridgeline._cli.answer import answer, answer_watch
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.shared_options import HARDWARE, MODEL

HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
_FORMATS = {
    "json": option(SWITCH, "Print one JSON object.", False),
    "csv": option(SWITCH, "Print the main table as CSV.", False),
}


class _Style(TypedDict):
    help: str
    show_default: bool


def _names(takes: ValueType) -> Iterable[str]:
    from ridgeline._spec.catalog_entries import names
    from ridgeline._spec.models import catalog_configs

    return names() if takes is HARDWARE else catalog_configs() if takes is MODEL else takes.choices


def _parameter(name: str, entry: Option) -> Parameter:
    def complete(incomplete: str) -> list[str]:
        """Completes the last name of a comma list."""
        before, comma, last = incomplete.rpartition(",")
        return [before + comma + known for known in _names(takes) if known.startswith(last)]

    takes, flag = entry.takes, flag_of(name)
    style = _Style(help=entry.description, show_default=False)
    if takes is SWITCH:
        spelling = flag if entry.default is False else f"{flag}/{flag_of(f'no_{name}')}"
        declared = typer.Option(entry.default, spelling, **style)
    elif entry.positional:
        default = ... if entry.required else None
        declared = typer.Argument(default, metavar=takes.metavar, autocompletion=complete, **style)
    else:
        declared = typer.Option(None, flag, metavar=takes.metavar, autocompletion=complete, **style)
    annotation = bool if takes is SWITCH else list[str] if takes.many else str
    return Parameter(name, Parameter.KEYWORD_ONLY, default=declared, annotation=annotation)


def add_command(program: typer.Typer, name: str) -> None:
    def command(invocation: typer.Context, **_: object) -> None:
        (answer_watch if name == "watch" else answer)(invocation)

    table = COMMANDS[name]
    options = table.options | _FORMATS
    if name in ("init", "watch"):  # they have no table to print
        del options["csv"]
    parameters = [Parameter("invocation", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += [_parameter(*entry) for entry in options.items()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    program.command(name, help=table.__doc__, context_settings=HELP_FLAGS)(command)
