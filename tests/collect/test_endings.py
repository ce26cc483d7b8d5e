"""How a job ended, as seen by an ordinary user who did not start it."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest

from dstop._ext import exits
from dstop.collect.exits import Exit
from dstop.collect.kernel_log import KernelLog
from dstop.records.facts import ProcessEnd
from dstop.records.sample import Sample
from tests.support.cli import ROOT
from tests.support.old_kernel import build_old_kernel

ORDINARY = """
    if os.getuid() == 0:
        os.setgid(65534)
        os.setuid(65534)
    ctypes.CDLL(None).prctl(4, {readable})
"""


@pytest.fixture(scope="module", params=["this kernel", "pidfds without a status", "4.4"])
def kernel(request, tmp_path_factory):
    if request.param == "this kernel":
        return {}
    return {"LD_PRELOAD": str(build_old_kernel(tmp_path_factory.mktemp("shim"), keep_pidfds=request.param != "4.4"))}


@pytest.fixture
def records(spawn, kernel):
    """The records of a watcher that has taken its first sample. Only the job's end can cut a long interval short."""

    def start(pid, interval_s=600):
        command = [sys.executable, "-m", "tests.support.collecting", pid, interval_s]
        lines = map(json.loads, spawn(command, stdout=subprocess.PIPE, cwd=ROOT, env=os.environ | kernel).stdout)
        first = [next(lines)]
        while first[-1]["type"] != "sample":
            first.append(next(lines))
        return first, lines

    return start


@pytest.mark.parametrize(
    ("ending", "code", "signal_name"),
    [("sys.exit(0)", 0, None), ("sys.exit(3)", 3, None), ("os.kill(os.getpid(), 1)", None, "SIGHUP")],
)
def test_status_of_a_job_that_is_not_yet_reaped(script, records, ending, code, signal_name):
    job = script(ORDINARY.format(readable=1) + f"    signal.signal(1, signal.SIG_DFL); step(); {ending}")
    _, later = records(job.pid)
    job.release()
    *_, end = later
    assert (end["type"], end["pid"], end.get("code"), end.get("signal")) == ("end", job.pid, code, signal_name)


def test_status_of_a_job_that_is_reaped_at_once_is_right_or_absent(script, records):
    job = script(ORDINARY.format(readable=1) + "    step()")
    (facts, *_), later = records(job.pid)
    job.process.kill()
    job.process.wait()
    *_, end = later
    assert "code" not in end
    assert end.get("signal") == "SIGKILL" or ("exit-status" in facts["missing"] and "method" not in end)


def test_another_users_job_is_measured_and_its_hidden_status_is_not_taken_for_zero(script, records):
    job = script(ORDINARY.format(readable=0) + "    step(); sys.exit(3)")
    (facts, *_, sample), later = records(job.pid)
    assert facts["job"]["name"] == "train.py"
    assert all("another user" in facts["missing"][key] for key in ("io", "shared-memory", "environment"))
    assert sample["job"]["resident_kib"] > 1000
    assert "read_kib" not in sample["job"]
    job.release()
    *_, end = later
    assert end.get("code") in (3, None)


def test_a_workers_death_by_signal_is_told_but_not_a_pools_tidying(script, records):
    job = script(ORDINARY.format(readable=1) + "    step(*[fork(signal.pause) for _ in range(2)])")
    tidied, killed = map(int, job.said)
    _, later = records(job.pid, interval_s=0.05)
    os.kill(tidied, signal.SIGTERM)
    os.kill(killed, signal.SIGKILL)
    end = next(record for record in later if record["type"] == "end")
    assert (end["pid"], end["signal"], end["worker"]) == (killed, "SIGKILL", True)
    assert next(record for record in later if record["type"] == "sample")["job"]["processes"] == 1


def test_an_old_kernel_lacks_signals_and_says_why(script, records, kernel):
    job = script(ORDINARY.format(readable=1) + "    step()")
    (facts, *_, sample), _ = records(job.pid)
    missing, host = facts.get("missing", {}), sample["host"]
    assert ("pressure" in missing, "oom-counter" in missing) == (not host.get("pressure"), "oom_kills" not in host)
    assert not kernel or {"pressure", "oom-counter", "exit-status"} <= missing.keys()
    assert 0 < sample["job"]["anonymous_kib"] < sample["job"]["resident_kib"]


def test_a_wrapper_does_not_hide_the_trainers_failure(script, watch):
    job = script("step(os.getpid()); sys.exit(3)", wrapper='"$@"; exit 0')
    watching, trainer = watch(job.pid), int(job.said[0])
    job.process.send_signal(signal.SIGSTOP)  # so that the trainer is not reaped before it is seen, on any kernel
    job.release()
    watching.until(Sample, lambda sample: sample.job.processes == 1)
    job.process.send_signal(signal.SIGCONT)
    end = watching.until(ProcessEnd)
    assert (end.pid, end.code, end.worker) == (trainer, 3, False)
    assert (watching.collector.alive, watching.collector.pids(), watching.collector.poll(1e6)) == (False, [], [])


def test_a_trainer_that_outlives_its_wrapper_is_still_the_job(script, watch):
    job = script("step(os.getpid())", wrapper='"$@"; exit 0')
    watching = watch(job.pid)
    job.process.terminate()
    watching.until(Sample, lambda sample: sample.job.processes == 1)
    job.release()
    assert watching.until(ProcessEnd).pid == int(job.said[0])


def test_orphaned_workers_do_not_keep_a_job_alive(script, watch):
    job = script("fork(signal.pause); step()")
    watching = watch(job.pid)
    counted = watching.poll().host.oom_kills
    job.process.kill()
    end = watching.until(ProcessEnd)
    assert (end.signal, end.worker, end.host_oom_kills) == ("SIGKILL", False, counted)


def test_a_job_that_has_ended_but_is_not_reaped(spawn, watch):
    job = spawn(["sh", "-c", "exit 4"])
    os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
    end = watch(job.pid).poll()
    assert isinstance(end, ProcessEnd)
    assert end.code in (4, None)


def test_the_wait_ends_when_it_is_woken_or_its_time_is_up(script, watch):
    collector, (woken, wake) = watch(script("step()").pid).collector, os.pipe()
    began = time.monotonic()
    collector.wait(0.3, woken)
    assert time.monotonic() - began >= 0.3
    os.write(wake, b".")
    collector.wait(600, woken)
    assert collector.alive


@pytest.mark.parametrize(
    ("status", "code", "name"),
    [(None, None, None), (0, 0, None), (137 << 8, 137, None), (0x8B, None, "SIGSEGV"), (40, None, "SIG40")],
)
def test_wait_statuses(status, code, name):
    assert (Exit(1, status).code, Exit(1, status).signal) == (code, name)


def test_the_connectors_filter_passes_the_ends_of_processes_only():
    def message(event, thread, process):
        return struct.pack("=36xI12xiii", event, thread, process, 9)

    fork, end = 1, 0x80000000
    kernel, listener = socket.socketpair(type=socket.SOCK_DGRAM)
    with kernel, listener:
        exits.pass_only_exits(listener.fileno())
        for one in (message(fork, 5, 5), message(end, 6, 5), message(end, 7, 7)):
            kernel.send(one)
        assert struct.unpack_from("=ii", listener.recv(256), exits.PROCESS_AT) == (7, 9)


def test_only_the_kernels_own_new_lines_of_note_are_taken(tmp_path):
    path = tmp_path / "kmsg"
    path.write_text("3,1,1,-;Out of memory: Killed process 1 (earlier)\n")
    log, seen = KernelLog(str(path)), []
    for message in (
        "3,2,2,-;Out of memory: Killed process 77 (python) total-vm:9kB\n SUBSYSTEM=mm\n",
        "6,3,3,-;eth0: link up\n",
        "12,4,4,-;Out of memory: Killed process 78 (written by a program)\n",
        "4,5,5,-;NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n",
    ):
        with path.open("a") as file:
            file.write(message)
        seen += [line.text for line in log.poll(1.0)]
    log.close()
    assert [line[:32] for line in seen] == ["Out of memory: Killed process 77", "NVRM: Xid (PCI:0000:01:00): 79, "]
    assert KernelLog(str(tmp_path / "absent")).poll(1.0) == []
