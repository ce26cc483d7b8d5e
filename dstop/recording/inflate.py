"""The text of a recording, from bytes that may be cut, damaged, still growing, unpacked or packed anew."""

import re
import zlib
from collections.abc import Iterator
from enum import Enum, auto
from typing import BinaryIO

from dstop.recording.format import SIGNATURE

GZIP_WBITS = 16 + zlib.MAX_WBITS
PIECE_BYTES = 4096  # deflate expands 1,032 times at most, so this bounds what one call can give
MOST_HELD_BYTES = 8 * 2**20  # more than the writer puts in a part
_SALVAGE_STEP = 16
_CHECK_LINE = re.compile(rb'^\{"type":"check","crc":(\d{1,10})\}\n', re.MULTILINE)
_SIGNATURE_STARTS = tuple(SIGNATURE[:length] for length in range(1, len(SIGNATURE)))


class Mark(Enum):
    DAMAGE = auto()  # text is missing here
    END_OF_FILE = auto()  # for now


class _Member:
    """A gzip member. Damaged data can inflate to plausible text, so a part is held back until a CRC speaks for it."""

    def __init__(self, is_part: bool) -> None:
        self.broken = False
        self.inflater = zlib.decompressobj(GZIP_WBITS)
        self._is_part = is_part
        self._held = bytearray()
        self._crc = 0  # of what was released

    def feed(self, data: bytes) -> bytes:
        before = self.inflater.copy()
        try:
            self._held += self.inflater.decompress(data)
        except zlib.error:
            self._hold_up_to_error(before, data)
            return self.abandon()
        if len(self._held) > MOST_HELD_BYTES:
            self._is_part = False
        return self._release(len(self._held)) if self.inflater.eof or not self._is_part else b""

    def pause(self) -> bytes:
        """The file ends here, so its last lines have no check yet. They pass unless an earlier check fails."""
        sound_length, self.broken = self._check()
        return self._release(sound_length if self.broken else self._held.rfind(b"\n") + 1)

    def abandon(self) -> bytes:
        self.broken = True
        return self._release(self._check()[0] if self._is_part else len(self._held))

    def _hold_up_to_error(self, inflater: "zlib._Decompress", data: bytes) -> None:
        """zlib drops all the output of a call that fails, so go over `data` again in small steps."""
        for start in range(0, len(data), _SALVAGE_STEP):
            try:
                self._held += inflater.decompress(data[start : start + _SALVAGE_STEP])
            except zlib.error:
                return

    def _check(self) -> tuple[int, bool]:
        """How much of the held text its check lines vouch for, and whether one of them failed."""
        crc, sound_length = self._crc, 0
        for check in _CHECK_LINE.finditer(self._held):
            crc = zlib.crc32(self._held[sound_length : check.start()], crc)
            if crc != int(check[1]):
                return sound_length, True
            crc, sound_length = zlib.crc32(check[0], crc), check.end()
        return sound_length, False

    def _release(self, length: int) -> bytes:
        text = bytes(self._held[:length])
        del self._held[:length]
        if self._is_part and not self.inflater.eof:
            self._crc = zlib.crc32(text, self._crc)
        return text


class Inflater:
    """Iterating never ends: it gives END_OF_FILE whenever the stream has no more, and may then be asked again."""

    def __init__(self, stream: BinaryIO) -> None:
        self.bytes_read = 0
        self._stream = stream
        self._member: _Member | None = None

    def __iter__(self) -> Iterator[bytes | Mark]:
        piece = self._read()
        is_plain = piece.startswith(b"{") and b"\x00" not in piece[: len(SIGNATURE)]
        while True:
            if not piece:
                yield from self._pause()
            elif is_plain:
                yield piece
            else:
                continued, *begun = piece.split(SIGNATURE)
                for data in (continued, *(SIGNATURE + part for part in begun)):
                    yield from self._inflate(data)
            piece = self._read()

    def _read(self) -> bytes:
        piece = self._stream.read(PIECE_BYTES)
        if piece.endswith(_SIGNATURE_STARTS):
            piece += self._stream.read(len(SIGNATURE))
        self.bytes_read += len(piece)
        return piece

    def _pause(self) -> Iterator[bytes | Mark]:
        if self._member and not self._member.broken:
            yield self._member.pause()
            if self._member.broken:
                yield Mark.DAMAGE
        yield Mark.END_OF_FILE

    def _inflate(self, data: bytes) -> Iterator[bytes | Mark]:
        if data.startswith(SIGNATURE):
            if self._member and not self._member.broken:
                yield self._member.abandon()
                yield Mark.DAMAGE
            self._member = _Member(is_part=True)
        while data:
            member = self._member = self._member or _Member(is_part=False)
            if member.broken:
                return
            yield member.feed(data)
            if member.broken:
                yield Mark.DAMAGE
                return
            data = member.inflater.unused_data
            if member.inflater.eof:
                self._member = None
