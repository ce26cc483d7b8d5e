"""What the rules about limits share."""

from dstop import text
from dstop.diagnose.rule import Rule
from dstop.diagnose.rules.depletion import Depletion
from dstop.diagnose.rules.situation import position
from dstop.diagnose.thresholds import limits
from dstop.records.finding import Finding
from dstop.records.sample import Resources
from dstop.timeline.timeline import Timeline

_LONGEST_QUOTE = 200


class LimitRule(Rule):
    period_s = 4.0
    clear_after_s = limits.CLEAR_AFTER_S

    def __init__(self) -> None:
        self._error: tuple[str, ...] = ()
        self._error_t = 0.0
        self._resources: Resources | None = None
        self._near: Finding | None = None

    @staticmethod
    def is_error(line: str) -> bool:
        raise NotImplementedError

    def reached(self, timeline: Timeline, evidence: tuple[str, ...]) -> Finding:
        raise NotImplementedError

    def near(self, timeline: Timeline, resources: Resources) -> Finding | None:
        """Asked once for each new reading."""
        raise NotImplementedError

    def read_line(self, line: str, timeline: Timeline) -> None:
        if self.is_error(line):
            phase = timeline.epochs.current
            where = f" at {position(phase)}" if phase else ""
            self._error = (f"The trainer printed{where}: {text.shorten(line.strip(), _LONGEST_QUOTE)}",)
            self._error_t = timeline.t

    def check(self, timeline: Timeline) -> tuple[Finding, ...]:
        if timeline.resources is not self._resources and timeline.resources:
            self._resources = timeline.resources
            self._near = self.near(timeline, timeline.resources)
        if self._error and (timeline.epochs.advanced_t or 0) > self._error_t + limits.SURVIVED_S:
            self._error = ()
        if self._error:
            return (self.reached(timeline, self._error),)
        return (self._near,) if self._near and not timeline.end else ()


def new_depletion() -> Depletion:
    return Depletion(limits.FALL_SHORTEST_S, limits.FALL_SHARE)


def outlook(depletion: Depletion) -> str:
    seconds = depletion.seconds_left
    return f", and will run out in about {text.duration(seconds)}" if seconds else ""
