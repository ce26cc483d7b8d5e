"""The kernel's process connector, which tells its listeners how every process ended."""

import contextlib
import errno
import struct
from _socket import AF_NETLINK, SO_RCVBUF, SOCK_DGRAM, SOL_SOCKET, socket  # `socket` itself costs 0.5 MiB more
from collections.abc import Iterator

from dstop._ext import exits

NETLINK_CONNECTOR, PROC_GROUP, NLMSG_DONE = 11, 1, 3
LISTEN, IGNORE = 1, 2
BUFFER_BYTES = 1 << 20


class Connector:
    """Raises OSError where it is refused. Some kernels refuse silently, so try it on a child before trusting it."""

    def __init__(self) -> None:
        self._socket = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_CONNECTOR)
        try:
            self._socket.setblocking(False)
            self._socket.setsockopt(SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES)
            exits.pass_only_exits(self._socket.fileno())
            self._socket.bind((0, PROC_GROUP))
            self._send(LISTEN)
        except OSError:
            self._socket.close()
            raise

    def drain(self) -> Iterator[tuple[int, int]]:
        """The pid and wait status of each process that ended since the last call."""
        while True:
            try:
                message = self._socket.recv(256)
            except OSError as error:
                if error.errno == errno.ENOBUFS:  # some were lost; the rest are still there
                    continue
                return
            if len(message) >= exits.STATUS_AT + 4:
                yield struct.unpack_from("=ii", message, exits.PROCESS_AT)

    def close(self) -> None:
        # Old kernels go on writing messages until every listener has said that it is done.
        with contextlib.suppress(OSError):
            self._send(IGNORE)
        self._socket.close()

    def _send(self, operation: int) -> None:
        payload = struct.pack("=IIIIHHI", PROC_GROUP, 1, 0, 0, 4, 0, operation)
        self._socket.send(struct.pack("=IHHII", 16 + len(payload), NLMSG_DONE, 0, 0, 0) + payload)
