"""What the commands share in printing their results."""

import argparse
import math
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from dstop.analysis import Analysis
from dstop.text import printable, to_ascii

if TYPE_CHECKING:
    from dstop.report.page import Page

FINDING_STATUS = 3


def say(message: str) -> None:
    """A line for the user that is not part of the result. It is lost, without harm, when the terminal is."""
    with suppress(OSError):
        print(f"dstop: {printable(message)}", file=sys.stderr, flush=True)


def write_json(document: object, stream: TextIO) -> None:
    import json

    print(json.dumps(document, indent=2, allow_nan=False), file=stream, flush=True)


def write_page(page: "Page", options: argparse.Namespace, stream: TextIO) -> None:
    from dstop.report.plain import render_plain

    colour = stream.isatty() and not (
        options.no_color or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    )
    columns = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    write_text(render_plain(page, colour=colour, width=columns or math.inf), options, stream)


def write_text(text: str, options: argparse.Namespace, stream: TextIO) -> None:
    unicode = not options.ascii and (stream.encoding or "").lower().startswith("utf")
    stream.write(text if unicode else to_ascii(text))
    stream.flush()


def fail_on_status(options: argparse.Namespace, analyses: Iterable[Analysis]) -> int:
    failing = {None: (), "warning": ("warning", "critical"), "critical": ("critical",)}[options.fail_on]
    severities = (finding.severity for analysis in analyses for finding in analysis.diagnosis.findings)
    return FINDING_STATUS if any(severity in failing for severity in severities) else 0
