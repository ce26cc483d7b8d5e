"""Leave the screen on real Coqui STT at --interval 0.1 while its pane is resized, and watch dstop's own growth.

    python -m benchmarks.soak [--minutes 30]

Coqui forks new loaders for every phase, so workers come and go every few seconds.
"""

import argparse
import itertools
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support.cli import DSTOP, dstop_json
from tests.support.tmux import Tmux
from tests.support.trainers import coqui_command

SIZES = ((120, 40), (40, 12), (80, 24), (200, 12), (60, 40), (240, 70))
RESIZE_EVERY_S = 10


def footprint(pid):
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    processes = [process for process in processes if process.name() != "tmux: client"]
    resident_mib = sum(process.memory_info().rss for process in processes) / 2**20
    return resident_mib, sum(process.num_fds() for process in processes), processes[0].num_threads()


def soak(folder, tmux, minutes):
    trainer = tmux.start(coqui_command(folder, epochs=100_000, train_batch_size=2), folder=folder)
    recording = folder / "soak.jsonl.gz"
    monitor = tmux.start([DSTOP, "--pid", tmux.pid(trainer), "--interval", "0.1", "--record", recording])
    sizes = itertools.cycle(SIZES)
    print("minute  resident MiB  descriptors  threads")
    for minute in range(1, minutes + 1):
        readings = []
        for _ in range(60 // RESIZE_EVERY_S):
            tmux.resize(monitor, *next(sizes))
            time.sleep(RESIZE_EVERY_S)
            with suppress(psutil.NoSuchProcess):
                readings.append(footprint(tmux.pid(monitor)))
        # The least of the minute leaves out what a passing worker or a large pane holds for a moment.
        resident_mib, descriptors, threads = map(min, zip(*readings, strict=True))
        print(f"{minute:6}  {resident_mib:12.1f}  {descriptors:11}  {threads:7}", flush=True)

    report = dstop_json("report", recording)
    print(f"{report['samples']} samples, {len(report['progress']['phases'])} phases")
    for finding in report["findings"]:
        print(f"{finding['severity']} {finding['id']} at {finding['since_s']:.0f} s: {finding['summary']}")
    return recording


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="keep the recording")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Tmux(Path(folder) / "tmux")) as tmux,
    ):
        recording = soak(Path(folder), tmux, options.minutes)
        if options.keep:
            options.keep.write_bytes(recording.read_bytes())


if __name__ == "__main__":
    main()
