"""What is staged in the guest, in this order."""

from typing import NamedTuple


class Scene(NamedTuple):
    fault: str  # one of trainer.c's
    size_mib: int = 0
    until: str | None = None  # the finding that ends the scene; with none it lasts `seconds`
    seconds: int = 60
    cgroup: tuple[tuple[str, str], ...] = ()  # set on the parent of the job's cgroup, as Slurm does
    defrag: str = "madvise"
    at_attach: bool = False  # the fault begins before dstop does
    old_kernel: bool = False  # with what kernel 4.4 lacks hidden from dstop


SMALL_CGROUP = (("memory.max", "160M"), ("memory.swap.max", "0"))

SCENES = {
    "page-faults": Scene("page-faults", until="sys-time-spike", at_attach=True),
    "thread-contention": Scene("thread-contention", until="sys-time-spike"),
    "quota": Scene("compute", until="cpu-throttled", cgroup=(("cpu.max", "30000 100000"),), at_attach=True),
    "page-cache": Scene("page-cache", seconds=20, at_attach=True),
    "cgroup-oom": Scene("leak", 8, "oom-killed", cgroup=SMALL_CGROUP),
    "worker-oom": Scene("worker-leak", 80, "oom-killed", cgroup=SMALL_CGROUP),
    "swap-thrash": Scene("swap-thrash", 120, "swap-thrash", cgroup=(("memory.max", "64M"),), at_attach=True),
    "compaction": Scene("compaction", 300, "sys-time-spike", defrag="always"),
    "old-compaction": Scene("compaction", 300, "sys-time-spike", defrag="always", at_attach=True, old_kernel=True),
    "global-oom": Scene("leak", 24, "oom-killed", seconds=120),
    "old-global-oom": Scene("leak", 24, "oom-killed", seconds=120, old_kernel=True),
}
