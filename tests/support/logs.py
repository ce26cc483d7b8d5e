"""Findings from a saved log."""

import io

from dstop.analysis import Analysis
from dstop.progress.logfile import read_log


def analyse_log(content):
    analysis = Analysis()
    analysis.add(read_log(io.BytesIO(content if isinstance(content, bytes) else content.encode()), "train.log", None))
    analysis.finish()
    return analysis
