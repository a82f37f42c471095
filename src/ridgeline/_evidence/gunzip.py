"""Expands gzip a piece at a time, as far as it can be read."""

from collections.abc import Iterator
from typing import BinaryIO

from isal import isal_zlib

_MARK = b"\x1f\x8b"
_WINDOW = 31
_COMPRESSED_BYTES = 16_384  # small, since damage costs the whole piece that holds it


class ExpandedFile:
    """A file's bytes in pieces, expanded if gzipped. Afterwards `damage` says why they ended early, if they did."""

    def __init__(self, file: BinaryIO, piece_bytes: int) -> None:
        self._file, self._piece_bytes = file, piece_bytes
        self.damage: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        gzipped = self._file.read(2) == _MARK
        self._file.seek(0)
        return self._expanded() if gzipped else iter(lambda: self._file.read(self._piece_bytes), b"")

    def up_to(self, limit_bytes: int) -> bytes:
        """All of it, or as far as the piece that passes the limit."""
        content = bytearray()
        for piece in self:
            content += piece
            if len(content) > limit_bytes:
                break
        return bytes(content)

    def _expanded(self) -> Iterator[bytes]:
        inflater, pending, output = isal_zlib.decompressobj(_WINDOW), b"", bytearray()
        while pending := pending or self._file.read(_COMPRESSED_BYTES):
            if inflater.eof:  # another member follows, or padding
                if not (pending := pending.lstrip(b"\0")):
                    continue
                inflater = isal_zlib.decompressobj(_WINDOW)
            try:
                output += inflater.decompress(pending)
            except isal_zlib.error:  # type: ignore[misc]  # its stub declares an instance
                self.damage = f"the gzip stream is corrupt by byte {self._file.tell():,}"
                break
            pending = inflater.unused_data if inflater.eof else b""
            if len(output) >= self._piece_bytes:
                yield bytes(output)
                output.clear()
        if not inflater.eof:
            self.damage = self.damage or "the gzip stream is cut off"
        yield bytes(output)
