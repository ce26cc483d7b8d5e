"""dstop against nvidia-smi on a real card, which must be otherwise idle. Needs PyTorch with CUDA.

DSTOP_CUDA_PYTHON names the Python that has it, if that is not the one running the tests.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import pytest

from tests.support.cli import dstop_json
from tests.support.findings import findings_in

MIB = 1024 * 1024
DURATION_S = 10


def smi(*arguments):
    """Rows of words about the first card."""
    command = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [line.split(", ") for line in lines]


def has_gpu():
    return shutil.which("nvidia-smi") and b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout


pytestmark = pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")


@pytest.fixture
def load(spawn):
    """Starts a CUDA program on the first card. Parallel tests take turns, since each needs the card to itself."""

    def start(mib, duty):
        python = os.environ.get("DSTOP_CUDA_PYTHON", sys.executable)
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": smi("--query-gpu=uuid")[0][0]}
        command = [python, Path(__file__).with_name("cuda_load.py"), mib, duty]
        started.append(spawn(command, env=environment, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline() == b"ready\n", f"{python} cannot run PyTorch on the GPU"
        return started[-1].pid

    started = []
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield start
        for process in started:
            process.kill()
            process.wait()


def watch(pid):
    """dstop's report, its first card, and nvidia-smi's mean utilisation over the same time."""
    time.sleep(2)  # start-up is still in the driver's samples
    percents = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(dstop_json, "--pid", pid, "--once", "--duration", DURATION_S)
        while not running.done():
            percents.append(int(smi("--query-gpu=utilization.gpu")[0][0]))
            time.sleep(0.5)
    report = running.result()
    return report, report["gpus"][0], mean(percents)


def smi_process_mib(pid):
    """None where nvidia-smi cannot match the process either, as in most containers."""
    sizes = dict(smi("--query-compute-apps=pid,used_memory"))
    size = sizes.get(str(pid), "")
    return int(size) or None if size.isdigit() else None


def test_the_cards_figures_agree(load):
    report, card, smi_percent = watch(job := load(512, duty=1))
    ((name, total, used, temperature),) = smi("--query-gpu=name,memory.total,memory.used,temperature.gpu")
    assert card["name"] == name
    assert card["memory_total_bytes"] / MIB == pytest.approx(int(total), abs=2)
    assert card["memory_used_bytes"] / MIB == pytest.approx(int(used), abs=64)
    assert card["temperature_c"] == pytest.approx(int(temperature), abs=5)
    assert card["utilization_percent"] == pytest.approx(smi_percent, abs=10)
    assert smi_percent > 80
    if card["job"]["basis"] != "unavailable":
        assert card["job"]["utilization_percent"] == pytest.approx(smi_percent, abs=15)
    if mib := smi_process_mib(job):
        assert card["job"]["memory_bytes"] / MIB == pytest.approx(mib, abs=16)
    assert "gpu-not-used" not in findings_in(report)


@pytest.mark.parametrize(("duty", "least", "most"), [(1, 25, 75), (0, 0, 5)], ids=["busy", "idle"])
def test_a_job_is_told_from_its_competitor(load, duty, least, most):
    job, competitor = load(512, duty), load(256, duty=1)
    _, card, smi_percent = watch(job)
    assert card["utilization_percent"] == pytest.approx(smi_percent, abs=10)
    if card["job"]["basis"] == "unavailable":
        assert card["job"]["utilization_percent"] is None
        pytest.skip(f"the share cannot be told here: {card['job']['note']}")

    assert least <= card["job"]["utilization_percent"] <= most
    busiest = card["others"][0]
    assert card["job"]["utilization_percent"] + busiest["utilization_percent"] == pytest.approx(smi_percent, abs=25)
    if mib := smi_process_mib(competitor):
        assert (busiest["pid"], busiest["name"]) == (competitor, "cuda_load.py")
        assert busiest["memory_bytes"] / MIB == pytest.approx(mib, abs=16)
        assert card["job"]["memory_bytes"] / MIB == pytest.approx(smi_process_mib(job), abs=16)
