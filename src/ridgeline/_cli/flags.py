"""Makes a command from its table. A flag passes its text on, so that flags, arguments and files read alike."""

from collections.abc import Iterable
from inspect import Parameter, Signature
from typing import Any, TypedDict

import typer
from typer.core import TyperCommand

from ridgeline._base.option_table import SWITCH, Option, OptionTable, ValueType, option
from ridgeline._base.shell import flag_of
from ridgeline._cli.answer import answer, answer_watch, run_ui
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.shared_options import HARDWARE, MODEL
from ridgeline._spec.ui import UiFlags

TABLES: dict[str, type[OptionTable]] = {**COMMANDS, "ui": UiFlags}
HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
_FORMATS = {
    "json": option(SWITCH, "Print one JSON object.", False),
    "csv": option(SWITCH, "Print the main table as CSV.", False),
}


class _Style(TypedDict):
    help: str
    show_default: bool


class _TextCommand(TyperCommand):
    """Its flags need no conversion, for which typer would import pydantic. Help and mistakes take typer's own way."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parsed, rest, _ = self.make_parser(ctx).parse_args(list(args))
        typed = {name: value for name, value in parsed.items() if isinstance(value, str | bool | list | tuple)}
        flags = {str(each.name): each for each in self.params}
        lacks = any(each.required and not typed.get(name) for name, each in flags.items())
        if rest or lacks or ctx.resilient_parsing or not typed.keys() <= flags.keys():
            return super().parse_args(ctx, args)
        for name, each in flags.items():
            value: Any = typed.get(name, each.default)
            ctx.params[name] = (list(value) if value else ()) if each.multiple or each.nargs == -1 else value
        return []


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
        {"watch": answer_watch, "ui": run_ui}.get(name, answer)(invocation)

    table = TABLES[name]
    formats = {"ui": (), "init": ("json",), "watch": ("json",)}.get(name, _FORMATS)  # they have no table to print
    options = table.options | {each: _FORMATS[each] for each in formats}
    parameters = [Parameter("invocation", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += [_parameter(*entry) for entry in options.items()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    program.command(name, help=table.__doc__, context_settings=HELP_FLAGS, cls=_TextCommand)(command)
