import os
import re
import subprocess

from tests.support.cli import dstop
from tests.support.reports import record, run_full_of_markup, slow_run
from tests.support.tools import require

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def chromium(folder, records, *flags):
    page = folder / "report.html"
    assert dstop("report", record(folder / "run.gz", records), "--html", "-o", page).returncode == 0
    command = [require("chromium"), "--headless", "--disable-gpu", "--no-first-run", *OFFLINE]
    command += [f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0), *flags]
    return subprocess.run([*command, page.as_uri()], capture_output=True, text=True, check=True, timeout=120).stdout


def test_the_page_has_four_charts_on_one_axis_the_loss_curve_and_the_marks(tmp_path):
    dom = chromium(tmp_path, slow_run(), "--dump-dom")
    charts = re.findall(r'(?s)<svg [^>]*aria-label="(\w+)[^"]*">(.*?)</svg>', dom)
    assert [subject for subject, _ in charts] == ["GPU", "CPU", "Memory", "Steps", "Loss"]
    marks = {tuple(re.findall(r'class="rule (\w+)" d="M([\d.]+)', shapes)) for _, shapes in charts[:4]}
    assert len(marks) == 1
    assert {kind for kind, _ in marks.pop()} >= {"epoch", "warning"}
    assert not re.search(r"\b(src|href)=|url\(|@import", dom)


def test_text_from_a_recording_stays_text_in_the_browser(tmp_path):
    dom = chromium(tmp_path, run_full_of_markup(), "--dump-dom")
    assert "<title>&lt;script&gt;document.title" in dom
    assert not re.search("<script|<img", dom)
