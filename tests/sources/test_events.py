"""A process holds event files open, and the test decides what has been flushed to them."""

import math
import subprocess
import sys
import time

import pytest

from dstop.progress.sources.event_epochs import LOADER_S
from dstop.records.progress import Progress
from tests.support.events import event
from tests.support.reading import epoch_lines

HOLDER = """
import os, sys, threading
def beat(count):
    for _ in range(count):
        os.write(null, b".")
def serve():
    for line in sys.stdin:
        word, argument = line.split()
        beat(int(argument) - 1) if word == "beat" else os.open(argument, os.O_WRONLY | os.O_CREAT)
        os.write(1, b"\\n")
null = os.open(os.devnull, os.O_WRONLY)
threading.Thread(target=serve).start() if "--noshow_progressbar" in sys.argv else serve()
"""


class Trainer:
    def __init__(self, spawn, folder, flags):
        self.folder = folder
        self.now = time.time() - 100
        self.unflushed = {"train": [], "dev": []}
        for name, rows in {"train.csv": 40, "dev.csv": 10}.items():
            (folder / name).write_text("header\n" + "row\n" * rows)
        for name in self.unflushed:
            (folder / name).mkdir()
        (folder / "DeepSpeech.py").write_text(HOLDER)
        command = [sys.executable, "-S", "DeepSpeech.py", *flags.split()]
        with open(folder / "stderr", "w") as stderr:
            self._process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, cwd=folder)
        self.pid = self._process.pid

    def ask(self, line):
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()
        self._process.stdout.readline()

    def run(self, name, global_steps, step_s=0.5, loss=2.0, **options):
        for step in global_steps:
            self.now += step_s
            self.unflushed[name].append(event(self.now, step, loss, **options))

    def epoch(self, first_step, step_s=0.5):
        self.run("train", range(first_step, first_step + 40), step_s)
        self.run("dev", [first_step + 39] * 10, 0.1, loss=3.0)

    def flush(self, name, count=None):
        path = self.folder / name / "events.out.tfevents.1.host"
        if not path.exists():
            self.ask(f"open {name}/{path.name}")
        with path.open("ab") as file:
            file.write(b"".join(self.unflushed[name][:count]))
        del self.unflushed[name][:count]


@pytest.fixture
def start(spawn, tmp_path):
    return lambda flags="--train_files train.csv --dev_files dev.csv": Trainer(spawn, tmp_path, flags)


def table(reading):
    return [(p.kind[:3], p.epoch, p.steps, "~" if p.estimated else "") for p in reading.epochs.phases]


def test_epochs_rates_and_losses_of_a_resumed_run_that_a_plateau_sets_back(start, read):
    trainer = start()
    (trainer.folder / "dev" / "events.out.tfevents.0.earlier-run").write_bytes(event(5.0, 3, 9.0))
    for first_step, step_s in ((501, 0.5), (541, 0.25), (541, 1.0)):
        trainer.epoch(first_step, step_s)
    trainer.flush("train")
    trainer.flush("dev")
    reading = read(trainer.pid)
    reading.until(lambda: len(reading.epochs.phases) == 6)
    assert table(reading) == [row for e in range(3) for row in (("tra", e, 40, ""), ("val", e, 10, ""))]
    assert [p.elapsed_s - LOADER_S for p in reading.epochs.phases] == pytest.approx([20, 1, 10, 1, 40, 1], rel=0.01)
    assert [p.loss for p in reading.epochs.phases] == [2, 3] * 3
    assert reading.kind == "events"


def test_ends_that_are_not_flushed_are_estimated_until_they_come(start, read):
    trainer = start()
    for first_step in (1, 41, 81):
        trainer.epoch(first_step)
    trainer.flush("train", 30)
    reading = read(trainer.pid)
    reading.until_steps((0, 30))
    trainer.flush("dev", 1)
    reading.until(lambda: table(reading) == [("tra", 0, 40, "~"), ("val", 0, 1, "")])
    trainer.flush("train", 55)
    reading.until_steps((0, 40), (1, 40), (2, 5))
    trainer.flush("dev", 3)
    reading.poll()
    assert table(reading)[:4] == [("tra", 0, 40, ""), ("val", 0, 10, "~"), ("tra", 1, 40, ""), ("val", 1, 10, "~")]
    trainer.flush("train")
    trainer.flush("dev")
    reading.drain()
    assert table(reading) == [row for e in range(3) for row in (("tra", e, 40, ""), ("val", e, 10, ""))]


def test_without_validation_the_flags_tell_where_epochs_end(start, read):
    trainer = start("--train_files train.csv --train_batch_size 4")
    trainer.run("train", range(1, 26))
    trainer.flush("train")
    read(trainer.pid).until_steps((0, 10), (1, 10), (2, 5))


@pytest.mark.parametrize(("flags", "beats_a_step"), [("", 1), ("--noshow_progressbar", 2)])
def test_the_heartbeat_bridges_the_lag_as_an_estimate(start, read, flags, beats_a_step):
    trainer = start(f"--train_files train.csv --dev_files dev.csv --train_batch_size 2 {flags}")
    trainer.run("train", range(1, 4))
    trainer.flush("train", 2)
    reading = read(trainer.pid)
    reading.until_steps((0, 2))
    trainer.flush("train")
    reading.until_steps((0, 3))
    trainer.ask(f"beat {7 * beats_a_step}")
    reading.poll()
    assert table(reading) == [("tra", 0, 10, "~")]
    assert not [record for record in reading.poll() if isinstance(record, Progress)]
    trainer.run("train", range(4, 9))
    trainer.flush("train")
    reading.poll()
    assert table(reading) == [("tra", 0, 8, "")]


def test_beats_long_after_the_last_event_are_not_steps(start, read):
    trainer = start()
    trainer.now -= 600
    trainer.run("train", range(1, 4))
    trainer.flush("train")
    reading = read(trainer.pid)
    reading.until_steps((0, 3))
    trainer.ask("beat 20")
    reading.poll()
    assert table(reading) == [("tra", 0, 3, "")]


def test_a_loss_that_is_not_finite(start, read):
    trainer = start()
    trainer.run("train", [1, 2], loss=math.inf)
    trainer.flush("train")
    reading = read(trainer.pid)
    reading.until_steps((0, 2))
    assert reading.all(Progress)[-1].broken_loss == "inf"


def test_printed_steps_are_preferred(start, read):
    trainer = start()
    trainer.run("train", range(1, 4))
    trainer.flush("train")
    reading = read(trainer.pid)
    reading.until(lambda: reading.kind == "events")
    (trainer.folder / "stderr").write_text(epoch_lines(0, 12))
    reading.until_steps((0, 12))
    assert reading.kind == "file"


def test_steps_that_an_earlier_run_left_in_the_log_do_not_keep_events_out(start, read):
    trainer = start("--train_files train.csv --noshow_progressbar")
    this_run = "I STARTING Optimization\nI Training epoch 0...\n"
    (trainer.folder / "stderr").write_text(epoch_lines(0, 9) + epoch_lines(1, 9) + this_run)
    trainer.run("train", range(1, 4))
    trainer.flush("train")
    read(trainer.pid).until_steps((0, 9), (1, 9), (0, 3))


def test_another_trainers_loss_by_global_step(start, read):
    trainer = start("")
    for step in range(100, 1100, 100):
        trainer.run("train", [step], 0, loss=9.0, tag="val_loss")
        trainer.run("train", [step], 5, loss=0.25, tag="train/loss", as_tensor=True)
    trainer.flush("train")
    reading = read(trainer.pid)
    reading.until_steps((None, 1000))
    assert (reading.epochs.current.steps_per_s, reading.epochs.current.loss) == (pytest.approx(20), 0.25)
