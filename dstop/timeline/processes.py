"""The job by process, to show which rank is the odd one out."""

from msgspec import Struct

from dstop.records.sample import TICKS_PER_SECOND, ProcessTable
from dstop.timeline.figures import KIB
from dstop.timeline.gpus import Gpus


class ProcessRow(Struct, frozen=True, gc=False):
    pid: int
    name: str
    rank: int | None
    state: str
    workers: int
    resident_bytes: int
    user_cores: float | None = None
    system_cores: float | None = None
    gpu_indexes: tuple[int, ...] = ()
    gpu_percent: float | None = None
    gpu_memory_bytes: int | None = None
    odd: str | None = None  # how it differs from the other ranks, in words


def process_rows(before: ProcessTable | None, now: ProcessTable, gpus: Gpus) -> tuple[ProcessRow, ...]:
    earlier = {process.pid: process for process in before.processes} if before and before.t < now.t else {}
    ticks = (now.t - before.t) * TICKS_PER_SECOND if before else 0
    rows = []
    for process in now.processes:
        old = earlier.get(process.pid)
        rows.append(
            ProcessRow(
                process.pid,
                process.name,
                process.rank,
                process.state,
                len(process.worker_pids),
                process.resident_kib * KIB,
                user_cores=max(0, process.user_ticks - old.user_ticks) / ticks if old else None,
                system_cores=max(0, process.system_ticks - old.system_ticks) / ticks if old else None,
            )
        )
    return tuple(rows)
