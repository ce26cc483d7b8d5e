"""`dstop report`: recordings and saved logs in, a report out."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TextIO

from dstop.cli.inputs import holds_recording, load, load_kernel_lines
from dstop.cli.output import fail_on_status, say, write_json, write_page, write_text
from dstop.errors import DstopError, UsageError
from dstop.report.document import report_document
from dstop.report.nodes import nodes_document, nodes_page
from dstop.report.run import run_page
from dstop.report.source import Source

FORMATS_BY_SUFFIX = {".json": "json", ".md": "markdown", ".csv": "csv", ".html": "html"}


def run(options: argparse.Namespace) -> int:
    inputs = [*options.files, *filter(None, [options.kernel_log])]
    if inputs.count("-") > 1:
        raise UsageError("standard input can be read only once")
    _protect_inputs(options.output, inputs)
    if options.format == "text" and options.output:
        options.format = FORMATS_BY_SUFFIX.get(os.path.splitext(options.output)[1], "text")
    kernel_lines = load_kernel_lines(options.kernel_log) if options.kernel_log else []
    read = partial(load, regex=options.progress_regex, kernel_lines=kernel_lines)

    if options.format == "csv":
        from dstop.report.samples import SampleTable

        with closing(SampleTable()) as table:
            sources = [read(path, observe=partial(table.observe, path)) for path in options.files]
            if not table.rows:
                say("the table has no rows: only a recording holds samples")
            with _destination(options.output) as stream:
                table.write(stream)
    else:
        sources = [read(path) for path in options.files]
        with _destination(options.output) as stream:
            _write(sources, options, stream)
    return fail_on_status(options, [source.analysis for source in sources])


def _write(sources: list[Source], options: argparse.Namespace, stream: TextIO) -> None:
    first, several = sources[0], len(sources) > 1
    if options.format == "json":
        write_json(nodes_document(sources) if several else report_document(first), stream)
        return
    page = nodes_page(sources) if several else run_page(first)
    if options.format == "markdown":
        from dstop.report.markdown import render_markdown

        write_text(render_markdown(page), options, stream)
    elif options.format == "html":
        from dstop.report.html import render_html

        stream.write(render_html(page))
    else:
        write_page(page, options, stream)


def _protect_inputs(output: str | None, inputs: list[str]) -> None:
    """An earlier report may be replaced, but not what reports are made from."""
    if output in (None, "-") or not os.path.isfile(output):
        return
    if any(os.path.exists(path) and os.path.samefile(path, output) for path in inputs):
        raise DstopError(f"{output} is one of the files to read; choose another name for -o")
    if holds_recording(output):
        raise DstopError(f"{output} is a recording and will not be overwritten; choose another name for -o")


@contextmanager
def _destination(path: str | None) -> Iterator[TextIO]:
    if path in (None, "-"):
        yield sys.stdout
        return
    try:
        with open(path, "w", encoding="utf-8", newline="") as stream:
            yield stream
    except OSError as error:
        raise DstopError(f"cannot write {path}: {error.strerror}") from error
