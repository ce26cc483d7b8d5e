"""The epoch table's cells, for reports and for the screen."""

from collections.abc import Callable

from dstop import text
from dstop.timeline.phase import EpochRow, Phase, Slowdown

# Smaller differences are noise, and get no mark.
MARKED_RATIO = 1.5
# Output is held back in a buffer, or is in no format that dstop knows.
NO_STEPS_HINT = "if the trainer prints steps, try `python -u` or --progress-regex"


def _steps(phase: Phase | None) -> str:
    if phase is None or phase.steps is None:
        return text.UNKNOWN
    return f"~{phase.steps}" if phase.estimated else str(phase.steps)


def _time(phase: Phase | None) -> str:
    return text.clock(phase.elapsed_s if phase else None)


def _rate(phase: Phase | None) -> str:
    return text.rate(phase.steps_per_s if phase else None)


def _loss(phase: Phase | None) -> str:
    return text.loss(phase.loss if phase else None)


def _ratio(slowdown: Slowdown | None) -> str:
    if slowdown is None:
        return text.UNKNOWN
    if slowdown.is_best:
        return "best"
    mark = "▲ " if slowdown.ratio >= MARKED_RATIO else ""
    return f"{mark}{slowdown.ratio:.1f}×"


def _epoch(row: EpochRow) -> str:
    return text.UNKNOWN if row.epoch is None else str(row.epoch)


COLUMNS: tuple[tuple[str, Callable[[EpochRow], str]], ...] = (
    ("epoch", _epoch),
    ("steps", lambda row: _steps(row.train)),
    ("time", lambda row: _time(row.train)),
    ("steps/s", lambda row: _rate(row.train)),
    ("vs best", lambda row: _ratio(row.train_slowdown)),
    ("dev steps", lambda row: _steps(row.validation)),
    ("dev time", lambda row: _time(row.validation)),
    ("dev steps/s", lambda row: _rate(row.validation)),
    ("dev vs best", lambda row: _ratio(row.validation_slowdown)),
    ("loss", lambda row: _loss(row.train)),
    ("dev loss", lambda row: _loss(row.validation)),
    ("GPU", lambda row: text.percent(row.usage.gpu_percent if row.usage else None)),
    ("sys", lambda row: text.cores(row.usage.system_cores if row.usage else None)),
    ("peak memory", lambda row: text.size(row.usage.peak_resident_bytes if row.usage else None)),
)
