"""Finds the files under the paths that a user gives, and chooses each one's reader by its content."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline._base import limits
from ridgeline._base.errors import InputError, suggest
from ridgeline._evidence.dumps import is_pickle, read_pickle
from ridgeline._evidence.telemetry import Evidence, read_telemetry
from ridgeline._evidence.traces import read_trace
from ridgeline._evidence.traces.recording import Recording

_UNPACK = "Unpack it first; only gzip is read as it is."
_OTHER_FORMATS = (  # where the mark stands, the mark, and what to say
    (0, b"NVIDIA Tegra Profiler Report", "an Nsight Systems report. Export it first: nsys export --type sqlite FILE"),
    (0, b"PK\x03\x04", f"a zip archive. {_UNPACK}"),
    (0, b"\x28\xb5\x2f\xfd", f"compressed with zstd. {_UNPACK}"),
    (0, b"\xfd7zXZ", f"compressed with xz. {_UNPACK}"),
    (0, b"BZh", f"compressed with bzip2. {_UNPACK}"),
    (257, b"ustar", f"a tar archive. {_UNPACK}"),
)


def _under(path: Path, warnings: list[str]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return

    def unlisted(error: OSError) -> None:
        warnings.append(f"{error.filename}: cannot be listed: {error.strerror}.")

    for folder, folders, names in os.walk(path, onerror=unlisted):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def find_files(
    paths: Sequence[Path], option: str, leave_out: str | os.PathLike[str] | None = None
) -> tuple[list[Path], list[str]]:
    """Each file once, from folders at any depth, and warnings. Hidden files are left out, and so is the last report."""
    files: dict[str, Path] = {}
    warnings: list[str] = []
    for path in paths:
        if not os.path.lexists(path):
            near = [str(entry) for entry in path.parent.glob("*")] if os.path.lexists(path.parent) else []
            raise InputError(f"{path}: no such file or folder. {suggest(str(path), near) if near else ''}", option)
        for file in _under(path, warnings):
            files.setdefault(os.path.realpath(file), file)
            if len(files) > limits.EVIDENCE_FILES:
                raise InputError(f"{path}: holds more than {limits.EVIDENCE_FILES:,} files, the limit.", option)
    if leave_out is not None:
        files.pop(os.path.realpath(leave_out), None)
    if not files:
        raise InputError(" ".join([f"{', '.join(map(str, paths))}: holds no files.", *warnings]), option)
    return list(files.values()), warnings


def read_file(path: Path, name: str | None = None) -> Recording | Evidence:
    """Raises InputError, naming the file, if nothing in it can be used. `name` is for a copy of a pipe."""
    name = name or str(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{name}: not a regular file. Save the output to a file first.")
        with path.open("rb") as file:
            head = file.read(512)
        if not head:
            raise InputError(f"{name}: empty.")
        for offset, mark, advice in _OTHER_FORMATS:
            if head.startswith(mark, offset):
                raise InputError(f"{name}: {advice}")
        content = read_pickle(path, name) if is_pickle(head) else read_trace(path, name) or read_telemetry(path, name)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}.") from None
    if content is None:
        raise InputError(f"{name}: not a trace, monitor output, benchmark result or log that Ridgeline reads.")
    return content
