"""GPU records for each tick, from a helper process that is never waited for."""

import select
import signal
import time
from typing import Any

import msgspec

from dstop.collect.gpu.process import HelperProcess
from dstop.records import Record
from dstop.records.gpu import GpuInventory, GpuReading, GpuSample

LEAD_S = 0.15  # a reading is taken this long before the tick that collects it
SLOW_START_S = 1.5
# Without persistence mode, starting takes seconds for each idle card.
HUNG_START_S = 30.0
HUNG_S = 5.0
RESTART_AFTER_S = 30.0
RESTARTS = 3
MAX_JOB_PIDS = 8192  # so that a request fits its pipe

_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class GpuWatcher:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._inventory: dict[str, Any] = {}  # the fields of GpuInventory
        self._reported: dict[str, Any] = {}
        self._readings: list[Any] | None = None
        self._helper: HelperProcess | None = None
        self._restarts = 0
        self._restart_at: float | None = None
        self._start()

    def poll(self, t: float, job_pids: list[int]) -> list[Record]:
        now = time.monotonic()
        if self._restart_at is not None and now >= self._restart_at:
            self._start()
        self._receive()
        if self._helper and self._asked:
            self._judge_silence(now - self._due)
        else:
            self._ask(job_pids, now + self._interval_s - LEAD_S if self._answered else now)

        records: list[Record] = []
        if self._inventory != self._reported and "state" in self._inventory:
            self._reported = dict(self._inventory)
            records.append(msgspec.convert({"t": t, **self._inventory}, GpuInventory))
        if self._readings is not None:
            records.append(GpuSample(t, msgspec.convert(self._readings, tuple[GpuReading, ...])))
            self._readings = None
        return records

    def settle(self, timeout_s: float, job_pids: list[int]) -> None:
        """Wait until the next poll has the inventory and a first reading."""
        deadline = time.monotonic() + timeout_s
        if not self._asked:
            self._ask(job_pids, time.monotonic())
        while self._helper and not self._answered and (left_s := deadline - time.monotonic()) > 0:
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
        self._asked = self._answered = False
        self._due = time.monotonic()
        self._late_polls = 0
        try:
            self._helper = HelperProcess()
        except OSError as error:
            self._fail("failed", f"cannot start the process that reads the GPUs: {error.strerror}")

    def _ask(self, job_pids: list[int], due: float) -> None:
        if self._helper:
            self._helper.send((job_pids[:MAX_JOB_PIDS], due))
            self._asked, self._due, self._late_polls = True, due, 0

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
            if isinstance(message, list):
                self._readings, self._asked, self._answered = message, False, True
                if self._inventory["state"] != "ok":
                    self._inventory.update(state="ok", reason=None)
            elif message.get("state", "ok") == "ok":
                self._inventory.update(message)
            else:
                self._fail(message["state"], message["reason"])

    def _judge_silence(self, late_s: float) -> None:
        # One late poll proves nothing: dstop and its helper may both have been suspended or swapped out.
        self._late_polls += late_s > 0
        if late_s > (HUNG_S if self._answered else HUNG_START_S) and self._late_polls > 2:
            self._inventory.update(state="hung", reason="the NVIDIA driver hangs: a call to it does not return")
        elif late_s > SLOW_START_S and not self._answered:
            self._inventory.update(state="waiting", reason="the NVIDIA driver has not answered yet: it is slow or hung")

    def _explain_end(self, status: int) -> None:
        if -status in _CRASH_SIGNALS:
            self._fail("crashed", f"the NVIDIA library crashed ({signal.Signals(-status).name})")
        elif status >= 0:
            self._fail("failed", f"the process that reads the GPUs ended with status {status}")
        else:
            self._fail("failed", "the process that reads the GPUs was killed")

    def _fail(self, state: str, reason: str) -> None:
        self.close()
        self._inventory.update(state=state, reason=reason)
        if state in ("crashed", "failed") and self._restarts < RESTARTS:
            self._restarts += 1
            self._restart_at = time.monotonic() + RESTART_AFTER_S
