"""A line-API widget over a canvas."""

from collections.abc import Hashable

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from dstop._ext.canvas import Canvas
from dstop.ui.layout import Layout
from dstop.ui.look import Look
from dstop.ui.scene import Scene


class Surface(Widget):
    """Shows whatever is on its canvas."""

    ALLOW_SELECT = False

    def __init__(self, look: Look, name: str | None = None) -> None:
        super().__init__(name=name)
        self.look = look
        self.canvas = Canvas(0, 0)

    def render_line(self, y: int) -> Strip:
        if y >= self.canvas.height:
            return Strip.blank(self.size.width)
        look = self.look
        segments = [Segment(look.spell(words), look.styles[ink]) for words, ink in self.canvas.runs(y)]
        return Strip(segments, self.canvas.width).adjust_cell_length(self.size.width)

    def render_lines(self, crop: Region) -> list[Strip]:
        # The canvas is the only cache, so it can change without a refresh.
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]


class Pane(Surface):
    """A part of the dashboard."""

    DEFAULT_CSS = "Pane { position: absolute; display: none; }"

    def __init__(self, look: Look, name: str, scene: Scene) -> None:
        super().__init__(look, name)
        self.scene = scene
        self._place = Region()
        self._stamp: Hashable = None

    def paint(self, canvas: Canvas, layout: Layout) -> None:
        """Draw on a clear canvas. The feed's lock is held."""
        raise NotImplementedError

    def stamp(self, layout: Layout) -> Hashable:
        """Something that stays equal for as long as painting again is not worth its cost; None paints every frame."""
        return None

    def move_to(self, place: Region | None) -> None:
        self._stamp = None
        place = place if place and place.area else Region()
        if place == self._place:
            return
        self._place = place
        self.canvas = Canvas(*place.size)
        self.display = bool(place.area)
        self.styles.offset, self.styles.width, self.styles.height = place.offset, place.width, place.height

    def repaint(self, layout: Layout) -> str:
        """Paint anew, and return what tells the terminal of the cells that changed."""
        stamp = self.stamp(layout)
        if stamp is not None and stamp == self._stamp:
            return ""
        self._stamp = stamp
        self.canvas.clear()
        self.paint(self.canvas, layout)
        return self.canvas.changes(self._place.x, self._place.y, self.look.escape_codes)
