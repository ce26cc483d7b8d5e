"""All the panes, arranged and painted. It needs nothing of Textual, so it can paint before that has loaded."""

from typing import NamedTuple

from dstop.feed.base import Feed
from dstop.ui.bell import Bell
from dstop.ui.layout import SUBJECTS, Layout, Needs, arrange
from dstop.ui.look import Look
from dstop.ui.panes.axis import AxisPane
from dstop.ui.panes.chart import ChartPane
from dstop.ui.panes.epochs import EpochsPane
from dstop.ui.panes.findings import FindingsPane
from dstop.ui.panes.footer import FooterPane
from dstop.ui.panes.header import HeaderPane
from dstop.ui.panes.help import HelpPane
from dstop.ui.panes.output import OutputPane
from dstop.ui.panes.pane import Pane
from dstop.ui.panes.processes import ProcessesPane
from dstop.ui.panes.verdict import VerdictPane
from dstop.ui.scene import Scene
from dstop.ui.subjects.cpu import CpuSubject
from dstop.ui.subjects.gpu import GpuSubject
from dstop.ui.subjects.memory import MemorySubject
from dstop.ui.subjects.steps import StepsSubject
from dstop.ui.view import View


class Frame(NamedTuple):
    changes: str  # what brings the terminal up to date
    moved: bool  # whether the panes have new places and canvases
    ring: bool


class Board:
    def __init__(self, feed: Feed, look: Look, *, replay: bool) -> None:
        self.feed = feed
        self.look = look
        self.view = View(feed.analysis.timeline, replay=replay)
        self.page: str | None = None
        with feed.lock:
            self.scene = scene = Scene(feed, self.view)
        subjects = (GpuSubject(scene), CpuSubject(scene), MemorySubject(scene), StepsSubject(scene))
        self._charts = [ChartPane(name, subject) for name, subject in zip(SUBJECTS, subjects, strict=True)]
        self._verdict = VerdictPane("verdict", scene)
        self._footer = FooterPane("footer", scene)
        self._epochs = EpochsPane("epochs", scene)
        self._processes = ProcessesPane("processes", scene)
        panes = (
            HeaderPane("header", scene),
            self._verdict,
            *self._charts,
            AxisPane("axis", scene),
            self._processes,
            self._epochs,
            FindingsPane("findings", scene),
            OutputPane("output", scene),
            HelpPane("help", scene),
            self._footer,
        )
        self.panes: dict[str, Pane] = {pane.name: pane for pane in panes}
        self._arranged: tuple[tuple[int, int], Needs, Layout] | None = None
        self._bell = Bell()

    def paint(self, width: int, height: int) -> Frame:
        scene = self.scene
        with self.feed.lock:
            self.view.growing = scene.timeline.end is None and not self.feed.done.is_set()
            scene.update()
            layout, moved = self._arrange((width, height))
            scene.window = self.view.window(layout.cells)
            changes = [self.panes[name].repaint(layout, self.look.escape_codes) for name in layout.regions]
            ring = self._bell.is_due(scene)
        return Frame(self.look.spell("".join(changes)), moved, ring)

    def _arrange(self, size: tuple[int, int]) -> tuple[Layout, bool]:
        """The layout for what there is to show now, and whether it is a new one."""
        scene = self.scene
        ranks = self._processes.ranks()
        needs = Needs(
            verdict_rows=self._verdict.prepare(*size),
            footer_rows=self._footer.prepare(*size, self.page),
            page=self.page,
            absent=tuple((chart.name, reason) for chart in self._charts if (reason := chart.reason())),
            cards=len(scene.cards),
            epochs=self._epochs.count(),
            ranks=len(ranks),
            odd_rank=any(rank.odd for rank in ranks),
            output=bool(scene.timeline.output),
        )
        if self._arranged and self._arranged[:2] == (size, needs):
            return self._arranged[2], False
        layout = arrange(*size, needs)
        moved = self._arranged is None or layout != self._arranged[2]
        self._arranged = (size, needs, layout)
        if moved:
            scene.forget()
            for name, pane in self.panes.items():
                pane.move_to(layout.regions.get(name))
        return layout, moved
