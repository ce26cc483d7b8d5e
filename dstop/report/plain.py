"""A page as terminal text."""

import math
from collections.abc import Iterator

from dstop.report.page import MARKS, Block, Fields, Page, Statement, Table, Verbatim
from dstop.text import printable

_STYLES = {"critical": "1;31", "warning": "1;33", "info": "1", "healthy": "1;32", "title": "1", "faint": "2"}
_INDENT = _GUTTER = "  "


def render_plain(page: Page, *, colour: bool = False, width: float = math.inf) -> str:
    """Only tables are fitted to `width`: other lines hold commands and paths, which must stay whole to be copied."""
    lines: list[tuple[str, str | None]] = [(f"{page.title}  {page.subtitle}", "title")]
    for section in page.sections:
        body = [line for block in section.blocks for line in _lines(block, width - len(_INDENT))]
        if body and section.title:
            lines += [("", None), (section.title, "title"), *((_INDENT + text, style) for text, style in body)]
        elif body:
            lines += [("", None), *body]
    cleaned = ((printable(text).rstrip(), style) for text, style in lines)
    return "".join(
        f"\x1b[{_STYLES[style]}m{text}\x1b[0m\n" if colour and style else f"{text}\n" for text, style in cleaned
    )


def aligned_rows(table: Table) -> list[list[str]]:
    """The headings and the rows, each cell padded to its column's width."""
    rows = [[printable(cell) for cell in row] for row in (table.headings, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [cell.ljust(widths[n]) if n < table.text_columns else cell.rjust(widths[n]) for n, cell in enumerate(row)]
        for row in rows
    ]


def _lines(block: Block, width: float) -> Iterator[tuple[str, str | None]]:
    match block:
        case Statement():
            yield f"{MARKS[block.tone]} {block.text}", block.tone
            if block.label:
                yield f"  {block.label}", "faint"
            yield from ((f"  - {evidence}", None) for evidence in block.evidence)
            if block.advice:
                yield f"  Next: {block.advice}", None
        case Fields():
            longest = max((len(name) for name, _ in block.rows), default=0)
            yield from ((f"{name:{longest}}  {value}", None) for name, value in block.rows)
        case Table():
            yield from _table_lines(aligned_rows(block), width)
        case Verbatim():
            yield from ((line, None) for line in block.lines)


def _table_lines(rows: list[list[str]], width: float) -> Iterator[tuple[str, str | None]]:
    """Columns that do not fit follow in a table of their own, beside the first column again."""
    fitting = len(rows[0])
    while fitting > 2 and len(_GUTTER.join(rows[0][:fitting])) > width:
        fitting -= 1
    yield from ((_GUTTER.join(row[:fitting]), None if n else "faint") for n, row in enumerate(rows))
    if fitting < len(rows[0]):
        yield "", None
        yield from _table_lines([[row[0], *row[fitting:]] for row in rows], width)
