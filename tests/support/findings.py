"""Asking an analysis, or a JSON report, what it found."""


def warnings(analysis):
    """The ids of the warnings and critical findings, worst first."""
    return [finding.id for finding in analysis.diagnosis.findings if finding.severity != "info"]


def found(analysis, finding_id):
    """The finding with this id, which must be complete; None if it was not raised."""
    finding = next((finding for finding in analysis.diagnosis.findings if finding.id == finding_id), None)
    if finding:
        assert finding.summary
        assert finding.evidence
        assert "`" in finding.advice or "batch" in finding.advice or "checkpoint" in finding.advice
        assert len(finding.brief) <= 38
    return finding


def findings_in(report):
    """By id, worst first."""
    return {finding["id"]: finding for finding in report["findings"]}


def warnings_in(report):
    return {finding_id: finding for finding_id, finding in findings_in(report).items() if finding["severity"] != "info"}


def first_raised(run, analysis, finding_id):
    """Feed `run` until the finding is shown; gives that time, or None."""
    for tick in run.ticks():
        analysis.add(tick)
        now = analysis.timeline.t
        if any(finding.id == finding_id for finding in analysis.diagnosis.active_at(now)):
            return now
    return None
