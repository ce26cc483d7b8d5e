import subprocess

import pytest

from tests.support.reading import Reading


@pytest.fixture
def read():
    readings = []

    def start(*arguments, **options):
        readings.append(Reading(*arguments, **options))
        return readings[-1]

    yield start
    for reading in readings:
        reading.reader.close()


@pytest.fixture
def job(spawn, tmp_path):
    """A shell line in which `cat` stands for the trainer: it prints what the test passes to `say`."""

    def start(line, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        process = spawn(["sh", "-c", line], stdin=subprocess.PIPE, bufsize=0, cwd=tmp_path, **options)
        process.say = lambda text: process.stdin.write(text.encode())
        return process

    return start
