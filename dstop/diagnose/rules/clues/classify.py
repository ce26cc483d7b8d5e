"""From a line to what it tells."""

import re
from functools import lru_cache
from typing import NamedTuple

from dstop.diagnose.rules.clues import ending, gpu
from dstop.diagnose.rules.clues.kind import Kind, Wording

LONGEST_LINE = 2000

_WORDINGS = (*gpu.WORDINGS, *ending.WORDINGS)


class Clue(NamedTuple):
    kind: Kind
    details: dict[str, str]  # the named groups that matched


@lru_cache(maxsize=1)  # several rules ask about each line in turn
def classify(line: str) -> Clue | None:
    line = line[:LONGEST_LINE]
    # Patterns are compiled on first use: most are never needed, and starting has to be quick.
    for wording in _marked_in(line.encode(errors="replace").translate(None, b"0123456789")):
        if match := re.search(wording.pattern, line):
            return Clue(wording.kind, {name: value for name, value in match.groupdict().items() if value})
    return None


@lru_cache(maxsize=128)  # a long log repeats a few lines with other numbers
def _marked_in(without_digits: bytes) -> list[Wording]:
    words = without_digits.decode()
    return [wording for wording in _WORDINGS if any(map(words.__contains__, wording.markers))]
