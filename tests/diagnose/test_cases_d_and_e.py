"""From a recording to the report, as `dstop demo D` and `dstop demo E` show them, and as on kernel 4.4."""

import pytest

from tests.examples import case_d, case_e
from tests.support.cli import dstop, dstop_json
from tests.support.recordings import record_to


def report_of(records, folder):
    return dstop_json("report", record_to(folder / "case.jsonl.gz", [records]))


@pytest.mark.parametrize("old_kernel", [False, True])
def test_case_d_says_how_much_slower_since_when_and_why(old_kernel, tmp_path):
    report = report_of(case_d.records(has_pressure=False), tmp_path) if old_kernel else dstop_json("demo", "D")
    assert [finding["id"] for finding in report["findings"]] == ["sys-time-spike", "gpu-starved", "slow-epoch"]
    spike = report["findings"][0]
    times, _, rest = spike["summary"].partition("× ")
    assert float(times) == pytest.approx(6.1, abs=0.3)
    assert rest.startswith(f"slower than epoch 14 for 42 min: the kernel is {'likely ' * old_kernel}compacting memory")
    assert (spike["cause"], spike["active"]) == ("compaction", True)
    assert spike["since_s"] == pytest.approx(1080, abs=5)
    assert "3 spikes so far: 3 in epoch 15." in spike["evidence"]


@pytest.mark.parametrize("old_kernel", [False, True])
def test_case_e_warns_beforehand_and_explains_afterwards(old_kernel, tmp_path):
    report = report_of(case_e.records(old_kernel=True), tmp_path) if old_kernel else dstop_json("demo", "E")
    killed, forecast = report["findings"]
    assert (killed["id"], killed["cause"], forecast["id"]) == ("oom-killed", "global", "oom-forecast")
    assert killed["summary"].startswith(f"{'likely ' * old_kernel}killed by the OOM killer at step 481")
    assert forecast["since_s"] < (case_e.LEAK_FROM_S + case_e.DURATION_S) / 2
    assert "from 128" in killed["advice"]
    assert "from 128" in forecast["advice"]


@pytest.mark.parametrize("case", "DE")
def test_the_examples_say_that_they_are_simulated(case):
    assert "Simulated" in dstop("demo", case).stdout
