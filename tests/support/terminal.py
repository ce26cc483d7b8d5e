"""A program on a pseudo-terminal of its own, with an emulator that shows what a user would see."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time

import pyte

from tests.support.cli import wait_for

ENVIRONMENT = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
_UNSET = ("NO_COLOR", "COLORTERM", "COLORFGBG", "LC_ALL", "LC_CTYPE", "COLUMNS", "LINES", "TMUX")


class Terminal:
    def __init__(self, command, columns=120, rows=40, environment=None, **options):
        self.received = b""
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        self.resize(columns, rows)
        self.settings_at_start = self.settings()
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=inherited | ENVIRONMENT | (environment or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
            **streams | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.hang_up()
        os.close(self._slave)

    def settings(self):
        return termios.tcgetattr(self._slave)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def stall(self):
        termios.tcflow(self._slave, termios.TCOOFF)

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def text(self, quiet_s=0.0):
        """The screen, once nothing has come for `quiet_s`, or after some seconds if output never stops."""
        deadline = time.monotonic() + 5
        while self._master and time.monotonic() < deadline and select.select([self._master], [], [], quiet_s)[0]:
            data = os.read(self._master, 1 << 16)
            self.received += data
            self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display)

    def wait_for(self, pattern, timeout=60):
        return wait_for(
            lambda: re.search(pattern, self.text(), re.MULTILINE), lambda: f"{pattern!r} on:\n{self.text()}", timeout
        )

    def wait_for_exit(self):
        wait_for(
            lambda: self.text() is not None and self.process.poll() is not None, lambda: f"the end of:\n{self.text()}"
        )
        self.text()
        return self.process.returncode
