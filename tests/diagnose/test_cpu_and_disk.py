import pytest

from tests.support.findings import found, warnings
from tests.support.synthetic import GIB, HEALTHY, MIB, SimulatedRun

THROTTLED = {"cpu_limit_millicores": 1500, "throttled_percent": 100, "user_cores": 1.3, "run_wait_cores": 6}
ON_DISK = {"disk_waiting": 1, "user_cores": 0.3, "system_cores": 0.05, "io_pressure_percent": 70}
THRASHING = {
    **ON_DISK,
    "job_swap_kib": GIB,
    "swap_in_kib_per_s": 3 * MIB,
    "swap_out_kib_per_s": 3 * MIB,
    "read_kib_per_s": 3 * MIB,
    "major_faults_per_s": 720,
}


def on_cpu(seconds=60, **world):
    return SimulatedRun(seconds, gpus=0, **world)


@pytest.mark.parametrize(
    ("world", "finding_id", "words"),
    [
        (THROTTLED, "cpu-throttled", "quota of 1.5 cores"),
        ({"other_user_cores": 9, "run_wait_cores": 5}, "cpu-contended", "other programs take "),
        ({"user_cores": 11.5, "run_wait_cores": 85}, "cpu-contended", "threads compete for 12 cores"),
        ({"steal_cores": 4}, "cpu-contended", "hypervisor"),
        (ON_DISK, "io-bound", "storage: reading"),
        ({**ON_DISK, "disk_waiting": 0}, "io-bound", "storage"),
        (THRASHING, "swap-thrash", "1.0 GiB of the job is in swap"),
        ({**THRASHING, "has_pressure": False, "swap_out_kib_per_s": 0}, "swap-thrash", "MiB/s coming in"),
    ],
)
def test_each_fault_is_named_alone_and_clears(world, finding_id, words):
    analysis = on_cpu(150).at(20, **world).at(80, **HEALTHY).analyse()
    assert warnings(analysis) == [finding_id]
    (then,) = (finding for finding in analysis.diagnosis.active_at(70) if finding.id == finding_id)
    assert words in then.summary
    finding = found(analysis, finding_id)
    assert 20 <= finding.t <= 32
    assert 80 <= finding.until <= 115


@pytest.mark.parametrize(("world", "finding_id"), [(THROTTLED, "cpu-throttled"), (THRASHING, "swap-thrash")])
def test_what_is_plain_is_said_after_two_seconds(world, finding_id):
    assert warnings(on_cpu(2, **world).analyse()) == [finding_id]


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(on_cpu(cpu_limit_millicores=4000, throttled_percent=10), id="a quota that seldom binds"),
        pytest.param(on_cpu(user_cores=11.5, run_wait_cores=24), id="three threads to a core"),
        pytest.param(on_cpu(other_user_cores=8), id="busy neighbours and cores to spare"),
        pytest.param(on_cpu(io_pressure_percent=80), id="another program's I/O"),
        pytest.param(on_cpu(job_swap_kib=GIB), id="swap in use without traffic"),
        pytest.param(on_cpu(job_swap_kib=MIB, swap_in_kib_per_s=GIB), id="another program's swapping"),
        pytest.param(on_cpu(progress=False, **ON_DISK), id="a job that only reads files"),
        pytest.param(on_cpu(200).at(20, **ON_DISK, written_kib_per_s=90 * MIB, speed=0), id="a long checkpoint save"),
        pytest.param(SimulatedRun(60, **THROTTLED), id="throttled with its GPUs busy"),
        pytest.param(SimulatedRun(60, **ON_DISK), id="on disk with its GPUs busy"),
    ],
)
def test_what_does_no_harm_is_no_warning(run):
    assert warnings(run.analyse()) == []


def test_pages_that_come_back_from_swap_once_are_not_thrashing():
    run = on_cpu(30, **{**THRASHING, "swap_out_kib_per_s": 0, "swap_in_kib_per_s": 30 * MIB})
    for t in range(30):
        run.at(t, job_swap_kib=GIB - t * 30 * MIB)
    assert found(run.analyse(), "swap-thrash") is None
