"""The Textual app around a screen of dstop's."""

from typing import Any, Literal

from textual import on
from textual.screen import Screen

from dstop.ui.internals import BareApp, HungUp, QuietDriver, Stopped

Ending = Literal["quit", "hangup"]


class Dstop(BareApp[Ending], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    CSS = "App, Screen { background: ansi_default; color: ansi_default; }"

    def __init__(self, screen: Screen[Any], duration_s: float | None = None) -> None:
        # With ANSI colours the terminal keeps its own background, whatever that is.
        super().__init__(driver_class=QuietDriver, ansi_color=True)
        self._first_screen = screen
        self._duration_s = duration_s

    def get_default_screen(self) -> Screen[Any]:
        return self._first_screen

    def on_mount(self) -> None:
        if self._duration_s is not None:
            self.set_timer(self._duration_s, self.action_quit)

    @on(Stopped)
    async def action_quit(self) -> None:
        self.exit("quit")

    def on_hung_up(self, _: HungUp) -> None:
        self.exit("hangup")
