"""Each question runs in a process of its own, forked from a warm one. To cancel a question is to end its process."""

import asyncio
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypedDict

from fastapi.concurrency import run_in_threadpool

from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem
from ridgeline._base.progress import Advance, listening
from ridgeline._ui.confinement import confine


class WorkerEvent(TypedDict, total=False):
    """What a worker sends: its progress, a refusal, an answer or a part of one, or a file."""

    progress: Mapping[str, object]
    status: int  # of HTTP, with `problems`
    problems: list[dict[str, str | None]]
    json: str
    headline: object
    view: object
    assumptions: object
    chain: object
    plots: object
    fields: dict[str, str]
    name: str  # of a file, with its `content`
    content: bytes


Send = Callable[[WorkerEvent], None]
Task = Callable[[Send], None]

_AT_ONCE = 4
_BEAT_S = 0.2  # between empty events, at which the caller sees whether its client is still there


def refusal(status: int, *problems: Problem) -> WorkerEvent:
    described = [{"option": each.option, "cause": Problem(each.cause).describe()} for each in problems]
    return {"status": status, "problems": described}


@contextmanager
def _reporting(pipe: Connection, label: str, total: int | None) -> Iterator[Advance]:
    done = -1

    def advance() -> None:
        nonlocal done
        done += 1
        pipe.send({"progress": {"label": label, "done": done, "total": total}})

    advance()
    yield advance


def _work(task: Task, folder: Path, timeout_s: float, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server answers Ctrl-C
    signal.setitimer(signal.ITIMER_REAL, timeout_s)  # which ends this process even if the server has died
    hints = confine(folder)
    try:
        with listening(partial(_reporting, pipe)):
            task(pipe.send)
    except InputError as error:
        pipe.send(refusal(422, *error.problems, *hints))
    except OSError as error:
        pipe.send(refusal(422, Problem(f"{error.filename or 'A file'}: {error.strerror}.")))
    except Exception as error:
        traceback.print_exc()
        cause = f"Ridgeline failed on this question ({type(error).__name__}). The server's terminal has the details."
        pipe.send(refusal(500, Problem(cause)))
    os._exit(0)  # the folder that multiprocessing would tidy is the server's


def _received(pipe: Connection) -> WorkerEvent | None:
    """None at the end."""
    with suppress(EOFError, OSError):
        return pipe.recv() if pipe.poll(_BEAT_S) else {}
    return None


class QuestionWorkers:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s, self._places = timeout_s, asyncio.Semaphore(_AT_ONCE)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["ridgeline._cli.app", "ridgeline._ui.warm"])

    def warm(self) -> None:
        """Returns once a question can start at once."""
        process = self._context.Process(daemon=True)
        process.start()
        process.join()

    async def events(self, task: Task) -> AsyncGenerator[WorkerEvent, None]:
        """To close this ends the work and removes its files."""
        async with self._places:
            ours, theirs = self._context.Pipe(duplex=False)
            with ours, tempfile.TemporaryDirectory(prefix="ridgeline-ui-") as folder:
                arguments = task, Path(folder), self._timeout_s, theirs
                # A daemon starts no pool of its own, so ending it ends all of the work.
                process = self._context.Process(target=_work, args=arguments, daemon=True)
                try:
                    with theirs:
                        await run_in_threadpool(process.start)
                    while (event := await run_in_threadpool(_received, ours)) is not None:
                        yield event
                    await run_in_threadpool(process.join)
                finally:
                    if process.is_alive():
                        process.kill()
                        process.join()
        if process.exitcode == -signal.SIGALRM:
            cause = f"No answer came in {show.duration(self._timeout_s)}. Ask less, or raise `ridgeline ui --timeout`."
            yield refusal(504, Problem(cause))
        elif process.exitcode:
            yield refusal(500, Problem("The work was ended from outside, perhaps for lack of memory."))
