"""Writes files without losing any.

A file is replaced only if Ridgeline wrote it as the same kind of file, nobody has edited it or made it read-only, and
the command did not read it. A single file says so in its last line, and a folder's files in a list beside them.
"""

import hashlib
import json
import os
import re
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ridgeline._base import limits
from ridgeline._base.errors import InputError
from ridgeline._base.files import read_text

# The kinds of single file. Their names are in the stamps of users' files, so they never change.
CALIBRATION = "a calibration"
DIAGNOSIS = "a diagnosis"
HARDWARE_FILE = "a hardware file"
MEASUREMENT_REPORT = "a measurement report"
PROPOSAL = "a proposal"
VALIDATION_REPORT = "a validation report"
WORKLOAD_FILE = "a workload file"

WRITTEN_LIST = ".ridgeline-written.json"
_LIST_FORMAT = 1
_PROMISE = "which replaces this file only while it is unedited:"
_STAMP = re.compile(rf"(?:#|<!--) Written by Ridgeline(?: as (?P<kind>[^,]+))?, {_PROMISE} (?P<digest>\w+)(?: -->)?\n")
# The first release named no kind in its stamp. The first that matches tells it.
_UNNAMED_KINDS = {
    DIAGNOSIS: r"(?is)<!doctype.*<title>Diagnosis</title>",
    MEASUREMENT_REPORT: r"(?is)<!doctype.*<title>Machine measurements</title>",
    VALIDATION_REPORT: r"(?is)<!doctype.*<title>Predicted against measured</title>",
    PROPOSAL: r"(?i)<!doctype",
    CALIBRATION: r"# From `ridgeline calibrate`",
    HARDWARE_FILE: r"(?s).*\n\[accelerator[].]",
    WORKLOAD_FILE: "",
}
_LARGEST_BYTES = 16 * limits.SETTINGS_FILE_BYTES
_REPLACING = threading.Lock()  # no other thread may write between a check and its replacement

Inputs = Iterable[str | os.PathLike[str] | None]


@dataclass(frozen=True)
class Output:
    """A TOML file or a page."""

    path: Path
    text: str
    kind: str  # with its article: "a proposal"
    option: str | None = None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(text: str) -> str:
    """As `read_text` will read it back."""
    return re.sub(r"\r\n?", "\n", text.encode(errors="replace").decode())


def _stamped(output: Output) -> str:
    body = _plain(output.text).rstrip("\n") + "\n"
    stamp = f"Written by Ridgeline as {output.kind}, {_PROMISE} {_digest(body)}"
    return body + (f"<!-- {stamp} -->\n" if body.startswith("<") else f"# {stamp}\n")


def _stamped_kind(text: str) -> str | None:
    """None if Ridgeline did not write it, or it has been edited."""
    last_line = text.rfind("\n", 0, -1) + 1
    stamp = _STAMP.fullmatch(text, last_line)
    if stamp is None or stamp["digest"] != _digest(text[:last_line]):
        return None
    return stamp["kind"] or next(kind for kind, mark in _UNNAMED_KINDS.items() if re.match(mark, text))


@contextmanager
def _naming(path: Path, option: str | None) -> Iterator[None]:
    if "\0" in str(path):
        raise InputError(f"{path}: a file's name cannot hold a null character.", option)
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.", option) from None


def is_one_of(path: Path, inputs: Inputs) -> bool:
    for source in filter(None, inputs):
        with suppress(OSError, ValueError):  # such as a catalog name, which is no file
            if path.samefile(source):
                return True
    return False


def _check_folder(folder: Path, path: Path, option: str | None) -> None:
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{path}: {'' if folder.exists() else 'the folder '}{folder} {fault}.", option)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot be written: the folder {folder} is read-only.", option)


def _present_text(path: Path, option: str | None, inputs: Inputs) -> str:
    """What writing there would replace, once the refusals that need no stamp are past."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if is_one_of(path, inputs):
        raise InputError(f"{path}: is an input of this command, and would be lost. Choose another name.", option)
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise InputError(f"{path}: exists, and is {what}. Choose another name.", option)
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):  # `access` alone lets root through
        raise InputError(f"{path}: is read-only. Choose another name.", option)
    if status.st_size > _LARGEST_BYTES:
        raise _not_ours(path, option)
    return read_text(path, _LARGEST_BYTES, option)


def _not_ours(path: Path, option: str | None) -> InputError:
    return InputError(f"{path}: exists, and was written or edited by someone else. Choose another name.", option)


def _check_kind(path: Path, found: str | None, wanted: str, option: str | None) -> None:
    if found is None:
        raise _not_ours(path, option)
    if found != wanted:
        raise InputError(f"{path}: holds {found}, which {wanted} must not replace. Choose another name.", option)


def check_writable(path: Path, kind: str, option: str | None = None, inputs: Inputs = ()) -> None:
    """Refuses what `write_outputs` would, and any of the command's `inputs`. Call it before the long work."""
    with _naming(path, option):
        if text := _present_text(path, option, inputs):
            _check_kind(path, _stamped_kind(text), kind, option)
        _check_folder(path.resolve().parent if path.is_symlink() else path.parent, path, option)


def _replace_together(texts: Mapping[Path, str], options: Mapping[Path, str | None]) -> None:
    """Every draft is safely on disk before any file is replaced."""
    with ExitStack() as stack:
        drafts = {}
        for path, text in texts.items():
            with _naming(path, options[path]):
                target = path.resolve()
                # A file made in a temporary folder gets the usual permissions, which mkstemp's would not.
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".ridgeline-", dir=target.parent))
                drafts[path] = draft = Path(folder, "draft")
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
                mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
                if text.startswith("#!"):
                    mode |= (mode & 0o444) >> 2
                with suppress(PermissionError):  # FAT and some network shares have no modes
                    draft.chmod(mode)
        for path, draft in drafts.items():
            with _naming(path, options[path]):
                draft.replace(path.resolve())


def write_outputs(outputs: Sequence[Output]) -> None:
    """Writes all of them atomically, or none."""
    with _REPLACING:
        for output in outputs:
            check_writable(output.path, output.kind, output.option)
        texts = {output.path: _stamped(output) for output in outputs}
        _replace_together(texts, {output.path: output.option for output in outputs})


def write_output(path: Path, text: str, kind: str, option: str | None = None) -> None:
    write_outputs([Output(path, text, kind, option)])


def _written(folder: Path, option: str | None) -> dict[str, dict[str, str]]:
    """For each file that Ridgeline wrote in this folder, its kind by its digest."""
    path = folder / WRITTEN_LIST
    if not (text := _present_text(path, option, ())):
        return {}
    try:
        content = json.loads(text)
        if content["format"] == _LIST_FORMAT:
            return {name: dict(kinds) for name, kinds in content["files"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise InputError(f"{path}: is damaged, or from a newer Ridgeline. Choose another folder.", option)


def check_folder(folder: Path, option: str | None = None) -> None:
    """Refuses a place where `write_folder` could write nothing. Call it before the long work."""
    with _naming(folder, option):
        nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
        _check_folder(nearest, folder, option)
        _written(folder, option)


def _left_over(folder: Path, written: Mapping[str, Mapping[str, str]], kind: str, now: Iterable[str]) -> list[str]:
    earlier = sorted(name for name in set(written).difference(now) if kind in written[name].values())
    return [name for name in earlier if (folder / name).exists()]


def write_folder(
    folder: Path, files: Mapping[str, str], kind: str, option: str | None = None, inputs: Inputs = ()
) -> list[str]:
    """Writes text files of any format, by their relative names and with no stamp: all of them, or none.

    It makes the folder, and makes a file that starts with `#!` executable. It removes nothing, and returns a warning
    if files of an earlier answer remain.
    """
    if stray := [name for name in files if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts]:
        raise InputError(f"{stray[0]}: would lie outside {folder}.", option)
    texts, sources = {name: _plain(text) for name, text in files.items()}, list(inputs)
    with _REPLACING, _naming(folder, option):
        check_folder(folder, option)
        written = _written(folder, option)
        for name, text in texts.items():
            kept = {}
            if present := _present_text(folder / name, option, sources):
                known = written.get(name, {}).get(_digest(present))
                _check_kind(folder / name, kind if present == text else known, kind, option)
                kept = {_digest(present): kind}  # the list is replaced first, and must hold if a crash follows
            written[name] = kept | {_digest(text): kind}
        listed = json.dumps({"format": _LIST_FORMAT, "files": written}, indent=1, sort_keys=True) + "\n"
        paths = {folder / name: text for name, text in ({WRITTEN_LIST: listed} | texts).items()}
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        _replace_together(paths, dict.fromkeys(paths, option))
        left = _left_over(folder, written, kind, texts)
    return [f"{folder} still holds files of an earlier answer, not of this one: {', '.join(left)}."] if left else []
