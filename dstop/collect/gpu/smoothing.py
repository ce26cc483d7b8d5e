"""Per-process utilisation that can be relied on, from the driver's samples."""

from collections import deque

READINGS = 4
BUSY_PERCENT = 10


class Smoother:
    """Each of the driver's samples credits a single process, so on a shared card one second is only an estimate."""

    def __init__(self) -> None:
        self._window: deque[dict[int, int] | None] = deque(maxlen=READINGS)
        self._blind = False

    def add(self, samples: dict[int, int] | None, card_percent: int | None) -> dict[int, int] | None:
        """Percent by pid, or None where the samples do not explain the card's load."""
        if samples is not None:
            samples = {pid: percent for pid, percent in samples.items() if percent}
            if not samples and (card_percent or 0) >= BUSY_PERCENT:
                samples = None
        self._window.append(samples)
        known = [reading for reading in self._window if reading is not None]
        pids = {pid for reading in known for pid in reading}

        # A driver that never gives samples is not believed when the card is idle either: knowing only the zeros
        # would make a busy job's mean 0%.
        if pids:
            self._blind = False
        elif samples is None:
            self._blind = True
        if self._blind:
            return None
        if len(pids) <= 1:
            return samples
        return {pid: round(sum(reading.get(pid, 0) for reading in known) / len(known)) for pid in sorted(pids)}
