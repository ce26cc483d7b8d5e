"""--prometheus, over a simulated run."""

import contextlib
import math
import re
import socket
import struct

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from dstop.analysis import Analysis
from dstop.errors import DstopError
from dstop.export.prometheus import serve_metrics
from dstop.feed.base import Feed
from dstop.records.gpu import GpuSample
from dstop.records.sample import Sample
from tests.support.cli import ROOT
from tests.support.metrics import LOCAL, troubled_run
from tests.support.recordings import of_type
from tests.support.synthetic import GIB, SimulatedRun


def scrape(records):
    """The values, by name and then by labels."""
    feed = Feed(Analysis())
    with contextlib.closing(serve_metrics(feed, "127.0.0.1", 0)) as server:
        feed.publish(records)
        text = LOCAL.open(f"http://127.0.0.1:{server.server_address[1]}/metrics").read().decode()
    values = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            values.setdefault(sample.name, {})[tuple(sample.labels.values())] = sample.value
    return values


def test_figures_are_in_base_units():
    run = SimulatedRun(30, gpu_percent=(50, 0), gpu_memory_kib=(GIB, None))
    values, sample = scrape(run), of_type(Sample, run)[-1]
    assert values["dstop_job_cpu_seconds_total"]["user",] == pytest.approx(sample.job.user_ticks / 100)
    assert values["dstop_job_resident_bytes"] == {(): sample.job.resident_kib * 1024}
    assert values["dstop_gpu_job_memory_bytes"] == {("0",): 2**30, ("1",): 0}
    assert values["dstop_gpu_job_utilization_ratio"]["0",] == pytest.approx(0.5, abs=0.15)
    assert values["dstop_progress_phase_info"] == {("train",): 1}
    assert values["dstop_progress_steps_per_second"][()] == pytest.approx(1.3, abs=0.5)
    assert all(name.startswith("dstop_") for name in values)


def test_what_is_unknown_is_absent():
    assert scrape([]) == {}
    values = scrape(SimulatedRun(3, gpus=0, progress=False, has_pressure=False))
    assert values["dstop_job_running"] == {(): 1}
    assert [name for name in values if re.search("gpu|progress|pressure|throttled|oom", name)] == []


def test_the_figures_of_a_driver_that_fell_silent_are_withdrawn():
    values = scrape(each for each in SimulatedRun(30) if not (isinstance(each, GpuSample) and each.t > 10))
    assert [name for name in values if "gpu" in name] == []


def test_a_finding_is_there_while_it_holds():
    values = scrape(SimulatedRun(90).at(30, broken_loss="nan"))
    assert [labels[0] for labels in values["dstop_finding_active"]] == ["loss-not-finite"]
    assert math.isnan(values["dstop_progress_loss"]["train",])
    assert "dstop_finding_active" not in scrape(SimulatedRun(90))


def test_a_jobs_name_stays_a_label():
    start, facts = list(SimulatedRun(0))[:2]
    values = scrape([start, replace(facts, job=replace(facts.job, name='a"} 1\nevil{x="\x1b[2J\udcff'))])
    assert "evil" not in values
    assert next(iter(values["dstop_job_info"]))[0] == 'a"} 1 evil{x="?'


def test_the_alert_rules_use_metrics_that_exist():
    used = set(re.findall(r"dstop_\w+", (ROOT / "contrib" / "prometheus-alerts.yml").read_text()))
    assert used <= scrape(troubled_run()).keys()


def test_a_busy_port_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(DstopError, match=f"cannot serve metrics on 127.0.0.1:{port}: Address already in use"):
            serve_metrics(Feed(Analysis()), "127.0.0.1", port)


def test_silent_and_vanishing_clients_neither_block_nor_print(capfd):
    with contextlib.closing(serve_metrics(Feed(Analysis()), "127.0.0.1", 0)) as server:
        address = server.server_address
        with socket.create_connection(address), socket.create_connection(address) as vanishing:
            vanishing.sendall(b"GET /metr")
            vanishing.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            vanishing.close()
            assert LOCAL.open(f"http://127.0.0.1:{address[1]}/metrics").status == 200
    assert capfd.readouterr() == ("", "")
