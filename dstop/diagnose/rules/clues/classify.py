"""From a line to what it tells."""

import re
from functools import lru_cache
from typing import NamedTuple

from dstop.diagnose.rules.clues import ending, gpu
from dstop.diagnose.rules.clues.kind import Kind

LONGEST_LINE = 2000

# Patterns are compiled on first use: most are never needed, and starting has to be quick.
_MARKERS = tuple((marker, wording) for wording in (*gpu.WORDINGS, *ending.WORDINGS) for marker in wording.markers)


class Clue(NamedTuple):
    kind: Kind
    details: dict[str, str]  # the named groups that matched


@lru_cache(maxsize=1)  # several rules ask about each line in turn
def classify(line: str) -> Clue | None:
    line = line[:LONGEST_LINE]
    for marker, wording in _MARKERS:
        if marker in line and (match := re.search(wording.pattern, line)):
            return Clue(wording.kind, {name: value for name, value in match.groupdict().items() if value})
    return None
