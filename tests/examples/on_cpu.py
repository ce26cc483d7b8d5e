"""What the simulated examples A, B and C share: DeepSpeech trains on the CPU beside a GPU."""

import random

from msgspec.structs import replace

from dstop import __version__
from dstop.records.base import Start
from dstop.records.facts import Facts
from dstop.records.gpu import GpuInventory, GpuSample
from dstop.records.progress import Plan, Progress, ProgressSource
from tests.support.synthetic import SimulatedRun

DURATION_S = 300
SIMULATED = "every figure, after a report on DeepSpeech's forum"


def run_on_cpu(gpus, age_s, **world):
    busy = {"user_cores": 6.6, "system_cores": 0.3, "gpu_percent": 0}
    return SimulatedRun(DURATION_S, cores=8, gpus=gpus, progress=False, age_s=age_s, **busy | world)


def add_training(run, *, epoch, step, elapsed_s, loss, earlier=()):
    """Steps at a steady pace, which reach `step` and `loss` after `elapsed_s`, when the recording ends."""
    noise = random.Random(step)
    run.add(0, ProgressSource(0.0, "file", "train.log"), *earlier)
    for number in range(1, step + 1):
        elapsed = elapsed_s * (number + noise.uniform(-0.15, 0) * (number < step)) / step
        t = round(DURATION_S - elapsed_s + elapsed, 3)
        mean_loss = round(loss * (step / number) ** 0.12 + noise.gauss(0, 2) / number**0.5, 6)
        if t > 0 or number % 20 == 0 or t > -elapsed_s / step:
            progress = Progress(t if t > 0 else None, "train", epoch, number, None, float(int(elapsed)), mean_loss)
            run.add(max(t, 0), progress)


def dress(run, framework, devices, batch_size, train_rows, **variables):
    """The run's records, with the case's own cards, framework and command."""
    command = ("python", "DeepSpeech.py", "--train_files", "train.csv", "--dev_files", "dev.csv")
    if batch_size > 1:
        command += ("--train_batch_size", str(batch_size))
    run.add(0, framework, Plan(0.0, 75, batch_size, "--train_batch_size", train_rows))
    records = []
    for record in run:
        match record:
            case Start():
                record = replace(record, simulated=SIMULATED, dstop_version=__version__)
            case Facts():
                record = replace(record, job=replace(record.job, command=command, environment=variables))
            case GpuInventory():
                record = replace(record, devices=devices)
            case GpuSample():
                record = replace(record, readings=tuple(map(_within_limits, record.readings, devices)))
        records.append(record)
    return records


def _within_limits(reading, device):
    return replace(
        reading,
        power_mw=reading.power_mw * device.power_limit_mw // 260_000,
        sm_clock_mhz=min(reading.sm_clock_mhz, device.max_sm_clock_mhz),
    )
