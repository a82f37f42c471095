"""The settings and the list of tensors at the start of a GGUF file.

The `gguf` package gives the formats' sizes. Its own reader is not used: it builds arrays for every word of the
vocabulary, trusts each count, and needs the weights to be there.
"""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError, missing_extra

_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MOST_DIMENSIONS = 4


@dataclass(frozen=True)
class GgufTensor:
    shape: tuple[int, ...]  # the innermost side first
    format: str
    size_bytes: int

    @property
    def values(self) -> int:
        return math.prod(self.shape)


class _HeaderBytes:
    def __init__(self, path: Path) -> None:
        self.path, self.at = path, 0
        try:
            with path.open("rb") as file:
                self.data = file.read(limits.GGUF_HEADER_BYTES)
        except OSError as error:
            raise self.refuse(f"cannot be read ({error.strerror})") from None

    def refuse(self, cause: str) -> InputError:
        return InputError(f"{self.path}: this GGUF file {cause}.")

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise self.refuse(f"is cut short or damaged, or its header is over {show.size(limits.GGUF_HEADER_BYTES)}")
        return self.data[self.at - size : self.at]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def count(self, most: int) -> int:
        if (count := int(self.number("Q"))) > most:
            raise self.refuse(f"lists {count:,} entries at byte {self.at - 8:,}; the limit is {most:,}")
        return count

    def text(self) -> str:
        return self.take(self.number("Q")).decode(errors="replace")

    def value(self, kind: int) -> object:
        """A list longer than any model's layers is a tokenizer's, and is passed over."""
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY or (inner := self.number("I")) not in (_STRING, *_SCALARS):
            raise self.refuse(f"has a value of an unknown type before byte {self.at:,}")
        length = self.count(limits.MODEL_DIMENSION)
        if length <= limits.MODEL_LAYERS:
            return [self.value(inner) for _ in range(length)]
        if inner in _SCALARS:
            self.take(length * struct.calcsize(_SCALARS[inner]))
        else:
            for _ in range(length):
                self.take(self.number("Q"))
        return None


def read_header(path: Path) -> tuple[dict[str, object], dict[str, GgufTensor]]:
    try:
        from gguf import GGML_QUANT_SIZES
    except ImportError:
        raise missing_extra("gguf", f"Reading {path.name}") from None
    formats = {int(kind): (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
    header = _HeaderBytes(path)
    if not header.data.startswith(b"GGUF"):
        raise header.refuse("does not start with GGUF. It may be a Git LFS pointer or a failed download")
    header.take(4)
    if header.number("I") not in (2, 3):
        raise header.refuse("is not of version 2 or 3, little-endian")
    tensor_count, setting_count = header.count(limits.GGUF_ENTRIES), header.count(limits.GGUF_ENTRIES)
    settings = {header.text(): header.value(header.number("I")) for _ in range(setting_count)}
    tensors = {}
    for _ in range(tensor_count):
        name, dimensions = header.text(), header.number("I")
        if dimensions > _MOST_DIMENSIONS:
            raise header.refuse(f"gives the tensor {name[:60]!r} {dimensions:,} dimensions")
        shape = tuple(header.count(limits.MODEL_DIMENSION) for _ in range(dimensions))
        kind, _offset = header.number("I"), header.number("Q")
        if kind not in formats:
            raise header.refuse(f"stores {name[:60]!r} in format {kind}, which this version of gguf does not know")
        format_name, block_values, block_bytes = formats[kind]
        tensors[name] = GgufTensor(shape, format_name, math.prod(shape) * block_bytes // block_values)
    return settings, tensors
