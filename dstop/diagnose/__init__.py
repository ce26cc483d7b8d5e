"""Findings from the timeline: why the job is slow, or why it died."""
