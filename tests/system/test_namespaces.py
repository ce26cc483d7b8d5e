"""What needs namespaces of its own to stage: a pid that is used again, and a job's private /dev/shm."""

import json
import os
import subprocess

import pytest

from dstop.records.sample import Resources
from tests.support.cli import DSTOP
from tests.support.collecting import Watch
from tests.support.old_kernel import build_old_kernel
from tests.support.tools import require

# dstop is stopped while the job ends and a stranger, who has a child, takes its pid.
REUSE = """
sleep 600 & job=$!
LD_PRELOAD=$1 "$0" --pid $job --headless --json --record run.jsonl.gz --interval 0.1 & monitor=$!
until [ -s run.jsonl.gz ]; do sleep 0.1; done
kill -STOP $monitor; kill $job; wait $job
echo $((job - 1)) > /proc/sys/kernel/ns_last_pid
sh -c 'sleep 600; exit' & [ $! = $job ] || exit 9
kill -CONT $monitor; wait $monitor
"""


def unshare(*options):
    return [require("unshare"), *(["--map-root-user"] if os.getuid() else []), *options]


@pytest.mark.parametrize("old_kernel", [False, True])
def test_a_reused_pid_is_not_the_job(tmp_path, old_kernel):
    preload = build_old_kernel(tmp_path) if old_kernel else ""
    command = [*unshare("--pid", "--mount-proc", "--kill-child"), "bash", "-c", REUSE, DSTOP, preload]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    process = json.loads(result.stdout)["process"]
    assert (process["command"], process["running"]) == (["sleep", "600"], False)


def test_shared_memory_is_the_jobs_own(spawn):
    script = "mount -t tmpfs -o size=8m none /dev/shm && head -c 6M /dev/zero > /dev/shm/x && echo && exec sleep 600"
    job = spawn([*unshare("--mount"), "sh", "-c", script], stdout=subprocess.PIPE)
    job.stdout.readline()
    watch = Watch(job.pid)
    shm = next(space for space in watch.until(Resources).spaces if space.role == "shm")
    watch.collector.close()
    assert (shm.path, shm.total_kib, shm.free_kib) == ("/dev/shm", 8192, 2048)
