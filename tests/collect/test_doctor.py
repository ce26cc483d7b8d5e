import os
import re

from tests.support.cli import dstop, wait_for
from tests.support.nvml import Card, NvmlDouble
from tests.support.old_kernel import build_old_kernel

PRINTS_STEPS = 'for n in 1 2 3; do echo "epoch 1 step $n/9 loss 0.4"; done; sleep 60'


def doctor(*arguments, **environment):
    result = dstop("doctor", *arguments, env=os.environ | {"LC_ALL": "C.UTF-8"} | environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_every_signal_is_listed_without_a_job():
    page = doctor()
    for title in ("disk traffic", "swap", "pressure", "cgroup", "exit status", "OOM kills", "kernel log", "driver"):
        assert re.search(f"[✔⚠●] .*{title}", page), title


def test_a_job_with_a_log_on_a_simulated_gpu(spawn, tmp_path):
    job = spawn(["sh", "-c", PRINTS_STEPS], tmp_path / "train.log")
    wait_for(lambda: "3/9" in (tmp_path / "train.log").read_text(), "the steps")
    page = doctor("--pid", job.pid, **NvmlDouble(tmp_path, [Card()], version="418.56").environment)
    assert re.search(r"✔ driver +418\.56, 1 card \(simulated\)", page)
    assert re.search(r"✔ the job's share of GPU 0", page)
    assert re.search(r"✔ progress +from .*train\.log", page)


def test_what_is_missing_has_a_reason_and_a_remedy(spawn, tmp_path):
    job = spawn(["sleep", 60], os.devnull)
    page = doctor("--pid", job.pid, LD_PRELOAD=str(build_old_kernel(tmp_path)))
    assert re.search(r"⚠ pressure .*no PSI.*\n +Next: .*psi=1", page)
    assert re.search(r"⚠ exit status .*\n +Next: .*dstop run", page)
    assert re.search(r"⚠ progress .*\n +Next: .*--log FILE", page)
    assert re.search(r"✔ pages that workers share +from smaps,", page)


def test_no_such_process():
    result = dstop("doctor", "--pid", 2**22 + 1)
    assert (result.returncode, result.stderr) == (1, f"dstop: there is no process {2**22 + 1}\n")
