"""The one way in which a command answers. It imports the API only when it runs, so that help starts quickly."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from importlib.util import find_spec

import typer

import ridgeline
from ridgeline._base.errors import InputError, missing_extra
from ridgeline._spec.ui import UiFlags

_CLOSED_PIPE_STATUS = 141  # as a shell reports SIGPIPE
_OWN_PROGRESS = ("diagnose", "measure")  # they start processes and time things, which a drawing thread would disturb


@contextmanager
def _refusing_bad_input(context: typer.Context) -> Iterator[None]:
    """Turns an InputError into a message that spells each option as it is typed, and exit status 2."""
    from ridgeline._base.text import printable

    def spell(option: str) -> str:
        name, *within = option.split(".")  # such as tenant.2.rate
        parameter = next((entry for entry in context.command.params if entry.name == name), None)
        if parameter is None:
            return option
        typed = parameter.opts[0] if parameter.opts[0].startswith("-") else parameter.metavar or name.upper()
        place = ", ".join(f"number {part}" if part.isdigit() else part for part in within)
        return f"{typed} ({place})" if place else typed

    try:
        yield
    except InputError as error:
        for problem in error.problems:
            print(f"error: {printable(problem.describe(spell))}", file=sys.stderr)
        raise typer.Exit(2) from None
    except OSError as error:  # merely asking about a path fails if its name is too long, or its folder is closed
        if error.filename is None:
            raise
        print(f"error: {printable(f'{error.filename}: {error.strerror}.')}", file=sys.stderr)
        raise typer.Exit(2) from None


def output_failed(error: OSError) -> int:
    """Says so, and gives the exit status. That must not be 1, which means that there is no feasible answer."""
    if not isinstance(error, BrokenPipeError):
        with suppress(OSError):
            print(f"error: standard output cannot be written: {error.strerror}.", file=sys.stderr)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):  # or Python tries again as it exits
        os.dup2(nowhere, stream.fileno())
    return _CLOSED_PIPE_STATUS if isinstance(error, BrokenPipeError) else 2


@contextmanager
def _delivering() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        raise typer.Exit(output_failed(error)) from None


@contextmanager
def _measuring() -> Iterator[None]:
    """A scheduler's SIGTERM and a closed terminal unwind as Ctrl-C does, which removes files and ends workers."""
    from ridgeline._measure.network import launched_rank

    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        with redirect_stdout(io.StringIO()) if launched_rank() else nullcontext():  # rank 0 speaks for all
            yield
    except KeyboardInterrupt:
        print("Interrupted. The probes have stopped, and their temporary files are removed.", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _refuse_empty(name: str, *values: object) -> None:
    if any(isinstance(value, str) and not value.strip() for value in values):
        raise InputError("is empty. Give it a value.", name)


def run_ui(context: typer.Context) -> None:
    """It runs until it is stopped, and prints no result."""
    with _refusing_bad_input(context):
        flags = UiFlags(**context.params)
        if not (find_spec("fastapi") and find_spec("uvicorn")):
            raise missing_extra("ui", "The page")
        from ridgeline._ui.server import run_server

        run_server(flags)


def answer(context: typer.Context) -> None:
    with _measuring() if context.command.name == "measure" else nullcontext():
        _answer(context)


def _answer(context: typer.Context) -> None:
    """Calls the command's function with its flags as keywords, prints the result, and exits 1 if it is infeasible."""
    from ridgeline._base.progress import listening, progress
    from ridgeline._report.render.progress_bars import terminal_listener

    function = getattr(ridgeline, str(context.command.name))
    arguments = {name: value for name, value in context.params.items() if value is not None}
    as_json, as_csv = arguments.pop("json", False), arguments.pop("csv", False)
    with _refusing_bad_input(context), listening(terminal_listener()):
        if as_json and as_csv:
            raise InputError("cannot go with --json. Choose one.", "csv")
        for name, value in arguments.items():
            _refuse_empty(name, *(value if isinstance(value, list | tuple) else [value]))
        with nullcontext() if context.command.name in _OWN_PROGRESS else progress("Working"):
            result = function(**arguments)
    with _delivering():
        if as_json:
            print(result.to_json())
        elif as_csv:
            print(result.to_csv(), end="")
        else:
            from ridgeline._report.render.terminal import print_document

            print_document(result._document(), sys.stdout)
    if not result.feasible:
        raise typer.Exit(1)


def answer_watch(context: typer.Context) -> None:
    """Standard output and the exit status are the job's, so its verdict goes to standard error."""
    from ridgeline._report.render.terminal import print_document

    arguments = {name: value for name, value in context.params.items() if value is not None}
    as_json = arguments.pop("json", False)
    with _refusing_bad_input(context):
        for name, value in arguments.items():
            _refuse_empty(name, value)  # a word of the job's own command may be empty
        result = getattr(ridgeline, str(context.command.name))(**arguments)
    status = result.exit_status
    with _delivering() if status is None else suppress(OSError, KeyboardInterrupt):
        if as_json:
            print(result.to_json(), flush=True)
        elif status is None:
            print_document(result._document(), sys.stdout)
        elif result.diagnosis or result.warnings:
            print(file=sys.stderr)
            print_document(result._document(), sys.stderr)
    if status is not None:
        _end_as_the_job_did(status)


def _end_as_the_job_did(status: int) -> None:
    import resource

    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core of this process would replace the job's
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status if status >= 0 else 128 - status)
