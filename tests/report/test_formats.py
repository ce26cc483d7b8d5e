import csv
import io
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dstop.report.document import report_document
from dstop.report.markdown import render_markdown
from dstop.report.page import Fields, Page, Section, Statement, Table, Verbatim
from dstop.report.source import Source
from tests.support.cli import DATA, dstop, dstop_json
from tests.support.reports import MARKUP, record, run_full_of_markup, slow_run

SLOW_LOG = DATA / "logs" / "ds-pasted-slow-epochs.log"


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return record(tmp_path_factory.mktemp("slow") / "slow.jsonl.gz", slow_run())


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    return record(tmp_path_factory.mktemp("markup") / "markup.jsonl.gz", run_full_of_markup())


def test_text_has_the_verdict_the_epochs_and_the_environment(slow):
    report = dstop("report", slow).stdout
    assert "compacting" in report.splitlines()[2]
    assert "Simulated" in report
    assert re.search(r"^ +1 +240 +4:\d\d +0\.8\d ", report, re.MULTILINE)
    for fact in ("418.87.01", "5.4.0-42-generic", "defrag=always", "--train_batch_size 24"):
        assert fact in report


def test_json_has_the_promised_keys(slow):
    report = dstop_json("report", slow)
    assert (report["schema"], report["samples"]) == (1, 1701)
    assert report["process"].items() >= {"pid": 14857, "running": True, "exit": None}.items()
    assert report["gpus"][0].keys() >= {"index", "name", "utilization_percent", "memory_used_bytes", "others"}
    assert report["gpus"][0]["job"]["basis"] == "measured"
    assert report["cpu"]["job_system_cores"] == pytest.approx((8 * 500 + 0.2 * 1200) / 1700, rel=0.02)
    assert report["memory"]["limit_bytes"] == 32 << 30
    assert report["memory"]["seconds_to_oom"] is None
    assert report["progress"]["phases"][0].items() >= {"epoch": 0, "phase": "train", "steps": 240}.items()
    spike = next(finding for finding in report["findings"] if finding["id"] == "sys-time-spike")
    assert spike.items() >= {"severity": "warning", "cause": "compaction", "active": False}.items()
    assert spike["since_s"] == pytest.approx(700, abs=20)


def test_a_recording_gives_the_same_report_as_the_records_it_was_made_from(slow):
    live = json.loads(json.dumps(report_document(Source("", slow_run().analyse()))))
    assert dstop_json("report", slow) == live


def test_what_a_log_cannot_tell_is_null():
    report = dstop_json("report", SLOW_LOG)
    assert set(report["cpu"].values()) == set(report["memory"].values()) == {None}
    assert (report["gpus"], report["process"]["pid"], report["process"]["command"]) == ([], None, [])


def test_csv_has_a_row_per_sample(slow):
    rows = list(csv.DictReader(io.StringIO(dstop("report", slow, "--csv").stdout)))
    assert len(rows) == 1701
    assert rows[0]["system_cores"] == ""
    assert float(rows[1000]["system_cores"]) == pytest.approx(8, rel=0.4)
    assert float(rows[100]["gpu1_job_percent"]) > 70
    assert (rows[100]["epoch"], rows[100]["phase"], rows[100]["findings"]) == ("0", "train", "")
    assert "sys-time-spike" in rows[1000]["findings"]


def test_markdown_has_a_real_table(slow):
    page = MarkdownIt("js-default").render(dstop("report", slow, "--markdown").stdout)
    assert re.search(r"<th[^>]*>steps/s</th>", page)
    assert "<h3>Environment</h3>" in page


def test_ascii_reports_are_ascii(slow):
    assert dstop("report", slow, "--ascii").stdout.isascii()


@pytest.mark.parametrize("flags", [(), ("--markdown",), ("--html",), ("--json",), ("--csv",)])
def test_outside_text_never_becomes_an_escape_code(marked_up, flags):
    report = dstop("report", marked_up, *flags).stdout
    assert report
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", report)


def test_outside_text_stays_text_in_markdown(marked_up):
    page = MarkdownIt("js-default", {"html": True}).render(dstop("report", marked_up, "--markdown").stdout)
    assert "&lt;script&gt;document.title" in page
    assert not re.search("<(script|img|a )|<strong>bold", page)
    assert "@all" not in re.sub(r"(?s)<code.*?</code>", "", page)


@given(
    st.lists(st.sampled_from([*"`*_|\\ \n#1.-@", "<b>", "[a](b)", "![", "&lt;", "www.a.io"]), max_size=14).map("".join)
)
@settings(max_examples=400)
def test_no_text_becomes_a_markdown_element(outside):
    def elements(text):
        blocks = [Statement("info", text, text, [text], text), Fields([("a", text)]), Table(["a"], [[text]])]
        page = Page(text, text, [Section(text, [*blocks, Verbatim([text])])])
        rendered = MarkdownIt("js-default", {"html": True}).render(render_markdown(page))
        return [tag for tag in re.findall(r"<(\w+)", rendered) if tag != "code"]

    assert elements(f"{outside} z") == elements("z")


def test_outside_text_stays_text_in_html(marked_up):
    page = dstop("report", marked_up, "--html").stdout
    assert "&lt;script&gt;document.title" in page
    assert not re.search("<(script|img)", page)


def test_json_keeps_outside_text_whole(marked_up):
    assert dstop_json("report", marked_up)["process"]["command"] == ["python", MARKUP]


def test_a_file_name_does_not_become_a_formula(tmp_path, marked_up):
    (tmp_path / "=1+1").symlink_to(marked_up)
    rows = csv.DictReader(io.StringIO(dstop("report", "=1+1", "--csv", cwd=tmp_path).stdout))
    assert next(rows)["file"] == "'=1+1"
