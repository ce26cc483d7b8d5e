"""The Textual app around a screen of dstop's."""

from typing import Any

from textual.screen import Screen

from dstop.ui.internals import TtyApp
from dstop.ui.tty import Tty


class Dstop(TtyApp, inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    CSS = "App, Screen { background: ansi_default; color: ansi_default; }"

    def __init__(self, screen: Screen[Any], tty: Tty, duration_s: float | None = None) -> None:
        super().__init__(tty)
        self._first_screen = screen
        self._duration_s = duration_s

    def get_default_screen(self) -> Screen[Any]:
        return self._first_screen

    def on_mount(self) -> None:
        if self._duration_s is not None:
            self.set_timer(self._duration_s, self.action_quit)

    async def action_quit(self) -> None:
        self.exit("quit")
