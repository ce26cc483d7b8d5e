import subprocess
import sys
import textwrap

import pytest

from tests.support.collecting import Watch

PRELUDE = """\
import ctypes, mmap, os, signal, subprocess, sys, threading, time
MIB = 2**20
def step(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
    os.read(0, 1)
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(1000))
def fork(work):
    pid = os.fork()
    if pid == 0:
        work()
        os._exit(0)
    return pid
"""


class Script:
    """A Python program that halts at each `step(...)` until it is told to go on."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.said = process.stdout.readline().split()

    def release(self):
        self.process.stdin.write(b".")

    def advance(self):
        self.release()
        self.said = self.process.stdout.readline().split()
        return [int(word) for word in self.said]


@pytest.fixture
def script(spawn, tmp_path):
    def start(code, *, name="train.py", wrapper=None, arguments=(), **options):
        path = tmp_path / name
        path.write_text(PRELUDE + textwrap.dedent(code))
        command = [sys.executable, "-S", path, *arguments]
        if wrapper:
            command = ["bash", "-c", wrapper, "bash", *command]
        return Script(spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options))

    return start


@pytest.fixture
def watch():
    started = []

    def start(pid, **options):
        started.append(Watch(pid, **options))
        return started[-1]

    yield start
    for one in started:
        one.collector.close()
