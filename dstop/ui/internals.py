"""Everything that leans on Textual's internals. tests/ui/test_internals.py fails when they change.

Textual's own driver polls for keys ten times a second, writes from a second thread, draws on standard error and spins
when the terminal hangs up. This one sleeps in the event loop until something happens.
"""

import codecs
import contextlib
import math
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable
from typing import TypeVar

from textual import constants, events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.driver import Driver
from textual.geometry import Size
from textual.message import Message

# The alternate screen, no cursor, and no wrapping at the last column.
ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"
LEAVE = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
OUTPUT = 1
_STALLED_AFTER_S = 1.0

Result = TypeVar("Result")


class HungUp(Message):
    """The terminal is gone."""


class Stopped(Message):
    """A signal asked dstop to end."""


class _StalledError(Exception):
    """Raised by a signal's handler to break off a write."""


class BareApp(App[Result], inherit_bindings=False):
    @property
    def failure(self) -> Exception | None:
        """What ended the app, if it crashed."""
        return self._exception

    def fail(self, error: Exception) -> None:
        """End as when a message handler raises."""
        self._handle_exception(error)

    def send_to_terminal(self, sequence: str) -> None:
        """Change cells behind the compositor's back. The widget must render the same when it is next asked to."""
        if self._driver is not None and self._running and not self.is_headless:
            self._driver.write(sequence)

    def _fatal_error(self) -> None:
        # Textual would print every local variable, and those hold the trainer's unmasked command and output.
        self._close_messages_no_wait()


class QuietDriver(Driver):
    _writing_since = math.inf
    _abandoned = False

    def start_application_mode(self) -> None:
        # Keys come from the terminal that is drawn on, even when standard input is a pipe.
        self._keys = os.dup(0) if os.isatty(0) else os.open(os.ttyname(OUTPUT), os.O_RDONLY | os.O_NOCTTY)
        self._parser = XTermParser()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._settings = termios.tcgetattr(self._keys)
        self._reactions: dict[int, Callable[[], None]] = {
            signal.SIGWINCH: self._send_size,
            signal.SIGCONT: self._resume,
            signal.SIGHUP: self._hang_up,
            signal.SIGTERM: lambda: self.send_message(Stopped()),
            signal.SIGINT: lambda: self.send_message(Stopped()),
        }
        # The loop's own signal handling would end by restoring the defaults, not the caller's handlers.
        self._handlers = {number: signal.signal(number, self._on_signal) for number in self._reactions}
        self._loop.add_reader(self._keys, self._read_keys)
        self._take_terminal()
        self._send_size()

    def write(self, data: str) -> None:
        pending = data.encode(errors="replace")
        self._writing_since = time.monotonic()
        while pending and not self._abandoned:
            try:
                pending = pending[_write_some(pending) :]
            except _StalledError:
                break
            except OSError:
                self._hang_up()
        self._writing_since = math.inf

    def disable_input(self) -> None:
        self._loop.remove_reader(self._keys)

    def stop_application_mode(self) -> None:
        self.disable_input()
        self.write(LEAVE)
        with contextlib.suppress(termios.error):
            termios.tcflush(self._keys, termios.TCIFLUSH)
            termios.tcsetattr(self._keys, termios.TCSANOW, self._settings)

    def close(self) -> None:
        os.close(self._keys)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: object) -> None:
        self._loop.call_soon_threadsafe(self._reactions[number])
        # A link that has stalled takes no output, and must not make dstop impossible to stop.
        if number in (signal.SIGTERM, signal.SIGINT) and time.monotonic() - self._writing_since > _STALLED_AFTER_S:
            self._abandoned = True
            raise _StalledError

    def _take_terminal(self) -> None:
        settings = termios.tcgetattr(self._keys)
        # Without ISIG, Ctrl-C is a key for dstop, and no signal reaches a trainer that shares the terminal.
        settings[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        settings[tty.IFLAG] &= ~(termios.IXON | termios.ICRNL)
        settings[tty.CC][termios.VMIN] = 1
        termios.tcsetattr(self._keys, termios.TCSANOW, settings)
        self.write(ENTER)

    def _resume(self) -> None:
        with contextlib.suppress(termios.error):
            self._take_terminal()
            self._app.call_later(self._app.refresh)

    def _send_size(self) -> None:
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(OUTPUT)
            size = Size(columns or 80, rows or 24)
            self.send_message(events.Resize(size, size))

    def _read_keys(self) -> None:
        try:
            data = os.read(self._keys, 4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._hang_up()
        elif keys := self._decode(data):
            for message in self._parser.feed(keys):
                self.process_message(message)
            # Only silence tells the Escape key from the start of a longer sequence.
            self._loop.call_later(constants.ESCAPE_DELAY * 1.1, self._finish_keys)

    def _finish_keys(self) -> None:
        for message in self._parser.tick():
            self.process_message(message)

    def _hang_up(self) -> None:
        # The kernel and the shell each send a SIGHUP, and the later one must not end a recording.
        self._handlers[signal.SIGHUP] = signal.SIG_IGN
        self._abandoned = True
        self.disable_input()
        self.send_message(HungUp())


def _write_some(data: bytes) -> int:
    try:
        return os.write(OUTPUT, data)
    except BlockingIOError:  # another program has left the terminal non-blocking
        select.select([], [OUTPUT], [])
        return 0
