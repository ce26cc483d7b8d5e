"""Recording a real process with the real command."""

import gzip
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

from dstop.records.sample import Sample
from tests.support.cli import DSTOP, dstop, dstop_json, wait_for
from tests.support.recordings import of_type, read

SLEEPER = [sys.executable, "-c", "import time; time.sleep(300)"]
PATH = Path("run.jsonl.gz")


def record_flags(job):
    return ["--pid", job.pid, "--record", PATH, "--headless", "--interval", "0.05"]


def samples_so_far():
    data = PATH.read_bytes() if PATH.exists() else b""
    return len(of_type(Sample, read(data)[0])) if data else 0


def test_the_samples_outlive_a_kill_9(spawn):
    recorder = spawn([DSTOP, *record_flags(spawn(SLEEPER))])
    wait_for(lambda: samples_so_far() >= 5, "five samples")
    recorder.send_signal(signal.SIGKILL)
    recorder.wait()
    assert dstop_json("report", PATH)["samples"] >= 5


def test_a_disk_that_refuses_is_reported_and_the_watch_goes_on(spawn):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    flags = [*record_flags(spawn(SLEEPER)), "--duration", "0.5"]
    result = dstop(*flags, preexec_fn=limit_files)
    assert f"cannot write to {PATH}: File too large" in result.stderr
    assert "Memory" in result.stdout


def test_the_live_report_is_the_report_of_the_recording(spawn):
    live = dstop_json(*record_flags(spawn(SLEEPER)), "--duration", "0.5")
    replayed = dstop_json("report", PATH)
    for key in ("duration_s", "samples", "cpu", "memory", "gpus", "progress"):
        assert replayed[key] == live[key]


def test_a_real_recording_holds_no_secret_and_no_name(spawn, tmp_path):
    home = tmp_path / "people" / "zebedee"
    home.mkdir(parents=True)
    (home / "train.log").write_text(f"error: zebedee cannot fetch https://z:hunter2hunter2@example.org/a into {home}\n")
    environment = os.environ | {"HOME": str(home), "USER": "zebedee"}
    job = spawn([*SLEEPER, "--token", "hunter3hunter3"], cwd=home, env=environment | {"MY_VAULT": "hunter4hunter4"})
    flags = [*record_flags(job), "--duration", "0.3", "--log", home / "train.log"]
    subprocess.run([DSTOP, *map(str, flags)], env=environment, check=True, capture_output=True)
    text = gzip.decompress(PATH.read_bytes()).decode()
    assert "error: USER cannot fetch https://***@example.org/a into ~" in text
    assert [word for word in ("hunter", "zebedee", f'"{os.uname().nodename}"') if word in text] == []
