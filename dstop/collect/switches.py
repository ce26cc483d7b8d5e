"""Context switches and run-queue waits, at a cost that does not grow with the number of threads."""

import time
from collections.abc import Sequence

from dstop._ext.threads import Threads
from dstop.records.sample import TICKS_PER_SECOND, Sample

# Shares of one core to spend: the rates are worth measuring anew mostly when the job's load has changed.
STEADY_SHARE, CHANGING_SHARE = 0.00003, 0.001
SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 0.95, 30.0
CHANGE = 0.2  # in cores of sys time or in the share of time with a queue for the cores, and at least half as much again

Counts = tuple[int | None, int | None, int | None]


class Switches:
    """Between measurements the counters advance at the last measured rates, so any two samples give a fair rate."""

    def __init__(self) -> None:
        self._threads = Threads()
        self._rates: list[float | None] = [None, None, None]
        self._totals = [0.0, 0.0, 0.0]
        self._t = self._measured_t = self._cost_s = 0.0
        self._measurements = 0
        self._earlier: Sample | None = None
        self._load = (0.0, 0.0)
        self._hurried = 0  # measurements still to be made soon

    def advance(self, t: float, pids: Sequence[int]) -> Counts:
        """Voluntary switches, involuntary switches and ms of waiting."""
        share = CHANGING_SHARE if self._hurried else STEADY_SHARE
        period_s = min(max(self._cost_s / share, SHORTEST_PERIOD_S), LONGEST_PERIOD_S)
        if self._measurements < 2 or t - self._measured_t >= period_s:
            self._measure(t, pids)
        counts: list[int | None] = []
        for index, rate in enumerate(self._rates):
            self._totals[index] += (rate or 0.0) * max(t - self._t, 0.0)
            counts.append(None if rate is None else round(self._totals[index]))
        self._t = t
        return counts[0], counts[1], counts[2]

    def observe(self, sample: Sample) -> None:
        if self._earlier is None:
            self._earlier = sample
        elif sample.t - self._earlier.t >= SHORTEST_PERIOD_S:
            load = _load(self._earlier, sample)
            if any(map(_differs, load, self._load)):
                # The next measurement spans the change, so only the one after it gives the new rates.
                self._load, self._hurried = load, 2
            self._earlier = sample

    def close(self) -> None:
        self._threads.close()

    def _measure(self, t: float, pids: Sequence[int]) -> None:
        began_s = time.thread_time()
        rises = self._threads.measure(pids)
        self._cost_s = time.thread_time() - began_s
        # The first rises are each thread's whole past.
        per_second = 1 / max(t - self._measured_t, 0.001) if self._measurements else 0.0
        self._rates = [None if rise is None else rise * per_second for rise in rises]
        self._measured_t, self._hurried = t, max(self._hurried - 1, 0)
        self._measurements += 1


def _load(before: Sample, now: Sample) -> tuple[float, float]:
    """The job's sys time in cores, and how crowded the machine's cores are, from 0 to 1."""
    seconds = now.t - before.t
    ticks = seconds * TICKS_PER_SECOND
    old, new = before.host, now.host
    if old.pressure.cpu_ms is not None and new.pressure.cpu_ms is not None:
        crowding = (new.pressure.cpu_ms - old.pressure.cpu_ms) / 1000 / seconds
    else:
        busy = new.user_ticks + new.system_ticks - old.user_ticks - old.system_ticks
        crowding = busy / ticks / max(len(new.core_system_ticks), 1)
    return (now.job.system_ticks - before.job.system_ticks) / ticks, crowding


def _differs(one: float, other: float) -> bool:
    return abs(one - other) > max(CHANGE, min(one, other) / 2)
