"""Holds a worker to its own folder. This covers what screening cannot see: the paths and hub ids inside a file."""

import errno
import os
import sys
import sysconfig
import tempfile
import zoneinfo
from collections.abc import Callable, Set
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ridgeline._base.errors import InputError, Problem
from ridgeline._base.files import DATA

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LISTS = ("os.listdir", "os.scandir")
_CHANGES = ("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod")
_MOVES = ("os.rename", "os.link", "os.symlink")
_REACHES_OUT = ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork")
_ONLY_SENT = "the server opens only the files that were sent to it"


@cache
def libraries() -> frozenset[str]:
    """The folders that a worker may read."""
    from matplotlib.font_manager import fontManager

    packages = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    roots = [Path(root).absolute() for root in (str(DATA.parent), *packages, *standard, *zoneinfo.TZPATH)]
    fonts = {Path(font.fname).parent for font in fontManager.ttflist}  # the proposal's charts measure their labels
    return frozenset(str(path) for root in (*roots, *fonts) for path in (root, root.resolve()))


def _within(name: Any, roots: Set[str]) -> bool:
    """By its spelling, since to follow `elsewhere/..` would show whether that folder exists."""
    path, inside = Path(), list[bool]()
    for part in Path.cwd().joinpath(os.fsdecode(name or ".")).parts:
        if part != "..":
            path /= part
            inside.append(str(path) in roots or any(inside))
        elif inside.pop():
            path = path.parent
        else:
            return False
    return any(inside)


def _hide_all_but(is_shown: Callable[[Any], bool]) -> set[Problem]:
    """No audit event tells of a look at a path, so these calls are wrapped. To them nothing else exists."""
    hints = set[Problem]()

    def blind(look: Callable[..., Any], *said: Problem) -> Callable[..., Any]:
        def wrapped(path: Any, *more: Any, **named: Any) -> Any:
            if is_shown(path):
                return look(path, *more, **named)
            hints.update(said)
            raise FileNotFoundError(errno.ENOENT, _ONLY_SENT, path)

        return wrapped

    os.stat = blind(os.stat, Problem(f"A path inside a file is not followed: {_ONLY_SENT}."))
    os.lstat = blind(os.lstat)  # which resolving any path calls on the folders above it
    return hints


def confine(folder: Path) -> set[Problem]:
    """For the rest of this process's life. Uploads go in the working folder, which starts empty.

    What it returns will hold a hint for any error, once a path has been hidden.
    """
    folder = folder.resolve()
    own, readable = {str(folder)}, {str(folder), *libraries()}
    (folder / "uploaded").mkdir()
    sys.path[:] = [str(Path(entry).absolute()) for entry in sys.path]  # so that no upload can be imported
    os.chdir(folder / "uploaded")
    tempfile.tempdir = str(folder)
    sys.dont_write_bytecode = True

    def may(name: Any, *, write: bool = False) -> bool:
        return isinstance(name, int) or _within(name, own if write else readable)

    def check(name: Any, *, writes: bool) -> None:
        if not may(name, write=writes):
            raise PermissionError(errno.EACCES, _ONLY_SENT, name)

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
    return _hide_all_but(may)
