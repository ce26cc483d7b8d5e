"""Each way of ending, for a real process that dstop did not start."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from dstop.records.progress import Progress
from dstop.records.sample import Sample
from tests.support.cli import DSTOP, dstop_json, wait_for
from tests.support.old_kernel import build_old_kernel
from tests.support.recordings import of_type, read

TRAINER = """
import ctypes, os, sys, time, traceback
def step(number):
    print(f"epoch 2 step {number}/500 loss 0.41", flush=True)
step(1)
try:
    1 / 0
except ZeroDivisionError:
    traceback.print_exc()
step(2)
order = sys.stdin.readline()
step(481)
exec(order)
"""


def has_seen_steps(recording):
    records = read(recording.read_bytes())[0] if recording.exists() and recording.stat().st_size else []
    return len(of_type(Sample, records)) > 2 and any(progress.step == 2 for progress in of_type(Progress, records))


@pytest.fixture
def watch_end(spawn, tmp_path):
    """Watch a job, let `end` end it, and give dstop's findings about that."""

    def watch(job, end, environment=None):
        recording = tmp_path / "run.jsonl.gz"
        command = [DSTOP, "--pid", job.pid, "--record", recording, "--headless", "--interval", "0.1"]
        monitor = spawn(command, stdout=subprocess.PIPE, env=environment)
        wait_for(lambda: has_seen_steps(recording), "a step in the recording")
        end(monitor)
        monitor.communicate(timeout=60)
        findings = dstop_json("report", recording)["findings"]
        return [finding for finding in findings if finding["id"] != "cpu-contended"]

    return watch


@pytest.fixture
def start(spawn, tmp_path):
    def start_trainer(*wrapper):
        command = [*wrapper, sys.executable, "-S", "-c", TRAINER]
        return spawn(command, tmp_path / "train.log", stdin=subprocess.PIPE, text=True, cwd=tmp_path)

    return start_trainer


def tell(job, order):
    return lambda monitor: print(order, file=job.stdin, flush=True)


@pytest.mark.parametrize(
    ("order", "expected", "words"),
    [
        ("pass", "finished", ""),
        ("raise ValueError('bad shape')", "crashed", "ValueError: bad shape"),
        ("next(iter(()))", "crashed", "StopIteration"),
        ("sys.exit(3)", "crashed", "exit status 3"),
        ("ctypes.string_at(0)", "crashed", "segmentation fault"),
        ("os.kill(os.getpid(), 9)", "killed", "SIGKILL"),
        ("os.kill(os.getpid(), 15)", "killed", "SIGTERM"),
        ("raise KeyboardInterrupt", "killed", "Ctrl-C"),
        ("raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')", "gpu-oom", "2.00 GiB"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full", "no space"),
    ],
)
def test_each_end_gives_one_finding(start, watch_end, order, expected, words):
    job = start()
    (finding,) = watch_end(job, tell(job, order))
    assert finding["id"] == expected
    assert words in finding["summary"]
    assert "step 481" in json.dumps(finding)


def test_a_kill_under_a_wrapper_that_hides_it(start, watch_end):
    job = start("bash", "-c", '"$@"; echo done', "train.sh")
    (finding,) = watch_end(job, tell(job, "os.kill(os.getpid(), 9)"))
    assert finding["id"] == "killed"
    assert "killed by SIGKILL at step 481 of epoch 2" in finding["summary"]


def test_a_closed_terminal(spawn, watch_end, tmp_path):
    controller, terminal = pty.openpty()
    take_terminal = f"import fcntl, termios; fcntl.ioctl({terminal}, termios.TIOCSCTTY)"
    code = f"{take_terminal}\nimport signal; signal.signal(1, signal.SIG_DFL)\n{TRAINER}"
    job = spawn([sys.executable, "-S", "-c", code], tmp_path / "train.log", stdin=subprocess.PIPE, pass_fds=[terminal])
    os.close(terminal)
    (finding,) = watch_end(job, lambda monitor: os.close(controller))
    assert (finding["id"], job.wait()) == ("hangup", -signal.SIGHUP)
    assert "at step 2 of epoch 2" in finding["summary"]


def test_a_job_that_is_reaped_before_an_old_kernel_shows_its_status(start, watch_end, tmp_path):
    job = start()

    def vanish(monitor):
        monitor.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, monitor.pid, os.WSTOPPED | os.WNOWAIT)
        job.kill()
        job.wait()
        monitor.send_signal(signal.SIGCONT)

    (finding,) = watch_end(job, vanish, os.environ | {"LD_PRELOAD": str(build_old_kernel(tmp_path))})
    assert (finding["id"], finding["severity"]) == ("ended-unexplained", "warning")
    assert any("the job held" in line for line in finding["evidence"])
