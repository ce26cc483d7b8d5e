"""Recordings come from strangers: no well-typed record may make a rule raise."""

import random
from functools import cache

import pytest
from msgspec import Struct
from msgspec.structs import fields, replace

from dstop.analysis import Analysis
from dstop.records.framework import Framework
from tests.support.synthetic import GIB, MIB, SimulatedRun

fields_of = cache(fields)

ODD_INTS = (0, 1, -1, 2**31, 2**63 - 1, -(2**63))
ODD_FLOATS = (0.0, -1.0, 1e-300, 1e9, -1e9)  # the reader refuses larger ones
TROUBLES = (
    {"system_cores": 8, "user_cores": 0.2, "gpu_percent": 0, "speed": 0.1, "compact_stalls_per_s": 99},
    {"system_cores": 8, "gpu_percent": 0, "minor_faults_per_s": 1e6, "memory_pressure_percent": 50},
    {"leak_kib_per_s": 400 * MIB, "job_swap_kib": GIB, "swap_in_kib_per_s": GIB, "major_faults_per_s": 900},
    {"speed": 0, "gpu_percent": 0, "user_cores": 0, "system_cores": 0, "stopped": 1, "disk_waiting": 1},
    {"gpu_percent": 0, "cpu_limit_millicores": 500, "throttled_percent": 90, "broken_loss": "nan"},
    {"gpu_percent": 0, "run_wait_cores": 50, "other_user_cores": 9, "steal_cores": 9, "disk_waiting": 9},
    {"shm_free_kib": 0, "disk_free_kib": 0, "descriptors": 1024, "speed": 0.2},
)


def distort(value, chance, noise, spared):
    """The same value with some of its numbers made odd, and some that may be None made None."""
    if isinstance(value, Struct):
        changes = {
            field.name: None
            if field.default is None and noise.random() < chance
            else distort(getattr(value, field.name), chance, noise, spared)
            for field in fields_of(type(value))
            if field.name != spared
        }
        return replace(value, **changes)
    if isinstance(value, tuple):
        return tuple(distort(item, chance, noise, spared) for item in value)
    if type(value) in (int, float) and noise.random() < chance:
        return noise.choice(ODD_INTS if type(value) is int else ODD_FLOATS)
    return value


def odd_run(seed):
    noise = random.Random(seed)
    run = SimulatedRun(120, seed=seed, cores=2, gpus=seed % 2, steps_per_epoch=20, validation_steps=3, steps_per_s=2)
    run.add(0, Framework(0.0, "PyTorch")).say(50, "OSError: [Errno 28] No space left on device")
    run.at(noise.randrange(40), **TROUBLES[seed % len(TROUBLES)])
    if noise.random() < 0.5:
        run.end(signal="SIGKILL")
    chance, spared = noise.choice((0.002, 0.02, 0.3)), noise.choice(("t", "t", None))
    start, *rest = run
    return [start, *(distort(record, chance, noise, spared) for record in rest)]


@pytest.mark.parametrize("seed", range(42))
def test_odd_figures_break_no_rule(seed):
    analysis = Analysis()
    analysis.add(odd_run(seed))
    analysis.finish()
    diagnosis = analysis.diagnosis
    ids = [finding.id for finding in diagnosis.findings]
    assert len(ids) == len(set(ids))
    for t in (0, 60, analysis.timeline.t):
        assert diagnosis.healthy_line(t)
        assert {finding.id for finding in diagnosis.active_at(t)} <= set(ids)
