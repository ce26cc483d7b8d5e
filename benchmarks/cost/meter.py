"""Running programs on pseudo-terminals, and taking what their whole process trees use."""

import contextlib
import ctypes
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from typing import NamedTuple

import psutil

COLUMNS, ROWS = 120, 40
_ESCAPES = re.compile(rb"\x1b[\[(][0-9;?<>=$ ]*[A-Za-z]")
_LIBC = ctypes.CDLL(None)


class Cost(NamedTuple):
    cpu_ms_per_s: float
    resident_mib: float
    bytes_per_s: float
    descriptors: int


class Program:
    def __init__(self, command, environment, folder):
        self.terminal, inner = os.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=inner,
            stdout=inner,
            stderr=inner,
            cwd=folder,
            env={**environment, "TERM": "xterm-256color", "LANG": "C.UTF-8", "XDG_CONFIG_HOME": str(folder)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(inner)
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.terminal)

    def read(self):
        """A program that has ended is an error, not a cheap monitor."""
        try:
            return os.read(self.terminal, 1 << 16)
        except OSError:
            raise SystemExit(f"{self.process.args} ended early") from None

    def read_until(self, pattern):
        seen = b""
        while not re.search(pattern, _ESCAPES.sub(b"", seen)):
            if not select.select([self.terminal], [], [], 1200)[0]:
                raise SystemExit(f"{self.process.args} never showed {pattern}")
            seen += self.read()

    def tree(self):
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def cpu_s(self):
        """Of the living processes by their own clocks, and of the children that those have reaped."""
        total = 0.0
        for member in self.tree():
            with contextlib.suppress(psutil.Error, OSError):
                times = member.cpu_times()
                total += process_cpu_s(member.pid) + times.children_user + times.children_system
        return total


def process_cpu_s(pid):
    clock = ctypes.c_int()
    if _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


def drain(programs, seconds):
    """How many bytes each sent to its terminal."""
    by_terminal = {program.terminal: program for program in programs}
    received = dict.fromkeys(programs, 0)
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        for terminal in select.select(list(by_terminal), [], [], left)[0]:
            received[by_terminal[terminal]] += len(by_terminal[terminal].read())
    return received


def costs(programs, seconds):
    """The cost of each of these named programs over the next seconds."""
    before = {name: program.cpu_s() for name, program in programs.items()}
    received = drain(programs.values(), seconds)
    results = {}
    for name, program in programs.items():
        cpu_ms_per_s = (program.cpu_s() - before[name]) / seconds * 1000
        resident = descriptors = 0
        for member in program.tree():
            with contextlib.suppress(psutil.Error):
                resident += member.memory_info().rss
                descriptors += member.num_fds()
        results[name] = Cost(cpu_ms_per_s, resident / 2**20, received[program] / seconds, descriptors)
    return results


def print_costs(results):
    print(f"  {'CPU ms/s':>8} {'RSS MiB':>8} {'bytes/s':>8} {'files':>6}")
    for name, cost in results.items():
        print(
            f"  {cost.cpu_ms_per_s:8.2f} {cost.resident_mib:8.1f} {cost.bytes_per_s:8.0f} {cost.descriptors:6}  {name}"
        )


def judge(what, figure, target):
    print(f"  {'met   ' if figure <= target else 'MISSED'} {what}: {figure:.2f}, at most {target:g}", flush=True)
