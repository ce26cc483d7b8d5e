"""Each era of pid reporting, in real pid namespaces, with dstop inside the container and on the host."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.support.cli import DSTOP
from tests.support.nvml import MIB, Card, NvmlDouble, Process, named_sleeper
from tests.support.tools import require

HOST_PIDS, LOCAL_LIST, LOCAL_LIST_AND_MEMORY, ALL_LOCAL = ERAS = "535.54.03", "550.163.01", "565.57.01", "580.65.06"

# The container gets a /dev of its own, in which a plain file stands for the card.
START_CONTAINER = """
mkdir dev && mount -t tmpfs none dev && touch dev/null && mount --bind /dev/null dev/null
head -c 4096 /dev/zero > dev/nvidia0 && mount --rbind dev /dev && exec "$@"
"""
JOB = """
import mmap, sys, time
if sys.argv[1] == "True":
    with open("/dev/nvidia0", "r+b") as card:
        context = mmap.mmap(card.fileno(), 0)
print("ready", flush=True)
time.sleep(600)
"""


class Container:
    """Its job is pid 1 inside."""

    def __init__(self, spawn, folder, maps_card):
        namespaces = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
        job = [sys.executable, "-c", JOB, maps_card]
        command = [require("unshare"), *namespaces, "sh", "-ec", START_CONTAINER, "sh", *job]
        outer = spawn(command, cwd=folder, stdout=subprocess.PIPE)
        assert outer.stdout.readline() == b"ready\n"
        self.job = psutil.Process(outer.pid).children()[0].pid
        self.folder = folder

    def report(self, version, processes, inside, **options):
        driver = NvmlDouble(self.folder, [Card(processes=processes), Card()], version=version, **options)
        enter = [require("nsenter"), "--target", str(self.job), "--user", "--preserve-credentials", "--pid", "--mount"]
        command = [*enter, DSTOP, "--pid", "1"] if inside else [DSTOP, "--pid", str(self.job)]
        command += ["--once", "--json", "--duration", "0.3"]
        report = json.loads(subprocess.run(command, env=driver.environment, stdout=subprocess.PIPE, check=True).stdout)
        return report["gpus"][0], [finding["id"] for finding in report["findings"]]


@pytest.fixture
def container(spawn, tmp_path):
    return lambda maps_card=True: Container(spawn, tmp_path, maps_card)


@pytest.fixture
def rival(spawn, tmp_path):
    return spawn(named_sleeper(tmp_path, "colmap")).pid


def share(card):
    return card["job"]["basis"], card["job"]["utilization_percent"]


@pytest.mark.parametrize("version", ERAS)
def test_from_the_host_every_era_is_measured(container, rival, version):
    box = container()
    card, _ = box.report(version, [Process(rival, 30, 1401), Process(box.job, 60, 9000)], inside=False)
    assert share(card) == ("measured", 60)
    assert card["job"]["memory_bytes"] == 9000 * MIB
    assert [(other["name"], other["utilization_percent"]) for other in card["others"]] == [("colmap", 30)]


@pytest.mark.parametrize(
    ("version", "maps_card", "expected", "memory_bytes"),
    [
        ("418.87", True, ("inferred", 90), 9000 * MIB),
        (HOST_PIDS, True, ("inferred", 90), 9000 * MIB),
        (HOST_PIDS, False, ("unavailable", None), None),
        (LOCAL_LIST, True, ("unavailable", None), None),
        (LOCAL_LIST_AND_MEMORY, True, ("inferred", 90), 9000 * MIB),
        (ALL_LOCAL, True, ("measured", 90), 9000 * MIB),
    ],
)
def test_inside_and_alone_on_the_card(container, version, maps_card, expected, memory_bytes):
    box = container(maps_card)
    card, findings = box.report(version, [Process(box.job, 90, 9000)], inside=True)
    assert (share(card), card["job"]["memory_bytes"]) == (expected, memory_bytes)
    assert (card["utilization_percent"], card["others"]) == (90, [])
    assert bool(card["job"]["note"]) == (expected[0] != "measured")
    assert not {"gpu-not-used", "gpu-contended"}.intersection(findings)


@pytest.mark.parametrize("job_percent", [0, 60])
@pytest.mark.parametrize("version", ERAS)
def test_inside_and_beside_an_outsider(container, rival, version, job_percent):
    box = container()
    card, findings = box.report(version, [Process(rival, 30, 1401), Process(box.job, job_percent, 9000)], inside=True)
    assert card["utilization_percent"] == 30 + job_percent
    assert "gpu-not-used" not in findings
    if version == ALL_LOCAL:
        assert share(card) == ("measured", job_percent)
        assert [(other["pid"], other["utilization_percent"]) for other in card["others"]] == [(rival, 30)]
    else:
        assert (share(card), card["others"]) == (("unavailable", None), [])
        assert "container" in card["job"]["note"]


@pytest.mark.parametrize("version", [HOST_PIDS, LOCAL_LIST, LOCAL_LIST_AND_MEMORY])
def test_a_host_process_with_the_jobs_inner_pid_is_not_taken_for_it(container, version):
    box = container()
    card, _ = box.report(version, [Process(1, 2, 600), Process(box.job, 90, 9000)], inside=True)
    assert share(card) == ("unavailable", None)
    assert card["job"]["memory_bytes"] != 600 * MIB


def test_a_runtime_that_empties_the_list(container):
    box = container()
    card, findings = box.report(LOCAL_LIST, [Process(box.job, 90, 9000)], inside=True, empty_list=True)
    assert (share(card), card["utilization_percent"]) == (("unavailable", None), 90)
    assert "gpu-not-used" not in findings
