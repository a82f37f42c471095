"""The `ridgeline` program."""

import errno
import gc
import io
import os
import sys
from typing import Annotated

import typer

from ridgeline._base.version import __version__
from ridgeline._cli.answer import output_failed
from ridgeline._cli.flags import HELP_FLAGS, TABLES, add_command

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # imports make many objects and no garbage
# Once it has freed a block this large, glibc keeps smaller ones, in place of mapping fresh pages for each long array.
_KEPT_BLOCK_BYTES = 2**24


def _program(*, whole: bool) -> typer.Typer:
    return typer.Typer(
        no_args_is_help=whole,
        add_completion=whole,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=HELP_FLAGS,
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ridgeline {__version__}", flush=True)
        raise typer.Exit


def ridgeline(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Say what an AI workload waits on, what hardware it needs and what it costs.

    Exit status: 0 answered, 1 no feasible answer, 2 bad input.
    """


def whole_program(*, flags: bool = True) -> typer.Typer:
    """Without `flags` it can only list its commands, which is quicker."""
    program = _program(whole=True)
    program.callback()(ridgeline)
    for name, table in TABLES.items():
        if flags:
            add_command(program, name)
        else:
            program.command(name, help=table.__doc__)(lambda: None)
    return program


def __getattr__(name: str) -> typer.Typer:
    """`app` is built for whoever asks, since one command needs only its own flags."""
    if name != "app":
        raise AttributeError(name)
    return whole_program()


def main() -> None:
    name = next(iter(sys.argv[1:]), None)
    # The arrays are small, and a BLAS thread for each core costs time and memory. A watched job would inherit this.
    if name not in ("measure", "watch"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package
    if sys.stdout is None:
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name outside the locale's encoding must not end the output
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    bytes(_KEPT_BLOCK_BYTES)
    try:
        if name in TABLES:  # building the others, and parsing the program's own flags, would double the time to help
            alone = _program(whole=False)
            add_command(alone, name)
            alone(sys.argv[2:], prog_name=f"ridgeline {name}")
        elif name in ("-h", "--help", "--version"):
            whole_program(flags=False)(prog_name="ridgeline")
        else:
            whole_program()(prog_name="ridgeline")
    except OSError as error:  # help, the version and usage errors are printed outside `answer`
        if error.errno not in _FULL_DISK or error.filename is not None:
            raise
        sys.exit(output_failed(error))
    finally:
        gc.freeze()  # spares a last collection over every module
