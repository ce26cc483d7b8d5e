"""The stretch of time that the charts show, and the figures in it."""

import math
from typing import Any, NamedTuple

from dstop._ext.series import Reduction
from dstop.timeline.history import History

Trace = list[float | None]

# A GPU reading may come this long after the sample of its time.
_SETTLED_AFTER_S = 6.0
# Samples are taken just after the second. That sliver does not get a cell of its own.
_SLIVER_S = 0.1
# Where a sample ends exactly on the edge of a dot, rounding would decide whose it is.
_OFF_THE_EDGE_S = 1e-6


class Window(NamedTuple):
    """Cells lie at fixed times, so a chart scrolls by whole cells and what it shows of the past stands still."""

    first: int  # in cells since t = 0
    cells: int
    cell_s: float

    @classmethod
    def ending(cls, t: float, span_s: float, cells: int) -> "Window":
        cells = max(cells, 2)
        cell_s = span_s / (cells - 1)
        return cls(math.ceil((t - _SLIVER_S) / cell_s) - cells, cells, cell_s)

    @property
    def begin(self) -> float:
        return self.first * self.cell_s

    @property
    def end(self) -> float:
        return (self.first + self.cells) * self.cell_s

    def column(self, t: float) -> int:
        return math.ceil((t - _SLIVER_S) / self.cell_s) - 1 - self.first


class Traces:
    """Two values for each cell of a window. Only the newest are read again, so a week costs what a minute does."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str, Reduction, int], tuple[Window, float, Trace]] = {}

    def clear(self) -> None:
        self._kept.clear()

    def get(self, history: History[Any], field: str, how: Reduction, window: Window, now: float) -> Trace:
        key = (id(history), field, how, window.cells)
        dot_s, count = window.cell_s / 2, 2 * window.cells
        values: Trace = []
        if kept := self._kept.get(key):
            earlier, then, old = kept
            if earlier.cell_s == window.cell_s and earlier.first <= window.first:
                settled = int((then - _SETTLED_AFTER_S - earlier.begin) / dot_s)
                values = old[2 * (window.first - earlier.first) : max(settled, 0)]
        begin = window.begin + len(values) * dot_s - _OFF_THE_EDGE_S
        values += history.buckets(field, begin, dot_s, count - len(values), how)
        self._kept[key] = (window, now, values)
        return values
