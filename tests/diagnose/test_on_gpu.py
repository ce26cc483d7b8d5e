"""What holds a job back on its GPU, on simulated runs."""

import pytest

from dstop.records.facts import KernelLine
from dstop.records.gpu import GpuDevice, GpuInventory
from dstop.records.progress import Plan, Progress
from tests.support.findings import found, warnings
from tests.support.synthetic import GIB, HEALTHY, PID, SimulatedRun

RIVAL = {"gpu_percent": 40, "other_gpu_percent": 60, "other_gpu_memory_kib": 2 * GIB}
OOM = "ResourceExhaustedError: OOM when allocating tensor with shape[41220,33] on /device:GPU:0 by allocator GPU_0_bfc"
XID = "NVRM: Xid (PCI:0000:05:00): {}, pid={}, name=python, details"


def with_second_card(run, name, gib):
    strong = GpuDevice(0, "GeForce GTX 1080 Ti", 11 * GIB)
    return run.add(0, GpuInventory(0.0, "ok", devices=(strong, GpuDevice(1, name, gib * GIB))))


@pytest.mark.parametrize("duration_s", [2, 90])
@pytest.mark.parametrize(
    ("world", "expected", "words"),
    [
        (RIVAL, "gpu-contended", "colmap takes"),
        ({"gpu_percent": 12}, "gpu-starved", "% busy"),
        ({"throttle_reasons": 0x48}, "gpu-throttled", "slowed by heat"),
        ({"throttle_reasons": 0x88}, "gpu-throttled", "power supply"),
        ({"gpu_fault": (None, "it has fallen off the bus")}, "gpu-fault", "GPU 1 (GeForce GTX 1080 Ti) has failed"),
    ],
)
def test_it_is_named_at_a_glance_and_in_a_long_watch(world, expected, words, duration_s):
    run = SimulatedRun(duration_s, steps_per_s=3, steps_per_epoch=2000, **world)
    analysis = run.analyse()
    assert warnings(analysis) == [expected]
    assert words in found(analysis, expected).summary


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(SimulatedRun(90, throttle_reasons=0x4), id="the power cap"),
        pytest.param(SimulatedRun(90, throttle_reasons=0x20), id="warm at nearly full clock"),
        pytest.param(SimulatedRun(90, other_gpu_percent=4, other_gpu_memory_kib=GIB), id="a desktop"),
        pytest.param(SimulatedRun(90).at(30, **RIVAL).at(34, **HEALTHY), id="a passing rival"),
        pytest.param(SimulatedRun(150).at(30, speed=0, gpu_percent=0).at(65, **HEALTHY), id="a checkpoint"),
        pytest.param(
            SimulatedRun(500, steps_per_s=0.02).at(250, speed=0, gpu_percent=0).at(340, **HEALTHY),
            id="a checkpoint between slow steps",
        ),
        pytest.param(SimulatedRun(90, gpu_percent=(90, 0)), id="TensorFlow holds a card that it does not use"),
        pytest.param(with_second_card(SimulatedRun(90, gpu_percent=(90, 0)), "GT 710", 2), id="so with a weak card"),
        pytest.param(with_second_card(SimulatedRun(90), "TITAN X", 12), id="unlike cards of a like size"),
        pytest.param(SimulatedRun(90).add(0, Plan(0.0, batch_size=1)), id="a batch of one that fills the card"),
        pytest.param(SimulatedRun(90).say(30, OOM), id="an allocation that the job did without"),
        pytest.param(SimulatedRun(90).add(30, KernelLine(30.0, XID.format(31, 99))), id="another program's Xid"),
    ],
)
def test_no_false_alarm(run):
    assert warnings(run.analyse()) == []


def test_the_test_phase_is_not_starvation():
    run = SimulatedRun(120, progress=False, gpu_percent=0)
    for t in range(120):
        run.add(t, Progress(float(t), "test", step=t + 10, elapsed_s=t + 10.0))
    assert warnings(run.analyse()) == []


def test_a_shared_card_beside_a_free_one():
    run = SimulatedRun(60, **RIVAL | {"gpu_memory_kib": (8 * GIB, None), "other_gpu_memory_kib": (2 * GIB, None)})
    analysis = run.analyse()
    assert "CUDA_VISIBLE_DEVICES=1 " in found(analysis, "gpu-contended").advice
    idle = found(analysis, "gpu-idle")
    assert (idle.severity, idle.summary[:13]) == ("info", "GPU 1 is free")


def test_a_card_that_is_held_but_idle():
    assert "held by the job but idle" in found(SimulatedRun(60, gpu_percent=(90, 0)).analyse(), "gpu-idle").summary


def test_a_weak_card_beside_a_strong_one():
    finding = found(with_second_card(SimulatedRun(30), "GeForce GTX 1050", 2).analyse(), "gpu-mismatch")
    assert finding.summary.startswith("GPU 1 (GeForce GTX 1050, 2.0 GiB) holds back GPU 0")
    assert "CUDA_VISIBLE_DEVICES=0 " in finding.advice


def test_a_small_batch_on_a_slack_card():
    run = SimulatedRun(60, gpu_percent=38).add(0, Plan(0.0, batch_size=1, batch_flag="--train_batch_size"))
    assert warnings(run.analyse()) == ["small-batch"]


def test_contention_ends_with_the_rival():
    finding = found(SimulatedRun(200).at(30, **RIVAL).at(100, **HEALTHY).analyse(), "gpu-contended")
    assert 30 <= finding.t <= 45
    assert 100 <= finding.until <= 140


def test_a_lost_card_is_raised_at_once_and_explains_the_crash():
    analysis = SimulatedRun(30).at(20, gpu_fault="it is lost").end(code=1).analyse()
    assert warnings(analysis) == ["gpu-fault"]
    assert found(analysis, "gpu-fault").t == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(("number", "pid"), [(79, 99), (31, PID)])
def test_an_xid_explains_the_crash(number, pid):
    run = SimulatedRun(30).at(28, speed=0).add(29, KernelLine(29.0, XID.format(number, pid))).end(code=1)
    assert warnings(run.analyse()) == ["gpu-fault"]


def test_a_job_that_hangs_after_running_out_of_gpu_memory():
    run = SimulatedRun(120).at(30, speed=0, user_cores=0, system_cores=0, gpu_percent=0).say(31, OOM)
    finding = found(run.analyse(), "gpu-oom")
    assert "shape[41220,33]" in finding.summary
    assert "--train_batch_size 12" in finding.advice


def test_starvation_points_at_what_holds_the_job_up():
    finding = found(SimulatedRun(90, gpu_percent=12, system_cores=8, user_cores=0.3).analyse(), "gpu-starved")
    assert "in the kernel" in finding.summary
    assert "feature_cache" not in finding.advice


def test_a_rule_that_dozes_in_a_long_watch_still_speaks():
    run = SimulatedRun(3900).at(3800, other_gpu_percent=60, other_gpu_memory_kib=2**20, gpu_percent=35)
    (finding,) = (finding for finding in run.analyse().diagnosis.findings if finding.id == "gpu-contended")
    assert 3800 <= finding.t < 3830
