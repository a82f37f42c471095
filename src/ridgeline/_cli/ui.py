"""`ridgeline ui`, which runs until it is stopped and prints no result."""

from importlib.util import find_spec
from inspect import Parameter, Signature

import typer

from ridgeline._base.errors import missing_extra
from ridgeline._cli.answer import _refusing_bad_input
from ridgeline._cli.flags import HELP_FLAGS, _parameter
from ridgeline._spec.ui import UiFlags


def add_ui(program: typer.Typer) -> None:
    def command(invocation: typer.Context, **typed: object) -> None:
        with _refusing_bad_input(invocation):
            flags = UiFlags(**typed)
            if not (find_spec("fastapi") and find_spec("uvicorn")):
                raise missing_extra("ui", "The page")
            from ridgeline._ui.server import run_server

            run_server(flags)

    parameters = [Parameter("invocation", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += [_parameter(*entry) for entry in UiFlags.options.items()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    program.command("ui", help=UiFlags.__doc__, context_settings=HELP_FLAGS)(command)
