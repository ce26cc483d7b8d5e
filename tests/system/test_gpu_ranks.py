"""Real torchrun on the CPU, with 8 ranks of 16 loader workers each, on 8 simulated GPUs."""

import os
import re
import signal

import pytest

from tests.support.cli import DSTOP, dstop_json
from tests.support.nvml import Card, NvmlDouble, Process
from tests.support.torchrun import torchrun

RANKS, WORKERS, ODD_RANK = 8, 16, 5

TRAINER = f"""
import os, pathlib, time, torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.Linear(8, 1)
data = torch.utils.data.TensorDataset(torch.rand(100_000, 8))
for step, (batch,) in enumerate(torch.utils.data.DataLoader(data, batch_size=4, num_workers={WORKERS})):
    model(batch).square().mean().backward()
    dist.all_reduce(model.weight.grad)
    if step == 0:
        pathlib.Path(f"rank-{{dist.get_rank()}}-{{os.getpid()}}").touch()
    time.sleep(0.5)
"""


@pytest.fixture
def job(spawn, tmp_path):
    """The launcher's pid, and those of the ranks in order."""

    def marks():
        return sorted(tmp_path.glob("rank-*"))

    (tmp_path / "train.py").write_text(TRAINER)
    with torchrun(spawn, tmp_path / "train.py", RANKS, lambda: len(marks()) == RANKS) as launcher:
        yield launcher.pid, [int(mark.name.split("-")[2]) for mark in marks()]


@pytest.mark.timeout(600)
def test_it_is_one_job_and_the_odd_rank_is_marked(job, tmux, tmp_path):
    launcher, ranks = job
    cards = [Card("A100", [Process(pid, 90, 9000)], memory_total_mib=40960) for pid in ranks]
    driver = NvmlDouble(tmp_path, cards)
    report = dstop_json("--pid", launcher, "--once", env=driver.environment)
    assert report["process"]["processes"] == 1 + RANKS * (1 + WORKERS)
    assert [(card["job"]["utilization_percent"], card["others"]) for card in report["gpus"]] == [(90, [])] * RANKS

    pane = tmux.start([*driver.prefix, DSTOP, "--pid", launcher], columns=140)
    tmux.wait_for(pane, "90%")
    tmux.keys(pane, "p")
    for rank, pid in enumerate(ranks):
        tmux.wait_for(pane, rf" {rank} +{pid} +train\.py .* {WORKERS} +{rank} +90% +8\.8 GiB ")

    cards[ODD_RANK].processes[0].percent = 12
    driver.update()
    tmux.wait_for(pane, rf"▲ {ODD_RANK} +{ranks[ODD_RANK]} .*GPU 12%, others 90%")
    os.kill(ranks[ODD_RANK], signal.SIGSTOP)
    tmux.wait_for(pane, rf"▲ {ODD_RANK} +{ranks[ODD_RANK]} .* stopped .* stopped")
    assert re.findall(r"▲ (\d) ", tmux.screen(pane)) == [str(ODD_RANK)]
