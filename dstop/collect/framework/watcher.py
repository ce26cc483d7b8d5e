"""Follows the job's framework without ever holding up the sampling thread."""

import threading

from msgspec.structs import replace

from dstop.collect.framework.survey import Survey
from dstop.records import Record
from dstop.records.framework import Framework

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 60.0
PAUSE_PER_QUIET_SECOND = 0.5  # a job that is starting keeps changing, and so is looked at often


class FrameworkWatcher:
    def __init__(self) -> None:
        self._survey = Survey()
        self._looking: threading.Thread | None = None
        self._seen: Framework | None = None  # written by that thread
        self._told: Framework | None = None
        self._changed_t = self._due_t = 0.0

    def poll(self, t: float, job_pids: list[int]) -> list[Record]:
        """What the last look found, if it is news."""
        records: list[Record] = []
        if (seen := self._seen) is not None and seen != self._told:
            self._told, self._changed_t, self._due_t = seen, t, t + SHORTEST_PAUSE_S
            records.append(replace(seen, t=t))
        if t >= self._due_t and job_pids and not (self._looking and self._looking.is_alive()):
            pause = PAUSE_PER_QUIET_SECOND * (t - self._changed_t)
            self._due_t = t + min(max(pause, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)
            self._looking = threading.Thread(target=self._look, args=(list(job_pids),), name="framework", daemon=True)
            self._looking.start()
        return records

    def settle(self, timeout_s: float) -> None:
        """Wait until the next poll has the result of the look that is under way."""
        if self._looking:
            self._looking.join(timeout_s)

    def close(self) -> None:
        """A look that hangs on the job's lock or on a dead mount is left behind."""
        self._due_t = float("inf")

    def _look(self, pids: list[int]) -> None:
        self._seen = self._survey.take(pids) or self._seen
