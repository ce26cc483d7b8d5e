"""Context switches and run-queue waits, at a cost that does not grow with the number of threads."""

import time
from collections.abc import Sequence

from dstop._ext.threads import Threads
from dstop.records.sample import TICKS_PER_SECOND, Sample

# Shares of one core to spend: these counters matter only once something else looks wrong.
CALM_SHARE, STRAINED_SHARE = 0.00003, 0.0015
SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 0.95, 30.0
HIGH_SYSTEM_CORES, HIGH_SYSTEM_SHARE = 0.15, 0.15
HIGH_CPU_PRESSURE, FULL_HOST = 0.1, 0.9

Counts = tuple[int | None, int | None, int | None]


class Switches:
    """Between measurements the counters advance at the last measured rates, so any two samples give a fair rate."""

    def __init__(self) -> None:
        self._threads = Threads()
        self._rates: list[float | None] = [None, None, None]
        self._totals = [0.0, 0.0, 0.0]
        self._t = self._measured_t = self._cost_s = 0.0
        self._measurements = 0
        self._strained = self._measured_strained = False
        self._earlier: Sample | None = None

    def advance(self, t: float, pids: Sequence[int]) -> Counts:
        """Voluntary switches, involuntary switches and ms of waiting."""
        share = STRAINED_SHARE if self._strained or self._measured_strained else CALM_SHARE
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
            self._strained = _is_strained(self._earlier, sample)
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
        self._measured_t, self._measured_strained = t, self._strained
        self._measurements += 1


def _is_strained(before: Sample, now: Sample) -> bool:
    """The job spends much time in the kernel, or there are signs of a queue for the cores."""
    seconds = now.t - before.t
    ticks = seconds * TICKS_PER_SECOND
    system = now.job.system_ticks - before.job.system_ticks
    if system >= max(HIGH_SYSTEM_CORES * ticks, HIGH_SYSTEM_SHARE * (now.job.user_ticks - before.job.user_ticks)):
        return True
    old, new = before.host, now.host
    if old.pressure.cpu_ms is not None and new.pressure.cpu_ms is not None:
        return new.pressure.cpu_ms - old.pressure.cpu_ms >= HIGH_CPU_PRESSURE * seconds * 1000
    busy = new.user_ticks + new.system_ticks - old.user_ticks - old.system_ticks
    return busy >= FULL_HOST * len(new.core_system_ticks) * ticks
