"""D: epoch 14 took 1:16:39, and epoch 15 runs six times slower, with idle GPUs and 8 of 12 cores in sys time."""

from dstop.records.progress import Progress
from tests.examples.on_gpu import dress
from tests.support.synthetic import GIB, MIB, SimulatedRun

STEPS, EPOCH_S = 3864, 4599
DEV_STEPS, DEV_S = 620, 295
CALM = {
    "user_cores": 3.0,
    "system_cores": 0.2,
    "gpu_percent": 91,
    "speed": 1.0,
    "minor_faults_per_s": 6000,
    "read_kib_per_s": 5 * MIB,
    "compact_stalls_per_s": 0,
    "memory_pressure_percent": 0,
    "swap_out_kib_per_s": 0,
}
COMPACTING = {
    "user_cores": 0.3,
    "system_cores": 8.0,
    "gpu_percent": 3,
    "speed": 1 / 6.1,
    "minor_faults_per_s": 21_000,
    "read_kib_per_s": 800,
    "compact_stalls_per_s": 240,
    "memory_pressure_percent": 38,
    "swap_out_kib_per_s": 300,
}


def records(has_pressure=True):
    run = SimulatedRun(
        3600,
        interval_s=4,
        first_epoch=15,
        steps_per_epoch=STEPS,
        steps_per_s=STEPS / EPOCH_S,
        validation_steps=DEV_STEPS,
        age_s=15 * (EPOCH_S + DEV_S),
        memory_total_kib=round(31.4 * GIB),
        swap_total_kib=8 * GIB,
        other_used_kib=round(0.8 * GIB),
        resident_kib=round(23.1 * GIB),
        leak_kib_per_s=1.9 * GIB / 3600,
        job_swap_kib=2 * GIB,
        has_pressure=has_pressure,
    )
    run.add(0, *_earlier_epochs())
    run.at(420, **COMPACTING).at(465, **CALM).at(750, **COMPACTING).at(825, **CALM).at(1080, **COMPACTING)
    return dress(run, batch_size=24)


def _earlier_epochs():
    """As in the trainer's log, with the same slowing within each epoch as the simulated one that follows."""
    for epoch, lag in ((11, 1.012), (12, 1.004), (13, 1.009), (14, 1.0)):
        for step in (*range(100, STEPS, 100), STEPS):
            share = step / STEPS
            elapsed_s = round(EPOCH_S * lag * (share + 1.25 * share**2) / 2.25)
            loss = round(30 + 150 / (1 + epoch + share), 6)
            yield Progress(None, "train", epoch, step, None, float(elapsed_s), loss, done=step == STEPS)
        dev_loss = round(33 + 150 / (2 + epoch), 6)
        elapsed_s = float(round(DEV_S * lag))
        yield Progress(None, "validation", epoch, DEV_STEPS, None, elapsed_s, dev_loss, dataset="dev.csv", done=True)
