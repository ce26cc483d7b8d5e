"""The table with a row for each epoch."""

from dstop import text
from dstop.report import epoch_table
from dstop.timeline.phase import EpochRow
from dstop.ui.fit import paragraph
from dstop.ui.ink import CPU, CRITICAL, GPU, MEMORY, MUTED, STEPS, STRONG, WARNING
from dstop.ui.panes.page import Page
from dstop.ui.table import Column, Row, tabulate

# From most to least important; the others go first.
_KEPT = ("epoch", "steps", "time", "steps/s", "vs best", "loss", "GPU", "dev loss", "sys", "peak memory", "dev time")
_INKS = {"steps/s": STEPS.line, "GPU": GPU.line, "sys": CPU.line, "peak memory": MEMORY.line}
_SHORT_TITLES = {"dev steps/s": "dev/s", "dev vs best": "vs best", "peak memory": "peak mem"}
_COLUMNS = tuple(
    Column(
        _INKS.get(title, "") + _SHORT_TITLES.get(title, title), -_KEPT.index(title) if title in _KEPT else place - 99
    )
    for place, (title, _) in enumerate(epoch_table.COLUMNS)
)
# Finished epochs change only when a better one comes, or when older output is read in behind.
_RECHECK_AFTER_S = 10


class EpochsPane(Page):
    heading = "Epochs"
    fixed_rows = 1
    starts_at_end = True

    def count(self) -> int:
        return self.scene.remember("epoch count", self._key(), lambda: len(self.scene.epochs.rows(last=64)))

    def lines(self, width: int) -> list[str]:
        rows = self._rows(None)
        return tabulate(width, _COLUMNS, rows) if rows else paragraph(width, "No epoch has been seen.")

    def excerpt(self, width: int, rows: int) -> list[str]:
        """The newest epochs, or those up to the cursor's."""
        if self.scene.is_newest:
            return tabulate(width, _COLUMNS, self._rows(rows - 1))
        every = self._rows(None)
        marked = next((place for place, row in enumerate(every) if "▸" in row[0]), 0)
        first = max(marked + 1 - (rows - 1), 0)
        return tabulate(width, _COLUMNS, every[first : first + rows - 1])

    def _key(self) -> tuple[int, float]:
        return len(self.scene.epochs.phases), self.scene.timeline.t // _RECHECK_AFTER_S

    def _rows(self, last: int | None) -> list[Row]:
        scene = self.scene
        key = (self._key(), last, scene.phase, scene.ended)
        rows = scene.remember("epoch rows", key, lambda: [self._cells(row) for row in scene.epochs.rows(last)])
        return rows[:-1] + [self._cells(row) for row in scene.epochs.rows(last=1)]

    def _cells(self, row: EpochRow) -> Row:
        number, *figures = (cell(row) for _, cell in epoch_table.COLUMNS)
        phase = self.scene.phase
        current = phase is not None and phase.epoch == row.epoch and not self.scene.ended
        return (f"{STRONG}▸ {number}" if current else number, *map(_inked, figures))


def _inked(cell: str) -> str:
    if cell == text.UNKNOWN:
        return ""
    if cell.startswith("▲"):
        return WARNING.title + cell
    if cell.endswith(("nan", "inf")):
        return CRITICAL.title + cell
    return MUTED + cell if cell.endswith(("×", "best")) else cell
