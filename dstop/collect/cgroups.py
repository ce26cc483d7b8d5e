"""Where a process's cgroup and its parents are mounted."""

import os
import re
from typing import NamedTuple

from dstop import procfs

UNIFIED = ""  # v2 stands in /proc/PID/cgroup with no controller's name


class Hierarchy(NamedTuple):
    version: int = 2
    path: str | None = None  # as the kernel names it
    folders: tuple[str, ...] = ()  # innermost first


class Cgroups(NamedTuple):
    memory: Hierarchy = Hierarchy()
    cpu: Hierarchy = Hierarchy()
    pressure: str | None = None

    @property
    def found(self) -> bool:
        return bool(self.memory.folders or self.cpu.folders)


def locate(pid: int, proc: str = "/proc") -> Cgroups:
    paths = {}
    for line in procfs.read_text(f"{proc}/{pid}/cgroup").splitlines():
        if line.count(":") >= 2:
            _, controllers, path = line.split(":", 2)
            paths.update(dict.fromkeys(controllers.split(","), path))
    mounts = [
        line.split(" ") for line in procfs.read_text(f"{proc}/self/mountinfo").splitlines() if " - cgroup" in line
    ]

    def hierarchy(controller: str) -> Hierarchy:
        if controller not in paths:
            controller = UNIFIED
        path = paths.get(controller)
        return Hierarchy(1 if controller else 2, path, _folders(path, controller, mounts) if path else ())

    unified = hierarchy(UNIFIED)
    memory = hierarchy("memory")
    # The root has no file of this name, and its pressure is the host's.
    has_own_pressure = unified.folders and os.path.exists(f"{unified.folders[0]}/cgroup.events")
    return Cgroups(memory, hierarchy("cpu"), unified.folders[0] if has_own_pressure else None)


def _folders(path: str, controller: str, mounts: list[list[str]]) -> tuple[str, ...]:
    """A container may have only a part of the tree mounted, so take the mount that shows the most of it."""
    names = _names(path)
    best: tuple[str, ...] = ()
    for fields in mounts:
        if len(fields) < 10 or not _serves(fields, controller):
            continue
        root, mount_point = _names(_unescape(fields[3])), _unescape(fields[4])
        below = names[len(root) :]
        if names[: len(root)] == root and ".." not in below and len(below) >= len(best):
            best = tuple("/".join([mount_point, *below[:depth]]) for depth in range(len(below), -1, -1))
    return best


def _serves(mount: list[str], controller: str) -> bool:
    file_system, options = mount[-3], mount[-1].split(",")
    return file_system == "cgroup2" if controller == UNIFIED else file_system == "cgroup" and controller in options


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-3][0-7]{2})", lambda match: chr(int(match[1], 8)), field)
