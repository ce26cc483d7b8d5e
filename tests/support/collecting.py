"""A Collector on a real process. As a script it prints the records, from a process that is not the job's parent."""

import ctypes
import os
import sys
import time

import msgspec

from dstop.collect.collector import Collector
from dstop.records.facts import Facts, ProcessEnd
from tests.support.cli import wait_for

NOBODY = 65534
PR_SET_DUMPABLE = 4


class Watch:
    """Its clock runs `speed` times too fast, so that what is done rarely comes soon."""

    def __init__(self, pid, speed=50, **options):
        self.collector = Collector(pid, 1.0, **options)
        self.records = [self.collector.facts(0.0)]
        self._origin, self._speed = time.monotonic(), speed

    def poll(self):
        self.records += self.collector.poll(round((time.monotonic() - self._origin) * self._speed, 3))
        return self.records[-1]

    def all(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def until(self, kind, condition=lambda record: True):
        """The first record from now on that is of this kind and meets the condition; Facts may be the standing ones."""
        first = len(self.all(kind)) - (kind is Facts)

        def found():
            self.poll()
            return next(filter(condition, self.all(kind)[first:]), None)

        return wait_for(found, lambda: f"a fitting {kind.__name__}; the last: {self.all(kind)[-1:]}", every=0.02)


def become_ordinary():
    """Call after all imports, since the interpreter's own files may be for root alone."""
    if os.getuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1)


def main(pid, interval_s):
    become_ordinary()
    watch, (never, _) = Watch(pid, speed=1), os.pipe()
    while True:
        last = watch.poll()
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(watch.records))
        sys.stdout.flush()
        watch.records.clear()
        if isinstance(last, ProcessEnd):
            return
        watch.collector.wait(interval_s, never)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
