"""A real torchrun job on the CPU, with DataLoader workers."""

import os
import signal
from contextlib import closing

import psutil
import pytest

from dstop.collect.finder import find_trainers
from dstop.records.facts import ProcessEnd
from dstop.records.sample import ProcessTable, Sample
from tests.support.collecting import Watch
from tests.support.torchrun import torchrun

RANKS, WORKERS, ODD_RANK = 3, 4, 1
TRAINER = f"""
import time
import torch, torch.distributed as distributed

distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
loader = torch.utils.data.DataLoader(torch.randn(100_000, 8), batch_size=4, num_workers={WORKERS})
for step, batch in enumerate(loader):
    model(batch).sum().backward()
    if distributed.get_rank() == {ODD_RANK}:
        sum(range(3_000_000))
    time.sleep(0.05)
    print("step", step, flush=True)
"""


@pytest.fixture
def job(spawn, tmp_path):
    script, log = tmp_path / "ddp.py", tmp_path / "log"
    script.write_text(TRAINER)
    with torchrun(spawn, script, RANKS, lambda: "step 3" in log.read_text(), log=log) as launcher:
        yield launcher


def test_torchrun_is_one_job_with_a_row_for_each_rank(job):
    processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    watch = Watch(job.pid, speed=4)
    with closing(watch.collector):
        found = [one for one in find_trainers() if one.pid in {process.pid for process in processes}]
        assert [(one.pid, one.name) for one in found] == [(job.pid, "ddp.py")]
        assert watch.collector.name == "ddp.py"

        before, _, after = (watch.until(ProcessTable).processes for _ in range(3))
        expected = [("torchrun", None, 0), *(("ddp.py", rank, WORKERS) for rank in range(RANKS))]
        assert [(row.name, row.rank, len(row.worker_pids)) for row in after] == expected
        used = {new.rank: new.user_ticks - old.user_ticks for old, new in zip(before, after, strict=True)}
        assert max(used, key=used.get) == ODD_RANK

        proportional_kib = sum(process.memory_full_info().pss for process in processes) / 1024
        assert sum(process.memory_info().rss for process in processes) / 1024 > 2 * proportional_kib
        assert watch.until(Sample).job.resident_kib == pytest.approx(proportional_kib, rel=0.15)

        victim = after[-1].pid
        job.send_signal(signal.SIGSTOP)  # so that the rank is not reaped before it is seen, on any kernel
        os.kill(victim, signal.SIGKILL)
        assert watch.until(ProcessEnd, lambda end: end.pid == victim).signal == "SIGKILL"
        job.send_signal(signal.SIGCONT)
        end = watch.until(ProcessEnd, lambda end: not end.worker)
        assert (end.pid, end.code) == (job.pid, 1)
