"""Recordings of simulated runs, for the tests of reports."""

from msgspec.structs import replace

from dstop.records.facts import Facts
from tests.support.recordings import record_to
from tests.support.synthetic import HEALTHY, SimulatedRun

MARKUP = "<script>document.title='ran'</script><img src=x> **bold** [a](http://x.invalid) @all | ``` \x1b[31m\x07"


def record(path, records):
    return record_to(path, [records])


def slow_run():
    """Four epochs, of which the third is slowed by compaction."""
    spike = {"system_cores": 8, "user_cores": 0.3, "compact_stalls_per_s": 300, "memory_pressure_percent": 38}
    return SimulatedRun(1700).at(700, **spike, speed=0.16, gpu_percent=12).at(1200, **HEALTHY)


def run_full_of_markup():
    """Every string that a stranger controls is an attempt at markup."""
    run = SimulatedRun(90, other_name=MARKUP, other_gpu_percent=60, other_gpu_memory_kib=2**20, gpu_percent=30)
    run.say(89, "Traceback (most recent call last):", "```", f"ValueError: {MARKUP}").end(code=1)
    for item in run:
        if isinstance(item, Facts):
            job = replace(item.job, name=MARKUP, command=("python", MARKUP), environment={"LD_LIBRARY_PATH": MARKUP})
            yield replace(item, job=job, missing={MARKUP: MARKUP})
        else:
            yield item
