"""A private tmux server."""

import os
import re
import shlex
import subprocess

from tests.support.cli import wait_for
from tests.support.tools import require


class Tmux:
    def __init__(self, socket):
        self._base = [require("tmux"), "-u", "-f", os.devnull, "-S", str(socket)]
        self._environment = {k: v for k, v in os.environ.items() if k not in ("TMUX", "PYTHONUNBUFFERED")}
        self._environment["LANG"] = "C.UTF-8"

    def run(self, *words):
        command = [*self._base, *map(str, words)]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=True).stdout

    def start(self, command, columns=120, rows=40, folder="."):
        """Run a shell line or a list of words in a window of its own, and return the pane's id."""
        size = ["-x", columns, "-y", rows]
        return self.run("new-session", "-d", *size, *self._launch(command, folder)).strip()

    def split(self, pane, command, *layout, folder="."):
        return self.run("split-window", "-d", "-t", pane, *layout, *self._launch(command, folder)).strip()

    def resize(self, pane, columns, rows):
        self.run("resize-window", "-t", pane, "-x", columns, "-y", rows)

    def show(self, pane, expression):
        return self.run("display-message", "-p", "-t", pane, expression).strip()

    def pid(self, pane):
        return int(self.show(pane, "#{pane_pid}"))

    def keys(self, pane, *keys):
        self.run("send-keys", "-t", pane, *keys)

    def screen(self, pane, *options):
        return self.run("capture-pane", "-p", "-t", pane, *options)

    def wait_for(self, pane, pattern, timeout=60):
        """The match of `pattern` on the pane's screen, once it is there."""
        return wait_for(
            lambda: re.search(pattern, self.screen(pane), re.MULTILINE),
            lambda: f"{pattern!r} on:\n{self.screen(pane)}",
            timeout,
            every=0.2,
        )

    def close(self):
        subprocess.run([*self._base, "kill-server"], capture_output=True)

    @staticmethod
    def _launch(command, folder):
        line = command if isinstance(command, str) else "exec " + shlex.join(map(str, command))
        return ["-c", os.path.abspath(folder), "-P", "-F", "#{pane_id}", line]
