from msgspec.structs import replace

from dstop.records.base import Start
from tests.support.cli import dstop, dstop_json
from tests.support.reports import record
from tests.support.synthetic import SimulatedRun


def record_nodes(folder, *runs):
    return [record(folder / f"node{n}.jsonl.gz", run).name for n, run in enumerate(runs)]


def test_the_node_that_differs_is_named(tmp_path):
    runs = [SimulatedRun(120, seed=n, system_cores=7 if n == 2 else 0.2) for n in range(4)]
    names = record_nodes(tmp_path, *runs)
    report = dstop_json("report", *names, cwd=tmp_path)
    assert report["differing_node"] == "node2.jsonl.gz"
    assert [bool(node["differences"]) for node in report["nodes"]] == [False, False, True, False]
    assert report["cpu"]["job_system_cores"] > 6
    for flags in ((), ("--markdown",), ("--html",)):
        assert "node2.jsonl.gz differs" in dstop("report", *names, *flags, cwd=tmp_path).stdout


def test_of_two_nodes_the_one_that_is_worse_off_is_named(tmp_path):
    names = record_nodes(tmp_path, SimulatedRun(60), SimulatedRun(60, gpu_percent=60))
    assert dstop_json("report", *names, cwd=tmp_path)["differing_node"] == "node1.jsonl.gz"


def test_nodes_are_held_against_each_other_over_the_time_that_all_cover(tmp_path):
    early = [SimulatedRun(300, seed=n, progress=False, user_cores=9).at(200, user_cores=3) for n in range(2)]
    late = SimulatedRun(100, progress=False)
    late = (replace(item, unix_time=item.unix_time + 200) if isinstance(item, Start) else item for item in late)
    report = dstop_json("report", *record_nodes(tmp_path, *early, late), cwd=tmp_path)
    assert report["differing_node"] is None
    assert report["verdict"].startswith("No node differs")
