import pytest

from dstop.analysis import Analysis
from tests.support.findings import first_raised, found
from tests.support.synthetic import GIB, SimulatedRun

HEADROOM_KIB = 24 * GIB  # 32 of memory and 2 of swap, less the job's 8 and the others' 2


def quiet_run(seconds, **options):
    return SimulatedRun(seconds, gpus=0, progress=False, cores=1, **options)


@pytest.mark.parametrize("calm_s", [0, 200])
@pytest.mark.parametrize(("leak_s", "interval_s"), [(30, 1), (30, 0.1), (100, 1), (1800, 1), (30 * 3600, 30)])
def test_a_steady_leak_is_forecast_before_half_is_gone_and_within_a_quarter(leak_s, interval_s, calm_s):
    run = quiet_run(calm_s + leak_s / 2, interval_s=interval_s).at(calm_s, leak_kib_per_s=HEADROOM_KIB / leak_s)
    analysis = Analysis()
    gone_s = first_raised(run, analysis, "oom-forecast") - calm_s
    assert 0.25 < gone_s / leak_s < 0.47
    assert analysis.diagnosis.seconds_to_oom == pytest.approx(leak_s - gone_s, rel=0.25)

    at_half = run.analyse()
    assert at_half.diagnosis.seconds_to_oom == pytest.approx(leak_s / 2, rel=0.15)
    assert "Raised" not in found(at_half, "oom-forecast").evidence[-1]


def test_the_ceiling_is_the_cgroups_and_the_advice_names_the_batch_size():
    run = SimulatedRun(50, gpus=0, memory_limit_kib=10 * GIB, swap_total_kib=0, leak_kib_per_s=2 * GIB / 100)
    analysis = run.analyse()
    finding = found(analysis, "oom-forecast")
    assert analysis.diagnosis.seconds_to_oom == pytest.approx(50, rel=0.1)
    assert "its cgroup's limit is 10.0 GiB" in finding.evidence[1]
    assert "from 24: `--train_batch_size 12`" in finding.advice


def test_a_leak_that_stops_clears():
    analysis = quiet_run(300, leak_kib_per_s=HEADROOM_KIB / 200).at(100, leak_kib_per_s=0).analyse()
    assert found(analysis, "oom-forecast").until < 150
    assert analysis.diagnosis.seconds_to_oom is None


def test_the_jobs_end_closes_the_forecast():
    analysis = quiet_run(50, leak_kib_per_s=HEADROOM_KIB / 100).end(code=0).analyse()
    assert not found(analysis, "oom-forecast").active
    assert analysis.diagnosis.seconds_to_oom is None


@pytest.mark.parametrize("ramp_s", [3, 10, 60, 600])
def test_a_ramp_of_a_quarter_is_silent(ramp_s):
    run = quiet_run(ramp_s + 60, leak_kib_per_s=HEADROOM_KIB / 4 / ramp_s).at(ramp_s + 0.5, leak_kib_per_s=0)
    assert found(run.analyse(), "oom-forecast") is None


def test_one_large_allocation_is_silent():
    assert found(quiet_run(200).at(100, resident_kib=26 * GIB).analyse(), "oom-forecast") is None


def saw(run, epoch_s, tooth_share, leak_share=0.0):
    for t in range(int(run.duration_s)):
        share = tooth_share * (t % epoch_s) / epoch_s + leak_share * t / run.duration_s
        run.at(t, resident_kib=8 * GIB + round(share * HEADROOM_KIB))
    return run


@pytest.mark.parametrize(("epoch_s", "tooth_share"), [(20, 0.33), (200, 0.38)])
def test_a_saw_tooth_is_silent(epoch_s, tooth_share):
    assert found(saw(quiet_run(5 * epoch_s), epoch_s, tooth_share).analyse(), "oom-forecast") is None


def test_a_tooth_too_large_to_tell_from_a_leak_misleads_only_once():
    finding = found(saw(quiet_run(600), 100, 0.7).analyse(), "oom-forecast")
    assert finding.until < 120
    assert "Raised" not in finding.evidence[-1]


def test_a_leak_under_a_saw_tooth_is_found():
    analysis = saw(quiet_run(1200), 60, 0.1, leak_share=0.45).analyse()
    assert found(analysis, "oom-forecast").active
    assert analysis.diagnosis.seconds_to_oom == pytest.approx(1200, rel=0.25)


def test_a_leak_of_one_jump_in_each_epoch_is_found():
    run = quiet_run(1000)
    for epoch in range(10):
        run.at(100 * epoch, resident_kib=8 * GIB + epoch * HEADROOM_KIB // 19)
    assert found(run.analyse(), "oom-forecast").active


def test_another_programs_growth_is_said_to_be_theirs_and_only_when_it_lasts():
    for seconds, expected in [(20, False), (200, True)]:
        run = quiet_run(seconds)
        for t in range(seconds):
            run.at(t, other_used_kib=2 * GIB + HEADROOM_KIB * t // seconds // 2)
        finding = found(run.analyse(), "oom-forecast")
        assert bool(finding) == expected
    assert "other programs" in finding.summary
