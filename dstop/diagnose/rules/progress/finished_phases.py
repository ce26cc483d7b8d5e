"""Hands a rule each finished phase once, so that a long run is not gone through at every check."""

from collections.abc import Sequence

from dstop.timeline.epochs import Epochs
from dstop.timeline.phase import Phase


class FinishedPhases:
    def __init__(self) -> None:
        self._first: Phase | None = None
        self._taken: Phase | None = None  # the newest of those handed out

    def must_start_over(self, epochs: Epochs) -> bool:
        """History that is read late goes in front, and a trial run is dropped; then all phases come again."""
        first = epochs.phases[0] if epochs.phases else None
        if first is self._first:
            return False
        self._first, self._taken = first, None
        return True

    def take(self, epochs: Epochs) -> Sequence[Phase]:
        fresh: list[Phase] = []
        for phase in reversed(epochs.phases):
            if phase is self._taken:
                break
            if phase.finished or fresh:
                fresh.append(phase)
        if fresh:
            self._taken = fresh[0]
        return fresh[::-1]
