"""The one line that leads a report."""

from dstop.analysis import Analysis
from dstop.report.page import Statement


def verdict(analysis: Analysis) -> Statement:
    """A report covers the whole run, so trouble that has passed still comes before good news."""
    timeline, findings = analysis.timeline, analysis.diagnosis.findings
    troubles = [finding for finding in findings if finding.severity != "info"]
    if current := [finding for finding in troubles if finding.active]:
        return Statement(current[0].severity, current[0].summary)
    finished = next((finding for finding in findings if finding.id == "finished"), None)
    state = finished.summary if finished else analysis.diagnosis.healthy_line(timeline.t)
    if troubles:
        return Statement(troubles[0].severity, f"{state}; earlier: {troubles[0].summary}")
    return Statement("healthy" if timeline.samples else "info", state)
