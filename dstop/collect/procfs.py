"""The rare reads of /proc and /sys. A file that is gone or forbidden reads as empty."""

import os
import time
from collections.abc import Collection

LONGEST_COMMAND = 128 * 1024


def read_bytes(path: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb", buffering=0 if limit < 0 else limit) as file:
            return file.read(limit)
    except OSError:
        return b""


def read_text(path: str) -> str:
    return read_bytes(path).decode(errors="replace")


def can_open(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True


def list_numbers(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def link(path: str) -> str | None:
    try:
        return os.fsencode(os.readlink(path)).decode(errors="replace")
    except OSError:
        return None


def status(pid: int) -> dict[str, list[str]]:
    lines = (line.partition(":") for line in read_text(f"/proc/{pid}/status").split("\n"))
    return {name: value.split() for name, _, value in lines}


def owner(pid: int) -> int | None:
    try:
        return os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return None


def command(pid: int) -> tuple[str, ...]:
    """Waits for the process's mmap lock, as `environment` does: keep both off the sampling thread."""
    words = read_bytes(f"/proc/{pid}/cmdline", LONGEST_COMMAND).decode(errors="replace").rstrip("\0")
    return tuple(words.split("\0")) if words else ()


def environment(pid: int, names: Collection[str]) -> dict[str, str]:
    pairs = (variable.partition("=") for variable in read_text(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in pairs if name in names}


def soft_limits(pid: int) -> dict[str, int]:
    """The finite ones, under names such as "open files"."""
    rows = ((line[4:25].strip(), line[26:46].strip()) for line in read_text(f"/proc/{pid}/limits").splitlines())
    return {name: int(soft) for name, soft in rows if soft.isdigit()}


def age_s(start_ticks: int) -> float:
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK"))
