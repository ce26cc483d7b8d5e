"""The speed of two runs over the same work.

An epoch slows as its clips grow longer, and the first one fills caches, so only the same part of the same epochs is a
fair comparison. Where the batch size changed, "the same part" is the same samples, not the same step numbers.
"""

from dataclasses import dataclass

from dstop.timeline.phase import Phase
from dstop.timeline.timeline import Timeline


@dataclass
class Stretch:
    samples_per_step: int | None
    steps: int = 0
    seconds: float = 0.0

    @property
    def steps_per_s(self) -> float | None:
        return self.steps / self.seconds if self.seconds else None

    @property
    def samples_per_s(self) -> float | None:
        return self.steps * self.samples_per_step / self.seconds if self.seconds and self.samples_per_step else None


def like_stretches(a: Timeline, b: Timeline) -> tuple[Stretch, Stretch]:
    """The two stretches cover the same work, so their seconds compare directly."""
    first, second = Stretch(_samples_per_step(a)), Stretch(_samples_per_step(b))
    for phase_a, phase_b in _paired_phases(a, b):
        b_per_a = _steps_of_b_per_step_of_a(phase_a, phase_b, first, second)
        steps_a = int(min(phase_a.steps or 0, (phase_b.steps or 0) / b_per_a) + 1e-6)
        steps_b = round(steps_a * b_per_a)
        seconds_a, seconds_b = a.epochs.seconds_for(phase_a, 0, steps_a), b.epochs.seconds_for(phase_b, 0, steps_b)
        if steps_a and steps_b and seconds_a and seconds_b:
            first.steps, first.seconds = first.steps + steps_a, first.seconds + seconds_a
            second.steps, second.seconds = second.steps + steps_b, second.seconds + seconds_b
    return first, second


def _samples_per_step(timeline: Timeline) -> int | None:
    epochs = timeline.epochs
    newest = next((phase for phase in reversed(epochs.phases) if phase.kind == "train"), None)
    return epochs.samples_per_step(newest) if newest else None


def _paired_phases(a: Timeline, b: Timeline) -> list[tuple[Phase, Phase]]:
    """Epochs with the same number; where the runs share none, as after a resume, their longest ones."""
    trained_a, trained_b = (
        {phase.epoch: phase for phase in run.epochs.phases if phase.kind == "train" and phase.steps_per_s}
        for run in (a, b)
    )
    pairs = [(phase, trained_b[epoch]) for epoch, phase in trained_a.items() if epoch in trained_b]
    if pairs or not trained_a or not trained_b:
        return pairs
    longest_a, longest_b = (max(reversed(run.values()), key=lambda p: p.steps or 0) for run in (trained_a, trained_b))
    return [(longest_a, longest_b)]


def _steps_of_b_per_step_of_a(a: Phase, b: Phase, first: Stretch, second: Stretch) -> float:
    if first.samples_per_step and second.samples_per_step:
        return first.samples_per_step / second.samples_per_step
    total_a, total_b = (phase.total or (phase.steps if phase.finished else None) for phase in (a, b))
    return total_b / total_a if total_a and total_b else 1.0
