"""The screen that holds the panes, and keeps them up to date."""

import asyncio
import contextlib
import contextvars
import math

from textual import events, getters
from textual.app import ComposeResult
from textual.geometry import Size
from textual.screen import Screen

from dstop.feed.base import Feed
from dstop.ui.app import Dstop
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

# A short --interval fills the charts finer, but nobody reads figures faster than this.
_SHORTEST_FRAME_S = 0.2
_LONGEST_LIVE_STEP_S = 65.0


class Dashboard(Screen[None], inherit_bindings=False):
    app = getters.app(Dstop)

    AUTO_FOCUS = ""
    DEFAULT_CSS = "Dashboard { overflow: hidden hidden; }"

    def __init__(self, feed: Feed, look: Look, *, replay: bool) -> None:
        super().__init__()
        self.feed = feed
        self.look = look
        self.view = View(feed.analysis.timeline, replay=replay)
        self.page: str | None = None
        with feed.lock:
            self.scene = scene = Scene(feed, self.view)
        subjects = (GpuSubject(scene), CpuSubject(scene), MemorySubject(scene), StepsSubject(scene))
        self._charts = [ChartPane(look, name, subject) for name, subject in zip(SUBJECTS, subjects, strict=True)]
        self._verdict = VerdictPane(look, "verdict", scene)
        self._footer = FooterPane(look, "footer", scene)
        self._epochs = EpochsPane(look, "epochs", scene)
        self._processes = ProcessesPane(look, "processes", scene)
        panes = (
            HeaderPane(look, "header", scene),
            self._verdict,
            *self._charts,
            AxisPane(look, "axis", scene),
            self._processes,
            self._epochs,
            FindingsPane(look, "findings", scene),
            OutputPane(look, "output", scene),
            HelpPane(look, "help", scene),
            self._footer,
        )
        self.panes: dict[str, Pane] = {str(pane.name): pane for pane in panes}
        self._terminal = Size()
        self._arranged: tuple[Size, Needs, Layout] | None = None
        self._warnings: set[tuple[str, str]] = set()
        self._listened_t = math.inf
        self._frame_is_due = False
        self._drawn_at = 0.0

    def compose(self) -> ComposeResult:
        yield from self.panes.values()

    def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self._frame_context = contextvars.copy_context()
        self.feed.subscribe(self._on_records)
        self.draw_at(self.app.size)

    def on_unmount(self) -> None:
        self.feed.unsubscribe(self._on_records)

    def on_resize(self, event: events.Resize) -> None:
        if event.size != self._terminal:
            self.draw_at(event.size)

    def draw_at(self, size: Size) -> None:
        self._terminal = size
        self.draw()

    def draw(self) -> None:
        """Paint every pane under the lock, then send the terminal the cells that changed."""
        with self.feed.lock:
            self.view.growing = self.scene.timeline.end is None and not self.feed.done.is_set()
            self.scene.update()
            first = self._arranged is None
            layout, moved = self._arrange()
            self.scene.window = self.view.window(layout.cells)
            changes = [self.panes[name].repaint(layout) for name in layout.regions]
            ring = self._has_new_warning()
        # The first frame does not wait for Textual, which is still laying out.
        if any(changes) and (first or not moved):
            self.app.send_to_terminal(self.look.spell("".join(changes)))
        if moved:
            self.refresh(layout=True)
        if ring:
            self.app.bell()

    def _on_records(self) -> None:
        """Called on the feed's thread. A Textual message would cost more than the frame that it asks for."""
        if not self._frame_is_due:
            self._frame_is_due = True
            with contextlib.suppress(RuntimeError):  # the loop has just closed
                self._event_loop.call_soon_threadsafe(self._draw_frame, context=self._frame_context)

    def _draw_frame(self) -> None:
        now = self._event_loop.time()
        if now < self._drawn_at + _SHORTEST_FRAME_S:
            self._event_loop.call_at(self._drawn_at + _SHORTEST_FRAME_S + 0.001, self._draw_frame)
            return
        self._frame_is_due, self._drawn_at = False, now
        try:
            self.draw()
        except Exception as error:
            self.app.fail(error)

    def _arrange(self) -> tuple[Layout, bool]:
        """The layout for what there is to show now, and whether it is a new one."""
        size, scene = self._terminal, self.scene
        ranks = self._processes.ranks()
        needs = Needs(
            verdict_rows=self._verdict.prepare(*size),
            footer_rows=self._footer.prepare(*size, self.page),
            page=self.page,
            absent=tuple((str(chart.name), reason) for chart in self._charts if (reason := chart.reason())),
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

    def _has_new_warning(self) -> bool:
        """A warning rings as it begins, and once more if it turns critical. Loading and seeking a file are silent."""
        scene, view, now = self.scene, self.view, self.scene.timeline.t
        findings = scene.findings if scene.is_newest or view.playing else scene.diagnosis.active_at(now)
        warnings: set[tuple[str, str]] = {(f.id, f.severity) for f in findings if f.severity != "info"}
        begun = [(name, level) for name, level in warnings - self._warnings if (name, "critical") not in self._warnings]
        keeping_pace = 0 < now - self._listened_t < _LONGEST_LIVE_STEP_S
        self._warnings, self._listened_t = warnings, now
        return bool(begun) and (not view.replay or view.playing or keeping_pace)
