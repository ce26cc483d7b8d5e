import pytest

from dstop.records.framework import Framework
from tests.support.findings import found, warnings
from tests.support.synthetic import GIB, HEALTHY, MIB, SimulatedRun

SPIKE = {"system_cores": 8, "user_cores": 0.3, "gpu_percent": 10, "speed": 0.16}
SIGNATURES = {
    "compaction": {"compact_stalls_per_s": 250, "memory_pressure_percent": 15, "minor_faults_per_s": 200_000},
    "reclaim": {"reclaim_stalls_per_s": 90, "reclaim_scans_per_s": 10_000, "memory_pressure_percent": 85},
    "swap": {"swap_in_kib_per_s": 30 * MIB, "major_faults_per_s": 7000, "memory_pressure_percent": 5},
    "page-faults": {"minor_faults_per_s": 900_000},
    "huge-pages": {"minor_faults_per_s": 9000, "huge_page_faults_per_s": 8000},
    "thread-contention": {"voluntary_switches_per_s": 400_000},
    None: {},
}


def bare_job(seconds=60, **world):
    """No GPU and no visible steps."""
    return SimulatedRun(seconds, gpus=0, progress=False, **world)


@pytest.mark.parametrize("has_pressure", [True, False])
@pytest.mark.parametrize("cause", SIGNATURES)
def test_each_signature_is_named(cause, has_pressure):
    run = SimulatedRun(120, has_pressure=has_pressure).at(60, **SPIKE, **SIGNATURES[cause])
    finding = found(run.analyse(), "sys-time-spike")
    assert finding.cause == cause
    assert finding.t == pytest.approx(60, abs=2)
    measured = has_pressure and cause in ("compaction", "reclaim")
    assert ("likely" in finding.summary) == (cause is not None and not measured)
    assert ("unknown" in finding.summary) == (cause is None)


def test_compaction_comes_with_the_settings_and_the_command():
    finding = found(bare_job(**SPIKE, **SIGNATURES["compaction"]).analyse(), "sys-time-spike")
    assert "Transparent huge pages: enabled=always, defrag=always." in finding.evidence
    assert "echo never | sudo tee /sys/kernel/mm/transparent_hugepage/defrag" in finding.advice


def test_compaction_stalls_that_cost_nothing_are_not_blamed():
    run = bare_job(**SPIKE, compact_stalls_per_s=20, minor_faults_per_s=900_000)
    assert found(run.analyse(), "sys-time-spike").cause == "page-faults"


@pytest.mark.parametrize("interval_s", [0.1, 1])
def test_a_spike_at_attach_is_said_after_two_seconds(interval_s):
    run = bare_job(2, interval_s=interval_s, **SPIKE, **SIGNATURES["page-faults"])
    finding = found(run.analyse(), "sys-time-spike")
    assert (finding.t, finding.active, finding.cause) == (0, True, "page-faults")


def test_spikes_are_marked_counted_by_epoch_and_tied_to_the_step_rate():
    run = SimulatedRun(900)
    for t in (100, 420, 520):
        run.at(t, **SPIKE).at(t + 40, **HEALTHY)
    analysis = run.analyse()
    assert [round(begin, -1) for begin, _ in analysis.diagnosis.spikes] == [100, 420, 520]
    assert [round(end - begin, -1) for begin, end in analysis.diagnosis.spikes] == [40, 40, 40]
    finding = next(f for f in analysis.diagnosis.active_at(555) if f.id == "sys-time-spike")
    assert "3 spikes so far: 1 in epoch 0, 2 in epoch 1." in finding.evidence
    assert not found(analysis, "sys-time-spike").active


def test_a_rise_beside_working_threads_is_judged_against_the_baseline():
    assert warnings(bare_job(user_cores=1.0, system_cores=1.0).analyse()) == []
    risen = bare_job(user_cores=1.0, system_cores=0.03).at(20, system_cores=1.0)
    assert warnings(risen.analyse()) == ["sys-time-spike"]


def test_a_spike_is_seen_on_a_crowded_machine():
    storm = {"user_cores": 0.03, "system_cores": 0.35, "minor_faults_per_s": 200_000}
    assert warnings(bare_job(2, **storm).analyse()) == []
    assert warnings(bare_job(2, **storm, run_wait_cores=0.6).analyse()) == ["sys-time-spike"]


def test_short_spikes_that_keep_coming_add_up():
    run = bare_job(200)
    for t in range(30, 200, 8):
        run.at(t, **SPIKE).at(t + 3, **HEALTHY)
    finding = found(run.analyse(), "sys-time-spike")
    assert finding.active
    assert "Raised" not in finding.evidence[-1]


def test_a_blip_is_marked_and_not_raised():
    analysis = bare_job().at(20, **SPIKE).at(23, **HEALTHY).analyse()
    assert (len(analysis.diagnosis.spikes), warnings(analysis)) == (1, [])


KERNEL_WORK = {"user_cores": 0.05, "system_cores": 0.95}
FILLING_CACHE = {"read_kib_per_s": 900 * MIB, "reclaim_scans_per_s": 200_000, "memory_pressure_percent": 15}


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(bare_job(**KERNEL_WORK, **FILLING_CACHE), id="filling the page cache"),
        pytest.param(bare_job(**KERNEL_WORK, **FILLING_CACHE, has_pressure=False), id="the same without PSI"),
        pytest.param(bare_job().at(20, **KERNEL_WORK, written_kib_per_s=GIB), id="saving a checkpoint"),
        pytest.param(bare_job(10, **KERNEL_WORK, minor_faults_per_s=1e5, leak_kib_per_s=4e5), id="loading its data"),
        pytest.param(bare_job(**KERNEL_WORK, age_s=1).add(0, Framework(0, "PyTorch")), id="starting up"),
        pytest.param(bare_job(user_cores=0.1, system_cores=0.05).at(20, user_cores=9, system_cores=2), id="busier"),
        pytest.param(bare_job(user_cores=6, system_cores=5, minor_faults_per_s=1e6), id="a CPU trainer"),
        pytest.param(SimulatedRun(60, **KERNEL_WORK), id="yielding while the GPU works"),
        pytest.param(bare_job(interval_s=0.1, user_cores=0.1, system_cores=0.3), id="short ticks"),
    ],
)
def test_healthy_kernel_work_is_no_finding(run):
    assert found(run.analyse(), "sys-time-spike") is None


def test_loaders_forked_at_each_phase_are_no_finding():
    run = SimulatedRun(700)
    for t in [phase.ended_t for phase in run.analyse().timeline.epochs.phases if phase.finished]:
        run.at(t + 0.5, system_cores=3, user_cores=0.3, gpu_percent=0).at(t + 9, **HEALTHY)
    analysis = run.analyse()
    assert len(analysis.diagnosis.spikes) == 4
    assert warnings(analysis) == []
