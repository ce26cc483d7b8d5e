"""The screen and the recording through each way in which a driver falls ill, in a real terminal."""

import psutil
import pytest

from tests.support.cli import DSTOP, dstop_json, wait_for
from tests.support.findings import findings_in
from tests.support.nvml import (
    CRASH,
    EVERY_CALL,
    GPU_IS_LOST,
    HANG,
    LIBRARY_MISMATCH,
    Card,
    NvmlDouble,
    Process,
    named_sleeper,
)
from tests.support.processes import has_ended


@pytest.mark.parametrize(
    ("outcome", "words"),
    [(GPU_IS_LOST, "lost"), (LIBRARY_MISMATCH, "do not match"), (HANG, "hangs"), (CRASH, "crashed")],
    ids=["lost", "mismatch", "hang", "segfault"],
)
def test_the_panel_names_the_fault_and_the_rest_goes_on(tmux, spawn, tmp_path, outcome, words):
    job = spawn(named_sleeper(tmp_path, "trainer"))
    driver = NvmlDouble(tmp_path, [Card(processes=[Process(job.pid, 87, 9000)])])
    recording = tmp_path / "run.jsonl.gz"
    pane = tmux.start([*driver.prefix, DSTOP, "--pid", job.pid, "--record", recording], columns=160)
    tmux.wait_for(pane, "87%")
    main = psutil.Process(tmux.pid(pane))
    pids = [main.pid, *(child.pid for child in main.children())]
    assert len(pids) > 1

    driver.faults[EVERY_CALL] = outcome
    driver.update()
    tmux.wait_for(pane, words)
    samples = dstop_json("report", recording)["samples"]
    wait_for(lambda: dstop_json("report", recording)["samples"] > samples + 1, "more samples", every=1)

    tmux.keys(pane, "q")
    wait_for(lambda: all(map(has_ended, pids)), "dstop and its helper to end")
    assert job.poll() is None
    report = dstop_json("report", recording)
    if outcome == GPU_IS_LOST:
        assert "gpu-fault" in findings_in(report)
    else:
        assert words in report["missing"]["gpu"]


def test_the_gpu_is_still_recorded_after_the_terminal_has_gone(tmux, spawn, tmp_path):
    job = spawn(named_sleeper(tmp_path, "trainer"))
    driver = NvmlDouble(tmp_path, [Card(processes=[Process(job.pid, 87, 9000)])])
    recording = tmp_path / "run.jsonl.gz"
    pane = tmux.start([*driver.prefix, DSTOP, "--pid", job.pid, "--record", recording])
    tmux.wait_for(pane, "87%")
    main = psutil.Process(tmux.pid(pane))
    pids = [main.pid, *(child.pid for child in main.children())]

    tmux.close()
    driver.cards[0].processes[0].memory_mib = 1024
    driver.update()
    wait_for(lambda: dstop_json("report", recording)["gpus"][0]["job"]["memory_bytes"] == 1024**3, "a reading", every=1)
    job.kill()
    wait_for(lambda: all(map(has_ended, pids)), "dstop and its helper to end")
