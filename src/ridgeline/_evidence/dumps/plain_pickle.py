"""Loads a pickle of plain data. The instructions that import, call or build an object do not exist here."""

import io
import pickle
import pickletools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError

_PLAIN = {
    *("PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "BINPUT", "LONG_BINPUT", "BINGET", "LONG_BINGET"),
    *("NONE", "NEWTRUE", "NEWFALSE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES"),
    *("EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "EMPTY_LIST", "APPEND", "APPENDS"),
    *("EMPTY_DICT", "SETITEM", "SETITEMS"),
}
_DAMAGE = (pickle.UnpicklingError, struct.error, EOFError, LookupError, TypeError, ValueError, AttributeError)


class _NotPlainError(Exception):
    pass


def _refusal(name: str) -> Callable[[object], None]:
    def refuse(_: object) -> None:
        raise _NotPlainError(name)

    return refuse


def _instructions() -> dict[int, Any]:
    standard = pickle._Unpickler.dispatch
    codes = {ord(opcode.code): opcode.name for opcode in pickletools.opcodes}
    return {code: standard[code] if name in _PLAIN else _refusal(name) for code, name in codes.items()}


class _PlainUnpickler(pickle._Unpickler):
    """Python's own, since the one in C has no table to cut down, and lets one damaged byte claim gigabytes."""

    dispatch = _instructions()


def load_plain(path: Path, name: str) -> object:
    if path.stat().st_size > limits.DUMP_BYTES:
        raise InputError(f"{name}: larger than {show.binary_size(limits.DUMP_BYTES)}, the limit for a dump.")
    try:
        return _PlainUnpickler(io.BytesIO(path.read_bytes())).load()
    except _NotPlainError as error:
        raise InputError(
            f"{name}: a pickle that holds more than plain data (its instruction {error}), which PyTorch's dumps never "
            "do. Nothing in it was run."
        ) from None
    except (*_DAMAGE, OverflowError):
        raise InputError(f"{name}: a pickle that is cut off or damaged.") from None
