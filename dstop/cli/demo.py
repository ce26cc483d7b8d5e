"""`dstop demo`: watch a small bundled training job, or replay an example recording."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from dstop import demo
from dstop.cli.replay import replay
from dstop.cli.watch import watch
from dstop.errors import UsageError

FOLDER = Path(demo.__file__).parent
TRAINER = [sys.executable, "-I", "-W", "ignore", str(FOLDER / "train_notes.py"), "--epochs", "30", "--batch_size", "64"]


def run(options: argparse.Namespace) -> int:
    return _watch_trainer(options) if options.case is None else _show_example(options)


def _watch_trainer(options: argparse.Namespace) -> int:
    with (
        tempfile.NamedTemporaryFile(prefix="demo-", suffix=".log") as log,
        # Leaving the block closes the trainer's input, which ends it. Its own session keeps Ctrl-C away from it.
        subprocess.Popen(TRAINER, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True) as trainer,
    ):
        return watch(options, trainer.pid, exit_status=trainer.poll)


def _show_example(options: argparse.Namespace) -> int:
    examples = {path.name.partition(".")[0]: path for path in sorted(FOLDER.glob("examples/*.jsonl.gz"))}
    path = examples.get(options.case.upper())
    if path is None:
        raise UsageError(f"there is no example {options.case!r}; choose from {', '.join(examples)}")
    return replay(str(path), options)
