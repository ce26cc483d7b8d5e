"""Runs the rules over a timeline and keeps what they found."""

from msgspec.structs import replace

from dstop import text
from dstop.diagnose.rules import RULES
from dstop.records.finding import Finding
from dstop.timeline.timeline import Timeline

_SEVERITIES = ("critical", "warning", "info")


class Diagnosis:
    def __init__(self, timeline: Timeline) -> None:
        self.spikes: list[tuple[float, float]] = []  # begin and end of each sys-time spike, oldest first
        self.seconds_to_oom: float | None = None
        self.revision = 0  # rises whenever a finding is raised, changed or cleared
        self._timeline = timeline
        self._rules = [rule() for rule in RULES]
        self._active: dict[str, Finding] = {}
        self._past: list[Finding] = []

    @property
    def findings(self) -> list[Finding]:
        """All that were raised, worst first."""
        return sorted([*self._active.values(), *self._past], key=lambda f: _SEVERITIES.index(f.severity))

    def active_at(self, t: float) -> list[Finding]:
        """Those that held at `t`, worst first."""
        return [f for f in self.findings if f.t <= t and (f.until is None or t < f.until)]

    def healthy_line(self, t: float) -> str:
        """The verdict at `t` when no finding leads."""
        figures = self._timeline.history.at(t)
        return f"training, {text.rate(figures.steps_per_s)} steps/s" if figures and figures.steps_per_s else "running"

    def read_line(self, line: str) -> None:
        for rule in self._rules:
            rule.read_line(line, self._timeline)

    def check(self, *, final: bool = False) -> None:
        """Ask the rules that are due; with `final`, all of them, because no more records will come."""
        now = self._timeline.t
        found = {finding.id: finding for rule in self._rules for finding in rule.check(self._timeline)}
        for key in self._active.keys() - found.keys():
            self._past.append(replace(self._active.pop(key), until=now))
        for key, finding in found.items():
            self._active[key] = replace(finding, t=self._active[key].t if key in self._active else finding.t or now)
        self.revision += 1

    def adopt(self, finding: Finding) -> None:
        """Take a finding from a file that lacks the records behind it."""
        self._past.append(finding)

    def restate(self, before_t: float) -> list[Finding]:
        """The findings that a file which starts at `before_t` could not derive."""
        return [finding for finding in self.findings if finding.t < before_t]
