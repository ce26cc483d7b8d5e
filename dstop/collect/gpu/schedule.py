"""When the helper reads: just before dstop's ticks, so that it need not be woken by them."""

import select
import time
from collections.abc import Iterator

from dstop.collect.gpu.channel import Receiver

SHORTEST_PERIOD_S = 1.0
LEAD_S = 0.15
_ROUNDING_S = 1e-6


def schedule(requests: int) -> Iterator[list[int]]:
    """The job's pids, each time that a reading is due. The first is due as soon as they are known.

    A request holds the pids, dstop's interval, and the monotonic time of its first tick or None before that.
    """
    receiver = Receiver(requests)
    arrivals = select.poll()
    arrivals.register(requests, select.POLLIN)
    job_pids: list[int] = []
    interval_s, origin = SHORTEST_PERIOD_S, None
    last: float | None = None
    due: float | None = None
    while True:
        if not arrivals.poll(None if due is None else 1000 * max(0, due - time.monotonic())):
            yield job_pids
            last = due
        elif messages := receiver.receive():
            job_pids, interval_s, origin = messages[-1]
        else:
            continue
        due = time.monotonic() if last is None else _next_due(last, interval_s, origin)


def _next_due(last: float, interval_s: float, origin: float | None) -> float | None:
    if origin is None:
        return None
    earliest = max(last + SHORTEST_PERIOD_S - _ROUNDING_S, time.monotonic())
    return earliest + (origin - LEAD_S - earliest) % interval_s
