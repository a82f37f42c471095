"""A file's bytes a piece at a time, expanded if gzipped, as far as they can be read."""

import os
from collections.abc import Iterator
from typing import BinaryIO

from ridgeline._base import limits, show
from ridgeline._base.errors import InputError
from ridgeline._base.files import in_utf8
from ridgeline._base.units import MIB
from ridgeline._evidence.gunzip import ExpandedFile

CHUNK_BYTES = MIB // 4  # a batch and its events then fit in a core's cache


class Chunks(ExpandedFile):
    """In UTF-8, and within the limits for a trace. Iterate once."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        super().__init__(file, CHUNK_BYTES)
        self.name = name

    def __iter__(self) -> Iterator[bytes]:
        return in_utf8(self._within_limits())

    def _within_limits(self) -> Iterator[bytes]:
        stored_bytes, total_bytes = os.fstat(self._file.fileno()).st_size, 0
        for piece in super().__iter__():
            total_bytes += len(piece)
            if max(total_bytes, stored_bytes) > limits.TRACE_BYTES:
                limit = show.size(limits.TRACE_BYTES)
                raise InputError(f"{self.name}: holds more than {limit}, the limit for a trace. Record fewer steps.")
            if total_bytes > max(limits.TRACE_EXPANSION_FROM_BYTES, limits.TRACE_EXPANSION * self._file.tell()):
                raise InputError(
                    f"{self.name}: expands to more than {limits.TRACE_EXPANSION} times its size, the limit for a "
                    "gzipped trace. If you trust it, gunzip it first."
                )
            yield piece
