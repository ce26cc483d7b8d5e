"""Standard streams that are closed, full or no longer read, and calls that lack their command."""

import os
import subprocess

import pytest

from tests.support.cli import DATA, DSTOP, dstop

LOG = DATA / "captures" / "deepspeech-inf-loss.out"


def shell(line, **options):
    environment = os.environ | {"DSTOP": DSTOP, "LOG": str(LOG), "PYTHONUNBUFFERED": ""}
    options.setdefault("stderr", subprocess.PIPE)
    return subprocess.run(["sh", "-c", line], env=environment, text=True, timeout=90, **options)


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("line", ["$DSTOP report $LOG >&-", "$DSTOP --pid $$ --once --duration 0.1 <&- >&-"])
def test_a_closed_output_is_like_dev_null(line):
    result = shell(line)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_input_is_empty():
    assert "recognised no training progress" in shell("$DSTOP report - <&- >/dev/null").stderr


@pytest.mark.parametrize("command", ["report $LOG", "--pid $$ --once --duration 0.1"])
def test_a_full_disk_is_an_error(command):
    result = shell(f"$DSTOP {command} >/dev/full")
    assert (result.returncode, result.stderr) == (1, "dstop: cannot write the output: No space left on device\n")


def test_the_trainers_status_outlives_the_reader(unread_pipe, tmp_path):
    result = shell("$DSTOP run -- sh -c 'echo hello; exit 7'", stdout=unread_pipe, stderr=unread_pipe, cwd=tmp_path)
    assert result.returncode == 7


@pytest.mark.parametrize(("word", "hint"), [("4120", "dstop --pid 4120"), (LOG, "report, replay or run")])
def test_a_pid_or_a_file_without_its_command_gets_a_hint(word, hint):
    result = dstop(word)
    assert (result.returncode, hint in result.stderr) == (2, True)
