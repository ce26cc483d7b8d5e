"""What the report says of small real jobs, started as people start them."""

import signal
import subprocess
import sys

from tests.support.cli import DSTOP, dstop, dstop_json, wait_for

STEPS = """
import time
for step in range(1, 9999):
    print(f"step {step}/9999 loss 1", flush=True)
    time.sleep(0.05)
"""


def test_a_job_that_timeout_ends_is_out_of_time_and_has_no_time_to_go(spawn, tmp_path):
    log, recording = tmp_path / "log", tmp_path / "run.jsonl.gz"
    (tmp_path / "train.py").write_text(STEPS)
    with log.open("w") as output:
        job = spawn(["timeout", "600", sys.executable, tmp_path / "train.py"], stdout=output)
    wait_for(log.read_text, "a step")
    monitor = spawn([DSTOP, "--pid", job.pid, "--record", recording, "--interval", "0.1"], stdout=subprocess.DEVNULL)
    wait_for(lambda: "ends in" in dstop("report", recording).stdout, "a time to go")
    job.send_signal(signal.SIGALRM)  # as when its time is up
    monitor.wait()
    report = dstop_json("report", recording)
    assert report["findings"][0]["id"] == "time-limit"
    assert report["progress"]["phase_ends_in_s"] is None
