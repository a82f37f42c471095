"""Reads the files that people save."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.units import MIB

JsonObject = dict[str, Any]  # as parsed from a file, and not yet checked

DATA = Path(__file__).parent.parent / "_data"
_BLOCK_CHARACTERS = 2**16
_PASTED = str.maketrans("\u00a0\u202f\u2009\u201c\u201d\u201e\u2018\u2019", '   """\'\'', "\u200b\ufeff\x1a")
_STRING_OR_PASTED = re.compile(
    r"""(?P<string>"{3}(?s:.*?)"{3}|'{3}(?s:.*?)'{3}|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
    r"""|(?m:^[ \t]*+```.*)|(?P<pasted>["'#\u201c\u201e\u2018].*|[^ -~\s]|[^\S \n])"""
)
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{limits.NESTING + 1}}}")


def decode(content: bytes) -> str:
    """Text in any of the encodings that editors and spreadsheets save, with plain line ends."""
    # Most files are ASCII, and importing the library takes longer than reading hundreds of them.
    text = content.decode() if content.isascii() and b"\0" not in content[:4] else _decode_any(content)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode_any(content: bytes) -> str:
    from bs4 import UnicodeDammit

    if not content.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF16_LE):  # it logs a warning on no text
        return ""
    # It tries these in order. Held to the same encodings, charset-normalizer reads "t,°C" in cp1252 as UTF-16 and
    # "Zürich" in UTF-8 as "ZÃ¼rich", and chardet takes a log in colour for binary.
    encodings = [json.detect_encoding(content), "cp1252", "latin-1"]
    return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""


def line_blocks(text: str, start: int = 0) -> Iterator[str]:
    """Whole lines, a few at a time: StringIO keeps four bytes a character, and a list of lines or cells far more."""
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def read_text(path: Path, limit_bytes: int = limits.SETTINGS_FILE_BYTES, option: str | None = None) -> str:
    if "\0" in str(path):
        raise InputError(f"{path}: a file's name cannot hold a null character.", option)
    content = bytearray()
    try:
        with path.open("rb") as file:
            if (path.is_char_device() or path.is_block_device()) and not file.isatty():
                raise InputError(f"{path}: is a device, not a file.", option)
            while piece := file.read(MIB):  # a pipe has no size to check beforehand
                content += piece
                if max(len(content), path.stat().st_size) > limit_bytes:
                    limit = show.binary_size(limit_bytes)
                    raise InputError(f"{path}: larger than {limit}, the limit for this kind of file.", option)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.", option) from None
    return decode(bytes(content))


def as_typed(text: str) -> str:
    """Undoes what mail, chat and word processors do to a pasted file. Sound strings and line numbers are kept."""
    return _STRING_OR_PASTED.sub(lambda match: match["string"] or (match["pasted"] or "").translate(_PASTED), text)


def _syntax_error(path: Path, language: str, text: str, error: ValueError) -> InputError:
    if not text.strip():
        return InputError(f"{path}: is empty.")
    cause = "a number has too many digits" if "integer string conversion" in str(error) else str(error)
    place = re.search(r"line (\d+),? column", cause)
    line = text.split("\n", int(place[1]))[int(place[1]) - 1].strip() if place else ""
    advice = ""
    if language == "TOML" and re.fullmatch(r"""[\w.-]+\s*[=:]\s*[^\s"'\[{].*""", line[:200]):
        advice = ' Write key = value, with text and quantities in quotes: size = "80 GB".'
    shown = f" That line is: {line}" if 0 < len(line) <= 200 and line.isprintable() else ""
    return InputError(f"{path}: not valid {language}: {cause}.{advice}{shown}")


def _parse_mapping(text: str, path: Path, language: str, load: Callable[[str], Any]) -> JsonObject:
    text = as_typed(text)
    too_deep = InputError(f"{path}: nested more than {limits.NESTING} levels deep.")
    # tomllib's cost is quadratic in the parts of one dotted key.
    if language == "TOML" and _DEEP_KEY.search(text):
        raise too_deep
    try:
        content = load(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise _syntax_error(path, language, text, error) from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, where a {language} object is expected.")
    level: list[Any] = [content]
    for _ in range(limits.NESTING):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for children in members for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return content


def parse_json(text: str, path: Path) -> JsonObject:
    return _parse_mapping(text, path, "JSON", json.loads)


def read_json(path: Path) -> JsonObject:
    return parse_json(read_text(path), path)


def read_toml(path: Path) -> JsonObject:
    return _parse_mapping(read_text(path), path, "TOML", tomllib.loads)


@cache
def bundled_toml(name: str) -> JsonObject:
    """One of the package's own files under `_data`. Every caller gets the same table, so none may change it."""
    import tomli  # tomllib's own code, compiled: three times as quick

    return tomli.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def read_versioned_toml(path: Path, newest: int) -> JsonObject:
    """The file's content less its `format` key, which a file written by hand may leave out."""
    content = read_toml(path)
    version = content.pop("format", 1)
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: format must be a whole number such as {newest}, not {version!r}.")
    if version > newest:
        raise InputError(f"{path}: has format {version}, and this Ridgeline reads up to {newest}. Upgrade Ridgeline.")
    return content


def in_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A file that is read a piece at a time, whichever encoding of Unicode it was saved in."""
    first = next(pieces, b"")
    encoding, pieces = json.detect_encoding(first), chain([first], pieces)
    if encoding == "utf-8":
        return pieces
    return (text.encode() for text in codecs.iterdecode(pieces, encoding, errors="replace"))
