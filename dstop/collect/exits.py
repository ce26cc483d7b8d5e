"""How processes that are not our children ended, by every means that the machine allows."""

import contextlib
import os
import select
import time
from typing import NamedTuple

from dstop._ext import exits
from dstop.collect.connector import Connector
from dstop.text import signal_name

PROBE_CODE = 42
PATIENCE_S, RETRY_S = 0.2, 0.002  # a status can come a moment after the end


class Exit(NamedTuple):
    pid: int
    status: int | None = None  # as from wait(2)
    method: str | None = None

    @property
    def code(self) -> int | None:
        return None if self.status is None or self.status & 0x7F else self.status >> 8 & 0xFF

    @property
    def signal(self) -> str | None:
        number = (self.status or 0) & 0x7F
        return signal_name(number) if number else None


class Exits:
    """What works is found by trying it on a child, since the kernel's version does not tell."""

    def __init__(self, descriptors: int) -> None:
        self.has_pidfd = False  # tells when, not how
        self.has_pidfd_status = False
        self._descriptors = descriptors
        self._pidfds: dict[int, int] = {}
        self._announced: dict[int, int | None] = {}  # by the connector, for each pid that is followed
        self._ending = select.epoll()
        self.descriptor = self._ending.fileno()  # readable when `take_ended` has something
        self._connector: Connector | None = None
        with contextlib.suppress(OSError):
            self._probe_pidfd()
        if not self.has_pidfd_status:
            with contextlib.suppress(OSError):
                self._probe_connector()
        # Whether a status can be had without a race against the parent.
        self.is_sure = self.has_pidfd_status or self._connector is not None

    def follow(self, pid: int) -> None:
        self._announced[pid] = None
        if self.has_pidfd and len(self._pidfds) < self._descriptors and (pidfd := exits.open_pidfd(pid)) is not None:
            self._pidfds[pid] = pidfd
            self._ending.register(pidfd, select.EPOLLIN | select.EPOLLONESHOT)

    def forget(self, pid: int) -> None:
        self._announced.pop(pid, None)
        if pid in self._pidfds:
            os.close(self._pidfds.pop(pid))

    def take_ended(self) -> list[int]:
        ready = {pidfd for pidfd, _ in self._ending.poll(0)}
        return [pid for pid, pidfd in self._pidfds.items() if pidfd in ready]

    def listen(self) -> None:
        for pid, status in self._connector.drain() if self._connector else ():
            if self._announced.get(pid, 0) is None:
                self._announced[pid] = status

    def conclude(self, pid: int, seen_in_stat: int | None, *, patient: bool) -> Exit:
        """Call once, when the process has ended."""
        deadline = time.monotonic() + (PATIENCE_S if patient and self.is_sure and seen_in_stat is None else 0)
        while (result := self._ask(pid)) is None and time.monotonic() < deadline:
            time.sleep(RETRY_S)
        self.forget(pid)
        return result or Exit(pid, seen_in_stat, None if seen_in_stat is None else "stat")

    def close(self) -> None:
        for pid in list(self._pidfds):
            self.forget(pid)
        self._ending.close()
        if self._connector:
            self._connector.close()
            self._connector = None

    def _ask(self, pid: int) -> Exit | None:
        if pid in self._pidfds and (status := exits.pidfd_status(self._pidfds[pid])) is not None:
            return Exit(pid, status, "pidfd")
        self.listen()
        status = self._announced.get(pid)
        return None if status is None else Exit(pid, status, "connector")

    def _probe_pidfd(self) -> None:
        child = exits.start_exiting_child(PROBE_CODE)
        pidfd = exits.open_pidfd(child)
        _reap(child)
        if pidfd is None:
            # With SIGCHLD ignored the child is gone too soon.
            pidfd = exits.open_pidfd(os.getpid())
        if pidfd is not None:
            self.has_pidfd = True
            self.has_pidfd_status = exits.pidfd_status(pidfd) == PROBE_CODE << 8
            os.close(pidfd)

    def _probe_connector(self) -> None:
        self._connector = Connector()
        heard = False
        try:
            child = exits.start_exiting_child(PROBE_CODE)
            _reap(child)
            for _ in range(10):  # the message is sent just after the parent is woken
                if heard := (child, PROBE_CODE << 8) in self._connector.drain():
                    break
                time.sleep(RETRY_S)
        finally:
            if not heard:
                self._connector.close()
                self._connector = None


def _reap(child: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
