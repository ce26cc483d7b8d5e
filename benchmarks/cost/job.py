"""A stand-in for a trainer: it prints DeepSpeech's progress lines and does a little work for each.

python job.py [RANKS WORKERS THREADS]: the ranks, the workers of each, and the threads of every process.
"""

import itertools
import os
import random
import sys
import threading
import time

STEP_S = 0.25
EARLIER_EPOCHS = 10  # printed at once, so that the epoch table is full from the start
PHASES = (("Training", 48, ""), ("Validation", 10, " | Dataset: dev.csv"))


def idle(threads):
    for _ in range(threads - 1):
        threading.Thread(target=threading.Event().wait, daemon=True).start()


def fork(count, body):
    for number in range(count):
        if os.fork() == 0:
            body(number)


def train(prints=True):
    for epoch in itertools.count():
        for name, steps, dataset in PHASES:
            elapsed_s = 0.0
            for step in range(1, steps + 1):
                step_s = STEP_S * random.uniform(0.5, 1.5)
                elapsed_s += step_s
                if epoch >= EARLIER_EPOCHS:
                    sum(range(random.randrange(200_000)))
                    time.sleep(step_s)
                loss = 30 + 150 / (1 + epoch + step / steps) + random.random()
                elapsed = f"0:00:{int(elapsed_s):02}"
                line = f"Epoch {epoch} | {name:>10} | Elapsed Time: {elapsed} | Steps: {step} | Loss: {loss:f}{dataset}"
                if prints:
                    print(line, end="\r" if sys.stdout.isatty() and step < steps else "\n", flush=True)


def worker(threads):
    idle(threads)
    while True:
        time.sleep(random.uniform(0.5, 1.5))


def rank(number, workers, threads):
    fork(workers, lambda _: worker(threads))
    idle(threads)
    train(prints=number == 0)


def start_rank(number):
    os.execve(
        sys.executable, [sys.executable, *sys.argv], os.environ | {"RANK": str(number), "LOCAL_RANK": str(number)}
    )


if __name__ == "__main__":
    threading.stack_size(1 << 18)
    if len(sys.argv) == 1:
        train()
    elif "RANK" in os.environ:
        rank(int(os.environ["RANK"]), int(sys.argv[2]), int(sys.argv[3]))
    else:
        fork(int(sys.argv[1]), start_rank)
        os.wait()
