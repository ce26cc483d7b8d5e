import os
import subprocess
import sys

import pytest

LOADER = """
import ctypes, sys
for line in sys.stdin:
    ctypes.CDLL(line.strip())
    print(flush=True)
"""


class Job:
    """A real process that loads shared objects when it is told to."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid

    def load(self, *paths):
        for path in paths:
            print(path, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "\n", f"{path} did not load"
        return self


@pytest.fixture
def start_job(spawn):
    def start(*paths, folder=None, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")}
        environment |= {name: str(value) for name, value in variables.items()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return Job(spawn([sys.executable, "-S", "-c", LOADER], env=environment, cwd=folder, **pipes)).load(
            "libc.so.6", *paths
        )

    return start
