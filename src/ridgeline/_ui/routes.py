"""The routes. Those under /api are public. Those under /page are the page's own, and may change with it."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import cache, partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import TypeAdapter, ValidationError

from ridgeline._base import show
from ridgeline._base.errors import InputError, Problem, choose
from ridgeline._base.files import JsonObject, decode, parse_json
from ridgeline._base.units import MIB
from ridgeline._base.version import __version__
from ridgeline._report import render
from ridgeline._ui import tasks
from ridgeline._ui.access import ANSWERED, UPLOAD_BYTES
from ridgeline._ui.forms import forms
from ridgeline._ui.gate import OwnOriginOnly
from ridgeline._ui.openapi import operation
from ridgeline._ui.question import PageQuestion
from ridgeline._ui.workers import QuestionWorkers, Task, WorkerEvent, refusal

_STATIC = Path(__file__).parent / "static"
_PROPOSAL_STYLE = Path(render.__file__).parent / "templates" / "blocks.css"
_BODY_BYTES = UPLOAD_BYTES * 4 // 3 + MIB  # base64 adds a third
_QUESTION = TypeAdapter(PageQuestion)


class _Refused(Exception):
    """Its argument is the event that says why."""


def _refused(_: Request, error: Exception) -> Response:
    event = refusal(422, *error.problems) if isinstance(error, InputError) else error.args[0]
    return Response(json.dumps({"problems": event["problems"]}), event["status"], media_type="application/json")


async def _body(request: Request) -> JsonObject:
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise _Refused(refusal(415, Problem("Send JSON, with Content-Type: application/json.")))
    content = bytearray()
    async for piece in request.stream():
        content += piece
        if len(content) > _BODY_BYTES:
            raise _Refused(refusal(413, Problem(f"A request's files may come to {show.binary_size(UPLOAD_BYTES)}.")))
    return parse_json(decode(bytes(content)), Path("the request"))


async def _question(request: Request) -> PageQuestion:
    try:
        question = _QUESTION.validate_python(await _body(request))
    except ValidationError:
        raise InputError("The request is not a question of this page. Reload the page.") from None
    if choose(question.command, ANSWERED, "command") != question.command:
        raise InputError("A command is in lower case.")
    return question


async def _outcome(workers: QuestionWorkers, task: Task, request: Request) -> WorkerEvent:
    last = refusal(499, Problem("The client went away."))
    async with aclosing(workers.events(task)) as events:
        async for event in events:
            if await request.is_disconnected():
                break
            if event and "progress" not in event:
                last = event
    if "problems" in last:
        raise _Refused(last)
    return last


def _command_route(workers: QuestionWorkers, command: str) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        outcome = await _outcome(workers, partial(tasks.json_answer, command, await _body(request)), request)
        return Response(outcome["json"], media_type="application/json")

    return answer


def _add_page(app: FastAPI, workers: QuestionWorkers) -> None:
    all_forms = cache(forms)
    get, post = partial(app.get, include_in_schema=False), partial(app.post, include_in_schema=False)
    get("/")(lambda: FileResponse(_STATIC / "index.html"))
    get("/page/blocks.css")(lambda: FileResponse(_PROPOSAL_STYLE))
    get("/page/forms")(lambda: JSONResponse(all_forms()))
    get("/page/alive")(lambda: Response(status_code=204))
    app.mount("/page/static", StaticFiles(directory=_STATIC))

    @post("/page/answer")
    async def answer(request: Request) -> Response:
        task = partial(tasks.page_answer, await _question(request))

        async def lines() -> AsyncIterator[str]:
            async with aclosing(workers.events(task)) as events:
                async for event in events:
                    if await request.is_disconnected():
                        return
                    yield json.dumps(event) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @post("/page/download/{kind}")
    async def download(kind: str, request: Request) -> Response:
        outcome = await _outcome(workers, partial(tasks.download, await _question(request), kind), request)
        headers = {"Content-Disposition": f'attachment; filename="{outcome["name"]}"'}
        return Response(outcome["content"], headers=headers, media_type="application/octet-stream")

    @post("/page/workload")
    async def workload(request: Request) -> Response:
        return JSONResponse(await _outcome(workers, partial(tasks.opened_workload, await _body(request)), request))


def application(port: int, workers: QuestionWorkers) -> FastAPI:
    app = FastAPI(title="Ridgeline", version=__version__, docs_url=None, redoc_url=None)  # those pages load from a CDN
    app.add_middleware(OwnOriginOnly, port=port)
    app.add_exception_handler(InputError, _refused)
    app.add_exception_handler(_Refused, _refused)
    for command in ANSWERED:
        app.post(f"/api/{command}", openapi_extra=operation(command))(_command_route(workers, command))
    _add_page(app, workers)
    return app
