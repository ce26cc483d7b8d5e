"""The small process that holds the trainer's pseudo-terminal, so that nothing that befalls dstop reaches the trainer.

    python -I -S relay.py CONTROL COPY COLUMNS ROWS COMMAND...

It writes the trainer's output to its own standard output, which is the log, and to the pipe COPY unless that is -1.
On the socket CONTROL it sends the lines `pid N` or `error ERRNO`, perhaps `log ERRNO`, and last `exit STATUS`.
It never waits for dstop while the trainer runs, and imports little, since it stays in memory for the whole run.
"""

import errno
import fcntl
import os
import select
import signal
import struct
import sys
import termios

LOG = 1
PIECE = 64 * 1024
LARGEST_BACKLOG = 64 * 1024 * 1024
LAST_PIECES = 64  # more than a terminal holds; the trainer's orphans may print for ever
SKIPPED = b"\n[dstop: output was skipped here, since it was not being read; the log has it]\n"


class Copy:
    """The output on its way to a headless dstop, which may be slow, stopped or gone."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.backlog = bytearray()
        if pipe >= 0:
            os.set_blocking(pipe, False)

    def add(self, data: bytes) -> None:
        if self.pipe < 0:
            return
        if len(self.backlog) > LARGEST_BACKLOG:
            self.backlog[:] = SKIPPED
        self.backlog += data
        self.send()

    def send(self) -> None:
        try:
            del self.backlog[: os.write(self.pipe, self.backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self.pipe = -1
            self.backlog.clear()

    def finish(self) -> None:
        while self.backlog:
            select.select([], [self.pipe], [])
            self.send()
        if self.pipe >= 0:
            os.close(self.pipe)


class Relay:
    def __init__(self, control: int, copy: Copy, columns: int, rows: int) -> None:
        self._control = control
        self._copy = copy
        self._log_failed = False
        self._master, self._terminal = os.openpty()
        os.set_blocking(self._master, False)
        fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        # Or each newline would become CR LF.
        modes = termios.tcgetattr(self._terminal)
        modes[1] &= ~termios.OPOST
        termios.tcsetattr(self._terminal, termios.TCSANOW, modes)

    def run(self, command: list[str]) -> None:
        woken = _wake_on_signals()
        try:
            pid = self._start(command)
        except OSError as error:
            self._tell(f"error {error.errno}")
            return
        self._tell(f"pid {pid}")
        while (status := _status_of(pid)) is None:
            self._relay_until_woken(woken)
        for _ in range(LAST_PIECES):
            if not self._relay():
                break
        self._tell(f"exit {status}")
        self._copy.finish()
        # The trainer stays unreaped until dstop has noticed its end, so that its pid cannot pass to another.
        select.select([self._control], [], [])
        os.waitpid(pid, 0)

    def _start(self, command: list[str]) -> int:
        failure, report = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                self._become_trainer(command)
            except OSError as error:
                os.write(report, str(error.errno).encode())
            except ValueError:
                os.write(report, str(errno.ENOENT).encode())
            finally:
                os._exit(127)
        os.close(report)
        if code := os.read(failure, 16):
            os.waitpid(pid, 0)
            raise OSError(int(code), "the trainer did not start")
        return pid

    def _become_trainer(self, command: list[str]) -> None:
        os.setsid()
        fcntl.ioctl(self._terminal, termios.TIOCSCTTY, 0)
        os.dup2(self._terminal, 1)
        os.dup2(self._terminal, 2)
        # Python ignores these two, and a program inherits what is ignored.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)

    def _relay_until_woken(self, woken: int) -> None:
        while True:
            owed = [self._copy.pipe] if self._copy.backlog else []
            readable, writable, _ = select.select([self._master, woken], owed, [])
            if writable:
                self._copy.send()
            if self._master in readable:
                self._relay()
            if woken in readable:
                os.read(woken, PIECE)
                return

    def _relay(self) -> bool:
        try:
            data = os.read(self._master, PIECE)
        except OSError:
            return False
        self._copy.add(data)
        self._log(data)
        return bool(data)

    def _log(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(LOG, data) :]
        except OSError as error:
            if not self._log_failed:
                self._log_failed = True
                self._tell(f"log {error.errno}")

    def _tell(self, line: str) -> None:
        try:
            os.write(self._control, f"{line}\n".encode())
        except OSError:
            return  # dstop is gone


def _wake_on_signals() -> int:
    """A scheduler signals every process of a job, and the relay has to stay for the trainer's last words."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for name in ("CHLD", "HUP", "INT", "QUIT", "TERM", "USR1", "USR2"):
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    return woken


def _status_of(pid: int) -> int | None:
    """As Popen.returncode."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if ended is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def main() -> None:
    control, pipe, columns, rows = map(int, sys.argv[1:5])
    for descriptor in (control, pipe):
        if descriptor >= 0:
            os.set_inheritable(descriptor, False)
    Relay(control, Copy(pipe), columns, rows).run(sys.argv[5:])


if __name__ == "__main__":
    main()
