"""Messages between dstop and its helper, over pipes: a length, then marshalled data."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LENGTH_BYTES = 4


def encode(message: Any) -> bytes:
    data = marshal.dumps(message)
    return len(data).to_bytes(_LENGTH_BYTES, "little") + data


class Receiver:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._pending = b""

    def receive(self) -> list[Any]:
        """The messages that one read completes. Raises EOFError when the other side has gone."""
        try:
            data = os.read(self.descriptor, 65536)
        except BlockingIOError:
            return []
        if not data:
            raise EOFError
        self._pending += data
        messages = []
        while len(self._pending) >= (end := _LENGTH_BYTES + int.from_bytes(self._pending[:_LENGTH_BYTES], "little")):
            messages.append(marshal.loads(self._pending[_LENGTH_BYTES:end]))
            self._pending = self._pending[end:]
        return messages
