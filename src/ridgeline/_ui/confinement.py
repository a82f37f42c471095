"""Holds a worker to its own folder. This covers what screening cannot see: the paths and hub ids inside a file."""

import errno
import os
import sys
import sysconfig
import tempfile
import zoneinfo
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ridgeline._base.errors import InputError
from ridgeline._base.files import DATA

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LISTS = ("os.listdir", "os.scandir")
_CHANGES = ("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod")
_MOVES = ("os.rename", "os.link", "os.symlink")
_REACHES_OUT = ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork")
_FONTS = (".ttf", ".otf", ".ttc")  # the proposal's charts measure their labels


def _libraries() -> list[Path]:
    packages = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return [Path(root).resolve() for root in (str(DATA.parent), *packages, *standard, *zoneinfo.TZPATH)]


def confine(folder: Path) -> None:
    """For the rest of this process's life. Uploads go in the working folder, which starts empty."""
    folder, libraries = folder.resolve(), _libraries()
    (folder / "uploaded").mkdir()
    sys.path[:] = [str(Path(entry).absolute()) for entry in sys.path]  # so that no upload can be imported
    os.chdir(folder / "uploaded")
    tempfile.tempdir = str(folder)
    sys.dont_write_bytecode = True

    def check(name: Any, *, writes: bool) -> None:
        if isinstance(name, int):
            return
        path = Path(os.path.realpath(os.fsdecode(name or ".")))
        readable = not writes and (path.suffix in _FONTS or any(map(path.is_relative_to, libraries)))
        if not (readable or path.is_relative_to(folder)):
            raise PermissionError(errno.EACCES, "the server opens only the files that were sent to it", name)

    def audit(event: str, details: tuple[Any, ...]) -> None:
        if event == "open":
            check(details[0], writes=bool(details[2] & _WRITING))
        elif event in _LISTS or event in _CHANGES:
            check(details[0], writes=event in _CHANGES)
        elif event in _MOVES:
            check(details[0], writes=True)
            check(details[1], writes=True)
        elif event == "sqlite3.connect":
            check(unquote(urlsplit(str(details[0])).path), writes=True)
        elif event == "import" and details[0] == "huggingface_hub":
            raise InputError("the server fetches no hub id. Choose a model from the catalog, or drop its config.json.")
        elif event.startswith(_REACHES_OUT):
            raise PermissionError(errno.EACCES, "the server calls no address and runs no command for a request")

    sys.addaudithook(audit)
