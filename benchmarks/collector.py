"""What reading the job and the machine costs at 1 Hz, for jobs of several sizes, within 1,024 descriptors.

python benchmarks/collector.py [SECONDS]
"""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

from dstop.collect.collector import Collector

TREE = Path(__file__).parents[1] / "tests" / "support" / "tree.py"
WARM_UP_S = 4
# A name; ranks, workers and threads for each rank; unrelated processes.
CASES = [
    ("a trainer with 2 workers", (1, 2, 40), 0),
    ("the same beside 5,000 processes", (1, 2, 40), 5000),
    ("8 ranks with 15 workers each", (8, 15, 233), 0),
]


@contextmanager
def running(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def measure(pid, seconds):
    never, held = os.pipe()
    with closing(Collector(pid, 1.0)) as collector:
        origin = time.monotonic()
        for tick in range(WARM_UP_S + seconds):
            if tick == WARM_UP_S:
                began = time.process_time()
            sample = collector.poll(round(time.monotonic() - origin, 3))[-1]
            collector.wait(origin + tick + 1 - time.monotonic(), never)
        cost_ms = (time.process_time() - began) / seconds * 1000
        descriptors = len(os.listdir("/proc/self/fd"))
    os.close(never)
    os.close(held)
    return f"{sample.job.processes:9} {sample.job.threads:7} {descriptors:11} {cost_ms:8.2f}"


def main(seconds=60):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    print(f"{'':32} processes threads descriptors CPU ms/s")
    for name, shape, unrelated in CASES:
        crowd = ["sh", "-c", f"for _ in $(seq {unrelated}); do sleep 3600 & done; echo; wait"]
        with running(crowd), running([sys.executable, TREE, *map(str, shape)]) as job:
            print(f"{name:32} {measure(job.pid, seconds)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
