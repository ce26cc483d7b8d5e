"""`dstop --job` on a real one-node Slurm."""

import json
import sys

import pytest

from dstop.recording.reader import RecordingReader
from dstop.records.sample import ProcessTable, Sample
from tests.support.cli import DSTOP, dstop_json, wait_for
from tests.support.slurm import HOST, one_node_slurm

HELD_MIB = 60
# It trains until the file that it is given exists.
TRAINER = f"""
import os, sys, time
held = b"x" * {HELD_MIB} * 2**20
step = 0
while not os.path.exists(sys.argv[1]):
    step += 1
    if os.environ.get("SLURM_PROCID", "0") == "0":
        print(f"epoch 1 step {{step}}/5000 loss 0.41", flush=True)
    time.sleep(0.1)
"""
TRAIN = f"{sys.executable} train.py"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with one_node_slurm(tmp_path_factory.mktemp("slurm")) as node:
        (node.folder / "train.py").write_text(TRAINER)
        yield node


def wait_for_steps(path):
    wait_for(lambda: path.exists() and "step 9/" in path.read_text(), f"steps in {path}")


def report_on(slurm, job):
    result = slurm.run(DSTOP, "--job", job, "--once", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def recorded(path, kind):
    if not path.exists() or not path.stat().st_size:
        return []
    with path.open("rb") as stream:
        return [record for record in RecordingReader(stream, path.name) if isinstance(record, kind)]


def test_the_tasks_of_a_job_are_one_job_apart_from_its_neighbours(slurm):
    steps = slurm.submit(f"srun {TRAIN} stop", "--ntasks=3", "--output=with steps.out")
    plain = slurm.submit(f"{TRAIN} stop", "--array=7", "--output=plain.out")
    for name in ("with steps.out", "plain.out"):
        wait_for_steps(slurm.folder / name)

    for job, trainers in ((steps, 3), (f"{plain}_7", 1)):
        report = report_on(slurm, job)
        assert report["process"]["command"][1:] == ["train.py", "stop"]
        assert trainers * HELD_MIB < report["memory"]["job_resident_bytes"] / 2**20 < (trainers + 1) * HELD_MIB
        assert report["progress"]["phases"][-1]["steps"] >= 9
    (slurm.folder / "stop").touch()


def test_one_srun_line_records_the_node_and_ends_with_the_job(slurm):
    script = f"""
        srun --overlap -n 1 {DSTOP} --job $SLURM_JOB_ID --interval 0.5 --record 'x-%h.jsonl.gz' &
        until [ -e go ]; do sleep 0.2; done
        srun --overlap {TRAIN} enough
        wait
    """
    job, recording = slurm.submit(script, "--ntasks=2"), slurm.folder / f"x-{HOST}.jsonl.gz"
    wait_for(lambda: recorded(recording, Sample), "dstop to start")
    (slurm.folder / "go").touch()

    def ranks():
        return [row.rank for table in recorded(recording, ProcessTable)[-1:] for row in table.processes]

    wait_for(lambda: ranks() == [0, 1], lambda: f"two ranks, not {ranks()}", every=0.5)
    # The script, the two processes of the trainer's srun, and the ranks: nothing of dstop's.
    assert recorded(recording, Sample)[-1].job.processes == 5
    wait_for_steps(slurm.folder / f"slurm-{job}.out")
    (slurm.folder / "enough").touch()

    wait_for(lambda: slurm.state(job) == "COMPLETED", "the job to end", every=0.5)
    report = dstop_json("report", recording)
    assert report["process"]["command"][1:] == ["train.py", "enough"]
    assert (report["process"]["running"], report["process"]["exit"]["signal"]) == (False, None)
    assert report["progress"]["phases"][-1]["steps"] >= 9


def test_a_step_without_a_batch_script_as_on_a_jobs_other_nodes(slurm):
    slurm.run("sh", "-c", f"srun --ntasks=2 --job-name=alone {TRAIN} over > alone.out 2>&1 &")
    wait_for_steps(slurm.folder / "alone.out")
    report = report_on(slurm, slurm.run("squeue", "--noheader", "--format=%i", "--name=alone").stdout.strip())
    (slurm.folder / "over").touch()
    assert 2 * HELD_MIB < report["memory"]["job_resident_bytes"] / 2**20 < 3 * HELD_MIB


def test_a_job_that_is_not_here_gets_one_line(slurm):
    held = slurm.submit("true", "--hold")
    for job, status, message in (
        (held, 1, f"Slurm job {held} has no processes on this node; it is pending"),
        ("99999", 1, "Slurm job 99999 has no processes on this node"),
        ("1; ls", 2, "'1; ls' is not a Slurm job id"),
    ):
        result = slurm.run(DSTOP, "--job", job, "--once")
        assert (result.returncode, result.stderr) == (status, f"dstop: {message}\n")
