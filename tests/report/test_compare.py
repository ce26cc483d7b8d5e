import pytest
from msgspec.structs import replace

from dstop.records.gpu import GpuInventory
from dstop.records.progress import Plan, Progress
from dstop.records.sample import Sample
from tests.support.cli import DATA, dstop, dstop_json
from tests.support.reports import record
from tests.support.synthetic import GIB, SimulatedRun


def changed(run, record_type, **changes):
    return (replace(item, **changes) if isinstance(item, record_type) else item for item in run)


def differences(tmp_path, a, b):
    document = dstop_json("compare", record(tmp_path / "a.gz", a), record(tmp_path / "b.gz", b))
    assert document["schema"] == document["a"]["schema"] == document["b"]["schema"] == 1
    return document["verdict"], {difference["name"]: difference for difference in document["differences"]}


def test_a_short_run_is_held_against_the_same_steps_of_a_long_one(tmp_path):
    verdict, found = differences(tmp_path, SimulatedRun(900), SimulatedRun(60, seed=1))
    assert found["steps_per_s"]["ratio"] == pytest.approx(1, abs=0.05)
    assert "equally fast" in verdict


def test_a_faster_run_shows_with_what_changed(tmp_path):
    faster = SimulatedRun(600, speed=2, system_cores=0.1, resident_kib=12 * GIB)
    verdict, found = differences(tmp_path, SimulatedRun(600), changed(faster, GpuInventory, driver="440.33"))
    assert "as fast as A" in verdict
    assert found["steps_per_s"]["ratio"] == found["samples_per_s"]["ratio"] == pytest.approx(2, rel=0.05)
    assert found["system_cores"]["ratio"] == pytest.approx(0.5, rel=0.05)
    assert found["peak_resident_bytes"]["ratio"] == pytest.approx(1.5, rel=0.01)
    assert found["driver"]["b"].startswith("440.33")
    assert "kernel" not in found


def test_a_larger_batch_wins_by_samples_although_it_takes_fewer_steps(tmp_path):
    small = changed(SimulatedRun(600), Plan, flags={"train_batch_size": "24"})
    large = SimulatedRun(600, steps_per_epoch=120, steps_per_s=0.63)
    same_data = {"train_rows": 120 * 48 * 2, "batch_size": 48, "flags": {"train_batch_size": "48"}}
    verdict, found = differences(tmp_path, small, changed(large, Plan, **same_data))
    assert found["steps_per_s"]["ratio"] == pytest.approx(0.75, rel=0.05)
    assert found["samples_per_s"]["ratio"] == pytest.approx(1.5, rel=0.05)
    assert "as fast as A" in verdict
    assert found["train_batch_size"].items() >= {"kind": "flag", "a": "24", "b": "48"}.items()


def test_a_trainer_that_counts_samples_is_not_multiplied_by_its_batch_size(tmp_path):
    a, b = (changed(SimulatedRun(300, seed=seed), Progress, in_samples=True) for seed in (0, 1))
    _, found = differences(tmp_path, a, changed(b, Plan, batch_size=48))
    assert found["samples_per_s"]["a"] == found["steps_per_s"]["a"]
    assert found["samples_per_s"]["ratio"] == pytest.approx(1, abs=0.05)


def test_a_card_that_is_only_held_adds_no_samples(tmp_path):
    one_batch_a_step = changed(SimulatedRun(300, gpus=2), Plan, train_rows=240 * 24)
    _, found = differences(tmp_path, one_batch_a_step, SimulatedRun(300, gpus=1))
    assert found["samples_per_s"]["a"] == pytest.approx(24 * found["steps_per_s"]["a"], rel=0.001)
    assert found["samples_per_s"]["ratio"] == pytest.approx(1, abs=0.05)


def test_swap_that_was_never_read_is_not_called_none(tmp_path):
    unsampled = (item for item in SimulatedRun(10) if not isinstance(item, Sample))
    _, found = differences(tmp_path, unsampled, SimulatedRun(10, swap_total_kib=0))
    assert (found["swap"]["a"], found["swap"]["b"]) == (None, "none")


def test_logs_can_be_compared(tmp_path):
    for name, elapsed in (("a.log", "0:10:00"), ("b.log", "0:25:00")):
        (tmp_path / name).write_text(f"Epoch 0 |   Training | Elapsed Time: {elapsed} | Steps: 900 | Loss: 9.5\n")
    assert "B is 2.50× slower than A over the same 900 steps" in dstop("compare", "a.log", "b.log", cwd=tmp_path).stdout


def test_runs_without_steps_are_not_given_a_speed():
    log = DATA / "logs" / "kernel44-oom.log"
    assert "cannot be compared" in dstop("compare", log, log).stdout
