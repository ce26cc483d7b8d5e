"""dstop's side of a trainer that it started."""

import errno
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from dstop import procfs
from dstop.errors import DstopError
from dstop.launch.log import create_log

RELAY = str(Path(__file__).with_name("relay.py"))
DEFAULT_SIZE = os.terminal_size((120, 40))
STATUS_PATIENCE_S = 2.0
PIECE = 64 * 1024


class Trainer:
    """With `pass_through`, the output is also copied to dstop's standard output."""

    def __init__(self, command: list[str], log: str | None, *, pass_through: bool) -> None:
        self.log, file = create_log(log, command)
        self.log_error: str | None = None
        self._status: int | None = None
        self._ended = threading.Event()
        self._control, theirs = socket.socketpair()
        self._messages = self._control.makefile()
        copied, copy = os.pipe() if pass_through else (-1, -1)
        size = _terminal_size() if pass_through else DEFAULT_SIZE
        with file, theirs:
            self._relay = subprocess.Popen(
                [sys.executable, "-I", "-S", RELAY, *map(str, (theirs.fileno(), copy, *size)), *command],
                # As with nohup: the keyboard stays dstop's, and a prompt fails where it would wait for ever.
                stdin=subprocess.DEVNULL if os.isatty(0) else None,
                stdout=file,
                stderr=subprocess.STDOUT,
                pass_fds=[descriptor for descriptor in (theirs.fileno(), copy) if descriptor >= 0],
                start_new_session=True,
            )
        self._copier = threading.Thread(target=_copy_to_stdout, args=(copied,), name="output", daemon=True)
        if pass_through:
            os.close(copy)
            self._copier.start()
        self.pid = self._await_start(command[0])
        threading.Thread(target=self._listen, name="relay", daemon=True).start()

    def exit_status(self) -> int | None:
        """As Popen.returncode. For a trainer that has just ended, it waits for the relay's word."""
        if not self._ended.wait(0 if self._is_running() else STATUS_PATIENCE_S):
            return None
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        # Or the report would be printed in among the last output.
        if self._copier.is_alive():
            self._copier.join()
        return self._status

    def send_signal(self, number: int) -> None:
        """To its whole process group, as a terminal does: a wrapper script would not pass it on."""
        if self._ended.is_set():
            # dstop may be stuck on a reader of its output, so the next such signal is its own.
            signal.signal(number, signal.SIG_DFL)
            return
        with suppress(OSError):
            os.killpg(self.pid, number)

    def _is_running(self) -> bool:
        return procfs.stat_word(self.pid, procfs.STATE) not in ("", "Z")

    def _await_start(self, program: str) -> int:
        word, _, number = self._messages.readline().partition(" ")
        if word == "pid":
            return int(number)
        self._relay.wait()
        if word != "error":
            raise DstopError(f"cannot start {program}: no terminal could be made for it; see {self.log}")
        self.log.unlink(missing_ok=True)
        missing = int(number) == errno.ENOENT and "/" not in program
        raise DstopError(f"cannot start {program}: {'command not found' if missing else os.strerror(int(number))}")

    def _listen(self) -> None:
        for line in self._messages:
            word, _, number = line.partition(" ")
            if word == "log":
                self.log_error = os.strerror(int(number))
            elif word == "exit":
                self._status = int(number)
                break
        self._ended.set()
        self._relay.wait()


def _terminal_size() -> os.terminal_size:
    with suppress(OSError):
        if all(size := os.get_terminal_size(1)):
            return size
    return DEFAULT_SIZE


def _copy_to_stdout(pipe: int) -> None:
    # Closing the pipe tells the relay that nobody reads the copy any more.
    with open(pipe, "rb", buffering=0) as copy, suppress(OSError):
        while data := copy.read(PIECE):
            while data:
                data = data[os.write(1, data) :]
