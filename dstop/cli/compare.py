"""`dstop compare A B`."""

import argparse
import sys

from dstop.cli.inputs import load
from dstop.cli.output import write_json, write_page
from dstop.errors import UsageError
from dstop.report.compare import comparison_document, comparison_page


def run(options: argparse.Namespace) -> int:
    if options.a == options.b == "-":
        raise UsageError("standard input can be read only once")
    a, b = load(options.a, options.progress_regex), load(options.b, options.progress_regex)
    if options.json:
        write_json(comparison_document(a, b), sys.stdout)
    else:
        write_page(comparison_page(a, b), options, sys.stdout)
    return 0
