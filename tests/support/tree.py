"""A job in the shape of a distributed trainer: python tree.py RANKS WORKERS THREADS [WORKER_LIFE_S].

Each rank has THREADS threads and forks its workers from one of them. It prints "ready", and ends with its input.
"""

import os
import sys
import threading
import time

BEAT_S = 2.0


def beat():
    while True:
        time.sleep(BEAT_S)


def keep_workers(count, life_s, started):
    def start():
        if os.fork() == 0:
            time.sleep(life_s)
            os._exit(0)

    for _ in range(count):
        start()
    os.write(started, b".")
    while count:
        os.wait()
        start()


def main(ranks, workers, threads, life_s):
    all_started, started = os.pipe()
    for _ in range(ranks):
        if os.fork() == 0:
            for _ in range(threads):
                threading.Thread(target=beat).start()
            threading.Thread(target=keep_workers, args=(workers, life_s, started)).start()
            beat()
    for _ in range(ranks):
        os.read(all_started, 1)
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), float(sys.argv[4]) if sys.argv[4:] else 1e6)
