"""The run as epochs and phases: rates, comparisons and time to go."""

from dstop.records.progress import Plan, Progress, ProgressSource, Usage
from dstop.timeline.figures import Figures
from dstop.timeline.phase import EpochRow, Phase, Slowdown


class Epochs:
    def __init__(self) -> None:
        self.source: ProgressSource | None = None
        self.plan: Plan | None = None
        self.phases: list[Phase] = []  # oldest first, the unfinished one included
        self.total_epochs: int | None = None
        self.advanced_t: float | None = None  # when a step or a new phase was last seen
        self.steps_per_s: float | None = None  # recent; falls towards zero in a stall
        self.samples_per_s: float | None = None
        self.reference: Phase | None = None  # the best earlier phase like the current one
        self.reference_steps_per_s: float | None = None  # its rate at the current step
        self.seconds_left: float | None = None  # in the current phase
        self.revision = 0  # rises whenever rows() would give something else

    @property
    def current(self) -> Phase | None:
        return self.phases[-1] if self.phases else None

    def add(self, progress: Progress) -> None:
        phase = self.current
        key = (progress.phase, progress.epoch, progress.dataset)
        if phase is None or (phase.kind, phase.epoch, phase.dataset) != key:
            if phase:
                phase.finished, phase.ended_t = True, progress.t
            phase = Phase(*key, began_t=progress.t)
            self.phases.append(phase)
        if progress.step != phase.steps:
            self.advanced_t = progress.t
        phase.steps, phase.total, phase.elapsed_s = progress.step, progress.total, progress.elapsed_s
        phase.loss = float(progress.broken_loss) if progress.broken_loss else progress.loss
        phase.finished = progress.done
        self.total_epochs = progress.epochs or self.total_epochs
        self.steps_per_s = phase.steps_per_s
        self.revision += 1

    def tick(self, t: float, seconds: float, figures: Figures, gpu_count: int) -> None:
        """Let `seconds` pass up to `t`: update the rates, and charge `figures` to the current phase."""
        if phase := self.current:
            watched_s = seconds + (phase.usage.watched_s if phase.usage else 0)
            phase.usage = Usage(watched_s, figures.gpu_percent, figures.system_cores, figures.resident_bytes)

    def phase_at(self, t: float) -> Phase | None:
        return next((p for p in reversed(self.phases) if p.began_t is not None and p.began_t <= t), None)

    def slowdown(self, phase: Phase) -> Slowdown | None:
        like = [p for p in self.phases if p is not phase and p.kind == phase.kind and p.finished and p.steps_per_s]
        if not like or not phase.finished or not phase.steps_per_s:
            return None
        best = max(like, key=lambda p: p.steps_per_s or 0)
        return Slowdown((best.steps_per_s or 0) / phase.steps_per_s, best)

    def seconds_for(self, phase: Phase, first_step: int, last_step: int) -> float | None:
        """How long these steps of a phase took."""
        return (last_step - first_step) / phase.steps_per_s if phase.steps_per_s else None

    def rows(self, last: int | None = None) -> list[EpochRow]:
        """The epoch table, oldest first; with `last`, only that many of its newest rows."""
        rows = []
        for epoch in dict.fromkeys(phase.epoch for phase in self.phases):
            kinds = {phase.kind: phase for phase in self.phases if phase.epoch == epoch}
            train, dev = kinds.get("train"), kinds.get("validation")
            slowdowns = (self.slowdown(train) if train else None, self.slowdown(dev) if dev else None)
            rows.append(EpochRow(epoch, train, dev, *slowdowns, train.usage if train else None, kinds.get("test")))
        return rows[-last:] if last else rows

    def loss_curve(self, kind: str = "train") -> list[tuple[float, float]]:
        """Finite losses over the whole run as (position in epochs, loss), a few hundred points at most."""
        phases = [phase for phase in self.phases if phase.kind == kind]
        return [((p.epoch or 0) + 1.0, p.loss) for p in phases if p.loss is not None and p.loss - p.loss == 0]

    def restate(self, before_t: float) -> list[Progress]:
        """Records that stand in for all the progress and usage before `before_t`, in a file that starts there."""
        return [
            Progress(None, p.kind, p.epoch, p.steps, p.total, p.elapsed_s, dataset=p.dataset, done=True, usage=p.usage)
            for p in self.phases
            if p.finished and (p.ended_t is None or p.ended_t < before_t)
        ]
