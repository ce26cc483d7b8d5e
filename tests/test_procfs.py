import os
import sys

import psutil
import pytest

from dstop import procfs
from tests.support.cli import wait_for


def test_a_command_keeps_its_empty_arguments(spawn):
    command = (sys.executable, "-S", "-c", "import time; time.sleep(600)", "--cache", "")
    job = spawn(command)
    assert wait_for(lambda: procfs.command(job.pid), "its command") == command


@pytest.mark.parametrize(("cmdline", "command"), [(b"a title: [1.0]\0\0\0\0", ("a title: [1.0]",)), (b"", ())])
def test_a_title_loses_its_padding(monkeypatch, cmdline, command):
    monkeypatch.setattr(procfs, "read_bytes", lambda path, limit: cmdline)
    assert procfs.command(1) == command


def test_stat_is_read_past_a_name_that_looks_like_its_end(spawn, tmp_path):
    program = tmp_path / "a) R 7 (b"
    program.symlink_to(sys.executable)
    job = spawn([program, "-S", "-c", "import time; time.sleep(600)"])
    wait_for(lambda: psutil.Process(job.pid).name() == program.name, "its name")
    assert procfs.stat_number(job.pid, procfs.PARENT) == os.getpid()
    assert procfs.stat_number(job.pid, procfs.SESSION) == job.pid


def test_a_process_that_is_gone_reads_as_empty(spawn):
    job = spawn(["true"])
    job.wait()
    assert procfs.stat_word(job.pid, procfs.STATE) == ""
    assert procfs.stat_number(job.pid, procfs.PARENT) is None
    assert (procfs.command(job.pid), procfs.open_files(job.pid), procfs.owner(job.pid)) == ((), {}, None)
