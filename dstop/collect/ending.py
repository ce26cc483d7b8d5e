"""When the job has ended, and which exit speaks for it."""

from collections import deque

from dstop.collect.exits import Exit

RECENT_S = 15.0  # a wrapper ends soon after the trainer, unless it has more to do
ORDINARY_SIGNALS = ("SIGTERM", "SIGPIPE")  # pools end their workers this way


class Ending:
    """The principals are the roots, and the lead: the topmost process below any wrappers."""

    def __init__(self) -> None:
        self._exits: deque[tuple[float, bool, Exit]] = deque(maxlen=64)
        self._killed: list[Exit] = []

    def add(self, t: float, ended: Exit, *, is_root: bool, is_lead: bool) -> None:
        if is_root or is_lead:
            self._exits.append((t, is_lead, ended))
        if ended.signal and (is_lead or ended.signal not in ORDINARY_SIGNALS):
            self._killed.append(ended)

    def take_killed(self) -> list[Exit]:
        killed, self._killed = self._killed, []
        return killed

    def outcome(self) -> Exit | None:
        """A wrapper may hide the trainer's failure, or turn its signal into a code; so a failure comes first."""
        if not self._exits:
            return None
        last_t, _, last = self._exits[-1]
        failures = [(is_lead, ended) for t, is_lead, ended in self._exits if ended.status and last_t - t <= RECENT_S]
        return max(failures, key=lambda failure: (failure[0], failure[1].signal is not None))[1] if failures else last
