"""Writing one part: a gzip member that can be read after every batch of lines."""

import struct
import zlib
from collections.abc import Iterable

import msgspec

from dstop.recording.format import SIGNATURE, VERSION, Check, Header

CHECK_EVERY_BATCHES = 10
_LAST_BLOCK = b"\x03\x00"  # empty, and marked as the last


class Deflater:
    """The gzip framing is written here, because `ending` must leave the compressor able to go on."""

    def __init__(self) -> None:
        self.text_bytes = 0
        self._crc = 0
        self._batches = 0
        # A batch is small, so a small hash table compresses as well and touches less memory.
        self._compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, memLevel=6)

    def add(self, lines: Iterable[bytes]) -> bytes:
        """The bytes to append to the file."""
        first = self._batches == 0
        if first:
            lines = [msgspec.json.encode(Header(VERSION)), *lines]
        text = b"\n".join([*lines, b""])
        if self._batches % CHECK_EVERY_BATCHES == 0:
            text += msgspec.json.encode(Check(zlib.crc32(text, self._crc))) + b"\n"
        self._batches += 1
        self._crc = zlib.crc32(text, self._crc)
        self.text_bytes += len(text)
        data = self._compressor.compress(text) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
        return SIGNATURE + data if first else data

    def ending(self) -> bytes:
        """The bytes that would complete the member as it is now."""
        return _LAST_BLOCK + struct.pack("<II", self._crc, self.text_bytes)
