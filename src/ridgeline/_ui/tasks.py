"""What a worker can be asked to do. Each task sends events, and raises InputError on bad input."""

import io
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import tomli_w

import ridgeline
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_versioned_toml
from ridgeline._base.progress import previewing
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.workload import FORMAT
from ridgeline._ui.question import Fields, PageQuestion, declared, fields_of
from ridgeline._ui.screening import arguments_of, saved
from ridgeline._ui.workers import Send, WorkerEvent

if TYPE_CHECKING:
    from ridgeline._api.result import Result


def _asked(command: str, arguments: Mapping[str, object], **more: object) -> "Result":
    return getattr(ridgeline, command)(**arguments, **more)


def json_answer(command: str, given: Mapping[str, object], send: Send) -> None:
    send({"json": _asked(command, arguments_of(command, given)).to_json()})


def _downloads(question: PageQuestion, launches: bool, as_plan: Fields | None) -> list[str]:
    options = COMMANDS[question.command].options
    offered = {
        "report": "report" in options,
        "workload": (question.command == "plan" and "config" not in question.fields) or as_plan,
        "launch": launches,
        "csv": True,
        "json": True,
    }
    return [kind for kind, can in offered.items() if can]


def page_answer(question: PageQuestion, send: Send) -> None:
    """Each part as soon as it is known: the headline, the whole answer, and then what needs reruns of its own."""
    # The server imports this module too, and starts sooner without the cost model.
    from ridgeline._ui import views

    def send_headline(settled: object) -> None:
        if headline := views.headline_of(question.command, settled):
            send({"headline": asdict(headline)})

    whole = {"full": True} if "full" in COMMANDS[question.command].options else {}
    try:
        with previewing(send_headline):
            result = _asked(question.command, question.arguments(), **whole)
    except InputError as error:  # the page has fields where the command has a workload file
        raise InputError(
            each.of_key or each if question.command == "plan" else each for each in error.problems
        ) from None
    viewer = views.viewer_of(result, question)
    as_plan = viewer.as_plan()
    downloads = _downloads(question, viewer.has_launch(), as_plan)
    around = {"command": question.command_line(), "plan": as_plan, "downloads": downloads}
    send({"view": asdict(views.view_of(viewer)) | around})
    with suppress(InputError):  # a job that `plan` would refuse still has its answer
        for name, parts in viewer.later_parts():
            event = WorkerEvent()
            event[name] = [asdict(part) for part in parts]
            send(event)


def _zipped(folder: Path, result: "Result") -> bytes:
    if not (paths := sorted(path for path in folder.rglob("*") if path.is_file())):
        raise InputError(" ".join(result.warnings) or "This answer has no launch files.")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            archive.write(path)
    return packed.getvalue()


def download(question: PageQuestion, kind: str, send: Send) -> None:
    command = question.command
    if kind == "workload" and command == "plan":
        name, content = "workload.toml", tomli_w.dumps({"format": FORMAT, **question.arguments()["file"]}).encode()
    elif kind == "report" and "report" in COMMANDS[command].options:
        name = "proposal.html" if command == "plan" else f"{command}.html"
        _asked(command, question.arguments(), report=Path("..", name))
        content = Path("..", name).read_bytes()
    elif kind == "launch" and "write" in COMMANDS[command].options:
        folder = Path("launch")
        name, content = "launch.zip", _zipped(folder, _asked(command, question.arguments(), write=folder))
    elif kind in ("csv", "json"):
        result = _asked(command, question.arguments())
        name, content = f"{command}.{kind}", (result.to_csv() if kind == "csv" else result.to_json()).encode()
    else:
        raise InputError(f"{command} has no {kind} to download.")
    send({"name": name, "content": content})


def opened_workload(upload: Mapping[str, object], send: Send) -> None:
    """A file that the workload names becomes one for the page to ask for."""
    fields = fields_of(read_versioned_toml(Path(saved(upload)), FORMAT))
    for key, text in fields.items():
        entry, access = declared("plan").get(key, (None, None))
        if entry and (access == "file" or (access == "name-or-file" and text.lower().endswith(entry.takes.suffixes))):
            fields[key] = f"@{PureWindowsPath(text).name}"
    send({"fields": fields})
