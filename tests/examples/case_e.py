"""E: a background run at batch size 128 grows until the OOM killer ends it at step 481, with nothing in its log."""

from tests.examples.on_gpu import dress
from tests.support.synthetic import GIB, MIB, SimulatedRun

DURATION_S = 600
MEMORY_KIB, SWAP_KIB, OTHERS_KIB, FIRST_KIB = round(15.6 * GIB), 2 * GIB, GIB, 4 * GIB
LEAK_FROM_S = 45


def records(old_kernel=False):
    """With `old_kernel`, as on 4.4: no pressure figures, no count of OOM kills and no exit status."""
    run = SimulatedRun(
        DURATION_S,
        cores=8,
        gpus=1,
        steps_per_epoch=1100,
        steps_per_s=0.552,
        age_s=20.0,
        memory_total_kib=MEMORY_KIB,
        swap_total_kib=SWAP_KIB,
        other_used_kib=OTHERS_KIB,
        resident_kib=FIRST_KIB,
        has_pressure=not old_kernel,
        oom_kills=None if old_kernel else 0,
    )
    most_kib = MEMORY_KIB - OTHERS_KIB - 60 * MIB
    kib_per_s = (most_kib + SWAP_KIB - FIRST_KIB) / (DURATION_S - LEAK_FROM_S)
    for t in range(LEAK_FROM_S, DURATION_S + 1):
        held_kib = round(FIRST_KIB + kib_per_s * (t - LEAK_FROM_S))
        run.at(t, resident_kib=min(held_kib, most_kib))
        if held_kib > most_kib:
            run.at(t, job_swap_kib=held_kib - most_kib, swap_out_kib_per_s=kib_per_s, memory_pressure_percent=12)
    if old_kernel:
        run.end()
    else:
        run.end(signal="SIGKILL", method="stat", host_oom_kills=1, cgroup_ooms=0, cgroup_oom_kills=1)
    return dress(run, batch_size=128, cgroup=not old_kernel)
