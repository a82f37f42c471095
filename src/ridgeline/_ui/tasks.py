"""What a worker can be asked to do. Each task yields events, and raises InputError on bad input."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import tomli_w

import ridgeline
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_versioned_toml
from ridgeline._spec.commands import COMMANDS
from ridgeline._spec.workload import FORMAT
from ridgeline._ui.question import PageQuestion, declared, fields_of
from ridgeline._ui.screening import arguments_of, saved
from ridgeline._ui.workers import Event

if TYPE_CHECKING:
    from ridgeline._api.result import Result


def _asked(command: str, arguments: Mapping[str, Any], **more: object) -> "Result":
    return getattr(ridgeline, command)(**arguments, **more)


def json_answer(command: str, given: Mapping[str, object]) -> Iterator[Event]:
    yield {"json": _asked(command, arguments_of(command, given)).to_json()}


def _downloads(question: PageQuestion, result: "Result") -> list[str]:
    options = COMMANDS[question.command].options
    launches = result.feasible and "write" in options and (question.command != "plan" or question.job == "rl")
    offered = {
        "report": "report" in options,
        "workload": (question.command == "plan" and "config" not in question.fields) or question.as_plan(),
        "launch": launches,
        "csv": True,
        "json": True,
    }
    return [kind for kind, can in offered.items() if can]


def page_answer(question: PageQuestion) -> Iterator[Event]:
    """The answer comes first, and the charts that need reruns follow it."""
    # The server imports this module too, and starts sooner without the cost model.
    from ridgeline._ui.views import view_of
    from ridgeline._ui.views.load_curve import load_curves

    arguments = question.arguments()
    whole = {"full": True} if "full" in COMMANDS[question.command].options else {}
    result = _asked(question.command, arguments, **whole)
    around = {"command": question.command_line(), "plan": question.as_plan(), "downloads": _downloads(question, result)}
    yield {"view": asdict(view_of(result)) | around}
    if curves := load_curves(result, arguments):
        yield {"plots": [asdict(curve) for curve in curves]}


def _zipped(folder: Path, result: "Result") -> bytes:
    if not (paths := sorted(path for path in folder.rglob("*") if path.is_file())):
        raise InputError(" ".join(result.warnings) or "This answer has no launch files.")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            archive.write(path)
    return packed.getvalue()


def download(question: PageQuestion, kind: str) -> Iterator[Event]:
    command = question.command
    if kind == "workload":
        workload = question if command == "plan" else PageQuestion("plan", question.as_plan() or {}, question.files)
        name, content = "workload.toml", tomli_w.dumps({"format": FORMAT, **workload.arguments()["file"]}).encode()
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
    yield {"name": name, "content": content}


def opened_workload(upload: Mapping[str, object]) -> Iterator[Event]:
    """A file that the workload names becomes one for the page to ask for."""
    fields = fields_of(read_versioned_toml(Path(saved(upload)), FORMAT))
    for key, text in fields.items():
        entry, access = declared("plan").get(key, (None, None))
        if entry and (access == "file" or (access == "name-or-file" and text.lower().endswith(entry.takes.suffixes))):
            fields[key] = f"@{PureWindowsPath(text).name}"
    yield {"fields": fields}
