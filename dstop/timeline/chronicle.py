"""Which phase each progress record belongs to, and when phases begin and end."""

from dstop.records.progress import Progress
from dstop.timeline.ledger import Ledger
from dstop.timeline.phase import Phase

# A trial comes first. A file that claimed one at every turn must not cost a pass over all phases each time.
_MOST_TO_REBUILD = 100


class Chronicle:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.current: Phase | None = None  # the phase that last moved
        self._moved_t: float | None = None

    def add(self, news: Progress) -> tuple[Phase, bool]:
        """The record's phase, and whether it is new or its count moved on."""
        found = self.ledger.find(news)
        phase = found or self._begin(news)
        was_estimated = phase.estimated
        advanced = phase.take(news)
        at = None if news.t is None else news.t - news.late_s
        if found is None and at is not None:
            self._set_began(phase, at)
        if advanced and not was_estimated and phase.finished and self._can_resume(phase, news):
            phase.finished, phase.ended_t = False, None
        if advanced and phase is not self.current and not phase.finished:
            if self.current and self.current.kind != "train":
                self._finish(self.current, self._moved_t)
            self.current = phase
        if news.done or self._is_at_end(phase):
            self._finish(phase, at)
        elif phase.finished:
            self.ledger.enter(phase)  # with figures that came late
        moved = advanced or found is None
        if moved and phase is self.current:
            self._moved_t = at
        return phase, moved

    def discard_run(self) -> None:
        ledger = self.ledger
        if len(ledger.phases) > _MOST_TO_REBUILD:
            return
        ledger.rebuild([phase for phase in ledger.phases if phase.run != ledger.run], keep_places=True)
        self.current = ledger.phases[-1] if ledger.phases else None

    def _begin(self, news: Progress) -> Phase:
        ledger = self.ledger
        phase = Phase(news.phase, ledger.epoch_of(news), news.dataset, run=ledger.run + (news.begins == "run"))
        if news.t is not None and news.elapsed_s is None:
            at = news.t - news.late_s
            if not news.step and not news.done:
                phase.start_clock(at)
            # Steps that were seen together with the end of the phase before began at a time that nobody knows.
            elif self._moved_t is not None and (self._moved_t < at if news.step else news.phase == "train"):
                phase.start_clock(self._moved_t)
                phase.may_open_with_pause = True

        for earlier in (self.current, *ledger.by_kind["train"][-1:]):
            if earlier and not earlier.finished and not _is_interrupted(earlier, phase):
                self._finish(earlier, self._moved_t)
        ledger.append(phase)
        self.current = phase
        return phase

    def _set_began(self, phase: Phase, at: float) -> None:
        began_t = phase.clock_t if phase.clock_t is not None else at
        before = self.ledger.phases[-2].began_t if len(self.ledger.phases) > 1 else None
        phase.began_t = began_t if before is None else max(began_t, before)

    def _can_resume(self, phase: Phase, news: Progress) -> bool:
        """Training goes on after a validation in mid-epoch, and an epoch can be longer than the last."""
        if news.done or (news.late_s and news.elapsed_s is not None):
            return False
        return phase is self.current or (phase.kind == "train" and phase is self.ledger.by_kind["train"][-1])

    def _is_at_end(self, phase: Phase) -> bool:
        if not phase.steps or phase.estimated:
            return False
        if phase.printed_total:
            return phase.steps >= phase.printed_total
        peers = self.ledger.peers(phase)
        return peers is not None and phase.steps == peers.steps and not phase.warm_up

    def _finish(self, phase: Phase, at: float | None) -> None:
        if not phase.finished:
            phase.finished, phase.total = True, phase.printed_total
            if phase.began_t is not None:
                phase.ended_t = phase.began_t if at is None else max(at, phase.began_t)
        self.ledger.enter(phase)


def _is_interrupted(earlier: Phase, new: Phase) -> bool:
    """Whether `new` is a validation in the middle of a training phase."""
    if (earlier.kind, earlier.run, earlier.epoch) != ("train", new.run, new.epoch) or new.kind != "validation":
        return False
    return earlier.printed_total is not None and (earlier.steps or 0) < earlier.printed_total
