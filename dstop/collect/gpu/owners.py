"""What /proc tells about the pids that the driver names, and about the job's hold on the cards."""

import re
from collections.abc import Iterable

from dstop import procfs
from dstop.collect import programs

INITIAL_PID_NAMESPACE = "pid:[4026531836]"
MAX_ANCESTORS = 32
NAME_LENGTH = 64
COMM_LENGTH = 15  # the kernel cuts longer names short

_DEVICE_MAPPING = re.compile(rb" /dev/nvidia(\d+)$", re.MULTILINE)
_SCHED_PID = re.compile(rb"\((\d+), #threads: \d+\)\n")


class Owner:
    def __init__(self, name: str | None, in_job: bool) -> None:
        self.name = name  # None: there is no such process here, or it is hidden
        self.in_job = in_job


class Owners:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._known: dict[int, Owner] = {}
        self.contained = procfs.link(f"{proc}/self/ns/pid") not in ("", INITIAL_PID_NAMESPACE)
        self.wsl = b"microsoft" in self._read("sys/kernel", "osrelease").lower()

    def identify(self, pids: Iterable[int], job: set[int]) -> dict[int, Owner]:
        """An answer stands for as long as its pid is asked about, so a worker that has just ended is still the job."""
        known = self._known
        self._known = {pid: known.get(pid) or self._look_up(pid, job) for pid in pids}
        for pid in job.intersection(self._known):
            if not self._known[pid].in_job:
                self._known[pid] = self._look_up(pid, job)
        return self._known

    def name(self, pid: int) -> str | None:
        """The program, or for Python its script or module."""
        name = self._read(pid, "comm").decode(errors="replace").removesuffix("\n")
        command = self._read(pid, "cmdline").decode(errors="replace").split("\0")
        if programs.is_python(command):
            name = programs.name(command)
        elif len(name) == COMM_LENGTH and programs.program(command).startswith(name):
            name = programs.program(command)
        return name[:NAME_LENGTH] or None

    def host_pids(self, job: set[int]) -> dict[int, int]:
        """The job's pids by their host pids, which kernels before 4.14 show inside a container."""
        matches = {pid: _SCHED_PID.search(self._read(pid, "sched")) for pid in job}
        return {int(match[1]): pid for pid, match in matches.items() if match and int(match[1]) != pid}

    def contexts(self, job: set[int]) -> dict[int, list[int]]:
        """By a card's minor number, those of the job's processes that have it mapped, which takes a CUDA context.

        A mapping that the parent has too may be inherited, and does not count.
        """
        minors = {pid: set(_DEVICE_MAPPING.findall(self._read(pid, "maps"))) for pid in job}
        holders: dict[int, list[int]] = {}
        for pid in sorted(job):
            for minor in minors[pid] - minors.get(self._parent(pid), set()):
                holders.setdefault(int(minor), []).append(pid)
        return holders

    def _look_up(self, pid: int, job: set[int]) -> Owner:
        """The job's list is a tick old, so a process that is newer is known by its ancestors."""
        ancestor = pid
        for _ in range(MAX_ANCESTORS):
            if not ancestor or ancestor in job:
                break
            ancestor = self._parent(ancestor)
        return Owner(self.name(pid), ancestor in job)

    def _parent(self, pid: int) -> int:
        return procfs.stat_number(pid, procfs.PARENT, self._proc) or 0

    def _read(self, folder: int | str, name: str) -> bytes:
        return procfs.read_bytes(f"{self._proc}/{folder}/{name}")
