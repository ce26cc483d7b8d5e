"""What history costs. A simulated run is fed in at once; then it goes on in real time, under the real screen."""

import contextlib
import itertools
import os
import sys
import threading
import time

from benchmarks.cost.meter import Program, costs, drain, judge, print_costs
from dstop.analysis import Analysis
from dstop.feed.base import Feed
from dstop.recording.backlog import Backlog
from dstop.records.progress import Progress
from tests.support.cli import ROOT
from tests.support.synthetic import SimulatedRun

HISTORIES_S = {"a week": 7 * 86400, "a minute": 60}
STEPS, EARLIER = 3864, 10


def measure(folder, options):
    """A week of simulated history against a minute, each zoomed out to the whole run. It takes some minutes to fill."""
    with contextlib.ExitStack() as stack:
        programs = {}
        for name, seconds in HISTORIES_S.items():
            program = Program([sys.executable, "-m", __name__, seconds], os.environ | {"PYTHONPATH": str(ROOT)}, folder)
            programs[name] = stack.enter_context(program)
            program.read_until(rb"q quit")
            os.write(program.terminal, b"0")
        drain(programs.values(), 5)
        results = costs(programs, options.window)
    print_costs(results)
    week, minute = results.values()
    print(f"  CPU of the week / the minute: {week.cpu_ms_per_s / minute.cpu_ms_per_s:.2f}")
    judge("MiB more", week.resident_mib - minute.resident_mib, 25)


def watch(history_s):
    from dstop.ui.launch import show

    feed, backlog = Feed(Analysis()), Backlog()
    # Epochs from before the watch give the minute's table as many rows to draw as the week's.
    earlier = [Progress(None, "train", n, STEPS, elapsed_s=4600.0, loss=90.0 - n, done=True) for n in range(EARLIER)]
    ticks = SimulatedRun(history_s + 86400, steps_per_epoch=STEPS, first_epoch=EARLIER).add(0, *earlier).ticks()

    def take(count, pause_s=None):
        for records in itertools.islice(ticks, count):
            backlog.write(records)
            feed.publish(records)
            if pause_s:
                time.sleep(pause_s)

    take(history_s)
    threading.Thread(target=take, args=(None, 1), daemon=True).start()
    show(feed, ascii_only=False, no_color=False, light=False)


if __name__ == "__main__":
    watch(int(sys.argv[1]))
