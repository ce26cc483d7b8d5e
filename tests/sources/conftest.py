import subprocess

import pytest


@pytest.fixture
def job(spawn, tmp_path):
    """A shell line in which `cat` stands for the trainer: it prints what the test passes to `say`."""

    def start(line, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        process = spawn(["sh", "-c", line], stdin=subprocess.PIPE, bufsize=0, cwd=tmp_path, **options)
        process.say = lambda text: process.stdin.write(text.encode())
        return process

    return start
