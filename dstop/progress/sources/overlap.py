"""What is new in a terminal's text since the last look, although it has scrolled and lines were redrawn."""

from bisect import bisect_left

PROBE = 64
REDRAW_PREFIX = 10
LONGEST_REDRAW = 1000


def unseen(old: str, new: str) -> str | None:
    """The end of `new`, from the first line that `old` lacks. None if the two do not overlap."""
    if new == old:
        return ""
    scrolled = _longest_match(new, within=old)[1]
    start, length = _longest_match(old, within=new)
    if not scrolled and not length:
        # With little on the screen, the probe itself takes in a line that was redrawn.
        scrolled = _common_length(old, new)
        if "\n" not in new[:scrolled]:
            return None
    seen = scrolled if scrolled >= length else start + length
    return new[_redraw_start(new, seen) :]


def _redraw_start(text: str, position: int) -> int:
    """In a narrow pane all redraws of a bar join into one line. They begin alike, and the earlier ones are stale."""
    line = text.rfind("\n", 0, position) + 1
    redraw = text.rfind(text[line : line + REDRAW_PREFIX], line, position + REDRAW_PREFIX)
    return max(redraw, position - LONGEST_REDRAW)


def _longest_match(text: str, within: str) -> tuple[int, int]:
    """Where in `within` the most of the beginning of `text` stands, and how much of it."""
    best_start = best_length = 0
    probe = text[:PROBE]
    start = within.find(probe) if probe else -1
    while start >= 0:
        best_start, best_length = start, _common_length(text, within[start:])
        start = within.find(text[: best_length + 1], start + 1) if best_length < len(text) else -1
    return best_start, best_length


def _common_length(a: str, b: str) -> int:
    return bisect_left(range(min(len(a), len(b))), True, key=lambda last: a[: last + 1] != b[: last + 1])
