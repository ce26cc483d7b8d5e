"""GPU records for each tick, from a helper process that is never waited for."""

import select
import signal
import time
from typing import Any

import msgspec

from dstop.collect.gpu.process import HelperProcess
from dstop.collect.gpu.schedule import SHORTEST_PERIOD_S
from dstop.records import Record
from dstop.records.gpu import GpuInventory, GpuSample
from dstop.text import signal_name

SLOW_START_S = 1.5
# Without persistence mode, starting takes seconds for each idle card.
HUNG_START_S = 30.0
HUNG_S = 4.0
RESTART_AFTER_S = 30.0
RESTARTS = 3
MAX_JOB_PIDS = 8192  # so that a request fits its pipe

_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class GpuWatcher:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._period_s = interval_s + SHORTEST_PERIOD_S  # between readings, at most
        self._origin: float | None = None  # the monotonic time of t = 0
        self._inventory: dict[str, Any] = {}  # the fields of GpuInventory
        self._inventory_changed = False
        self._readings: list[Any] | None = None
        self._helper: HelperProcess | None = None
        self._restarts = 0
        self._restart_at: float | None = None
        self._start()

    def poll(self, t: float, job_pids: list[int]) -> list[Record]:
        now = time.monotonic()
        if self._origin is None:
            self._origin = now - t
        if self._restart_at is not None and now >= self._restart_at:
            self._start()
        self._receive()
        self._tell(job_pids)
        if self._helper and now > self._expected:
            self._judge_silence(now - self._expected)

        records: list[Record] = []
        if self._inventory_changed and "state" in self._inventory:
            records.append(msgspec.convert({"t": t, **self._inventory}, GpuInventory))
            self._inventory_changed = False
        if self._readings is not None:
            records.append(msgspec.convert({"t": t, "readings": self._readings}, GpuSample))
            self._readings = None
        return records

    def settle(self, timeout_s: float, job_pids: list[int]) -> None:
        """Wait until the next poll has the inventory and a first reading."""
        deadline = time.monotonic() + timeout_s
        self._tell(job_pids)
        while self._helper and not self._has_read and (left_s := deadline - time.monotonic()) > 0:
            replies = select.poll()
            replies.register(self._helper.replies, select.POLLIN)
            replies.poll(left_s * 1000)
            self._receive()

    def close(self) -> None:
        if self._helper:
            self._helper.close()
        self._helper = self._restart_at = None

    def _start(self) -> None:
        self._restart_at = None
        self._request: tuple[list[int], float, float | None] | None = None
        self._may_send = True
        self._has_read = False
        self._expected = time.monotonic()  # when the next reading should be here
        self._late_polls = 0
        try:
            self._helper = HelperProcess()
        except OSError as error:
            self._fail("failed", f"cannot start the process that reads the GPUs: {error.strerror}")

    def _tell(self, job_pids: list[int]) -> None:
        """Only after a change, and once between readings, so that requests cannot pile up behind a hung call."""
        request = (job_pids[:MAX_JOB_PIDS], self._interval_s, self._origin)
        if self._helper and self._may_send and request != self._request:
            self._helper.send(request)
            self._request, self._may_send = request, False

    def _receive(self) -> None:
        if self._helper is None:
            return
        try:
            messages = self._helper.receive()
        except EOFError:
            if (status := self._helper.status()) is not None:
                self._explain_end(status)
            return
        for message in messages:
            if isinstance(message, tuple):
                self._take_readings(*message)
            elif message.get("state", "ok") == "ok":
                self._update(**message)
            else:
                self._fail(message["state"], message["reason"])

    def _take_readings(self, taken: float, readings: list[Any]) -> None:
        now = time.monotonic()
        self._expected = now + self._period_s
        self._may_send, self._has_read, self._late_polls = True, True, 0
        # Old ones wait in the pipe after dstop has been suspended.
        self._readings = readings if now - taken < self._period_s + HUNG_S else None
        if self._inventory["state"] != "ok":
            self._update(state="ok", reason=None)

    def _judge_silence(self, late_s: float) -> None:
        # One late poll proves nothing: dstop and its helper may both have been suspended or swapped out.
        self._late_polls += 1
        if late_s > (HUNG_S if self._has_read else HUNG_START_S) and self._late_polls > 2:
            self._update(state="hung", reason="the NVIDIA driver hangs: a call to it does not return")
        elif late_s > SLOW_START_S and not self._has_read:
            self._update(state="waiting", reason="the NVIDIA driver has not answered yet: it is slow or hung")

    def _update(self, **fields: Any) -> None:
        inventory = self._inventory | fields
        self._inventory_changed |= inventory != self._inventory
        self._inventory = inventory

    def _explain_end(self, status: int) -> None:
        if -status in _CRASH_SIGNALS:
            self._fail("crashed", f"the NVIDIA library crashed ({signal_name(-status)})")
        elif status >= 0:
            self._fail("failed", f"the process that reads the GPUs ended with status {status}")
        else:
            self._fail("failed", "the process that reads the GPUs was killed")

    def _fail(self, state: str, reason: str) -> None:
        self.close()
        self._update(state=state, reason=reason)
        if state in ("crashed", "failed") and self._restarts < RESTARTS:
            self._restarts += 1
            self._restart_at = time.monotonic() + RESTART_AFTER_S
