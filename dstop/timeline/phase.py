"""One phase of one epoch, and the table that is made of them."""

from dataclasses import dataclass

from dstop.records.progress import PhaseKind, Usage


@dataclass(slots=True, eq=False)
class Phase:
    kind: PhaseKind
    epoch: int | None
    dataset: str | None = None
    steps: int | None = None
    total: int | None = None
    elapsed_s: float | None = None
    loss: float | None = None  # may be NaN or infinite
    finished: bool = False
    estimated: bool = False
    began_t: float | None = None  # None: it lay wholly before dstop attached
    ended_t: float | None = None
    usage: Usage | None = None

    @property
    def steps_per_s(self) -> float | None:
        return self.steps / self.elapsed_s if self.steps and self.elapsed_s else None


@dataclass(frozen=True, slots=True)
class Slowdown:
    """Time taken over the same steps, against the best like phase of another epoch: 2.0 is twice as slow."""

    ratio: float
    best: Phase


@dataclass(frozen=True, slots=True)
class EpochRow:
    """A row of the epoch table. Several dev sets are summed into one validation phase."""

    epoch: int | None
    train: Phase | None
    validation: Phase | None
    train_slowdown: Slowdown | None
    validation_slowdown: Slowdown | None
    usage: Usage | None
    test: Phase | None = None
